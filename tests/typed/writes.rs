//! Tags, `expire`, the write guard and the replica lag.

use std::{mem, time::Duration};

use tokio::time::{Instant, sleep, sleep_until};
use tower::Layer;
use tower_shield::{Outcome, ShieldLayer};

use crate::origin::*;

#[tokio::test(start_paused = true)]
async fn a_tag_covers_a_hundred_thousand_entries_and_one_still_loading() {
    let (shield, origin) = (builder().found_budget(1 << 30).build(), Origin::new());
    let service = ShieldLayer::new(&shield, TTL).layer(origin.clone());
    let ids = || (0..200_000).step_by(2).chain([1, 3]);
    for id in ids().skip(1) {
        service.read(id).await;
    }
    let hold = origin.hold_next();
    let loading = service.start(0).await;
    shield.invalidate_tag("even").await.unwrap();
    hold.release();
    answer(loading).await;

    let before = origin.calls();
    for id in ids() {
        service.read(id).await;
    }
    assert_eq!(origin.calls() - before, 100_000);
    assert_eq!(shield.stats().requests.count(Outcome::Hit), 2);
}

#[tokio::test(start_paused = true)]
async fn callers_who_joined_a_load_after_its_tag_was_invalidated_load_again_once() {
    let (shield, origin, service) = preset();
    origin.set_latency(millis(10));
    let early = service.start(2).await;
    origin.write(2, 2);
    shield.invalidate_tag("even").await.unwrap();
    let late = service.start_many(2, 10).await;
    assert_eq!(answer(early).await, Some(1));
    assert_eq!(answers(late).await, [Some(2); 10]);
    assert_eq!(origin.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn an_expired_copy_is_reloaded_but_still_serves_when_the_origin_fails() {
    let (shield, origin, service) = preset();
    for id in [1, 2, 3] {
        service.read(id).await;
    }
    shield.batch().expire(1).expire_tag("even").apply().await.unwrap();
    origin.fail();
    for (id, expected) in [(1, Outcome::Stale), (2, Outcome::Stale), (3, Outcome::Hit)] {
        assert_eq!(service.outcome(&shield, id).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_load_that_an_expire_overtook_is_joined_and_arrives_stale() {
    for id in [1, 2] {
        let (shield, origin, service) = preset();
        let hold = origin.hold_next();
        let first = service.start(id).await;
        shield.batch().expire(1).expire_tag("even").apply().await.unwrap();
        let second = service.start(id).await;
        hold.release();
        answers(vec![first, second]).await;
        assert_eq!(origin.calls(), 1);
        assert_eq!(service.outcome(&shield, id).await, Outcome::Loaded);
    }
}

#[tokio::test(start_paused = true)]
async fn a_thousand_expires_a_second_keep_one_load_going_and_answers_close_behind() {
    const LOAD_MILLIS: u32 = 20;
    let (shield, origin, service) = preset_with(|layer| layer.rate_limit(100, secs(1)));
    origin.set_latency(millis(LOAD_MILLIS.into()));
    let began = Instant::now();
    let mut reads = Vec::new();
    // A purchase each millisecond, so a row's version says when it was read.
    for purchase in 0..2000 {
        origin.write(1, purchase);
        shield.expire(1).await.unwrap();
        reads.extend((0..10).map(|_| {
            let read = tower::ServiceExt::oneshot(service.clone(), 1);
            tokio::spawn(async move { (read.await.unwrap().unwrap(), began.elapsed()) })
        }));
        sleep(millis(1)).await;
    }
    for (version, answered) in futures_util::future::try_join_all(reads).await.unwrap() {
        assert!(answered.as_millis() as u32 - version <= 2 * LOAD_MILLIS);
    }
    assert_eq!(origin.most_at_once(), 1);
    let requests = shield.stats().requests;
    assert_eq!([Outcome::Refused, Outcome::Stale].map(|it| requests.count(it)), [0; 2]);
}

enum Ending {
    Commits,
    IsCancelled,
    Panics,
}

#[tokio::test(start_paused = true)]
async fn nothing_read_under_a_guard_is_kept_however_its_holder_ends() {
    for ending in [Ending::Commits, Ending::IsCancelled, Ending::Panics] {
        let (shield, origin, service) = preset();
        service.read(1).await;
        let guard = shield.guard(1).await.unwrap();
        for _ in 0..2 {
            assert_eq!(service.outcome(&shield, 1).await, Outcome::Loaded);
        }
        let hold = origin.hold_next();
        let slow = service.start(1).await;
        origin.write(1, 2);
        assert_eq!(service.read(1).await, Some(2), "the commit shows before the guard closes");

        let holder = tokio::spawn(async move {
            match ending {
                Ending::Commits => guard.close().await.unwrap(),
                Ending::IsCancelled => std::future::pending().await,
                Ending::Panics => panic!("the writer panics, as the test asked"),
            }
        });
        settle().await;
        holder.abort();
        let _ = holder.await;
        hold.release();
        answer(slow).await;
        assert_eq!(service.read(1).await, Some(2));
        assert_eq!(service.outcome(&shield, 1).await, Outcome::Hit);
    }
}

#[tokio::test(start_paused = true)]
async fn guards_are_counted_and_cover_only_their_resource() {
    let (shield, _, service) = preset();
    let (first, second) = (shield.guard(1).await.unwrap(), shield.guard(1).await.unwrap());
    let second_read = async |id| {
        service.read(id).await;
        service.outcome(&shield, id).await
    };
    drop(first);
    assert_eq!([second_read(1).await, second_read(2).await], [Outcome::Loaded, Outcome::Hit]);
    drop(second);
    assert_eq!(second_read(1).await, Outcome::Hit);
}

#[tokio::test(start_paused = true)]
async fn a_guard_ends_with_its_lease_and_a_late_close_still_invalidates() {
    let (shield, origin, service) = preset();
    mem::forget(shield.guard(1).await.unwrap());
    let late = shield.guard(1).await.unwrap();
    sleep(secs(30)).await;
    service.read(1).await;
    assert_eq!(service.outcome(&shield, 1).await, Outcome::Hit);
    origin.write(1, 2);
    late.close().await.unwrap();
    assert_eq!(service.read(1).await, Some(2));
}

const LAG: Duration = millis(500);

#[tokio::test(start_paused = true)]
async fn an_answer_from_a_lagging_replica_expires_when_the_lag_ends() {
    let (shield, replica) = (builder().replica_lag(LAG).build(), Origin::new());
    let service = ShieldLayer::new(&shield, TTL).layer(replica.clone());
    shield.batch().invalidate(1).invalidate_tag("even").apply().await.unwrap();
    for id in [1, 2, 3] {
        assert_eq!(service.read(id).await, Some(1));
    }
    sleep(millis(300)).await;
    (1..=3).for_each(|id| replica.write(id, 2));
    assert_eq!(service.outcome(&shield, 1).await, Outcome::Hit);
    sleep(millis(200)).await;
    assert_eq!(
        [service.read(1).await, service.read(2).await, service.read(3).await],
        [2, 2, 1].map(Some)
    );
    sleep(secs(10)).await;
    assert_eq!(service.outcome(&shield, 1).await, Outcome::Hit);
}

#[tokio::test(start_paused = true)]
async fn after_the_lag_nobody_gets_a_lagging_answer_from_a_load_or_as_stale() {
    let (shield, replica) = (builder().replica_lag(LAG).build(), Origin::new());
    let service = ShieldLayer::new(&shield, TTL).layer(replica.clone());
    shield.batch().invalidate(1).invalidate(3).apply().await.unwrap();
    service.read(3).await;
    let hold = replica.hold_next();
    let _lagging = service.start(1).await;
    replica.write(1, 2);
    sleep(LAG).await;
    let later = service.start(1).await;
    hold.release();
    assert_eq!(answer(later).await, Some(2));

    replica.fail();
    assert!(service.try_read(3).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_later_write_does_not_prolong_the_lag_of_an_earlier_one() {
    for later_writes in [1, 10] {
        let (shield, replica) = (builder().replica_lag(LAG).build(), Origin::new());
        let service = ShieldLayer::new(&shield, TTL).layer(replica.clone());
        shield.invalidate(1).await.unwrap();
        sleep(millis(400)).await;
        for _ in 0..later_writes {
            shield.invalidate(1).await.unwrap();
        }
        assert_eq!(service.read(1).await, Some(1));
        replica.write(1, 2);
        sleep(millis(100)).await;
        assert_eq!(service.read(1).await, Some(2));
    }
}

#[tokio::test(start_paused = true)]
async fn the_lag_also_follows_an_expire_a_clear_and_the_end_of_a_guards_lease() {
    for change in ["expire", "expire_tag", "clear", "lease"] {
        let (shield, replica) = (builder().replica_lag(LAG).build(), Origin::new());
        let service = ShieldLayer::new(&shield, TTL).layer(replica.clone());
        match change {
            "expire" => shield.expire(2).await.unwrap(),
            "expire_tag" => shield.expire_tag("even").await.unwrap(),
            "clear" => shield.clear().await.unwrap(),
            _ => {
                mem::forget(shield.guard(2).await.unwrap());
                sleep(secs(30)).await;
            }
        }
        assert_eq!(service.read(2).await, Some(1));
        replica.write(2, 2);
        sleep(LAG).await;
        assert_eq!(service.read(2).await, Some(2), "{change}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lagging_load_is_shared_until_the_lag_ends_and_no_longer() {
    let (shield, replica) = (builder().replica_lag(LAG).build(), Origin::new());
    let service = ShieldLayer::new(&shield, TTL).layer(replica.clone());
    shield.invalidate(1).await.unwrap();
    let lag_ends = Instant::now() + LAG;
    let hold = replica.hold_next();
    let within = vec![service.start(1).await, service.start(1).await];
    replica.write(1, 2);
    // Other keys are loaded meanwhile, as on any busy node.
    service.read(3).await;
    sleep_until(lag_ends).await;
    let after = service.start(1).await;
    hold.release();
    assert_eq!(answers(within).await, [Some(1); 2]);
    assert_eq!(answer(after).await, Some(2));
}

#[tokio::test(start_paused = true)]
async fn a_guard_stays_open_when_a_later_one_closes() {
    let (shield, origin, service) = preset();
    let _first = shield.guard(1).await.unwrap();
    shield.guard(1).await.unwrap().close().await.unwrap();
    service.read(1).await;
    origin.write(1, 2);
    assert_eq!(service.read(1).await, Some(2));
}

#[tokio::test(start_paused = true)]
async fn callers_who_joined_a_load_before_its_tag_was_invalidated_share_it() {
    let (shield, origin, service) = preset();
    let hold = origin.hold_next();
    let early = service.start_many(2, 10).await;
    shield.invalidate_tag("even").await.unwrap();
    hold.release();
    assert_eq!(answers(early).await, [Some(1); 10]);
    assert_eq!(origin.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_load_is_stored_although_other_tags_were_invalidated_meanwhile() {
    let (shield, origin, service) = preset();
    let hold = origin.hold_next();
    let loading = service.start(2).await;
    for other in 0..2000 {
        shield.invalidate_tag(&other.to_string()).await.unwrap();
    }
    hold.release();
    answer(loading).await;
    assert_eq!(service.outcome(&shield, 2).await, Outcome::Hit);
}
