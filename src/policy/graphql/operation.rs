//! Tells a GraphQL query, which may be cached, from everything else.

use http::request::Parts;
use http::{Method, Uri};

use super::batch::each_in_batch;
use super::names::FieldNames;
use super::persisted::{UrlWithText, has_hash_in_url};
use crate::http::fields::media_type;
use crate::http::json::{Json, Kind, Step};
use crate::policy::rules::Rules;

/// A batch with more operations, or with more bytes in their texts, is not parsed.
const LONGEST_BATCH: usize = 1000;
const MOST_TEXT_IN_BATCH: usize = 256 << 10;

/// Ordered by how much care it needs, so that a batch is the greatest of its members.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Operation {
    Query,
    /// A subscription, or text that no server would run.
    Other,
    /// A mutation, or something we cannot see into that may be one, such as a persisted operation.
    Mutation,
}

impl Operation {
    /// Whether a request with this operation may change the origin: by its method, or as a mutation.
    pub(crate) fn changes_origin(self, method: &Method, rules: &Rules) -> bool {
        rules.writes(method) || (self == Self::Mutation && rules.takes_as_graphql(method))
    }
}

/// What a GraphQL request says.
pub(crate) struct Reading {
    pub(crate) operation: Operation,
    /// `None` if any of its texts cannot be parsed. An operation that comes without a text has no known aliases.
    pub(crate) names: Option<FieldNames>,
}

/// The key and the field name of each field that a text asks for.
type Selected = Vec<(String, String)>;

#[derive(Default)]
struct Parameters {
    query: Option<String>,
    operation_name: Option<String>,
}

impl Reading {
    /// A request that cannot be read may be a mutation.
    pub(crate) const UNREADABLE: Self = Self { operation: Operation::Mutation, names: None };

    pub(crate) fn of(request: &Parts, body: &[u8]) -> Self {
        let uri = request.extensions.get().map_or(&request.uri, |UrlWithText(uri)| uri);
        let Some(calls) = calls_in(request, uri, body) else { return Self::UNREADABLE };
        if request.method != Method::POST && calls.iter().all(|call| call.text().is_none()) {
            // Servers run no mutation for a GET, so whatever the hash stands for changes nothing.
            let operation = if has_hash_in_url(uri) { Operation::Query } else { Operation::Other };
            return Self { operation, names: Some(FieldNames::default()) };
        }
        let (operations, selected): (Vec<_>, Vec<_>) = calls.iter().map(Parameters::parse).unzip();
        let selected = selected.into_iter().collect::<Option<Vec<_>>>();
        Self {
            operation: operations.into_iter().max().unwrap_or(Operation::Mutation),
            names: selected.map(|selected| selected.into_iter().flatten().collect()),
        }
    }
}

/// The one call in a request, or those of its batch. `None` if it is not certain what a server would run.
fn calls_in(request: &Parts, uri: &Uri, body: &[u8]) -> Option<Vec<Parameters>> {
    let mut in_url = Parameters::default();
    for (name, value) in url::form_urlencoded::parse(uri.query().unwrap_or("").as_bytes()) {
        let slot = match &*name {
            "query" => &mut in_url.query,
            "operationName" => &mut in_url.operation_name,
            _ => continue,
        };
        // Servers disagree on which of two they run.
        if slot.replace(value.into_owned()).is_some() || (request.method == Method::POST && name == "query") {
            return None;
        }
    }
    if request.method != Method::POST {
        return Some(vec![in_url]);
    }
    if media_type(&request.headers).eq_ignore_ascii_case(b"application/graphql") {
        return Some(vec![Parameters { query: Some(String::from_utf8(body.into()).ok()?), ..in_url }]);
    }
    Json::parse(body).ok().filter(|_| in_url.operation_name.is_none()).and_then(calls)
}

/// `None` if any of them cannot be read, or if they are a batch that is past its limits.
fn calls(request: Json) -> Option<Vec<Parameters>> {
    let calls: Vec<_> =
        each_in_batch(request).take(LONGEST_BATCH + 1).map(Parameters::read).collect::<Option<_>>()?;
    let text: usize = calls.iter().filter_map(Parameters::text).map(str::len).sum();
    (calls.len() == 1 || (calls.len() <= LONGEST_BATCH && text <= MOST_TEXT_IN_BATCH)).then_some(calls)
}

impl Parameters {
    /// `None` also for a field that is there twice or in other letter case, since servers disagree on those.
    fn read(call: Json) -> Option<Self> {
        let (mut query, mut operation_name) = (None, None);
        for (step, value) in call.members() {
            let Step::Name(name) = step else { return None };
            let name = name.decode();
            for (wanted, slot) in [("query", &mut query), ("operationName", &mut operation_name)] {
                if name.eq_ignore_ascii_case(wanted) {
                    let is_text = matches!(value.kind(), Kind::String | Kind::Null);
                    if name != wanted || !is_text || slot.replace(value).is_some() {
                        return None;
                    }
                }
            }
        }
        let text = |value: Option<Json>| value?.as_str().map(String::from);
        Some(Self { query: text(query), operation_name: text(operation_name) })
    }

    /// Some clients send an empty text beside the hash or id of a persisted operation.
    fn text(&self) -> Option<&str> {
        self.query.as_deref().filter(|text| !text.trim().is_empty())
    }

    /// Without the parser, a config with `graphql` is refused, so nothing gets here.
    #[cfg(not(feature = "graphql"))]
    #[expect(clippy::unused_self, reason = "it has the signature of the real one")]
    fn parse(&self) -> (Operation, Option<Selected>) {
        (Operation::Mutation, None)
    }

    #[cfg(feature = "graphql")]
    fn parse(&self) -> (Operation, Option<Selected>) {
        use apollo_parser::cst::{CstNode, Definition, Field};

        const DEEPEST: usize = 128;
        const MOST_TOKENS: usize = 50_000;

        let Some(text) = self.text() else { return (Operation::Mutation, Some(Vec::new())) };
        let tree = apollo_parser::Parser::new(text).recursion_limit(DEEPEST).token_limit(MOST_TOKENS).parse();
        if tree.errors().any(apollo_parser::Error::is_limit) {
            return (Operation::Mutation, None);
        }
        let wanted = self.operation_name.as_deref().filter(|name| !name.is_empty());
        let chosen = tree.document().definitions().filter_map(|definition| match definition {
            Definition::OperationDefinition(found) => Some(found),
            _ => None,
        });
        let chosen =
            chosen.filter(|found| wanted.is_none_or(|name| found.name().is_some_and(|n| n.text() == name)));
        let kinds = chosen.map(|found| match found.operation_type() {
            Some(kind) if kind.mutation_token().is_some() => Operation::Mutation,
            Some(kind) if kind.subscription_token().is_some() => Operation::Other,
            _ if tree.errors().len() > 0 => Operation::Other,
            _ => Operation::Query,
        });
        let key_and_name = |field: Field| {
            let name = field.name()?;
            let key = field.alias().map_or(Some(name.clone()), |alias| alias.name())?;
            Some((key.text().to_string(), name.text().to_string()))
        };
        let document = tree.document();
        let fields = document.syntax().descendants().filter_map(Field::cast);
        let selected = (tree.errors().len() == 0).then(|| fields.map(key_and_name).collect()).flatten();
        (kinds.max().unwrap_or(Operation::Other), selected)
    }
}

pub(crate) fn has_errors(answer: Json) -> bool {
    each_in_batch(answer).filter_map(|response| response.get("errors")).any(|errors| match errors.kind() {
        Kind::Null => false,
        Kind::Array => errors.members().next().is_some(),
        _ => true,
    })
}

/// A response has a `data` field, if only a null, just when execution has begun (GraphQL §7.1).
pub(crate) fn was_executed(answer: Json) -> bool {
    each_in_batch(answer).any(|response| response.get("data").is_some())
}

/// Whether a response has a result, if only a partial one. In a batch, each must have one.
pub(crate) fn has_data(answer: Json) -> bool {
    let has_result = |response: Json| response.get("data").is_some_and(|data| data.kind() != Kind::Null);
    each_in_batch(answer).map(has_result).min().unwrap_or(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn posted(body: &str) -> Operation {
        Reading::of(&http::Request::post("/graphql").body(()).unwrap().into_parts().0, body.as_bytes())
            .operation
    }

    #[test]
    fn the_operation_that_would_run_decides() {
        let both = "query A { mutation } mutation B { x }";
        assert_eq!(posted(&format!(r#"{{"query": "{both}", "operationName": "A"}}"#)), Operation::Query);
        assert_eq!(posted(&format!(r#"{{"query": "{both}", "operationName": "B"}}"#)), Operation::Mutation);
        assert_eq!(posted(r#"[{"query": "{ a }"}, {"query": "mutation { b }"}]"#), Operation::Mutation);
    }

    #[test]
    fn what_a_server_may_run_as_a_mutation_is_one() {
        for body in [
            r#"{"query": "", "extensions": {"persistedQuery": {"sha256Hash": "save"}}}"#,
            r#"{"query": "{ a }", "Query": "mutation { b }"}"#,
            r#"[{"query": "query A { a } mutation B { b }", "operationName": "A", "operationname": "B"}]"#,
        ] {
            assert_eq!(posted(body), Operation::Mutation, "{body}");
        }
    }

    #[test]
    fn a_batch_past_its_limits_counts_as_a_mutation() {
        let batch = |count, padding| {
            let call = format!(r#"{{"query": "{{a}}{}"}}"#, " ".repeat(padding));
            posted(&format!("[{}]", vec![call; count].join(",")))
        };
        let half = MOST_TEXT_IN_BATCH / 2 - "{a}".len();
        assert_eq!([batch(LONGEST_BATCH, 0), batch(2, half), batch(1, 4 * half)], [Operation::Query; 3]);
        assert_eq!([batch(LONGEST_BATCH + 1, 0), batch(2, half + 1)], [Operation::Mutation; 2]);
    }

    #[test]
    fn what_cannot_be_read_is_never_a_query() {
        let deep = format!(r#"{{"query": "{}"}}"#, "{a".repeat(100_000));
        for body in ["", "{}", r#"{"query": "{ a"}"#, r#"{"query": "{a}", "query": "mutation {b}"}"#, &deep] {
            assert_ne!(posted(body), Operation::Query);
        }
    }
}
