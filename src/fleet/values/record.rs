//! Format 1 of a value in Redis: a magic number, a checksum, a MessagePack header, the payload.

use std::time::Duration;

use siphasher::sip::SipHasher13;

use crate::{
    fleet::{link::micros, log::Position},
    protocol::Limits,
    shield::Digest,
};

/// The last byte is the format's version.
const MAGIC: &[u8; 4] = b"tsh\x01";

/// How a load ended. The numbers are part of the format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Found = 0,
    Absent = 1,
    /// The origin's own word of its failure.
    Failure = 2,
    /// A failure with no answer.
    Error = 3,
    /// A found answer past its TTL, served because the origin could not be.
    Stale = 4,
    /// What the holder's fallback made of a failure.
    Fallback = 5,
    /// An answer for one caller, of which nothing is kept: each must load its own.
    Unshared = 6,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Record<'a> {
    pub(super) kind: Kind,
    /// How much of the log the loader had applied when it began.
    pub(super) position: Position,
    /// How old the answer was when the lease began. Only a copy has any such age.
    pub(super) head_start: Duration,
    /// From the start of its load, as the next one is too.
    pub(super) life: Duration,
    pub(super) lag_ends: Option<Duration>,
    pub(super) load_time: Duration,
    pub(super) limits: Limits,
    pub(super) tags: Vec<Digest>,
    pub(super) payload: &'a [u8],
}

/// Durations are in microseconds.
type Header =
    (u8, [u64; 2], u64, u64, Option<u64>, u64, (Option<u64>, u64, Option<u64>), Vec<u128>);

/// Covers the key too, so that a value is no good under any other.
fn checksum(key: &str, content: &[u8]) -> [u8; 8] {
    let of_key = SipHasher13::new().hash(key.as_bytes());
    SipHasher13::new_with_keys(of_key, 0).hash(content).to_le_bytes()
}

fn seal(key: &str, content: &[u8]) -> Vec<u8> {
    [MAGIC, &checksum(key, content)[..], content].concat()
}

impl Kind {
    const ALL: [Self; 7] = [
        Self::Found,
        Self::Absent,
        Self::Failure,
        Self::Error,
        Self::Stale,
        Self::Fallback,
        Self::Unshared,
    ];
}

impl<'a> Record<'a> {
    pub(super) fn new(kind: Kind, position: Position, payload: &'a [u8]) -> Self {
        Self {
            kind,
            position,
            head_start: Duration::ZERO,
            life: Duration::ZERO,
            lag_ends: None,
            load_time: Duration::ZERO,
            limits: Limits::default(),
            tags: Vec::new(),
            payload,
        }
    }

    pub(super) fn encode(&self, key: &str) -> Option<Vec<u8>> {
        let Limits { fresh_for, age, stale_for } = self.limits;
        let header: Header = (
            self.kind as u8,
            [self.position.epoch, self.position.number],
            micros(self.head_start),
            micros(self.life),
            self.lag_ends.map(micros),
            micros(self.load_time),
            (fresh_for.map(micros), micros(age), stale_for.map(micros)),
            self.tags.iter().map(|tag| tag.0).collect(),
        );
        let mut content = rmp_serde::to_vec(&header).ok()?;
        content.extend_from_slice(self.payload);
        Some(seal(key, &content))
    }

    pub(super) fn decode(key: &str, bytes: &'a [u8]) -> Option<Self> {
        let (sum, mut content) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
        if *sum != checksum(key, content) {
            return None;
        }
        let header: Header = rmp_serde::from_read(&mut content).ok()?;
        let (kind, [epoch, number], head_start, life, lag_ends, load_time, limits, tags) = header;
        let (span, (fresh_for, age, stale_for)) = (Duration::from_micros, limits);
        Some(Self {
            kind: *Kind::ALL.get(usize::from(kind))?,
            position: Position { epoch, number },
            head_start: span(head_start),
            life: span(life),
            lag_ends: lag_ends.map(span),
            load_time: span(load_time),
            limits: Limits {
                fresh_for: fresh_for.map(span),
                age: span(age),
                stale_for: stale_for.map(span),
            },
            tags: tags.into_iter().map(Digest).collect(),
            payload: content,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Class, Http, Portable, protocol::KeyOf};

    const KEY: &str = "app:{0}:0";

    fn sample() -> Vec<u8> {
        let payload = b"\x97\xcc\xc8\x02\x91\x92\xa4etag\xc4\x03\"1\"\xc4\x05hello\xc0\x00\xc0";
        let record = Record::new(Kind::Found, Position { epoch: 1, number: 2 }, payload);
        Record { tags: vec![Digest(3)], ..record }.encode(KEY).unwrap()
    }

    fn read(bytes: &[u8]) -> Option<usize> {
        let record = Record::decode(KEY, bytes)?;
        Http::new()
            .decode(&KeyOf::<[u8]>::of(&[]), Class::Found, record.payload)
            .map(|(_, weight)| weight)
    }

    #[test]
    fn a_record_survives_its_encoding() {
        let mut random = fastrand::Rng::with_seed(1);
        for kind in Kind::ALL.into_iter().cycle().take(700) {
            let mut span = || Duration::from_micros(random.u64(..1 << 49));
            let record = Record {
                head_start: span(),
                life: span(),
                lag_ends: Some(span()),
                load_time: span(),
                limits: Limits { fresh_for: Some(span()), age: span(), stale_for: None },
                tags: (0..random.u8(..20)).map(|_| Digest(random.u128(..))).collect(),
                ..Record::new(kind, Position { epoch: 7, number: random.u64(..) }, b"\xc0 payload")
            };
            assert_eq!(Record::decode(KEY, &record.encode(KEY).unwrap()), Some(record));
        }
    }

    #[test]
    fn an_answer_is_written_as_it_was_read() {
        let headers: [&[u8]; 4] = [
            b"\x92\xa4link\xc4\x01a",
            b"\x92\xa4link\xc4\x00",
            b"\x92\xa4vary\xc4\x010",
            b"\x92\xa4etag\xc4\x01b",
        ];
        let payload =
            [b"\x97\xcc\xc8\x02\x94", &*headers.concat(), b"\xc4\x02hi\xc0\x00\xc0"].concat();
        let (answer, _) =
            Http::new().decode(&KeyOf::<[u8]>::of(&[]), Class::Found, &payload).unwrap();
        assert_eq!(Http::encode(&answer), Some(payload));
    }

    #[test]
    fn a_truncated_altered_or_misplaced_record_is_a_miss() {
        let whole = sample();
        assert!(read(&whole).is_some());
        assert_eq!(Record::decode("app:{0}:1", &whole), None);
        for at in 0..whole.len() {
            assert_eq!(read(&whole[..at]), None);
            for bit in 0..8 {
                let mut altered = whole.clone();
                altered[at] ^= 1 << bit;
                assert_eq!(read(&altered), None);
            }
        }
    }

    #[test]
    fn no_content_with_a_good_checksum_panics_the_decoder() {
        let whole = sample();
        let contents = crate::random::mutants(&whole[MAGIC.len() + 8..]);
        let readable = contents.filter(|content| read(&seal(KEY, content)).is_some()).count();
        assert!((100..25_000).contains(&readable), "{readable} were readable");
    }
}
