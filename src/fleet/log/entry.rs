//! An entry of the log, as text: `<epoch> <number> <time> <writer> <change>...`.

use std::{fmt::Write, time::Duration};

use crate::{
    Fingerprint,
    fleet::{link::micros, mail::Address},
    shield::{Change, Digest, GuardId, Subject},
};

/// A place in the log. Numbers have no gaps within an epoch, and leap between two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::fleet) struct Position {
    pub(in crate::fleet) epoch: u64,
    pub(in crate::fleet) number: u64,
}

#[derive(Debug, PartialEq)]
pub(super) struct Entry {
    pub(super) position: Position,
    /// In microseconds, on the server's clock.
    pub(super) appended: u64,
    /// Who waits to hear that it is applied. An epoch's first entry has no writer.
    pub(super) writer: Option<Address>,
    pub(super) changes: Vec<Change>,
}

impl Position {
    pub(super) fn next(self) -> Self {
        Self { number: self.number.saturating_add(1), ..self }
    }
}

/// The part of an entry that its writer knows.
pub(super) fn body(writer: Address, changes: &[Change]) -> String {
    let mut text = writer.to_string();
    for change in changes {
        let _ = match change {
            Change::Invalidate(Subject::Resource(it)) => write!(text, " invalidate:{it:x}"),
            Change::Invalidate(Subject::Tag(it)) => write!(text, " invalidate-tag:{it:x}"),
            Change::Expire(Subject::Resource(it)) => write!(text, " expire:{it:x}"),
            Change::Expire(Subject::Tag(it)) => write!(text, " expire-tag:{it:x}"),
            Change::Clear => write!(text, " clear"),
            Change::Announce(id) => write!(text, " announce:{:x}", id.0),
            Change::ReloadGates => write!(text, " reload-gates"),
            Change::OpenGuard { resource, guard, lease } => {
                write!(text, " open-guard:{resource:x}:{:x}:{:x}", guard.0, micros(*lease))
            }
            Change::CloseGuard { resource, guard } => {
                write!(text, " close-guard:{resource:x}:{:x}", guard.0)
            }
        };
    }
    text
}

fn parse_change(word: &str) -> Option<Change> {
    let mut parts = word.split(':');
    let verb = parts.next()?;
    let numbers: Vec<_> =
        parts.map(|part| u128::from_str_radix(part, 16).ok()).collect::<Option<_>>()?;
    let short = |number: u128| u64::try_from(number).ok();
    Some(match (verb, numbers.as_slice()) {
        ("invalidate", &[it]) => Change::Invalidate(Subject::Resource(Digest(it))),
        ("invalidate-tag", &[it]) => Change::Invalidate(Subject::Tag(Digest(it))),
        ("expire", &[it]) => Change::Expire(Subject::Resource(Digest(it))),
        ("expire-tag", &[it]) => Change::Expire(Subject::Tag(Digest(it))),
        ("clear", []) => Change::Clear,
        ("announce", &[id]) => Change::Announce(Fingerprint(short(id)?)),
        ("reload-gates", []) => Change::ReloadGates,
        ("open-guard", &[resource, guard, lease]) => Change::OpenGuard {
            resource: Digest(resource),
            guard: GuardId(short(guard)?),
            lease: Duration::from_micros(short(lease)?),
        },
        ("close-guard", &[resource, guard]) => {
            Change::CloseGuard { resource: Digest(resource), guard: GuardId(short(guard)?) }
        }
        _ => return None,
    })
}

impl Entry {
    /// A change that this version doesn't know could mean anything, so it means everything.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut words = text.split(' ');
        let mut number = || words.next()?.parse().ok();
        let position = Position { epoch: number()?, number: number()? };
        let appended = number()?;
        let writer = words.next()?.parse().ok();
        let changes = words.map(parse_change).collect::<Option<_>>();
        let changes = changes.unwrap_or_else(|| vec![Change::Clear, Change::ReloadGates]);
        Some(Self { position, appended, writer, changes })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::names::Token;
    use crate::random::mutants;

    const WRITER: Address = Address { node: Token(0xa), mailbox: Token(0xb) };

    #[test]
    fn every_change_keeps_its_published_spelling() {
        let (resource, guard) = (Digest(u128::MAX), GuardId(7));
        let changes = vec![
            Change::Invalidate(Subject::Resource(Digest(1))),
            Change::Invalidate(Subject::Tag(Digest(2))),
            Change::Expire(Subject::Resource(Digest(3))),
            Change::Expire(Subject::Tag(Digest(4))),
            Change::Clear,
            Change::Announce(Fingerprint(42)),
            Change::ReloadGates,
            Change::OpenGuard { resource, guard, lease: Duration::from_micros(255) },
            Change::CloseGuard { resource, guard },
        ];
        let text = "000000000000000a/000000000000000b invalidate:1 invalidate-tag:2 expire:3 \
            expire-tag:4 clear announce:2a reload-gates \
            open-guard:ffffffffffffffffffffffffffffffff:7:ff \
            close-guard:ffffffffffffffffffffffffffffffff:7";
        assert_eq!(body(WRITER, &changes), text);

        let position = Position { epoch: 5, number: 6 };
        let entry = Entry { position, appended: 9, writer: Some(WRITER), changes };
        assert_eq!(Entry::parse(&format!("5 6 9 {text}")), Some(entry));
    }

    #[test]
    fn a_change_from_a_later_version_clears_everything() {
        let entry = Entry::parse("5 6 9 a/b announce:1 rename:1:2").unwrap();
        assert_eq!(entry.changes, [Change::Clear, Change::ReloadGates]);
    }

    #[test]
    fn whatever_is_read_from_a_damaged_entry_can_be_written_and_read_again() {
        let sample = b"5 6 9 a/b announce:2a expire-tag:4 open-guard:ff:7:ffff clear";
        let read = |bytes: Vec<u8>| Entry::parse(&String::from_utf8_lossy(&bytes));
        let entries: Vec<_> = mutants(sample).filter_map(read).collect();
        assert!(entries.len() > 1000);
        for Entry { changes, .. } in entries {
            let again = Entry::parse(&format!("1 1 1 {}", body(WRITER, &changes))).unwrap();
            assert_eq!(again.changes, changes);
        }
    }
}
