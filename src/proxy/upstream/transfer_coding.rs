//! Undoes the compression in a response such as `Transfer-Encoding: gzip, chunked`.
//!
//! hyper removes only the chunks. A transfer coding belongs to one connection, so the rest must be
//! removed here too, or clients would get compressed bytes with no header to say so.

use std::io::{self, Write};

use bytes::{Buf, Bytes};
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use futures_util::stream;
use http::{HeaderMap, header};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};

use crate::http::body::{Body, BodyError};
use crate::http::fields::list;
use crate::policy::outcome::{Failure, Reason};

/// Each decoder holds a window of memory, so a response may not stack any number of them.
const MOST_CODINGS: usize = 2;
/// Codings that are known to change the bytes, so that a body cannot be relayed with one left on.
/// Any other name is taken for a misconfigured origin's, and is ignored.
const COMPRESSIONS: [&str; 7] = ["gzip", "x-gzip", "deflate", "compress", "x-compress", "br", "zstd"];

pub(super) enum Decoder {
    Gzip(Box<MultiGzDecoder<Vec<u8>>>),
    Deflate(Box<ZlibDecoder<Vec<u8>>>),
}

/// A decoder for each compression that the response names, in the order in which they were applied.
pub(super) fn decoders(response: &HeaderMap) -> Result<Vec<Decoder>, Failure> {
    let mut decoders = Vec::new();
    for name in list(response, header::TRANSFER_ENCODING) {
        let is = |known: &str| name.eq_ignore_ascii_case(known.as_bytes());
        let has_room = decoders.len() < MOST_CODINGS;
        if has_room && (is("gzip") || is("x-gzip")) {
            decoders.push(Decoder::Gzip(Box::new(MultiGzDecoder::new(Vec::new()))));
        } else if has_room && is("deflate") {
            decoders.push(Decoder::Deflate(Box::new(ZlibDecoder::new(Vec::new()))));
        } else if COMPRESSIONS.into_iter().any(is) {
            return Err(Failure::caused(Reason::CutOff, "its Transfer-Encoding is not supported"));
        }
    }
    Ok(decoders)
}

pub(super) fn decode(body: Body, decoders: Vec<Decoder>) -> Body {
    decoders.into_iter().rev().fold(body, |body, decoder| {
        let decoding = Decoding { body: Some(body), unread: Bytes::new(), decoder };
        Body::stream(StreamBody::new(stream::try_unfold(decoding, async |mut decoding| {
            Ok(decoding.next_part().await?.map(|part| (Frame::data(part), decoding)))
        })))
    })
}

struct Decoding {
    /// `None` once it has ended.
    body: Option<Body>,
    unread: Bytes,
    decoder: Decoder,
}

impl Decoding {
    async fn next_part(&mut self) -> Result<Option<Bytes>, BodyError> {
        let corrupt = |error: io::Error| BodyError::CutOff(Some(error.into()));
        while let Some(body) = &mut self.body {
            if !self.unread.is_empty() {
                self.decoder.feed(&mut self.unread).map_err(corrupt)?;
            } else if let Some(frame) = body.frame().await {
                self.unread = frame?.into_data().unwrap_or_default();
            } else {
                self.body = None;
                self.decoder.finish().map_err(corrupt)?;
            }
            let part = std::mem::take(self.decoder.output());
            if !part.is_empty() {
                return Ok(Some(part.into()));
            }
        }
        Ok(None)
    }
}

impl Decoder {
    /// Decodes the start of `input`. One write yields at most 32 KiB, so a small body that
    /// expands enormously is never in memory whole.
    fn feed(&mut self, input: &mut Bytes) -> io::Result<()> {
        let writer: &mut dyn Write = match self {
            Self::Gzip(decoder) => decoder,
            Self::Deflate(decoder) => decoder,
        };
        match writer.write(input)? {
            0 => return Err(io::Error::other("data follows the end of the compressed body")),
            taken => input.advance(taken),
        }
        writer.flush()
    }

    fn finish(&mut self) -> io::Result<()> {
        match self {
            Self::Gzip(decoder) => decoder.try_finish(),
            Self::Deflate(decoder) => decoder.try_finish(),
        }
    }

    fn output(&mut self) -> &mut Vec<u8> {
        match self {
            Self::Gzip(decoder) => decoder.get_mut(),
            Self::Deflate(decoder) => decoder.get_mut(),
        }
    }
}
