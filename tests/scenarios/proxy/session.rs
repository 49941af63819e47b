//! `[session]`. This file has logins that the application keeps in Redis, checked before the cache.

mod authorize;
mod claims;
mod jwt;
mod limits;
mod lookup;
mod random;
mod random_permissions;
mod tokens;
mod truth;

use crate::harness::{Redis, Reply, Rig, until};

const SETTINGS: &str = "
    session = { header = 'authorization', key = 'login:{token}', ttl = '30m', forward = { id = 'x-user-id' } }
    route = [
        { path = '/members', session = 'required', credentials = 'ignore' },
        { path = '/me', session = 'required', credentials = 'partition' },
        { path = '/assets', session = 'off' },
    ]";

async fn log_in(redis: &Redis, token: &str, id: &str) {
    let key = format!("login:{token}");
    redis.run(&["HSET", &key, "id", id]).await;
    redis.run(&["EXPIRE", &key, "100"]).await;
}

async fn seconds_left(redis: &Redis, token: &str) -> i64 {
    redis.run(&["TTL", &format!("login:{token}")]).await.as_i64().unwrap()
}

#[tokio::test]
async fn a_required_session_is_checked_before_any_cached_copy() {
    let rig = Rig::with(SETTINGS).await;
    log_in(&rig.redis, "ann", "1").await;
    log_in(&rig.redis, "bob", "2").await;

    assert_eq!(rig.get("/members").header("authorization", "Bearer ann").await.text(), "v1");
    assert_eq!(rig.get("/members").header("authorization", "bob").await.text(), "v1");

    for stranger in
        [rig.get("/members"), rig.get("//m%65mbers"), rig.get("/members").header("authorization", "eve")]
    {
        let answer = stranger.await;
        assert_eq!((answer.status, answer.detail()), (401, "no-session"));
    }
}

#[tokio::test]
async fn logging_out_takes_effect_at_once() {
    let rig = Rig::with(SETTINGS).await;
    log_in(&rig.redis, "ann", "1").await;
    rig.get("/members").header("authorization", "ann").await;

    rig.redis.run(&["DEL", "login:ann"]).await;

    assert_eq!(rig.get("/members").header("authorization", "ann").await.status, 401);
}

#[tokio::test]
async fn a_live_token_slides_its_expiry_on_every_route_that_is_not_off() {
    let rig = Rig::with(SETTINGS).await;

    for (token, path) in [("cat", "/assets"), ("ann", "/members"), ("bob", "/public")] {
        log_in(&rig.redis, token, "1").await;
        rig.get(path).header("authorization", token).await;
    }

    for token in ["ann", "bob"] {
        until("the expiry has slid", async || seconds_left(&rig.redis, token).await > 1700).await;
    }
    assert!(seconds_left(&rig.redis, "cat").await <= 100);
}

#[tokio::test]
async fn the_origin_learns_who_it_is_from_the_session_and_never_from_the_client() {
    let rig = Rig::with(SETTINGS).await;
    rig.origin.on("*", |seen| Reply::ok(seen.header("x-user-id").unwrap_or("nobody")));
    log_in(&rig.redis, "ann", "7").await;

    for (path, token, user) in [
        ("/me", "ann", "7"),
        ("/public", "ann", "7"),
        ("/public", "eve", "nobody"),
        ("/assets", "ann", "nobody"),
    ] {
        let answer = rig.get(path).header("authorization", token).header("x-user-id", "1").await;
        assert_eq!(answer.text(), user, "{path} for {token}");
    }
    assert_eq!(rig.get("/public").header("x-user-id", "1").await.text(), "nobody");
}

#[tokio::test]
async fn partition_caches_per_user_behind_a_session() {
    let rig = Rig::with(SETTINGS).await;
    log_in(&rig.redis, "ann", "1").await;
    log_in(&rig.redis, "bob", "2").await;

    for (token, version) in [("ann", "v1"), ("bob", "v2"), ("ann", "v1")] {
        assert_eq!(rig.get("/me").header("authorization", token).await.text(), version);
    }
}

#[tokio::test]
async fn the_token_is_a_credential_wherever_it_travels() {
    for (place, name, value) in
        [("header = 'x-login'", "x-login", "ann"), ("cookie = 'sid'", "cookie", "a=1; sid=ann")]
    {
        let settings =
            format!("defaults.credential_headers = []\nsession = {{ {place}, key = 'login:{{token}}' }}");
        let rig = Rig::with(&settings).await;
        log_in(&rig.redis, "ann", "1").await;

        assert_eq!(rig.get("/news").header(name, value).await.detail(), "credentials");
        until("the expiry has slid", async || seconds_left(&rig.redis, "ann").await > 100).await;
    }
}

#[tokio::test]
async fn a_key_that_is_no_hash_is_no_login() {
    let rig = Rig::with(SETTINGS).await;
    rig.redis.run(&["SET", "login:code", "123456", "EX", "100"]).await;

    assert_eq!(rig.get("/members").header("authorization", "code").await.status, 401);
    assert!(seconds_left(&rig.redis, "code").await <= 100);
}

#[tokio::test]
async fn a_cors_preflight_needs_no_session_but_any_other_options_does() {
    let rig = Rig::with(SETTINGS).await;
    let options = || rig.call("OPTIONS", "/members").header("origin", "https://app.test");

    assert_eq!(options().header("access-control-request-method", "GET").await.status, 200);
    assert_eq!(options().await.status, 401);
}

#[tokio::test]
async fn logins_can_live_in_a_redis_of_their_own_and_without_it_only_protected_routes_fail() {
    let (mut rig, logins) = (Rig::fleet(0, "").await, Redis::start().await);
    let setup = rig.setup().toml(SETTINGS).toml(&format!("session.redis = '{}'", logins.url()));
    rig.instances.push(setup.start().await);
    log_in(&logins, "ann", "1").await;
    assert_eq!(rig.get("/members").header("authorization", "ann").await.status, 200);

    logins.process.kill();

    let protected = rig.get("/members").header("authorization", "ann").await;
    assert_eq!((protected.status, protected.detail()), (503, "session-unavailable"));
    assert_eq!(rig.get("/public").header("authorization", "ann").await.status, 200);
}

#[tokio::test]
async fn a_token_that_is_logged_out_does_not_find_its_old_pages() {
    let rig = Rig::with("session.key = 'login:{token}'\ndefaults.credentials = 'partition'").await;
    log_in(&rig.redis, "ann", "1").await;
    let read = async || rig.get("/me").header("authorization", "ann").await.text().to_owned();
    assert_eq!([read().await, read().await], ["v1"; 2]);

    rig.redis.run(&["DEL", "login:ann"]).await;

    assert_eq!(read().await, "v2");
}

#[tokio::test]
async fn an_acl_that_forbids_sessions_does_not_take_redis_away() {
    let rig = Rig::with(SETTINGS).await;
    rig.redis.run(&["ACL", "SETUSER", "default", "resetkeys", "~herdless:*"]).await;

    assert_eq!(rig.get("/members").header("authorization", "ann").await.status, 503);

    rig.process.until_log("ACL").await;
    assert_eq!(rig.stat("/redis/outages").await, 0);
}
