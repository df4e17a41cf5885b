//! A TCP relay whose link a test can cut.

use std::sync::Arc;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy},
    net::{TcpListener, TcpStream},
    sync::watch,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    Up,
    /// Each connection is closed once the server has sent it this many more bytes.
    CutsAfter(usize),
    /// Connections that are open now stay open, and never carry anything again.
    Blackholed,
    Down,
}

pub struct Relay {
    pub port: u16,
    link: Arc<watch::Sender<Link>>,
}

impl Relay {
    pub async fn to(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let link = Arc::new(watch::Sender::new(Link::Up));
        let relay = Self { port: listener.local_addr().unwrap().port(), link: Arc::clone(&link) };
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                if *link.borrow() != Link::Down {
                    tokio::spawn(carry(client, port, link.subscribe()));
                }
            }
        });
        relay
    }

    pub fn set(&self, link: Link) {
        self.link.send_replace(link);
    }
}

async fn carry(mut client: TcpStream, port: u16, mut link: watch::Receiver<Link>) -> Option<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await.ok()?;
    client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let answers = async {
        let (mut buffer, mut sent) = ([0; 4096], 0);
        loop {
            tokio::select! {
                biased;
                _ = link.changed() => {
                    let now = *link.borrow();
                    match now {
                        Link::Down => return None,
                        Link::Blackholed => std::future::pending().await,
                        _ => sent = 0,
                    }
                }
                read = from_server.read(&mut buffer) => {
                    let read = read.ok().filter(|&read| read > 0)?;
                    sent += read;
                    if matches!(*link.borrow(), Link::CutsAfter(limit) if sent > limit) {
                        return None;
                    }
                    to_client.write_all(&buffer[..read]).await.ok()?;
                }
            }
        }
    };
    tokio::select! {
        ended = answers => ended,
        _ = copy(&mut from_client, &mut to_server) => None,
    }
}
