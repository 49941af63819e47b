//! Shadow mode and the traffic recording: `advise`, `top` and `tail`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Instant;

use serde_json::{Value, json};

use crate::harness::{Reply, Rig, Seen, until, until_some};

const SHADOW: &str = "[defaults]\nshadow = true";

#[tokio::test]
async fn a_shadowed_request_goes_to_the_origin_as_it_was_sent() {
    let rig = Rig::with(SHADOW).await;
    rig.origin.on("/menu", Seen::version);

    for version in ["v1", "v2"] {
        let answer = rig.get("/menu").header("cookie", "_ga=1").header("if-none-match", "\"a\"").await;
        assert_eq!((answer.text(), answer.ttl(), answer.detail()), (version, "None", "shadow"));
    }

    let seen = rig.origin.last("/menu");
    assert_eq!((seen.header("cookie"), seen.header("if-none-match")), (Some("_ga=1"), Some("\"a\"")));
    assert_eq!(rig.stat("/memory/entries").await, 0);
    assert_eq!(rig.explain("/menu").await["reason"], "shadow");
}

#[tokio::test]
async fn guards_and_purging_by_writes_work_in_shadow_mode() {
    let mut rig = Rig::with("").await;
    rig.add(&format!("{SHADOW}\nallow_methods = ['GET', 'PUT']")).await;
    rig.origin.on("/menu", Seen::version);
    rig[0].get("/menu").await;

    assert_eq!(rig[1].call("DELETE", "/menu").await.status, 405);
    rig[1].call("PUT", "/menu").await;

    rig[0].until_purged("/menu").await;
}

#[tokio::test]
async fn advice_from_a_shadow_run_is_a_config_that_caches_and_keeps_users_apart() {
    let (mut rig, began) = (Rig::with(SHADOW).await, Instant::now());
    rig.origin.on("/shop/1", move |_| {
        Reply::json(
            &json!({ "menu": "soup ".repeat(20_000), "at": began.elapsed().as_secs_f64() }).to_string(),
        )
    });
    rig.origin.on("/me", |seen| Reply::ok(seen.header("authorization").unwrap_or_default()));
    rig.origin.on("/cart", |seen| seen.version().header("cache-control", "private"));
    assert!(rig.run(&["advise"]).await.1.contains("no shadowed GET has been seen"));

    let advice = until_some("there is advice for every route", async || {
        for user in ["hunter2", "bob", "cy", "di"] {
            rig.get(&format!("/shop/1?click=hunter2{}", fastrand::u64(..))).await;
            rig.get("/shop/1").await;
            rig.get("/me").header("authorization", user).await;
            rig.get("/cart").await;
        }
        let advice = rig.admin_get("/advice").await.json();
        Some(advice).filter(|advice| !advice.to_string().contains("too-little"))
    })
    .await;

    let route =
        |path: &str| advice["routes"].as_array().unwrap().iter().find(|route| route["path"] == path).unwrap();
    assert_eq!([&route("/shop/{id}")["shared_by"], &route("/me")["shared_by"]], ["anonymous", "user"]);
    assert_eq!(route("/shop/{id}")["ignore_query"], json!(["click"]));
    assert_eq!(route("/cart")["verdict"], "unstorable");
    assert!(!advice.to_string().contains("hunter2"));

    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("routes.toml");
    let advise = ["advise", "--wrong", "2%", "--output", file.to_str().unwrap()];
    assert!(rig.run(&advise).await.1.contains("ignore_query click"));
    rig.add(&std::fs::read_to_string(&file).unwrap()).await;
    rig[1].get("/shop/1?click=1").await;
    assert_eq!(rig[1].get("/shop/1?click=2").await.detail(), "memory");
    for user in ["ann", "bob", "ann"] {
        assert_eq!(rig[1].get("/me").header("authorization", user).await.text(), user);
    }

    std::fs::write(&file, "[upstream]").unwrap();
    assert!(rig.run(&advise).await.1.contains("holds something other than advice"));
}

#[tokio::test]
async fn advice_keeps_users_apart_by_headers_that_the_route_lists_or_that_look_like_credentials() {
    let listed = "credential_headers = ['authorization', 'cookie', 'x-api-key', 'x-badge']";
    let mut rig = Rig::with(&format!("{SHADOW}\n[[route]]\npath = '/desk'\n{listed}")).await;
    let pages = [("/desk", "x-badge"), ("/me", "x-auth-token")];
    for (path, header) in pages {
        rig.origin.on(path, move |seen| Reply::ok(seen.header(header).unwrap_or_default()));
    }

    let advice = until_some("there is advice for every route", async || {
        for (path, header) in pages {
            rig.get(path).header(header, "ann").await;
        }
        let advice = rig.admin_get("/advice").await.json();
        Some(advice).filter(|advice| advice.to_string().matches(r#""verdict":"cache""#).count() == 2)
    })
    .await;

    rig.add(advice["toml"].as_str().unwrap()).await;
    for (path, header) in pages {
        for user in ["ann", "bob", "ann"] {
            assert_eq!(rig[1].get(path).header(header, user).await.text(), user);
        }
    }
}

#[tokio::test]
async fn advice_ignores_a_header_that_changes_nothing_unless_it_may_be_a_credential() {
    let mut rig = Rig::with(SHADOW).await;
    rig.origin.on("/menu", |seen| Reply::ok(seen.header("x-theme").unwrap_or_default()));
    let count = std::cell::Cell::new(0);

    let advice = until_some("there is advice", async || {
        let n = count.replace(count.get() + 1);
        let call = rig.get("/menu").header("x-theme", ["dark", "light"][n % 2]);
        call.header("x-auth-token", &(n % 3).to_string()).header("x-build", &(n % 5).to_string()).await;
        let advice = rig.admin_get("/advice").await.json();
        Some(advice).filter(|advice| advice["routes"][0]["verdict"] == "cache")
    })
    .await;

    assert_eq!(advice["routes"][0]["ignore_headers"], json!(["x-build"]));
    rig.add(advice["toml"].as_str().unwrap()).await;
    rig[1].get("/menu").header("x-build", "1").await;
    assert_eq!(rig[1].get("/menu").header("x-build", "2").await.detail(), "memory");
}

#[tokio::test]
async fn top_counts_refreshes_that_nobody_waits_for_and_shows_no_values() {
    let rig = Rig::with("[defaults]\nmode = 'background'\nkey.ignore_query = ['utm_*']").await;
    rig.origin.set("/menu", Reply::ok("soup"));
    rig.get("/menu").await;
    rig.make_stale("/menu").await;
    rig.get("/menu").await;
    for index in 0..6 {
        rig.get(&format!("/a?page={}&token=hunter{index}&utm_id={index}&hunter2", index % 2)).await;
    }

    let top = until_some("the refresh is counted", async || {
        let top = rig.admin_get("/top").await.json();
        let is_refreshed =
            |url: &Value| url["path"] == "/menu" && url["requests"] == 2 && url["origin_calls"] == 2;
        Some(top).filter(|top| top["urls"].as_array().unwrap().iter().any(is_refreshed))
    })
    .await;

    let spread = |name, distinct| json!({ "route": "(default)", "name": name, "distinct": distinct });
    assert_eq!(top["parameters"], json!([spread("token", 6), spread("page", 2)]));
    let printed = rig.run(&["top"]).await.1;
    assert!(
        printed.contains("/menu") && printed.contains("token") && !printed.contains("hunter"),
        "{printed}"
    );
}

#[tokio::test]
async fn tail_follows_the_requests_that_pass_its_filters() {
    let rig = Rig::start().await;
    rig.origin.set("/shop/1", Reply::status(410));
    rig.origin.set("/shop/2", Reply::ok("soup"));
    rig.origin.set("/other", Reply::status(410));
    let mut tail = rig.command(&["tail", "--prefix", "/shop", "--status", "4xx"]);
    let mut tail = tail.stdout(Stdio::piped()).spawn().unwrap();
    let stdout = BufReader::new(tail.stdout.take().unwrap());
    let lines =
        tokio::task::spawn_blocking(|| stdout.lines().take(3).map(Result::unwrap).collect::<Vec<_>>());

    until("three lines are printed", async || {
        for target in ["/shop/1?token=hunter2", "/shop/2", "/other"] {
            rig.get(target).await;
        }
        lines.is_finished()
    })
    .await;
    tail.kill().and_then(|()| tail.wait()).unwrap();

    for line in lines.await.unwrap() {
        assert!(line.starts_with("410") && line.ends_with("GET /shop/1"), "{line}");
    }
}

#[tokio::test]
async fn bad_questions_about_the_record_are_refused() {
    let mut rig = Rig::start().await;
    for target in
        ["/advice?wrong=5", "/advice?wrong=NaN", "/top?limit=0", "/tail?outcome=hot", "/tail?route=/a"]
    {
        assert_eq!(rig.admin_get(target).await.status, 400, "{target}");
    }
    rig.add("[memory]\nrecord = 0").await;
    assert!(rig[1].run(&["top"]).await.1.contains("memory.record is 0"));
}
