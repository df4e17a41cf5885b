//! A load in flight on a ticket, which other callers may wait for.

use std::{sync::Arc, thread, time::Duration};

use smallvec::SmallVec;
use tokio::{
    sync::SetOnce,
    time::{Instant, timeout_at},
};

use super::LayerId;
use crate::{Error, ErrorKind, protocol::Protocol, stack::Reply, sync::Mutex, time::after};

/// How long a landed answer waits for callers who missed just before it was stored.
const LATE_BOARDING: Duration = Duration::from_millis(100);

/// One ticket's flights: at most one for each coalescing layer.
pub(crate) struct Flights<P: Protocol>(Mutex<SmallVec<Arc<Flight<P>>, 1>>);

pub(crate) struct Flight<P: Protocol> {
    layer: LayerId,
    crew: Mutex<Crew>,
    landing: SetOnce<Landing<P>>,
}

struct Crew {
    pilots: usize,
    stuck_at: Instant,
}

/// How a flight ended.
pub(crate) enum Landing<P: Protocol> {
    /// With a reply for everyone.
    Shared { reply: Reply<P>, at: Instant },
    /// With a reply for the pilot alone.
    Unshared,
    /// All its loads were cancelled.
    Abandoned,
}

pub(crate) enum Boarding<P: Protocol> {
    Pilot(Pilot<P>),
    Passenger(Arc<Flight<P>>),
}

/// How a wait ended.
pub(crate) enum Wait<'a, P: Protocol> {
    Landed(&'a Landing<P>),
    /// The flight is stuck, and this caller is the one to start another load.
    Relieve(Pilot<P>),
}

/// The duty to load for a flight. However it ends, the passengers hear of it.
pub(crate) struct Pilot<P: Protocol> {
    flight: Arc<Flight<P>>,
    pub(crate) stuck_at: Instant,
}

impl<P: Protocol> Flights<P> {
    pub(super) fn new() -> Self {
        Self(Mutex::default())
    }

    pub(crate) fn board(&self, layer: LayerId, now: Instant, stuck: Duration) -> Boarding<P> {
        let mut flights = self.0.lock();
        if let Some(flight) = flights.iter().find(|it| it.layer == layer && it.is_boarding(now)) {
            return Boarding::Passenger(Arc::clone(flight));
        }
        let stuck_at = after(now, stuck);
        let crew = Mutex::new(Crew { pilots: 1, stuck_at });
        let flight = Arc::new(Flight { layer, crew, landing: SetOnce::new() });
        flights.retain(|flight| flight.layer != layer);
        flights.push(Arc::clone(&flight));
        Boarding::Pilot(Pilot { flight, stuck_at })
    }

    pub(super) fn hold_an_answer(&self) -> bool {
        self.0.lock().iter().any(|flight| flight.answered_at().is_some())
    }
}

impl<P: Protocol> Flight<P> {
    fn answered_at(&self) -> Option<Instant> {
        match self.landing.get()? {
            Landing::Shared { reply, at } => reply.keepable().map(|_| *at),
            Landing::Unshared | Landing::Abandoned => None,
        }
    }

    fn is_boarding(&self, now: Instant) -> bool {
        !self.landing.initialized() || self.answered_at().is_some_and(|at| now < at + LATE_BOARDING)
    }

    pub(crate) async fn wait(self: &Arc<Self>, stuck: Duration) -> Wait<'_, P> {
        loop {
            let stuck_at = self.crew.lock().stuck_at;
            if let Ok(landing) = timeout_at(stuck_at, self.landing.wait()).await {
                return Wait::Landed(landing);
            }
            let mut crew = self.crew.lock();
            if crew.stuck_at == stuck_at && !self.landing.initialized() {
                crew.pilots += 1;
                crew.stuck_at = after(Instant::now(), stuck);
                return Wait::Relieve(Pilot { flight: Arc::clone(self), stuck_at: crew.stuck_at });
            }
        }
    }

    /// The first landing stands.
    fn land(&self, landing: Landing<P>) {
        let _ = self.landing.set(landing);
    }
}

impl<P: Protocol> Pilot<P> {
    pub(crate) fn land(&self, reply: &Reply<P>) {
        self.flight.land(match reply.for_waiters() {
            Some(reply) => Landing::Shared { reply, at: Instant::now() },
            None => Landing::Unshared,
        });
    }
}

impl<P: Protocol> Drop for Pilot<P> {
    fn drop(&mut self) {
        if self.flight.landing.initialized() {
            return;
        }
        if thread::panicking() {
            return self.land(&Reply::failure(Error::new(ErrorKind::Lost)));
        }
        let mut crew = self.flight.crew.lock();
        crew.pilots -= 1;
        if crew.pilots == 0 {
            self.flight.land(Landing::Abandoned);
        }
    }
}
