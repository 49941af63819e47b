//! Tries the lookup with an invented token, because some origins answer any token with 200 and a guest's profile.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashSet;
use http::{HeaderMap, StatusCode, header};
use parking_lot::Mutex;
use quick_cache::sync::Cache;

use crate::clock::Moment;
use crate::http::fields::X_FORWARDED_HOST;
use crate::http::json::{Event, Json, Kind, Step};
use crate::policy::key::KeyParts;
use crate::policy::outcome::Failure;
use crate::proxy::session::token::TokenPlace;

/// How long the result of a probe is used.
const PERIOD: Duration = Duration::from_mins(5);
const MOST_REMEMBERED: usize = 256;

/// The hash of the path to each value that is not null. The members of an array have one path.
type Fields = HashSet<u64>;

pub(in crate::proxy::session) struct Probes {
    place: TokenPlace,
    started: Moment,
    /// What an invented token gets, or `None` if it is refused. An origin may refuse it in one scheme
    /// and take it for a guest in another, so there is one for each scheme and set of other headers.
    guests: Cache<[u8; 16], Option<Arc<Fields>>>,
    /// Whether any probe has got 2xx. `None` until one has been accepted or refused.
    has_accepted: Mutex<Option<bool>>,
}

impl Probes {
    pub(in crate::proxy::session) fn new(place: TokenPlace) -> Self {
        Self { place, started: Moment::now(), guests: Cache::new(MOST_REMEMBERED), has_accepted: None.into() }
    }

    /// Whether `body`, a 2xx response to a lookup with `headers`, has no field that an invented token's lacks.
    pub(super) async fn is_for_anyone<F>(
        &self,
        headers: &HeaderMap,
        body: &[u8],
        call: impl FnOnce(HeaderMap) -> F,
    ) -> Result<bool, Failure>
    where
        F: Future<Output = Result<(StatusCode, Bytes), Failure>>,
    {
        let has_accepted = *self.has_accepted.lock() == Some(true);
        let probe = async {
            let invented = format!("{:032x}{:08x}", rand::random::<u128>(), rand::random::<u32>());
            let (status, body) = call(self.place.replace_token(headers, &invented)).await?;
            self.note(status.is_success());
            Ok::<_, Failure>(status.is_success().then(|| Arc::new(fields(&body).collect::<Fields>())))
        };
        match self.guests.get_or_insert_async(&self.key(headers, has_accepted), probe).await {
            Ok(guest) => Ok(guest.is_some_and(|guest| fields(body).all(|field| guest.contains(&field)))),
            Err(failure) if self.stands_for_refusal(&failure) => Ok(false),
            Err(failure) => Err(failure),
        }
    }

    fn key(&self, headers: &HeaderMap, has_accepted: bool) -> [u8; 16] {
        let mut key = KeyParts::default();
        key.push((self.started.elapsed().as_secs() / PERIOD.as_secs()).to_le_bytes());
        // A guest's fields may depend on any header's value. A refusal seldom does, and many of those
        // could make the origin lock a client out.
        key.push([u8::from(has_accepted)]);
        let carrier = self.place.carrier();
        for (name, value) in &self.place.replace_token(headers, "") {
            let counts = has_accepted || name == carrier || name == header::HOST || name == X_FORWARDED_HOST;
            key.push(name);
            key.push(if counts { value.as_bytes() } else { &[] });
        }
        key.digest()
    }

    fn note(&self, is_accepted: bool) {
        let mut has_accepted = self.has_accepted.lock();
        if is_accepted && *has_accepted != Some(true) {
            tracing::warn!(
                "the lookup's path answers 2xx to an invented token, so a token is live only if its \
                 response has a field, other than null, that this one lacks"
            );
        }
        *has_accepted = Some(is_accepted || *has_accepted == Some(true));
    }

    /// Some origins crash on a token that they cannot parse, and some limit the rate of failed logins.
    fn stands_for_refusal(&self, failure: &Failure) -> bool {
        let has_accepted = *self.has_accepted.lock();
        has_accepted.map_or(failure.status == StatusCode::INTERNAL_SERVER_ERROR, |accepted| !accepted)
    }
}

/// A body that is not a JSON object or array has none.
fn fields(body: &[u8]) -> impl Iterator<Item = u64> {
    use std::hash::{DefaultHasher, Hash, Hasher};
    /// Deeper values count as the one that holds them, so that the work stays in step with the body's size.
    const DEEPEST: usize = 8;

    let mut walk = Json::parse(body).ok().filter(|json| json.is_container()).map(Json::walk);
    std::iter::from_fn(move || {
        let walk = walk.as_mut()?;
        while !matches!(walk.next()?, Event::Scalar(value) if value.kind() != Kind::Null) {}
        let mut path = DefaultHasher::new();
        for step in walk.path().iter().take(DEEPEST) {
            (if let Step::Name(name) = step { Some(name.decode()) } else { None }).hash(&mut path);
        }
        Some(path.finish())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_live(body: &str, guest: &str) -> bool {
        let guest: Fields = fields(guest.as_bytes()).collect();
        fields(body.as_bytes()).any(|field| !guest.contains(&field))
    }

    #[test]
    fn a_live_token_has_a_value_where_a_guest_has_none() {
        assert!(is_live(r#"{"data": {"me": {"id": 1}}}"#, r#"{"data": {"me": null}}"#));
        assert!(is_live(r#"{"id": 1, "name": "ann"}"#, r#"{"id": null, "name": ""}"#));
        assert!(is_live(r#"[{"id": 1}]"#, "[]"));
        assert!(!is_live(r#"{"csrf": "a", "hints": [1, 2], "user": {}}"#, r#"{"csrf": "b", "hints": [3]}"#));
        assert!(!is_live("<html>", ""));
    }
}
