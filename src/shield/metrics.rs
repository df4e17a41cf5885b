//! [`Stats`] through the `metrics` facade. Every label comes from a fixed set.

use std::{sync::Arc, time::Duration};

use metrics::{counter, gauge, histogram};

use super::{BreakerState, FleetStats, GateStats, Shield, Stats};
use crate::{Outcome, protocol::Protocol, setting::above_zero};

impl<P: Protocol> Shield<P> {
    /// Copies [`stats`](Self::stats) to the `metrics` recorder, now and every `period`, until the
    /// shield is dropped. Each metric has the label `shield`, set to `name`.
    ///
    /// Install the recorder first. Hits never touch it, so they stay free of shared writes.
    ///
    /// # Panics
    ///
    /// If `period` is zero, or outside a tokio runtime.
    #[track_caller]
    pub fn export_metrics(&self, name: &'static str, period: Duration) {
        let period = above_zero("period", period);
        let origin_seconds = histogram!("shield_origin_seconds", "shield" => name);
        self.hub().counters.origin_seconds.get_or_init(|| origin_seconds);
        record(name, &self.stats());

        let (core, protocol) = (Arc::downgrade(&self.core), Arc::clone(&self.protocol));
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(period).await;
                let Some(core) = core.upgrade() else { return };
                record(name, &Shield { core, protocol: Arc::clone(&protocol) }.stats());
            }
        });
    }
}

fn record(shield: &'static str, stats: &Stats) {
    for (outcome, count) in stats.requests.iter() {
        let reason = if let Outcome::Bypassed(why) = outcome { why.label() } else { "" };
        let labels = [("shield", shield), ("outcome", outcome.label()), ("reason", reason)];
        counter!("shield_requests_total", &labels).absolute(count);
    }
    for (budget, bytes) in [
        ("found", stats.found_bytes),
        ("absent", stats.absent_bytes),
        ("pinned", stats.pinned_bytes),
    ] {
        gauge!("shield_memory_bytes", "shield" => shield, "budget" => budget).set(bytes as f64);
    }

    let forgotten = stats.gates.iter().map(|gate| gate.forgotten).sum();
    counter!("shield_gate_forgotten_total", "shield" => shield).absolute(forgotten);

    let fill = |gate: &GateStats| gate.ids as f64 / gate.capacity as f64;
    let open_gates = stats.gates.iter().filter(|gate| !gate.live).count();
    let open_breakers = stats.breakers.iter().filter(|&&it| it == BreakerState::Open).count();
    for (name, value) in [
        ("shield_entries", stats.entries as f64),
        ("shield_loads_open", stats.loads_open as f64),
        ("shield_gate_fill_ratio", stats.gates.iter().map(fill).fold(0.0, f64::max)),
        ("shield_gates_open", open_gates as f64),
        ("shield_breakers_open", open_breakers as f64),
    ] {
        gauge!(name, "shield" => shield).set(value);
    }
    if let Some(fleet) = &stats.fleet {
        record_fleet(shield, fleet);
    }
}

fn record_fleet(shield: &'static str, fleet: &FleetStats) {
    for (name, count) in [
        ("shield_redis_hits_total", fleet.hits),
        ("shield_redis_loads_total", fleet.loads),
        ("shield_redis_gaps_total", fleet.gaps),
        ("shield_redis_errors_total", fleet.errors),
    ] {
        counter!(name, "shield" => shield).absolute(count);
    }
    for (name, value) in [
        ("shield_redis_member", f64::from(fleet.member)),
        ("shield_redis_breaker_open", f64::from(fleet.breaker == BreakerState::Open)),
        ("shield_redis_queued", fleet.queued as f64),
    ] {
        gauge!(name, "shield" => shield).set(value);
    }
}
