//! The Rust API: values and the tower layer, on caches that share a real Redis.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use futures_util::future::{BoxFuture, join_all};
use herdless::{Cache, Credentials, Error, Policy, Reach, Ttl};
use http::Request;
use http_body_util::BodyExt;
use tokio::sync::Semaphore;
use tower::ServiceExt;

use crate::harness::{PATIENCE, Redis, free_port, patiently, until};

/// A database whose every query answers with its own number, once it is let through.
#[derive(Clone)]
struct Database {
    queries: Arc<AtomicU32>,
    gate: Arc<Semaphore>,
}

type Query = BoxFuture<'static, Result<Option<u32>, std::io::Error>>;

impl Database {
    fn held() -> Self {
        Self { queries: Arc::default(), gate: Arc::new(Semaphore::new(0)) }
    }

    fn open() -> Self {
        let database = Self::held();
        database.release();
        database
    }

    fn release(&self) {
        self.gate.add_permits(1000);
    }

    fn queries(&self) -> u32 {
        self.queries.load(Ordering::SeqCst)
    }

    fn loader(&self) -> impl FnOnce() -> Query + Clone + Send + use<> {
        let this = self.clone();
        move || {
            Box::pin(async move {
                let number = this.queries.fetch_add(1, Ordering::SeqCst) + 1;
                drop(this.gate.acquire().await);
                Ok(Some(number))
            })
        }
    }
}

fn hour() -> Policy {
    Policy::new(Duration::from_hours(1))
}

async fn pair(redis: &Redis) -> [Cache; 2] {
    let connect = || Cache::builder().redis(redis.url()).redis_timeout(PATIENCE).connect();
    [connect().await.unwrap(), connect().await.unwrap()]
}

async fn broken() -> Result<Option<u32>, &'static str> {
    Err("no database")
}

#[tokio::test]
async fn a_crowd_on_two_instances_runs_one_loader() {
    let (redis, database, policy) = (Redis::start().await, Database::held(), hour());
    let caches = pair(&redis).await;

    let crowd = join_all((0..20).map(|n| caches[n % 2].get_or_refresh("k", &policy, database.loader())));
    let (answers, ()) = tokio::join!(crowd, async {
        until("a loader runs", async || database.queries() > 0).await;
        database.release();
    });

    let answers: Vec<_> = answers.into_iter().map(Result::unwrap).collect();
    assert!(answers.iter().all(|cached| cached.value == Some(1)));
    assert_eq!((answers.iter().filter(|cached| cached.ttl == Ttl::None).count(), database.queries()), (1, 1));
}

#[tokio::test]
async fn a_loader_that_began_before_an_invalidation_cannot_put_its_value_back() {
    let (redis, database, policy) = (Redis::start().await, Database::held(), hour());
    let [reader, writer] = pair(&redis).await;

    let (slow, ()) = tokio::join!(reader.get_or_refresh("k", &policy, database.loader()), async {
        until("the loader runs", async || database.queries() == 1).await;
        assert_eq!(writer.invalidate("k").await, Reach::Fleet);
        database.release();
    });

    assert_eq!(slow.unwrap().value, Some(1));
    assert_eq!(writer.get_or_refresh("k", &policy, database.loader()).await.unwrap().value, Some(2));
}

#[tokio::test]
async fn a_set_value_replaces_the_copy_in_another_instances_memory_whatever_its_policy() {
    let (redis, database) = (Redis::start().await, Database::open());
    let [reader, writer] = pair(&redis).await;
    let read = async || reader.get_or_refresh("k", &hour().tag("a"), database.loader()).await.unwrap().value;
    assert_eq!(read().await, Some(1));

    writer.set("k", &hour(), &7).await.unwrap();

    until("the reader has it", async || read().await == Some(7)).await;
    assert_eq!(database.queries(), 1);
}

#[tokio::test]
async fn a_stale_value_is_refreshed_and_covers_for_a_failing_loader() {
    let (cache, database) = (Cache::builder().connect().await.unwrap(), Database::open());
    let policy = hour().refresh(Duration::ZERO);
    cache.set("k", &policy, &7).await.unwrap();

    let refreshed = cache.get_or_refresh("k", &policy, database.loader()).await.unwrap();
    let covered = cache.get_or_refresh("k", &policy, broken).await.unwrap();

    assert_eq!((refreshed.value, refreshed.ttl, covered.value), (Some(1), Ttl::Void, Some(1)));
    assert!(matches!(covered.ttl, Ttl::Left(_)));
}

#[tokio::test]
async fn a_loader_that_fails_panics_or_hangs_is_an_error() {
    let cache = Cache::builder().connect().await.unwrap();
    let panics = async || Ok::<_, Error>(broken().await.unwrap());

    let failed = cache.get_or_refresh("fails", &hour(), broken).await.unwrap_err();
    let panicked = cache.get_or_refresh("panics", &hour(), panics).await.unwrap_err();
    let hung = cache
        .get_or_refresh("hangs", &hour().timeout(Duration::from_millis(10)), Database::held().loader())
        .await;

    assert_eq!(failed.to_string(), "the loader failed: no database");
    assert!(matches!((panicked, hung), (Error::Loader(_), Err(Error::Timeout))));
}

#[tokio::test]
async fn a_value_of_an_older_shape_is_loaded_again() {
    let cache = Cache::builder().connect().await.unwrap();
    cache.set("k", &hour(), "once a string").await.unwrap();

    let cached = cache.get_or_refresh("k", &hour(), Database::open().loader()).await.unwrap();

    assert_eq!(cached.value, Some(1));
}

#[tokio::test]
async fn without_its_redis_a_cache_works_alone_and_says_that_purges_are_queued() {
    let nobody = format!("redis://127.0.0.1:{}", free_port());
    let (cache, database) = (Cache::builder().redis(nobody).connect().await.unwrap(), Database::open());
    let read = async || cache.get_or_refresh("k", &hour(), database.loader()).await.unwrap().value;

    assert_eq!([read().await, read().await], [Some(1); 2]);
    assert_eq!(cache.invalidate("k").await, Reach::Queued);
    assert_eq!(read().await, Some(2));
    assert!(matches!(Cache::builder().redis("localhost").connect().await, Err(Error::Settings(_))));
}

/// The body and `X-Cache-Ttl` of an answer.
async fn send(app: &Router, request: http::request::Builder) -> (String, String) {
    let response = app.clone().oneshot(request.body(Body::empty()).unwrap()).await.unwrap();
    let ttl = response.headers()["x-cache-ttl"].to_str().unwrap().to_owned();
    (String::from_utf8(response.into_body().collect().await.unwrap().to_bytes().into()).unwrap(), ttl)
}

fn menu(database: &Database, cache: &Cache) -> Router {
    let loader = database.loader();
    let read = async move || loader().await.unwrap().unwrap().to_string();
    Router::new().route("/menu", get(read).put(async || "done")).layer(cache.named_layer("shop", &hour()))
}

#[tokio::test]
async fn the_layer_shares_entries_keeps_users_out_of_them_and_purges_on_a_write() {
    let (redis, database) = (Redis::start().await, Database::open());
    let [first, second] = pair(&redis).await.map(|cache| menu(&database, &cache));

    assert_eq!(send(&first, Request::get("/menu")).await, ("1".into(), "None".into()));
    let (body, ttl) = send(&second, Request::get("/menu")).await;
    assert!(body == "1" && ttl.parse::<u32>().is_ok(), "{body} {ttl}");
    assert_eq!(send(&second, Request::get("/menu").header("authorization", "Bearer a")).await.0, "2");

    send(&second, Request::put("/menu")).await;

    assert_eq!(send(&second, Request::get("/menu")).await, ("3".into(), "None".into()));
}

#[tokio::test]
async fn nested_routers_and_other_hosts_have_entries_of_their_own() {
    let (cache, database) = (Cache::builder().connect().await.unwrap(), Database::open());
    let app = Router::new().nest("/lunch", menu(&database, &cache)).nest("/dinner", menu(&database, &cache));

    let mut bodies = Vec::new();
    for url in ["/lunch/menu", "/dinner/menu", "http://other/lunch/menu", "/lunch/menu"] {
        bodies.push(send(&app, Request::get(url)).await.0);
    }

    assert_eq!(bodies, ["1", "2", "3", "1"]);
}

#[tokio::test]
async fn warming_more_keys_than_the_purge_log_holds_loses_none() {
    let redis = Redis::start().await;
    let cache =
        Cache::builder().redis(redis.url()).redis_timeout(PATIENCE).purge_log(4).connect().await.unwrap();

    for id in 0..20 {
        cache.set(&id.to_string(), &hour(), &id).await.unwrap();
    }

    assert_eq!(cache.get_or_refresh("0", &hour(), broken).await.unwrap().value, Some(0));
}

#[tokio::test]
async fn two_layers_on_one_request_do_not_wait_for_each_other() {
    let (cache, database) = (Cache::builder().connect().await.unwrap(), Database::open());
    let app =
        menu(&database, &cache).layer(cache.named_layer("shop", &hour().credentials(Credentials::Ignore)));
    let same = menu(&database, &cache).layer(cache.named_layer("shop", &hour()));

    assert_eq!(send(&app, Request::get("/menu").header("cookie", "a=1")).await.0, "1");
    assert_eq!(send(&app, Request::get("/menu").header("cookie", "a=2")).await.0, "1");
    assert_eq!(patiently("an answer", send(&same, Request::get("/menu"))).await.0, "2");
}

#[tokio::test]
async fn layers_of_different_names_share_nothing_whatever_the_host() {
    let cache = Cache::builder().connect().await.unwrap();
    let app = |name: &'static str| {
        Router::new().route("/report", get(async move || name)).layer(cache.named_layer(name, &hour()))
    };

    for name in ["internal", "public"] {
        assert_eq!(send(&app(name), Request::get("/report").header("host", "internal.test")).await.0, name);
    }
}

#[tokio::test]
async fn a_service_behind_the_layer_still_sees_its_path_parameters() {
    let cache = Cache::builder().connect().await.unwrap();
    let shop = get(async |axum::extract::Path(id): axum::extract::Path<String>| id);
    let app = Router::new()
        .nest("/v1", Router::new().route("/shop/{id}", shop).layer(cache.named_layer("shop", &hour())));

    assert_eq!(send(&app, Request::get("/v1/shop/7")).await.0, "7");
}

#[tokio::test]
async fn a_plain_get_reads_another_instances_value_and_loads_nothing() {
    let redis = Redis::start().await;
    let [writer, reader] = pair(&redis).await;
    assert_eq!(reader.get::<u32>("k", &hour()).await.unwrap(), None);

    writer.set("k", &hour(), &7).await.unwrap();

    let stale = hour().refresh(Duration::ZERO);
    assert_eq!(reader.get("k", &stale).await.unwrap(), Some(7));
    assert_eq!(reader.get::<u32>("k", &stale.mode(herdless::Mode::Wait)).await.unwrap(), None);
    assert!(matches!(reader.get::<String>("k", &hour()).await, Err(Error::Json(_))));
    reader.invalidate("k").await;
    assert_eq!(reader.get::<u32>("k", &hour()).await.unwrap(), None);
}

#[tokio::test]
async fn responses_are_purged_by_url_and_by_prefix() {
    let (cache, database) = (Cache::builder().connect().await.unwrap(), Database::open());
    let app = menu(&database, &cache);
    let read = async || {
        [send(&app, Request::get("/menu?day=1")).await.0, send(&app, Request::get("/menu?day=2")).await.0]
    };
    assert_eq!(read().await, ["1", "2"]);

    cache.invalidate_url("https://any.test/menu?day=2").await.unwrap();
    assert_eq!(read().await, ["1", "3"]);
    cache.invalidate_prefix("/me").await.unwrap();
    assert_eq!(read().await, ["4", "5"]);
    assert!(matches!(cache.invalidate_url("menu").await, Err(Error::Url(_))));
}

#[tokio::test]
async fn the_figures_count_values_and_responses() {
    let (cache, database) = (Cache::builder().connect().await.unwrap(), Database::open());
    let app = menu(&database, &cache);

    for _ in 0..3 {
        cache.get_or_refresh("k", &hour(), database.loader()).await.unwrap();
        send(&app, Request::get("/menu")).await;
    }
    cache.get_or_refresh("broken", &hour(), broken).await.unwrap_err();

    let stats = cache.stats();
    assert_eq!(
        (stats.hits, stats.misses, stats.failures, stats.origin_calls, stats.memory_entries),
        (4, 2, 1, 3, 2)
    );
}

#[tokio::test]
async fn a_shutdown_delivers_queued_purges_if_redis_returns_in_time() {
    let port = free_port();
    let connect = || Cache::builder().redis(format!("redis://127.0.0.1:{port}")).connect();
    let (patient, hurried) = (connect().await.unwrap(), connect().await.unwrap());
    for (cache, key) in [(&patient, "kept"), (&hurried, "lost")] {
        cache.invalidate(key).await;
        assert_eq!((cache.stats().redis_is_away, cache.stats().queued_purges), (true, 1));
    }

    assert_eq!(hurried.shutdown(Duration::ZERO).await, Reach::Queued);
    let (reach, redis) = tokio::join!(patient.shutdown(PATIENCE), Redis::start_on(port, &[]));

    assert_eq!(reach, Reach::Fleet);
    assert_eq!(
        redis.run(&["ZRANGE", "herdless:purges", "(0", "+inf", "BYSCORE"]).await.as_array().unwrap().len(),
        1
    );
}

#[tokio::test]
async fn a_value_that_does_not_read_back_is_an_error_that_backs_off_and_purges_nothing() {
    let redis = Redis::start().await;
    let [cache, _] = pair(&redis).await;
    let read = async || cache.get_or_refresh("k", &hour(), async || Ok::<_, Error>(Some(f64::NAN))).await;

    assert!(matches!((read().await, read().await), (Err(Error::Json(_)), Err(Error::Backoff))));
    assert_eq!((cache.stats().origin_calls, cache.stats().memory_entries), (1, 0));
}
