//! An origin that follows each caller's plan, and signs every answer with the number of its load.

use std::{error::Error, fmt, panic, sync::Arc};

use parking_lot::{Mutex, MutexGuard};
use tokio::{sync::oneshot, time::sleep};

use crate::{
    history::{ChangeKind, History, Load, Seen},
    script::{Ask, Ending, Manner, Pace, Plan},
};

#[derive(Clone)]
pub struct Origin {
    history: Arc<Mutex<History>>,
    held: Arc<Mutex<Vec<oneshot::Sender<()>>>>,
}

/// The error of the load with this number.
#[derive(Debug)]
pub struct LoadFailed(pub usize);

/// Notes the end of a load, however that comes.
struct Running {
    origin: Origin,
    load: usize,
}

impl Origin {
    pub fn new() -> Self {
        Self { history: Arc::new(Mutex::new(History::new())), held: Arc::default() }
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock()
    }

    pub fn release(&self, which: usize) {
        let mut held = self.held.lock();
        if let Some(place) = which.checked_rem(held.len()) {
            held.remove(place);
        }
    }

    pub fn release_all(&self) {
        self.held.lock().clear();
    }

    /// A read sees the data as it is now. A write commits at its end, even if it then fails.
    pub fn serve(
        &self,
        caller: usize,
        ask: Ask,
    ) -> impl Future<Output = Result<(Seen, Ending), LoadFailed>> + use<> {
        let mut history = self.history();
        let is_first = history.loads.iter().all(|load| load.caller != caller);
        let Plan { pace, ending } =
            if is_first { history.callers[caller].plan } else { Plan::HEALTHY };
        let found = ask.manner == Manner::Write || history.existing.contains(&ask.id);
        let (began, number, stalls) = (history.now(), history.loads.len(), Vec::new());
        let load =
            Load { caller, ask, ending, found, began, ended: None, was_cut_off: true, stalls };
        let seen = Seen { load: Some(number), ..Seen::of(load.kind()) };
        history.loads.push(load);

        let (hold, released) = oneshot::channel();
        self.held.lock().extend((pace == Pace::Held).then_some(hold));
        let running = Running { origin: self.clone(), load: number };
        async move {
            match pace {
                Pace::Instant => {}
                Pace::Takes(span) => sleep(span).await,
                Pace::Held => drop(released.await),
            }
            running.finish(ask);
            match ending {
                // Unlike `panic!`, this prints nothing.
                Ending::Panic => panic::resume_unwind(Box::new(LoadFailed(number))),
                Ending::Error => Err(LoadFailed(number)),
                _ => Ok((seen, ending)),
            }
        }
    }
}

impl Running {
    fn finish(self, ask: Ask) {
        let mut history = self.origin.history();
        history.loads[self.load].was_cut_off = false;
        if ask.manner == Manner::Write {
            history.existing.insert(ask.id);
            history.change(ChangeKind::Write(self.load), [ask.id]);
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let mut history = self.origin.history();
        history.loads[self.load].ended = Some(history.now());
    }
}

impl fmt::Display for LoadFailed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "load {} failed", self.0)
    }
}

impl Error for LoadFailed {}
