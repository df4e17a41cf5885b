//! The variant key: the URL as sent, the host, and every header that counts.
//!
//! A key is a run of fields, each with its length in front, so no value can pose as two. The
//! first field holds all that one URL's variants share; a name and a value follow for each header.

use std::cell::Cell;

use http::{HeaderName, HeaderValue, Uri, header::HOST};
use smallvec::SmallVec;

use super::{
    Head, Http,
    headers::{self, Role},
    rules::Identity,
};
use crate::Bypass;

const LENGTH: usize = size_of::<u32>();

thread_local! {
    static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Writes fields, and stops copying once it is past its limit.
pub(crate) struct KeyWriter {
    bytes: Vec<u8>,
    limit: usize,
    overflowed: bool,
}

impl KeyWriter {
    /// Builds a key in this thread's scratch buffer, and lends it to `use_key`.
    #[inline]
    pub(crate) fn lend<R>(
        limit: usize,
        write: impl FnOnce(&mut Self) -> Result<(), Bypass>,
        use_key: impl FnOnce(Result<&[u8], Bypass>) -> R,
    ) -> R {
        let bytes = SCRATCH.try_with(Cell::take).unwrap_or_default();
        let mut writer = Self { bytes, limit, overflowed: false };
        let result = use_key(match write(&mut writer) {
            Ok(()) if writer.overflowed => Err(Bypass::KeyTooLarge),
            written => written.map(|()| writer.bytes.as_slice()),
        });
        writer.bytes.clear();
        let _ = SCRATCH.try_with(|scratch| scratch.set(writer.bytes));
        result
    }

    #[inline]
    fn has_room(&mut self, length: usize) -> bool {
        let fits = self.bytes.len() + length <= self.limit;
        self.overflowed |= !fits;
        fits
    }

    #[inline]
    fn raw(&mut self, bytes: &[u8]) {
        if self.has_room(bytes.len()) {
            self.bytes.extend_from_slice(bytes);
        }
    }

    #[inline]
    pub(crate) fn field(&mut self, bytes: &[u8]) {
        self.raw(&(bytes.len() as u32).to_le_bytes());
        self.raw(bytes);
    }

    /// One field, of whatever `write` adds.
    #[inline]
    pub(crate) fn group(&mut self, write: impl FnOnce(&mut Self)) -> &mut [u8] {
        let start = self.bytes.len();
        self.raw(&[0; LENGTH]);
        write(self);
        match self.bytes[start..].split_first_chunk_mut::<LENGTH>() {
            Some((length, content)) => {
                *length = (content.len() as u32).to_le_bytes();
                content
            }
            None => &mut [],
        }
    }

    #[inline]
    fn caseless_field(&mut self, bytes: &[u8]) {
        self.raw(&(bytes.len() as u32).to_le_bytes());
        if self.has_room(bytes.len()) {
            self.bytes.extend(bytes.iter().map(u8::to_ascii_lowercase));
        }
    }

    /// Sorted by name, since the order of different headers means nothing.
    #[inline(always)]
    pub(crate) fn headers(&mut self, headers: &mut [(&HeaderName, &HeaderValue)]) {
        if headers.len() > 1 {
            headers.sort_by_key(|&(name, _)| (name.as_str().len(), name.as_str()));
        }
        for (name, value) in headers {
            self.field(name.as_ref());
            self.field(value.as_bytes());
        }
    }
}

pub(crate) type HeaderList<'a> = SmallVec<[(&'a HeaderName, &'a HeaderValue); 12]>;

impl Http {
    #[inline]
    pub(super) fn write_key(&self, head: Head<'_>, key: &mut KeyWriter) -> Result<(), Bypass> {
        if head.has_body {
            return Err(Bypass::Body);
        }
        let (mut keyed, mut credentials, mut host) = (HeaderList::new(), HeaderList::new(), None);
        for header @ (name, value) in head.headers() {
            match headers::role(name) {
                Role::Bypassing(why) => return Err(why),
                Role::Host if host.is_none() => host = Some(value),
                role => match self.rules.counts(name, role)? {
                    true if matches!(role, Role::Credential(_)) => credentials.push(header),
                    true => keyed.push(header),
                    false => {}
                },
            }
        }
        let mut partitioned = true;
        key.group(|key| {
            let uri = head.uri();
            key.caseless_field(host.map_or(&[][..], HeaderValue::as_bytes));
            self.write_uri(uri, key);
            // Middleware may have rewritten what the origin sees, beyond cutting off a prefix.
            let rewritten = !std::ptr::eq(uri, head.local_uri) && !same_target(uri, head.local_uri);
            key.group(|key| {
                if rewritten {
                    self.write_uri(head.local_uri, key);
                }
            });
            if let Identity::Partitioned(partition) = &self.rules.identity {
                key.group(|key| partitioned = partition(head, &mut |bytes| key.field(bytes)));
            }
            key.headers(&mut credentials);
        });
        key.headers(&mut keyed);
        if partitioned { Ok(()) } else { Err(Bypass::NoPartition) }
    }

    #[inline]
    fn write_uri(&self, uri: &Uri, key: &mut KeyWriter) {
        if let Some(authority) = uri.authority() {
            let server = key.group(|key| {
                key.raw(uri.scheme_str().unwrap_or_default().as_bytes());
                key.raw(b"://");
                key.raw(authority.as_str().as_bytes());
            });
            // Only the host is caseless, not a user's name and password before it.
            let host = server.iter().rposition(|&byte| byte == b'@').unwrap_or(0);
            server[host..].make_ascii_lowercase();
        } else {
            key.field(&[]);
        }

        if self.rules.public.is_none() {
            return key.field(target(uri).as_bytes());
        }
        key.group(|key| {
            key.raw(uri.path().as_bytes());
            for (place, pair) in self.public_query(uri).enumerate() {
                key.raw(if place == 0 { b"?" } else { b"&" });
                key.raw(pair.as_bytes());
            }
        });
    }
}

#[inline]
fn target(uri: &Uri) -> &str {
    uri.path_and_query().map_or("", |target| target.as_str())
}

#[inline]
fn same_target(a: &Uri, b: &Uri) -> bool {
    let (ours, theirs) = (target(a), target(b));
    (std::ptr::eq(ours, theirs) || ours == theirs) && a.authority() == b.authority()
}

/// The request's host, from wherever its version of HTTP puts it.
pub(super) fn host<'a>(head: Head<'a>) -> Option<&'a [u8]> {
    let authority = head.uri().authority().map(|authority| authority.as_str().as_bytes());
    authority.or_else(|| Some(head.headers().get(HOST)?.as_bytes()))
}

/// The named headers of a request, in the form that a key gives them.
pub(super) fn selection(head: Head<'_>, names: &[HeaderName]) -> Vec<u8> {
    let mut key = KeyWriter { bytes: Vec::new(), limit: usize::MAX, overflowed: false };
    for name in names {
        key.field(name.as_ref());
        key.group(|key| {
            head.headers().get_all(name).iter().for_each(|it| key.field(it.as_bytes()))
        });
    }
    key.bytes
}

fn fields(mut key: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = key.split_first_chunk()?;
        let field;
        (field, key) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        Some(field)
    })
}

pub(crate) fn family(key: &[u8]) -> Option<&[u8]> {
    fields(key).next().filter(|shared| LENGTH + shared.len() < key.len())
}

pub(crate) fn differences(a: &[u8], b: &[u8], mut blame: impl FnMut(&str)) {
    /// Comparing is quadratic, and a few names are all that a diagnosis needs.
    const COMPARED: usize = 32;

    fn headers(key: &[u8]) -> SmallVec<[(&[u8], &[u8]); 12]> {
        let mut fields = fields(key).skip(1);
        std::iter::from_fn(|| fields.next().zip(fields.next())).take(COMPARED).collect()
    }

    let (a, b) = (headers(a), headers(b));
    let changed = b.iter().filter(|header| !a.contains(header));
    let gone = a.iter().filter(|(name, _)| b.iter().all(|(other, _)| other != name));
    changed.chain(gone).filter_map(|(name, _)| str::from_utf8(name).ok()).for_each(&mut blame);
}
