//! Counts the successful GETs in an access log of the common or combined format.
//!
//! Only the request and the status after it are read, so fields before the time or after the status
//! do no harm: `… [02/Mar/2026:10:00:00 +0000] "GET /menu HTTP/1.1" 200 …`.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::{self, BufRead};

use percent_encoding::{CONTROLS, percent_encode};

use crate::proxy::list;
use crate::route::parse_url;

/// How much of a line is read. That is room for the longest URL with every byte escaped.
const LONGEST_LINE: usize = 128 << 10;
const MOST_URLS: usize = 2_000_000;

#[derive(Default)]
pub(crate) struct AccessLog {
    /// How often each URL was fetched with success.
    requests: HashMap<String, u64>,
    /// How many lines, other than blank ones, are not in the format.
    pub(crate) skipped_lines: u64,
}

/// Whether any line is a log's. In a container's output, a server's own messages may come first.
pub(super) fn is_log(text: &[u8]) -> bool {
    text.split(|&byte| ends_line(byte))
        .any(|line| !line.starts_with(b"#") && request_and_status(line).is_some())
}

impl AccessLog {
    pub(super) fn read(mut input: impl BufRead) -> io::Result<Self> {
        let (mut log, mut line, mut weight) = (Self::default(), Vec::new(), 0);
        while read_line(&mut input, &mut line)? {
            match request_and_status(&line) {
                // A 304 is a success for a client that has the page already.
                Some((request, 200..300 | 304)) => {
                    if let Some(url) = url_of_get(&request) {
                        let length = url.len();
                        let count = log.requests.entry(url).or_default();
                        weight += if *count == 0 { length } else { 0 };
                        *count += 1;
                    }
                }
                Some(_) => {}
                None => log.skipped_lines += u64::from(!line.trim_ascii().is_empty()),
            }
            if log.requests.len() > MOST_URLS || weight > list::LARGEST as usize {
                return Err(io::Error::other(
                    "it has over 2,000,000 different URLs, or over 256 MiB of them; give its last lines, with `tail`",
                ));
            }
        }
        Ok(log)
    }

    /// Up to `top` URLs, the most requested first. Those that the proxy would refuse are left out.
    pub(crate) fn most_requested(self, top: usize) -> Vec<String> {
        let mut ranked: Vec<_> =
            self.requests.into_iter().map(|(url, count)| (Reverse(count), url)).collect();
        ranked.sort_unstable();
        ranked.into_iter().map(|(_, url)| url).filter(|url| parse_url(url).is_ok()).take(top).collect()
    }
}

/// Servers escape both of these within a field.
fn ends_line(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// Puts the start of the next line in `line`, and skips its rest. Returns whether there was one.
fn read_line(input: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    loop {
        let buffer = input.fill_buf()?;
        if buffer.is_empty() {
            return Ok(!line.is_empty());
        }
        let end = buffer.iter().position(|&byte| ends_line(byte));
        let length = end.map_or(buffer.len(), |end| end + 1);
        line.extend_from_slice(&buffer[..length.min(LONGEST_LINE - line.len())]);
        input.consume(length);
        if end.is_some() {
            return Ok(true);
        }
    }
}

/// The request line as the client sent it, and the status of its response.
fn request_and_status(line: &[u8]) -> Option<(Vec<u8>, u16)> {
    const AFTER_TIME: &[u8] = b"] \"";
    let start = line.windows(AFTER_TIME.len()).position(|bytes| bytes == AFTER_TIME)?;
    let (request, rest) = unquote(&line[start + AFTER_TIME.len()..])?;
    let status =
        rest.trim_ascii_start().split(u8::is_ascii_whitespace).next().filter(|word| word.len() == 3)?;
    Some((request, str::from_utf8(status).ok()?.parse().ok()?))
}

/// Splits at the closing quote, and undoes the escapes before it: nginx's `\x22`, and Apache's `\"` and `\\`.
fn unquote(mut rest: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let mut text = Vec::with_capacity(128);
    loop {
        let byte;
        (byte, rest) = match rest {
            [] => return None,
            [b'"', after @ ..] => return Some((text, after)),
            [b'\\', b'x', high, low, after @ ..] => {
                (u8::from_str_radix(str::from_utf8(&[*high, *low]).ok()?, 16).ok()?, after)
            }
            [b'\\', byte @ (b'"' | b'\\'), after @ ..] | [byte, after @ ..] => (*byte, after),
        };
        text.push(byte);
    }
}

fn url_of_get(request: &[u8]) -> Option<String> {
    let mut url = percent_encode(request.strip_prefix(b"GET ")?, CONTROLS).to_string();
    url.truncate(url.rfind(" HTTP/").unwrap_or(url.len()));
    Some(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(request: &str, status: u16) -> String {
        format!("::1 - - [02/Mar/2026:10:00:00 +0000] \"{request}\" {status} 4 \"-\" \"curl/8\"\n")
    }

    fn top(log: &[u8], top: usize) -> Vec<String> {
        AccessLog::read(log).unwrap().most_requested(top)
    }

    #[test]
    fn successful_gets_are_ranked_by_how_often_they_came() {
        let log = [
            line("GET /rare HTTP/1.1", 200),
            line("GET /often?p=1 HTTP/2.0", 200),
            line("GET /often?p=1 HTTP/1.1", 304),
            line("GET /gone HTTP/1.1", 404).repeat(3),
            line("GET /moved HTTP/1.1", 301).repeat(3),
            line("POST /orders HTTP/1.1", 200).repeat(3),
            line("GET /../secret HTTP/1.1", 200).repeat(3),
            line(r"\x16\x03\x01", 400),
            line("", 400),
        ]
        .concat();
        assert_eq!(top(log.as_bytes(), 9), ["/often?p=1", "/rare"]);
        assert_eq!(top(log.replace('\n', "\r").as_bytes(), 9), ["/often?p=1", "/rare"]);
        assert_eq!(top(log.as_bytes(), 1), ["/often?p=1"]);
    }

    #[test]
    fn each_server_s_spelling_gives_the_url_that_was_sent() {
        for (line, url) in [
            (
                &br#"::1 - a b [02/Mar/2026:10:00:00 +0000] "GET /caf\xC3\xA9?q=\x22 HTTP/1.1" 200 4"#[..],
                "/caf%C3%A9?q=\"",
            ),
            (
                br#"shop.test:443 ::1 - "" [02/Mar/2026:10:00:00 +0000] "GET /a?q=\"\\ HTTP/1.0" 200 -"#,
                "/a?q=\"\\",
            ),
            (br#"[02/Mar/2026 10:00:00] "GET /a HTTP/1.1" 200 4"#, "/a"),
            (b"::1 - - [02/Mar/2026:10:00:00 +0000] \"GET /a HTTP/1.1\" 200 4 \"-\" \"\xff\0\"", "/a"),
        ] {
            assert_eq!(top(line, 9), [url]);
        }
    }

    #[test]
    fn other_lines_are_counted_and_an_overlong_one_hides_no_request() {
        let overlong = "x".repeat(200_000) + &line("GET /hidden HTTP/1.1", 200);
        let text =
            ["starting\n\n", &overlong, &line("GET /a HTTP/1.1", 200), "::1 - - [02/Mar] \"GET /cu"].concat();

        let log = AccessLog::read(text.as_bytes()).unwrap();

        assert_eq!(log.skipped_lines, 3);
        assert_eq!(log.most_requested(9), ["/a"]);
    }
}
