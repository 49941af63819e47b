//! Knows which ids exist, so that requests for the others cost nothing.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use fastbloom::BloomFilter;
use http::{HeaderValue, Request, header};
use http_body_util::{BodyExt, Limited};
use tokio::task::JoinError;
use tokio_util::task::AbortOnDropHandle;
use tower::BoxError;

use crate::cache::origin::Turn;
use crate::cache::{Backend, Context};
use crate::fleet::{Checkpoint, LearnedIds};
use crate::http::body::Body;
use crate::policy::outcome::Failure;
use crate::proxy::list::{self, ListError};
use crate::purge::marker::KeyHash;
use crate::route::{BloomSettings, IdSource, Route};

const FIRST_RETRY: Duration = Duration::from_secs(1);
/// The filter is built a little better than asked, so that `false_positives` is a ceiling.
const MARGIN: f64 = 0.8;

pub(crate) struct Bloom {
    /// Empty until the first load.
    list: Arc<ArcSwapOption<List>>,
    learned: Arc<LearnedIds>,
    unnamed_id: KeyHash,
    _loader: AbortOnDropHandle<()>,
}

/// A route's list of ids, as it was last read.
struct List {
    filter: BloomFilter,
    digest: blake3::Hash,
    /// From just before it was read.
    read: Checkpoint,
    /// From just before it was first read with this content. A file that has not changed has none of
    /// the ids that were made since, however often it is read.
    changed: Checkpoint,
}

#[derive(Debug, thiserror::Error)]
enum LoadError {
    #[error("{0}")]
    Call(Failure),
    #[error("the source answered {0}")]
    Status(http::StatusCode),
    #[error("cannot read the source: {0}")]
    Body(BoxError),
    #[error(transparent)]
    List(#[from] ListError),
    #[error(transparent)]
    Panic(#[from] JoinError),
}

impl Bloom {
    /// Starts loading. Until that is done, it goes by `before`'s filter.
    pub(crate) fn start(
        backend: Arc<Backend>,
        settings: BloomSettings,
        learned: Arc<LearnedIds>,
        before: Option<&Self>,
    ) -> Self {
        let list = Arc::new(ArcSwapOption::new(before.and_then(|before| before.list.load_full())));
        let unnamed_id = backend.route.unnamed_id();
        let loader = tokio::spawn(keep_loaded(list.clone(), backend, settings, learned.clone()));
        Self { list, learned, unnamed_id, _loader: AbortOnDropHandle::new(loader) }
    }

    pub(crate) fn is_loaded(&self) -> bool {
        self.list.load().is_some()
    }

    /// Every id may exist while one has been made that neither the list nor the learned ids can name.
    pub(crate) fn may_have(&self, id: KeyHash) -> bool {
        self.list.load().as_ref().is_none_or(|list| {
            list.filter.contains(&id)
                || self.learned.may_have(id)
                || self.learned.may_have_learned_since(list.read, self.unnamed_id)
                || self.learned.has_overflowed_since(list.changed)
        })
    }
}

async fn keep_loaded(
    list: Arc<ArcSwapOption<List>>,
    backend: Arc<Backend>,
    settings: BloomSettings,
    learned: Arc<LearnedIds>,
) {
    learned.follow().await;
    let mut retry = FIRST_RETRY;
    loop {
        let read = learned.checkpoint();
        let pause = match load(&backend, &settings).await {
            Ok(Built { filter, ids, digest }) => {
                let bytes = filter.num_bits() / 8;
                let unchanged = list.load_full().filter(|before| before.digest == digest);
                let changed = unchanged.map_or(read, |before| before.changed);
                list.store(Some(Arc::new(List { filter, digest, read, changed })));
                tracing::info!(route = backend.route.name, ids, bytes, "bloom filter loaded");
                retry = FIRST_RETRY;
                settings.reload
            }
            Err(error) => {
                tracing::warn!(route = backend.route.name, "bloom filter not loaded: {error}");
                let pause = retry.min(settings.reload);
                retry = pause.saturating_mul(2);
                pause
            }
        };
        tokio::time::sleep(pause).await;
    }
}

async fn load(backend: &Backend, settings: &BloomSettings) -> Result<Built, LoadError> {
    let (route, share) = (backend.route.clone(), settings.false_positives * MARGIN);
    let read: Box<dyn FnOnce() -> Result<String, ListError> + Send> = match settings.source.clone() {
        IdSource::File(file) => Box::new(move || list::read(&file, list::LARGEST)),
        IdSource::Origin(uri) => {
            let bytes = fetch(backend, uri).await?;
            Box::new(move || list::text(&bytes).map(Cow::into_owned))
        }
    };
    let built = tokio::task::spawn_blocking(move || {
        let built = read().and_then(|text| build(&text, &route, share));
        // The list is many times the size of its filter, and an idle allocator would keep that room.
        #[cfg(feature = "server")]
        mimalloc::collect(true);
        built
    });
    Ok(built.await??)
}

async fn fetch(backend: &Backend, uri: http::Uri) -> Result<Vec<u8>, LoadError> {
    // The source is a path at the origin, so `strip_prefix` must leave it alone.
    let context = Context { origin_uri: Some(Box::new(uri.clone())), ..Context::new() };
    let mut request = Request::new(Body::empty());
    *request.uri_mut() = uri;
    request.headers_mut().insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    let response = backend.call(request, &context, Turn::Queue).await.map_err(LoadError::Call)?.response;
    if response.status() != http::StatusCode::OK {
        return Err(LoadError::Status(response.status()));
    }
    let (mut body, mut bytes) = (Limited::new(response.into_body(), list::LARGEST as usize), Vec::new());
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(LoadError::Body)?;
        bytes.extend_from_slice(&frame.into_data().unwrap_or_default());
    }
    Ok(bytes)
}

struct Built {
    filter: BloomFilter,
    ids: usize,
    digest: blake3::Hash,
}

/// Reads the list twice, to count and to insert, so that its ids are never all held at once.
fn build(text: &str, route: &Route, false_positives: f64) -> Result<Built, ListError> {
    let mut count = 0;
    list::ids(text, |_| count += 1)?;
    let mut filter = BloomFilter::with_false_pos(false_positives).expected_items(count.max(1024));
    list::ids(text, |id| {
        filter.insert(&route.id_hash(id));
    })?;
    Ok(Built { filter, ids: count, digest: blake3::hash(text.as_bytes()) })
}
