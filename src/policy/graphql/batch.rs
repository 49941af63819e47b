//! Batches, in which a JSON array holds several requests or their responses.

use crate::http::json::{Json, Kind};

/// The members of a batch, or else the one request or response that is not in a batch.
pub(super) fn each_in_batch(json: Json<'_>) -> impl Iterator<Item = Json<'_>> {
    let is_batch = json.kind() == Kind::Array;
    let members = is_batch.then(|| json.members().map(|(_, member)| member));
    members.into_iter().flatten().chain((!is_batch).then_some(json))
}
