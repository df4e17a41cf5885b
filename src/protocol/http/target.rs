//! The paths and URLs that `invalidate` and its kin take.

use http::Uri;

use super::{Http, resource::parse, several_ids::SeveralIds};
use crate::{InvalidateError, protocol::Target, shield::Digest};

/// `{id}` or `{*rest}`, as in a route or a forgotten `format!`.
fn is_placeholder(segment: &str) -> bool {
    let name = segment.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
    name.is_some_and(|name| name.chars().all(|it| it.is_ascii_alphabetic() || "_*".contains(it)))
}

fn not_a_url(text: &str) -> InvalidateError {
    // The query may hold a credential.
    let target = text.split('?').next().unwrap_or_default().to_owned();
    InvalidateError::BadTarget { target, expected: "a path that starts with `/`, or a whole URL" }
}

impl Target<Http> for &Uri {
    fn name_in(self, http: &Http) -> Result<Digest, InvalidateError> {
        if !self.path().starts_with('/') {
            return Err(not_a_url(&self.to_string()));
        }
        if SeveralIds::of(self, &http.naming).is_some() {
            let expected = "one value for each id in its query";
            return Err(InvalidateError::BadTarget { target: self.path().to_owned(), expected });
        }
        Ok(http.naming.resource(self))
    }
}

impl Target<Http> for &str {
    fn name_in(self, http: &Http) -> Result<Digest, InvalidateError> {
        let uri = parse(self.as_bytes()).ok_or_else(|| not_a_url(self))?;
        // No error, since a real name may look like this too.
        if uri.path().split('/').any(is_placeholder) {
            tracing::warn!("a target looks like a route's pattern, but names only that one path");
        }
        Target::<Http>::name_in(&uri, http)
    }
}

impl Target<Http> for &String {
    fn name_in(self, http: &Http) -> Result<Digest, InvalidateError> {
        self.as_str().name_in(http)
    }
}

impl Target<Http> for String {
    fn name_in(self, http: &Http) -> Result<Digest, InvalidateError> {
        self.as_str().name_in(http)
    }
}
