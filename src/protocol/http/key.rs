//! The variant key: the URL as sent, the host, and every header that counts.
//!
//! The first field holds all that one URL's variants share; a name and a value follow for each
//! header.

use http::{HeaderMap, HeaderName, HeaderValue, Uri, header::HOST, uri::Authority};

use super::{
    Head, Http,
    headers::{self, Role},
    key_writer::{HeaderList, KeyWriter, ScratchKey, Written},
    rules::Identity,
};
use crate::Bypass;

impl Http {
    pub(super) fn write_key(&self, head: Head<'_>, limit: usize) -> Written<ScratchKey> {
        if head.has_body {
            return Err(Bypass::Body);
        }
        let (mut host, mut credentials, mut others) = (None, HeaderList::new(), HeaderList::new());
        for (name, value) in head.headers() {
            let header = || (name.as_str(), value);
            match headers::role(name) {
                Role::Bypassing(why) => return Err(why),
                Role::Host if host.is_none() => host = Some(value),
                role => match self.rules.counts(name, role)? {
                    true if matches!(role, Role::Credential(_)) => credentials.push(header()),
                    true => others.push(header()),
                    false => {}
                },
            }
        }
        ScratchKey::write(
            limit,
            #[inline(always)]
            |key| {
                key.group(
                    #[inline(always)]
                    |key| {
                        key.caseless_field(host.map_or(&[][..], HeaderValue::as_bytes))?;
                        self.write_uris(head, key)?;
                        if let Identity::Partitioned(partition) = &self.rules.identity {
                            key.group(|key| partition(head, key))?;
                        }
                        key.headers(&mut credentials)
                    },
                )?;
                key.headers(&mut others)
            },
        )
    }

    #[inline(always)]
    fn write_uris(&self, head: Head<'_>, key: &mut KeyWriter<'_>) -> Written {
        self.write_uri(head.uri(), key)?;
        // Middleware may have rewritten what the origin sees, beyond cutting off a prefix.
        if head.is_routed() && !same_target(head.uri(), head.local_uri) {
            key.group(|key| self.write_uri(head.local_uri, key))
        } else {
            key.field(&[])
        }
    }

    #[inline(always)]
    fn write_uri(&self, uri: &Uri, key: &mut KeyWriter<'_>) -> Written {
        match uri.authority() {
            Some(authority) => key.group(|key| write_server(uri, authority, key))?,
            None => key.field(&[])?,
        }
        match self.rules.public {
            Some(_) => key.group(|key| self.write_public_target(uri, key)),
            None => key.field(target(uri).as_bytes()),
        }
    }

    fn write_public_target(&self, uri: &Uri, key: &mut KeyWriter<'_>) -> Written {
        key.raw(uri.path().as_bytes())?;
        for (place, pair) in self.public_query(uri).enumerate() {
            key.raw(if place == 0 { b"?" } else { b"&" })?;
            key.raw(pair.as_bytes())?;
        }
        Ok(())
    }
}

fn write_server(uri: &Uri, authority: &Authority, key: &mut KeyWriter<'_>) -> Written {
    key.raw(uri.scheme_str().unwrap_or_default().as_bytes())?.make_ascii_lowercase();
    key.raw(b"://")?;
    let server = key.raw(authority.as_str().as_bytes())?;
    // Only the host is caseless, not a user's name and password before it.
    let host = server.iter().rposition(|&byte| byte == b'@').unwrap_or(0);
    server[host..].make_ascii_lowercase();
    Ok(())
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
pub(super) fn selection(headers: &HeaderMap, names: &[HeaderName]) -> Vec<u8> {
    write_selection(headers, names, usize::MAX).map(|it| it.bytes().to_vec()).unwrap_or_default()
}

pub(super) fn has_selection(headers: &HeaderMap, names: &[HeaderName], expected: &[u8]) -> bool {
    write_selection(headers, names, expected.len()).is_ok_and(|it| it.bytes() == expected)
}

fn write_selection(headers: &HeaderMap, names: &[HeaderName], limit: usize) -> Written<ScratchKey> {
    ScratchKey::write(limit, |key| {
        names.iter().try_for_each(|name| {
            key.field(name.as_ref())?;
            key.group(|key| {
                headers.get_all(name).iter().try_for_each(|it| key.field(it.as_bytes()))
            })
        })
    })
}
