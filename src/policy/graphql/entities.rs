//! Tags GraphQL responses by the entities in them, and works out which of those a mutation purges.
//!
//! An entity is an object with the fields `__typename` and `id`, under any aliases. A query's response gets these tags:
//!
//! | tag | for | purged by a mutation whose response has |
//! |---|---|---|
//! | `Product:7` | that entity | that entity, or a product without its id |
//! | `[Product]` | a list of products, or a product without its id | any product |
//! | `graphql:ROUTE:opaque` | an empty list, a root field with no entity, or an object with no type | anything |
//! | `graphql:ROUTE` | every response | anything that is not understood |

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::batch::each_in_batch;
use super::names::FieldNames;
use super::objects::{Findings, Node, fold, root_fields};
use super::operation::has_errors;
use crate::http::json::{Json, Step};
use crate::purge::marker::Marker;
use crate::purge::tags::{Tags, TooManyTags};

/// How the types of mutations' results are usually named. The `id` in one is that of some other object.
const PAYLOAD_SUFFIXES: [&str; 6] = ["payload", "result", "response", "output", "success", "mutation"];
const DELETING_VERBS: [&str; 6] = ["deleted", "delete", "removed", "remove", "destroyed", "destroy"];

/// Adds the tags of a query's response. `json` is `None` for a note, which has no response.
pub(crate) fn tag_query(
    route: &str,
    json: Option<Json>,
    names: &FieldNames,
    tags: &mut Tags,
) -> Result<(), TooManyTags> {
    let mut is_opaque = json.is_none();
    for (_, value) in json.into_iter().flat_map(|json| root_fields(json, names)) {
        let shown = fold(value, names, |node, inside| show(node, inside, tags))?;
        is_opaque |= shown.is_opaque || !shown.has_entity;
    }
    if is_opaque {
        tags.add(opaque_tag(route))?;
    }
    tags.add(route_tag(route))
}

/// What a part of a query's response shows.
#[derive(Default)]
struct Shown<'a> {
    has_entity: bool,
    /// It has something of an unknown type.
    is_opaque: bool,
    /// The types of its outermost entities, unless they are known to be in a list already.
    unlisted: BTreeSet<Cow<'a, str>>,
}

impl Findings for Shown<'_> {
    fn merge(&mut self, other: Self) {
        self.has_entity |= other.has_entity;
        self.is_opaque |= other.is_opaque;
        self.unlisted.extend(other.unlisted);
    }
}

fn show<'a>(node: Node<'a>, mut shown: Shown<'a>, tags: &mut Tags) -> Result<Shown<'a>, TooManyTags> {
    match (node.typename, node.id) {
        _ if node.is_list => shown.is_opaque |= node.members == 0,
        (Some(typename), Some(id)) => {
            tags.add(format!("{typename}:{id}"))?;
            (shown.has_entity, shown.unlisted) = (true, [typename].into());
        }
        // With its id left out, it could be any entity of its type.
        (Some(typename), None) => tags.add(list_tag(&typename))?,
        (None, _) => shown.is_opaque = true,
    }
    // This reaches through objects that are not entities, so the nodes of a Relay connection count as a list.
    if let Some(Step::Index(_)) = node.step {
        std::mem::take(&mut shown.unlisted).iter().try_for_each(|typename| tags.add(list_tag(typename)))?;
    }
    Ok(shown)
}

/// What a mutation purges. `json` is `None` if its response could not be read, and `names` if its request could not.
pub(crate) fn purged_by_mutation(route: &str, json: Option<Json>, names: Option<&FieldNames>) -> Vec<Marker> {
    let understood = json.filter(|&json| !has_errors(json)).zip(names);
    let changes = understood.and_then(|(json, names)| Changes::of(route, json, names).ok());
    let Changes { tags, families } =
        changes.unwrap_or_else(|| Changes { tags: Tags::one(route_tag(route)), families: Tags::default() });
    tags.hashes().map(Marker::from).chain(families.family_markers()).collect()
}

/// Whether an error has a `path`, and so arose while a field ran, even if the response leaves `data` out.
pub(crate) fn has_field_error(json: Json) -> bool {
    let errors = each_in_batch(json).filter_map(|response| response.get("errors")).flat_map(Json::members);
    errors.filter_map(|(_, error)| error.get("path")).any(|path| path.members().next().is_some())
}

struct Changes {
    tags: Tags,
    /// The starts of the tags that are all to be purged, such as `Product:`.
    families: Tags,
}

/// A mutation's response does not say which objects have changed.
struct NotUnderstood;

impl From<TooManyTags> for NotUnderstood {
    fn from(_: TooManyTags) -> Self {
        Self
    }
}

/// What a part of a mutation's response returns.
#[derive(Default)]
struct Returned {
    /// The [`folded`] types of its entities.
    types: BTreeSet<String>,
    /// Outside every entity, it has a sign of an object that is not returned: a string or a number, which
    /// may be that object's id, or a field that deletes.
    has_loose_end: bool,
}

impl Findings for Returned {
    fn merge(&mut self, other: Self) {
        self.types.extend(other.types);
        self.has_loose_end |= other.has_loose_end;
    }
}

impl Changes {
    fn of(route: &str, json: Json, names: &FieldNames) -> Result<Self, NotUnderstood> {
        let mut changes = Self { tags: Tags::one(opaque_tag(route)), families: Tags::default() };
        for (field, value) in root_fields(json, names) {
            let root = field.ok_or(NotUnderstood)?;
            let returned = fold(value, names, |node, inside| {
                let step = node.step;
                let mut returned = changes.add(step.is_none().then_some(root.as_str()), node, inside)?;
                returned.has_loose_end |= match step {
                    None => hides_deletion(&root, &returned.types),
                    Some(Step::Name(key)) => {
                        names.field(&key.decode()).is_none_or(|field| hides_deletion(field, &returned.types))
                    }
                    Some(Step::Index(_)) => false,
                };
                Ok::<_, NotUnderstood>(returned)
            })?;
            if returned.types.is_empty() || returned.has_loose_end {
                return Err(NotUnderstood);
            }
        }
        Ok(changes)
    }

    /// `root` is the name of the root field, if `node` is the value of one.
    fn add(
        &mut self,
        root: Option<&str>,
        node: Node,
        mut returned: Returned,
    ) -> Result<Returned, NotUnderstood> {
        returned.has_loose_end |= node.has_value;
        if node.is_list {
            return Ok(returned);
        }
        let typename = node.typename.ok_or(NotUnderstood)?;
        // The mutation may have added the object to a list, removed it, or changed its place.
        self.tags.add(list_tag(&typename))?;
        let kind = folded(&typename);
        let is_payload = PAYLOAD_SUFFIXES.iter().any(|suffix| kind.ends_with(suffix))
            || root.is_some_and(|field| is_named_after(&kind, field));
        match node.id.filter(|_| !is_payload) {
            Some(id) => {
                self.tags.add(format!("{typename}:{id}"))?;
                returned.types.insert(kind);
                returned.has_loose_end = false;
            }
            None => self.families.add(format!("{typename}:"))?,
        }
        Ok(returned)
    }
}

/// Whether a [`folded`] type is named after a mutation, as `ArchiveReview` and `ArchivedReview` are after `archiveReview`.
fn is_named_after(kind: &str, field: &str) -> bool {
    let first_word = field.split(|letter: char| !letter.is_ascii_lowercase()).next().unwrap_or_default();
    let field = folded(field);
    kind.starts_with(&field) || (kind.starts_with(first_word) && !field.contains(kind))
}

/// A deleted object is often not returned, but its parent is. So `deleteProduct` has to return a product,
/// and a name that says more or less than that, such as `deleteReviewFromProduct`, is not understood.
fn hides_deletion(field: &str, returned: &BTreeSet<String>) -> bool {
    let field = folded(field);
    DELETING_VERBS.iter().find(|verb| field.contains(*verb)).is_some_and(|verb| {
        let noun = field.replacen(verb, "", 1);
        !returned.contains(&noun) && !noun.strip_suffix('s').is_some_and(|noun| returned.contains(noun))
    })
}

/// A name in one spelling, whether it was `deleteProduct`, `DeleteProduct` or `delete_product`.
fn folded(name: &str) -> String {
    name.to_ascii_lowercase().replace('_', "")
}

fn list_tag(typename: &str) -> String {
    format!("[{typename}]")
}

fn route_tag(route: &str) -> String {
    format!("graphql:{route}")
}

fn opaque_tag(route: &str) -> String {
    format!("graphql:{route}:opaque")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn entity(kind: &str, id: u8) -> Value {
        json!({ "__typename": kind, "id": id })
    }

    fn names(selected: &[(&str, &str)]) -> FieldNames {
        selected.iter().map(|&(key, name)| (key.to_owned(), name.to_owned())).collect()
    }

    /// `query` is the `data` of a response, and `mutation` a whole one. Each comes with its aliases.
    fn is_purged_with(query: (&Value, &[(&str, &str)]), mutation: (&Value, &[(&str, &str)])) -> bool {
        let (shown, returned) = (json!({ "data": query.0 }).to_string(), mutation.0.to_string());
        let mut tags = Tags::default();
        tag_query("/graphql", Json::parse(shown.as_bytes()).ok(), &names(query.1), &mut tags).unwrap();
        let markers =
            purged_by_mutation("/graphql", Json::parse(returned.as_bytes()).ok(), Some(&names(mutation.1)));
        tags.hashes_with_families().any(|hash| markers.contains(&hash.into()))
    }

    fn is_purged(query: &Value, mutation: &Value) -> bool {
        is_purged_with((query, &[]), (mutation, &[]))
    }

    fn connection(node: &Value) -> Value {
        json!({ "__typename": "Connection", "edges": [{ "__typename": "Edge", "node": node }] })
    }

    #[test]
    fn changing_a_product_purges_what_holds_it_or_could_come_to() {
        let payload = json!({
            "__typename": "EditPayload", "product": entity("Product", 1), "problems": [], "ok": true, "clientMutationId": "a"
        });
        let edit = json!({ "data": { "__typename": "Mutation", "edit": payload } });
        for query in [
            json!({ "product": { "__typename": "Product", "id": "1" } }),
            json!({ "orders": [{ "__typename": "Order", "id": 1, "product": entity("Product", 1) }] }),
            json!({ "products": [entity("Product", 2)] }),
            json!({ "rows": [[entity("Product", 2)]] }),
            json!({ "products": connection(&entity("Product", 2)) }),
            json!({ "shop": { "__typename": "Shop", "id": 1, "best": { "__typename": "Product" } } }),
            json!({ "shop": { "__typename": "Shop", "id": 1, "products": [] } }),
            json!({ "shop": { "__typename": "Shop", "id": 1, "best": { "id": 1, "name": "soup" } } }),
            json!({ "shop": { "__typename": "Shop", "id": 1, "products": [{ "name": "soup" }] } }),
            json!({ "product": { "shop": entity("Shop", 1) } }),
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
            json!({ "shops": connection(&entity("Shop", 1)) }),
            json!({ "orders": [{ "__typename": "Order", "id": 1, "product": entity("Product", 2) }] }),
        ] {
            assert!(!is_purged(&query, &edit), "{query}");
        }
    }

    #[test]
    fn an_object_without_its_id_purges_all_of_its_type() {
        let product = json!({ "__typename": "Product", "shop": entity("Shop", 1) });
        let shop = json!({ "__typename": "Shop", "id": 1, "best": { "__typename": "Product", "sku": "a" } });
        for mutation in [product, shop].map(|returned| json!({ "data": { "edit": returned } })) {
            assert!(is_purged(&json!({ "product": entity("Product", 7) }), &mutation), "{mutation}");
            assert!(!is_purged(&json!({ "order": entity("Order", 7) }), &mutation), "{mutation}");
        }
    }

    #[test]
    fn a_mutation_that_does_not_say_what_it_changed_purges_the_route() {
        let (edit, shop) = (json!({ "data": { "edit": entity("Product", 1) } }), entity("Shop", 1));
        let order = json!({ "order": entity("Order", 1) });
        for mutation in [
            json!({ "data": { "archive": true } }),
            json!({ "data": { "edit": entity("Product", 1), "archive": true } }),
            json!({ "data": { "edit": entity("Product", 1) }, "errors": [{ "message": "half done" }] }),
            json!({ "data": { "edit": { "shop": shop } } }),
            json!({ "data": { "edit": { "__typename": "Shop", "id": 1, "best": { "name": "soup" } } } }),
            json!({ "data": { "edit": { "__typename": "Product", "sku": "a", "shop": shop } } }),
            json!({ "data": { "cancel": { "__typename": "Done", "cancelledId": 1, "shop": shop } } }),
            json!({ "data": { "cancel": { "__typename": "Done", "ids": ["1"], "shop": shop } } }),
            json!({ "data": { "cancel": { "__typename": "OrderPayload", "id": 1, "shop": shop } } }),
            json!({ "data": { "cancel_order": entity("CancelOrder", 1) } }),
            json!({ "data": { "deleteOrder": shop } }),
            json!({ "data": { "archiveOrder": entity("ArchivedOrder", 1) } }),
            json!({ "data": { "shopOrderDelete": shop } }),
            json!({ "data": { "deleteOrderFromShop": shop } }),
            json!({ "data": { "orders": { "__typename": "Actions", "delete": shop } } }),
            json!([edit, { "data": { "archive": true } }]),
            json!([]),
        ] {
            assert!(is_purged(&order, &mutation), "{mutation}");
        }
        for field in ["deleteProduct", "remove_products", "productDelete"] {
            assert!(!is_purged(&order, &json!({ "data": { field: [entity("Product", 1)] } })), "{field}");
        }
    }

    #[test]
    fn fields_count_by_their_names_and_not_their_aliases() {
        let returning = |value: &Value| json!({ "data": { "it": value } });
        let [one, two] = [1, 2].map(|id| json!({ "it": entity("Product", id) }));
        let edit = returning(&entity("Product", 1));

        let (renamed, aliases) =
            (json!({ "kind": "Product", "key": 1 }), [("kind", "__typename"), ("key", "id")]);
        assert!(is_purged_with((&one, &[]), (&returning(&renamed), &aliases)));
        assert!(!is_purged_with((&two, &[]), (&returning(&renamed), &aliases)));
        assert!(!is_purged_with(
            (&json!({ "it": renamed }), &aliases),
            (&returning(&entity("Product", 2)), &[])
        ));

        for false_id in [&[("id", "rank")][..], &[("id", "id"), ("id", "rank"), ("id", "id")]] {
            assert!(is_purged_with((&two, false_id), (&edit, &[])));
            assert!(is_purged_with((&two, &[]), (&edit, false_id)));
        }
        assert!(is_purged_with((&two, &[]), (&returning(&entity("Shop", 1)), &[("it", "deleteProduct")])));
    }
}
