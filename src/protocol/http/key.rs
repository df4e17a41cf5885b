//! The variant key: the URL as sent, the host, and every header that counts.
//!
//! The first field holds all that one URL's variants share; a name and a value follow for each
//! header.

use http::{HeaderName, HeaderValue, Uri, header::HOST, uri::Authority};
use smallvec::SmallVec;

use super::{
    Head, Http,
    headers::{self, Role},
    key_writer::{HeaderList, KeyWriter, LENGTH, fields},
    rules::Identity,
};
use crate::Bypass;

/// The headers of a request that count.
#[derive(Default)]
pub(super) struct Counted<'a> {
    host: Option<&'a HeaderValue>,
    credentials: HeaderList<'a>,
    others: HeaderList<'a>,
}

impl Http {
    /// It fills `counted` in place, since that is too large to return.
    #[inline(always)]
    pub(super) fn sift<'a>(&self, head: Head<'a>, counted: &mut Counted<'a>) -> Result<(), Bypass> {
        if head.has_body {
            return Err(Bypass::Body);
        }
        for header @ (name, value) in head.headers() {
            match headers::role(name) {
                Role::Bypassing(why) => return Err(why),
                Role::Host if counted.host.is_none() => counted.host = Some(value),
                role => match self.rules.counts(name, role)? {
                    true if matches!(role, Role::Credential(_)) => counted.credentials.push(header),
                    true => counted.others.push(header),
                    false => {}
                },
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn write_key(
        &self,
        head: Head<'_>,
        Counted { host, credentials, others }: &mut Counted<'_>,
        key: &mut KeyWriter<'_>,
    ) -> Result<(), Bypass> {
        let mut partitioned = true;
        key.group(|key| {
            let uri = head.uri();
            key.caseless_field(host.map_or(&[][..], HeaderValue::as_bytes));
            self.write_uri(uri, key);
            // Middleware may have rewritten what the origin sees, beyond cutting off a prefix.
            if std::ptr::eq(uri, head.local_uri) || same_target(uri, head.local_uri) {
                key.field(&[]);
            } else {
                key.group(|key| self.write_uri(head.local_uri, key));
            }
            if let Identity::Partitioned(partition) = &self.rules.identity {
                key.group(|key| partitioned = partition(head, &mut |bytes| key.field(bytes)));
            }
            key.headers(credentials);
        });
        key.headers(others);
        if partitioned { Ok(()) } else { Err(Bypass::NoPartition) }
    }

    #[inline(always)]
    fn write_uri(&self, uri: &Uri, key: &mut KeyWriter<'_>) {
        match uri.authority() {
            Some(authority) => write_server(uri, authority, key),
            None => key.field(&[]),
        }
        match self.rules.public {
            Some(_) => self.write_public_target(uri, key),
            None => key.field(target(uri).as_bytes()),
        }
    }

    fn write_public_target(&self, uri: &Uri, key: &mut KeyWriter<'_>) {
        key.group(|key| {
            key.raw(uri.path().as_bytes());
            for (place, pair) in self.public_query(uri).enumerate() {
                key.raw(if place == 0 { b"?" } else { b"&" });
                key.raw(pair.as_bytes());
            }
        });
    }
}

fn write_server(uri: &Uri, authority: &Authority, key: &mut KeyWriter<'_>) {
    let server = key.group(|key| {
        key.raw(uri.scheme_str().unwrap_or_default().as_bytes());
        key.raw(b"://");
        key.raw(authority.as_str().as_bytes());
    });
    // Only the host is caseless, not a user's name and password before it.
    let host = server.iter().rposition(|&byte| byte == b'@').unwrap_or(0);
    server[host..].make_ascii_lowercase();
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
    let write = |key: &mut KeyWriter<'_>| write_selection(head, names, key);
    KeyWriter::fill(&mut Box::default(), usize::MAX, write).unwrap_or_default().to_vec()
}

pub(super) fn has_selection(head: Head<'_>, names: &[HeaderName], expected: &[u8]) -> bool {
    let write = |key: &mut KeyWriter<'_>| write_selection(head, names, key);
    KeyWriter::fill(&mut expected.into(), expected.len(), write) == Ok(expected)
}

fn write_selection(
    head: Head<'_>,
    names: &[HeaderName],
    key: &mut KeyWriter<'_>,
) -> Result<(), Bypass> {
    for name in names {
        key.field(name.as_ref());
        key.group(|key| {
            head.headers().get_all(name).iter().for_each(|it| key.field(it.as_bytes()))
        });
    }
    Ok(())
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
