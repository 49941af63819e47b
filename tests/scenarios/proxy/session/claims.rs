//! Claims in keys and tags: who shares an entry, who never gets one, and what a write purges.

use serde_json::json;

use super::tokens::{Signer, bearer, jwt_settings, now};
use crate::harness::{Reply, Rig, until};

const BY_TENANT: &str = "defaults.key.claims = ['tenant']\n";
const TAGGED: &str = "defaults.tags = ['rows:{claims.tenant}']
    defaults.invalidates = { tags = ['rows:{claims.tenant}'], own_path = false }\n";

async fn rig(toml: &str) -> Rig {
    Rig::with(&(jwt_settings() + toml)).await
}

fn user(name: &str, tenant: &str) -> String {
    bearer(json!({ "sub": name, "tenant": tenant }))
}

#[tokio::test]
async fn a_tenants_users_share_an_entry_across_the_fleet() {
    let rig = Rig::fleet(2, &(jwt_settings() + BY_TENANT)).await;

    for (instance, token, version) in [
        (0, user("ann", "x"), "v1"),
        (1, user("bob", "x"), "v1"),
        (1, user("cat", "y"), "v2"),
        (0, user("dan", "y"), "v2"),
    ] {
        assert_eq!(rig[instance].get_as(&token, "/rows").await.text(), version);
    }
    assert_eq!([rig.get("/rows").await.text(), rig.get("/rows").await.text()], ["v3"; 2]);
}

#[tokio::test]
async fn a_token_that_is_not_live_or_lacks_a_claim_is_never_cached_whatever_credentials_says() {
    let forged =
        Signer::Secret("another".into()).bearer(&json!({ "alg": "HS256" }), json!({ "tenant": "x" }));
    let cases = [
        (forged, "token-not-live"),
        (bearer(json!({ "tenant": "x", "exp": now() - 0.01 })), "token-not-live"),
        ("Basic YW5uOnB3".into(), "token-not-live"),
        (String::new(), "token-not-live"),
        (bearer(json!({ "sub": "ann" })), "missing-claim"),
        (bearer(json!({ "tenant": null })), "missing-claim"),
    ];
    for credentials in ["bypass", "partition", "ignore"] {
        let rig = rig(&format!("{BY_TENANT}defaults.credentials = '{credentials}'")).await;
        rig.get_as(&user("ann", "x"), "/rows").await;
        rig.get("/rows").await;

        for (token, reason) in cases.iter().chain(&cases) {
            assert_eq!(rig.get_as(token, "/rows").await.detail(), *reason, "{token} with {credentials}");
            assert_eq!(rig.origin.last("/rows").header("authorization"), Some(&**token));
        }
    }
}

#[tokio::test]
async fn a_remembered_token_stops_getting_hits_when_it_expires() {
    let rig = rig(&format!("{BY_TENANT}defaults.session = 'required'")).await;
    rig.get_as(&user("ann", "x"), "/rows").await;
    let exp = now() + 1.0;
    let brief = bearer(json!({ "tenant": "x", "exp": exp }));
    assert_eq!(rig.get_as(&brief, "/rows").await.detail(), "memory");

    until("the token has expired", async || now() >= exp).await;

    let answer = rig.get_as(&brief, "/rows").await;
    assert_eq!((answer.status, answer.detail()), (401, "no-session"));
}

#[tokio::test]
async fn the_answer_to_a_token_that_expired_on_its_way_to_the_origin_does_not_become_the_tenants() {
    let rig = rig(BY_TENANT).await;
    let mut held = rig.origin.hold("/rows");
    let exp = now() + 1.0;
    let late = rig.get_as(&bearer(json!({ "tenant": "x", "exp": exp })), "/rows").spawn();
    let call = held.next().await;

    until("the token has expired", async || now() >= exp).await;
    call.reply("guest");
    held.reply("rows");

    assert_eq!(late.await.unwrap().text(), "guest");
    assert_eq!(rig.get_as(&user("ann", "x"), "/rows").await.text(), "rows");
}

#[tokio::test]
async fn a_write_that_the_origin_accepts_with_an_expired_token_purges_its_tenant_and_with_a_forged_one_all() {
    let rig = rig(&format!("{BY_TENANT}{TAGGED}")).await;
    let forged =
        Signer::Secret("another".into()).bearer(&json!({ "alg": "HS256" }), json!({ "tenant": "x" }));
    let expired = bearer(json!({ "tenant": "x", "exp": now() - 1.0 }));
    let is_refetched = async |tenant| rig.get_as(&user("ann", tenant), "/rows").await.detail() == "origin";
    assert!(is_refetched("x").await && is_refetched("y").await);

    for (token, purged) in [(expired, [true, false]), (forged, [true, true])] {
        rig.call("PUT", "/rows/1").header("authorization", &token).await;
        assert_eq!([is_refetched("x").await, is_refetched("y").await], purged);
    }
}

#[tokio::test]
async fn other_credentials_still_go_by_the_credentials_setting() {
    let rig = rig(&format!("{BY_TENANT}route = [{{ path = '/own', credentials = 'partition' }}]")).await;
    let read = async |path, name, key| rig.get_as(&user(name, "x"), path).header("x-api-key", key).await;

    assert_eq!(read("/rows", "ann", "1").await.detail(), "credentials");
    for (name, key, version) in [("ann", "1", "v1"), ("bob", "1", "v1"), ("ann", "2", "v2")] {
        assert_eq!(read("/own", name, key).await.text(), version);
    }
}

#[tokio::test]
async fn an_answer_to_a_scheme_that_the_origin_ignores_does_not_become_the_tenants() {
    let rig = rig(BY_TENANT).await;
    rig.origin.on("/rows", |seen| {
        Reply::ok(if seen.header("authorization").unwrap().starts_with("Bearer ") { "rows" } else { "guest" })
    });
    let token = user("ann", "x");

    assert_eq!(rig.get_as(&token["Bearer ".len()..], "/rows").await.text(), "guest");
    assert_eq!(rig.get_as(&token, "/rows").await.text(), "rows");
}

#[tokio::test]
async fn a_request_with_two_tokens_neither_gets_nor_fills_an_entry() {
    let (ann, eve) = (user("ann", "x"), user("eve", "y"));
    let rig = rig(&format!("{BY_TENANT}route = [{{ path = '/members', session = 'required' }}]")).await;
    assert_eq!(rig.get_as(&ann, "/rows").header("authorization", &eve).await.detail(), "ambiguous-token");
    assert_eq!(rig.get_as(&ann, "/members").header("authorization", &eve).await.status, 401);

    let rig =
        Rig::with("session = { cookie = 'sid', key = 'login:{token}' }\ndefaults.key.claims = ['tenant']")
            .await;
    rig.redis.run(&["HSET", "login:ann", "tenant", "x"]).await;
    for (cookies, detail) in
        [("sid=ann", "origin"), ("sid=ann; sid=eve", "ambiguous-token"), ("sid=ann", "memory")]
    {
        assert_eq!(rig.get("/rows").header("cookie", cookies).await.detail(), detail);
    }
}

#[tokio::test]
async fn a_route_whose_session_is_off_shares_nothing_by_claims() {
    let rig =
        rig(&format!("{BY_TENANT}route = [{{ path = '/open', session = 'off', credentials = 'ignore' }}]"))
            .await;

    assert_eq!(rig.get_as(&user("ann", "x"), "/open").await.detail(), "credentials");
}

#[tokio::test]
async fn ignore_vary_lets_users_share_what_the_origin_says_varies_by_token() {
    let rig =
        rig(&format!("{BY_TENANT}route = [{{ path = '/shared', key.ignore_vary = ['Authorization'] }}]"))
            .await;
    rig.origin.on("*", |seen| seen.version().header("vary", "Accept, Authorization"));

    for (path, second) in [("/split", "v2"), ("/shared", "v1")] {
        rig.get_as(&user("ann", "x"), path).await;
        let answer = rig.get_as(&user("bob", "x"), path).await;
        assert_eq!((answer.text(), answer.header("vary")), (second, Some("Accept, Authorization")));
    }
    assert_eq!(rig.get_as(&user("bob", "x"), "/shared").header("accept", "text/csv").await.text(), "v2");
}

#[tokio::test]
async fn a_forward_header_that_the_token_lacks_selects_no_variant() {
    let rig = rig("session.forward = { tenant = 'x-tenant' }\ndefaults.credentials = 'ignore'").await;
    rig.origin.on("*", |seen| seen.version().header("vary", "x-tenant"));
    let lacking = bearer(json!({ "sub": "eve" }));

    assert_eq!(rig.get_as(&lacking, "/rows").await.detail(), "missing-claim");
    assert_eq!(rig.get("/rows").await.text(), "v2");
    for token in [&lacking, "Bearer junk"] {
        assert_eq!(rig.get_as(token, "/rows").await.detail(), "missing-claim");
    }
    for name in ["ann", "bob"] {
        assert_eq!(rig.get_as(&user(name, "x"), "/rows").await.text(), "v5");
    }
}

#[tokio::test]
async fn claims_of_any_type_and_depth_are_forwarded() {
    let rig = rig("session.forward = { '/org/id' = 'x-org', roles = 'x-roles', name = 'x-name' }").await;

    let token = bearer(json!({ "org": { "id": 7 }, "roles": ["a", "b"], "name": "x\r\nx-admin: 1" }));
    rig.get_as(&token, "/me").header("x-name", "root").await;

    let seen = rig.origin.last("/me");
    assert_eq!(
        ["x-org", "x-roles", "x-name", "x-admin"].map(|name| seen.header(name)),
        [Some("7"), Some(r#"["a","b"]"#), None, None]
    );
}

#[tokio::test]
async fn a_refusal_of_one_user_neither_removes_the_shared_entry_nor_reaches_a_waiter() {
    let (banned, ann) = (user("eve", "x"), user("ann", "x"));
    for (settings, refusal) in [
        ("", Reply::status(403)),
        ("defaults.error_if.status = [401]", Reply::status(401)),
        ("defaults.freshness = 'origin'", Reply::status(403).header("cache-control", "max-age=60")),
    ] {
        let rig = rig(&format!("{BY_TENANT}defaults.mode = 'wait'\n{settings}")).await;
        rig.origin.on("/rows", |seen| seen.version().header("cache-control", "max-age=60"));
        let mut held = rig.origin.hold("/rows");
        let refused = rig.get_as(&banned, "/rows").spawn();
        let fill = held.next().await;
        let waiter = rig.get_as(&ann, "/rows").spawn();
        rig.until_waiters(1).await;
        drop(held);
        fill.reply(refusal.clone());
        assert!(refused.await.unwrap().status >= 401);
        assert_eq!(waiter.await.unwrap().text(), "v2", "{settings}");

        rig.purge(json!({ "url": "/rows", "soft": true })).await;
        rig.origin.set("/rows", refusal);
        assert!(rig.get_as(&banned, "/rows").await.status >= 401);
        assert_eq!(rig.explain_as(&ann, "/rows").await["entry"]["state"], "stale", "{settings}");
    }
}

#[tokio::test]
async fn a_write_purges_its_own_tenant_and_leaves_its_path_and_location_to_the_others() {
    let rig = rig(&format!("{BY_TENANT}{TAGGED}")).await;
    rig.origin.on("/rows", |seen| seen.version().header("location", "/rows"));
    let (x, y) = (user("ann", "x"), user("bob", "y"));
    let details = async || {
        [rig.get_as(&x, "/rows").await, rig.get_as(&y, "/rows").await]
            .map(|answer| answer.detail().to_owned())
    };
    details().await;

    rig.call("POST", "/rows").header("authorization", &x).await;
    assert_eq!(details().await, ["origin", "memory"]);

    for lacking in [bearer(json!({ "sub": "root" })), "Bearer junk".into()] {
        rig.call("POST", "/rows").header("authorization", &lacking).await;
        assert_eq!(details().await, ["origin", "origin"]);
    }
}

#[tokio::test]
async fn a_request_that_lacks_the_claim_of_a_tag_is_not_cached() {
    let rig = rig(&format!("defaults.key.claims = ['sub']\n{TAGGED}")).await;

    for claims in [json!({ "sub": 1 }), json!({ "sub": 1, "tenant": {} }), json!({ "sub": 1, "tenant": [] })]
    {
        assert_eq!(rig.get_as(&bearer(claims), "/rows").await.detail(), "missing-claim");
    }
    assert_eq!(rig.get("/rows").await.detail(), "missing-claim");
}

#[tokio::test]
async fn a_claim_that_is_a_list_gives_a_tag_for_each_member() {
    let rig = rig(&format!("{BY_TENANT}{TAGGED}")).await;
    let token = bearer(json!({ "tenant": ["x", 7] }));
    rig.get_as(&token, "/rows").await;

    rig.purge(json!({ "tag": "rows:7" })).await;

    assert_eq!(rig.get_as(&token, "/rows").await.text(), "v2");
}

#[tokio::test]
async fn a_partitioned_entry_ends_with_its_jwt_even_without_a_session_table() {
    let rig = Rig::fleet(2, "defaults.credentials = 'partition'").await;
    let exp = now() + 1.5;
    let brief = bearer(json!({ "exp": exp }));
    for instance in &rig.instances {
        assert_eq!(instance.get_as(&brief, "/me").await.text(), "v1");
    }

    // An entry's age is kept to within a few milliseconds on its way through Redis.
    until("the token has expired", async || now() >= exp + 0.05).await;

    for instance in &rig.instances {
        assert_eq!(instance.get_as(&brief, "/me").await.detail(), "token-expired");
    }
}

#[tokio::test]
async fn the_fields_of_a_login_in_redis_are_claims_and_its_expiry_need_not_slide() {
    let rig =
        Rig::with(&format!("session = {{ key = 'login:{{token}}', slide = false }}\n{BY_TENANT}{TAGGED}"))
            .await;
    for (token, tenant) in [("ann", "x"), ("bob", "x"), ("cat", "y")] {
        rig.redis.run(&["HSET", &format!("login:{token}"), "tenant", tenant]).await;
    }

    for (token, version) in [("ann", "v1"), ("bob", "v1"), ("cat", "v2")] {
        assert_eq!(rig.get_as(token, "/rows").await.text(), version);
    }
    assert_eq!(rig.redis.run(&["TTL", "login:ann"]).await, -1);

    rig.redis.process.kill();
    assert_eq!(rig.get_as("ann", "/rows").await.detail(), "token-unchecked");
}

#[tokio::test]
async fn explain_shows_a_tokens_claims_and_why_it_is_not_live() {
    let rig = rig(BY_TENANT).await;

    let live = rig.explain_as(&user("ann", "x"), "/rows").await;
    assert_eq!([&live["session"]["live"], &live["session"]["claims"]["tenant"]], [&json!(true), &json!("x")]);
    assert_eq!(live["settings"]["key.claims"], "tenant");

    let expired = rig.explain_as(&bearer(json!({ "tenant": "x", "exp": 1 })), "/rows").await;
    assert_eq!(expired["reason"], "token-not-live");
    assert_eq!(
        expired["session"],
        json!({ "live": false, "why": "the token has expired", "claims": { "tenant": "x", "exp": 1 } })
    );
}
