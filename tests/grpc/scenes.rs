//! The drill's scenes. The origin sees the same whichever end the shield is at.

use std::{
    assert_matches,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::{StreamExt, future::join_all, stream};
use tokio::time::advance;
use tonic::Code;
use tower_shield::{ShieldLayer, Ttl};

use crate::{origin::Origin, rig::*, users::GetUser};

const SECOND: Duration = Duration::from_secs(1);

async fn get_all(rig: &Rig, ids: impl IntoIterator<Item = u64>) -> Vec<Result<String, Code>> {
    stream::iter(ids).map(|id| rig.get(id)).buffered(50).collect().await
}

#[tokio::test]
async fn a_flood_of_missing_ids_stops_at_the_gate() {
    let _frozen = freeze_time();
    let mut counts = Vec::new();
    for side in BOTH_ENDS {
        let origin = Origin::with_users(1..=10_000);
        let rig = Rig::new(side, &gated(1..=10_000), &origin);
        let answers = get_all(&rig, 1_000_001..=1_010_000).await;
        assert!(answers.iter().all(|answer| *answer == Err(Code::NotFound)));
        counts.push(origin.reads());
        let known = get_all(&rig, (1..=10_000).step_by(20)).await;
        assert!(known.iter().all(|answer| *answer == named("v1")));
    }
    println!("10,000 missing ids: {counts:?} origin calls");
    assert!(counts[0] == counts[1] && counts[0] <= 5, "{counts:?}");
}

#[tokio::test]
async fn a_stampede_makes_one_origin_call_whatever_the_answer() {
    let _frozen = freeze_time();
    for side in BOTH_ENDS {
        for expected in [named("v1"), Err(Code::NotFound), Err(Code::Unavailable)] {
            let origin = Origin::with_users([7]);
            origin.fail_with(expected.clone().err());
            origin.hold();
            let rig = Rig::new(side, &preset(), &origin);
            let callers: Vec<_> = (0..1000).map(|_| rig.spawn(GetUser { id: 7 })).collect();
            rig.has_taken(1000).await;
            origin.release();
            assert!(join_all(callers).await.into_iter().all(|answer| answer.unwrap() == expected));
            assert_eq!(origin.reads(), 1, "{side:?}, {expected:?}");
        }
    }
}

#[tokio::test]
async fn a_stampede_makes_one_origin_call_though_its_first_caller_leaves() {
    let _frozen = freeze_time();
    for side in BOTH_ENDS {
        let origin = Origin::with_users([7]);
        origin.hold();
        let rig = Rig::new(side, &preset(), &origin);
        let first = rig.spawn(GetUser { id: 7 });
        origin.has_seen(1).await;
        first.abort();
        let callers: Vec<_> = (1..1000).map(|_| rig.spawn(GetUser { id: 7 })).collect();
        rig.has_taken(1000).await;
        origin.release();
        assert!(join_all(callers).await.into_iter().all(|answer| answer.unwrap() == named("v1")));
        assert_eq!(origin.reads(), 1, "{side:?}");
    }
}

/// The most reloads in one second, when keys that were filled together are read every second.
async fn peak_of_reloads(side: Side, ttl: Ttl) -> usize {
    let mut old: Vec<u64> = (1..=500).collect();
    let origin = Origin::with_users(old.clone());
    let rig = Rig::new(side, &ShieldLayer::new(&shield(), ttl).without_refresh(), &origin);
    for &id in &old {
        assert_eq!(rig.get(id).await, named("v1"));
        origin.set(id, "v2");
    }
    advance(TTL.mul_f64(0.8) - SECOND).await;
    let mut peak = 0;
    while !old.is_empty() {
        advance(SECOND).await;
        let before = origin.reads();
        let mut answers = get_all(&rig, old.clone()).await.into_iter();
        old.retain(|_| answers.next() == Some(named("v1")));
        peak = peak.max(origin.reads() - before);
    }
    assert_eq!(origin.reads(), 1000);
    peak
}

#[tokio::test]
async fn a_batch_filled_together_expires_over_time() {
    let _frozen = freeze_time();
    let fixed = peak_of_reloads(Side::Server, Ttl::fixed(TTL)).await;
    let server = peak_of_reloads(Side::Server, TTL.into()).await;
    let client = peak_of_reloads(Side::Client, TTL.into()).await;
    println!("peak of reloads: {fixed} fixed, {server} and {client} jittered");
    assert_eq!((fixed, server), (500, client));
    assert!(server * 10 <= fixed, "{server}");
}

#[tokio::test]
async fn in_an_outage_known_keys_get_stale_answers_and_the_origin_gets_its_limit() {
    let _frozen = freeze_time();
    for side in BOTH_ENDS {
        let origin = Origin::with_users(1..=2000);
        let rig = Rig::new(side, &preset().rate_limit(20, SECOND), &origin);
        get_all(&rig, 1..=20).await;
        advance(TTL + SECOND).await;
        origin.fail_with(Code::Unavailable);

        for id in 1..=20 {
            assert_eq!(rig.get(id).await, named("v1"));
        }
        for id in 21..=2000 {
            let refusal = rig.client().get(GetUser { id }).await.unwrap_err();
            assert_matches!(refusal.code(), Code::Unavailable | Code::ResourceExhausted);
            assert!(refusal.metadata().contains_key("grpc-retry-pushback-ms"), "{refusal:?}");
        }
        assert_eq!(origin.reads(), 20 + 20, "{side:?}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_read_is_older_than_a_write_acknowledged_before_it() {
    const WRITES: u64 = 200;
    for side in BOTH_ENDS {
        let origin = Origin::default();
        origin.set(7, "0");
        let rig = Rig::new(side, &preset(), &origin);
        let acknowledged = Arc::new(AtomicU64::new(0));
        let readers = [(); 8].map(|()| {
            let (rig, acknowledged) = (rig.clone(), Arc::clone(&acknowledged));
            tokio::spawn(async move {
                let mut floor = 0;
                while floor < WRITES {
                    floor = acknowledged.load(SeqCst);
                    let version: u64 = rig.get(7).await.unwrap().parse().unwrap();
                    assert!(version >= floor, "{side:?}: read {version} after {floor}");
                    // A client's hit is ready at once, so this loop would keep its thread.
                    tokio::task::yield_now().await;
                }
            })
        });
        for version in 1..=WRITES {
            rig.update(7, &version.to_string()).await.unwrap();
            acknowledged.store(version, SeqCst);
        }
        join_all(readers).await.into_iter().for_each(Result::unwrap);
    }
}
