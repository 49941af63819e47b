//! Asks the origin about a request's credentials: whose they are (`lookup`), or what they may see (`authorize`).
//!
//! The claims in the response are a value of the engine's get-or-load, so the fleet asks once for each
//! `refresh`, and a purge ends them even while they are being fetched. Redis has them under a hash of
//! the credentials, and encrypted with the credentials.

mod newcomers;
mod probe;
mod projection;

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Request, StatusCode, Uri, header};
use http_body_util::{BodyExt, Limited};

use self::newcomers::Newcomers;
pub(super) use self::probe::Probes;
pub(super) use self::projection::Projection;
use super::asker::{Asker, Selection};
use super::identity::Session;
use super::seal::Seal;
use crate::cache::origin::{Origin, Permit, Turn};
use crate::cache::{Engine, Loader, NoValue, Terms};
use crate::clock::Moment;
use crate::http::body::Body;
use crate::http::fields::{X_FORWARDED_FOR, X_FORWARDED_PROTO, X_REQUEST_ID, retry_after};
use crate::policy::key::claims::{ClaimName, Claims};
use crate::policy::key::{Fingerprint, Key, KeyParts};
use crate::policy::outcome::{Failure, Reason};
use crate::policy::record::entry::Metadata;
use crate::policy::rules::Rules;
use crate::proxy::upstream::{Strangers, Upstream};
use crate::purge::marker::{KeyHash, PurgeKeys};
use crate::purge::mirror::{PurgeStatus, Stamp};
use crate::telemetry::metrics::RouteMetrics;

const LARGEST_RESPONSE: usize = 256 << 10;
/// How long a status is remembered that is neither a failure nor the usual way to say no, such as a redirect.
const ODD_STATUS_LASTS: Duration = Duration::from_secs(1);

pub(super) type Finding = Result<Arc<Session>, NoValue>;

/// Whether the origin said yes, but would have said the same to anyone, so that the credential proved nothing.
pub(super) fn is_guest(finding: &Finding) -> bool {
    matches!(finding, Err(NoValue::Refused { status, .. }) if status.is_success())
}

/// The finding that a credential is a guest's, which is remembered for as long as it `lasts`.
fn guest(lasts: Duration) -> NoValue {
    NoValue::Refused { status: StatusCode::OK, lasts }
}

/// An upstream, with what it takes to make inquiries there.
#[derive(Clone)]
pub(crate) struct Authority {
    pub(crate) upstream: Arc<Upstream>,
    pub(crate) strangers: Arc<Strangers>,
    pub(crate) engine: Arc<Engine>,
    newcomers: Arc<Newcomers>,
}

/// What all the inquiries of `session.lookup`, or of one route's `authorize`, have in common.
pub(super) struct Inquirer {
    pub(super) authority: Authority,
    pub(super) fingerprint: Fingerprint,
    pub(super) terms: Terms,
    pub(super) metrics: Arc<RouteMetrics>,
    pub(super) selection: Selection,
    pub(super) projection: Projection,
    pub(super) forward: Vec<(ClaimName, HeaderName)>,
    /// The statuses by which the origin says no.
    pub(super) refusals: &'static [u16],
    /// Set if a 2xx is not enough, because the origin may give one to any token.
    pub(super) probes: Option<Probes>,
}

/// One question on behalf of one request.
pub(super) struct Inquiry {
    inquirer: Arc<Inquirer>,
    key: Key,
    pub(super) url: Uri,
    /// The credentials and keyed headers, which the key has too.
    headers: HeaderMap,
    /// Where the request came from. An origin may trust a caller with no address, or bind a session to one.
    provenance: HeaderMap,
    client: IpAddr,
    credential: Option<KeyHash>,
    purge_keys: PurgeKeys,
    /// The same question without the credential. A guest gets its finding, and has none stored of its own.
    pub(super) anonymous: Option<Arc<Inquiry>>,
    /// What `anonymous` found, if the credential has to get something else to count as real.
    public: OnceLock<Arc<Session>>,
}

impl Authority {
    pub(crate) fn new(upstream: &Arc<Upstream>, engine: &Arc<Engine>) -> Self {
        let strangers = Arc::new(Strangers::new(&upstream.settings, engine));
        let newcomers = Arc::new(Newcomers::new(Moment::now()));
        Self { upstream: upstream.clone(), strangers, engine: engine.clone(), newcomers }
    }

    /// `scope` is whatever else gives a stored result its meaning.
    pub(super) fn fingerprint(&self, scope: impl IntoIterator<Item = String>) -> Fingerprint {
        let settings = &self.upstream.settings;
        let own = [settings.urls[0].to_string(), settings.name.clone()];
        Fingerprint::of(&Rules::default(), own.into_iter().chain(scope))
    }

    pub(super) fn terms(&self, refresh: Duration, grace: Duration, settle: Duration) -> Terms {
        Terms::new(refresh, grace, settle, self.upstream.queue_timeout() + self.upstream.timeout() * 2)
    }
}

impl Inquirer {
    /// `params` are what the URL and the tags take from the request's path.
    pub(super) fn key(&self, asker: Asker, params: impl IntoIterator<Item: AsRef<str>>) -> KeyParts {
        let mut key = self.fingerprint.start_key();
        params.into_iter().for_each(|param| key.push(param.as_ref()));
        self.selection.push_to(&mut key, asker);
        key
    }

    /// The finding under `key`, if this instance has it at hand.
    pub(super) fn recall(&self, key: &KeyParts, now: Moment) -> Option<Finding> {
        self.authority.engine.held_value(key.as_bytes(), &self.terms, now)
    }

    /// A purge that matches `purge_keys`, or that ends the request's credential, forgets its finding.
    pub(super) fn inquiry(
        self: &Arc<Self>,
        asker: Asker,
        key: &KeyParts,
        url: Uri,
        purge_keys: &PurgeKeys,
    ) -> Inquiry {
        let request = &asker.head.headers;
        let names = [X_FORWARDED_FOR, X_FORWARDED_PROTO, X_REQUEST_ID, header::VIA, header::USER_AGENT];
        let lines =
            names.iter().flat_map(|name| request.get_all(name).into_iter().map(move |line| (name, line)));
        let credential = asker.rules.credential_tag(request);
        Inquiry {
            inquirer: self.clone(),
            key: key.finish(),
            url,
            headers: self.selection.headers(asker),
            provenance: lines.map(|(name, line)| (name.clone(), line.clone())).collect(),
            client: asker.context.client,
            credential,
            purge_keys: purge_keys.with(credential),
            anonymous: None,
            public: OnceLock::new(),
        }
    }

    fn session(&self, claims: &[u8]) -> Option<Session> {
        // The origin has seen the token's scheme and accepted it, so that need not keep entries apart.
        let parsed = Claims { values: serde_json::from_slice(claims).ok()?, scheme: Box::default() };
        let digest = self.projection.is_complete(&parsed).then(|| KeyParts::after(claims).digest());
        let mut forward = self.forward.clone();
        forward.retain(|(name, _)| !parsed.get(name).is_some_and(projection::is_hashed));
        Some(Session::new(parsed, &forward).with_digest(digest))
    }
}

impl Inquiry {
    fn engine(&self) -> &Arc<Engine> {
        &self.inquirer.authority.engine
    }

    pub(super) async fn find(self: &Arc<Self>) -> Finding {
        let finding = self.engine().get_or_load(self).await;
        match &self.anonymous {
            Some(anonymous) if is_guest(&finding) => self.engine().get_or_load(anonymous).await,
            _ => finding,
        }
    }

    /// Asks the origin now, and returns whether its response `agrees` with what is remembered. If it
    /// does not, every instance forgets that. `since` is from before the fetch that is being confirmed.
    pub(super) async fn confirm(&self, since: Stamp, agrees: impl FnOnce(&Session) -> bool) -> bool {
        let (engine, now) = (self.engine(), Moment::now());
        let held = engine.held_value(&self.key, self.terms(), now);
        let was_guest = self.anonymous.is_some() && held.as_ref().is_some_and(is_guest);
        if engine.is_set_back(&self.key, now) && !was_guest {
            return false;
        }
        let fetch = Arc::new(Metadata::new(now, since, self.purge_keys.clone()));
        let holds = match self.ask().await {
            Ok(claims) => self.inquirer.session(&claims).is_some_and(|session| agrees(&session)),
            Err(NoValue::Refused { .. }) => false,
            Err(failure @ NoValue::Failed(_)) => {
                engine.set_back(&self.key, &failure, &fetch);
                return false;
            }
        };
        if !holds && was_guest {
            // Only this instance remembers a guest, and invented credentials must not fill the purge log.
            engine.set_back(&self.key, &guest(Duration::ZERO), &fetch);
        } else if !holds {
            engine.purge(&[KeyHash::entry(&self.key).into()]).await;
        }
        // A purge during the fetch tells of a change, which may have been undone since.
        holds && fetch.purge_status(engine.fleet.purges.mirror()) == PurgeStatus::Live
    }

    /// The claims that are in use, as JSON.
    async fn ask(&self) -> Result<Vec<u8>, NoValue> {
        let Inquirer { projection, probes, refusals, terms, .. } = &*self.inquirer;
        let (status, body) = self.call(self.headers.clone()).await.map_err(NoValue::Failed)?;
        if let Some(tag) = self.credential.filter(|_| status == StatusCode::UNAUTHORIZED) {
            self.engine().end_credential(tag, false).await;
        }
        if !status.is_success() {
            let lasts = if refusals.contains(&status.as_u16()) { terms.refresh() } else { ODD_STATUS_LASTS };
            return Err(NoValue::Refused { status, lasts: lasts.min(terms.refresh()) });
        }
        if let Some(probes) = probes {
            let is_guest = probes.is_for_anyone(&self.headers, &body, |headers| self.call(headers)).await;
            if is_guest.map_err(NoValue::Failed)? {
                return Err(NoValue::Refused { status, lasts: terms.refresh() });
            }
        }
        Ok(projection.of(&body).to_string().into())
    }

    /// The status, and the body of a 2xx if that is needed. A failure's status is the origin's, if it gave one.
    async fn call(&self, headers: HeaderMap) -> Result<(StatusCode, Bytes), Failure> {
        let Inquirer { authority: Authority { upstream, .. }, metrics, projection, .. } = &*self.inquirer;
        let mut request = Request::new(Body::empty());
        (*request.uri_mut(), *request.headers_mut()) = (self.url.clone(), headers);
        request.headers_mut().extend(self.provenance.clone());
        request.headers_mut().insert(header::ACCEPT, HeaderValue::from_static("application/json"));
        request.headers_mut().insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let began = Moment::now();
        let called = upstream.send(request, self.client, Turn::Queue).await;
        metrics.called_origin(began, called.as_ref().map(|called| called.response.status()));
        let (head, body) = called?.response.into_parts();
        // Even a refusal is read to its end, so that its connection can be used again.
        let read = tokio::time::timeout(upstream.timeout(), Limited::new(body, LARGEST_RESPONSE).collect());
        match (head.status.as_u16(), read.await) {
            (408 | 429 | 500.., _) => {
                let wait = retry_after(&head.headers, SystemTime::now());
                Err(Failure::answered(Reason::OriginError, head.status, wait))
            }
            (200..300, Ok(Ok(body))) => Ok((head.status, body.to_bytes())),
            (200..300, Ok(Err(_))) if !projection.is_empty() => Err(Reason::CutOff.into()),
            (200..300, Err(_)) => Err(Reason::Timeout.into()),
            _ => Ok((head.status, Bytes::new())),
        }
    }
}

impl Loader for Inquiry {
    type Value = Session;
    type Permit = Option<Permit>;

    fn key(&self) -> &Key {
        &self.key
    }

    fn terms(&self) -> &Terms {
        &self.inquirer.terms
    }

    fn purge_keys(&self) -> &PurgeKeys {
        &self.purge_keys
    }

    async fn admit(&self, is_renewal: bool) -> Result<Option<Permit>, Failure> {
        let is_known = match self.credential {
            Some(tag) if !is_renewal => self.engine().knows_credential(tag).await,
            _ => is_renewal,
        };
        if is_known {
            return Ok(None);
        }
        let Authority { strangers, newcomers, engine, .. } = &self.inquirer.authority;
        // This comes first because it needs a permit too, and those who held them all would wait for it.
        if let Some(anonymous) = self.anonymous.as_ref().filter(|_| !newcomers.admits(Moment::now())) {
            match engine.get_or_load(anonymous).await {
                Ok(public) => drop(self.public.set(public)),
                Err(NoValue::Failed(failure)) if failure.reason.is_local() => return Err(failure),
                Err(_) => {}
            }
        }
        strangers.admit(self.client).await.map(Some)
    }

    async fn load(&self) -> Result<Bytes, NoValue> {
        let claims = self.ask().await?;
        if let Some(public) = self.public.get()
            && self.inquirer.session(&claims).is_some_and(|own| own.digest == public.digest)
        {
            return Err(guest(self.terms().refresh()));
        }
        if let Some(tag) = self.credential {
            self.engine().note_credential(tag, self.terms().ttl()).await;
        }
        let sealed = Seal::of(&self.key).encrypt(&claims);
        sealed.map(Bytes::from).ok_or_else(|| NoValue::Failed(Reason::TooLarge.into()))
    }

    fn parse(&self, stored: &[u8]) -> Option<(Session, usize)> {
        let session = self.inquirer.session(&Seal::of(&self.key).decrypt(stored)?)?;
        let weight = session.weight();
        Some((session, weight))
    }
}
