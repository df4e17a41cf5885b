//! What happened in one run of a scene, at the client and at the origin.

use std::time::{Duration, Instant};

use super::{Query, Sample, Verdict};

pub struct Record {
    pub began: Instant,
    pub ended: Instant,
    pub samples: Vec<Sample>,
    /// Oldest first.
    pub queries: Vec<Query>,
    /// How many of those gave up waiting for a connection.
    pub timeouts: usize,
}

impl Record {
    pub fn count(&self, verdict: Verdict) -> usize {
        self.samples.iter().filter(|sample| sample.verdict == verdict).count()
    }

    /// Requests that got neither an answer nor a refusal.
    pub fn errors(&self) -> usize {
        self.count(Verdict::Error) + self.count(Verdict::Stranded)
    }

    /// The most queries that reached the origin in any stretch of this length.
    pub fn most_queries_in(&self, stretch: Duration) -> usize {
        let from = |first: usize| {
            let end = self.queries[first].at + stretch;
            self.queries[first..].partition_point(|query| query.at < end)
        };
        (0..self.queries.len()).map(from).max().unwrap_or(0)
    }

    /// Whether the origin saw no more than `rate` queries a second, and the burst.
    pub fn is_within(&self, rate: u32, burst: u32) -> bool {
        let allowed = f64::from(rate) * (self.ended - self.began).as_secs_f64() + f64::from(burst);
        self.queries.len() as f64 <= allowed
    }

    /// The latency that this percentage of requests kept to, whatever their verdicts.
    pub fn latency(&self, percentile: usize) -> Duration {
        let mut latencies: Vec<_> = self.samples.iter().map(|sample| sample.latency).collect();
        latencies.sort_unstable();
        let rank = (latencies.len() * percentile).div_ceil(100);
        latencies.get(rank.saturating_sub(1)).copied().unwrap_or_default()
    }
}
