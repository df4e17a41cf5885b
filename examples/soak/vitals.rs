//! What would grow if something leaked. The process's own figures come from Linux's `/proc`.

use std::{fmt, fs, time::Duration};

use tokio::{runtime::Handle, time::sleep};
use tower::BoxError;

use crate::redis_server::Server;

/// Each gauge, with how much it may rise besides a tenth of itself and still count as flat.
const GAUGES: [(&str, u64); 5] = [
    ("memory KiB", 2048),
    ("tasks", 10),
    ("open files", 4),
    ("Redis clients", 1),
    ("Redis KiB", 2048),
];

#[derive(Clone, Copy)]
pub struct Vitals([u64; GAUGES.len()]);

impl Vitals {
    pub fn headings() -> String {
        GAUGES.map(|(name, _)| format!("{name:>15}")).concat()
    }

    /// The least of each over a second, which leaves out the requests in flight.
    pub async fn take(redis: &Server) -> Result<Self, BoxError> {
        let mut readings = Vec::new();
        for _ in 0..10 {
            readings.push(Self([
                resident_kib()?,
                Handle::current().metrics().num_alive_tasks() as u64,
                fs::read_dir("/proc/self/fd")?.count() as u64,
                redis.info("connected_clients").parse()?,
                redis.info("used_memory").parse::<u64>()? / 1024,
            ]));
            sleep(Duration::from_millis(100)).await;
        }
        Ok(Self::least(&readings))
    }

    fn least(readings: &[Self]) -> Self {
        Self(std::array::from_fn(|gauge| readings.iter().map(|it| it.0[gauge]).min().unwrap_or(0)))
    }

    /// The gauges that are higher in the last quarter of the run than in the second. The first
    /// quarter is for caches and allocators to fill. `None` if there are under four readings.
    pub fn growth(history: &[Self]) -> Option<Vec<String>> {
        let quarter = Some(history.len() / 4).filter(|&length| length > 0)?;
        let early = Self::least(&history[quarter..2 * quarter]);
        let late = Self::least(&history[history.len() - quarter..]);
        let grown = GAUGES.into_iter().zip(early.0.into_iter().zip(late.0));
        let grown = grown.filter(|&((_, slack), (early, late))| late > early + early / 10 + slack);
        let describe = |((name, _), (early, late))| format!("{name} grew from {early} to {late}");
        Some(grown.map(describe).collect())
    }
}

impl fmt::Display for Vitals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|value| write!(f, "{value:>15}"))
    }
}

fn resident_kib() -> Result<u64, BoxError> {
    let status = fs::read_to_string("/proc/self/status")
        .map_err(|why| format!("the soak needs Linux's /proc/self/status: {why}"))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).ok_or("no VmRSS")?;
    Ok(line.trim_end_matches("kB").trim().parse()?)
}
