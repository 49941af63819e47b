//! One client's or one instance's trouble stays its own.

use serde_json::json;

use crate::harness::{Call, Crowd, Instance, Reply, Rig, Seen, Setup};

const ALLOW: &str = "access-control-allow-origin";
const SITE: &str = "https://a.test";

fn as_agent(instance: &Instance, agent: &str) -> Call {
    instance.get("/a").header("user-agent", agent)
}

fn too_many() -> Reply {
    Reply::status(429).header("retry-after", "60")
}

fn refuses_scrapers(seen: &Seen) -> Reply {
    if seen.header("user-agent") == Some("scraper") { too_many() } else { "page".into() }
}

#[tokio::test]
async fn a_429_for_one_client_holds_back_that_client_alone_on_every_instance() {
    let rig = Rig::fleet(2, "").await;
    rig.origin.on("/a", refuses_scrapers);

    for instance in rig.instances.iter().cycle().take(4) {
        assert_eq!(as_agent(instance, "scraper").await.status, 429);
    }

    assert_eq!((as_agent(&rig[1], "browser").await.status, rig.origin.calls("/a")), (200, 2));
}

#[tokio::test]
async fn without_redis_too_a_429_for_one_client_is_its_own() {
    let rig = Rig::fleet(0, "").await;
    let alone = Setup::new(&rig.origin.url()).start().await;
    rig.origin.on("/a", refuses_scrapers);

    for (agent, status) in [("scraper", 429), ("scraper", 429), ("browser", 200)] {
        assert_eq!(as_agent(&alone, agent).await.status, status);
    }
    assert_eq!(rig.origin.calls("/a"), 2);
}

#[tokio::test]
async fn unlike_waiters_get_one_more_fetch_between_them() {
    for (second_answer, status) in [(Reply::ok("page"), 200), (Reply::status(500), 500)] {
        let rig = Rig::fleet(2, "defaults.error_backoff = '1m'").await;
        let mut held = rig.origin.hold("/a");
        let scraper = as_agent(&rig, "scraper").spawn();
        let first = held.next().await;
        let crowd: Crowd = (0..6).map(|n| as_agent(&rig[n % 2], &format!("browser {n}"))).collect();
        rig.until_waiters(6).await;

        held.reply(second_answer);
        first.reply(too_many());

        assert_eq!(scraper.await.unwrap().status, 429);
        assert!(crowd.answers().await.iter().all(|answer| answer.status == status));
        assert_eq!(rig.origin.calls("/a"), 2);
    }
}

#[tokio::test]
async fn a_backoff_for_everyone_lasts_until_a_purge_of_the_url_or_of_a_tag() {
    for purge in [json!({ "url": "/a" }), json!({ "tag": "from-origin" })] {
        let rig = Rig::with("defaults.mode = 'wait'").await;
        rig.origin.set("/a", Reply::ok("old").header("surrogate-key", "from-origin"));
        rig.get("/a").await;
        rig.make_stale("/a").await;
        rig.origin.set("/a", too_many());
        for n in 0..6 {
            assert_eq!(as_agent(&rig, &format!("browser {n}")).await.status, 429);
        }
        assert_eq!(rig.origin.calls("/a"), 3);

        rig.origin.set("/a", "new");
        rig.purge(purge).await;

        assert_eq!(rig.get("/a").await.text(), "new");
    }
}

#[tokio::test]
async fn an_instance_that_is_queueing_for_the_origin_holds_no_lock() {
    let rig = Rig::fleet(2, "upstream.max_concurrency = 1").await;
    let mut held = rig.origin.hold("/slow");
    let _slow = rig[0].get("/slow").spawn();
    let slow = held.next().await;
    let queued = rig[0].get("/a").spawn();
    rig[0].until_stat("/upstreams/0/queued", 1).await;

    assert_eq!(rig[1].get("/a").await.text(), "v1");

    slow.reply("done");
    assert_eq!((queued.await.unwrap().text(), rig.origin.calls("/a")), ("v1", 1));
}

#[tokio::test]
async fn a_shared_failure_has_the_cors_headers_of_the_origins_answer() {
    let rig = Rig::start().await;
    let held = rig.origin.hold("/a");
    let crowd: Crowd = (0..3).map(|_| rig.get("/a").header("origin", SITE)).collect();
    rig.until_waiters(2).await;

    held.reply(Reply::status(503).header(ALLOW, SITE));

    for answer in crowd.answers().await {
        assert_eq!((answer.status, answer.header(ALLOW)), (503, Some(SITE)));
    }
}

#[tokio::test]
async fn a_refusal_has_the_cors_headers_that_its_own_site_got_from_a_preflight() {
    let rig = Rig::with("session.key = 'login:{token}'\ndefaults.session = 'required'").await;
    rig.origin.set(
        "/me",
        Reply::status(204).header(ALLOW, SITE).header("access-control-allow-credentials", "true"),
    );
    rig.call("OPTIONS", "/me").header("origin", SITE).header("access-control-request-method", "GET").await;

    let refused = rig.get("/me").header("origin", SITE).await;

    assert_eq!((refused.status, refused.header(ALLOW)), (401, Some(SITE)));
    assert_eq!(refused.header("access-control-allow-credentials"), Some("true"));
    assert_eq!(rig.get("/me").header("origin", "https://b.test").await.header(ALLOW), None);
}

#[tokio::test]
async fn each_client_gets_a_real_answer_to_a_graphql_query_that_has_errors() {
    const PARTIAL: &str = r#"{"data":{"a":1},"errors":[{"message":"b"}]}"#;
    let rig = Rig::fleet(2, "defaults.graphql = true").await;
    let query = |n: usize| rig[n % 2].call("POST", "/graphql").json(&json!({ "query": "{ a b }" }));
    let held = rig.origin.hold("/graphql");
    let crowd: Crowd = (0..4).map(query).collect();
    rig.until_waiters(3).await;

    held.reply(Reply::json(PARTIAL));

    assert_eq!(crowd.bodies().await, [PARTIAL; 4]);
    assert_eq!((query(0).await.text(), rig.origin.calls("/graphql")), (PARTIAL, 5));
}
