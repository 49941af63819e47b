//! Serde values as entries: a loader is an origin, `Some` is a 200 with JSON, and `None` is a 404.

use std::net::IpAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tower::BoxError;

use super::cache::{Cache, VALUES_ROUTE};
use super::error::{Error, Unreadable};
use super::policy::{Policy, as_origin};
use crate::cache::origin::{Origin, OriginResponse, Turn};
use crate::cache::{Backend, CacheRequest, Context, Intent, Resolution};
use crate::clock::Moment;
use crate::fleet::Reach;
use crate::http::body::Body;
use crate::policy::key::headers::KeyedHeaders;
use crate::policy::key::{Fingerprint, KeyParts};
use crate::policy::outcome::{Failure, Outcome, Reason, Tier, Ttl};
use crate::policy::record::entry::Entry;
use crate::policy::rules::Rules;
use crate::purge::marker::KeyHash;
use crate::route::Route;

/// Values have one fingerprint whatever their policy, so that a key has one value.
static FINGERPRINT: LazyLock<Fingerprint> =
    LazyLock::new(|| Fingerprint::of(&Rules::default(), [VALUES_ROUTE]));

/// A value, and where it came from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cached<T> {
    /// `None` if the loader found nothing, now or within `negative_ttl`.
    pub value: Option<T>,
    /// Whether this call loaded it, or else how long it has left.
    pub ttl: Ttl,
}

/// A value before it is parsed.
struct Raw {
    json: Option<Bytes>,
    outcome: Outcome,
    left: Duration,
}

impl Cache {
    /// The value of `key`. `loader` runs if that is missing or stale, for one caller in the whole fleet.
    ///
    /// The loader runs as a task of its own, and finishes even if its caller is dropped. If it
    /// fails, the stale value is returned. A stored value that no longer parses as `T` is loaded again.
    ///
    /// # Errors
    ///
    /// If the loader fails or times out, or has just done so, and there is no stale value to give.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use herdless::{Cache, Policy, Ttl};
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), herdless::Error> {
    /// # let cache = Cache::builder().connect().await?;
    /// let policy = Policy::new(Duration::from_secs(3600)).negative_ttl(Duration::from_secs(60));
    /// let no_such_shop = || async { Ok::<Option<String>, std::io::Error>(None) };
    ///
    /// let first = cache.get_or_refresh("shop:404", &policy, no_such_shop).await?;
    /// assert_eq!((first.value, first.ttl), (None, Ttl::None));
    ///
    /// // The absence is cached too.
    /// let second = cache.get_or_refresh("shop:404", &policy, no_such_shop).await?;
    /// assert!(matches!(second.ttl, Ttl::Left(left) if left.as_secs() <= 60));
    /// # Ok(())
    /// # }
    /// ```
    pub async fn get_or_refresh<T, E, F, Fut>(
        &self,
        key: &str,
        policy: &Policy,
        loader: F,
    ) -> Result<Cached<T>, Error>
    where
        T: Serialize + DeserializeOwned,
        E: Into<BoxError>,
        F: FnOnce() -> Fut + Clone + Send + 'static,
        Fut: Future<Output = Result<Option<T>, E>> + Send + 'static,
    {
        let raw = match self.fresh_in_memory(key, policy) {
            Some(raw) => raw,
            None => self.resolve(key, policy, Intent::Read, encoding(loader.clone())).await?,
        };
        match raw.parse() {
            // The cached JSON has another shape than `T`, as when an older release of the program stored it.
            Err(_) if raw.outcome.spared_the_origin() => {}
            parsed => return parsed,
        }
        self.refresh(key, policy, loader).await
    }

    /// The cached value of `key`, or `None` if there is none. Nothing is loaded or refreshed.
    ///
    /// A stale value is returned too, unless the policy's mode is [`Wait`](crate::Mode::Wait).
    ///
    /// # Errors
    ///
    /// [`Error::Json`] if the cached value does not parse as `T`.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use herdless::{Cache, Policy};
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), herdless::Error> {
    /// # let cache = Cache::builder().connect().await?;
    /// # let policy = Policy::new(Duration::from_secs(3600));
    /// assert_eq!(cache.get::<u32>("stock", &policy).await?, None);
    ///
    /// cache.set("stock", &policy, &5).await?;
    /// assert_eq!(cache.get("stock", &policy).await?, Some(5));
    /// # Ok(())
    /// # }
    /// ```
    pub async fn get<T: DeserializeOwned>(&self, key: &str, policy: &Policy) -> Result<Option<T>, Error> {
        if let Some(raw) = self.fresh_in_memory(key, policy) {
            return Ok(raw.parse()?.value);
        }
        let (began, request) = (Moment::now(), self.request(key, policy, Intent::Read, None));
        let Some((entry, outcome)) = self.engine().peek(&request).await else { return Ok(None) };
        request.backend.metrics.answered(outcome, began.elapsed(), entry.cost);
        Ok(Raw::in_entry(&entry, outcome, policy, Moment::now()).parse()?.value)
    }

    /// Runs `loader` now, whatever the value's age. Every instance then has the new value.
    ///
    /// # Errors
    ///
    /// If the loader fails or times out. The old value then stays.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use herdless::{Cache, Policy, Ttl};
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), herdless::Error> {
    /// # let cache = Cache::builder().connect().await?;
    /// # let policy = Policy::new(Duration::from_secs(3600));
    /// cache.set("stock", &policy, &5).await?;
    ///
    /// let stock = cache.refresh("stock", &policy, || async { Ok::<_, std::io::Error>(Some(4)) }).await?;
    /// assert_eq!((stock.value, stock.ttl), (Some(4), Ttl::Void));
    /// # Ok(())
    /// # }
    /// ```
    pub async fn refresh<T, E, F, Fut>(
        &self,
        key: &str,
        policy: &Policy,
        loader: F,
    ) -> Result<Cached<T>, Error>
    where
        T: Serialize + DeserializeOwned,
        E: Into<BoxError>,
        F: FnOnce() -> Fut + Send + 'static,
        Fut: Future<Output = Result<Option<T>, E>> + Send + 'static,
    {
        self.resolve(key, policy, Intent::Refresh, encoding(loader)).await?.parse()
    }

    /// Stores `value` in place of any other, on every instance. Use it to warm a key.
    ///
    /// Replacing a value is a purge, and takes a place in the [purge log](crate::Builder::purge_log).
    /// If Redis has no value there is no purge, so a copy that it has evicted may last out its
    /// `refresh` in another instance's memory.
    ///
    /// After a change to the data, [`invalidate`](Self::invalidate) is safer: of two writers, the
    /// one that calls `set` last may not be the one that wrote last.
    ///
    /// # Errors
    ///
    /// If the value has no JSON form, or is too large.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use herdless::{Cache, Policy};
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), herdless::Error> {
    /// # let cache = Cache::builder().connect().await?;
    /// # let policy = Policy::new(Duration::from_secs(3600));
    /// cache.set("stock", &policy, &5).await?;
    ///
    /// let never_run = || async { Err::<Option<u32>, _>("the database is down") };
    /// assert_eq!(cache.get_or_refresh("stock", &policy, never_run).await?.value, Some(5));
    /// # Ok(())
    /// # }
    /// ```
    pub async fn set<T: Serialize + ?Sized>(
        &self,
        key: &str,
        policy: &Policy,
        value: &T,
    ) -> Result<(), Error> {
        let json = serde_json::to_vec(value)?;
        if json.len() > policy.rules.max_body {
            return Err(Error::TooLarge);
        }
        match self.resolve(key, policy, Intent::Set, Box::pin(async { Ok(Some(json)) })).await?.outcome {
            Outcome::Uncached(Reason::BuffersFull) => Err(Error::TooLarge),
            _ => Ok(()),
        }
    }

    /// Removes the value of `key`, on every instance. A loader that is already running cannot put it back.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use herdless::{Cache, Policy, Ttl};
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), herdless::Error> {
    /// # let cache = Cache::builder().connect().await?;
    /// # let policy = Policy::new(Duration::from_secs(3600));
    /// cache.set("stock", &policy, &5).await?;
    ///
    /// cache.invalidate("stock").await;
    ///
    /// let stock = cache.get_or_refresh("stock", &policy, || async { Ok::<_, std::io::Error>(Some(4)) }).await?;
    /// assert_eq!((stock.value, stock.ttl), (Some(4), Ttl::None));
    /// # Ok(())
    /// # }
    /// ```
    pub async fn invalidate(&self, key: &str) -> Reach {
        self.engine().purge(&[KeyHash::path(&path(key)).into()]).await
    }

    fn fresh_in_memory(&self, key: &str, policy: &Policy) -> Option<Raw> {
        let (now, head, outcome) =
            (Moment::now(), Request::new(()).into_parts().0, Outcome::Hit(Tier::Memory));
        let entry = self.engine().fresh_in_memory(
            &mut key_parts(key),
            &KeyedHeaders::default(),
            &head,
            &policy.rules,
            now,
        )?;
        self.value_metrics().answered(outcome, Duration::ZERO, entry.cost);
        Some(Raw::in_entry(&entry, outcome, policy, now))
    }

    /// The request that stands for a value. `load` is its origin, if it may be fetched.
    fn request(&self, key: &str, policy: &Policy, intent: Intent, load: Option<Load>) -> CacheRequest {
        let backend = Backend {
            recorder: None,
            confirmer: None,
            route: Arc::new(policy.tagged(Route::plain(VALUES_ROUTE, policy.rules.clone(), [VALUES_ROUTE]))),
            origin: Arc::new(Loader { load: Mutex::new(load), timeout: policy.timeout }),
            metrics: self.value_metrics().clone(),
        };
        let (head, body) = Request::new(Bytes::new()).into_parts();
        let (key, path) = (key_parts(key).finish(), path(key).into());
        CacheRequest { backend: Arc::new(backend), intent, key, path, head, body, context: Context::new() }
    }

    async fn resolve(&self, key: &str, policy: &Policy, intent: Intent, load: Load) -> Result<Raw, Error> {
        let request = Arc::new(self.request(key, policy, intent, Some(load)));
        let resolution = self.engine().resolve(&request).await;
        if intent == Intent::Read {
            request.backend.metrics.answered(
                resolution.outcome(),
                request.context.began.elapsed(),
                Duration::ZERO,
            );
        }
        match resolution {
            Resolution::Entry(found) => Ok(Raw::in_entry(&found.entry, found.outcome, policy, Moment::now())),
            Resolution::Relay(response, outcome) => {
                let (head, body) = response.into_parts();
                Raw::in_body(head.status, body, outcome).await
            }
            Resolution::ReadAlong(head, body) => {
                Raw::in_body(head.status, body, Outcome::Waited(Tier::Memory)).await
            }
            Resolution::Pass(reason) => Err(Error::of(reason.into())),
            Resolution::Failed(failure) => Err(Error::of(failure)),
        }
    }
}

fn key_parts(key: &str) -> KeyParts {
    let mut parts = FINGERPRINT.start_key();
    parts.push(key);
    parts
}

/// What purges know a value by. No URL's path looks like it, and since it is stored as it is,
/// it has only a hash of the key, which may be a secret.
fn path(key: &str) -> String {
    format!("value:{}", blake3::hash(key.as_bytes()).to_hex())
}

impl Raw {
    fn in_entry(entry: &Entry, outcome: Outcome, policy: &Policy, now: Moment) -> Self {
        let json = entry.status.is_success().then(|| entry.body.clone());
        Self { json, outcome, left: entry.time_left(&policy.rules, now) }
    }

    async fn in_body(status: StatusCode, body: Body, outcome: Outcome) -> Result<Self, Error> {
        let json = body.collect().await.map_err(|error| Error::Loader(Arc::new(error)))?.to_bytes();
        Ok(Self { json: status.is_success().then_some(json), outcome, left: Duration::ZERO })
    }

    fn parse<T: DeserializeOwned>(&self) -> Result<Cached<T>, Error> {
        let value = self.json.as_deref().map(serde_json::from_slice).transpose()?;
        Ok(Cached { value, ttl: self.outcome.ttl(self.left) })
    }
}

type Load = BoxFuture<'static, Result<Option<Vec<u8>>, BoxError>>;

/// Runs a loader, and gives its value as JSON.
fn encoding<T, E, Fut>(loader: impl FnOnce() -> Fut + Send + 'static) -> Load
where
    T: Serialize + DeserializeOwned,
    E: Into<BoxError>,
    Fut: Future<Output = Result<Option<T>, E>> + Send + 'static,
{
    Box::pin(async {
        let Some(value) = loader().await.map_err(Into::into)? else { return Ok(None) };
        let json = serde_json::to_vec(&value)?;
        // Some values do not come back: NaN is written as `null`. Storing one would make every call load it again.
        serde_json::from_slice::<T>(&json).map_err(Unreadable)?;
        Ok(Some(json))
    })
}

/// A caller's loader as an origin. It can be called once, which is all that one lookup needs.
struct Loader {
    load: Mutex<Option<Load>>,
    timeout: Duration,
}

impl Origin for Loader {
    fn send(&self, _: Request<Body>, _: IpAddr, _: Turn) -> BoxFuture<'_, Result<OriginResponse, Failure>> {
        let load = self.load.lock().take();
        Box::pin(async move {
            let load = load.ok_or_else(|| Failure::from(Reason::OriginError))?;
            as_origin(self.timeout, async {
                let json = load.await?;
                let status = if json.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND };
                Ok(Response::builder().status(status).body(Body::Whole(json.unwrap_or_default().into()))?)
            })
            .await
        })
    }

    fn timeout(&self) -> Duration {
        self.timeout
    }
}
