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

use std::borrow::Cow;

use super::batch::each_in_batch;
use super::operation::has_errors;
use crate::http::json::{Event, Json, Kind, Step};
use crate::purge::tags::{Tags, TooManyTags};

/// Adds the tags of a query's response. `json` is `None` for one that is not JSON, such as a 404.
pub(crate) fn tag_query(route: &str, json: Option<Json>, tags: &mut Tags) -> Result<(), TooManyTags> {
    let survey = Survey::of(json, Lists::Seen, tags)?;
    if survey.has_empty_list || survey.has_field_without_entity || survey.has_data_without_type {
        tags.add(opaque_tag(route))?;
    }
    tags.add(route_tag(route))
}

/// The tags that a mutation purges. `json` is `None` if its response could not be read.
pub(crate) fn purged_by_mutation(route: &str, json: Option<Json>) -> Tags {
    let named = || {
        let mut tags = Tags::default();
        let survey = Survey::of(json.filter(|&json| !has_errors(json)), Lists::Assumed, &mut tags).ok()?;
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
    fn of(json: Option<Json>, lists: Lists, tags: &'a mut Tags) -> Result<Self, TooManyTags> {
        let mut survey = Self {
            tags,
            lists,
            has_empty_list: false,
            has_field_without_entity: false,
            has_data_without_type: false,
            has_id_without_type: false,
        };
        let mut responses = json.into_iter().flat_map(each_in_batch).peekable();
        survey.has_field_without_entity = responses.peek().is_none();
        for response in responses {
            let data = response.get("data").filter(|data| data.kind() == Kind::Object);
            let fields = data.into_iter().flat_map(Json::members);
            let mut fields = fields.filter(|(name, _)| !name.is("__typename")).peekable();
            survey.has_field_without_entity |= fields.peek().is_none();
            for (_, value) in fields {
                survey.has_field_without_entity |= !survey.visit(value)?;
            }
        }
        Ok(survey)
    }

    /// Returns whether a root field's value holds an entity.
    ///
    /// An object may name its type last, so whether an entity is in a list is settled on the way out. Its
    /// type passes up through objects that are not entities, so that a Relay connection counts as a list.
    fn visit(&mut self, value: Json) -> Result<bool, TooManyTags> {
        let (mut walk, mut open, mut types) = (value.walk(), Vec::<Container>::new(), Vec::new());
        while let Some(event) = walk.next() {
            let (json, holds_entity) = match event {
                Event::Open => {
                    open.push(Container { first_type: types.len(), ..Container::default() });
                    continue;
                }
                Event::Scalar(json) => (json, false),
                Event::Close(json) => (json, self.close(json, &open.pop().unwrap_or_default(), &mut types)?),
            };
            let (Some(parent), Some(&step)) = (open.last_mut(), walk.path().last()) else {
                return Ok(holds_entity);
            };
            parent.holds_entity |= holds_entity;
            parent.has_member_without_entity |= !holds_entity;
            if let Step::Index(_) = step {
                types.drain(parent.first_type..).try_for_each(|kind| self.tags.add(format!("[{kind}]")))?;
            } else if step.is("__typename") {
                parent.kind = json.as_str();
            } else if step.is("id") {
                parent.id = json.as_id();
            }
        }
        Ok(false)
    }

    /// Adds the tags of an array or object that has ended, and returns whether it is or holds an entity.
    /// `types` has the types of the entities that may yet turn out to be in a list.
    fn close<'j>(
        &mut self,
        json: Json,
        found: &Container<'j>,
        types: &mut Vec<Cow<'j, str>>,
    ) -> Result<bool, TooManyTags> {
        match (json.kind(), &found.kind, &found.id) {
            (Kind::Array, ..) => {
                self.has_empty_list |= !found.holds_entity && !found.has_member_without_entity;
            }
            (_, Some(kind), Some(id)) => {
                self.tags.add(format!("{kind}:{id}"))?;
                types.truncate(found.first_type);
                match self.lists {
                    Lists::Seen => types.push(kind.clone()),
                    Lists::Assumed => self.tags.add(format!("[{kind}]"))?,
                }
                return Ok(true);
            }
            // With its id left out, it could be any entity of its type.
            (_, Some(kind), None) if self.lists == Lists::Seen => self.tags.add(format!("[{kind}]"))?,
            // A mutation's payloads and edges have a type too, which unrelated lists may share.
            (_, Some(_), None) => {}
            (_, None, id) => {
                self.has_id_without_type |= id.is_some();
                self.has_data_without_type |= found.has_member_without_entity;
            }
        }
        Ok(found.holds_entity)
    }
}

/// What has been found so far in an array or object.
#[derive(Default)]
struct Container<'a> {
    kind: Option<Cow<'a, str>>,
    id: Option<Cow<'a, str>>,
    holds_entity: bool,
    has_member_without_entity: bool,
    /// Where the types of the entities in it start, in the list of types.
    first_type: usize,
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn entity(kind: &str, id: u8) -> Value {
        json!({ "__typename": kind, "id": id })
    }

    fn is_purged(query: &Value, mutation: &Value) -> bool {
        let mut tags = Tags::default();
        let (query, mutation) = (json!({ "data": query }).to_string(), mutation.to_string());
        tag_query("/graphql", Json::parse(query.as_bytes()).ok(), &mut tags).unwrap();
        purged_by_mutation("/graphql", Json::parse(mutation.as_bytes()).ok())
            .names()
            .iter()
            .any(|tag| tags.names().contains(tag))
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
    fn an_entity_is_known_whatever_the_order_and_depth_of_its_fields() {
        let shop = r#"[{"best":{"id":"\ud83d","__typename":"Product"},"id":1,"__typename":"Shop"}]"#;
        let body = format!(r#"{{"data":{{"a":{}{shop}{}}}}}"#, "[".repeat(5000), "]".repeat(5000));
        let mut tags = Tags::default();
        tag_query("g", Json::parse(body.as_bytes()).ok(), &mut tags).unwrap();
        assert_eq!(tags.names(), ["Product:\u{fffd}", "Shop:1", "[Shop]", "graphql:g"]);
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
