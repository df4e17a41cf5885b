//! The URLs by which readers are likely to ask for what a write names. A gate's closure may find
//! the id in only one of them.

use std::borrow::Cow;

use http::Uri;

use super::resource::{Naming, encoded, resolved, retarget};

/// What would change the shape of a path, and of a query. An alias may put decoded text in either.
const DELIMITERS: [&str; 2] = ["%/?#", "%/?#&+"];

impl Naming {
    pub(super) fn spellings(&self, uri: &Uri) -> impl Iterator<Item = Uri> {
        let aliased = DELIMITERS.into_iter().filter_map(|it| self.aliased(uri, it));
        [uri.clone()].into_iter().chain(aliased).flat_map(with_and_without_slash)
    }

    fn aliased(&self, uri: &Uri, delimiters: &str) -> Option<Uri> {
        self.aliases.first()?;
        let name = self.name(uri.path(), self.ids(uri), |text| escape(text, delimiters));
        let name = encoded(name.as_bytes());
        let pairs = uri.query().into_iter().flat_map(|query| query.split('&'));
        let others = pairs.filter(|pair| self.id_in(pair).is_none());
        let mut pieces = name.splitn(2, '?');
        let (path, query) = (pieces.next()?, pieces.chain(others).collect::<Vec<_>>());
        retarget(uri, path, Some(&query.join("&")))
    }
}

fn escape<'a>(text: Cow<'a, str>, delimiters: &str) -> Cow<'a, str> {
    let escape_one = |text: String, it: char| text.replace(it, &format!("%{:X}", it as u8));
    delimiters.chars().fold(text.into_owned(), escape_one).into()
}

fn with_and_without_slash(uri: Uri) -> impl Iterator<Item = Uri> {
    let plain = resolved(uri.path());
    let paths = [plain.clone() + "/", plain];
    let others = paths.map(|it| (it != uri.path()).then(|| retarget(&uri, &it, uri.query()))?);
    [uri].into_iter().chain(others.into_iter().flatten())
}
