//! The URLs by which readers are likely to ask for what a write names. A gate's closure may find
//! the id in only one of them.

use std::borrow::Cow;

use http::Uri;

use super::resource::{Naming, encoded, resolved, retarget};

impl Naming {
    pub(super) fn spellings(&self, uri: &Uri) -> impl Iterator<Item = Uri> {
        [uri.clone()].into_iter().chain(self.aliased(uri)).flat_map(with_and_without_slash)
    }

    fn aliased(&self, uri: &Uri) -> Option<Uri> {
        self.aliases.first()?;
        let name = encoded(self.name(uri.path(), self.ids(uri), escape).as_bytes());
        let pairs = uri.query().into_iter().flat_map(|query| query.split('&'));
        let others = pairs.filter(|pair| self.id_in(pair).is_none());
        let mut pieces = name.splitn(2, '?');
        let (path, query) = (pieces.next()?, pieces.chain(others).collect::<Vec<_>>());
        retarget(uri, path, Some(&query.join("&")))
    }
}

/// Keeps decoded text from changing the shape of the URL that is made of it.
fn escape(text: Cow<'_, str>) -> Cow<'_, str> {
    let escape_one = |text: String, it: char| text.replace(it, &format!("%{:X}", it as u8));
    "%/?#&+".chars().fold(text.into_owned(), escape_one).into()
}

fn with_and_without_slash(uri: Uri) -> impl Iterator<Item = Uri> {
    let plain = resolved(uri.path());
    let paths = [plain.clone() + "/", plain];
    let others = paths.map(|it| (it != uri.path()).then(|| retarget(&uri, &it, uri.query()))?);
    [uri].into_iter().chain(others.into_iter().flatten())
}
