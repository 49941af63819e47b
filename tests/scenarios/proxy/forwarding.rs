//! What the proxy adds to, removes from and rewrites in messages that pass through it.

use crate::harness::{Call, Origin, Reply, Rig, Setup, Wire};

fn with_claims(call: Call) -> Call {
    call.header("x-forwarded-for", "192.0.2.7")
        .header("x-forwarded-proto", "https")
        .header("x-forwarded-host", "claimed.test")
        .header("x-forwarded-prefix", "/claimed")
        .header("forwarded", "for=192.0.2.7;host=claimed.test")
}

#[tokio::test]
async fn forwarding_headers_from_a_stranger_are_replaced() {
    let rig = Rig::start().await;

    for method in ["GET", "POST"] {
        with_claims(rig.call(method, "/menu")).await;

        let seen = rig.origin.last("/menu");
        assert_eq!(seen.header("x-forwarded-for"), Some("127.0.0.1"));
        assert_eq!(seen.header("x-forwarded-proto"), Some("http"));
        let all = format!("{:?}", seen.headers);
        assert!(!all.contains("claimed") && !all.contains("192.0.2.7"), "{all}");
    }
}

#[tokio::test]
async fn forwarding_headers_from_a_trusted_proxy_are_extended() {
    let rig = Rig::with("server.trusted_proxies = ['127.0.0.0/8']").await;

    with_claims(rig.get("/menu")).await;

    let seen = rig.origin.last("/menu");
    assert_eq!(seen.header("x-forwarded-for"), Some("192.0.2.7, 127.0.0.1"));
    assert_eq!(seen.header("x-forwarded-proto"), Some("https"));
    assert_eq!(seen.header("x-forwarded-host"), None, "the host is not in the key, so must not shape a fill");
}

#[tokio::test]
async fn the_origin_sees_the_clients_host_only_with_preserve_host() {
    let mut rig = Rig::start().await;
    rig.add("upstream.preserve_host = true").await;

    rig[0].get("/plain").header("host", "shop.test").await;
    rig[1].get("/preserved").header("host", "shop.test").await;

    let (plain, preserved) = (rig.origin.last("/plain"), rig.origin.last("/preserved"));
    assert_eq!(plain.header("host"), rig.origin.url().strip_prefix("http://"));
    assert_eq!(plain.header("x-forwarded-host"), None);
    assert_eq!([preserved.header("host"), preserved.header("x-forwarded-host")], [Some("shop.test"); 2]);
}

#[tokio::test]
async fn with_preserve_host_a_trusted_proxys_scheme_and_host_are_keyed() {
    let rig = Rig::with("server.trusted_proxies = ['127.0.0.1']\nupstream.preserve_host = true").await;
    rig.origin.on("/", |seen| {
        let said = |name| seen.header(name).unwrap();
        Reply::ok(format!("{}://{}", said("x-forwarded-proto"), said("x-forwarded-host")))
    });

    for (scheme, host) in [("http", "a.test"), ("https", "a.test"), ("https", "b.test")] {
        let answer = rig.get("/").header("x-forwarded-proto", scheme).header("x-forwarded-host", host).await;
        assert_eq!(answer.text(), format!("{scheme}://{host}"));
    }
}

#[tokio::test]
async fn hop_by_hop_headers_stop_at_the_proxy_in_both_directions() {
    let rig = Rig::start().await;
    let hops =
        [("connection", "x-hop"), ("x-hop", "1"), ("keep-alive", "timeout=5"), ("proxy-connection", "a")];
    let headers = || hops.into_iter().chain([("x-end", "1")]);
    rig.origin
        .set("/menu", headers().fold(Reply::ok("soup"), |reply, (name, value)| reply.header(name, value)));

    for method in ["GET", "GET", "POST"] {
        let answer =
            headers().fold(rig.call(method, "/menu"), |call, (name, value)| call.header(name, value)).await;

        for received in [answer.headers, rig.origin.last("/menu").headers] {
            assert!(received.contains_key("x-end"));
            assert!(hops.iter().all(|(name, _)| !received.contains_key(*name)), "{method}: {received:?}");
        }
    }
}

#[tokio::test]
async fn upstream_headers_and_query_carry_secrets_from_the_environment() {
    let origin = Origin::start().await;
    let settings = "[upstream]
        headers = { x-vendor-key = 'key-${VENDOR_KEY}', user-agent = '' }
        query = { apikey = '${VENDOR_KEY}' }";
    let proxy = Setup::new(&origin.url()).toml(settings).env("VENDOR_KEY", "s3&cret").start().await;

    proxy.get("/rates?day=1").header("x-vendor-key", "mine").header("user-agent", "curl").await;

    let seen = origin.last("/rates");
    assert_eq!(seen.target, "/rates?day=1&apikey=s3%26cret");
    assert_eq!(seen.headers.get_all("x-vendor-key").iter().collect::<Vec<_>>(), ["key-s3&cret"]);
    assert_eq!(seen.header("user-agent"), None);
    for shown in [proxy.stats().await, proxy.explain("/rates").await] {
        assert!(!shown.to_string().contains("cret"), "{shown}");
    }
}

#[tokio::test]
async fn a_location_that_points_into_the_upstream_is_rewritten() {
    let origin = Origin::start().await;
    let proxy = Setup::new(&format!("{}/api", origin.url())).start().await;
    let inside = format!("{}/api/shop/2?new=1", origin.url());

    for (sent, relayed) in
        [(&*inside, "/shop/2?new=1"), ("https://other.test/api/x", "https://other.test/api/x")]
    {
        origin.set("/api/shop", Reply::status(303).header("location", sent));
        assert_eq!(proxy.call("POST", "/shop").await.header("location"), Some(relayed));
    }
}

#[tokio::test]
async fn the_origins_own_address_is_rewritten_in_every_form_but_a_change_to_https() {
    let rig = Rig::with("server.trusted_proxies = ['127.0.0.1']").await;
    let address = rig.origin.url().replace("http://", "");

    for (scheme, sent, relayed) in [
        ("https", "https://ORIGIN/login", "/login"),
        ("http", "https://ORIGIN/login", "https://ORIGIN/login"),
        ("http", "//ORIGIN/8", "/8"),
        ("http", "http://ORIGIN", "/"),
        ("http", "http://ORIGIN?a=1", "/?a=1"),
        ("http", "http://ORIGIN0/a", "http://ORIGIN0/a"),
        ("http", "http://ORIGIN//other.test", "http://ORIGIN//other.test"),
        ("http", "?next=//ORIGIN/a", "?next=//ORIGIN/a"),
    ] {
        rig.origin.set("/shop", Reply::status(303).header("location", &sent.replace("ORIGIN", &address)));

        let answer = rig.call("POST", "/shop").header("x-forwarded-proto", scheme).await;

        assert_eq!(answer.header("location"), Some(&*relayed.replace("ORIGIN", &address)));
    }
}

#[tokio::test]
async fn a_request_whose_client_hangs_up_is_logged_as_499() {
    let rig = Rig::with("server.access_log = true").await;
    let mut held = rig.origin.hold("/shop/1");
    let mut client = Wire::open(rig.address).await;
    client.send("DELETE /shop/1 HTTP/1.1\r\nhost: shop.test\r\n\r\n").await;
    let _unanswered = held.next().await;

    drop(client);

    let line = rig.process.until_log(r#""message":"request""#).await;
    let entry: serde_json::Value = serde_json::from_str(&line).unwrap();
    assert_eq!([&entry["method"], &entry["reason"]], ["DELETE", "client-gone"]);
    assert_eq!(entry["status"], 499);
}

#[tokio::test]
async fn the_access_log_and_the_origin_share_a_request_id() {
    let rig = Rig::with("server.access_log = true\nroute = [{ path = '/shop/{id}' }]").await;
    let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

    rig.get("/shop/1?token=hunter2").header("traceparent", trace).await;

    let line = rig.process.until_log(r#""message":"request""#).await;
    let entry: serde_json::Value = serde_json::from_str(&line).unwrap();
    let seen = rig.origin.last("/shop/1");
    assert_eq!(entry["id"], seen.header("x-request-id").unwrap());
    assert_eq!([&entry["path"], &entry["route"], &entry["outcome"]], ["/shop/1", "/shop/{id}", "miss"]);
    assert_eq!(entry["status"], 200);
    assert!(!line.contains("hunter2"));
    assert_eq!(seen.header("traceparent"), Some(trace));
}

#[tokio::test]
async fn one_connection_carries_a_miss_a_head_and_a_hit_in_order() {
    let rig = Rig::start().await;
    rig.origin.set("/menu", "lentil soup");
    let mut client = Wire::open(rig.address).await;

    client.send("GET /menu HTTP/1.1\r\nhost: shop\r\n\r\nHEAD /menu HTTP/1.1\r\nhost: shop\r\n\r\n").await;
    client.send("GET /menu HTTP/1.0\r\n\r\n").await;

    let transcript = client.read_to_end().await;
    assert_eq!((transcript.matches(" 200 OK").count(), transcript.matches("lentil soup").count()), (3, 2));
}

#[tokio::test]
async fn the_upstreams_secret_query_is_kept_out_of_links_and_locations() {
    let rig = Rig::with("upstream.query = { apikey = 'hunter2' }").await;
    let links = "<https://api.test/a?apikey=hunter2&page=2>; rel=next, </a?apikey=hunter2>; rel=first";
    rig.origin
        .set("/a", Reply::status(302).header("link", links).header("location", "?p=1&apikey=hunter2#top"));

    let answer = rig.get("/a").await;

    assert_eq!(answer.header("link"), Some("<https://api.test/a?page=2>; rel=next, </a>; rel=first"));
    assert_eq!(answer.header("location"), Some("?p=1#top"));
}

#[tokio::test]
async fn a_redirect_to_https_is_not_served_to_those_who_came_by_https() {
    let rig = Rig::with("server.trusted_proxies = ['127.0.0.1']").await;
    rig.origin.on("/menu", |seen| match seen.header("x-forwarded-proto") {
        Some("https") => Reply::ok("soup"),
        _ => Reply::status(301).header("location", "https://shop.test/menu"),
    });

    for (scheme, status) in [("http", 301), ("https", 200)] {
        assert_eq!(rig.get("/menu").header("x-forwarded-proto", scheme).await.status, status);
    }
}

#[tokio::test]
async fn a_head_answer_of_unknown_length_is_not_given_one() {
    let rig = Rig::with("defaults.cache = false").await;
    rig.origin.set("/a", Reply::raw("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"));

    assert_eq!(rig.call("HEAD", "/a").await.header("content-length"), None);
}
