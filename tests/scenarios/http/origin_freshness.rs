//! `freshness = "origin"`: a shared cache by RFC 9111, 5861 and 9213.

use std::time::{Duration, SystemTime};

use crate::harness::{Reply, Rig, until};

const BY_ORIGIN: &str = "defaults.freshness = 'origin'";

/// A copy that is a minute past its `max-age` on arrival, so no test has to wait for that.
fn overdue(directives: &str) -> Reply {
    let control = format!("max-age=60, {directives}");
    Reply::ok("old").header("cache-control", &control).header("age", "120").header("etag", "\"old\"")
}

#[tokio::test]
async fn x_accel_expires_does_not_share_a_page_that_was_made_for_a_cookie() {
    let rig = Rig::with("defaults.freshness = 'origin'").await;
    rig.origin
        .on("/a", |seen| seen.version().header("cache-control", "no-cache").header("x-accel-expires", "60"));

    rig.get("/a").header("cookie", "s=ann").await;

    assert_eq!(rig.get("/a").await.text(), "v2");
}

#[tokio::test]
async fn x_accel_expires_forbids_storing_or_gives_the_lifetime() {
    for (freshness, lifetime, second) in [
        ("route", "0", "no-store"),
        ("route", "@1", "no-store"),
        ("force", "0", "memory"),
        ("origin", "0", "no-store"),
        ("origin", "60", "memory"),
        ("origin", "@99999999999", "memory"),
        ("origin", "off", "no-lifetime"),
    ] {
        let rig = Rig::with(&format!("defaults.freshness = '{freshness}'")).await;
        rig.origin.on("/a", move |seen| {
            seen.version().header("cache-control", "max-age=0").header("x-accel-expires", lifetime)
        });

        rig.get("/a").await;

        assert_eq!(rig.get("/a").await.detail(), second, "{freshness} {lifetime}");
    }
}

#[tokio::test]
async fn the_origins_headers_decide_what_is_reused() {
    let rig = Rig::with(BY_ORIGIN).await;
    let in_an_hour = httpdate::fmt_http_date(SystemTime::now() + Duration::from_hours(1));
    let cases: [(&[(&str, &str)], bool); 12] = [
        (&[("cache-control", "max-age=600")], true),
        (&[("cache-control", "max-age=0, s-maxage=600")], true),
        (&[("expires", &in_an_hour)], true),
        (&[("last-modified", "Tue, 02 Jan 2024 10:00:00 GMT")], true),
        (&[("cache-control", "no-store"), ("cdn-cache-control", "max-age=600")], true),
        (&[], false),
        (&[("expires", "0")], false),
        (&[("cache-control", "max-age=600, s-maxage=0")], false),
        (&[("cache-control", "max-age=600, private")], false),
        (&[("cache-control", "max-age=600, no-cache")], false),
        (&[("cache-control", "max-age=600"), ("age", "601")], false),
        (&[("cache-control", "max-age=600"), ("cdn-cache-control", "no-store")], false),
    ];

    for (n, (headers, reused)) in cases.into_iter().enumerate() {
        let path = format!("/{n}");
        let reply = headers.iter().fold(Reply::ok("soup"), |reply, (name, value)| reply.header(name, value));
        rig.origin.set(&path, reply);
        rig.get(&path).await;
        rig.get(&path).await;
        assert_eq!(rig.origin.calls(&path) == 1, reused, "{headers:?}");
    }
}

#[tokio::test]
async fn any_status_with_a_lifetime_is_stored_and_a_404_without_one_is_not() {
    let rig = Rig::with(BY_ORIGIN).await;
    rig.origin.set("/moved", Reply::status(302).header("cache-control", "max-age=600"));
    rig.origin.set("/missing", Reply::status(404));

    for path in ["/moved", "/missing"].repeat(2) {
        rig.get(path).await;
    }

    assert_eq!((rig.origin.calls("/moved"), rig.origin.calls("/missing")), (1, 2));
}

#[tokio::test]
async fn age_includes_the_time_spent_in_caches_upstream() {
    let rig = Rig::with(BY_ORIGIN).await;
    rig.origin.set("/menu", Reply::ok("soup").header("cache-control", "max-age=600").header("age", "100"));
    rig.get("/menu").await;

    let age: u32 = rig.get("/menu").await.header("age").unwrap().parse().unwrap();

    assert!((100..130).contains(&age), "{age}");
}

#[tokio::test]
async fn a_cold_herd_still_costs_one_origin_request() {
    let rig = Rig::fleet(2, BY_ORIGIN).await;
    let held = rig.origin.hold("/menu");
    let crowd = rig.spawn_gets("/menu", 10);

    rig.until_waiters(9).await;
    held.reply(Reply::ok("soup").header("cache-control", "max-age=600"));

    assert_eq!(crowd.bodies().await, ["soup"; 10]);
    assert_eq!(rig.origin.calls("/menu"), 1);
}

#[tokio::test]
async fn no_cache_is_revalidated_for_every_request() {
    let rig = Rig::with(BY_ORIGIN).await;
    rig.origin.on("/menu", |seen| {
        let reply = if seen.header("if-none-match").is_some() { Reply::status(304) } else { seen.version() };
        reply.header("cache-control", "no-cache").header("etag", "\"one\"")
    });

    for calls in 1..=3 {
        assert_eq!(rig.get("/menu").await.text(), "v1");
        assert_eq!(rig.origin.calls("/menu"), calls);
    }
}

#[tokio::test]
async fn stale_while_revalidate_answers_at_once_and_refreshes_behind() {
    let rig = Rig::with(BY_ORIGIN).await;
    rig.origin.set("/menu", overdue("stale-while-revalidate=600"));
    rig.get("/menu").await;
    let held = rig.origin.hold("/menu");

    assert_eq!(rig.get("/menu").await.text(), "old");
    held.reply(Reply::ok("new").header("cache-control", "max-age=600"));

    until("the new copy is served", async || rig.get("/menu").await.text() == "new").await;
    assert_eq!(rig.origin.calls("/menu"), 2);
}

#[tokio::test]
async fn a_failed_refresh_serves_stale_only_as_the_origin_allowed() {
    let rig = Rig::with(BY_ORIGIN).await;

    for (n, (directives, failure, status)) in [
        ("stale-if-error=600", Reply::status(500), 200),
        ("stale-if-error=30", Reply::status(500), 500),
        ("stale-while-revalidate=30", Reply::status(500), 500),
        ("public", Reply::raw(""), 200),
        ("must-revalidate", Reply::raw(""), 504),
        ("proxy-revalidate", Reply::raw(""), 504),
    ]
    .into_iter()
    .enumerate()
    {
        let path = format!("/{n}");
        rig.origin.set(&path, overdue(directives));
        rig.get(&path).await;
        rig.origin.set(&path, failure);

        assert_eq!(rig.get(&path).await.status, status, "{directives}");
    }
}

#[tokio::test]
async fn an_answer_to_authorization_is_shared_only_if_the_origin_says_so() {
    let rig = Rig::with(BY_ORIGIN).await;
    rig.origin.on("/mine", |seen| seen.version().header("cache-control", "max-age=600"));
    rig.origin.on("/ours", |seen| seen.version().header("cache-control", "public, max-age=600"));

    assert_eq!(rig.get("/mine").header("authorization", "ann").await.detail(), "authorization");
    rig.get("/ours").header("authorization", "ann").await;

    assert_eq!(rig.get("/mine").header("authorization", "bob").await.text(), "v2");
    assert_eq!(rig.get("/ours").header("authorization", "bob").await.text(), "v1");
}

#[tokio::test]
async fn a_failure_on_a_cold_key_starts_no_backoff() {
    let rig = Rig::with("defaults = { freshness = 'origin', error_backoff = '1m' }").await;
    rig.origin.on("/menu", |seen| if seen.call == 1 { Reply::status(500) } else { seen.version() });

    assert_eq!(rig.get("/menu").await.status, 500);
    assert_eq!(rig.get("/menu").await.text(), "v2");
}

#[tokio::test]
async fn set_cookie_store_replays_the_cookie() {
    let rig = Rig::with("defaults = { freshness = 'origin', set_cookie = 'store' }").await;
    rig.origin
        .set("/menu", Reply::ok("soup").header("cache-control", "max-age=600").header("set-cookie", "a=1"));
    rig.get("/menu").await;

    let hit = rig.get("/menu").await;

    assert_eq!((hit.detail(), hit.header("set-cookie")), ("memory", Some("a=1")));
}

#[tokio::test]
async fn a_page_made_for_a_cookie_is_not_shared_on_a_guess_or_in_an_outage() {
    let rig = Rig::with(BY_ORIGIN).await;
    for (path, name, value) in
        [("/tagged", "etag", "\"ann\""), ("/dated", "last-modified", "Tue, 02 Jan 2024 10:00:00 GMT")]
    {
        rig.origin.set(path, Reply::ok("for ann").header(name, value));
        rig.get(path).header("cookie", "sid=ann").await;
        rig.origin.set(path, Reply::raw(""));

        assert_eq!(rig.get(path).header("cookie", "sid=bob").await.status, 502, "{path}");
    }
}

#[tokio::test]
async fn one_users_unshared_answer_leaves_the_public_entry_in_place() {
    let rig = Rig::with(BY_ORIGIN).await;
    rig.origin.set("/menu", overdue("stale-if-error=600"));
    rig.get("/menu").await;
    rig.origin.set("/menu", Reply::ok("for ann").header("cache-control", "max-age=60"));
    assert_eq!(rig.get("/menu").header("authorization", "ann").await.text(), "for ann");

    rig.origin.set("/menu", Reply::status(500));

    assert_eq!(rig.get("/menu").await.text(), "old");
}
