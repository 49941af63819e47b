//! The request headers that split a route's entries. Each that has many values is logged once,
//! unless it may be a credential, which must stay in the key even if every valid one gets the same response.

use std::collections::{HashMap, HashSet};

use http::{HeaderMap, HeaderName};

use super::field::{Field, hash};
use crate::policy::key::credential_names::suggests_credential;
use crate::policy::key::headers::KeyedHeaders;

/// A header is logged when it has had this many values.
const MANY_VALUES: usize = 50;
/// Clients choose the names of their headers, so only this many are counted.
const MOST_HEADERS: usize = 1024;

/// Of one request, only this many headers are recorded by name, and only names up to this long.
const MOST_NAMED: usize = 16;
const LONGEST_NAME: usize = 64;

/// The headers that are in a request's key unasked, less those in the origin's `vary`.
pub(crate) fn header_fields(keyed: &KeyedHeaders, vary: &[HeaderName], request: &HeaderMap) -> Box<[Field]> {
    let overrides = keyed.overrides().chunk_by(|a, b| a.0 == b.0).map(|lines| (&lines[0].0, hash(lines)));
    let lines_of = |name| request.get_all(name).iter().fold(hash(name), |before, line| hash((before, line)));
    let mut headers = overrides.chain(keyed.beyond(vary).map(|name| (name, lines_of(name))));
    let field = |(name, value): (&HeaderName, u64)| {
        // A `*` would be a pattern in `key.ignore_headers`.
        let name = Some(name.as_str()).filter(|name| {
            name.len() <= LONGEST_NAME && !name.bytes().any(|byte| matches!(byte, b'*' | b'$'))
        });
        Field { name: name.unwrap_or_default().into(), value }
    };
    let mut fields = Vec::with_capacity(keyed.names().count().min(MOST_NAMED));
    fields.extend(headers.by_ref().take(MOST_NAMED).map(field));
    let rest = headers.map(|(_, value)| value).reduce(|before, value| hash((before, value)));
    fields.extend(rest.map(|value| Field { name: Box::default(), value }));
    fields.into()
}

/// The hashes of each header's values, by the hash of its route and name.
#[derive(Default)]
pub(super) struct Splits(HashMap<u64, HashSet<u64>>);

impl Splits {
    pub(super) fn count(&mut self, route: &str, Field { name, value }: &Field) {
        let header = hash((route, name));
        if name.is_empty() || (self.0.len() >= MOST_HEADERS && !self.0.contains_key(&header)) {
            return;
        }
        let values = self.0.entry(header).or_default();
        if values.len() < MANY_VALUES
            && values.insert(*value)
            && values.len() == MANY_VALUES
            && !suggests_credential(name)
        {
            tracing::info!(
                route,
                header = &**name,
                "a request header has had {MANY_VALUES} values, each with entries of its own; if it never \
                 changes the response, list it in key.ignore_headers"
            );
        }
    }
}
