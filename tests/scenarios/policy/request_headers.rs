//! Request headers that nobody listed are part of the key, unless they are known to be harmless.

use fastrand::Rng;
use serde_json::json;

use crate::harness::{Reply, Rig, Seen};

const NAMES: [&str; 11] = [
    "accept",
    "accept-language",
    "api-key",
    "content-type",
    "remote-user",
    "sec-username",
    "sudo",
    "x-hasura-admin-secret",
    "x-original-url",
    "x_api_key",
    "zq7",
];

fn echo(name: &'static str) -> impl Fn(&Seen) -> Reply {
    move |seen| Reply::ok(seen.header(name).unwrap_or("none"))
}

#[tokio::test]
async fn no_request_gets_a_response_that_the_origin_would_not_have_given_it() {
    let (rig, mut rng) = (Rig::fleet(2, "").await, Rng::with_seed(7));
    let (mut requests, mut calls) = (0, 0);
    for path in (0..12).map(|n| format!("/{n}")) {
        // The origin reads some of the headers that clients send, and admits to none or one in `Vary`.
        let sent = rng.choose_multiple(NAMES, 3);
        let read: Vec<_> = sent.iter().copied().filter(|_| rng.bool()).collect();
        let (names, vary) = (read.clone(), (rng.u8(..3) == 0).then_some(sent[0]));
        rig.origin.on(&path, move |seen| {
            let values: Vec<_> = names.iter().map(|name| seen.header(name)).collect();
            Reply::ok(format!("{values:?}")).header("vary", vary.unwrap_or("accept-encoding"))
        });
        for _ in 0..8 {
            let crowd = (0..8).map(|_| {
                let lines: Vec<_> = sent
                    .iter()
                    .filter_map(|&name| Some((name, rng.choice([None, Some("a"), Some("b")])??)))
                    .collect();
                let value = |wanted| lines.iter().find(|(name, _)| *name == wanted).map(|&(_, value)| value);
                let right = format!("{:?}", read.iter().map(|&name| value(name)).collect::<Vec<_>>());
                let call = rig[rng.usize(..2)].get(&path);
                (lines.iter().fold(call, |call, (name, value)| call.header(name, value)).spawn(), right)
            });
            for (response, right) in crowd.collect::<Vec<_>>() {
                assert_eq!(response.await.unwrap().text(), right, "{path} reads {read:?}");
                requests += 1;
            }
        }
        calls += rig.origin.calls(&path);
    }
    assert!(calls * 2 < requests, "{calls} calls for {requests} requests");
}

#[tokio::test]
async fn what_browsers_balancers_and_tracers_add_splits_nothing() {
    let rig = Rig::with("server.trusted_proxies = ['127.0.0.1']").await;
    rig.get("/a").await;

    for name in
        ["user-agent", "referer", "sec-ch-ua", "x-real-ip", "cf-ray", "traceparent", "x-datadog-origin"]
    {
        let response = rig.get("/a").header(name, "1").header("accept", "*/*").await;
        assert_eq!(response.detail(), "memory", "{name}");
    }
}

#[tokio::test]
async fn one_credential_has_entries_for_each_user_that_it_acts_as() {
    let rig = Rig::with("defaults.credentials = 'partition'").await;
    rig.origin.on("/me", echo("sudo"));

    for user in ["ann", "bob", "ann"] {
        assert_eq!(rig.get("/me").header("authorization", "admin").header("sudo", user).await.text(), user);
    }
    assert_eq!(rig.origin.calls("/me"), 2);
}

#[tokio::test]
async fn an_entry_under_the_origins_vary_is_found_from_the_plain_key() {
    let rig = Rig::fleet(2, "").await;
    rig.origin.on("/a", |seen| seen.version().header("vary", "accept-language"));

    rig[0].get("/a").header("accept-language", "en, de").await;
    assert_eq!(rig[1].get("/a").header("accept-language", "de,en").await.detail(), "redis");
    assert_eq!(rig[1].get("/a").header("accept-language", "de,en").await.detail(), "memory");
    assert_eq!(rig[1].get("/a").header("accept-language", "de,en").header("sudo", "a").await.text(), "v2");
}

#[tokio::test]
async fn a_warmed_entry_serves_a_client_whose_first_choice_is_its_type() {
    let rig = Rig::fleet(2, "").await;
    for path in ["/warmed", "/read"] {
        rig.origin.on(path, |seen| seen.version().header("content-type", "application/json; charset=utf-8"));
    }
    rig.admin_post("/warm", json!({ "urls": ["/warmed"] })).await;
    rig.get("/read").await;

    let get = |path, accept| rig[1].get(path).header("accept", accept);
    assert_eq!(get("/warmed", "application/json, text/plain, */*").await.detail(), "redis");
    assert_eq!(get("/warmed", "application/json, text/plain, */*").await.detail(), "memory");
    assert_eq!(get("/warmed", "application/json").await.text(), "v1");
    for other in ["text/html, application/json", "application/json; version=2", "application/json;q=0.1"] {
        assert_eq!(get("/warmed", other).await.detail(), "origin", "{other}");
    }
    assert_eq!(get("/warmed", "application/json").header("sudo", "a").await.detail(), "origin");
    assert_eq!(get("/read", "application/json").await.detail(), "origin");
}

#[tokio::test]
async fn an_error_that_was_fetched_with_no_accept_serves_nobody_who_sends_one() {
    let rig = Rig::start().await;
    rig.origin.on("/page", |seen| {
        Reply::status(if seen.header("accept").is_some() { 200 } else { 404 })
            .header("content-type", "text/html")
    });
    rig.admin_post("/warm", json!({ "urls": ["/page"] })).await;

    assert_eq!(rig.get("/page").header("accept", "text/html").await.status, 200);
}

#[tokio::test]
async fn a_forced_refresh_reaches_clients_with_other_headers() {
    let rig = Rig::fleet(2, "").await;
    assert_eq!(rig[1].get("/a").header("accept-language", "fr").await.text(), "v1");

    assert!(rig.run(&["refresh", "/a"]).await.0);

    assert_eq!(rig[1].get("/a").header("accept-language", "fr").await.text(), "v3");
}

#[tokio::test]
async fn a_header_that_splits_the_cache_is_named_but_its_values_are_not() {
    let rig = Rig::with("defaults.key.ignore_headers = ['X-App-*']").await;
    for value in (0..60).map(|n| format!("hunter{n}")) {
        rig.get("/a").header("x-app-build", &value).await;
        rig.get("/b").header("x-nonce", &value).header("accept", "text/html").await;
    }

    assert_eq!((rig.origin.calls("/a"), rig.origin.calls("/b")), (1, 60));
    let top = rig.admin_get("/top").await.json();
    assert_eq!([&top["headers"][0]["name"], &top["headers"][1]["name"]], ["x-nonce", "accept"]);
    assert!(rig.run(&["top"]).await.1.contains("x-nonce"));
    assert!(rig.process.until_log("key.ignore_headers").await.contains("x-nonce"));
    assert_eq!(rig.process.logs("key.ignore_headers").len(), 1);
    let (_, explained) = rig.run(&["explain", "/b", "-H", "X-Nonce: hunter2", "-H", "X-App-Build: 1"]).await;
    let keyed = explained.lines().find(|line| line.starts_with("keyed headers")).unwrap();
    assert!(keyed.ends_with(" x-nonce"), "{explained}");
    assert!(!format!("{top}{explained}").contains("hunter") && rig.process.logs("hunter").is_empty());
}

#[tokio::test]
async fn a_response_that_names_the_upstreams_address_gets_one_hint() {
    let rig = Rig::with("defaults.shadow = true").await;
    rig.origin
        .on("/a", |seen| Reply::ok(format!(r#"{{"next":"http:\/\/{}\/b"}}"#, seen.header("host").unwrap())));

    rig.get("/a").await;
    rig.get("/a").await;

    rig.process.until_log("preserve_host").await;
    assert_eq!(rig.process.logs("preserve_host").len(), 1);
}

#[tokio::test]
async fn ceasing_to_ignore_a_header_leaves_behind_what_was_stored_without_it() {
    let mut rig = Rig::with("defaults.key.ignore_headers = ['*']").await;
    rig.origin.on("/me", echo("sudo"));
    rig.get("/me").header("sudo", "ann").await;
    assert_eq!(rig.get("/me").await.text(), "ann");

    rig.add("").await;

    assert_eq!(rig[1].get("/me").await.text(), "none");
}
