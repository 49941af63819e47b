//! Keeps a keyring in step with the identity provider's JWKS (RFC 7517).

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
use super::keyring::Keyring;
use super::settings::JwksSettings;
use crate::cache::Engine;
use crate::cache::origin::{Origin, Turn};
use crate::clock::Moment;
use crate::http::body::Body;
use crate::http::json::without_bom;
use crate::proxy::upstream::{Upstream, UpstreamSettings};

/// How often the keys are read, and so how long a withdrawn key goes on being trusted.
const PERIOD: Duration = Duration::from_mins(5);
/// The least time between two readings that tokens ask for. Anyone can invent a `kid`.
const COOLDOWN: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(3);
const LARGEST: usize = 1 << 20;

pub(super) struct Jwks {
    state: watch::Sender<State>,
    _reader: AbortOnDropHandle<()>,
}

struct KeySet {
    keys: Vec<Key>,
    /// How many more it lists that are malformed, not for signatures, or of an unsupported kind.
    unusable: usize,
}

struct State {
    is_reading: bool,
    /// When a token last asked for a reading.
    asked: Option<Moment>,
}

impl Jwks {
    pub(super) fn start(
        settings: &JwksSettings,
        keyring: Arc<ArcSwapOption<Keyring>>,
        engine: &Engine,
    ) -> Result<Self, String> {
        let mut provider = UpstreamSettings::new("jwks", vec![settings.server.clone()]);
        provider.tls.ca.clone_from(&settings.ca);
        let provider = Upstream::new(provider, engine.fleet.limits.clone())
            .map_err(|error| format!("cannot set up TLS: {error}"))?;
        let state = watch::Sender::new(State { is_reading: true, asked: None });
        let reader = tokio::spawn(keep_reading(provider, settings.clone(), keyring, state.clone()));
        Ok(Self { state, _reader: AbortOnDropHandle::new(reader) })
    }

    /// Starts a reading for a token whose key is unknown, if it is time for one. Returns whether one is under way.
    pub(super) fn read_again(&self, now: Moment) -> bool {
        self.state.send_if_modified(|state| {
            let is_due = !state.is_reading && state.asked.is_none_or(|asked| now.since(asked) >= COOLDOWN);
            if is_due {
                *state = State { is_reading: true, asked: Some(now) };
            }
            is_due
        }) || self.state.borrow().is_reading
    }

    /// Returns once no reading is under way.
    pub(super) async fn settled(&self) {
        let _ = self.state.subscribe().wait_for(|state| !state.is_reading).await;
    }
}

async fn keep_reading(
    provider: Upstream,
    settings: JwksSettings,
    keyring: Arc<ArcSwapOption<Keyring>>,
    state: watch::Sender<State>,
) {
    let mut retry = FIRST_RETRY;
    loop {
        let read = timeout(TIMEOUT, read(&provider, &settings)).await;
        let pause = match read.unwrap_or_else(|_| Err("no answer came in time".into())) {
            Ok(KeySet { keys, unusable }) => {
                if keyring.load().as_ref().is_none_or(|old| old.keys != keys) {
                    tracing::info!(url = %settings, keys = keys.len(), unusable, "JWKS loaded");
                    keyring.store(Some(Arc::new(Keyring::new(keys))));
                }
                retry = FIRST_RETRY;
                PERIOD
            }
            Err(error) => {
                let has_keys = keyring.load().is_some();
                let effect = if has_keys {
                    "the keys read before stay in use"
                } else {
                    "no token is live until it is"
                };
                tracing::warn!(url = %settings, "JWKS not loaded, so {effect}: {error}");
                let pause = if has_keys { PERIOD / 5 } else { retry };
                retry = (retry * 2).min(COOLDOWN);
                pause
            }
        };
        state.send_modify(|state| state.is_reading = false);
        let _ = timeout(pause, async { state.subscribe().wait_for(|state| state.is_reading).await.is_ok() })
            .await;
        state.send_modify(|state| state.is_reading = true);
    }
}

async fn read(provider: &Upstream, settings: &JwksSettings) -> Result<KeySet, String> {
    let request = Request::get(settings.path.clone())
        .header(header::ACCEPT, "application/json, application/jwk-set+json")
        .header(header::ACCEPT_ENCODING, "identity")
        .header(header::USER_AGENT, "herdless")
        .body(Body::empty())
        .map_err(|error| error.to_string())?;
    let response = provider.send(request, Turn::Queue).await.map_err(|failure| failure.to_string())?.response;
    if response.status() != StatusCode::OK {
        return Err(format!("the provider answered {}", response.status()));
    }
    let body = Limited::new(response.into_body(), LARGEST).collect().await;
    parse(&body.map_err(|_| "the answer broke off, or is over 1 MiB")?.to_bytes())
}

/// Keys that cannot be used are passed over, as RFC 7517 §5 asks.
fn parse(json: &[u8]) -> Result<KeySet, String> {
    #[derive(Deserialize)]
    struct Set {
        keys: Vec<Value>,
    }
    let set: Set = serde_json::from_slice(without_bom(json))
        .map_err(|_| r#"expected JSON with a list of "keys"; a provider's discovery document names its URL as jwks_uri"#)?;
    let listed = set.keys.len();
    let keys: Vec<_> =
        set.keys.into_iter().filter_map(|jwk| Key::from_jwk(serde_json::from_value(jwk).ok()?)).collect();
    if keys.is_empty() {
        return Err("it has no signing key that is RSA of 2048 to 8192 bits, P-256, P-384 or Ed25519".into());
    }
    Ok(KeySet { unusable: listed - keys.len(), keys })
}
