//! The URLs by which readers are likely to ask for what a write names. A gate's closure may find
//! the id in only one of them.

use std::iter::once_with;

use http::Uri;

use super::resource::{Naming, resolved, retarget};

impl Naming {
    /// The alias comes last, so that its panic loses none of the others.
    pub(super) fn spellings<'a>(&'a self, uri: &'a Uri) -> impl Iterator<Item = Uri> + 'a {
        let aliased = once_with(|| self.aliased(uri)).flatten();
        [uri.clone()].into_iter().chain(aliased).flat_map(with_and_without_slash)
    }

    /// The alias sees the name still encoded, since a decoded one can't be made a URL again.
    fn aliased(&self, uri: &Uri) -> Option<Uri> {
        self.aliases.first()?;
        let pairs = uri.query().into_iter().flat_map(|query| query.split('&'));
        let (mut ids, others): (Vec<_>, _) = pairs.partition(|pair| self.id_in(pair).is_some());
        ids.sort_unstable();
        ids.dedup();
        let mut name = resolved(uri.path());
        if !ids.is_empty() {
            name.extend(["?", &ids.join("&")]);
        }
        let name = self.alias(name);
        let mut pieces = name.splitn(2, '?');
        let (path, query) = (pieces.next()?, pieces.chain(others).collect::<Vec<_>>());
        retarget(uri, path, Some(&query.join("&")))
    }
}

fn with_and_without_slash(uri: Uri) -> impl Iterator<Item = Uri> {
    let plain = resolved(uri.path());
    let paths = [plain.clone() + "/", plain];
    let others = paths.map(|it| (it != uri.path()).then(|| retarget(&uri, &it, uri.query()))?);
    [uri].into_iter().chain(others.into_iter().flatten())
}
