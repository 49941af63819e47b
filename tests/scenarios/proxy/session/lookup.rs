//! `session.lookup`: opaque tokens, whose claims the origin gives.

use serde_json::json;

use crate::harness::{Crowd, Reply, Rig, Seen, until};

const SETTINGS: &str = "
    session.lookup = { path = '/me?fields=org', refresh = '1h' }
    defaults.key.claims = ['/org/id']
    route = [
        { path = '/members', session = 'required' },
        { path = '/logout', cache = false, invalidates.session = true },
        { path = '/public', key.claims = [], credentials = 'ignore' },
    ]";

/// A token such as `Token acme-ann` is live, and of the organisation before its dash.
fn me(seen: &Seen) -> Reply {
    let token = seen.header("authorization").and_then(|line| line.strip_prefix("Token ")?.split_once('-'));
    let Some((org, name)) = token else { return Reply::status(401) };
    Reply::json(&json!({ "org": { "id": org }, "email": format!("{name}@mail.test") }).to_string())
        .header("cache-control", "private, no-store")
        .header("set-cookie", "seen=1")
}

async fn fleet(size: usize, toml: &str) -> Rig {
    let mut rig = Rig::fleet(0, "").await;
    for _ in 0..size {
        rig.instances.push(rig.setup().toml(SETTINGS).toml(toml).start().await);
    }
    rig.origin.on("/me", me);
    rig
}

#[tokio::test]
async fn the_fleet_asks_once_per_token_and_its_users_share_by_the_answers_claims() {
    let rig = fleet(2, "").await;
    let held = rig.origin.hold("/me");
    let crowd: Crowd = (0..10).map(|n| rig[n % 2].get_as("Token acme-ann", "/rows")).collect();
    rig.until_waiters(9).await;
    drop(held);
    assert_eq!(crowd.bodies().await, ["v1"; 10]);

    for (token, version) in [("Token acme-bob", "v1"), ("Token zeta-cat", "v2")] {
        for instance in &rig.instances {
            assert_eq!(instance.get_as(token, "/rows").await.text(), version);
        }
    }
    let calls = rig.origin.calls("/me");
    assert!((6..=7).contains(&calls), "{calls} is not three tokens, two confirmations and one or two probes");
}

#[tokio::test]
async fn the_lookup_has_the_token_the_keyed_headers_and_no_other_cookie() {
    let rig = fleet(1, "session.cookie = 'sid'").await;

    rig.get("/rows")
        .header("cookie", "a=1; sid=ann")
        .header("authorization", "eve")
        .header("x-org", "1")
        .await;

    let seen = rig.origin.last("/me");
    assert_eq!((&*seen.method, &*seen.target), ("GET", "/me?fields=org"));
    assert_eq!(
        ["cookie", "authorization", "x-org"].map(|name| seen.header(name)),
        [Some("sid=ann"), Some("eve"), Some("1")]
    );
}

#[tokio::test]
async fn with_preserve_host_a_token_is_looked_up_for_each_site() {
    let rig = fleet(1, "upstream.preserve_host = true").await;
    rig.origin.on("/me", |seen| {
        if seen.header("host") == Some("acme.test") { me(seen) } else { Reply::status(403) }
    });

    for (host, status) in [("acme.test", 200), ("zeta.test", 401)] {
        assert_eq!(rig.get_as("Token acme-ann", "/members").header("host", host).await.status, status);
    }
}

#[tokio::test]
async fn a_route_with_no_use_for_claims_looks_nothing_up() {
    let rig = fleet(1, "").await;

    rig.get_as("Token acme-ann", "/public").await;

    assert_eq!(rig.origin.calls("/me"), 0);
}

#[tokio::test]
async fn any_answer_but_2xx_401_and_403_leaves_no_claims_not_even_stale_ones() {
    let rig = fleet(1, "session.lookup.refresh = '50ms'").await;
    assert_eq!(rig.get_as("Token acme-ann", "/members").await.status, 200);

    for answer in
        [Reply::status(500), Reply::status(302), Reply::status(404), Reply::ok(vec![b' '; 300 << 10])]
    {
        rig.origin.set("/me", answer);
        until("the claims are gone", async || rig.get_as("Token acme-ann", "/members").await.status == 503)
            .await;
        assert_eq!(rig.get_as("Token acme-ann", "/rows").await.detail(), "token-unchecked");
    }

    rig.origin.set("/me", Reply::status(204));
    until("the backoff has ended", async || {
        rig.get_as("Token acme-ann", "/members").await.detail() == "missing-claim"
    })
    .await;
}

#[tokio::test]
async fn a_logout_by_any_method_is_known_on_every_instance() {
    let rig = fleet(2, "").await;
    let tokens = [("POST", "Token acme-ann"), ("GET", "Token acme-bob"), ("none", "Token acme-cat")];
    for (instance, (_, token)) in
        rig.instances.iter().flat_map(|instance| tokens.map(|token| (instance, token)))
    {
        assert_eq!(instance.get_as(token, "/members").await.status, 200);
    }
    rig.origin.set("/me", Reply::status(403));
    // The session may have ended although the page that says so has failed.
    rig.origin.on("/logout", |seen| Reply::status(if seen.method == "GET" { 500 } else { 204 }));

    for (method, token) in &tokens[..2] {
        rig.call(method, "/logout").header("authorization", token).await;
        assert_eq!(rig.get_as(token, "/members").await.status, 401);
        until("the other instance knows", async || rig[1].get_as(token, "/members").await.status == 401)
            .await;
    }
    assert_eq!(rig[1].get_as("Token acme-cat", "/members").await.status, 200);
}

#[tokio::test]
async fn a_lookup_that_was_under_way_during_a_logout_is_not_kept() {
    let rig = fleet(1, "").await;
    let mut held = rig.origin.hold("/me");
    let early = rig.get_as("Token acme-ann", "/members").spawn();
    let lookup = held.next().await;

    rig.call("POST", "/logout").header("authorization", "Token acme-ann").await;
    held.reply(Reply::status(401));
    lookup.reply(Reply::json(r#"{"org": {"id": "acme"}}"#));
    early.await.unwrap();

    assert_eq!(rig.get_as("Token acme-ann", "/members").await.status, 401);
}

#[tokio::test]
async fn a_fill_that_was_under_way_when_its_session_changed_is_not_shared_by_its_old_claims() {
    let rig = fleet(1, "").await;
    let mut held = rig.origin.hold("/rows");
    let early = rig.get_as("Token acme-ann", "/rows").spawn();
    let fill = held.next().await;

    rig.call("POST", "/logout").header("authorization", "Token acme-ann").await;
    fill.reply("guest");
    held.reply("acme's rows");

    assert_eq!(early.await.unwrap().text(), "guest");
    assert_eq!(rig.get_as("Token acme-bob", "/rows").await.text(), "acme's rows");
}

#[tokio::test]
async fn a_rejection_is_remembered_until_a_write_with_invalidates_session() {
    let rig = fleet(1, "").await;
    for _ in 0..3 {
        assert_eq!(rig.get_as("guest", "/members").await.status, 401);
    }
    assert_eq!(rig.origin.calls("/me"), 1);

    rig.origin.on("/me", |seen| match seen.header("authorization") {
        Some("guest") => Reply::json(r#"{"org": {"id": 1}}"#),
        _ => Reply::status(401),
    });
    rig.call("POST", "/logout").header("authorization", "guest").await;

    assert_eq!(rig.get_as("guest", "/members").await.status, 200);
}

#[tokio::test]
async fn invented_tokens_leave_nothing_in_redis_or_in_the_memory_tier() {
    let rig = fleet(1, "").await;
    let before = rig.redis.keys("*").await.len();

    let crowd: Crowd = (0..100).map(|n| rig.get_as(&format!("invented{n}"), "/members")).collect();

    assert!(crowd.answers().await.iter().all(|answer| answer.status == 401));
    assert!(rig.redis.keys("*").await.len() <= before + 2, "{:?}", rig.redis.keys("*").await);
    assert_eq!(rig.stat("/memory/entries").await, 0);
    assert_eq!(rig.get_as(&"x".repeat(17_000), "/members").await.status, 401);
    assert_eq!(rig.origin.calls("/me"), 100);
}

#[tokio::test]
async fn neither_a_token_nor_its_claims_reach_redis_the_log_or_the_metrics() {
    let rig = fleet(1, "server.access_log = true").await;
    rig.redis.run(&["CONFIG", "SET", "rdbcompression", "no"]).await;
    rig.get_as("Token acmecorp-annabel", "/rows").await;
    rig.get_as("Token zetacorp-annabel", "/logout").await;

    rig.redis.run(&["SAVE"]).await;
    let folder = rig.redis.run(&["CONFIG", "GET", "dir"]).await;
    let dump = std::fs::read(format!("{}/dump.rdb", folder[1].as_str().unwrap())).unwrap();
    let (dump, metrics) = (String::from_utf8_lossy(&dump), rig.admin_get("/metrics").await);
    assert!(dump.contains("/rows") && metrics.text().contains("(session lookup)"));
    for secret in ["annabel", "acmecorp", "zetacorp"] {
        assert!(!dump.contains(secret) && !metrics.text().contains(secret), "{secret}");
        assert_eq!(rig.process.logs(secret), [""; 0]);
    }
}
