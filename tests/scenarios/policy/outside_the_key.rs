//! What can shape an answer without being part of its URL, and so must not reach another client.

use crate::harness::{Reply, Rig, Seen};

const TRUSTING: &str = "server.trusted_proxies = ['127.0.0.1']\n";
const ALLOW: &str = "access-control-allow-origin";

const DATED: (&str, &str) = ("last-modified", "Mon, 01 Jan 2024 00:00:00 GMT");

#[tokio::test]
async fn a_page_made_for_one_user_is_not_revalidated_for_another() {
    let rig = Rig::with("defaults.freshness = 'origin'").await;
    let no_lifetime = [
        "",
        "no-cache",
        "max-age=0",
        "must-revalidate",
        "max-age=0, must-revalidate",
        "max-age=0, stale-while-revalidate=60",
    ];
    for credential in ["cookie", "authorization", "x-api-key"] {
        for (n, directives) in no_lifetime.into_iter().enumerate() {
            let path = format!("/{credential}/{n}");
            rig.origin.on(&path, move |seen| match seen.header("if-modified-since") {
                Some(_) => Reply::status(304),
                None => Reply::ok(seen.header(credential).unwrap())
                    .header(DATED.0, DATED.1)
                    .header("cache-control", directives),
            });

            for user in ["user=1", "user=2"] {
                let answer = rig.get(&path).header(credential, user).await;
                assert_eq!(answer.text(), user, "{credential}: {directives}");
            }
        }
    }
}

#[tokio::test]
async fn only_analytics_cookies_are_ignored_by_default() {
    let rig = Rig::start().await;

    rig.get("/a").header("cookie", "_ga=1; _ga_X1=2; _gat_UA=3; _hjSession_7=4").await;
    assert_eq!(rig.origin.last("/a").header("cookie"), None);

    for login in ["_gallery_session=7", "_gateway=7", "_hjem_session=7"] {
        assert_eq!(rig.get("/a").header("cookie", login).await.detail(), "credentials");
        assert_eq!(rig.origin.last("/a").header("cookie"), Some(login));
    }
}

fn redirect_to(location: &str) -> Reply {
    Reply::status(301).header("location", location)
}

#[tokio::test]
async fn a_redirect_for_a_rewritten_url_is_relayed_and_the_plain_url_is_still_cached() {
    let rig = Rig::with("defaults.key = { ignore_query = ['utm_*'], sort_query = true }").await;
    for (sent, plain) in [("/a?utm_source=mail", "/a"), ("/b?y=1&x=1", "/b?x=1&y=1")] {
        let path = &plain[..2];
        rig.origin
            .on(path, move |seen| if seen.target == plain { "page".into() } else { redirect_to(plain) });

        for _ in 0..2 {
            let relayed = rig.get(sent).await;
            assert_eq!((relayed.status, relayed.detail()), (301, "rewritten-url"));
        }
        assert_eq!(rig.spawn_gets(plain, 5).bodies().await, ["page"; 5]);
        assert_eq!(rig.origin.calls(path), 3);
    }
}

#[tokio::test]
async fn waiters_for_the_plain_url_do_not_get_the_redirect_of_a_rewritten_one() {
    let rig = Rig::fleet(2, "defaults.key.ignore_query = ['utm_*']").await;
    let mut held = rig.origin.hold("/a");
    let tracked = rig.get("/a?utm_source=mail").spawn();
    let first = held.next().await;
    let crowd = rig.spawn_gets("/a", 6);
    rig.until_waiters(6).await;

    held.reply("page");
    first.reply(redirect_to("/a"));

    assert_eq!((tracked.await.unwrap().status, crowd.bodies().await), (301, vec!["page".to_owned(); 6]));
    assert_eq!(rig.origin.calls("/a"), 2);
}

#[tokio::test]
async fn a_stored_redirect_is_not_served_to_the_url_that_it_points_at() {
    let rig = Rig::with("defaults.key.ignore_query = ['lang']").await;
    rig.origin.on("/a", |seen| if seen.target == "/a" { redirect_to("/a?lang=en") } else { "page".into() });

    assert_eq!([rig.get("/a").await.status, rig.get("/a?lang=en").await.status], [301, 200]);
}

/// An origin that answers with the value of one request header.
fn echo(name: &'static str) -> impl Fn(&Seen) -> Reply {
    move |seen| Reply::ok(seen.header(name).unwrap_or("none"))
}

#[tokio::test]
async fn a_header_that_can_change_the_url_host_or_method_shapes_only_its_own_answer() {
    let rig = Rig::with(TRUSTING).await;
    for (name, value) in [
        ("forwarded", "for=192.0.2.1;host=other.test"),
        ("x-forwarded-prefix", "/other"),
        ("x_forwarded_host", "other.test"),
        ("x-forwarded-port", "8443"),
        ("x-forwarded-proto", "https"),
        ("x-original-url", "/admin"),
        ("x-http-method-override", "HEAD"),
        ("range", "items=5-6"),
        ("range", "0-24"),
    ] {
        let path = format!("/{name}/{}", value.len());
        rig.origin.on(&path, echo(name));

        for _ in 0..2 {
            assert_eq!(rig.get(&path).header(name, value).await.text(), value);
            assert_ne!(rig.get(&path).await.text(), value);
        }
        assert_eq!(rig.origin.calls(&path), 2, "{name}");
    }
}

#[tokio::test]
async fn neither_a_clients_address_nor_a_header_that_the_upstream_replaces_splits_the_cache() {
    let rig = Rig::with(&format!("{TRUSTING}upstream.headers = {{ x-forwarded-port = '443' }}")).await;

    for n in 1..4 {
        let call = rig.get("/a").header("x-forwarded-for", &format!("192.0.2.{n}"));
        let call =
            call.header("forwarded", &format!("for=192.0.2.{n}")).header("x-forwarded-port", &n.to_string());
        assert_eq!(call.await.text(), "v1");
    }
}

#[tokio::test]
async fn a_whole_url_is_warmed_for_clients_who_come_by_its_scheme() {
    let rig = Rig::with(TRUSTING).await;

    rig.admin_post("/warm", serde_json::json!({ "urls": ["https://shop.test/a"] })).await;

    assert_eq!(rig.get("/a").header("x-forwarded-proto", "https").await.detail(), "memory");
}

fn cors(seen: &Seen) -> Reply {
    seen.header("origin").map_or(seen.version(), |site| seen.version().header(ALLOW, site))
}

#[tokio::test]
async fn each_site_gets_its_own_cors_headers_although_the_origin_sends_no_vary() {
    let rig = Rig::fleet(2, "").await;
    rig.origin.on("/a", cors);
    rig.get("/a").await;

    for instance in rig.instances.iter().cycle().take(4) {
        for site in ["https://a.test", "https://b.test"] {
            assert_eq!(instance.get("/a").header("origin", site).await.header(ALLOW), Some(site));
        }
        assert_eq!(instance.get("/a").await.header(ALLOW), None);
    }
    assert_eq!(rig.origin.calls("/a"), 4);
}

#[tokio::test]
async fn a_waiter_does_not_get_an_answer_that_lacks_its_cors_headers() {
    let rig = Rig::start().await;
    rig.origin.on("/a", cors);
    let mut held = rig.origin.hold("/a");
    let plain = rig.get("/a").spawn();
    let first = held.next().await;
    let browser = rig.get("/a").header("origin", "https://a.test").spawn();
    rig.until_waiters(1).await;

    drop((first, held));

    assert_eq!(plain.await.unwrap().header(ALLOW), None);
    assert_eq!(browser.await.unwrap().header(ALLOW), Some("https://a.test"));
}

#[tokio::test]
async fn an_answer_that_allows_every_site_is_shared_by_all() {
    let rig = Rig::start().await;
    rig.origin.on("/a", |seen| seen.version().header(ALLOW, "*"));

    for site in ["https://a.test", "https://b.test"] {
        assert_eq!(rig.get("/a").header("origin", site).await.text(), "v1");
    }
}

#[tokio::test]
async fn an_echoed_request_id_is_the_clients_own() {
    let rig = Rig::start().await;
    rig.origin.on("/a", |seen| seen.version().header("x-request-id", seen.header("x-request-id").unwrap()));

    for id in ["first", "second"] {
        let answer = rig.get("/a").header("x-request-id", id).await;
        assert_eq!((answer.text(), answer.header("x-request-id")), ("v1", Some(id)));
    }
    assert_eq!(rig.get("/a").await.header("x-request-id"), None);
}

#[tokio::test]
async fn a_304_that_echoes_no_request_id_does_not_bring_back_the_first_clients() {
    let rig = Rig::start().await;
    rig.origin.set("/a", Reply::ok("page").header("etag", "\"7\"").header("x-request-id", "first"));
    rig.get("/a").header("x-request-id", "first").await;
    rig.origin.set("/a", Reply::status(304));
    rig.make_stale("/a").await;

    let answer = rig.get("/a").header("x-request-id", "second").await;

    assert_eq!((answer.ttl(), answer.header("x-request-id")), ("Void", Some("second")));
}

#[tokio::test]
async fn tokens_that_lack_a_keyed_session_field_are_not_cached() {
    let rig = Rig::with(
        "session = { key = 'login:{token}', forward = { tenant = 'x-tenant' } }
         defaults = { credentials = 'ignore', key.headers = ['x-tenant'] }",
    )
    .await;
    rig.origin.on("/me", echo("authorization"));
    rig.redis.run(&["HSET", "login:ann", "id", "1"]).await;
    rig.redis.run(&["HSET", "login:bob", "id", "2"]).await;

    for (token, reason) in [
        ("ann", "missing-claim"),
        ("bob", "missing-claim"),
        ("unknown", "token-not-live"),
        (&"long".repeat(2000), "token-not-live"),
    ] {
        let answer = rig.get("/me").header("authorization", token).await;
        assert_eq!((answer.text(), answer.detail()), (token, reason));
    }
}
