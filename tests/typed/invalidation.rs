//! Read your write.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::SeqCst},
    },
    thread,
};

use tokio::{runtime, time::sleep};
use tower::{Layer, ServiceExt, service_fn};
use tower_shield::{ErrorKind, Outcome, ShieldLayer};

use crate::origin::*;

#[tokio::test(start_paused = true)]
async fn invalidation_covers_its_resource_and_nothing_else() {
    let (shield, origin, service) = preset();
    for id in [1, 2] {
        service.read(id).await;
        origin.write(id, 2);
    }
    shield.invalidate(1).await.unwrap();
    assert_eq!([service.read(1).await, service.read(2).await], [Some(2), Some(1)]);
}

#[tokio::test(start_paused = true)]
async fn a_load_that_began_before_a_write_is_neither_joined_nor_stored() {
    let (shield, origin, service) = preset();
    let hold = origin.hold_next();
    let early = service.start_many(1, 2).await;
    origin.write(1, 2);
    shield.invalidate(1).await.unwrap();
    assert_eq!(service.read(1).await, Some(2));

    hold.release();
    assert_eq!(answers(early).await, [Some(1); 2], "they began before the write");
    assert_eq!(service.read(1).await, Some(2));
    assert_eq!(origin.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_load_is_not_stored_even_when_no_other_read_comes_first() {
    let (shield, origin, service) = preset();
    let hold = origin.hold_next();
    let stalled = service.start(1).await;
    origin.write(1, 2);
    shield.invalidate(1).await.unwrap();
    hold.release();
    answer(stalled).await;
    assert_eq!(shield.stats().entries, 0);
    assert_eq!(service.read(1).await, Some(2));
}

#[tokio::test(start_paused = true)]
async fn a_refresh_that_a_write_overtook_is_thrown_away() {
    let (shield, origin) = (shield(), Origin::new());
    let service = ShieldLayer::new(&shield, TTL..=TTL).layer(origin.clone());
    service.read(1).await;
    sleep(secs(95)).await;
    let hold = origin.hold_next();
    service.read(1).await;
    settle().await;
    assert_eq!(origin.calls(), 2);

    origin.write(1, 2);
    shield.invalidate(1).await.unwrap();
    hold.release();
    shield.idle().await;
    assert_eq!(service.read(1).await, Some(2));
}

#[tokio::test(start_paused = true)]
async fn a_slow_earlier_absence_does_not_undo_a_create() {
    let (shield, origin, service) = preset();
    let hold = origin.hold_next();
    let slow = service.start(MISSING).await;
    origin.write(MISSING, 1);
    shield.announce(MISSING, MISSING).await.unwrap();
    assert_eq!(service.read(MISSING).await, Some(1));
    hold.release();
    assert_eq!(answer(slow).await, None);
    assert_eq!(service.read(MISSING).await, Some(1));
}

#[tokio::test(start_paused = true)]
async fn an_invalidated_copy_is_not_served_stale() {
    let (shield, origin, service) = preset();
    service.read(1).await;
    sleep(TTL).await;
    origin.fail();
    let hold = origin.hold_next();
    let failing = service.start(1).await;
    shield.invalidate(1).await.unwrap();
    assert_eq!(service.try_read(1).await.unwrap_err().kind(), ErrorKind::Origin);
    hold.release();
    assert!(failing.await.unwrap().is_err());
}

#[tokio::test(start_paused = true)]
async fn writers_that_invalidate_in_the_opposite_order_leave_the_later_commit() {
    let (shield, origin, service) = preset();
    origin.write(1, 2);
    let first_writers_step = shield.invalidate(1);
    assert_eq!(service.read(1).await, Some(2));
    origin.write(1, 3);
    shield.invalidate(1).await.unwrap();
    assert_eq!(service.read(1).await, Some(3));
    first_writers_step.await.unwrap();
    assert_eq!(service.read(1).await, Some(3));
}

#[tokio::test(start_paused = true)]
async fn clear_covers_entries_absences_and_loads_in_flight() {
    let (shield, origin, service) = preset();
    service.read(1).await;
    service.read(MISSING).await;
    let hold = origin.hold_next();
    let loading = service.start(3).await;
    shield.clear().await.unwrap();
    hold.release();
    answer(loading).await;
    for id in [1, MISSING, 3] {
        assert_eq!(service.outcome(&shield, id).await, Outcome::Loaded);
    }
}

#[test]
fn a_million_reads_on_real_threads_see_every_acknowledged_write() {
    const KEYS: usize = 4;
    const READERS: usize = 4;
    let table: Arc<[AtomicU32; KEYS]> = Arc::default();
    let acknowledged: [AtomicU32; KEYS] = Default::default();
    let (shield, done) = (shield(), AtomicBool::new(false));
    let rows = Arc::clone(&table);
    let service = ShieldLayer::new(&shield, TTL).layer(service_fn(move |id: u64| {
        let row = rows[id as usize].load(SeqCst);
        async move {
            tokio::task::yield_now().await;
            Ok::<_, Infallible>(Some(row))
        }
    }));
    let runtime = || runtime::Builder::new_current_thread().enable_time().build().unwrap();

    let write = async || {
        for turn in (0..).take_while(|_| !done.load(SeqCst)) {
            // The even keys are written by way of their tag too.
            let id = turn % KEYS;
            let version = table[id].fetch_add(1, SeqCst) + 1;
            match turn % (2 * KEYS) {
                0 | 2 => shield.invalidate_tag("even").await.unwrap(),
                _ => shield.invalidate(id as u64).await.unwrap(),
            }
            acknowledged[id].store(version, SeqCst);
            let _ = service.clone().oneshot(id as u64).await;
        }
    };
    let read = async || {
        let mut outdated = 0;
        for turn in 0..1_000_000 / READERS {
            let floor = acknowledged[turn % KEYS].load(SeqCst);
            let row = service.clone().oneshot((turn % KEYS) as u64).await.unwrap();
            outdated += usize::from(row < Some(floor));
        }
        outdated
    };
    let outdated: usize = thread::scope(|scope| {
        scope.spawn(|| runtime().block_on(write()));
        let readers: Vec<_> =
            (0..READERS).map(|_| scope.spawn(|| runtime().block_on(read()))).collect();
        let results: Vec<_> = readers.into_iter().map(|reader| reader.join()).collect();
        done.store(true, SeqCst);
        results.into_iter().map(Result::unwrap).sum()
    });
    assert_eq!(outdated, 0);
    assert!(table[0].load(SeqCst) > 10, "the writes raced the reads");
    assert!(shield.stats().requests.count(Outcome::Hit) > 0);
}
