//! The write guard, which closes the gap between a commit and its invalidation.

use std::{fmt, sync::Arc};

use super::{Change, GuardId, Hub, InvalidateError, Shield};
use crate::{
    protocol::{Protocol, Target},
    random,
};

/// While this is open, its resource is neither stored nor served from a store, on any node.
///
/// Readers are not blocked: they go to the origin. Guards are counted, and each ends when it is
/// closed, dropped, or its [lease](crate::ShieldBuilder::guard_lease) runs out.
///
/// ```
/// # async fn commit_to_the_database() {}
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tower_shield::InvalidateError> {
/// # let shield = tower_shield::Shield::http();
/// let guard = shield.guard("/products/7").await?;
/// commit_to_the_database().await;
/// guard.close().await
/// # }
/// ```
#[must_use = "the guard closes when it is dropped"]
pub struct WriteGuard {
    hub: Arc<Hub>,
    closing: Option<Change>,
}

impl<P: Protocol> Shield<P> {
    /// Opens a [`WriteGuard`] on a resource. Call it before the write.
    ///
    /// # Errors
    ///
    /// If the target is malformed, or a fleet could not confirm
    /// ([`GuardNotOpened`](InvalidateError::GuardNotOpened)). No guard is left open.
    pub async fn guard(&self, target: impl Target<P>) -> Result<WriteGuard, InvalidateError> {
        let resource = target.name_in(self.protocol())?;
        let hub = Arc::clone(self.hub());
        let lease = hub.settings.guard_lease;
        // Not from the shield's seed, which nodes may share.
        let guard = GuardId(random::secret());
        let open = WriteGuard { hub, closing: Some(Change::CloseGuard { resource, guard }) };
        match open.hub.commit(vec![Change::OpenGuard { resource, guard, lease }]).await {
            Ok(()) => Ok(open),
            Err(InvalidateError::Unconfirmed { cause }) => {
                Err(InvalidateError::GuardNotOpened { cause })
            }
            Err(error) => Err(error),
        }
    }
}

impl WriteGuard {
    /// Closes the guard and invalidates again. Dropping it does the same, but doesn't wait for
    /// a fleet to confirm.
    ///
    /// # Errors
    ///
    /// If a fleet could not confirm.
    pub async fn close(mut self) -> Result<(), InvalidateError> {
        self.hub.commit(self.closing.take().into_iter().collect()).await
    }
}

impl Drop for WriteGuard {
    fn drop(&mut self) {
        if let Some(closing) = self.closing.take() {
            self.hub.commit_unconfirmed(vec![closing]);
        }
    }
}

impl fmt::Debug for WriteGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WriteGuard").finish_non_exhaustive()
    }
}
