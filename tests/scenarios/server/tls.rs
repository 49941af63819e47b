//! TLS and HTTP/2 towards clients, and HTTPS towards the origin.

use serde_json::json;

use crate::harness::{Certificate, Instance, Origin, Reply, Rig, Setup, Wire};

async fn rig_serving(certificate: &Certificate) -> Rig {
    let (cert, key) = (certificate.cert.display(), certificate.key.display());
    Rig::with(&format!("server.tls = {{ cert = '{cert}', key = '{key}' }}")).await
}

#[tokio::test]
async fn http1_and_http2_clients_share_an_entry_over_tls() {
    let certificate = Certificate::new();
    let rig = rig_serving(&certificate).await;

    assert_eq!(rig.get("/menu").tls(&certificate, "http/1.1").await.text(), "v1");
    assert_eq!(rig.get("/menu").tls(&certificate, "h2").await.text(), "v1");

    let response = rig.get("/menu").tls(&certificate, "h2").open().await.unwrap();
    assert_eq!(response.version(), http::Version::HTTP_2);
    assert_eq!(rig.origin.last("/menu").header("x-forwarded-proto"), Some("https"));
}

#[tokio::test]
async fn a_refresh_never_leaves_https_clients_with_the_redirect_to_https() {
    let certificate = Certificate::new();
    let rig = rig_serving(&certificate).await;
    rig.origin.on("/menu", |seen| match seen.header("x-forwarded-proto") {
        Some("https") => seen.version(),
        _ => Reply::status(301).header("location", "https://shop.test/menu"),
    });

    for url in ["/menu", "https://shop.test/menu", "http://shop.test/menu"] {
        rig.admin_post("/refresh", json!({ "url": url })).await;

        assert_eq!(rig.get("/menu").tls(&certificate, "h2").await.status, 200, "{url}");
    }
}

#[tokio::test]
async fn an_http2_request_reaches_the_origin_as_plain_http1() {
    let certificate = Certificate::new();
    let rig = rig_serving(&certificate).await;
    rig.origin.on("/orders", |seen| Reply::status(201).header("connection", "keep-alive").body(&seen.body));

    let order =
        rig.call("POST", "/orders?rush=1").header("cookie", "a=1").header("cookie", "b=2").body("soup");
    let answer = order.tls(&certificate, "h2").await;

    assert_eq!((answer.status, answer.text()), (201, "soup"));
    let seen = rig.origin.last("/orders");
    assert_eq!((seen.target.as_str(), seen.header("cookie")), ("/orders?rush=1", Some("a=1; b=2")));
}

#[tokio::test]
async fn a_credential_in_any_http2_cookie_field_counts() {
    let certificate = Certificate::new();
    let rig = rig_serving(&certificate).await;

    let answer =
        rig.get("/me").header("cookie", "_ga=1").header("cookie", "sid=ann").tls(&certificate, "h2").await;

    assert_eq!(answer.detail(), "credentials");
}

#[tokio::test]
async fn failed_and_stalled_handshakes_do_not_stop_the_listener() {
    let certificate = Certificate::new();
    let rig = rig_serving(&certificate).await;
    let _silent = Wire::open(rig.address).await;

    assert!(!rig.get("/menu").attempt().await.is_ok_and(|answer| answer.status == 200));
    assert!(rig.get("/menu").tls(&Certificate::new(), "h2").attempt().await.is_err());

    assert_eq!(rig.get("/menu").tls(&certificate, "h2").await.text(), "v1");
}

#[tokio::test]
async fn a_reload_swaps_the_certificate() {
    let (old, new) = (Certificate::new(), Certificate::new());
    let rig = rig_serving(&old).await;
    rig.get("/menu").tls(&old, "h2").await;
    std::fs::copy(&new.cert, &old.cert).unwrap();
    std::fs::copy(&new.key, &old.key).unwrap();

    assert_eq!(rig.reload().await.status, 200);

    assert_eq!(rig.get("/menu").tls(&new, "h2").await.text(), "v1");
}

#[tokio::test]
async fn an_https_origin_is_trusted_through_ca_or_the_systems_roots() {
    let certificate = Certificate::new();
    let origin = Origin::start_tls(&certificate).await;
    let by_name = Setup::new(&format!("https://localhost:{}", origin.port));
    let by_ca = by_name.toml(&format!("upstream.ca = '{}'", certificate.ca.display())).start().await;
    let by_roots = Setup::new(&origin.url()).env("SSL_CERT_FILE", &certificate.ca).start().await;

    assert_eq!(by_ca.get("/menu").await.text(), "v1");
    assert_eq!(by_roots.get("/menu").await.text(), "v2");
}

#[tokio::test]
async fn an_https_origin_that_nobody_vouches_for_is_not_spoken_to() {
    let origin = Origin::start_tls(&Certificate::new()).await;
    let other = Certificate::new();
    let proxy =
        Setup::new(&origin.url()).toml(&format!("upstream.ca = '{}'", other.ca.display())).start().await;

    assert_eq!(proxy.get("/menu").await.status, 502);
    assert_eq!(origin.calls("*"), 0);
}

async fn proxy_trusting(origin: &Origin, trusted: &Certificate, toml: &str) -> Instance {
    Setup::new(&origin.url()).toml(&format!("upstream.ca = '{}'\n{toml}", trusted.ca.display())).start().await
}

#[tokio::test]
async fn an_origin_that_demands_a_client_certificate_gets_the_one_in_tls() {
    let (server, client) = (Certificate::new(), Certificate::new());
    let origin = Origin::start_mutual_tls(&server, &client).await;
    for file in [&client.cert, &client.key] {
        let as_saved_on_windows = std::fs::read_to_string(file).unwrap().replace('\n', "\r\n");
        std::fs::write(file, format!("\u{feff}{as_saved_on_windows}")).unwrap();
    }
    let tls =
        format!("upstream.tls = {{ cert = '{}', key = '{}' }}", client.cert.display(), client.key.display());

    let without = proxy_trusting(&origin, &server, "").await;
    assert_eq!(without.get("/menu").await.status, 502);
    without.process.until_log("CertificateRequired").await;

    assert_eq!(proxy_trusting(&origin, &server, &tls).await.get("/menu").await.text(), "v1");
}

#[tokio::test]
async fn a_self_signed_origin_is_trusted_if_it_is_the_ca_and_the_log_says_so_if_not() {
    let certificate = Certificate::self_signed(|_| {});
    let origin = Origin::start_tls(&certificate).await;

    assert_eq!(proxy_trusting(&origin, &certificate, "").await.get("/menu").await.status, 200);

    let doubter = proxy_trusting(&origin, &Certificate::self_signed(|_| {}), "").await;
    assert_eq!(doubter.get("/menu").await.status, 502);
    doubter.process.until_log("name it as `ca`").await;
}

#[tokio::test]
async fn a_self_signed_origin_is_refused_if_it_has_expired_or_names_another_host() {
    let elsewhere = rcgen::SanType::DnsName("elsewhere.test".try_into().unwrap());
    for certificate in [
        Certificate::self_signed(|params| params.not_after = rcgen::date_time_ymd(2000, 1, 1)),
        Certificate::self_signed(|params| params.subject_alt_names.push(elsewhere)),
    ] {
        let origin = Origin::start_tls(&certificate).await;

        assert_eq!(proxy_trusting(&origin, &certificate, "").await.get("/menu").await.status, 502);
    }
}
