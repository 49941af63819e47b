//! Requests that are too large, too slow, too many or not HTTP are refused, and harm nobody else.

mod http2;

use crate::harness::{Origin, Reply, Rig, Wire, until};

#[tokio::test]
async fn a_url_over_16_kib_is_refused() {
    let rig = Rig::start().await;

    assert_eq!(rig.get(&format!("/s?q={}", "a".repeat(16_000))).await.status, 200);
    assert_eq!(rig.get(&format!("/s?q={}", "a".repeat(17_000))).await.status, 414);
    assert_eq!(rig.origin.calls("/s"), 1);
}

#[tokio::test]
async fn headers_over_64_kib_are_refused() {
    let rig = Rig::start().await;

    for (length, status) in [(60_000, "200"), (70_000, "431")] {
        let mut client = Wire::open(rig.address).await;
        client
            .send(format!("GET / HTTP/1.1\r\nhost: shop\r\nx-padding: {}\r\n\r\n", "a".repeat(length)))
            .await;
        assert_eq!(client.read_until("\r\n").await.split(' ').nth(1), Some(status));
    }
}

#[tokio::test]
async fn a_request_head_that_never_ends_is_dropped() {
    let rig = Rig::start().await;
    let mut silent = Wire::open(rig.address).await;
    let mut dawdler = Wire::open(rig.address).await;
    dawdler.send("GET /slow HTTP/1.1\r\nhost: sh").await;

    assert_eq!(rig.get("/menu").await.status, 200);

    for transcript in [dawdler.read_to_end().await, silent.read_to_end().await] {
        assert!(transcript.is_empty() || transcript.starts_with("HTTP/1.1 408"), "{transcript}");
    }
}

#[tokio::test]
async fn malformed_requests_get_400_and_never_reach_the_origin() {
    let rig = Rig::start().await;

    for request in [
        "soup of the day\r\n\r\n",
        "GET / HTTP/1.1\r\n\r\n",
        "GET / HTTP/1.1\r\nhost: a\r\nhost: b\r\n\r\n",
        "GET / HTTP/1.1\r\nhost: a/b\r\n\r\n",
        "GET / HTTP/1.1\r\nhost: a:80:80\r\n\r\n",
        "GET / HTTP/1.1\r\nhost: shop\r\nbad name: 1\r\n\r\n",
        "POST / HTTP/1.1\r\nhost: shop\r\ncontent-length: 1\r\ncontent-length: 2\r\n\r\nab",
    ] {
        let mut client = Wire::open(rig.address).await;
        client.send(request).await;
        assert!(client.read_until("\r\n").await.starts_with("HTTP/1.1 400"), "{request:?}");
    }

    assert_eq!(rig.origin.calls("*"), 0);
}

#[tokio::test]
async fn an_absolute_url_cannot_choose_the_origin() {
    let rig = Rig::start().await;
    let bystander = Origin::start().await;

    let answer = rig.get(&format!("{}/menu", bystander.url())).await;

    assert_eq!((answer.text(), rig.origin.calls("/menu"), bystander.calls("*")), ("v1", 1, 0));
}

#[tokio::test]
async fn connections_past_the_cap_are_not_served_until_one_closes() {
    let rig = Rig::with("server.max_connections = 2").await;
    rig.origin.set("*", Reply::ok("soup"));
    let mut open = vec![];
    for _ in 0..2 {
        let mut client = Wire::open(rig.address).await;
        client.send("GET /menu HTTP/1.1\r\nhost: shop\r\n\r\n").await;
        client.read_until("soup").await;
        open.push(client);
    }

    let mut excess = Wire::open(rig.address).await;
    excess.send("GET /excess HTTP/1.1\r\nhost: shop\r\n\r\n").await;
    open[0].send("GET /later HTTP/1.1\r\nhost: shop\r\n\r\n").await;
    open[0].read_until("soup").await;
    assert_eq!((rig.stat("/connections").await, rig.origin.calls("/excess")), (2, 0));
    drop(open);

    until("there is room again", async || rig.get("/menu").attempt().await.is_ok_and(|a| a.status == 200))
        .await;
}

#[tokio::test]
async fn a_query_with_characters_that_no_url_may_hold_is_refused_unless_they_are_escaped() {
    let rig = Rig::start().await;

    for (query, status) in
        [("\"a\"", "400"), ("<a>", "400"), ("%22%3Ca%3E%22", "200"), ("{a|b}[^`\\]", "200")]
    {
        let mut client = Wire::open(rig.address).await;
        client.send(format!("GET /s?q={query} HTTP/1.1\r\nhost: shop\r\n\r\n")).await;
        assert_eq!(client.read_until("\r\n").await.split(' ').nth(1), Some(status), "{query}");
    }
}

#[tokio::test]
async fn idle_timeout_closes_an_idle_connection_but_not_one_that_waits_for_the_origin() {
    let rig = Rig::with("server.idle_timeout = '1s'").await;
    let held = rig.origin.hold("/report");
    let waiting = rig.get("/report").spawn();
    let mut idle = Wire::open(rig.address).await;
    idle.send("GET /menu HTTP/1.1\r\nhost: shop\r\n\r\n").await;

    assert!(idle.read_to_end().await.ends_with("v1"));

    held.reply("done");
    assert_eq!(waiting.await.unwrap().text(), "done");
}

#[tokio::test]
async fn among_thousands_of_routes_only_those_in_use_are_in_the_figures() {
    let routes: Vec<_> = (0..2000).map(|n| format!("{{ path = '/files/{{id}}.e{n}' }}")).collect();
    let rig = Rig::with(&format!("route = [{}]", routes.join(","))).await;

    rig.get("/files/a.e1234").await;

    let stats = rig.stats().await;
    let listed: Vec<_> = stats["routes"].as_array().unwrap().iter().map(|totals| &totals["route"]).collect();
    assert_eq!(listed, ["/files/{id}.e1234"]);
    assert!(rig.admin_get("/metrics").await.body.len() < 16 << 10);
}
