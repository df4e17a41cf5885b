//! The shield and its typed peers. Each expires its entries, and has room for every key.

use std::{convert::Infallible, future::ready, hint::black_box, sync::Arc, time::Instant};

use pingora_memory_cache::MemoryCache;
use shield_benches::{
    Calls, Race,
    workload::{Ask, OURS, TTL, Workload, call, forever},
};
use tower::{BoxError, Layer, Service, service_fn};
use tower_shield::{Keyed, ShieldLayer};

use crate::origin::{User, Value, load, origin, verify};

pub const RESILIENCE: &str = "tower-resilience-cache";
pub const MOKA: &str = "bare moka";
pub const AMALGAM: &str = "amalgam-cache";
pub const PINGORA: &str = "pingora-memory-cache";

pub fn asking(mut service: impl Service<u64, Response: Value> + Clone + Sync) -> impl Ask {
    async move |id| verify(id, call(&mut service, id).await)
}

pub fn hits<V: Value>(work: &Workload) -> Race<'_> {
    let calls = [(); 5].map(|()| Calls::default());
    let mut race = Race::new();
    race.enter(work.hits(OURS, &calls[0], shield::<V>(work, &calls[0])));
    race.enter(work.hits(RESILIENCE, &calls[1], resilience::<V>(work, &calls[1])));
    race.enter(work.hits(MOKA, &calls[2], moka::<V>(work.room(), &calls[2])));
    race.enter(work.hits(AMALGAM, &calls[3], amalgam::<V>(work, &calls[3])));
    race.enter(work.hits(PINGORA, &calls[4], pingora::<V>(work, &calls[4])));
    race
}

/// The parts of a hit that are no lookup.
pub fn enter_floors<'a>(race: &mut Race<'a>, work: &'a Workload) {
    let users = forever((0..work.keys).map(User::of).collect::<Vec<_>>());
    let copy = move |id| ready(Ok::<_, BoxError>(users[id as usize].clone()));
    race.enter(work.replay("floor: a service that clones from an array", asking(service_fn(copy))));
    race.enter(work.replay("floor: read the exact time", async |_| _ = black_box(Instant::now())));
}

fn shield<V: Value>(work: &Workload, calls: &Calls) -> impl Ask + use<V> {
    let shield = work.shield(Keyed::new(|&id: &u64| id), 1024);
    asking(ShieldLayer::new(&shield, TTL).layer(origin::<V>(calls)))
}

fn resilience<V: Value>(work: &Workload, calls: &Calls) -> impl Ask + use<V> {
    let layer = tower_resilience_cache::CacheLayer::builder()
        .max_size(work.room() as usize)
        .ttl(TTL)
        .key_extractor(|&id: &u64| id)
        .build();
    asking(layer.expect("a whole configuration").layer(origin::<V>(calls)))
}

/// The `sync` cache, which is the faster of the two, with no service round it.
pub fn moka<V: Value>(entries: u64, calls: &Calls) -> impl Ask + use<V> {
    let cache = moka::sync::Cache::builder().max_capacity(entries).time_to_live(TTL).build();
    let calls = calls.clone();
    async move |id| {
        verify(id, cache.get(&id).unwrap_or_else(|| cache.get_with(id, || load::<V>(&calls, id))));
    }
}

/// Unbounded, as it is by default. Its keys are text, which is made beforehand.
fn amalgam<V: Value>(work: &Workload, calls: &Calls) -> impl Ask + use<V> {
    let builder = amalgam::Cache::<V>::builder().default_options(amalgam::EntryOptions::new(TTL));
    let cache = shield_benches::block_on(async { builder.try_build() }).expect("a cache");
    let keys: Arc<[String]> = (0..work.keys).map(|id| id.to_string()).collect();
    let calls = forever(calls.clone());
    async move |id: u64| {
        let source = move |_| async move { Ok::<_, Infallible>(load::<V>(calls, id)) };
        verify(id, cache.get_or_set(&keys[id as usize], source).await.expect("a value"));
    }
}

/// Its plain `get`, which is what its read-through cache does on a hit.
fn pingora<V: Value>(work: &Workload, calls: &Calls) -> impl Ask + use<V> {
    let cache = Arc::new(MemoryCache::<u64, V>::new(work.room() as usize));
    let calls = calls.clone();
    async move |id| match cache.get(&id).0 {
        Some(value) => verify(id, value),
        None => cache.put(&id, load(&calls, id), Some(TTL)),
    }
}
