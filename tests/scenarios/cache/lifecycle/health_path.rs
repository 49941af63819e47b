//! `server.health_path`: readiness on the port that clients use.

use crate::harness::{Certificate, Rig, Wire, until};

#[tokio::test]
async fn it_follows_readiness_from_start_to_drain() {
    let rig = Rig::fleet(0, "").await;
    let held = rig.origin.hold("/menu");
    let toml = "server = { health_path = '/up', drain_delay = '1h' }\nwarm.urls = ['/menu']";
    let proxy = rig.setup().toml(toml).launch().await;

    let starting = proxy.get("/up").await;
    assert_eq!((starting.status, starting.text()), (503, "starting\n"));
    held.reply("soup");
    proxy.until_ready().await;
    let ready = proxy.get("/up?probe=1").await;
    assert_eq!((ready.status, ready.header("cache-control")), (200, Some("no-store")));
    proxy.process.signal("TERM");
    until("it is draining", async || proxy.get("/up").await.text() == "draining\n").await;

    assert_eq!(proxy.get("/up").await.status, 503);
    assert_eq!(rig.origin.calls("/up"), 0);
}

#[tokio::test]
async fn a_probe_needs_no_host_meets_no_guard_and_is_not_logged() {
    let toml = "server = { health_path = '/up', access_log = true }\ndefaults.allow_methods = ['POST']";
    let rig = Rig::with(toml).await;

    for probe in ["OPTIONS /up HTTP/1.0\r\n\r\n", "GET /up HTTP/1.1\r\n\r\n"] {
        let mut wire = Wire::open(rig.address).await;
        wire.send(probe).await;
        assert!(wire.read_until("ready\n").await.contains(" 200 "));
    }

    assert_eq!(rig.call("POST", "/up").await.status, 405);
    assert_eq!(rig.call("POST", "/up/more").await.text(), "v1");
    rig.process.until_log("/up/more").await;
    assert_eq!(rig.process.logs("/up").len(), 1);
}

#[tokio::test]
async fn head_over_http2_gets_no_body() {
    let certificate = Certificate::new();
    let (cert, key) = (certificate.cert.display(), certificate.key.display());
    let rig =
        Rig::with(&format!("server = {{ health_path = '/up', tls = {{ cert = '{cert}', key = '{key}' }} }}"))
            .await;

    let answer = rig.call("HEAD", "/up").tls(&certificate, "h2").await;

    assert_eq!((answer.status, answer.text()), (200, ""));
}

#[tokio::test]
async fn there_is_none_until_a_reload_sets_one_for_open_connections_too() {
    let rig = Rig::start().await;
    let mut wire = Wire::open(rig.address).await;
    wire.send("GET /healthz HTTP/1.1\r\nhost: shop\r\n\r\n").await;
    wire.read_until("v1").await;

    rig.rewrite_config("server.health_path = '/healthz'");
    assert_eq!(rig.reload().await.status, 200);

    wire.send("GET /healthz HTTP/1.1\r\nhost: shop\r\n\r\n").await;
    wire.read_until("ready\n").await;
}

#[tokio::test]
async fn what_no_probe_could_match_is_refused() {
    let rig = Rig::start().await;

    for path in ["", "healthz", "/up?full=1", "/up#top", "/a b", "http://shop/up"] {
        rig.rewrite_config(&format!("server.health_path = '{path}'"));
        let refusal = rig.reload().await;
        assert!(refusal.status == 400 && refusal.text().contains("a path such as"), "{path}: {refusal:?}");
    }
}
