//! One shadowed read and the origin's answer to it, with every value hashed.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;

use super::field::{ALLOCATION, Field, hash};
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
    /// A hash of the request headers that the key or the origin's `Vary` names, other than credentials.
    pub(crate) variant: u64,
    /// `None` for a request without credentials.
    pub(crate) requester: Option<Requester>,
    /// How many writes to the path had succeeded before. Each would have purged its entries.
    pub(crate) writes: u32,
    pub(crate) reply: ObservedResponse,
    /// Why a cache could not have stored the reply.
    pub(crate) unstorable: Option<Reason>,
}

pub(crate) struct Requester {
    pub(crate) credentials: u64,
    pub(crate) claims: Box<[Field]>,
}

pub(crate) struct ObservedResponse {
    pub(crate) status: StatusCode,
    /// Of the decoded body, less the route's `volatile` fields.
    pub(crate) digest: u64,
    /// Empty unless the body is JSON, and was small enough to hold.
    pub(crate) fields: Box<[Field]>,
    /// Only for a text other than JSON that prints durations or times of day.
    pub(crate) without_timings: Option<u64>,
}

impl ObservedResponse {
    pub(crate) fn new(status: StatusCode, body: &[u8], volatile: &[FieldPointer]) -> Self {
        let fields = Field::of_json(body);
        let without_timings = fields.is_empty().then(|| digest_without_timings(body)).flatten();
        Self { status, digest: hash(digest(body, volatile)), fields, without_timings }
    }
}

impl Observation {
    /// Roughly the bytes that it keeps allocated.
    pub(super) fn weight(&self) -> usize {
        let requester = self.requester.as_ref().map_or(0, |requester| Field::weigh(&requester.claims));
        let fields =
            Field::weigh(&self.parameters) + Field::weigh(&self.headers) + Field::weigh(&self.reply.fields);
        size_of::<Self>() + 5 * ALLOCATION + requester + fields
    }
}
