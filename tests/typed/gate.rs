//! The gate, and no false "not found".

use std::{
    assert_matches, io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    thread,
};

use futures_util::{StreamExt, stream};
use tokio::{sync::mpsc, time::sleep};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tower::Layer;
use tower_shield::{BloomGateLayer, ErrorKind, KnownIds, LoadError, Outcome, Shield};

use crate::origin::*;

fn gated(known: &KnownIds<u64>) -> (Shield<Users>, Origin, Shielded) {
    let (shield, origin) = (shield(), Origin::new());
    let service = BloomGateLayer::new(&shield, known, |&id| Some(id)).layer(origin.clone());
    (shield, origin, service)
}

fn known_ids(capacity: usize) -> KnownIds<u64> {
    KnownIds::new(capacity).seed(7)
}

#[tokio::test(start_paused = true)]
async fn of_a_million_missing_ids_about_a_hundred_get_through() {
    let known = known_ids(1_000_000);
    known.load(0..MISSING);
    assert!(known.stats().bytes < 3 * 1024 * 1024);
    assert!((0..MISSING).all(|id| known.may_contain(&id)));

    let (_, origin, service) = gated(&known);
    for id in MISSING..2 * MISSING {
        assert_eq!(service.read(id).await, None);
    }
    assert!((60..=140).contains(&origin.calls()), "{} got through", origin.calls());
}

#[tokio::test(start_paused = true)]
async fn it_is_open_while_it_loads_and_loses_no_insert_made_meanwhile() {
    let known = known_ids(100);
    let (_, _, service) = gated(&known);
    for inserted in [50, 51] {
        let (ids, source) = mpsc::unbounded_channel::<io::Result<u64>>();
        let loader = known.clone();
        let load =
            tokio::spawn(
                async move { loader.try_load(UnboundedReceiverStream::new(source)).await },
            );
        settle().await;
        assert_eq!(service.read(1).await, Some(1));
        known.insert(&inserted);
        sleep(secs(3600)).await;
        known.insert(&99);
        ids.send(Ok(1)).unwrap();
        drop(ids);
        load.await.unwrap().unwrap();
        assert_eq!([service.read(inserted).await, service.read(2).await], [Some(1), None]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_source_that_fails_midway_never_goes_live() {
    let known = known_ids(100);
    let (shield, _, service) = gated(&known);
    let half =
        stream::iter(0..50).map(Ok).chain(stream::iter([Err(io::Error::other("link lost"))]));
    assert_matches!(known.try_load(half).await, Err(LoadError::Source(_)));
    for id in 0..100 {
        assert_eq!(service.read(id).await, Some(1));
    }
    let stats = shield.stats().gates.remove(0);
    assert!(!stats.live && stats.last_error.unwrap().contains("link lost"));
}

#[tokio::test(start_paused = true)]
async fn a_rebuild_sheds_deleted_ids_but_not_one_inserted_just_before() {
    let known = known_ids(100);
    known.load([1, 2]);
    known.insert(&3);
    sleep(secs(61)).await;
    let scanned = [1];
    known.insert(&4);
    known.load(scanned);
    assert_eq!([1, 2, 3, 4].map(|id| known.may_contain(&id)), [true, false, false, true]);
}

#[tokio::test(start_paused = true)]
async fn it_rebuilds_on_a_timer_when_overfull_and_on_order() {
    let (known, rows) = (known_ids(100), Arc::new(AtomicU64::new(10)));
    let (shield, ..) = gated(&known);
    let table = Arc::clone(&rows);
    known.rebuild_every(secs(600), move || stream::iter(0..table.load(SeqCst)).map(io::Result::Ok));
    settle().await;
    assert!(known.may_contain(&9) && !known.may_contain(&19));

    rows.store(20, SeqCst);
    sleep(secs(600)).await;
    assert!(known.may_contain(&19));

    rows.store(1000, SeqCst);
    (20..1000).for_each(|id| known.insert(&id));
    sleep(secs(2)).await;
    assert!(known.stats().capacity >= 1000);

    rows.store(1001, SeqCst);
    shield.batch().reload_gates().apply().await.unwrap();
    assert!(!known.stats().live);
    sleep(secs(2)).await;
    assert!(known.may_contain(&1000) && !known.may_contain(&1001));
}

#[tokio::test(start_paused = true)]
async fn a_failed_rebuild_is_retried() {
    let (known, tries) = (known_ids(100), AtomicU64::new(0));
    known.rebuild_every(secs(3600), move || {
        stream::iter([if tries.fetch_add(1, SeqCst) < 2 { Err("down") } else { Ok(1) }])
    });
    sleep(secs(4)).await;
    assert!(known.stats().live && known.stats().last_error.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_load_that_began_before_an_order_to_reload_does_not_go_live() {
    let known = known_ids(100);
    let (shield, ..) = gated(&known);
    let overtaken = stream::once(async { shield.batch().reload_gates().apply().await.map(|()| 1) });
    assert_matches!(known.try_load(overtaken).await, Err(LoadError::Overtaken));
    assert!(known.may_contain(&2));
}

#[tokio::test(start_paused = true)]
async fn a_scan_that_ends_after_a_newer_load_leaves_that_one_live() {
    let known = known_ids(100);
    let slow_scan = stream::once(async {
        known.load([1, 2]);
        io::Result::Ok(1)
    });
    known.try_load(slow_scan).await.unwrap();
    assert_eq!([1, 2, 3].map(|id| known.may_contain(&id)), [true, true, false]);
}

#[test]
fn a_set_with_a_hundred_times_its_capacity_still_refuses_nearly_all() {
    let known = known_ids(1000);
    known.load(0..50_000);
    (50_000..100_000).for_each(|id| known.insert(&id));
    assert!((0..100_000).all(|id| known.may_contain(&id)));
    let passed = (100_000..200_000).filter(|id| known.may_contain(id)).count();
    assert!(passed < 50, "{passed} of 100,000 got through");
}

/// The share of missing ids that get through, as a multiple of `rate`. Small sets differ a lot, so
/// it is the mean of ten.
fn excess(capacity: usize, rate: f64, fill: impl Fn(&KnownIds<u64>)) -> f64 {
    let asked = (30.0 / rate) as usize;
    let passed = (0..10).map(|seed| {
        let known = KnownIds::new(capacity).seed(seed).false_positive_rate(rate);
        fill(&known);
        (MISSING..).take(asked).filter(|id| known.may_contain(id)).count()
    });
    passed.sum::<usize>() as f64 / 300.0
}

#[test]
fn a_set_that_inserts_fill_or_overfill_counts_them_and_keeps_its_rate() {
    for rate in [0.001, 0.01, 0.016] {
        for (inserts, most) in [(500, 1.3), (1100, 2.0)] {
            let excess = excess(500, rate, |known| {
                known.load([0; 0]);
                (0..inserts).for_each(|id| known.insert(&id));
                assert!(known.stats().ids as u64 > inserts * 95 / 100, "{known:?} at {rate}");
            });
            assert!(excess < most, "{excess} times {rate} after {inserts} inserts");
        }
    }
}

#[test]
fn a_set_that_is_loaded_with_other_ids_again_and_again_keeps_its_rate() {
    let excess = excess(1000, 0.001, |known| {
        (0..5).for_each(|load| known.load(load * 1000..(load + 1) * 1000));
    });
    assert!((0.7..1.3).contains(&excess), "{excess} times the rate");
}

#[tokio::test(start_paused = true)]
async fn through_any_run_of_loads_and_inserts_it_passes_its_ids_and_sheds_the_rest() {
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let known = known_ids(64).false_positive_rate(1e-9);
        let (shield, ..) = gated(&known);
        let (mut present, mut next) = (0..0, 0);
        for step in 0..20 {
            let count = random.choice([1, 10, 30, 64, 65, 200]).unwrap();
            let new = next..next + count;
            next = new.end;
            if step == 0 || random.u8(..3) == 0 {
                sleep(secs(61)).await;
                known.load(new.clone());
                present.start = new.start;
            } else {
                new.for_each(|id| known.insert(&id));
            }
            match random.u8(..8) {
                0 => shield.batch().reload_gates().apply().await.unwrap(),
                1 => drop(known.clone().seed(random.u64(..))),
                _ => {}
            }
            present.end = next;
            let expected = if known.stats().live { present.clone() } else { 0..next + 100 };
            let passed = (0..next + 100).filter(|id| known.may_contain(id));
            assert_eq!(Vec::from_iter(passed), Vec::from_iter(expected), "seed {seed}");
        }
    }
}

#[test]
fn ids_that_every_load_has_pass_all_the_while_on_real_threads() {
    let known = known_ids(2000);
    thread::scope(|scope| {
        let loader = scope.spawn(|| {
            (1..50).for_each(|load| known.load((0..1000).chain(load * 1000..load * 1000 + 900)));
        });
        while !loader.is_finished() {
            assert!((0..1000).all(|id| known.may_contain(&id)));
        }
    });
}

#[test]
fn inserts_that_race_rebuilds_on_real_threads_are_never_refused() {
    let known = known_ids(10_000);
    thread::scope(|scope| {
        let inserter = scope.spawn(|| {
            for id in 0..20_000 {
                known.insert(&id);
                assert!(known.may_contain(&id) && known.may_contain(&(id / 2)));
            }
        });
        while !inserter.is_finished() {
            known.load([0; 0]);
        }
    });
}

#[tokio::test(start_paused = true)]
async fn one_call_tells_the_gate_and_drops_the_absence() {
    let known = known_ids(100);
    let (shield, origin, service) = preset_with(|layer| layer.gate(&known, |&id| Some(id)));
    assert_eq!(service.outcome(&shield, MISSING).await, Outcome::Loaded);
    known.load([1]);
    assert_eq!(service.outcome(&shield, MISSING).await, Outcome::Gated);
    origin.write(MISSING, 1);
    shield.announce(MISSING, MISSING).await.unwrap();
    assert_eq!(service.read(MISSING).await, Some(1));
}

#[tokio::test(start_paused = true)]
async fn an_id_announced_before_the_layer_was_made_is_known() {
    let (shield, known) = (shield(), known_ids(100));
    known.load([1]);
    shield.announce(2, 2).await.unwrap();
    let service = BloomGateLayer::new(&shield, &known, |&id| Some(id)).layer(Origin::new());
    assert_eq!(service.read(2).await, Some(1));
}

#[tokio::test(start_paused = true)]
async fn requests_without_an_id_pass_and_malformed_ones_are_refused() {
    let (shield, known) = (Shield::keyed(|id: &u64| *id), known_ids(100));
    known.load([1]);
    let layer = BloomGateLayer::new(&shield, &known, |&id| (id != 5).then_some(id));
    let service = layer.validate(|&id| id != 0).layer(Origin::new());
    assert_eq!(service.read(5).await, Some(1));
    assert_eq!(service.try_read(0).await.unwrap_err().kind(), ErrorKind::Malformed);
    assert_eq!(service.try_read(2).await.unwrap_err().kind(), ErrorKind::Absent);
}

#[tokio::test(start_paused = true)]
async fn the_audit_finds_a_forgotten_insert_at_a_bounded_rate() {
    let (known, reported) = (known_ids(100), Arc::new(Mutex::new(Vec::new())));
    known.load([1]);
    let log = Arc::clone(&reported);
    let (_, origin, service) = preset_with(|layer| {
        layer.gate(&known, |&id| Some(id)).audit(secs(1), move |&id| log.lock().unwrap().push(id))
    });
    for id in [MISSING, MISSING + 1, 2] {
        assert_eq!(service.read(id).await, None);
    }
    assert_eq!(origin.calls(), 1);

    sleep(secs(1)).await;
    assert_eq!([service.read(2).await, service.read(2).await], [Some(1); 2]);
    assert_eq!((reported.lock().unwrap().clone(), known.stats().forgotten), (vec![2], 1));
}

#[tokio::test(start_paused = true)]
async fn a_gate_that_is_made_after_an_order_to_reload_starts_open() {
    let (shield, known) = (shield(), known_ids(100));
    known.load([1]);
    shield.batch().reload_gates().apply().await.unwrap();
    let service = BloomGateLayer::new(&shield, &known, |&id| Some(id)).layer(Origin::new());
    assert_eq!(service.read(2).await, Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_gate_that_is_made_after_more_announcements_than_are_kept_refuses_none_of_them() {
    let (shield, known) = (shield(), known_ids(100_000));
    known.load([0]);
    (1..70_000).fold(shield.batch(), |batch, id| batch.announce(id)).apply().await.unwrap();
    let service = BloomGateLayer::new(&shield, &known, |&id| Some(id)).layer(Origin::new());
    assert_eq!(service.read(1).await, Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_load_that_a_million_inserts_overtook_does_not_go_live() {
    let known = known_ids(100);
    let overtaken = stream::once(async {
        settle().await;
        (0..1_100_000).for_each(|id| known.insert(&id));
        io::Result::Ok(1)
    });
    assert_matches!(known.try_load(overtaken).await, Err(LoadError::Overtaken));
    assert!(known.may_contain(&0));

    // These ids may have been fetched before the inserts.
    sleep(secs(59)).await;
    known.load([1]);
    assert!(known.may_contain(&0) && known.stats().last_error.is_some());
    sleep(secs(2)).await;
    known.load([1]);
    assert!(known.stats().live);
}

#[tokio::test(start_paused = true)]
async fn an_overtaken_load_leaves_a_live_set_as_it_was_or_opens_it_if_it_returns_no_error() {
    let known = known_ids(100);
    known.load([0; 0]);
    let overtaken = stream::once(async {
        settle().await;
        (0..1_100_000).for_each(|_| known.insert(&0));
        io::Result::Ok(1)
    });
    assert_matches!(known.try_load(overtaken).await, Err(LoadError::Overtaken));
    assert!(known.may_contain(&0) && !known.may_contain(&1));

    // These ids may have been fetched before the inserts, and `load` has no error to return.
    sleep(secs(59)).await;
    known.load([1]);
    assert!(known.may_contain(&0) && known.may_contain(&1) && known.stats().last_error.is_some());
    sleep(secs(2)).await;
    known.load([1]);
    assert!(known.stats().live);
}

/// Rebuilds from `rows` ids once an hour, and counts the scans.
fn rebuild_hourly(known: &KnownIds<u64>, rows: u64) -> Arc<AtomicU64> {
    let scans = Arc::new(AtomicU64::new(0));
    let count = Arc::clone(&scans);
    known.rebuild_every(secs(3600), move || {
        count.fetch_add(1, SeqCst);
        stream::iter(0..rows).map(io::Result::Ok)
    });
    scans
}

#[tokio::test(start_paused = true)]
async fn a_full_set_is_rebuilt_early_only_when_one_more_id_comes() {
    let known = known_ids(100).false_positive_rate(1e-9);
    let scans = rebuild_hourly(&known, 90);
    for (inserted, expected) in [(0..0, 1), (90..100, 1), (100..101, 2), (101..110, 2)] {
        inserted.for_each(|id| known.insert(&id));
        sleep(secs(5)).await;
        assert_eq!(scans.load(SeqCst), expected, "with {} ids", known.stats().ids);
    }
}

#[tokio::test(start_paused = true)]
async fn a_load_that_overfills_the_set_is_repeated_once_with_room_to_spare() {
    for (rows, expected) in [(100, (1, 100)), (1000, (2, 1500))] {
        let known = known_ids(100).false_positive_rate(1e-9);
        let scans = rebuild_hourly(&known, rows);
        sleep(secs(60)).await;
        assert_eq!((scans.load(SeqCst), known.stats().capacity), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn the_rebuilding_task_ends_with_its_set() {
    let known = known_ids(100);
    let scans = rebuild_hourly(&known, 10);
    sleep(secs(5)).await;
    drop(known);
    settle().await;
    assert_eq!(Arc::strong_count(&scans), 1, "the task still holds its source");
}

#[test]
fn the_rate_of_false_positives_can_be_set_and_a_seed_fixes_which_they_are() {
    let false_positives = || {
        let known = known_ids(1000).false_positive_rate(0.1);
        known.load(0..1000);
        (1000..3000).filter(|id| known.may_contain(id)).collect::<Vec<_>>()
    };
    let passed = false_positives();
    assert!((100..300).contains(&passed.len()), "{} of 2,000 got through", passed.len());
    assert_eq!(passed, false_positives());
}

#[test]
fn stats_count_each_id_once_and_show_the_size_of_the_filter() {
    let known = known_ids(1_000_000);
    known.load([1, 2, 3, 3]);
    [3, 4, 5, 5].iter().for_each(|id| known.insert(id));
    let stats = known.stats();
    assert_eq!(stats.ids, 5);
    assert_eq!(format!("{:.1} MiB", stats.bytes as f64 / 1024.0 / 1024.0), "2.4 MiB");
}
