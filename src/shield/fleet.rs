//! What a shield asks of the nodes that it shares a cache with.

use futures_core::future::BoxFuture;

use super::{Change, InvalidateError};

pub(crate) trait Fleet: Send + Sync + 'static {
    /// Takes charge of changes that this node has applied. They reach the other nodes whether
    /// or not the future is polled; it ends, within a deadline, when all have confirmed.
    fn publish(&self, changes: Vec<Change>) -> BoxFuture<'static, Result<(), InvalidateError>>;
}
