//! A node's link to Redis, which a test can cut or stall.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, tcp},
    sync::watch,
    task::JoinHandle,
};

use crate::servers::Server;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Whole,
    /// Connections close, and so do new ones.
    Cut,
    /// Connections stay open, and nothing moves.
    Stalled,
}

pub struct Cable {
    pub url: String,
    state: watch::Sender<State>,
    relay: JoinHandle<()>,
}

impl Cable {
    pub async fn to(server: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("redis://{}", listener.local_addr().unwrap());
        let ((state, watched), port) = (watch::channel(State::Whole), server.port);
        let relay = tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(relay(near, port, watched.clone()));
            }
        });
        Self { url, state, relay }
    }

    pub fn set(&self, state: State) {
        self.state.send_replace(state);
    }
}

impl Drop for Cable {
    fn drop(&mut self) {
        self.relay.abort();
    }
}

async fn relay(mut near: TcpStream, port: u16, state: watch::Receiver<State>) -> Option<()> {
    let mut far = TcpStream::connect(("127.0.0.1", port)).await.ok()?;
    near.set_nodelay(true).and(far.set_nodelay(true)).ok()?;
    let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
    let mut cut = state.clone();
    tokio::select! {
        biased;
        _ = cut.wait_for(|&state| state == State::Cut) => None,
        end = pump(from_near, to_far, state.clone()) => end,
        end = pump(from_far, to_near, state) => end,
    }
}

async fn pump(
    mut from: tcp::ReadHalf<'_>,
    mut to: tcp::WriteHalf<'_>,
    mut state: watch::Receiver<State>,
) -> Option<()> {
    let mut buffer = vec![0; 16 * 1024];
    loop {
        let length = from.read(&mut buffer).await.ok().filter(|&length| length > 0)?;
        state.wait_for(|&state| state == State::Whole).await.ok()?;
        to.write_all(&buffer[..length]).await.ok()?;
    }
}
