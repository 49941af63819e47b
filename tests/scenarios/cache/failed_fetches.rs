//! What clients get when a fetch fails, what counts as failing, and how long the fleet backs off.

use crate::harness::{Reply, Rig, Setup, free_port, until};

const LONG_BACKOFF: &str = "defaults.error_backoff = '1m'";

#[tokio::test]
async fn every_kind_of_failed_refresh_serves_the_stale_copy() {
    let rig = Rig::start().await;
    let statuses = [408, 429, 500, 502, 503].map(Reply::status);
    let broken = ["", "not HTTP\r\n\r\n", "HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nhalf"].map(Reply::raw);

    for (n, failure) in statuses.into_iter().chain(broken).enumerate() {
        let path = format!("/menu/{n}");
        rig.get(&path).await;
        rig.make_stale(&path).await;
        rig.origin.set(&path, failure);

        let answer = rig.get(&path).await;

        assert_eq!((answer.status, answer.text()), (200, "v1"), "{path}");
        assert!(answer.seconds_left() > 0 && rig.origin.calls(&path) > 1, "{path}");
    }
}

#[tokio::test]
async fn a_failed_refresh_makes_the_whole_fleet_back_off() {
    let rig = Rig::fleet(2, LONG_BACKOFF).await;
    rig.get("/menu").await;
    rig.make_stale("/menu").await;
    rig.origin.set("/menu", Reply::status(502));
    rig.get("/menu").await;

    assert_eq!(rig.spawn_gets("/menu", 10).bodies().await, ["v1"; 10]);
    assert_eq!(rig.origin.calls("/menu"), 2);
}

#[tokio::test]
async fn the_origin_is_asked_again_when_the_backoff_ends() {
    let rig = Rig::with("defaults.error_backoff = '200ms'").await;
    rig.origin.on("/menu", |seen| if seen.call == 1 { Reply::status(500) } else { seen.version() });

    assert_eq!(rig.get("/menu").await.status, 500);

    until("the origin gets another chance", async || rig.get("/menu").await.text() == "v2").await;
}

#[tokio::test]
async fn retry_after_sets_the_backoff_up_to_a_minute() {
    let rig = Rig::with("defaults.error_backoff = '1ms'").await;
    rig.origin.set("/menu", Reply::status(429).header("retry-after", "86400"));
    rig.get("/menu").await;
    rig.until_stat("/fills", 0).await;

    let held_back = rig.get("/menu").await;

    assert_eq!((held_back.status, held_back.detail()), (429, "backoff"));
    let lock = rig.redis.keys("*:lock").await.remove(0);
    assert!((30..=60).contains(&rig.redis.run(&["TTL", &lock]).await.as_i64().unwrap()));
}

#[tokio::test]
async fn wait_mode_reports_a_failed_refresh_instead_of_serving_stale() {
    let rig = Rig::with("defaults.mode = 'wait'").await;
    rig.get("/menu").await;
    rig.make_stale("/menu").await;
    rig.origin.set("/menu", Reply::status(503));

    assert_eq!([rig.get("/menu").await.status, rig.get("/menu").await.status], [503; 2]);
}

#[tokio::test]
async fn only_the_request_that_fetched_sees_the_origins_error_body() {
    let rig = Rig::fleet(2, LONG_BACKOFF).await;
    let mut held = rig.origin.hold("/menu");
    let fetcher = rig.get("/menu").spawn();
    let fetch = held.next().await;
    let waiters = rig.spawn_gets("/menu", 4);

    rig.until_waiters(4).await;
    fetch.reply(Reply::status(500).body("stack trace"));

    assert_eq!(fetcher.await.unwrap().text(), "stack trace");
    for other in waiters.answers().await.into_iter().chain([rig[1].get("/menu").await]) {
        assert_eq!((other.status, other.ttl()), (500, "None"));
        assert!(!other.text().contains("stack trace"));
    }
    assert_eq!(rig.origin.calls("/menu"), 1);
}

#[tokio::test]
async fn an_unreachable_origin_is_a_502() {
    let proxy = Setup::new(&format!("http://127.0.0.1:{}", free_port())).start().await;

    let answer = proxy.get("/menu").await;

    assert_eq!((answer.status, answer.ttl(), answer.detail()), (502, "None", "unreachable"));
}

#[tokio::test]
async fn a_silent_origin_is_a_504() {
    let rig = Rig::with("upstream.timeout = '300ms'").await;
    let _held = rig.origin.hold("/menu");

    let answer = rig.get("/menu").await;

    assert_eq!((answer.status, answer.ttl(), answer.detail()), (504, "None", "timeout"));
}

#[tokio::test]
async fn a_refresh_that_times_out_serves_the_stale_copy() {
    let mut rig = Rig::start().await;
    rig.add("upstream.timeout = '300ms'").await;
    rig[0].get("/menu").await;
    rig.make_stale("/menu").await;
    let _held = rig.origin.hold("/menu");

    assert_eq!(rig[1].get("/menu").await.text(), "v1");
    rig.origin.until_calls("/menu", 2).await;
}

#[tokio::test]
async fn error_if_turns_a_listed_status_or_a_json_value_into_a_failed_refresh() {
    let rig = Rig::with("defaults.error_if = { status = [403], json = '/success', equals = false }").await;
    let failures = [("/quota", Reply::status(403)), ("/soft", Reply::json(r#"{"success": false}"#))];

    for (path, failure) in failures {
        rig.origin.set(path, Reply::json(r#"{"success": true}"#));
        rig.get(path).await;
        rig.make_stale(path).await;
        rig.origin.set(path, failure);

        assert_eq!(rig.get(path).await.json()["success"], true, "{path}");
        assert_eq!(rig.origin.calls(path), 2);
    }
}

#[tokio::test]
async fn an_error_dressed_as_200_reaches_its_fetcher_and_is_a_502_for_others() {
    let rig =
        Rig::with("defaults = { error_backoff = '1m', error_if = { json = '/ok', equals = false } }").await;
    rig.origin.set("/menu", Reply::json(r#"{"ok": false}"#));

    let (fetcher, next) = (rig.get("/menu").await, rig.get("/menu").await);

    assert_eq!((fetcher.status, fetcher.text(), fetcher.detail()), (200, r#"{"ok": false}"#, "error-if"));
    assert_eq!((next.status, next.detail()), (502, "backoff"));
}

#[tokio::test]
async fn error_if_lets_other_bodies_be_stored() {
    let rig = Rig::with("defaults.error_if = { json = '/ok', equals = false }").await;

    for (n, body) in [r#"{"ok": true}"#, r#"{"inner": {"ok": false}}"#, "not JSON"].into_iter().enumerate() {
        rig.origin.set("*", Reply::json(body));
        rig.get(&format!("/{n}")).await;
        assert_eq!(rig.get(&format!("/{n}")).await.detail(), "memory", "{body}");
    }
}

#[tokio::test]
async fn an_empty_or_unfinished_200_does_not_replace_the_copy_on_a_route_that_expects_json() {
    let rig = Rig::with("defaults = { error_if.json = '/error', error_backoff = 0 }").await;
    rig.origin.set("/a", Reply::json("[1]"));
    rig.get("/a").await;
    rig.make_stale("/a").await;

    for broken in [Reply::ok(""), Reply::json(" \n"), Reply::json("[1, 2")] {
        rig.origin.set("/a", broken);
        assert_eq!(rig.get("/a").await.text(), "[1]");
    }
    assert_eq!(rig.origin.calls("/a"), 4);
}
