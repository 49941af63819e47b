//! Keeps a keyring in step with the identity provider's JWKS (RFC 7517).

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use http::{Request, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::key::Key;
use super::keyring::{KeyName, Keyring};
use super::settings::JwksSettings;
use crate::cache::Engine;
use crate::cache::origin::{Origin, Turn};
use crate::clock::Moment;
use crate::http::body::Body;
use crate::http::json::without_bom;
use crate::policy::outcome::Failure;
use crate::proxy::upstream::{Upstream, UpstreamSettings};
use crate::tasks::INSTANCE;

/// How often the keys are read, and so how long a withdrawn key goes on being trusted.
const PERIOD: Duration = Duration::from_mins(5);
/// The least time between two readings that tokens ask for. Anyone can invent a `kid`.
const COOLDOWN: Duration = Duration::from_secs(1);
/// The pause after a failed reading doubles from `COOLDOWN` up to this.
const LONGEST_RETRY: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(3);
const LARGEST: usize = 1 << 20;
const MOST_ABSENT: usize = 256;

pub(super) struct Jwks {
    state: watch::Sender<State>,
    _reader: AbortOnDropHandle<()>,
}

struct KeySet {
    keys: Vec<Key>,
    /// The `kid` of each key that is malformed, not for signatures, or of an unsupported kind.
    unusable: Vec<Option<String>>,
}

#[derive(Default)]
struct State {
    is_reading: bool,
    has_failed: bool,
    /// When a token last asked for a reading.
    asked: Option<Moment>,
    /// The key that the reading under way was asked for.
    wanted: Option<KeyName>,
    /// Keys that the provider is known not to offer, newest first. Any other key that the keyring
    /// lacks may have been published since the last reading.
    absent: VecDeque<KeyName>,
}

#[derive(Debug, thiserror::Error)]
enum ReadError {
    #[error("no response came in time")]
    Timeout,
    #[error("{0}")]
    Unreachable(Failure),
    #[error("the provider responded with {0}")]
    Status(StatusCode),
    #[error("the response broke off, or is over 1 MiB")]
    Body,
    #[error(
        r#"expected JSON with a list of "keys"; a provider's discovery document names its URL as jwks_uri"#
    )]
    NotAKeySet,
}

impl Jwks {
    pub(super) fn start(
        settings: &JwksSettings,
        keyring: Arc<ArcSwapOption<Keyring>>,
        engine: &Engine,
    ) -> Result<Self, rustls::Error> {
        let mut provider = UpstreamSettings::new("jwks", vec![settings.server.clone()]);
        provider.tls.ca.clone_from(&settings.ca);
        let provider = Upstream::new(provider, engine)?;
        let state = watch::Sender::new(State { is_reading: true, ..State::default() });
        let reader = tokio::spawn(keep_reading(provider, settings.clone(), keyring, state.clone()));
        Ok(Self { state, _reader: AbortOnDropHandle::new(reader) })
    }

    /// Starts a reading for a token whose key is unknown, if it is time for one. Returns whether one is under way.
    pub(super) fn read_again(&self, wanted: Option<KeyName>, now: Moment) -> bool {
        self.state.send_if_modified(|state| {
            let is_due = !state.is_reading && state.asked.is_none_or(|asked| now.since(asked) >= COOLDOWN);
            if is_due {
                (state.is_reading, state.asked, state.wanted) = (true, Some(now), wanted);
            }
            is_due
        }) || self.state.borrow().is_reading
    }

    /// Returns once no reading is under way.
    pub(super) async fn settled(&self) {
        let _ = self.state.subscribe().wait_for(|state| !state.is_reading).await;
    }

    /// Whether a key that the keyring lacks has been withdrawn, or was looked for in vain.
    pub(super) fn is_absent(&self, name: KeyName) -> bool {
        self.state.borrow().absent.contains(&name)
    }

    pub(super) fn has_failed(&self) -> bool {
        self.state.borrow().has_failed
    }
}

async fn keep_reading(
    provider: Upstream,
    settings: JwksSettings,
    keyring: Arc<ArcSwapOption<Keyring>>,
    state: watch::Sender<State>,
) {
    let mut retry = COOLDOWN;
    loop {
        let read = timeout(TIMEOUT, read(&provider, &settings)).await.unwrap_or(Err(ReadError::Timeout));
        let (pause, gone) = match read {
            Ok(set) => {
                retry = COOLDOWN;
                (PERIOD, Some(adopt(set, &keyring, &settings)))
            }
            Err(error) => {
                let effect = if keyring.load().is_some() {
                    "the keys read before stay in use"
                } else {
                    "no token is live until it is"
                };
                tracing::warn!(url = %settings, "JWKS not loaded, so {effect}: {error}");
                let pause = retry;
                retry = (retry * 2).min(LONGEST_RETRY);
                (pause, None)
            }
        };
        state.send_modify(|state| state.end_reading(gone));
        let _ = timeout(pause, async { state.subscribe().wait_for(|state| state.is_reading).await.is_ok() })
            .await;
        state.send_modify(|state| state.is_reading = true);
    }
}

impl State {
    /// `gone` is `None` if the reading failed.
    fn end_reading(&mut self, gone: Option<Vec<KeyName>>) {
        (self.is_reading, self.has_failed) = (false, gone.is_none());
        let wanted = self.wanted.take();
        // If the wanted key has come, naming it here does no harm: the keyring is asked first.
        for name in gone.into_iter().flat_map(|gone| gone.into_iter().chain(wanted)) {
            self.absent.retain(|&known| known != name);
            self.absent.push_front(name);
            self.absent.truncate(MOST_ABSENT);
        }
    }
}

/// Trusts exactly the keys in `set`, even if there are none. Returns those that were trusted before or cannot be.
fn adopt(set: KeySet, keyring: &ArcSwapOption<Keyring>, url: &JwksSettings) -> Vec<KeyName> {
    let (KeySet { keys, unusable }, old) = (set, keyring.load_full());
    let withdrawn = old.iter().flat_map(|old| &old.keys).filter(|key| !keys.contains(key)).map(Key::id);
    let gone = withdrawn.chain(unusable.iter().map(Option::as_deref)).flatten().map(KeyName::of).collect();
    if old.is_none_or(|old| old.keys != keys) {
        if keys.is_empty() {
            tracing::warn!(
                %url,
                "the JWKS has no signing key that is RSA of 2048 to 8192 bits, P-256, P-384 or Ed25519, so no token is live"
            );
        } else {
            tracing::info!(%url, keys = keys.len(), unusable = unusable.len(), "JWKS loaded");
        }
        keyring.store(Some(Arc::new(Keyring::new(keys))));
    }
    gone
}

async fn read(provider: &Upstream, settings: &JwksSettings) -> Result<KeySet, ReadError> {
    let mut request = Request::new(Body::empty());
    *request.uri_mut() = settings.path.clone().into();
    let lines = [
        (header::ACCEPT, "application/json, application/jwk-set+json"),
        (header::ACCEPT_ENCODING, "identity"),
        (header::USER_AGENT, "herdless"),
    ];
    request.headers_mut().extend(lines.map(|(name, value)| (name, http::HeaderValue::from_static(value))));
    let response =
        provider.send(request, INSTANCE, Turn::Queue).await.map_err(ReadError::Unreachable)?.response;
    if response.status() != StatusCode::OK {
        return Err(ReadError::Status(response.status()));
    }
    let body = Limited::new(response.into_body(), LARGEST).collect().await;
    parse(&body.map_err(|_| ReadError::Body)?.to_bytes())
}

/// Keys that cannot be used are passed over, as RFC 7517 §5 asks.
fn parse(json: &[u8]) -> Result<KeySet, ReadError> {
    #[derive(Deserialize)]
    struct Listed {
        keys: Vec<Value>,
    }
    let listed: Listed = serde_json::from_slice(without_bom(json)).map_err(|_| ReadError::NotAKeySet)?;
    let mut set = KeySet { keys: Vec::new(), unusable: Vec::new() };
    for jwk in listed.keys {
        match Key::from_jwk(&jwk) {
            Some(key) => set.keys.push(key),
            None => set.unusable.push(jwk["kid"].as_str().map(String::from)),
        }
    }
    Ok(set)
}
