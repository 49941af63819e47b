//! `authorize`: entries that are shared by everyone who passes a permission check.

use serde_json::json;

use crate::harness::{Crowd, Reply, Rig, Seen, until};

const SETTINGS: &str = "
    defaults.cache = false
    [[route]]
    path = '/repos/{repo}/issues/{*rest}'
    cache = true
    refresh = '1h'
    authorize = { path = '/repos/{repo}', key = ['/role'], tags = ['members:{repo}'], refresh = '1h' }
    [[route]]
    path = '/repos/{repo}/labels'
    cache = true
    authorize = { path = '/repos/{repo}', key = ['/role'], tags = ['members:{repo}'], refresh = '1h' }
    [[route]]
    path = '/repos/{repo}/members/{user}'
    invalidates.tags = ['members:{repo}']";
const ISSUE: &str = "/repos/x/issues/1";
const PUBLIC: &str = "/repos/public/issues/1";

/// A token such as `reader-ann` has the role before its dash, and any other request gets 404.
fn repository(seen: &Seen) -> Reply {
    match seen.header("authorization").and_then(|token| token.split_once('-')) {
        Some((role, name)) => Reply::json(&json!({ "role": role, "viewer": name }).to_string()),
        None => Reply::status(404),
    }
}

async fn fleet(size: usize) -> Rig {
    let rig = Rig::fleet(size, SETTINGS).await;
    rig.origin.on("/repos/x", repository);
    rig.get_as("reader-ann", ISSUE).await;
    until("it is stored", async || rig.get_as("reader-ann", ISSUE).await.cache_status().contains("hit"))
        .await;
    rig
}

#[tokio::test]
async fn those_with_the_same_values_share_and_everyone_else_goes_to_the_origin() {
    let rig = fleet(2).await;

    assert_eq!(rig[1].get_as("reader-bob", ISSUE).header("cookie", "sid=1").await.text(), "v1");
    assert_eq!(rig[1].get_as("owner-cat", ISSUE).await.text(), "v2");
    for (stranger, version) in [(rig.get_as("eve", ISSUE), "v3"), (rig.get(ISSUE), "v4")] {
        let answer = stranger.await;
        assert_eq!((answer.text(), answer.detail()), (version, "not-authorized"));
    }
}

#[tokio::test]
async fn the_fleet_checks_once_for_each_credential_and_path_whatever_the_route() {
    let rig = fleet(2).await;
    rig.get_as("reader-ann", "/repos/x/labels").await;
    rig.origin.until_calls("/repos/x", 3).await;

    let crowd: Crowd =
        (0..20).map(|n| rig[n % 2].get_as("reader-bob", [ISSUE, "/repos/x/labels"][n / 10])).collect();

    assert_eq!(crowd.bodies().await, ["v1"; 20]);
    assert_eq!(rig.origin.calls("/repos/x"), 4, "one for each user, and one to confirm each entry");
}

#[tokio::test]
async fn a_request_with_no_credentials_is_checked_like_any_other() {
    let rig = fleet(1).await;
    rig.origin.set("/repos/public", Reply::json(r#"{"role": null}"#));

    for request in [rig.get("/repos/public/labels"), rig.get_as("ann", "/repos/public/labels")] {
        assert_eq!(request.await.text(), "v1");
    }
}

#[tokio::test]
async fn a_response_that_lacks_a_value_of_the_key_shares_nothing() {
    let rig = fleet(1).await;

    for (repo, body) in [("a", "{}"), ("b", "<html>"), ("c", r#"{"role": 100000000000000000001}"#)] {
        rig.origin.set(&format!("/repos/{repo}"), Reply::json(body));
        assert_eq!(rig.get(&format!("/repos/{repo}/labels")).await.detail(), "not-authorized");
    }
}

#[tokio::test]
async fn a_purge_of_its_path_or_tag_forgets_a_result_on_every_instance() {
    for way in 0..5 {
        let rig = fleet(2).await;
        rig.origin.on("/repos/x", |seen| Reply::status(if seen.method == "GET" { 404 } else { 204 }));

        match way {
            0 => rig[1].purge(json!({ "tag": "members:x" })).await,
            1 => rig[1].purge(json!({ "url": "/repos/x" })).await,
            2 => rig[1].purge(json!({ "tag": "members:x", "soft": true })).await,
            3 => rig[1].call("DELETE", "/repos/x/members/ann").await,
            _ => rig[1].call("PATCH", "/repos/x").await,
        };

        assert_eq!(rig.get_as("reader-ann", ISSUE).await.detail(), "not-authorized", "way {way}");
    }
}

#[tokio::test]
async fn a_response_is_not_stored_for_the_permissions_that_its_user_had_before() {
    let rig = fleet(1).await;
    let mut held = rig.origin.hold("/repos/x/labels");
    let (ann, fetch) = (rig.get_as("reader-ann", "/repos/x/labels").spawn(), held.next().await);

    rig.origin.on("/repos/x", |seen| match seen.header("authorization") {
        Some("reader-ann") => Reply::json(r#"{"role": "owner"}"#),
        _ => repository(seen),
    });
    fetch.reply("for owners");
    held.reply("for readers");

    assert_eq!(ann.await.unwrap().text(), "for owners");
    assert_eq!(rig.get_as("reader-bob", "/repos/x/labels").await.text(), "for readers");
}

#[tokio::test]
async fn the_check_has_the_credentials_and_keyed_headers_but_nothing_that_changes_its_url() {
    let rig = fleet(1).await;
    let sent =
        [("cookie", "sid=1; _ga=2"), ("sudo", "bob"), ("x-original-url", "/public"), ("range", "bytes=0-1")];

    sent.iter().fold(rig.get_as("eve", ISSUE), |call, (name, value)| call.header(name, value)).await;

    let seen = rig.origin.last("/repos/x");
    assert_eq!(sent.map(|(name, _)| seen.header(name)), [Some("sid=1"), Some("bob"), None, None]);
    assert_eq!(seen.header("x-forwarded-for"), Some("127.0.0.1"));
}

#[tokio::test]
async fn a_parameter_cannot_lead_the_check_to_another_resource() {
    let rig = fleet(1).await;

    rig.get_as("reader-ann", "/repos/x%3Fy%23/labels").await;
    assert_eq!(rig.origin.last("/repos/x%3Fy%23").target, "/repos/x%3Fy%23");

    for path in ["/repos/x%2Fissues%2Fy/issues/1", "/repos/x;y/labels", "/repos/%FF/labels"] {
        assert_eq!(rig.get_as("reader-ann", path).await.detail(), "ambiguous-path", "{path}");
    }
}

#[tokio::test]
async fn writes_are_not_checked_and_a_route_can_turn_off_the_check_of_the_defaults() {
    let rig =
        Rig::with("defaults.authorize.path = '/me'\nroute = [{ path = '/public', authorize = false }]").await;

    rig.call("POST", "/rows").await;
    rig.get("/public").await;

    assert_eq!(rig.origin.calls("/me"), 0);
    assert_eq!(rig.get_as("ann", "/public").await.detail(), "credentials");
}

#[tokio::test]
async fn a_route_that_keeps_its_users_apart_does_not_inherit_a_check() {
    let routes = ["partition", "bypass", "ignore"]
        .map(|word| format!("{{ path = '/{word}', credentials = '{word}' }}"));
    let rig = Rig::with(&format!("defaults.authorize.path = '/me'\nroute = [{}]", routes.join(","))).await;
    rig.origin
        .on("/me", |seen| Reply::status(if seen.header("authorization").is_some() { 204 } else { 401 }));

    for (path, for_bob) in [("/partition", "v2"), ("/bypass", "v2"), ("/ignore", "v1")] {
        assert_eq!(rig.get_as("ann", path).await.text(), "v1");
        assert_eq!(rig.get_as("bob", path).await.text(), for_bob, "{path}");
    }
    assert_eq!(rig.get("/ignore").await.detail(), "not-authorized");
}

#[tokio::test]
async fn with_strip_prefix_the_path_may_be_the_clients_or_the_origins() {
    for path in ["/api/repos/{repo}", "/repos/{repo}"] {
        let route =
            format!("path = '/api/repos/{{repo}}/labels', strip_prefix = '/api', authorize.path = '{path}'");
        let rig = Rig::with(&format!("route = [{{ {route} }}]")).await;
        assert_eq!(rig.get("/api/repos/x/labels").await.text(), "v1");
        rig.origin.set("/repos/x", Reply::status(403));

        rig.purge(json!({ "url": "/api/repos/x" })).await;

        assert_eq!(rig.get("/api/repos/x/labels").await.detail(), "not-authorized");
    }
}

#[tokio::test]
async fn explain_shows_the_checks_path_and_result() {
    let rig = fleet(1).await;

    let (ann, eve) = (rig.explain_as("reader-ann", ISSUE).await, rig.explain_as("eve", ISSUE).await);

    let passed = json!({ "path": "/repos/x", "passed": true, "why": "the origin answered 2xx", "values": { "role": "reader" } });
    assert_eq!([&ann["authorize"], &ann["entry"]["state"]], [&passed, &json!("fresh")]);
    assert_eq!([&eve["authorize"]["why"], &eve["reason"]], ["the origin answered 404", "not-authorized"]);
}

#[tokio::test]
async fn the_explain_command_prints_the_check_and_its_values() {
    let rig = fleet(1).await;
    let lines = async |token: &str| {
        let (_, said) = rig.run(&["explain", ISSUE, "-H", &format!("Authorization: {token}")]).await;
        assert!(!said.contains(token), "{said}");
        let own = said.lines().filter(|line| line.starts_with("check ") || line.starts_with("values "));
        own.map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect::<Vec<_>>()
    };

    assert_eq!(
        lines("reader-ann").await,
        ["check /repos/x passed: the origin answered 2xx", r#"values {"role":"reader"}"#]
    );
    assert_eq!(lines("mallory").await, ["check /repos/x did not pass: the origin answered 404"]);
}

/// `/repos/public` ignores a token that it does not know. More of them have come than are taken for real.
async fn flooded() -> Rig {
    let rig = fleet(1).await;
    rig.origin.on("/repos/public", |seen| match seen.header("authorization") {
        Some("owner-cat") => repository(seen),
        Some("banned") => Reply::status(403),
        _ => Reply::json(r#"{"role": "guest"}"#),
    });
    for n in 0..40 {
        assert_eq!(rig.get_as(&format!("early{n}"), PUBLIC).await.text(), "v1");
    }
    rig
}

#[tokio::test]
async fn invented_credentials_that_pass_a_public_check_get_hits_and_store_nothing() {
    let rig = flooded().await;
    let stored = async || (rig.redis.keys("*{*").await.len(), rig.stat("/memory/entries").await);
    let (before, calls) = (stored().await, rig.origin.calls("/repos/public"));

    for n in (0..30).chain(0..30) {
        let header = ["authorization", "cookie"][n % 2];
        assert_eq!(rig.get(PUBLIC).header(header, &format!("id=invented{n}")).await.text(), "v1");
    }

    assert_eq!(stored().await, before);
    assert_eq!(rig.origin.calls("/repos/public"), calls + 30, "each is checked once");
}

#[tokio::test]
async fn among_invented_credentials_each_user_still_gets_what_the_origin_would_give() {
    let rig = flooded().await;

    assert_eq!(rig.get_as("owner-cat", PUBLIC).await.text(), "v2");
    assert_eq!(rig.get_as("banned", PUBLIC).await.detail(), "not-authorized");
    assert_eq!(rig.get_as("reader-bob", ISSUE).await.text(), "v1");
    rig.get_as("guest", "/repos/public/issues/2").await;
    assert_eq!(rig.get("/repos/public/issues/2").await.text(), "v1", "a guest's fetch is stored");

    rig.origin.set("/repos/public", Reply::status(404));
    rig.purge(json!({ "tag": "members:public" })).await;
    assert_eq!(rig.get_as("guest", PUBLIC).await.detail(), "not-authorized");
}

#[tokio::test]
async fn a_guest_who_was_promoted_stores_nothing_for_other_guests() {
    let rig = flooded().await;
    rig.get_as("dan", PUBLIC).await;
    rig.origin.on("/repos/public", |seen| {
        let role = if seen.header("authorization") == Some("dan") { "owner" } else { "guest" };
        Reply::json(&json!({ "role": role }).to_string())
    });

    assert_eq!(rig.get_as("dan", "/repos/public/issues/2").await.text(), "v1");

    assert_eq!(rig.get("/repos/public/issues/2").await.text(), "v2");
    assert_eq!(rig.get_as("dan", PUBLIC).await.text(), "v2");
}

#[tokio::test]
async fn credentials_and_values_stay_out_of_redis_and_the_metrics_and_invented_ones_store_nothing() {
    let rig = fleet(1).await;
    let (keys, entries) = (rig.redis.keys("*{*").await.len(), rig.stat("/memory/entries").await);
    for n in 0..50 {
        rig.get_as(&format!("invented{n}"), ISSUE).await;
    }
    assert_eq!((rig.redis.keys("*{*").await.len(), rig.stat("/memory/entries").await), (keys, entries));

    rig.redis.run(&["CONFIG", "SET", "rdbcompression", "no"]).await;
    rig.redis.run(&["SAVE"]).await;
    let folder = rig.redis.run(&["CONFIG", "GET", "dir"]).await;
    let dump = std::fs::read(format!("{}/dump.rdb", folder[1].as_str().unwrap())).unwrap();
    let (dump, metrics) = (String::from_utf8_lossy(&dump), rig.admin_get("/metrics").await);
    assert!(dump.contains(ISSUE) && metrics.text().contains("(permission check)"));
    assert!(
        !dump.contains("reader")
            && !metrics.text().contains("reader")
            && rig.process.logs("reader").is_empty()
    );
}
