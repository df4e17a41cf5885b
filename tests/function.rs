//! Plain functions behind the shield, and the means that users have to test their own.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::future::join_all;
use tokio::time::{advance, sleep};
use tower::{Layer, ServiceExt};
use tower_shield::{ErrorKind, Keyed, KnownIds, Outcome, Shield, ShieldLayer, ShieldedFn, Ttl};
use tower_test::{assert_request_eq, mock};

const TTL: Duration = Duration::from_secs(100);
const SECOND: Duration = Duration::from_secs(1);
const MISSING: u64 = 404;
const BROKEN: u64 = 500;

/// Answers each id with the number of the load.
#[derive(Clone, Default)]
struct Database(Arc<AtomicU64>);

impl Database {
    async fn find(self, id: u64) -> io::Result<Option<u64>> {
        let load = self.0.fetch_add(1, SeqCst) + 1;
        sleep(Duration::from_millis(10)).await;
        match id {
            MISSING => Ok(None),
            BROKEN => Err(io::ErrorKind::TimedOut.into()),
            _ => Ok(Some(load)),
        }
    }

    fn shielded(&self) -> ShieldedFn<u64, u64> {
        let database = self.clone();
        ShieldedFn::new(TTL, move |id| database.clone().find(id))
    }

    fn behind(&self, layer: ShieldLayer<Keyed<u64, u64, Option<u64>>>) -> ShieldedFn<u64, u64> {
        let database = self.clone();
        ShieldedFn::behind(layer, move |id| database.clone().find(id))
    }

    fn loads(&self) -> u64 {
        self.0.load(SeqCst)
    }
}

fn seeded(seed: u64) -> Shield<Keyed<u64, u64, Option<u64>>> {
    Shield::builder(Keyed::lookup()).seed(seed).build()
}

#[tokio::test(start_paused = true)]
async fn tasks_that_share_it_share_one_load_until_it_is_invalidated() {
    let users = Arc::new(Database::default().shielded());
    let tasks = (0..100)
        .map(|_| Arc::clone(&users))
        .map(|it| tokio::spawn(async move { it.call(7).await }));
    assert!(join_all(tasks).await.into_iter().all(|user| user.unwrap().unwrap() == Some(1)));

    ShieldedFn::clone(&users).shield().invalidate(7).await.unwrap();
    assert_eq!(users.call(7).await.unwrap(), Some(2));
}

#[tokio::test(start_paused = true)]
async fn none_is_absence_and_is_kept_for_less_time() {
    let database = Database::default();
    let users = database.shielded();
    for (wait, loads) in [(0, 2), (7, 2), (4, 3)] {
        advance(wait * SECOND).await;
        assert_eq!(users.call(7).await.unwrap(), Some(1));
        assert_eq!(users.call(MISSING).await.unwrap(), None);
        assert_eq!(database.loads(), loads);
    }
}

#[tokio::test(start_paused = true)]
async fn every_waiter_can_get_at_the_original_error_and_it_is_not_kept() {
    let database = Database::default();
    let users = database.shielded();
    for round in 1..=2 {
        for result in join_all([BROKEN; 5].map(|id| users.call(id))).await {
            let error = result.unwrap_err();
            assert_eq!(error.downcast_ref::<io::Error>().unwrap().kind(), io::ErrorKind::TimedOut);
        }
        assert_eq!(database.loads(), round);
    }
}

#[tokio::test(start_paused = true)]
async fn a_layer_of_ones_own_brings_the_gate_and_the_limit() {
    let known = KnownIds::<u64>::new(100).seed(1);
    known.load([1, 2]);
    let layer = ShieldLayer::new(&seeded(1), TTL).gate(&known, |id| Some(*id)).rate_limit(1, TTL);
    let database = Database::default();
    let users = database.behind(layer);

    assert_eq!(users.call(3).await.unwrap(), None);
    assert_eq!(users.call(1).await.unwrap(), Some(1));
    assert_eq!(users.call(2).await.unwrap_err().kind(), ErrorKind::OverLimit);
    assert_eq!(database.loads(), 1);
}

/// How many loads there have been after each second, when twenty keys are read that often.
async fn history(seed: u64) -> Vec<u64> {
    let database = Database::default();
    let users = database.behind(ShieldLayer::new(&seeded(seed), TTL));
    let mut history = Vec::new();
    for _ in 0..200 {
        for id in 0..20 {
            users.call(id).await.unwrap();
            users.shield().idle().await;
        }
        history.push(database.loads());
        advance(SECOND).await;
    }
    history
}

#[tokio::test(start_paused = true)]
async fn a_seed_makes_every_run_the_same() {
    let first = history(1).await;
    assert_eq!(first, history(1).await);
    assert_ne!(first, history(2).await);
}

#[tokio::test(start_paused = true)]
async fn without_refresh_a_hit_near_expiry_loads_nothing() {
    let database = Database::default();
    let users = database.behind(ShieldLayer::new(&seeded(1), Ttl::fixed(TTL)).without_refresh());
    users.call(7).await.unwrap();
    advance(TTL - SECOND).await;
    users.call(7).await.unwrap();
    users.shield().idle().await;
    assert_eq!(database.loads(), 1);
}

#[tokio::test(start_paused = true)]
async fn idle_waits_for_the_refresh_that_a_mock_has_yet_to_answer() {
    let (origin, mut handle) = mock::pair::<u64, Option<u64>>();
    let shield = seeded(1);
    let users = ShieldLayer::new(&shield, Ttl::fixed(TTL)).layer(origin);
    let read = async || {
        let (user, served) = shield.observe(users.clone().oneshot(7)).await;
        (user.unwrap(), served.unwrap().outcome)
    };
    let answer = async { assert_request_eq!(handle, 7).send_response(Some(1)) };
    assert_eq!(tokio::join!(read(), answer).0, (Some(1), Outcome::Loaded));

    advance(TTL - 2 * SECOND).await;
    assert_eq!(read().await, (Some(1), Outcome::Hit));
    let refresh = assert_request_eq!(handle, 7);
    tokio::time::timeout(SECOND, shield.idle()).await.unwrap_err();
    refresh.send_response(Some(2));
    shield.idle().await;
    assert_eq!(read().await, (Some(2), Outcome::Hit));
}

#[tokio::test(start_paused = true)]
async fn it_can_be_warmed_and_pinned() {
    let database = Database::default();
    let users = database.shielded();
    assert_eq!(users.shield().warm(users.clone(), |&id| id).run(1..=2).await.warmed, 2);
    users.shield().pin(users.clone(), TTL, || 3).latest().await.unwrap();
    for id in 1..=3 {
        assert!(users.call(id).await.unwrap().is_some());
    }
    assert_eq!(database.loads(), 3);
}
