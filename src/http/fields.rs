//! Header names of our own, and the parts of field syntax that several decisions share.

use std::time::{Duration, SystemTime};

use http::header::{self, AsHeaderName};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method};

const X_ACCEL_BUFFERING: HeaderName = HeaderName::from_static("x-accel-buffering");
pub(crate) const X_CACHE_TTL: HeaderName = HeaderName::from_static("x-cache-ttl");
pub(crate) const X_REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
pub(crate) const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
pub(crate) const X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
pub(crate) const X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

const DAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
const MONTHS: [&str; 12] =
    ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];

/// A request's `Origin` header, which names the site of the page that made it.
pub(crate) fn cors_origin(request: &HeaderMap) -> Option<&HeaderValue> {
    // Most requests have none, and a look at a few names is quicker than hashing one.
    request.keys().find(|&name| name == header::ORIGIN).and_then(|name| request.get(name))
}

/// The members of a comma-separated value, trimmed. A comma inside quotes does not split.
pub(crate) fn members(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    let (mut quoted, mut escaped) = (false, false);
    let splits = move |&byte: &u8| {
        let literal = std::mem::take(&mut escaped);
        match byte {
            b'\\' if quoted && !literal => escaped = true,
            b'"' if !literal => quoted = !quoted,
            _ => {}
        }
        byte == b',' && !quoted
    };
    value.split(splits).map(<[u8]>::trim_ascii).filter(|member| !member.is_empty())
}

/// The members of a list-valued field, over all of its lines.
pub(crate) fn list(headers: &HeaderMap, name: impl AsHeaderName) -> impl Iterator<Item = &[u8]> {
    headers.get_all(name).into_iter().flat_map(|line| members(line.as_bytes()))
}

pub(crate) fn lists(headers: &HeaderMap, name: impl AsHeaderName, token: &str) -> bool {
    list(headers, name).any(|member| member.eq_ignore_ascii_case(token.as_bytes()))
}

/// Cuts at the first `separator`, trimming both sides.
pub(crate) fn cut(text: &[u8], separator: u8) -> (&[u8], Option<&[u8]>) {
    let mut halves = text.splitn(2, |&byte| byte == separator).map(<[u8]>::trim_ascii);
    (halves.next().unwrap_or_default(), halves.next())
}

/// The number in a `q=0.5` parameter.
pub(crate) fn weight(parameter: &[u8]) -> Option<f32> {
    str::from_utf8(cut(parameter, b'=').1?).ok()?.parse().ok()
}

pub(crate) fn unquoted(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(text)
}

/// RFC 9111 §1.2.2: digits only, and anything too large is 2^31.
pub(crate) fn delta_seconds(text: &[u8]) -> Option<Duration> {
    let digits = !text.is_empty() && text.iter().all(u8::is_ascii_digit);
    let push = |sum: u64, digit: &u8| (sum * 10 + u64::from(digit - b'0')).min(1 << 31);
    digits.then(|| Duration::from_secs(text.iter().fold(0, push)))
}

/// Parses any of the three date forms of RFC 9110 §5.6.7, in any letter case and with any day name.
pub(crate) fn date(value: &HeaderValue) -> Option<SystemTime> {
    let text = value.to_str().ok()?;
    httpdate::parse_http_date(text).ok().or_else(|| {
        // The parser wants the standard letter case, and the day name that the date really has.
        let (day, rest) = text.split_at(text.find([',', ' '])?);
        let rest =
            MONTHS.iter().fold(rest.to_uppercase(), |rest, month| rest.replace(&month.to_uppercase(), month));
        let with_day = |name: &&str| {
            httpdate::parse_http_date(&[if day.len() == 3 { &name[..3] } else { name }, &rest].concat()).ok()
        };
        DAYS.iter().find_map(with_day)
    })
}

pub(crate) fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let value = headers.get(header::RETRY_AFTER)?;
    delta_seconds(value.as_bytes()).or_else(|| date(value)?.duration_since(now).ok())
}

/// `Content-Type` without its parameters.
pub(crate) fn media_type(headers: &HeaderMap) -> &[u8] {
    headers.get(header::CONTENT_TYPE).map_or(b"", |value| cut(value.as_bytes(), b';').0)
}

/// Whether a `Range` value counts bytes, and not items or some other unit of the origin's own.
pub(crate) fn is_byte_range(range: &HeaderValue) -> bool {
    cut(range.as_bytes(), b'=').0.eq_ignore_ascii_case(b"bytes")
}

/// Whether an origin may take one header's name for the other. CGI, WSGI and PHP read `_` and `-` alike.
pub(crate) fn is_same_name(a: &[u8], b: &str) -> bool {
    let folded = |byte| if byte == b'_' { b'-' } else { byte };
    a.len() == b.len() && a.iter().zip(b.bytes()).all(|(&a, b)| folded(a) == folded(b))
}

/// Whether the header identifies one request. Origins echo these, so a stored value is another client's.
pub(crate) fn is_request_id(name: &str) -> bool {
    matches!(
        name,
        "x-request-id"
            | "request-id"
            | "x-client-request-id"
            | "x-ms-client-request-id"
            | "x-correlation-id"
            | "correlation-id"
            | "x-trace-id"
            | "x-amzn-trace-id"
            | "x-cloud-trace-context"
            | "traceparent"
            | "tracestate"
            | "b3"
            | "x-b3-traceid"
            | "x-b3-spanid"
            | "x-b3-parentspanid"
            | "sentry-trace"
    )
}

/// Whether a response is to be relayed as it comes and may never end. `X-Accel-Buffering: no` is how
/// applications say that to nginx.
pub(crate) fn is_event_stream(headers: &HeaderMap) -> bool {
    media_type(headers).eq_ignore_ascii_case(b"text/event-stream") || lists(headers, X_ACCEL_BUFFERING, "no")
}

/// Whether a body is a series of parts, which may come long after one another, as with GraphQL's `@defer`.
pub(crate) fn is_multipart(headers: &HeaderMap) -> bool {
    cut(media_type(headers), b'/').0.eq_ignore_ascii_case(b"multipart")
}

/// RFC 9110 §7.6.1, with the proxy authentication fields of RFC 9111 §3.1.
pub(crate) fn is_hop_by_hop(name: &str) -> bool {
    matches!(
        name,
        "connection"
            | "keep-alive"
            | "te"
            | "transfer-encoding"
            | "upgrade"
            | "proxy-connection"
            | "proxy-authenticate"
            | "proxy-authentication-info"
            | "proxy-authorization"
    )
}

/// Removes the fields that belong to one connection, and any others that are `unwanted`.
pub(crate) fn strip_hop_by_hop(headers: &mut HeaderMap, unwanted: impl Fn(&str) -> bool) {
    let mut doomed = smallvec::SmallVec::<[HeaderName; 4]>::new();
    for (name, value) in &*headers {
        if !is_hop_by_hop(name.as_str()) && !unwanted(name.as_str()) {
            continue;
        }
        doomed.push(name.clone());
        // Browsers send just `keep-alive`, which needs no parsing.
        if name == header::CONNECTION && value != "keep-alive" {
            let named = members(value.as_bytes()).filter(|token| !token.eq_ignore_ascii_case(b"keep-alive"));
            doomed.extend(named.filter_map(|token| HeaderName::from_bytes(token).ok()));
        } else if name == header::TRANSFER_ENCODING {
            // RFC 9112 §6.3: the chunks framed this message, so a `Content-Length` beside them is wrong.
            doomed.push(header::CONTENT_LENGTH);
        }
    }
    for name in doomed {
        headers.remove(name);
    }
}

/// Whether a browser is asking if it may send a request for another site's page.
pub(crate) fn is_preflight(request: &Parts) -> bool {
    request.method == Method::OPTIONS
        && request.headers.contains_key(header::ORIGIN)
        && request.headers.contains_key(header::ACCESS_CONTROL_REQUEST_METHOD)
}

/// Where the origin allows CORS, lets scripts read our three headers too.
pub(crate) fn expose_to_scripts(headers: &mut HeaderMap) {
    if headers.contains_key(header::ACCESS_CONTROL_ALLOW_ORIGIN)
        && !lists(headers, header::ACCESS_CONTROL_EXPOSE_HEADERS, "x-cache-ttl")
    {
        extend_list(
            headers,
            header::ACCESS_CONTROL_EXPOSE_HEADERS,
            HeaderValue::from_static("X-Cache-Ttl, Cache-Status, Age"),
        );
    }
}

/// Adds a member, leaving the field on one line: many readers look at only the first.
pub(crate) fn extend_list(headers: &mut HeaderMap, name: HeaderName, member: HeaderValue) {
    match headers.entry(name) {
        header::Entry::Vacant(field) => drop(field.insert(member)),
        header::Entry::Occupied(mut field) => {
            let lines: Vec<_> = field.iter().chain([&member]).map(HeaderValue::as_bytes).collect();
            field.insert(HeaderValue::from_bytes(&lines.join(&b", "[..])).unwrap_or(member));
        }
    }
}

/// What is wrong with a header that an operator typed. It is never quoted, since it may be a credential.
#[derive(Debug, thiserror::Error)]
pub(crate) enum HeaderError {
    #[error("write a header as `Name: value`")]
    NoColon,
    #[error("a header has a name with no spaces, and a value with no line breaks")]
    BadCharacter,
}

/// Parses a header that an operator typed.
pub(crate) fn header_pair(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), HeaderError> {
    let parsed = name.trim().parse().ok().zip(value.trim().parse().ok());
    parsed.ok_or(HeaderError::BadCharacter)
}

/// Parses `Name: value`, as curl takes a header.
pub(crate) fn header_line(line: &str) -> Result<(HeaderName, HeaderValue), HeaderError> {
    let (name, value) = line.split_once(':').ok_or(HeaderError::NoColon)?;
    header_pair(name, value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::headers;

    #[test]
    fn commas_inside_quotes_do_not_split() {
        let found: Vec<_> = members(br#"a, b="x,\",y" ,, c"#).collect();
        assert_eq!(found, [&b"a"[..], br#"b="x,\",y""#, b"c"]);
    }

    #[test]
    fn a_date_is_read_in_every_form_and_letter_case() {
        let read = |text| date(&HeaderValue::from_static(text));
        let plain = read("Thu, 18 Aug 2050 02:01:18 GMT").unwrap();
        for text in [
            "THU, 18 AUG 2050 02:01:18 gmt",
            "thu aug 18 02:01:18 2050",
            "Mon Aug 18 02:01:18 2050",
            "THURSDAY, 18-aug-50 02:01:18 GMT",
        ] {
            assert_eq!(read(text), Some(plain), "{text}");
        }
        assert_eq!(["0", "-1", "Thu, 18 Aug 2050 02:01:18 AEST"].map(read), [None; 3]);
    }

    #[test]
    fn fields_named_by_connection_go_with_it() {
        let mut fields = headers(&[("connection", "X-Hop, close"), ("x-hop", "1"), ("te", "x"), ("a", "1")]);
        strip_hop_by_hop(&mut fields, |_| false);
        assert_eq!(fields, headers(&[("a", "1")]));
    }
}
