//! Automatic persisted queries: learns the text of each hash, and puts it into the requests that lack it.
//!
//! From there on it is an ordinary query or mutation, and the origin is always sent the text. So an
//! origin that has restarted, or a replica that has not seen the hash, never has to ask for it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, StatusCode, header};
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::budget::{KEPT_FOR_FILLS, SMALL};
use super::hold_back::BodyLimits;
use super::respond::Answer;
use crate::clock::Moment;
use crate::fleet::Fleet;
use crate::policy::graphql::has_data;
use crate::policy::graphql::persisted::{PersistedRequest, QueryHash};
use crate::policy::outcome::Reason;
use crate::tasks::Workers;

const MOST_BYTES: u64 = 16 << 20;
const EXPECTED_QUERIES: usize = 1000;
/// A client that sends a known text again may have met an instance that cannot find it in Redis. But some
/// clients always send their texts, and their hits should not each cost a write.
const SHARE_AGAIN_AFTER: Duration = Duration::from_mins(1);

pub(super) struct PersistedQueries {
    /// The texts that this instance has in memory.
    known: Cache<QueryHash, KnownText, ByLength>,
    fleet: Arc<Fleet>,
}

#[derive(Clone)]
struct KnownText {
    text: Arc<str>,
    learned: Moment,
}

#[derive(Clone)]
struct ByLength;

impl Weighter<QueryHash, KnownText> for ByLength {
    fn weight(&self, _: &QueryHash, known: &KnownText) -> u64 {
        known.text.len() as u64 + 200
    }
}

impl PersistedQueries {
    pub(super) fn new(fleet: Arc<Fleet>) -> Self {
        Self { known: Cache::with_weighter(EXPECTED_QUERIES, MOST_BYTES, ByLength), fleet }
    }

    /// Has `next` answer the request with its texts filled in, unless one of them is unknown.
    pub(super) async fn answer<F: Future<Output = Answer>>(
        &self,
        limits: BodyLimits<'_>,
        mut head: Parts,
        mut body: Bytes,
        next: impl FnOnce(Parts, Bytes) -> F,
    ) -> Answer {
        let (method, uri, sent) = (head.method.clone(), head.uri.clone(), body.clone());
        let read = move || PersistedRequest::read(&method, &uri, &sent).map(|read| (read.offered(), read));
        let read = Workers::Requests.run_if_long(limits.client, body.len(), read).await;
        let Some((mut offered, mut persisted)) = read.flatten() else {
            return next(head, body).await;
        };
        for hash in persisted.missing() {
            match self.text_of(&hash).await {
                Some(text) => persisted.supply(&hash, &text),
                None => return not_found(&persisted, &head),
            }
        }
        if let Some(url) = persisted.url_with_text(&head.uri) {
            head.extensions.insert(url);
        }
        // A few hashes can stand for a large body, so that counts as the client's upload.
        let share = limits.budget.for_uploads_of(limits.client);
        let has_room =
            |body: &Vec<u8>| body.len() <= SMALL || share.try_reserve(body.len(), KEPT_FOR_FILLS).is_some();
        if let Some(completed) = persisted.body_with_texts().filter(has_room) {
            head.headers.insert(header::CONTENT_LENGTH, completed.len().into());
            body = share.track(completed.into());
        }
        let answer = next(head, body).await;
        offered.retain(|(hash, _)| self.needs_sharing(hash));
        if offered.is_empty() {
            return answer;
        }
        // A client that the origin refuses must not be able to push out the texts of others.
        let (is_accepted, answer) = acceptance(answer, &limits).await;
        for (hash, text) in offered.into_iter().filter(|_| is_accepted) {
            self.learn(hash, text).await;
        }
        answer
    }

    async fn text_of(&self, hash: &QueryHash) -> Option<Arc<str>> {
        if let Some(known) = self.known.get(hash) {
            return Some(known.text);
        }
        let text = self.fleet.queries.get(hash).await?;
        self.known.insert(hash.clone(), KnownText { text: text.clone(), learned: Moment::now() });
        Some(text)
    }

    fn needs_sharing(&self, hash: &QueryHash) -> bool {
        self.known.get(hash).is_none_or(|known| known.learned.elapsed() > SHARE_AGAIN_AFTER)
    }

    /// Waits for Redis, so that the client's next request finds the text on any instance.
    async fn learn(&self, hash: QueryHash, text: Arc<str>) {
        self.known.insert(hash.clone(), KnownText { text: text.clone(), learned: Moment::now() });
        self.fleet.queries.put(hash, text).await;
    }
}

/// Whether the origin has run the request. Many servers refuse one with a 200, so the body has to be read.
/// One that cannot be, such as a stream, shows nothing.
async fn acceptance(answer: Answer, limits: &BodyLimits<'_>) -> (bool, Answer) {
    if !answer.response.status().is_success() {
        return (false, answer);
    }
    match limits.read_json(answer.response, |json| json.is_some_and(has_data)).await {
        (is_result, Ok(response)) => (is_result.unwrap_or(false), Answer { response, ..answer }),
        (_, Err(failure)) => (false, Answer::failed(&failure)),
    }
}

/// A browser hides a response without CORS headers from its script, which would then never send the text.
/// Any site may read this one, since it is the same for everyone.
fn not_found(request: &PersistedRequest, head: &Parts) -> Answer {
    let mut answer = Answer::json(StatusCode::OK, &request.not_found(), Reason::UnknownQuery);
    if let Some(site) = head.headers.get(header::ORIGIN) {
        let headers = answer.response.headers_mut();
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, site.clone());
        headers.insert(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
    }
    answer
}
