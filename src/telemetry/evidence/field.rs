//! A name with the hash of its value: how the recording holds query parameters, claims and JSON fields.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash};
use std::sync::LazyLock;

use foldhash::quality::RandomState;
use serde_json::Value;

use crate::http::json::{Json, Step};

const LONGEST_NAME: usize = 64;
const MOST_PARAMETERS: usize = 16;
const MOST_CLAIMS: usize = 12;
const MOST_JSON_FIELDS: usize = 40;
const DEEPEST_JSON_FIELD: usize = 4;
/// What the allocator spends on a small allocation besides its bytes.
pub(super) const ALLOCATION: usize = 16;

/// The registered claims that describe a token and not its user.
const TOKEN_CLAIMS: [&str; 9] = ["exp", "iat", "nbf", "jti", "iss", "aud", "sid", "nonce", "auth_time"];

/// Keyed anew in each process, so that a hash cannot be looked up in a table of likely values.
pub(crate) fn hash(value: impl Hash) -> u64 {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    KEY.hash_one(value)
}

#[derive(Clone, Debug, Hash)]
pub(crate) struct Field {
    /// Empty for whatever has no name that is safe to show. That is hashed with the value instead.
    pub(crate) name: Box<str>,
    pub(crate) value: u64,
}

impl Field {
    /// A query's parameters, in order.
    pub(crate) fn of_query(query: Option<&str>) -> Box<[Self]> {
        let Some(query) = query else { return Box::default() };
        let most = query.bytes().filter(|&byte| byte == b'&').count().min(MOST_PARAMETERS) + 1;
        let mut fields = Vec::with_capacity(most);
        for (index, pair) in query.splitn(most, '&').enumerate().filter(|(_, pair)| !pair.is_empty()) {
            // A parameter without `=` may be a token, and the last piece of a long query is many parameters.
            let name = pair.bytes().position(|byte| byte == b'=').map(|end| &pair[..end]);
            let name = name.filter(|name| index < MOST_PARAMETERS && is_plain(name, "[]%"));
            fields.push(Self { name: name.unwrap_or_default().into(), value: hash(pair) });
        }
        fields.into()
    }

    /// The top-level claims that users could have in common.
    pub(crate) fn of_claims(claims: &Value) -> Box<[Self]> {
        let field =
            |(name, value): (&String, &Value)| Self { name: name[..].into(), value: hash(value.to_string()) };
        user_claims(claims).map(field).collect()
    }

    /// The fields of a JSON body, each named by its pointer. The members of an array share one, with
    /// a `*`. Between them they cover the whole body. A body that is not JSON has none.
    pub(super) fn of_json(body: &[u8]) -> Box<[Self]> {
        let mut fields = JsonFields::default();
        if let Ok(json) = Json::parse(body) {
            fields.visit(json, &mut String::new(), 0, 0);
        }
        fields.0.into_iter().flatten().map(|(name, value)| Self { name, value }).collect()
    }

    /// Roughly the bytes that some fields keep allocated.
    pub(super) fn weigh(fields: &[Self]) -> usize {
        fields.iter().map(|field| size_of::<Self>() + ALLOCATION + field.name.len()).sum()
    }
}

/// The hash of each pointer's values, by the pointer's depth. The empty pointer has all that no other has.
#[derive(Default)]
struct JsonFields([BTreeMap<Box<str>, u64>; DEEPEST_JSON_FIELD + 1]);

impl JsonFields {
    /// `place` is a hash of the steps to `json`, with the indexes that `pointer` leaves out.
    fn visit(&mut self, json: Json, pointer: &mut String, depth: usize, place: u64) {
        let has_name = |(step, _)| match step {
            Step::Name(name) => is_field_name(&name.decode()),
            Step::Index(_) => true,
        };
        if depth == DEEPEST_JSON_FIELD || !json.is_container() || !json.members().all(has_name) {
            self.add(pointer, depth, hash((place, json.as_bytes())));
            return;
        }
        self.add("", 0, hash((place, &json.as_bytes()[..1])));
        let length = pointer.len();
        for (step, member) in json.members() {
            let (name, index) = match step {
                Step::Name(name) => (name.decode(), 0),
                Step::Index(index) => ("*".into(), index),
            };
            pointer.extend(["/", &name]);
            self.visit(member, pointer, depth + 1, hash((place, &name, index)));
            pointer.truncate(length);
        }
    }

    /// Hashes are added up, so that the order of an object's fields does not count.
    fn add(&mut self, pointer: &str, depth: usize, value: u64) {
        if let Some(sum) = self.0[depth].get_mut(pointer) {
            *sum = sum.wrapping_add(value);
            return;
        }
        self.0[depth].insert(pointer.into(), value);
        // The fields near the top are the ones that keep their names.
        if self.0.iter().map(BTreeMap::len).sum::<usize>() > MOST_JSON_FIELDS
            && let Some((_, unnamed)) = self.0.iter_mut().rev().find_map(BTreeMap::pop_last)
        {
            self.add("", 0, unnamed);
        }
    }
}

/// The top-level claims that describe a user, as opposed to a token.
pub(super) fn user_claims(claims: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let is_of_user = |(name, value): &(&String, &Value)| {
        is_plain(name, ":/")
            && !name.starts_with('/')
            && !TOKEN_CLAIMS.contains(&name.as_str())
            && !value.is_null()
    };
    claims.as_object().into_iter().flatten().filter(is_of_user).take(MOST_CLAIMS)
}

/// Whether the key of a JSON object looks like the name of a field, such as `@odata.etag`. Other keys are taken
/// for values, as those of a map by id or by email address are, and are never recorded or shown.
pub(super) fn is_field_name(key: &str) -> bool {
    is_plain(key.strip_prefix('@').unwrap_or(key), "")
        && (key.starts_with('@') || !key.contains('.'))
        && !key.starts_with(|c: char| c.is_ascii_digit())
        && key.bytes().filter(u8::is_ascii_digit).count() <= 3
}

/// Whether a name that a client or an origin chose can go into a terminal or a config file as it is.
pub(super) fn is_plain(name: &str, also_allowed: &str) -> bool {
    (1..=LONGEST_NAME).contains(&name.len())
        && name.bytes().all(|byte| {
            byte.is_ascii_alphanumeric() || b"_-.".contains(&byte) || also_allowed.as_bytes().contains(&byte)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(fields: &[Field]) -> Vec<&str> {
        fields.iter().map(|field| &*field.name).collect()
    }

    #[test]
    fn a_parameter_that_may_be_a_secret_or_markup_has_no_name() {
        assert_eq!(names(&Field::of_query(Some("page=2&hunter2&${A}=1&&f[a]="))), ["page", "", "", "f[a]"]);
    }

    #[test]
    fn the_members_of_an_array_share_a_pointer_and_keep_their_places() {
        let fields = |body: &str| Field::of_json(body.as_bytes());
        assert_eq!(names(&fields(r#"{"at":1,"rows":[{"n":1},{"n":2}]}"#)), ["", "/at", "/rows/*/n"]);
        assert_ne!(hash(fields(r#"[{"n":1},{"m":1}]"#)), hash(fields(r#"[{"m":1},{"n":1}]"#)));
    }
}
