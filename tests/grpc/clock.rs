//! A clock that only the test moves, although its sockets are real.

use std::sync::mpsc;

/// A paused clock jumps ahead whenever a test waits for a socket, but not while a blocking task
/// runs. This is the end of the channel that one waits on.
pub struct Frozen {
    _thaw: mpsc::Sender<()>,
}

pub fn freeze_time() -> Frozen {
    tokio::time::pause();
    let (thaw, thawed) = mpsc::channel();
    tokio::task::spawn_blocking(move || thawed.recv());
    Frozen { _thaw: thaw }
}
