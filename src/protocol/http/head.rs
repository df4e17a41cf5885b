//! A borrowed view of a request without its body.

use std::{borrow::Cow, fmt};

use http::{Extensions, HeaderMap, Method, Request, Uri};
use percent_encoding::percent_decode_str;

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

    /// The URI with the full path, also under axum's `Router::nest`. It is as it was sent, so take
    /// an id from [`Self::path_param`] or [`Self::query_param`], which decode it as a handler does.
    #[inline]
    pub fn uri(&self) -> &'a Uri {
        self.uri
    }

    /// The decoded part of the full path that the last `{name}` or `{*name}` of an axum route
    /// stands for: `zoë` for `/users/zo%C3%AB` and `/users/{name}`. `None` if the path doesn't
    /// match the route, or that part is empty or isn't UTF-8. A route with `{{` matches nothing.
    ///
    /// It knows nothing of other routes that axum prefers, such as `/users/me`.
    pub fn path_param(&self, mut route: &str) -> Option<Cow<'a, str>> {
        let (mut param, mut path) = ("", self.uri.path());
        while let Some((literal, rest)) = route.split_once('{') {
            path = path.strip_prefix(literal)?;
            let end = if rest.starts_with('*') { None } else { path.find('/') };
            (param, path) = path.split_at(end.unwrap_or(path.len()));
            route = rest.split_once('}')?.1;
        }
        let matches = path == route && !param.is_empty();
        matches.then(|| percent_decode_str(param).decode_utf8().ok())?
    }

    /// The decoded value of a query parameter. `None` if it is missing or has different values.
    pub fn query_param(&self, name: &str) -> Option<Cow<'a, str>> {
        let pairs = form_urlencoded::parse(self.uri.query()?.as_bytes());
        let mut values = pairs.filter(|(param, _)| param == name).map(|(_, value)| value);
        values.next().filter(|first| values.all(|other| other == *first))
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
