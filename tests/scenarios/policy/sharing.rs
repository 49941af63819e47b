//! What may be shared between clients: private answers, credentials and cookies.

use std::collections::HashSet;

use crate::harness::{Crowd, Reply, Rig, Seen, until};

/// An answer that shows whose request the origin saw.
fn personal(seen: &Seen) -> Reply {
    let who =
        ["authorization", "cookie", "x-api-key", "x-user"].into_iter().find_map(|name| seen.header(name));
    Reply::ok(who.unwrap_or("nobody"))
}

#[tokio::test]
async fn waiters_for_a_private_answer_each_fetch_their_own_in_parallel() {
    let rig = Rig::fleet(2, "defaults.key.ignore_headers = ['x-user']").await;
    rig.origin.on("/me", |seen| personal(seen).header("cache-control", "private"));
    let mut held = rig.origin.hold("/me");
    let users = ["ann", "bob", "cat", "dan", "eve", "fay"];
    let crowd: Crowd = (0..6).map(|n| rig[n % 2].get("/me").header("x-user", users[n])).collect();
    rig.until_waiters(5).await;

    drop(held.next().await);
    rig.origin.until_calls("/me", 6).await;
    drop(held);

    assert_eq!(crowd.bodies().await, users);
}

#[tokio::test]
async fn a_url_that_is_personal_at_times_skips_the_queue_until_it_is_public_again() {
    let rig = Rig::start().await;
    rig.origin.on("/news", |seen| seen.version().header("cache-control", "no-store"));
    rig.get("/news").await;

    let held = rig.origin.hold("/news");
    let crowd = rig.spawn_gets("/news", 5);
    rig.origin.until_calls("/news", 6).await;
    drop(held);
    assert_eq!(crowd.bodies().await.into_iter().collect::<HashSet<_>>().len(), 5);

    rig.origin.set("/news", "for all");
    rig.get("/news").await;
    until("it is cached again", async || rig.get("/news").await.detail() == "memory").await;
}

#[tokio::test]
async fn one_4xx_does_not_open_the_gates_but_two_do() {
    let rig = Rig::start().await;
    rig.origin.set("*", Reply::status(403));
    for path in ["/once", "/twice", "/twice"] {
        rig.get(path).await;
    }
    let held = rig.origin.hold("*");

    let queued = rig.spawn_gets("/once", 4);
    let _unqueued = rig.spawn_gets("/twice", 4);
    rig.origin.until_calls("/twice", 6).await;
    rig.until_waiters(3).await;
    held.reply("soup");

    assert_eq!(queued.bodies().await, ["soup"; 4]);
    assert_eq!(rig.origin.calls("/once"), 2);
}

#[tokio::test]
async fn the_response_says_why_it_was_not_cached() {
    let rig = Rig::start().await;
    let cases = [
        ("no-store", "cache-control", "no-store"),
        ("private", "cache-control", "max-age=60, Private"),
        ("no-cache", "cache-control", "no-cache"),
        ("vary-star", "vary", "*"),
        ("set-cookie", "set-cookie", "sid=1"),
    ];

    for (reason, name, value) in cases {
        let path = format!("/{reason}");
        rig.origin.on(&path, move |seen| seen.version().header(name, value));
        for version in ["v1", "v2"] {
            let answer = rig.get(&path).await;
            assert_eq!((answer.text(), answer.ttl(), answer.detail()), (version, "None", reason));
            assert_eq!(answer.header(name), Some(value));
        }
    }
}

#[tokio::test]
async fn a_reason_for_not_caching_is_logged_once_with_the_setting_that_changes_it() {
    let rig = Rig::start().await;
    rig.origin.set("*", Reply::ok("").header("cache-control", "private"));
    rig.origin.set("/login", Reply::ok("").header("set-cookie", "sid=1"));

    for path in ["/a", "/b", "/a", "/login"] {
        rig.get(path).await;
    }

    rig.process.until_log("set_cookie").await;
    let lines = rig.process.logs("not cached");
    assert_eq!(lines.len(), 2, "{lines:?}");
    assert!(lines[0].contains("freshness"), "{lines:?}");
}

#[tokio::test]
async fn force_overrules_everything_the_origin_says_but_vary_star() {
    let rig = Rig::with("defaults.freshness = 'force'").await;
    rig.origin.on("/menu", |seen| seen.version().header("cache-control", "no-cache, private, no-store"));
    rig.origin.on("/star", |seen| seen.version().header("vary", "*"));
    rig.get("/menu").await;
    rig.get("/star").await;

    let hit = rig.get("/menu").await;

    assert_eq!((hit.text(), hit.header("cache-control")), ("v1", Some("no-cache, private, no-store")));
    assert_eq!(rig.get("/star").await.text(), "v2");
}

#[tokio::test]
async fn requests_with_credentials_neither_read_nor_fill_the_cache() {
    let rig = Rig::start().await;
    rig.origin.on("*", personal);

    for name in ["authorization", "cookie", "x-api-key"] {
        let path = format!("/{name}");
        let ann = rig.get(&path).header(name, "user=ann").await;
        let anonymous = rig.get(&path).await;
        let bob = rig.get(&path).header(name, "user=bob").await;

        assert_eq!([ann.text(), anonymous.text(), bob.text()], ["user=ann", "nobody", "user=bob"]);
        assert_eq!((bob.ttl(), bob.detail()), ("None", "credentials"));
    }
}

#[tokio::test]
async fn credential_headers_can_be_chosen() {
    let rig = Rig::with("defaults.credential_headers = ['X-User']").await;
    rig.get("/menu").await;

    assert_eq!(rig.get("/menu").header("x-user", "ann").await.detail(), "credentials");
    rig.get("/menu").header("x-api-key", "public").await;
    assert_eq!(rig.get("/menu").header("x-api-key", "public").await.detail(), "memory");
}

#[tokio::test]
async fn partition_keeps_a_copy_for_each_credential() {
    let rig = Rig::fleet(2, "defaults.credentials = 'partition'").await;
    rig.origin.on("/me", personal);

    for instance in &rig.instances {
        assert_eq!(instance.get("/me").header("authorization", "ann").await.text(), "ann");
        assert_eq!(instance.get("/me").header("authorization", "bob").await.text(), "bob");
        assert_eq!(instance.get("/me").header("x-api-key", "ann").await.text(), "ann");
        assert_eq!(instance.get("/me").await.text(), "nobody");
    }

    assert_eq!(rig.origin.calls("/me"), 4);
}

#[tokio::test]
async fn ignore_shares_one_copy_whatever_the_credential() {
    let rig = Rig::with("defaults.credentials = 'ignore'").await;
    rig.get("/menu").header("authorization", "ann").await;

    assert_eq!(rig.get("/menu").header("authorization", "bob").await.text(), "v1");
    assert_eq!(rig.origin.last("/menu").header("authorization"), Some("ann"));
}

#[tokio::test]
async fn credentials_reach_neither_redis_nor_logs_nor_metrics() {
    let rig = Rig::with("server.access_log = true\ndefaults.credentials = 'partition'").await;
    rig.origin.set("/me", Reply::ok("hello").header("vary", "authorization, cookie"));
    let ask = || rig.get("/me").header("authorization", "Bearer hunter2").header("cookie", "sid=hunter2");
    ask().await;
    assert_eq!(ask().await.detail(), "memory");
    rig.process.until_log("/me").await;
    rig.until_stat("/fills", 0).await;

    let mut written = rig.process.logs("");
    written.push(rig.admin_get("/metrics").await.text().to_owned());
    for key in rig.redis.keys("herdless:{*").await {
        written.push(format!("{key} {}", rig.redis.run(&["GET", &key]).await));
    }

    assert_eq!(written.iter().find(|text| text.contains("hunter2")), None);
}

#[tokio::test]
async fn analytics_cookies_are_removed_and_do_not_defeat_the_cache() {
    let rig = Rig::with("route = [{ path = '/live', cache = false }]").await;
    rig.origin.on("*", personal);

    assert_eq!(rig.get("/menu").header("cookie", "_ga_X1=a; _gid=b").await.text(), "nobody");
    assert_eq!(rig.get("/menu").header("cookie", "_fbp=c").await.detail(), "memory");
    assert_eq!(rig.get("/menu").header("cookie", "_ga=a; sid=ann").await.detail(), "credentials");
    assert_eq!(rig.get("/live").header("cookie", "_ga=a").await.text(), "_ga=a");
}

#[tokio::test]
async fn a_keyed_cookie_picks_an_entry_and_is_no_credential() {
    let rig = Rig::with("route = [{ path = '/menu', key = { cookies = ['lang'] } }]").await;
    rig.origin.on("/menu", personal);

    for cookie in ["lang=de", "lang=fr", "lang=de", "lang=fr"] {
        assert_eq!(rig.get("/menu").header("cookie", cookie).await.text(), cookie);
    }

    assert_eq!(rig.origin.calls("/menu"), 2);
    assert_eq!(rig.get("/menu").header("cookie", "lang=de; sid=ann").await.detail(), "credentials");
}

#[tokio::test]
async fn waiters_never_get_a_cookie_that_was_set_for_someone_else() {
    let rig = Rig::fleet(2, "").await;
    rig.origin.on("/menu", |seen| Reply::ok("soup").header("set-cookie", &format!("sid={}", seen.call)));
    let held = rig.origin.hold("/menu");
    let crowd = rig.spawn_gets("/menu", 4);

    rig.until_waiters(3).await;
    drop(held);

    let answers = crowd.answers().await;
    assert_eq!(
        answers.iter().filter_map(|answer| answer.header("set-cookie")).collect::<HashSet<_>>().len(),
        4
    );
}

#[tokio::test]
async fn strip_stores_the_answer_and_gives_the_cookie_to_the_fetcher_alone() {
    let rig = Rig::fleet(2, "defaults.set_cookie = 'strip'").await;
    let mut held = rig.origin.hold("/menu");
    let fetcher = rig.get("/menu").spawn();
    let fetch = held.next().await;
    let waiters = rig.spawn_gets("/menu", 2);

    rig.until_waiters(2).await;
    fetch.reply(Reply::ok("soup").header("set-cookie", "sid=1"));

    assert_eq!(fetcher.await.unwrap().header("set-cookie"), Some("sid=1"));
    for other in waiters.answers().await.into_iter().chain([rig.get("/menu").await]) {
        assert_eq!((other.text(), other.header("set-cookie")), ("soup", None));
    }
}

#[tokio::test]
async fn a_client_cannot_force_an_origin_call_or_shape_a_fill() {
    let rig = Rig::start().await;

    for directive in ["no-store", "no-cache", "max-age=0"] {
        let answer = rig.get("/menu").header("cache-control", directive).header("pragma", "no-cache").await;
        assert_eq!(answer.text(), "v1");
    }

    let fill = rig.origin.last("/menu");
    assert_eq!((fill.header("cache-control"), fill.header("pragma")), (None, None));
}

#[tokio::test]
async fn a_stricter_config_never_serves_what_a_looser_one_stored() {
    let mut rig = Rig::with("defaults.credentials = 'ignore'").await;
    rig.add("").await;
    rig.origin.on("/me", personal);

    rig[0].get("/me").header("authorization", "ann").await;

    assert_eq!(rig[1].get("/me").await.text(), "nobody");
}

#[tokio::test]
async fn a_key_that_was_unstorable_here_is_served_from_what_another_instance_has_stored_since() {
    let rig = Rig::fleet(2, "").await;
    rig.origin.set("/menu", Reply::status(302));
    rig[0].get("/menu").await;
    rig[1].get("/menu").await;
    // The time for which an instance trusts its own note.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;

    rig.origin.set("/menu", "soup");
    rig[0].get("/menu").await;

    assert_eq!(rig[1].get("/menu").await.detail(), "redis");
}
