//! `response_headers`: on every response, but never so that the next cache stores more than this one.

use super::check;
use crate::harness::{Reply, Rig};

const HEADERS: &str =
    "[defaults]\nresponse_headers = { cache-control = 'max-age=60', server = '', x-shop = 'soup' }";

#[tokio::test]
async fn misses_hits_and_304s_get_them_alike() {
    let rig = Rig::fleet(2, HEADERS).await;
    let reply = Reply::ok("").header("server", "app").header("x-shop", "a").header("x-shop", "b");
    rig.origin.set("/menu", reply.header("etag", "\"1\"").header("cache-control", "max-age=1"));

    let miss = rig.get("/menu").await;
    rig[1].until_entry("/menu", "fresh").await;
    let hits = [rig.get("/menu"), rig[1].get("/menu"), rig.get("/menu").header("if-none-match", "\"1\"")];

    for answer in
        [miss].into_iter().chain(futures_util::future::join_all(hits.map(IntoFuture::into_future)).await)
    {
        assert_eq!((answer.header("cache-control"), answer.header("server")), (Some("max-age=60"), None));
        assert_eq!(answer.listed("x-shop"), ["soup"]);
    }
}

#[tokio::test]
async fn what_is_not_stored_gets_all_but_cache_control() {
    let rig = Rig::with(&format!("{HEADERS}\nallow_methods = ['GET', 'PUT']\nset_cookie = 'strip'")).await;
    rig.origin.set("/me", Reply::ok("").header("cache-control", "private"));
    rig.origin.set("/welcome", Reply::ok("").header("set-cookie", "sid=1"));
    rig.origin.set("/broken", Reply::raw(""));

    for (call, cache_control) in [
        (rig.get("/me"), Some("private")),
        (rig.get("/menu").header("authorization", "a"), None),
        (rig.call("PUT", "/menu"), None),
        (rig.get("/welcome"), None),
        (rig.get("/broken"), Some("no-store")),
        (rig.call("DELETE", "/menu"), Some("no-store")),
        (rig.get("/a/../b"), Some("no-store")),
    ] {
        let answer = call.await;
        assert_eq!(
            (answer.header("cache-control"), answer.header("x-shop")),
            (cache_control, Some("soup")),
            "{answer:?}"
        );
    }
    assert_eq!(rig.get("/welcome").await.header("cache-control"), Some("max-age=60"));
}

#[tokio::test]
async fn the_next_cache_is_not_told_to_share_what_a_header_keeps_apart_here() {
    let rig = Rig::with(HEADERS).await;

    for detail in ["origin", "memory"] {
        let own = rig.get("/me").header("x-auth-token", "ann").await;
        assert_eq!((own.detail(), own.header("cache-control")), (detail, None));

        let variant = rig.get("/menu").header("x-branch", "7").await;
        assert_eq!((variant.detail(), variant.header("cache-control")), (detail, Some("max-age=60")));
        assert_eq!(variant.listed("vary"), ["x-branch"]);
    }
}

#[tokio::test]
async fn a_reload_changes_the_headers_of_stored_entries() {
    let rig = Rig::with(HEADERS).await;
    rig.origin.set("/menu", Reply::ok("").header("server", "app"));
    rig.get("/menu").await;

    rig.rewrite_config("defaults.response_headers = { x-shop = 'stew', server = 'edge' }");
    rig.reload().await;

    let hit = rig.get("/menu").await;
    assert_eq!(
        (hit.detail(), hit.header("x-shop"), hit.header("server")),
        ("memory", Some("stew"), Some("edge"))
    );
}

#[tokio::test]
async fn vary_keeps_the_coding_and_cors_exposes_the_caches_headers() {
    let rig =
        Rig::with("defaults.response_headers = { vary = 'Cookie', access-control-allow-origin = '*' }").await;
    rig.origin.set("/menu", Reply::json(&"1".repeat(1000)));

    let answer = rig.get("/menu").header("origin", "https://a.test").await;

    assert_eq!(answer.header("vary"), Some("Accept-Encoding, Cookie"));
    assert!(answer.header("access-control-expose-headers").unwrap().contains("Cache-Status"));
}

#[tokio::test]
async fn vary_and_set_cookie_add_to_the_origins() {
    let rig = Rig::with("defaults.response_headers = { vary = 'cookie, Origin', set-cookie = 'ab=1' }").await;
    rig.origin.set("/me", Reply::ok("").header("vary", "Cookie, X-User").header("set-cookie", "sid=2"));

    let pass = rig.get("/me").header("cookie", "sid=1").await;

    assert_eq!(pass.header("vary"), Some("Cookie, X-User, Origin"));
    assert_eq!(pass.listed("set-cookie"), ["sid=2", "ab=1"]);
}

#[tokio::test]
async fn check_refuses_to_let_the_next_cache_share_a_users_answers() {
    let session = "[session]\njwt.secret = 'a secret that is long enough for HS256'";
    for keyed in [
        "credentials = 'partition'",
        "key.claims = ['tenant']",
        "key.headers = ['x-api-key']",
        "key.headers = ['x-auth-token']",
    ] {
        for (headers, is_safe) in [
            ("cache-control = 'Private, max-age=60'", true),
            ("cache-control = 'no-store', expires = '0'", true),
            ("server = ''", true),
            ("cache-control = 'max-age=60'", false),
            ("cache-control = 'private=\"x-user\", max-age=60'", false),
            ("cache-control = ''", false),
            ("x-accel-expires = '60'", false),
            ("cloudflare-cdn-cache-control = 'max-age=60'", false),
            ("cache-control = 'private', cdn-cache-control = 'max-age=60'", false),
        ] {
            let (passed, said) =
                check(&format!("{keyed}\nresponse_headers = {{ {headers} }}\n{session}")).await;

            assert_eq!(
                (passed, said.contains("next cache")),
                (is_safe, !is_safe),
                "{keyed}, {headers}: {said}"
            );
        }
    }
}
