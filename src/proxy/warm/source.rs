//! Reads what `herdless warm` is given: a list of URLs, a sitemap or an access log, gzipped or not.
//!
//! The content says which it is, since standard input has no name and rotated logs have odd ones.

mod access_log;
mod sitemap;

use std::io::{self, BufReader, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

pub(crate) use self::access_log::AccessLog;
pub(crate) use self::sitemap::Listing;
use self::sitemap::SitemapError;
use crate::proxy::list::{self, ListError};
use crate::route::parse_url;

/// The most that a sitemap may weigh once it is decompressed. The figure is the protocol's own.
pub(crate) const LARGEST_SITEMAP: usize = 50 << 20;
/// How much of a source is looked at to tell its kind.
const SAMPLE: u64 = 1 << 20;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

pub(crate) enum Source {
    Listing(Listing),
    Log(AccessLog),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum SourceError {
    #[error(transparent)]
    List(#[from] ListError),
    #[error("{name}:{line}: {cause}")]
    Sitemap { name: String, line: usize, cause: SitemapError },
    #[error(
        "{0} has no URLs; write one a line, or give a sitemap, or an access log in the common or combined format"
    )]
    NoUrls(String),
}

/// Reads a source of any kind. A log is read as a stream, so it may have any length.
pub(crate) fn read(name: &str, input: impl Read) -> Result<Source, SourceError> {
    let (sample, text) = decoded(input).and_then(|text| peek(text, SAMPLE)).map_err(unreadable(name))?;
    if access_log::is_log(&sample) {
        return AccessLog::read(BufReader::new(text)).map(Source::Log).map_err(unreadable(name));
    }
    let largest = if is_xml(&sample) { LARGEST_SITEMAP } else { list::LARGEST as usize };
    listing(name, text, largest).map(Source::Listing)
}

/// Reads a sitemap, which the protocol allows to be a plain list too.
pub(crate) fn read_sitemap(name: &str, input: impl Read) -> Result<Listing, SourceError> {
    listing(name, decoded(input).map_err(unreadable(name))?, LARGEST_SITEMAP)
}

fn listing(name: &str, text: impl Read, largest: usize) -> Result<Listing, SourceError> {
    let mut bytes = Vec::new();
    text.take(largest as u64 + 1).read_to_end(&mut bytes).map_err(unreadable(name))?;
    if bytes.len() > largest {
        return Err(unreadable(name)(ListError::TooLarge(largest)));
    }
    let text = list::text(&bytes).map_err(unreadable(name))?;
    if is_xml(&bytes) {
        return sitemap::parse(&text).map_err(|(line, cause)| SourceError::Sitemap {
            name: name.into(),
            line,
            cause,
        });
    }
    let urls = list::urls_in(name, &text)?;
    if urls.iter().all(|url| parse_url(url).is_err()) {
        return Err(SourceError::NoUrls(name.into()));
    }
    Ok(Listing { urls, sitemaps: Vec::new() })
}

fn is_xml(text: &[u8]) -> bool {
    text.trim_ascii_start().starts_with(b"<")
}

/// Undoes gzip, and turns UTF-16 into UTF-8.
fn decoded<'a>(input: impl Read + 'a) -> io::Result<impl Read + 'a> {
    // A server that compresses every response sends sitemap.xml.gz gzipped twice.
    let plain = gunzipped(gunzipped(input)?)?;
    Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(plain))
}

fn gunzipped<'a>(input: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let (start, input) = peek(input, GZIP_MAGIC.len() as u64)?;
    Ok(if start == GZIP_MAGIC { Box::new(MultiGzDecoder::new(input)) } else { Box::new(input) })
}

/// The first bytes of `input`, and a reader of all of it.
fn peek(mut input: impl Read, length: u64) -> io::Result<(Vec<u8>, impl Read)> {
    let mut start = Vec::new();
    input.by_ref().take(length).read_to_end(&mut start)?;
    Ok((start.clone(), Cursor::new(start).chain(input)))
}

fn unreadable<E: Into<ListError>>(name: &str) -> impl Fn(E) -> SourceError {
    move |error| ListError::unreadable(name, error).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SITEMAP: &str = "<urlset><url><loc>/caf\u{e9}</loc></url></urlset>";

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut packed = Vec::new();
        flate2::read::GzEncoder::new(bytes, flate2::Compression::fast()).read_to_end(&mut packed).unwrap();
        packed
    }

    fn urls(input: impl Read) -> Result<Vec<String>, SourceError> {
        Ok(match read("it", input)? {
            Source::Listing(listing) => listing.urls,
            Source::Log(log) => log.most_requested(usize::MAX),
        })
    }

    #[test]
    fn every_kind_reads_the_same_however_it_was_saved() {
        let log = "::1 - - [02/Mar/2026:10:00:00 +0000] \"GET /caf\u{e9} HTTP/1.1\" 200 4\r\n";
        for (text, url) in [(SITEMAP, "/caf\u{e9}"), ("/caf\u{e9}\r\n", "/caf\u{e9}"), (log, "/caf%C3%A9")] {
            let marked = format!("\u{feff}\r\n{text}");
            let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let (front, back) = text.as_bytes().split_at(3);
            let (twice, joined) = (gzip(&gzip(text.as_bytes())), [gzip(front), gzip(back)].concat());
            for saved in [text.as_bytes(), marked.as_bytes(), &utf16, &gzip(&utf16), &twice, &joined] {
                assert_eq!(urls(saved).unwrap(), [url], "{saved:?}");
            }
        }
    }

    #[test]
    fn a_file_that_is_cut_short_or_of_another_kind_is_refused() {
        let packed = gzip(SITEMAP.as_bytes());
        assert!(urls(&packed[..packed.len() - 9]).unwrap_err().to_string().starts_with("cannot read it: "));
        assert!(
            urls(&br#"{"request": "GET /a", "status": 200}"#[..])
                .unwrap_err()
                .to_string()
                .contains("combined format")
        );
    }

    #[test]
    fn an_endless_sitemap_is_refused_at_the_limit() {
        let endless = b"<urlset>".chain(io::repeat(b' '));
        assert_eq!(urls(endless).unwrap_err().to_string(), "cannot read it: it is over 50 MiB");
    }
}
