//! Keys whose last answer was private, which aren't worth queueing for ("hit-for-miss").

use std::{sync::OnceLock, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

const PLACES: usize = 4096;
const REMEMBERED_FOR: Duration = Duration::from_secs(10);

type Place = Mutex<Option<(u64, Instant)>>;

/// A fixed table by hash. A key that loses its place only has to queue once more.
#[derive(Default)]
pub(super) struct PrivateKeys(OnceLock<Box<[Place]>>);

impl PrivateKeys {
    pub(super) fn insert(&self, hash: u64) {
        let places = self.0.get_or_init(|| (0..PLACES).map(|_| Place::default()).collect());
        *places[hash as usize % PLACES].lock() = Some((hash, Instant::now() + REMEMBERED_FOR));
    }

    pub(super) fn remove(&self, hash: u64) {
        if let Some(place) = self.place(hash) {
            place.lock().take_if(|(held, _)| *held == hash);
        }
    }

    pub(super) fn contains(&self, hash: u64) -> bool {
        let held = self.place(hash).and_then(|place| *place.lock());
        held.is_some_and(|(held, until)| held == hash && Instant::now() < until)
    }

    fn place(&self, hash: u64) -> Option<&Place> {
        self.0.get()?.get(hash as usize % PLACES)
    }
}
