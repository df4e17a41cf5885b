//! Pushed messages between nodes: "your entry is applied", "the load that you wait for has ended".
//!
//! Mail only saves time. Whoever waits for it also has a deadline or a poll.

use std::{fmt, str::FromStr, sync::Arc};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::names::Token;

/// Unread letters in one mailbox, which gets at most one from each node.
const ROOM: usize = 4096;

/// A mailbox on some node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Address {
    pub(super) node: Token,
    pub(super) mailbox: Token,
}

/// This node's open mailboxes.
pub(super) struct Mail {
    node: Token,
    open: Mutex<HashMap<Token, mpsc::Sender<Token>>>,
}

pub(super) struct Mailbox {
    pub(super) address: Address,
    letters: mpsc::Receiver<Token>,
    home: Arc<Mail>,
}

impl Mail {
    pub(super) fn new(node: Token) -> Arc<Self> {
        Arc::new(Self { node, open: Mutex::default() })
    }

    pub(super) fn open(self: &Arc<Self>) -> Mailbox {
        let address = Address { node: self.node, mailbox: Token::new() };
        let (slot, letters) = mpsc::channel(ROOM);
        self.open.lock().insert(address.mailbox, slot);
        Mailbox { address, letters, home: Arc::clone(self) }
    }

    /// A letter is `<mailbox> <sender>`, and says no more than that.
    pub(super) fn deliver(&self, letter: &str) -> Option<()> {
        let (mailbox, sender) = letter.split_once(' ')?;
        self.open.lock().get(&mailbox.parse().ok()?)?.try_send(sender.parse().ok()?).ok()
    }
}

impl Mailbox {
    /// Who sent the next letter.
    pub(super) async fn next(&mut self) -> Option<Token> {
        self.letters.recv().await
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        self.home.open.lock().remove(&self.address.mailbox);
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.node, self.mailbox)
    }
}

impl FromStr for Address {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (node, mailbox) = text.split_once('/').unwrap_or_default();
        Ok(Self { node: node.parse()?, mailbox: mailbox.parse()? })
    }
}
