//! Content codings: which one a client wants, and making and undoing them.

use std::io::{Read, Write};

use http::{HeaderMap, HeaderValue, header};

use super::fields::{cut, list, media_type, weight};

/// Below this, compression saves less than its own headers cost.
const SMALLEST_COMPRESSED: usize = 256;

/// Fields that vouch for a body's exact bytes.
pub(crate) const DIGESTS: [&str; 4] = ["content-digest", "repr-digest", "digest", "content-md5"];

/// From least to most preferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Coding {
    Gzip,
    Brotli,
    Zstd,
}

impl Coding {
    pub(crate) const ALL: [Self; 3] = [Self::Gzip, Self::Brotli, Self::Zstd];

    pub(crate) fn header(self) -> HeaderValue {
        match self {
            Self::Gzip => const { HeaderValue::from_static("gzip") },
            Self::Brotli => const { HeaderValue::from_static("br") },
            Self::Zstd => const { HeaderValue::from_static("zstd") },
        }
    }

    fn named(name: &[u8]) -> Option<Self> {
        let is = |word: &str| name.eq_ignore_ascii_case(word.as_bytes());
        [(is("gzip") || is("x-gzip"), Self::Gzip), (is("br"), Self::Brotli), (is("zstd"), Self::Zstd)]
            .into_iter()
            .find_map(|(matches, coding)| matches.then_some(coding))
    }

    /// The coding that an answer came in, if it is a single one that we know.
    pub(crate) fn of(response: &HeaderMap) -> Option<Self> {
        let mut codings = list(response, header::CONTENT_ENCODING);
        codings.next().filter(|_| codings.next().is_none()).and_then(Self::named)
    }

    /// The client's choice, by RFC 9110 §12.5.3. `None` is the body as it is.
    pub(crate) fn wanted(request: &HeaderMap) -> Option<Self> {
        let (mut weights, mut any, mut identity) = ([None; 3], 0.0, 0.0);
        for member in list(request, header::ACCEPT_ENCODING) {
            let (name, parameter) = cut(member, b';');
            let weight = parameter.map_or(1.0, |parameter| weight(parameter).unwrap_or(0.0));
            match Self::named(name) {
                Some(coding) => weights[coding as usize] = Some(weight),
                None if name == b"*" => any = weight,
                None if name.eq_ignore_ascii_case(b"identity") => identity = weight,
                None => {}
            }
        }
        // Of those that `*` stands for, gzip is the one that a client is sure to read.
        weights[Self::Gzip as usize].get_or_insert(any);
        let weighed = Self::ALL.into_iter().filter_map(|coding| Some((coding, weights[coding as usize]?)));
        let (best, weight) = weighed.max_by(|a, b| a.1.total_cmp(&b.1))?;
        (weight > 0.0 && weight >= identity).then_some(best)
    }

    /// Compresses a body. `None` if the result would be no smaller.
    pub(crate) fn compress(self, body: &[u8]) -> Option<Vec<u8>> {
        let mut compressed = match self {
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(body).and_then(|()| encoder.finish()).ok()?
            }
            Self::Brotli => {
                let mut compressed = Vec::new();
                let params = brotli::enc::BrotliEncoderParams {
                    quality: 4,
                    size_hint: body.len(),
                    // The encoder allocates its whole window, however small the body.
                    lgwin: body.len().next_power_of_two().ilog2().clamp(10, 20).cast_signed(),
                    ..Default::default()
                };
                brotli::BrotliCompress(&mut &*body, &mut compressed, &params).ok()?;
                compressed
            }
            Self::Zstd => zstd::bulk::compress(body, zstd::DEFAULT_COMPRESSION_LEVEL).ok()?,
        };
        compressed.shrink_to_fit();
        (compressed.len() < body.len()).then_some(compressed)
    }

    /// Stops one byte past `limit`. That bounds a decompression bomb, and lets the caller see the excess.
    pub(crate) fn decompress(self, compressed: &[u8], limit: usize) -> std::io::Result<Vec<u8>> {
        let reader: Box<dyn Read> = match self {
            Self::Gzip => Box::new(flate2::read::MultiGzDecoder::new(compressed)),
            Self::Brotli => Box::new(brotli::Decompressor::new(compressed, 4096)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(compressed)?),
        };
        let mut body = Vec::new();
        reader.take(limit as u64 + 1).read_to_end(&mut body)?;
        body.shrink_to_fit();
        Ok(body)
    }
}

/// Whether a body of this length and type is likely to shrink, and no digest ties it to its bytes.
pub(crate) fn is_compressible(response: &HeaderMap, length: usize) -> bool {
    if length < SMALLEST_COMPRESSED || response.contains_key(header::CONTENT_ENCODING) {
        return false;
    }
    if DIGESTS.iter().any(|&name| response.contains_key(name)) {
        return false;
    }
    let media = String::from_utf8_lossy(media_type(response)).to_ascii_lowercase();
    let textual = ["json", "xml", "javascript", "yaml", "graphql", "wasm"];
    media.starts_with("text/") || textual.iter().any(|ending| media.ends_with(ending))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::headers;

    #[test]
    fn the_clients_weights_come_before_our_preference() {
        let wanted = |value| Coding::wanted(&headers(&[("accept-encoding", value)]));
        assert_eq!(wanted("gzip, deflate, br, zstd"), Some(Coding::Zstd));
        assert_eq!(wanted("GZIP, br;q=0.5"), Some(Coding::Gzip));
        assert_eq!(wanted("*"), Some(Coding::Gzip));
        assert_eq!(["", "gzip;q=0", "deflate", "identity, br;q=0.1"].map(wanted), [None; 4]);
    }

    #[test]
    fn every_coding_comes_back_and_stops_at_the_limit() {
        let body = b"soup ".repeat(1000);
        for coding in Coding::ALL {
            let compressed = coding.compress(&body).unwrap();
            assert_eq!(coding.decompress(&compressed, body.len()).unwrap(), body);
            assert_eq!(coding.decompress(&compressed, 100).unwrap().len(), 101);
        }
    }
}
