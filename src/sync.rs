//! The primitives of the ticket protocol. In tests each use is a point at which shuttle may
//! switch threads.

#[cfg(not(test))]
pub(crate) use {parking_lot::Mutex, std::sync::atomic::AtomicU64};

#[cfg(test)]
pub(crate) use self::explored::{AtomicU64, Mutex, explore, step};

#[cfg(test)]
mod explored {
    use std::{
        cell::Cell,
        sync::atomic::{self, Ordering},
        time::Duration,
    };

    use shuttle::scheduler::{PctScheduler, RandomScheduler};

    thread_local! {
        /// shuttle runs all its threads on the one that started it.
        static EXPLORING: Cell<bool> = const { Cell::new(false) };
    }

    /// Runs `scenario` under many seeded schedules: random ones, and ones with few preemptions.
    pub(crate) fn explore(scenario: fn()) {
        let runs = std::env::var("SCHEDULES").map_or(300, |runs| runs.parse().unwrap());
        let mut config = shuttle::Config::new();
        config.stack_size = 1 << 20;
        config.failure_persistence = shuttle::FailurePersistence::Print;
        EXPLORING.set(true);
        shuttle::Runner::new(RandomScheduler::new_from_seed(7, runs), config.clone()).run(scenario);
        shuttle::Runner::new(PctScheduler::new_from_seed(7, 3, runs), config).run(scenario);
        EXPLORING.set(false);
    }

    pub(crate) fn step() {
        if EXPLORING.get() && !std::thread::panicking() {
            shuttle::thread::sleep(Duration::ZERO);
        }
    }

    #[derive(Default)]
    pub(crate) struct Mutex<T>(parking_lot::Mutex<T>);

    impl<T> Mutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(value.into())
        }

        pub(crate) fn lock(&self) -> parking_lot::MutexGuard<'_, T> {
            step();
            while EXPLORING.get() && self.0.is_locked() {
                shuttle::thread::yield_now();
            }
            self.0.lock()
        }
    }

    pub(crate) struct AtomicU64(atomic::AtomicU64);

    impl From<u64> for AtomicU64 {
        fn from(value: u64) -> Self {
            Self(value.into())
        }
    }

    impl AtomicU64 {
        fn next(&self) -> &atomic::AtomicU64 {
            step();
            &self.0
        }

        pub(crate) fn load(&self, order: Ordering) -> u64 {
            self.next().load(order)
        }

        pub(crate) fn store(&self, value: u64, order: Ordering) {
            self.next().store(value, order);
        }

        pub(crate) fn fetch_add(&self, value: u64, order: Ordering) -> u64 {
            self.next().fetch_add(value, order)
        }

        pub(crate) fn fetch_max(&self, value: u64, order: Ordering) -> u64 {
            self.next().fetch_max(value, order)
        }
    }
}
