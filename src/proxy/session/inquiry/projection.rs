//! Takes from the response to a lookup or a permission check only the claims that are in use.

use serde_json::{Map, Value, json};

use crate::http::json::{Json, Step};
use crate::policy::key::claims::{ClaimName, Claims};

/// In shadow mode, this many other fields are kept too, if they are this short, for `advise` to choose from.
const MOST_SAMPLED: usize = 32;
const LONGEST_SAMPLED: usize = 256;
/// Each waiting request holds its claims, and a tree can weigh a hundred times its text. So a heavier
/// claim becomes an object with just this field, which a key can use but a tag or a header cannot.
const HEAVIEST: usize = 128 << 10;
const HASHED: &str = "hash of a large claim";

pub(super) fn is_hashed(claim: &Value) -> bool {
    claim.get(HASHED).is_some()
}

fn tree_or_hash(claim: Json) -> Value {
    let tree = (claim.tree_weight() <= HEAVIEST).then(|| claim.to_tree()).flatten();
    tree.unwrap_or_else(|| json!({ HASHED: blake3::hash(claim.as_bytes()).to_string() }))
}

pub(in crate::proxy::session) struct Projection {
    /// None of them is inside another.
    names: Vec<ClaimName>,
    samples_others: bool,
}

impl Projection {
    pub(in crate::proxy::session) fn new(mut wanted: Vec<ClaimName>, samples_others: bool) -> Self {
        wanted.sort_by(|a, b| a.steps().cmp(b.steps()));
        wanted.dedup_by(|inner, outer| outer.covers(inner));
        Self { names: wanted, samples_others }
    }

    /// For a fingerprint, since a result that was stored for other names may lack these.
    pub(in crate::proxy::session) fn scope(&self) -> impl Iterator<Item = String> {
        self.names.iter().map(ClaimName::to_string).chain([self.samples_others.to_string()])
    }

    pub(super) fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    pub(super) fn is_complete(&self, claims: &Claims) -> bool {
        self.names.iter().all(|name| claims.has(name))
    }

    /// A body that is not JSON has no claims. A step into an array becomes a field named by its index.
    pub(super) fn of(&self, body: &[u8]) -> Value {
        let mut claims = Map::new();
        let Ok(json) = Json::parse(body) else { return claims.into() };
        for name in &self.names {
            if let Some(value) = json.pointer(name.steps()).map(tree_or_hash) {
                insert(&mut claims, name.steps(), value);
            }
        }
        if self.samples_others {
            let short = json.members().filter(|(_, value)| value.as_bytes().len() <= LONGEST_SAMPLED);
            for (step, value) in short.take(MOST_SAMPLED) {
                if let (Step::Name(name), Some(value)) = (step, value.to_tree()) {
                    claims.insert(name.decode().into(), value);
                }
            }
        }
        claims.into()
    }
}

fn insert(fields: &mut Map<String, Value>, steps: &[String], value: Value) {
    match steps {
        [] => {}
        [last] => drop(fields.insert(last.clone(), value)),
        [first, rest @ ..] => {
            if let Value::Object(inner) = fields.entry(first).or_insert_with(|| Map::new().into()) {
                insert(inner, rest, value);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_claims_are_kept_and_each_is_found_by_its_name() {
        let names = ["/org/id", "role", "/teams/1/id", "/role/0", "absent"].map(ClaimName::new);
        let body =
            json!({ "org": { "id": 7, "logo": "x" }, "role": ["a"], "teams": [{ "id": 1 }, { "id": 2 }] });

        let values = Projection::new(names.to_vec(), false).of(body.to_string().as_bytes());

        assert_eq!(values, json!({ "org": { "id": 7 }, "role": ["a"], "teams": { "1": { "id": 2 } } }));
        let claims = Claims { values, scheme: Box::default() };
        let found = names.each_ref().map(|name| claims.get(name).cloned().unwrap_or_default());
        assert_eq!(found, [json!(7), json!(["a"]), json!(2), json!("a"), Value::Null]);
    }
}
