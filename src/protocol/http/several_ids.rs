//! A URL that gives an id different values, as `/users?id=7&id=8` does, names several resources.

use std::{borrow::Cow, collections::BTreeMap};

use http::Uri;

use super::resource::{Naming, retarget};

/// Each costs a change in the fleet's log, and repeated ids multiply.
const MOST_URLS: usize = 4096;
/// Each repeats the rest of the URL.
const MOST_BYTES: usize = 1 << 20;

/// The `name=value` pairs of one id as they were sent, by their decoded values.
type Choices<'a> = BTreeMap<Cow<'a, str>, &'a str>;

pub(super) struct SeveralIds<'a> {
    uri: &'a Uri,
    ids: BTreeMap<Cow<'a, str>, Choices<'a>>,
    /// The other pairs, which a gate's closure may read too.
    others: Vec<&'a str>,
}

impl<'a> SeveralIds<'a> {
    /// `None` if the URL names one resource.
    pub(super) fn of(uri: &'a Uri, naming: &Naming) -> Option<Self> {
        let query = uri.query().filter(|query| !naming.id_params.is_empty() && query.contains('&'));
        let mut several = Self { uri, ids: BTreeMap::new(), others: Vec::new() };
        for pair in query?.split('&') {
            match naming.id_in(pair) {
                Some((name, id)) => drop(several.ids.entry(name).or_default().insert(id, pair)),
                None => several.others.push(pair),
            }
        }
        (several.count() > 1).then_some(several)
    }

    fn count(&self) -> usize {
        self.ids.values().map(Choices::len).fold(1, usize::saturating_mul)
    }

    pub(super) fn are_too_many(&self) -> bool {
        let longest = self.ids.values().filter_map(|it| it.values().max_by_key(|pair| pair.len()));
        let query: usize = longest.chain(&self.others).map(|pair| pair.len() + 1).sum();
        self.count() > MOST_URLS || self.count() * (self.uri.path().len() + query) > MOST_BYTES
    }

    /// A URL for each combination of values.
    pub(super) fn single_out(&self) -> Vec<Uri> {
        let ids: Vec<Vec<_>> = self.ids.values().map(|it| it.values().copied().collect()).collect();
        let nth = |mut choice: usize| {
            let mut pairs = self.others.clone();
            for values in &ids {
                pairs.push(values[choice % values.len()]);
                choice /= values.len();
            }
            retarget(self.uri, self.uri.path(), Some(&pairs.join("&")))
        };
        (0..self.count()).filter_map(nth).collect()
    }
}
