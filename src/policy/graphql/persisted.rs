//! Apollo's automatic persisted queries, in which the SHA-256 of a query's text stands for the text.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use http::{Method, Uri};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::batch::each_in_batch;
use crate::http::json::{Json, Kind};

/// A longer text is never learned, so its clients send it each time.
pub(crate) const LONGEST_TEXT: usize = 128 << 10;
/// Each bare hash in a batch may take a call to Redis.
const LONGEST_BATCH: usize = 64;
/// An operation has four fields or so. One with more than this is not taken apart.
const MOST_FIELDS: usize = 64;
/// For all of a batch's texts together, so that a small request of bare hashes cannot grow to many megabytes.
const MOST_TEXT: usize = 256 << 10;
/// Servers refuse much longer URLs, so a GET that would grow past this goes on with its hash alone.
const LONGEST_URL: usize = 8000;

/// What a request gives as its `sha256Hash`, in lower case.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct QueryHash(String);

/// A request extension for a GET that has only a hash: its URL with the text added, which the origin is sent.
/// The key is made from the client's URL, so that a hit needs no look at the hash.
#[derive(Clone)]
pub(crate) struct UrlWithText(pub(crate) Uri);

/// A request in which at least one operation has a hash.
pub(crate) struct PersistedRequest {
    operations: Vec<PersistedOperation>,
    shape: Shape,
}

#[derive(PartialEq)]
enum Shape {
    Url,
    Object,
    Batch,
}

struct PersistedOperation {
    hash: Option<QueryHash>,
    text: Option<Arc<str>>,
    /// Every field of a body's object, as it was written, so that no number in `variables` is rounded.
    fields: Fields,
}

type Fields = BTreeMap<String, Vec<u8>>;

impl QueryHash {
    pub(crate) fn of(text: &str) -> Self {
        let mut hex = String::new();
        for byte in digest(&SHA256, text.as_bytes()).as_ref() {
            let _ = write!(hex, "{byte:02x}");
        }
        Self(hex)
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    /// The hash in the JSON of a request's `extensions`.
    fn in_extensions(json: &[u8]) -> Option<Self> {
        let hex = sha256_field(json)?;
        // It becomes part of a key in Redis. Anything else is some other scheme's id, for the origin to read.
        let is_sha256 = hex.len() == 64 && hex.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_sha256.then(|| Self(hex.to_ascii_lowercase()))
    }
}

impl PersistedRequest {
    pub(crate) fn read(method: &Method, uri: &Uri, body: &[u8]) -> Option<Self> {
        let (shape, operations) = if method == Method::POST {
            let json =
                Json::parse(body).ok().filter(|&json| each_in_batch(json).nth(LONGEST_BATCH).is_none())?;
            let shape = if json.kind() == Kind::Array { Shape::Batch } else { Shape::Object };
            (shape, each_in_batch(json).map(PersistedOperation::in_body).collect::<Option<_>>()?)
        } else {
            (Shape::Url, vec![PersistedOperation::in_url(uri)])
        };
        operations.iter().any(|operation| operation.hash.is_some()).then_some(Self { operations, shape })
    }

    /// The texts that came with their true hash. Believing a false one would let a client choose what
    /// other clients' requests run.
    pub(crate) fn offered(&self) -> Vec<(QueryHash, Arc<str>)> {
        let both =
            self.operations.iter().filter_map(|operation| operation.hash.clone().zip(operation.text.clone()));
        both.filter(|(hash, text)| text.len() <= LONGEST_TEXT && *hash == QueryHash::of(text)).collect()
    }

    /// The hashes that came without a text.
    pub(crate) fn missing(&self) -> Vec<QueryHash> {
        let bare = self.operations.iter().filter(|operation| operation.text.is_none());
        bare.filter_map(|operation| operation.hash.clone()).collect()
    }

    pub(crate) fn supply(&mut self, hash: &QueryHash, text: &Arc<str>) {
        for operation in self.operations.iter_mut().filter(|operation| operation.hash.as_ref() == Some(hash))
        {
            operation.text.get_or_insert_with(|| text.clone());
        }
    }

    /// For a GET: `uri` with the text in it, unless it has that already or would grow too long.
    pub(crate) fn url_with_text(&self, uri: &Uri) -> Option<UrlWithText> {
        if self.shape != Shape::Url || parameter(uri, "query").is_some() {
            return None;
        }
        let text = self.operations[0].text.as_deref()?;
        let escaped: String = url::form_urlencoded::byte_serialize(text.as_bytes()).collect();
        Some(format!("{uri}&query={escaped}"))
            .filter(|url| url.len() <= LONGEST_URL)?
            .parse()
            .ok()
            .map(UrlWithText)
    }

    /// For a POST: its body with the texts in it. The fields come out in one order, so a hash alone and
    /// the same hash with its text have the same key.
    pub(crate) fn body_with_texts(mut self) -> Option<Vec<u8>> {
        let texts = self.operations.iter().filter_map(|operation| operation.text.as_deref());
        if self.shape == Shape::Url || texts.map(str::len).sum::<usize>() > MOST_TEXT {
            return None;
        }
        for operation in &mut self.operations {
            if let Some(text) = &operation.text {
                operation.fields.insert("query".into(), serde_json::to_vec(text).ok()?);
            }
        }
        let objects = self.operations.iter().map(|operation| object_of(&operation.fields));
        let objects = objects.collect::<Vec<_>>().join(&b',');
        Some(if self.shape == Shape::Batch { [b"[", &objects[..], b"]"].concat() } else { objects })
    }

    /// The response that makes a client send its texts. None of a batch has run, so each member gets it.
    pub(crate) fn not_found(&self) -> Value {
        let error = json!({ "message": "PersistedQueryNotFound", "extensions": { "code": "PERSISTED_QUERY_NOT_FOUND" } });
        let response = json!({ "errors": [error] });
        if self.shape == Shape::Batch { json!(vec![response; self.operations.len()]) } else { response }
    }
}

impl PersistedOperation {
    fn in_url(uri: &Uri) -> Self {
        Self {
            hash: parameter(uri, "extensions").and_then(|json| QueryHash::in_extensions(json.as_bytes())),
            text: parameter(uri, "query").map(Arc::from),
            fields: Fields::new(),
        }
    }

    fn in_body(object: Json) -> Option<Self> {
        if object.kind() != Kind::Object || object.members().nth(MOST_FIELDS).is_some() {
            return None;
        }
        let fields: Fields =
            object.members().map(|(name, value)| (name.to_string(), value.as_bytes().into())).collect();
        // The text is written out again, so one that is not valid Unicode is refused and not repaired.
        let text: Option<Arc<str>> =
            fields.get("query").map_or(Ok(None), |json| serde_json::from_slice(json)).ok()?;
        let hash = fields.get("extensions").and_then(|json| QueryHash::in_extensions(json));
        Some(Self { hash, text: text.filter(|text| !text.is_empty()), fields })
    }
}

/// Whether a URL names a persisted query. Any `sha256Hash` counts, since some clients put an id of their own there.
pub(super) fn has_hash_in_url(uri: &Uri) -> bool {
    parameter(uri, "extensions").and_then(|json| sha256_field(json.as_bytes())).is_some()
}

fn sha256_field(extensions: &[u8]) -> Option<String> {
    Some(Json::parse(extensions).ok()?.get("persistedQuery")?.get("sha256Hash")?.as_str()?.into())
}

fn object_of(fields: &Fields) -> Vec<u8> {
    let field =
        |(name, value): (&String, &Vec<u8>)| [json!(name).to_string().as_bytes(), b":", &value[..]].concat();
    [b"{", &fields.iter().map(field).collect::<Vec<_>>().join(&b',')[..], b"}"].concat()
}

fn parameter(uri: &Uri, wanted: &str) -> Option<String> {
    let mut pairs = url::form_urlencoded::parse(uri.query()?.as_bytes());
    pairs.find(|(name, _)| name == wanted).map(|(_, value)| value.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn extensions(text: &str) -> String {
        format!(r#"{{"persistedQuery":{{"version":1,"sha256Hash":"{}"}}}}"#, QueryHash::of(text).as_str())
    }

    fn post(body: &str) -> Option<PersistedRequest> {
        PersistedRequest::read(&Method::POST, &Uri::from_static("/graphql"), body.as_bytes())
    }

    fn completed(body: &str, text: &str) -> Option<String> {
        let mut request = post(body)?;
        request.supply(&QueryHash::of(text), &text.into());
        Some(String::from_utf8(request.body_with_texts()?).unwrap())
    }

    #[test]
    fn the_hash_is_the_one_that_apollo_sends() {
        let hash = "ecf4edb46db40b5132295c0291d62fb65d6759a9eedfa4d5d612dd5ec54a6b38";
        assert_eq!(QueryHash::of("{__typename}").as_str(), hash);
    }

    #[test]
    fn a_text_is_offered_only_with_its_own_hash() {
        let offers = |text: &str| {
            let body = format!(r#"{{"query": "{text}", "extensions": {}}}"#, extensions("{ a }"));
            post(&body).unwrap().offered().len()
        };
        assert_eq!(["{ a }", "{ b }"].map(offers), [1, 0]);
    }

    #[test]
    fn a_hash_alone_becomes_the_same_request_as_the_hash_with_its_text() {
        let rest = format!(r#""variables":{{"n":1.10e400,"m":NaN}},"extensions":{}"#, extensions("{ a }"));
        let bodies = [format!("{{{rest}}}"), format!(r#"{{ "query": "{{ \u0061 }}", {rest} }}"#)]
            .map(|body| completed(&body, "{ a }").unwrap());
        assert_eq!(bodies[0], bodies[1]);
        assert!(bodies[0].contains(r#""query":"{ a }","variables":{"n":1.10e400,"m":NaN}"#));
    }

    #[test]
    fn a_batch_past_the_limits_is_left_as_it_is() {
        let is_completed = |count, text: &str| {
            let member = format!(r#"{{"extensions":{}}}"#, extensions(text));
            completed(&format!("[{}]", vec![member; count].join(",")), text).is_some()
        };
        let long = " ".repeat(LONGEST_TEXT);
        assert!(is_completed(LONGEST_BATCH, "{ a }") && !is_completed(LONGEST_BATCH + 1, "{ a }"));
        assert!(is_completed(2, &long) && !is_completed(3, &long));
    }
}
