//! Tags GraphQL responses by the entities in them, and works out which of those a mutation purges.
//!
//! An entity is an object with `__typename` and `id`. A query's response gets these tags:
//!
//! | tag | for | purged by a mutation whose response has |
//! |---|---|---|
//! | `Product:7` | that entity | that entity |
//! | `[Product]` | a list of products, or a product without its id | any product |
//! | `graphql:ROUTE:opaque` | an empty list, a root field with no entity, or an object with no type | anything |
//! | `graphql:ROUTE` | every response | errors, a root field with no entity, or an id with no type |

use serde_json::Value;

use super::operation::has_errors;
use crate::purge::tags::{Tags, TooManyTags, tag_text};

/// Adds the tags of a query's response. `json` is `None` for one that is not JSON, such as a 404.
pub(crate) fn tag_query(route: &str, json: Option<&Value>, tags: &mut Tags) -> Result<(), TooManyTags> {
    let survey = Survey::of(json, Lists::Seen, tags)?;
    if survey.has_empty_list || survey.has_field_without_entity || survey.has_data_without_type {
        tags.add(opaque_tag(route))?;
    }
    tags.add(route_tag(route))
}

/// The tags that a mutation purges. `json` is `None` if its response could not be read.
pub(crate) fn purged_by_mutation(route: &str, json: Option<&Value>) -> Tags {
    let named = || {
        let mut tags = Tags::default();
        let survey = Survey::of(json.filter(|json| !has_errors(json)), Lists::Assumed, &mut tags).ok()?;
        let names_all = !survey.has_field_without_entity && !survey.has_id_without_type;
        (names_all && tags.add(opaque_tag(route)).is_ok()).then_some(tags)
    };
    named().unwrap_or_else(|| Tags::one(route_tag(route)))
}

fn route_tag(route: &str) -> String {
    format!("graphql:{route}")
}

fn opaque_tag(route: &str) -> String {
    format!("graphql:{route}:opaque")
}

/// Which entities add the tag for lists of their type.
#[derive(Clone, Copy, PartialEq)]
enum Lists {
    /// Those that are in a list.
    Seen,
    /// All. A mutation may have added its entity to a list, removed it, or changed its place.
    Assumed,
}

#[expect(clippy::struct_excessive_bools, reason = "they are independent findings")]
struct Survey<'a> {
    tags: &'a mut Tags,
    lists: Lists,
    has_empty_list: bool,
    has_field_without_entity: bool,
    /// An object without `__typename` has a field that leads to no entity. Relay, for one, seldom asks for the type.
    has_data_without_type: bool,
    has_id_without_type: bool,
}

impl<'a> Survey<'a> {
    fn of(json: Option<&Value>, lists: Lists, tags: &'a mut Tags) -> Result<Self, TooManyTags> {
        let responses = match json {
            Some(Value::Array(batch)) if !batch.is_empty() => &batch[..],
            Some(response) => std::slice::from_ref(response),
            None => &[Value::Null],
        };
        let mut survey = Self {
            tags,
            lists,
            has_empty_list: false,
            has_field_without_entity: false,
            has_data_without_type: false,
            has_id_without_type: false,
        };
        for response in responses {
            let fields = response["data"].as_object().into_iter().flatten();
            let mut fields = fields.filter(|(name, _)| *name != "__typename").peekable();
            survey.has_field_without_entity |= fields.peek().is_none();
            for (_, value) in fields {
                survey.has_field_without_entity |= !survey.visit(value, false)?;
            }
        }
        Ok(survey)
    }

    /// Returns whether `value` holds an entity. `in_list` carries on through objects that are not
    /// entities, so that the nodes of a Relay connection count as a list.
    /// The recursion is bounded, since the JSON parser refuses more than 128 levels.
    fn visit(&mut self, value: &Value, in_list: bool) -> Result<bool, TooManyTags> {
        match value {
            Value::Array(members) => {
                self.has_empty_list |= members.is_empty();
                members.iter().try_fold(false, |found, member| Ok(self.visit(member, true)? || found))
            }
            Value::Object(fields) => {
                let (kind, id) = (value["__typename"].as_str(), tag_text(&value["id"]));
                let is_entity = kind.is_some() && id.is_some();
                if let (Some(kind), Some(id)) = (kind, &id) {
                    self.tags.add(format!("{kind}:{id}"))?;
                }
                let is_listed = match self.lists {
                    // With its id left out, it could be any entity of its type.
                    Lists::Seen => in_list || !is_entity,
                    // Payloads and edges have a type too, which unrelated lists may share.
                    Lists::Assumed => is_entity,
                };
                if let Some(kind) = kind.filter(|_| is_listed) {
                    self.tags.add(format!("[{kind}]"))?;
                }
                self.has_id_without_type |= kind.is_none() && id.is_some();
                let mut holds_entity = is_entity;
                for field in fields.values() {
                    let leads_to_entity = self.visit(field, in_list && !is_entity)?;
                    self.has_data_without_type |= kind.is_none() && !leads_to_entity;
                    holds_entity |= leads_to_entity;
                }
                Ok(holds_entity)
            }
            _ => Ok(false),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn entity(kind: &str, id: u8) -> Value {
        json!({ "__typename": kind, "id": id })
    }

    fn is_purged(query: &Value, mutation: &Value) -> bool {
        let mut tags = Tags::default();
        tag_query("/graphql", Some(&json!({ "data": query })), &mut tags).unwrap();
        purged_by_mutation("/graphql", Some(mutation)).names().iter().any(|tag| tags.names().contains(tag))
    }

    #[test]
    fn changing_a_product_purges_what_holds_it_or_could_come_to() {
        let edit = json!({ "data": { "__typename": "Mutation", "edit": { "product": entity("Product", 1), "problems": [] } } });
        for query in [
            json!({ "product": { "__typename": "Product", "id": "1" } }),
            json!({ "orders": [{ "__typename": "Order", "id": 1, "product": entity("Product", 1) }] }),
            json!({ "products": [entity("Product", 2)] }),
            json!({ "products": { "edges": [{ "node": entity("Product", 2) }] } }),
            json!({ "shop": { "__typename": "Shop", "id": 1, "best": { "__typename": "Product" } } }),
            json!({ "shop": { "__typename": "Shop", "id": 1, "products": [] } }),
            json!({ "shop": { "__typename": "Shop", "id": 1, "best": { "id": 1, "name": "soup" } } }),
            json!({ "shop": { "__typename": "Shop", "id": 1, "products": [{ "name": "soup" }] } }),
            json!({ "shop": entity("Shop", 1), "count": 2 }),
            json!({ "shop": entity("Shop", 1), "totals": { "products": 2 } }),
            json!({ "product": null }),
            json!(null),
        ] {
            assert!(is_purged(&query, &edit), "{query}");
        }
        for query in [
            json!({ "__typename": "Query", "product": entity("Product", 2) }),
            json!({ "shops": [entity("Shop", 1)] }),
            json!({ "shops": { "edges": [{ "node": entity("Shop", 1) }] } }),
            json!({ "orders": [{ "__typename": "Order", "id": 1, "product": entity("Product", 2) }] }),
        ] {
            assert!(!is_purged(&query, &edit), "{query}");
        }
    }

    #[test]
    fn a_mutation_that_does_not_say_what_it_changed_purges_the_route() {
        let edit = json!({ "data": { "edit": entity("Product", 1) } });
        for mutation in [
            json!({ "data": { "delete": true } }),
            json!({ "data": { "edit": entity("Product", 1), "delete": true } }),
            json!({ "data": { "edit": entity("Product", 1) }, "errors": [{ "message": "half done" }] }),
            json!({ "data": { "edit": { "product": entity("Product", 1), "shop": { "id": 1 } } } }),
            json!([edit, { "data": { "delete": true } }]),
            json!([]),
        ] {
            assert!(is_purged(&json!({ "shop": entity("Shop", 1) }), &mutation), "{mutation}");
        }
    }
}
