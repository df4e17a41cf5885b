//! Lets answers with the same common headers share an envelope, which saves memory and stays in the
//! processor's cache.

use std::sync::Arc;

use foldhash::HashMap;
use http::{HeaderName, HeaderValue, StatusCode, Version};
use parking_lot::RwLock;
use smallvec::SmallVec;

use super::{common, envelope::Envelope, headers::Replayable};

/// Shared envelopes are outside the budgets. These limits keep them to 2 MiB.
const MOST_ENVELOPES: usize = 256;
const MOST_FIELDS: usize = 16;

/// The envelopes that answers share. A protocol has one table, which its clones share.
#[derive(Clone, Default)]
pub(crate) struct Envelopes(Arc<RwLock<HashMap<Pattern, Arc<Envelope>>>>);

impl Envelopes {
    /// `None` if there is no room for one more.
    pub(super) fn get_or_make(
        &self,
        pattern: Pattern,
        make: impl FnOnce() -> Envelope,
    ) -> Option<Arc<Envelope>> {
        if let Some(known) = self.0.read().get(&pattern) {
            return Some(Arc::clone(known));
        }
        let mut shared = self.0.write();
        if shared.len() == MOST_ENVELOPES {
            // Those in use stay, since their answers weren't charged for them.
            shared.retain(|_, envelope| Arc::strong_count(envelope) > 1);
        }
        let has_room = shared.len() < MOST_ENVELOPES || shared.contains_key(&pattern);
        has_room.then(|| Arc::clone(shared.entry(pattern).or_insert_with(|| Arc::new(make()))))
    }
}

/// All that goes into an envelope that can be shared. It holds nothing of any one answer.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Pattern {
    line: (StatusCode, Version),
    headers: Fields,
    trailers: Option<Fields>,
}

/// A name, and its value unless that is a blank.
type Fields = SmallVec<(&'static HeaderName, Option<&'static HeaderValue>), 4>;

fn fields(given: &Replayable<'_>) -> Option<Fields> {
    let field = |&(name, value): &(_, _)| Some((common::name(name)?, common::value(value)));
    (given.len() <= MOST_FIELDS).then(|| given.iter().map(field).collect())?
}

impl Pattern {
    pub(super) fn of(
        line: (StatusCode, Version),
        headers: &Replayable<'_>,
        trailers: Option<&Replayable<'_>>,
    ) -> Option<Self> {
        let has_no_blanks = |fields: &Fields| fields.iter().all(|(_, value)| value.is_some());
        let trailers = match trailers {
            Some(trailers) => Some(fields(trailers).filter(has_no_blanks)?),
            None => None,
        };
        Some(Self { line, headers: fields(headers)?, trailers })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use http::HeaderMap;

    use super::*;
    use crate::{HttpAnswer, protocol::SharedBody};

    type Lines<'a> = &'a [(&'static str, &'static str)];

    fn map(lines: Lines<'_>) -> HeaderMap {
        let field =
            |&(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value));
        lines.iter().map(field).collect()
    }

    /// An answer with no body, and its weight.
    fn answer(
        envelopes: &Envelopes,
        status: usize,
        (headers, trailers): (Lines<'_>, Lines<'_>),
    ) -> (HttpAnswer, usize) {
        let line = (StatusCode::from_u16(status as u16).unwrap(), Version::HTTP_11);
        let trailers = Some(map(trailers)).filter(|it| !it.is_empty());
        let body = (SharedBody::new([]), trailers.as_ref());
        HttpAnswer::new(line, &map(headers), body, Duration::ZERO, None, Some(envelopes))
    }

    fn is_shared(headers: Lines<'_>, trailers: Lines<'_>) -> bool {
        let envelopes = Envelopes::default();
        let [(a, weight), (b, _)] = [(); 2].map(|()| answer(&envelopes, 200, (headers, trailers)));
        let is_shared = Arc::ptr_eq(&a.envelope, &b.envelope);
        assert_eq!(weight < size_of::<Envelope>(), is_shared, "{weight}");
        is_shared
    }

    #[test]
    fn answers_that_differ_only_in_values_share_an_envelope_and_weigh_those_values() {
        let envelopes = Envelopes::default();
        let [(short, light), (long, heavy)] =
            ["1", "1234"].map(|etag| answer(&envelopes, 200, (&[("etag", etag)], &[])));
        assert!(Arc::ptr_eq(&short.envelope, &long.envelope));
        assert_eq!(heavy - light, 3);
    }

    #[test]
    fn only_a_small_envelope_with_nothing_of_its_own_is_shared() {
        assert!(is_shared(&[("content-type", "application/grpc")], &[("grpc-status", "0")]));
        assert!(is_shared(&[("vary", "0"); MOST_FIELDS], &[]));
        assert!(!is_shared(&[("vary", "0"); MOST_FIELDS + 1], &[]));
        assert!(!is_shared(&[("x-rare", "0")], &[]));
        assert!(!is_shared(&[], &[("etag", "rare")]));
    }

    #[test]
    fn a_full_table_takes_an_envelope_only_in_place_of_one_that_is_unused() {
        let envelopes = Envelopes::default();
        let nth = |place| answer(&envelopes, 200 + place, (&[], &[]));
        let mut in_use: Vec<_> = (0..MOST_ENVELOPES).map(nth).collect();
        assert!(in_use.iter().all(|&(_, weight)| weight == 0));
        assert!(nth(MOST_ENVELOPES).1 > 0);
        in_use.pop();
        assert_eq!(nth(MOST_ENVELOPES).1, 0);
        assert!(Arc::ptr_eq(&nth(0).0.envelope, &in_use[0].0.envelope));
    }
}
