//! The resource that a URL names. Requests and invalidations share this one normaliser.

use std::{borrow::Cow, sync::Arc};

use http::{Uri, uri::Builder};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use smallvec::SmallVec;

use crate::shield::Digest;

/// A decoded name and value.
type Pair<'a> = (Cow<'a, str>, Cow<'a, str>);
type Alias = dyn Fn(&str) -> Option<String> + Send + Sync;

#[derive(Clone, Default)]
pub(super) struct Naming {
    pub(super) id_params: Vec<String>,
    pub(super) aliases: Vec<Arc<Alias>>,
}

impl Naming {
    pub(super) fn resource(&self, uri: &Uri) -> Digest {
        let (path, ids) = (uri.path(), self.ids(uri));
        if ids.is_empty() && self.aliases.is_empty() && is_plainly_normal(path) {
            return Digest::of_resource(path.as_bytes());
        }
        Digest::of_resource(self.name(path, ids, |text| text).as_bytes())
    }

    /// After its aliases, which see each decoded segment and id as `spell` gives it.
    pub(super) fn name(
        &self,
        path: &str,
        ids: Vec<Pair<'_>>,
        spell: impl Fn(Cow<'_, str>) -> Cow<'_, str>,
    ) -> String {
        let mut name = normal_path(segments(path).into_iter().map(&spell));
        for (place, (param, value)) in ids.into_iter().enumerate() {
            name.extend([if place == 0 { "?" } else { "&" }, &param, "=", &spell(value)]);
        }
        self.alias(name)
    }

    /// The collection that a resource belongs to: `/users` for `/users/7` and for `/users?id=7`.
    pub(super) fn parent(&self, uri: &Uri) -> Option<Digest> {
        let mut segments = segments(uri.path());
        if self.ids(uri).is_empty() {
            segments.pop()?;
        }
        Some(Digest::of_resource(self.alias(normal_path(segments)).as_bytes()))
    }

    /// Sorted, and each once.
    pub(super) fn ids<'a>(&self, uri: &'a Uri) -> Vec<Pair<'a>> {
        let query = uri.query().filter(|_| !self.id_params.is_empty()).unwrap_or_default();
        let pairs = form_urlencoded::parse(query.as_bytes());
        let mut ids: Vec<_> = pairs.filter(|(param, _)| self.is_id(param)).collect();
        ids.sort();
        ids.dedup();
        ids
    }

    pub(super) fn is_id(&self, param: &str) -> bool {
        self.id_params.iter().any(|id| id == param)
    }

    /// The id in one `name=value` of a query.
    pub(super) fn id_in<'a>(&self, pair: &'a str) -> Option<Pair<'a>> {
        form_urlencoded::parse(pair.as_bytes()).find(|(name, _)| self.is_id(name))
    }

    fn alias(&self, name: String) -> String {
        self.aliases.iter().fold(name, |name, alias| alias(&name).unwrap_or(name))
    }
}

/// Whether a path has nothing to decode or resolve, as most don't.
fn is_plainly_normal(path: &str) -> bool {
    let needs_work = |pair: &[u8; 2]| matches!(pair, b"//" | b"/." | [_, b'%']);
    path.starts_with('/')
        && !path.ends_with('/')
        && !path.as_bytes().array_windows().any(needs_work)
}

type Segments<T> = SmallVec<T, 8>;

/// Decoded, and without empty or dot segments. Merging too much only invalidates too much.
fn segments(path: &str) -> Segments<Cow<'_, str>> {
    resolve(path.split('/').map(|raw| percent_decode_str(raw).decode_utf8_lossy()))
}

fn resolve<T: AsRef<str>>(segments: impl Iterator<Item = T>) -> Segments<T> {
    let mut resolved = Segments::new();
    for segment in segments {
        match segment.as_ref() {
            "" | "." => {}
            ".." => drop(resolved.pop()),
            _ => resolved.push(segment),
        }
    }
    resolved
}

/// Without empty or dot segments, and still encoded.
pub(super) fn resolved(path: &str) -> String {
    normal_path(resolve(path.split('/')))
}

/// Another path and query on the same server.
pub(super) fn retarget(uri: &Uri, path: &str, query: Option<&str>) -> Option<Uri> {
    let target =
        [path].into_iter().chain(query.filter(|it| !it.is_empty())).collect::<Vec<_>>().join("?");
    Builder::from(uri.clone()).path_and_query(target).build().ok()
}

fn normal_path(segments: impl IntoIterator<Item: AsRef<str>>) -> String {
    let mut path = String::with_capacity(64);
    segments.into_iter().for_each(|segment| path.extend(["/", segment.as_ref()]));
    if path.is_empty() {
        path.push('/');
    }
    path
}

/// With spaces, accents and the like as a URI has them.
pub(super) fn encoded(text: &[u8]) -> String {
    const NOT_IN_A_URI: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');
    percent_encode(text, NOT_IN_A_URI).to_string()
}

/// Parses a path or URL as people type it.
pub(super) fn parse(text: &[u8]) -> Option<Uri> {
    let uri: Uri = encoded(text).parse().ok()?;
    (uri.scheme().is_some() || text.starts_with(b"/")).then_some(uri)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plainly_normal_path_is_one_that_the_normaliser_leaves_alone() {
        let pieces = ["", "/", ".", "a", "é", "%", "%2e", "%41"];
        let mut random = fastrand::Rng::with_seed(1);
        let path = |_| (0..6).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>();
        let plain: Vec<_> = (0..50_000).map(path).filter(|it| is_plainly_normal(it)).collect();
        assert!(plain.len() > 100);
        for path in plain {
            assert_eq!(normal_path(segments(&path)), path);
        }
    }
}
