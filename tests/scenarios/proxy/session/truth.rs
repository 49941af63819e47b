//! Claims are true of the response that is stored under them, and a refused credential loses what it has.

use serde_json::json;

use super::tokens::{bearer, jwt_settings};
use crate::harness::{Reply, Rig, Seen, until};

const BY_ROLE: &str = "session.lookup = { path = '/me', refresh = '1h' }\ndefaults.key.claims = ['role']";
const FOR_MEMBERS: &str =
    "session.lookup.path = '/me'\ndefaults = { session = 'required', credentials = 'ignore' }";

/// Ann has this role, Bob is a member, and any other token is refused.
fn ann_is(role: &'static str) -> impl Fn(&Seen) -> Reply {
    move |seen| match seen.header("authorization") {
        Some("ann") => Reply::json(&json!({ "role": role }).to_string()),
        Some("bob") => Reply::json(r#"{"role": "member"}"#),
        _ => Reply::status(401),
    }
}

#[tokio::test]
async fn tokens_share_only_with_those_of_the_same_scopes() {
    let rig = Rig::with(&format!("{}\ndefaults.key.claims = ['sub']", jwt_settings())).await;

    for (claims, version) in [
        (json!({ "sub": 1, "scope": "rows" }), "v1"),
        (json!({ "sub": 1, "scope": "profile" }), "v2"),
        (json!({ "sub": 1, "scp": ["rows"] }), "v3"),
        (json!({ "sub": 1 }), "v4"),
        (json!({ "sub": 1, "scope": "rows", "jti": 2 }), "v1"),
    ] {
        assert_eq!(rig.get_as(&bearer(claims), "/rows").await.text(), version);
    }
}

#[tokio::test]
async fn the_scopes_in_a_lookup_are_keyed_too() {
    let rig = Rig::with(BY_ROLE).await;
    rig.origin.on("/me", |seen| match seen.header("authorization") {
        Some(scope @ ("rows" | "profile")) => Reply::json(&json!({ "role": 1, "scope": scope }).to_string()),
        _ => Reply::status(401),
    });

    for (token, version) in [("rows", "v1"), ("profile", "v2"), ("rows", "v1")] {
        assert_eq!(rig.get_as(token, "/rows").await.text(), version);
    }
}

#[tokio::test]
async fn a_bound_token_gets_no_hit_however_entries_are_shared() {
    let jwt = jwt_settings();
    for settings in [
        format!("{jwt}\ndefaults.key.claims = ['sub']"),
        format!("{jwt}\ndefaults = {{ session = 'required', credentials = 'ignore' }}"),
        "defaults.credentials = 'partition'".into(),
    ] {
        let (rig, bound) = (Rig::with(&settings).await, bearer(json!({ "sub": 1, "cnf": { "jkt": "x" } })));
        rig.get_as(&bearer(json!({ "sub": 1 })), "/rows").await;

        for version in ["v2", "v3"] {
            let answer = rig.get_as(&bound, "/rows").await;
            assert_eq!((answer.text(), answer.detail()), (version, "bound-token"), "{settings}");
        }
    }
}

#[tokio::test]
async fn a_promotion_before_or_during_a_fetch_keeps_its_page_from_the_old_role() {
    for is_during in [false, true] {
        let rig = Rig::fleet(2, BY_ROLE).await;
        rig.origin.on("/me", ann_is("member"));
        for instance in &rig.instances {
            assert_eq!(instance.get_as("ann", "/home").await.text(), "v1");
        }
        if !is_during {
            rig.origin.on("/me", ann_is("admin"));
        }
        let mut held = rig.origin.hold("/report");
        let (ann, fetch) = (rig.get_as("ann", "/report").spawn(), held.next().await);
        let bob = rig.get_as("bob", "/report").spawn();
        until("bob has been looked up", async || {
            rig.origin.last("/me").header("authorization") == Some("bob")
        })
        .await;

        rig.origin.on("/me", ann_is("admin"));
        fetch.reply("for admins");
        held.reply("for members");

        assert_eq!([ann.await.unwrap().text(), bob.await.unwrap().text()], ["for admins", "for members"]);
        assert_eq!(rig[1].get_as("bob", "/report").await.text(), "for members");
        assert_eq!(rig[1].get_as("ann", "/home").await.text(), "v2", "every instance has her new role");
    }
}

#[tokio::test]
async fn a_client_does_not_wait_for_a_slow_confirmation_and_a_failed_one_stores_nothing() {
    let rig = Rig::with(BY_ROLE).await;
    rig.origin.on("/me", ann_is("member"));
    rig.get_as("ann", "/home").await;
    let held = rig.origin.hold("/me");

    assert_eq!(rig.get_as("ann", "/rows").await.text(), "v1");
    held.reply(Reply::status(500));

    assert_eq!(rig.get_as("ann", "/rows").await.text(), "v2");
}

#[tokio::test]
async fn a_login_that_leaves_redis_during_a_fetch_does_not_store_the_guests_page() {
    let rig = Rig::with("session.key = 'login:{token}'\ndefaults.key.claims = ['role']").await;
    for key in ["login:ann", "login:bob"] {
        rig.redis.run(&["HSET", key, "role", "member"]).await;
    }
    let mut held = rig.origin.hold("/home");
    let (ann, fetch) = (rig.get_as("ann", "/home").spawn(), held.next().await);

    rig.redis.run(&["DEL", "login:ann"]).await;
    fetch.reply("for guests");
    held.reply("for members");
    ann.await.unwrap();

    assert_eq!(rig.get_as("bob", "/home").await.text(), "for members");
}

#[tokio::test]
async fn a_lookup_that_takes_any_token_for_a_guest_logs_nobody_in() {
    let rig = Rig::with(FOR_MEMBERS).await;
    // As Django REST Framework does, it refuses a bad token only in the scheme that it knows.
    rig.origin.on("/me", |seen| {
        match seen.header("authorization").and_then(|line| line.strip_prefix("Token ")) {
            Some("ann") => Reply::json(r#"{"user": {"id": 1}}"#),
            Some(_) => Reply::status(401),
            None => Reply::json(&json!({ "user": null, "theme": seen.header("x-theme") }).to_string()),
        }
    });

    for (token, status) in [("Token ann", 200), ("Token eve", 401), ("Bearer eve", 401), ("eve", 401)] {
        assert_eq!(rig.get_as(token, "/rows").await.status, status, "{token}");
    }
    assert_eq!(rig.get_as("eve", "/rows").header("x-theme", "dark").await.status, 401);
    rig.process.until_log("invented token").await;
}

#[tokio::test]
async fn the_headers_of_single_writes_cost_no_lookups_and_new_values_no_probes() {
    let rig = Rig::with(FOR_MEMBERS).await;
    rig.origin.on("/me", ann_is("member"));

    // The first has a lookup and a probe. The second has a lookup for each value, and one probe.
    for (name, calls) in [("idempotency-key", 2), ("x-shop", 2 + 6)] {
        for value in 0..5 {
            let write = rig.call("POST", "/rows").header("authorization", "ann");
            assert_eq!(write.header(name, &value.to_string()).await.status, 200);
        }
        assert_eq!(rig.origin.calls("/me"), calls, "{name}");
    }
}

#[tokio::test]
async fn nobody_is_logged_in_until_a_probe_has_had_an_answer_but_a_crash_counts_as_a_refusal() {
    for (probe, status) in [(503, 503), (500, 200), (302, 200)] {
        let rig = Rig::with(FOR_MEMBERS).await;
        rig.origin.on("/me", move |seen| {
            Reply::status(if seen.header("authorization") == Some("ann") { 204 } else { probe })
        });

        assert_eq!(rig.get_as("ann", "/rows").await.status, status, "{probe}");
    }
}

#[tokio::test]
async fn a_401_on_any_instance_and_route_ends_that_credentials_entries_and_no_others() {
    let settings = "defaults.credentials = 'partition'\nroute = [{ path = '/denied', cache = false }]";
    for (name, ann, bob) in
        [("authorization", "ann", "bob"), ("cookie", "sid=ann", "sid=bob"), ("x-auth-token", "ann", "bob")]
    {
        let rig = Rig::fleet(2, settings).await;
        rig.origin.set("/denied", Reply::status(401));
        let read = async |who| rig.get("/own").header(name, who).await.text().to_owned();
        assert_eq!([read(ann).await, read(bob).await, read(ann).await], ["v1", "v2", "v1"]);

        rig[1].get("/denied").header(name, ann).await;

        assert_eq!([read(ann).await, read(bob).await], ["v3", "v2"], "{name}");
    }
}

#[tokio::test]
async fn a_401_ends_a_lookup_on_every_instance() {
    let rig = Rig::fleet(2, &format!("{BY_ROLE}\nroute = [{{ path = '/denied', cache = false }}]")).await;
    rig.origin.on("/me", ann_is("member"));
    rig.get_as("ann", "/home").await;
    rig.origin.set("/me", Reply::status(401));
    rig.origin.set("/denied", Reply::status(401));

    rig[1].get_as("ann", "/denied").await;

    assert_eq!(rig.get_as("ann", "/home").await.detail(), "token-not-live");
}

#[tokio::test]
async fn a_jwt_that_the_origin_has_refused_gets_no_more_hits() {
    let rig = Rig::fleet(3, &format!("{}\ndefaults.key.claims = ['tenant']", jwt_settings())).await;
    let [ann, bob] = ["ann", "bob"].map(|name| bearer(json!({ "sub": name, "tenant": 1 })));
    rig.origin.set("/denied", Reply::status(401));
    rig[1].get_as(&ann, "/rows").await;

    rig.get_as(&ann, "/denied").await;

    for instance in &rig.instances {
        assert_eq!(instance.get_as(&ann, "/rows").await.detail(), "token-not-live");
        assert_eq!(instance.get_as(&bob, "/rows").await.text(), "v1");
    }
}

#[tokio::test]
async fn invented_credentials_add_nothing_to_the_purge_log() {
    for settings in ["defaults.credentials = 'partition'", BY_ROLE] {
        let rig = Rig::with(settings).await;
        rig.origin.set("*", Reply::status(401));
        rig.origin.set("/absent", Reply::status(404));

        for (n, path) in (0..10).flat_map(|n| [(n, "/absent"), (n, "/rows")]) {
            rig.get_as(&format!("invented{n}"), path).await;
        }

        assert_eq!(rig.stat("/purges").await, 0);
    }
}
