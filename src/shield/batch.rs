//! The calls that tell a shield of a write.

use std::fmt;

use super::{Change, Digest, Id, InvalidateError, Shield, Subject};
use crate::protocol::{Protocol, Target};

impl<P: Protocol> Shield<P> {
    /// Forgets a resource in all its variants. Call it after the write has committed.
    ///
    /// Once this has returned `Ok`, no request that starts later gets an answer whose load began
    /// before the call. The target is one resource: there are no wildcards, so
    /// [tag](crate::Tags) what changes together.
    ///
    /// For HTTP it is a URL, so percent-encode a name that may hold `%`, `?` or `#`.
    ///
    /// # Errors
    ///
    /// If the target is malformed, or a fleet could not confirm.
    pub async fn invalidate(&self, target: impl Target<P>) -> Result<(), InvalidateError> {
        self.batch().invalidate(target).apply().await
    }

    /// [`invalidate`](Self::invalidate) for every answer with this tag, in constant time.
    pub async fn invalidate_tag(&self, tag: &str) -> Result<(), InvalidateError> {
        self.batch().invalidate_tag(tag).apply().await
    }

    /// Marks a resource stale: the soft form of [`invalidate`](Self::invalidate), for data that
    /// changes faster than it loads. Loads in flight can still be joined, and the copy still
    /// serves when the origin can't.
    pub async fn expire(&self, target: impl Target<P>) -> Result<(), InvalidateError> {
        self.batch().expire(target).apply().await
    }

    /// [`expire`](Self::expire) for every answer with this tag.
    pub async fn expire_tag(&self, tag: &str) -> Result<(), InvalidateError> {
        self.batch().expire_tag(tag).apply().await
    }

    /// Says that a resource now exists: tells the gates its id, and drops its remembered absence.
    pub async fn announce(
        &self,
        target: impl Target<P>,
        id: impl Id,
    ) -> Result<(), InvalidateError> {
        self.batch().announce(id).invalidate(target).apply().await
    }

    /// Invalidates everything. Each answer keeps its memory until it is replaced or evicted.
    pub async fn clear(&self) -> Result<(), InvalidateError> {
        self.batch().clear().apply().await
    }

    /// Gathers several changes, so that a fleet confirms them in one go.
    pub fn batch(&self) -> Batch<'_, P> {
        Batch { shield: self, changes: Vec::new(), bad_target: None }
    }
}

/// Changes that are applied together, in order. Each is described on [`Shield`].
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tower_shield::InvalidateError> {
/// let shield = tower_shield::Shield::http();
/// shield.batch().invalidate("/users/42").expire_tag("leaderboard").apply().await
/// # }
/// ```
#[must_use = "a batch does nothing until it is applied"]
pub struct Batch<'a, P: Protocol> {
    shield: &'a Shield<P>,
    changes: Vec<Change>,
    bad_target: Option<InvalidateError>,
}

impl<P: Protocol> Batch<'_, P> {
    /// Adds a [`Shield::invalidate`].
    pub fn invalidate(self, target: impl Target<P>) -> Self {
        self.with_target(target, Change::Invalidate)
    }

    /// Adds a [`Shield::invalidate_tag`].
    pub fn invalidate_tag(self, tag: &str) -> Self {
        self.with(Change::Invalidate(Subject::Tag(Digest::of_tag(tag))))
    }

    /// Adds a [`Shield::expire`].
    pub fn expire(self, target: impl Target<P>) -> Self {
        self.with_target(target, Change::Expire)
    }

    /// Adds a [`Shield::expire_tag`].
    pub fn expire_tag(self, tag: &str) -> Self {
        self.with(Change::Expire(Subject::Tag(Digest::of_tag(tag))))
    }

    /// Tells the gates of an id. Invalidate its resources after this, to drop their absence.
    pub fn announce(self, id: impl Id) -> Self {
        self.with(Change::Announce(id.fingerprint()))
    }

    /// Adds a [`Shield::clear`].
    pub fn clear(self) -> Self {
        self.with(Change::Clear)
    }

    /// Opens the gates until they have loaded again, for when ids have appeared unannounced.
    pub fn reload_gates(self) -> Self {
        self.with(Change::ReloadGates)
    }

    /// Applies the changes. A malformed target doesn't hold up the others.
    ///
    /// # Errors
    ///
    /// If a target was malformed, or a fleet could not confirm.
    pub async fn apply(self) -> Result<(), InvalidateError> {
        let confirmed = self.shield.hub().commit(self.changes).await;
        self.bad_target.map_or(confirmed, Err)
    }

    /// For the binlog follower, which applies changes more than once.
    #[cfg(feature = "binlog")]
    pub(crate) fn into_changes(self) -> Result<Vec<Change>, InvalidateError> {
        self.bad_target.map_or(Ok(self.changes), Err)
    }

    fn with(mut self, change: Change) -> Self {
        self.changes.push(change);
        self
    }

    fn with_target(mut self, target: impl Target<P>, change: fn(Subject) -> Change) -> Self {
        match target.name_in(self.shield.protocol()) {
            Ok(resource) => self.changes.push(change(Subject::Resource(resource))),
            Err(error) => self.bad_target = self.bad_target.or(Some(error)),
        }
        self
    }
}

impl<P: Protocol> fmt::Debug for Batch<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("changes", &self.changes.len()).finish_non_exhaustive()
    }
}
