//! Tags, by which many answers are invalidated at once.

use crate::shield::Digest;

/// The tags of an answer, for [`Shield::invalidate_tag`](crate::Shield::invalidate_tag).
///
/// An HTTP or gRPC origin puts them in its response's extensions:
///
/// ```
/// use axum::{Extension, response::IntoResponse};
/// use tower_shield::Tags;
///
/// async fn shoes() -> impl IntoResponse {
///     (Extension(Tags::from_iter(["products", "category:shoes"])), "...")
/// }
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tags(pub(crate) Vec<Digest>);

impl<T: AsRef<str>> Extend<T> for Tags {
    fn extend<I: IntoIterator<Item = T>>(&mut self, tags: I) {
        self.0.extend(tags.into_iter().map(|tag| Digest::of_tag(tag.as_ref())));
    }
}

impl<T: AsRef<str>> FromIterator<T> for Tags {
    fn from_iter<I: IntoIterator<Item = T>>(names: I) -> Self {
        let mut tags = Self::default();
        tags.extend(names);
        tags
    }
}
