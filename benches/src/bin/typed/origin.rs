//! An origin that answers at once, and counts its calls.

use std::{convert::Infallible, hint::black_box, sync::Arc};

use shield_benches::{Calls, workload::forever};
use tower::{Service, service_fn};

/// Cloning one makes one allocation.
#[derive(Clone, Debug)]
pub struct User {
    id: u64,
    _name: String,
}

/// A response that says whose it is.
pub trait Value: Clone + Send + Sync + 'static {
    fn of(id: u64) -> Self;
    fn id(&self) -> Option<u64>;
}

impl Value for User {
    fn of(id: u64) -> Self {
        Self { id, _name: "a name of a usual length".into() }
    }

    fn id(&self) -> Option<u64> {
        Some(self.id)
    }
}

impl Value for Arc<User> {
    fn of(id: u64) -> Self {
        Self::new(User::of(id))
    }

    fn id(&self) -> Option<u64> {
        Some(self.id)
    }
}

impl Value for Option<User> {
    fn of(id: u64) -> Self {
        Some(User::of(id))
    }

    fn id(&self) -> Option<u64> {
        self.as_ref()?.id()
    }
}

pub fn load<V: Value>(calls: &Calls, id: u64) -> V {
    calls.record();
    V::of(id)
}

pub fn origin<V: Value>(
    calls: &Calls,
) -> impl Service<u64, Response = V, Error = Infallible, Future: Send + 'static> + Copy + use<V> {
    let calls = forever(calls.clone());
    service_fn(move |id| async move { Ok(load(calls, id)) })
}

/// Every contender's every answer goes through this.
#[inline]
pub fn verify(id: u64, value: impl Value) {
    assert_eq!(black_box(value).id(), Some(id), "an answer for another key");
}
