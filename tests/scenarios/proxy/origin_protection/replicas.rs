//! Calls are spread over an upstream's replicas, and kept away from those that fail.

use std::time::Duration;

use tokio::net::{TcpSocket, TcpStream};

use crate::harness::{Instance, Origin, Reply, Setup, Wire, free_port, until};

async fn proxy_for(urls: &[String], toml: &str) -> Instance {
    Setup::new(&urls[0]).toml(&format!("upstream.url = {urls:?}")).toml(toml).start().await
}

/// Asks for 100 different URLs, one after another, and returns how many did not get 200.
async fn failures(proxy: &Instance) -> usize {
    let mut failures = 0;
    for id in 0..100 {
        failures += usize::from(proxy.get(&format!("/shop/{id}")).await.status != 200);
    }
    failures
}

#[tokio::test]
async fn replicas_share_the_load_and_the_entries() {
    let (first, second) = (Origin::start().await, Origin::start().await);
    let proxy = proxy_for(&[first.url(), second.url()], "").await;

    assert_eq!((failures(&proxy).await, failures(&proxy).await), (0, 0));

    assert_eq!((first.calls("*"), second.calls("*")), (50, 50));
}

#[tokio::test]
async fn a_dead_replica_fails_no_request_not_even_a_write() {
    let alive = Origin::start().await;
    alive.on("/orders", |seen| Reply::ok(&seen.body));
    let proxy = proxy_for(&[format!("http://127.0.0.1:{}", free_port()), alive.url()], "").await;

    for _ in 0..4 {
        assert_eq!(proxy.call("POST", "/orders").body("soup").await.text(), "soup");
    }

    assert_eq!(failures(&proxy).await, 0);
}

#[tokio::test]
async fn a_write_that_may_have_arrived_is_not_sent_again() {
    let (first, second) = (Origin::start().await, Origin::start().await);
    first.set("*", Reply::raw(""));
    second.set("*", Reply::raw(""));
    let proxy = proxy_for(&[first.url(), second.url()], "").await;

    assert_eq!(proxy.call("POST", "/orders").await.status, 502);
    assert_eq!(first.calls("*") + second.calls("*"), 1);
}

#[tokio::test]
async fn a_replica_that_answers_only_errors_is_ejected_until_it_recovers() {
    for status in [500, 503] {
        let (bad, good) = (Origin::start().await, Origin::start().await);
        bad.set("*", Reply::status(status));
        let proxy = proxy_for(&[bad.url(), good.url()], "defaults.cache = false").await;

        assert!(failures(&proxy).await <= 6);
        proxy.until_stat("/upstreams/0/replicas/0/breaker", "open").await;
        proxy.until_stat("/upstreams/0/replicas/1/breaker", "closed").await;

        bad.set("*", "recovered");
        until("it is used again", async || proxy.get("/menu").await.text() == "recovered").await;
        proxy.until_stat("/upstreams/0/replicas/0/breaker", "closed").await;
    }
}

#[tokio::test]
async fn a_hung_replica_gets_no_second_call_while_another_is_idle() {
    let (hung, good) = (Origin::start().await, Origin::start().await);
    let mut held = hung.hold("*");
    let proxy = proxy_for(&[hung.url(), good.url()], "").await;
    let _first = proxy.get("/first").spawn();
    let _stuck = held.next().await;

    assert_eq!((failures(&proxy).await, hung.calls("*")), (0, 1));
}

#[tokio::test]
async fn a_hung_replica_is_ejected_though_its_clients_give_up_before_the_timeout() {
    let (hung, good) = (Origin::start().await, Origin::start().await);
    let _held = hung.hold("*");
    let proxy = proxy_for(&[hung.url(), good.url()], "defaults.cache = false").await;

    until("it is ejected", async || {
        drop(tokio::time::timeout(Duration::from_millis(200), proxy.get("/menu")).await);
        proxy.stats().await["upstreams"][0]["replicas"][0]["breaker"] == "open"
    })
    .await;
}

#[tokio::test]
async fn a_replica_that_hangs_up_in_the_middle_of_its_bodies_is_ejected() {
    let (bad, good) = (Origin::start().await, Origin::start().await);
    bad.set("*", Reply::raw("HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\nso"));
    let proxy = proxy_for(&[bad.url(), good.url()], "").await;

    for id in 0..100 {
        drop(proxy.get(&format!("/shop/{id}")).attempt().await);
    }

    assert!(bad.calls("*") <= 6, "{}", bad.calls("*"));
}

#[tokio::test]
async fn a_replica_that_stalls_after_a_head_gets_no_second_call_while_another_is_idle() {
    let (stalled, good) = (Origin::start().await, Origin::start().await);
    let mut held = stalled.hold("*");
    let proxy = proxy_for(&[stalled.url(), good.url()], "").await;
    let first = tokio::spawn(proxy.get("/first").open());
    let _feed = held.next().await.stream(Reply::status(200));
    let _response = first.await.unwrap().unwrap();

    assert_eq!((failures(&proxy).await, stalled.calls("*")), (0, 1));
}

#[tokio::test]
async fn a_slow_upload_is_not_held_against_its_replica() {
    let (first, second) = (Origin::start().await, Origin::start().await);
    let proxy = proxy_for(&[first.url(), second.url()], "").await;
    let mut upload = Wire::open(proxy.address).await;
    upload.send("POST /orders HTTP/1.1\r\nhost: shop\r\ncontent-length: 4\r\n\r\nso").await;
    proxy.until_stat("/upstreams/0/slow_clients", 1).await;

    assert_eq!((failures(&proxy).await, first.calls("*"), second.calls("*")), (0, 50, 50));
}

#[tokio::test]
async fn an_address_that_ignores_connections_is_not_waited_out() {
    // Once a listener's backlog is full, the kernel drops further attempts without an answer.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let silent = socket.listen(0).unwrap();
    let address = silent.local_addr().unwrap();
    let _backlog = TcpStream::connect(address).await.unwrap();
    let good = Origin::start().await;
    let proxy = proxy_for(&[format!("http://{address}"), good.url()], "").await;

    assert_eq!(proxy.call("POST", "/orders").body("soup").await.status, 200);

    let still_connecting = proxy.stat("/upstreams/0/replicas/0/addresses/0/in_flight").await;
    assert_eq!(still_connecting, 1);
}

#[tokio::test]
async fn a_name_stays_one_url_in_the_figures_whatever_its_addresses_do() {
    let origin = Origin::start().await;
    let url = format!("http://localhost:{}", origin.port);
    let proxy = Setup::new(&url).start().await;

    assert_eq!(failures(&proxy).await, 0);

    let metrics = proxy.admin_get("/metrics").await;
    let series: Vec<_> =
        metrics.text().lines().filter(|line| line.starts_with("herdless_breaker_open")).collect();
    assert_eq!(series, [format!(r#"herdless_breaker_open{{upstream="default",replica="{url}"}} 0"#)]);
}
