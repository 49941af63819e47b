//! One shadowed read and the origin's answer to it, with every value hashed.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;

use super::field::{ALLOCATION, Field, hash};
use super::ids::{Document, Ids, IdsBuilder};
use super::timings::digest_without_timings;
use crate::clock::Moment;
use crate::http::json::FieldPointer;
use crate::policy::comparison::digest;
use crate::policy::outcome::Reason;
use crate::route::Route;

pub(crate) struct Observation {
    /// When the request arrived.
    pub(crate) at: Moment,
    /// How long the origin took to send the head.
    pub(crate) cost: Duration,
    pub(crate) route: Arc<Route>,
    pub(crate) parameters: Box<[Field]>,
    /// The request headers that are in the key although neither the route nor the origin names them.
    pub(crate) headers: Box<[Field]>,
    /// A hash of the request headers that the key or the origin's `Vary` names, other than credentials,
    /// and of the method and body.
    pub(crate) variant: u64,
    /// `None` for a request without credentials.
    pub(crate) requester: Option<Requester>,
    /// The values in its query, its body and its verified claims.
    pub(crate) ids: Ids,
    /// Shared with the other reads that got the same bytes.
    pub(crate) reply: Arc<ObservedResponse>,
    /// Why a cache could not have stored the reply.
    pub(crate) unstorable: Option<Reason>,
    /// Whether `freshness = "force"` would overcome `unstorable`.
    pub(crate) is_forceable: bool,
}

pub(crate) struct Requester {
    pub(crate) credentials: u64,
    pub(crate) claims: Box<[Field]>,
}

#[derive(Default)]
pub(crate) struct ObservedResponse {
    /// A hash of its route, its status and the bytes of its body.
    pub(crate) identity: u64,
    pub(crate) status: StatusCode,
    /// Of the decoded body, less the route's `volatile` fields.
    pub(crate) digest: u64,
    /// Empty unless the body is JSON, and was small enough to hold.
    pub(crate) fields: Box<[Field]>,
    pub(crate) ids: Ids,
    /// Only for a text other than JSON that prints durations or times of day.
    pub(crate) without_timings: Option<u64>,
}

impl ObservedResponse {
    pub(crate) fn new(status: StatusCode, body: &[u8], volatile: &[FieldPointer]) -> Self {
        let fields = Field::of_json(body);
        let without_timings = fields.is_empty().then(|| digest_without_timings(body)).flatten();
        let mut ids = IdsBuilder::default();
        ids.add_json(body, Document::ReadResponse);
        Self {
            identity: 0,
            status,
            digest: hash(digest(body, volatile)),
            fields,
            ids: ids.finish(),
            without_timings,
        }
    }

    /// Roughly the bytes that it keeps allocated, with its place in the table of known responses.
    pub(super) fn weight(&self) -> usize {
        size_of::<Self>() + 5 * ALLOCATION + Field::weigh(&self.fields) + self.ids.weight()
    }
}

impl Observation {
    /// Roughly the bytes that it keeps allocated, other than those of its response.
    pub(super) fn weight(&self) -> usize {
        let claims = self.requester.as_ref().map_or(0, |requester| Field::weigh(&requester.claims));
        let fields = Field::weigh(&self.parameters) + Field::weigh(&self.headers);
        size_of::<Self>() + 4 * ALLOCATION + claims + fields + self.ids.weight()
    }
}
