//! Makes the response that a client gets: from an entry, from the origin's, or for a failure.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, header};
use http_body::Body as _;

use crate::clock::{Moment, seconds_rounded_up};
use crate::http::body::Body;
use crate::http::coding::Coding;
use crate::http::fields::{X_CACHE_TTL, expose_to_scripts};
use crate::http::number::header_value;
use crate::policy::conditional::{Portion, portion};
use crate::policy::freshness::doubt::TrustLimit;
use crate::policy::outcome::{Failure, Outcome, Reason, Ttl};
use crate::policy::record::entry::Entry;
use crate::policy::rules::Rules;
use crate::purge::mirror::Mirror;

/// `Age`, `X-Cache-Ttl`, `Cache-Status` and `Content-Length`.
const ADDED_HEADERS: usize = 4;

/// A response for a client, with what became of its request.
pub(crate) struct Answer {
    pub(crate) response: Response<Body>,
    pub(crate) outcome: Outcome,
    /// How long the origin took to make the entry that was served, if one was.
    pub(crate) cost: Duration,
    /// The cache made the response itself, and none of its headers are the origin's.
    pub(crate) is_own_error: bool,
}

/// The part and form of an entry that a request asks for.
pub(super) struct Representation {
    portion: Portion,
    pub(super) coding: Option<Coding>,
    /// The client's own values for the request ids that the origin echoed into the entry.
    request_ids: Vec<(HeaderName, HeaderValue)>,
}

impl Representation {
    pub(super) fn of(request: &Parts, entry: &Entry) -> Self {
        let portion = portion(request, entry);
        // Ranges are cut from the uncompressed body.
        let may_compress =
            entry.compressed.is_some() && matches!(portion, Portion::Whole | Portion::NotModified);
        let own_id = |name: &HeaderName| Some((name.clone(), request.headers.get(name)?.clone()));
        Self {
            portion,
            coding: may_compress.then(|| Coding::wanted(&request.headers)).flatten(),
            request_ids: entry.headers.request_ids().filter_map(own_id).collect(),
        }
    }
}

impl Answer {
    /// The entry's headers are added to `headers`.
    pub(super) fn from_entry(
        entry: &Entry,
        representation: &Representation,
        outcome: Outcome,
        rules: &Rules,
        purges: &Mirror,
        now: Moment,
        mut headers: HeaderMap,
    ) -> Self {
        headers.reserve(entry.headers.len() + ADDED_HEADERS);
        for (name, value) in entry.headers.to_send() {
            headers.append(name, value);
        }
        if outcome.spared_the_origin() || outcome == Outcome::Revalidated {
            for name in entry.headers.request_ids() {
                headers.remove(name);
            }
            for (name, value) in &representation.request_ids {
                headers.insert(name, value.clone());
            }
        }
        let mut body = &entry.body;
        if let Some(coding) = representation.coding
            && let Some((compressed, etag)) = entry.form(coding)
        {
            body = compressed;
            headers.insert(header::CONTENT_ENCODING, coding.header());
            if let Some(etag) = etag {
                headers.insert(header::ETAG, etag.clone());
            }
        }
        let (status, body) = match &representation.portion {
            Portion::Whole => (entry.status, body.clone()),
            Portion::NotModified => without_content(StatusCode::NOT_MODIFIED, &mut headers),
            Portion::Ranges(ranges) => (StatusCode::PARTIAL_CONTENT, cut(body, ranges, &mut headers)),
            Portion::Unsatisfiable => {
                insert(&mut headers, header::CONTENT_RANGE, format!("bytes */{}", body.len()));
                without_content(StatusCode::RANGE_NOT_SATISFIABLE, &mut headers)
            }
        };
        headers.append(header::AGE, header_value(entry.age(now).as_secs()));
        headers.append(X_CACHE_TTL, outcome.ttl(entry.time_left(rules, now)).header());
        let cache_status = match (outcome, entry.present_limit(rules, purges)) {
            (_, Some(limit)) => status_with_ttl(outcome, limit.until, Some(limit), now),
            (Outcome::Stale(_), None) => status_with_ttl(outcome, entry.fresh_until(rules), None, now),
            _ => outcome.cache_status(),
        };
        headers.append(header::CACHE_STATUS, cache_status);

        let mut response = Response::new(Body::Whole(body));
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        Self { response, outcome, cost: entry.cost, is_own_error: false }
    }

    pub(crate) fn relayed(mut response: Response<Body>, outcome: Outcome) -> Self {
        let headers = response.headers_mut();
        expose_to_scripts(headers);
        headers.insert(X_CACHE_TTL, Ttl::None.header());
        headers.append(header::CACHE_STATUS, outcome.cache_status());
        Self { response, outcome, cost: Duration::ZERO, is_own_error: false }
    }

    /// A response that the proxy makes by itself.
    pub(crate) fn json(status: StatusCode, body: &serde_json::Value, reason: Reason) -> Self {
        let mut response = Response::new(Body::Whole(format!("{body}\n").into()));
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        Self { is_own_error: true, ..Self::relayed(response, Outcome::Uncached(reason)) }
    }

    /// The one place where a failure becomes a response.
    pub(crate) fn failed(failure: &Failure) -> Self {
        let error = failure.status.canonical_reason().unwrap_or("Error");
        let body = serde_json::json!({ "error": error, "reason": failure.reason.name() });
        let mut answer = Self::json(failure.status, &body, failure.reason);
        let headers = answer.response.headers_mut();
        if let Some(wait) = failure.retry_after {
            headers.insert(header::RETRY_AFTER, seconds_rounded_up(wait).max(1).into());
        }
        if failure.reason == Reason::NoSession {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        answer
    }

    /// Drops the body for a HEAD, which hyper does not do on HTTP/2.
    pub(crate) fn for_method(mut self, method: &Method) -> Self {
        if method == Method::HEAD {
            let body = std::mem::replace(self.response.body_mut(), Body::empty());
            if let Some(length) = body.size_hint().exact().filter(|&length| length > 0) {
                self.response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
            }
        }
        self
    }
}

/// The `Cache-Status` of an entry that is stale, or has a limit. By RFC 9211 §2.4, a negative `ttl` says stale.
fn status_with_ttl(
    outcome: Outcome,
    fresh_until: Moment,
    limit: Option<TrustLimit>,
    now: Moment,
) -> HeaderValue {
    let ttl = match outcome {
        Outcome::Stale(_) => format!("; ttl=-{}", seconds_rounded_up(now.since(fresh_until)).max(1)),
        _ => format!("; ttl={}", seconds_rounded_up(fresh_until.since(now))),
    };
    let doubt = limit.map(|limit| format!("; doubt={}", limit.doubt.name())).unwrap_or_default();
    let status = outcome.cache_status();
    HeaderValue::from_bytes(&[status.as_bytes(), ttl.as_bytes(), doubt.as_bytes()].concat()).unwrap_or(status)
}

fn insert(headers: &mut HeaderMap, name: HeaderName, value: String) {
    headers.extend(HeaderValue::try_from(value).ok().map(|value| (name, value)));
}

fn without_content(status: StatusCode, headers: &mut HeaderMap) -> (StatusCode, Bytes) {
    for name in [header::CONTENT_TYPE, header::CONTENT_ENCODING, header::CONTENT_LANGUAGE] {
        headers.remove(name);
    }
    (status, Bytes::new())
}

/// The body of a 206, with its `Content-Range` or multipart framing (RFC 9110 §15.3.7).
fn cut(body: &Bytes, ranges: &[RangeInclusive<usize>], headers: &mut HeaderMap) -> Bytes {
    let span =
        |range: &RangeInclusive<usize>| format!("bytes {}-{}/{}", range.start(), range.end(), body.len());
    if let [range] = ranges {
        insert(headers, header::CONTENT_RANGE, span(range));
        return body.slice(range.clone());
    }
    let boundary = format!("{:032x}", rand::random::<u128>());
    let media = headers
        .get(header::CONTENT_TYPE)
        .map(|media| [b"Content-Type: ", media.as_bytes(), b"\r\n"].concat());
    let mut parts = Vec::new();
    for range in ranges {
        parts.extend(format!("--{boundary}\r\n").bytes().chain(media.iter().flatten().copied()));
        parts.extend(format!("Content-Range: {}\r\n\r\n", span(range)).bytes());
        parts.extend_from_slice(&body[range.clone()]);
        parts.extend(b"\r\n");
    }
    parts.extend(format!("--{boundary}--\r\n").bytes());
    insert(headers, header::CONTENT_TYPE, format!("multipart/byteranges; boundary={boundary}"));
    parts.into()
}
