//! Length-prefixed messages: a flag for compression, four bytes of length, and the message.

use std::{borrow::Cow, io::Read};

use bytes::Bytes;
use flate2::bufread::{GzDecoder, ZlibDecoder};
use http::{HeaderMap, HeaderName};

const PREFIX: usize = 5;
const ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");

/// What the bytes of a body amount to so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Framing {
    /// The start of a message, or nothing.
    Partial,
    One,
    /// A message and more, a message over the limit, or no message at all.
    Other,
}

#[inline]
pub(super) fn framing(body: &[u8], limit: usize) -> Framing {
    let Some((&[flag, length @ ..], message)) = body.split_first_chunk::<PREFIX>() else {
        return Framing::Partial;
    };
    let length = u32::from_be_bytes(length) as usize;
    if flag > 1 || length > limit || message.len() > length {
        Framing::Other
    } else if message.len() == length {
        Framing::One
    } else {
        Framing::Partial
    }
}

pub(super) fn of(message: &[u8]) -> Bytes {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat().into()
}

#[derive(Clone, Copy)]
pub(super) enum Compression {
    None,
    Gzip,
    Deflate,
}

/// How a frame is compressed, if it is in a way that can be undone here.
#[inline]
pub(super) fn compression(frame: &[u8], headers: &HeaderMap) -> Option<Compression> {
    if *frame.first()? == 0 {
        return Some(Compression::None);
    }
    match headers.get(ENCODING)?.as_bytes() {
        b"gzip" => Some(Compression::Gzip),
        b"deflate" => Some(Compression::Deflate),
        _ => None,
    }
}

/// The message in a whole frame, unless it inflates to more than `limit` or not at all.
#[inline]
pub(super) fn open<'a>(
    frame: &'a [u8],
    headers: &HeaderMap,
    limit: usize,
) -> Option<Cow<'a, [u8]>> {
    let mut rest = frame.get(PREFIX..)?;
    let message = match compression(frame, headers)? {
        Compression::None => return Some(rest.into()),
        Compression::Gzip => inflate(GzDecoder::new(&mut rest), limit),
        Compression::Deflate => inflate(ZlibDecoder::new(&mut rest), limit),
    };
    // Servers disagree on what a second gzip member means.
    message.filter(|_| rest.is_empty()).map(Cow::Owned)
}

fn inflate(decoder: impl Read, limit: usize) -> Option<Vec<u8>> {
    let mut message = Vec::new();
    decoder.take((limit as u64).saturating_add(1)).read_to_end(&mut message).ok()?;
    (message.len() <= limit).then_some(message)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::mutants;
    use flate2::bufread::GzEncoder;

    #[test]
    fn a_damaged_frame_opens_to_its_own_message_or_to_nothing() {
        let message = b"a message, a message, a message";
        let mut packed = Vec::new();
        GzEncoder::new(&message[..], Default::default()).read_to_end(&mut packed).unwrap();
        let frame = [&[1], &of(&packed)[1..]].concat();
        let headers = HeaderMap::from_iter([(ENCODING, "gzip".parse().unwrap())]);

        let whole = mutants(&frame).filter(|it| it[0] == 1 && framing(it, 100) == Framing::One);
        let opened: Vec<_> =
            whole.filter_map(|it| Some(open(&it, &headers, 100)?.into_owned())).collect();
        // Some bytes of a gzip header mean nothing.
        assert!(!opened.is_empty() && opened.iter().all(|it| it == message));
    }
}
