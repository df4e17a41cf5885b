//! A borrowed view of a request without its body.

use std::fmt;

use http::{Extensions, HeaderMap, Method, Request, Uri};

/// What the closures of a gate or a partition see of an HTTP request.
#[derive(Clone, Copy)]
pub struct Head<'a> {
    method: &'a Method,
    uri: &'a Uri,
    /// As the inner service will see it.
    pub(super) local_uri: &'a Uri,
    headers: &'a HeaderMap,
    extensions: &'a Extensions,
    pub(super) has_body: bool,
}

impl<'a> Head<'a> {
    #[inline]
    pub(super) fn of<B>(request: &'a Request<B>) -> Self {
        Self {
            method: request.method(),
            uri: full_uri(request),
            local_uri: request.uri(),
            headers: request.headers(),
            extensions: request.extensions(),
            has_body: false,
        }
    }

    /// The request's method.
    #[inline]
    pub fn method(&self) -> &'a Method {
        self.method
    }

    /// The URI with the full path, also under axum's `Router::nest`.
    #[inline]
    pub fn uri(&self) -> &'a Uri {
        self.uri
    }

    /// Whether it has come through an axum router.
    #[inline]
    pub(super) fn is_routed(&self) -> bool {
        !std::ptr::eq(self.uri(), self.local_uri)
    }

    /// The request's headers.
    #[inline]
    pub fn headers(&self) -> &'a HeaderMap {
        self.headers
    }

    /// The request's extensions, where outer middleware leaves what it has verified.
    #[inline]
    pub fn extensions(&self) -> &'a Extensions {
        self.extensions
    }
}

#[inline]
fn full_uri<B>(request: &Request<B>) -> &Uri {
    #[cfg(feature = "axum")]
    if let Some(axum::extract::OriginalUri(uri)) = request.extensions().get() {
        return uri;
    }
    request.uri()
}

impl fmt::Debug for Head<'_> {
    /// Leaves out the query and the headers, which may hold credentials.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Head")
            .field("method", self.method)
            .field("path", &self.uri().path())
            .finish_non_exhaustive()
    }
}
