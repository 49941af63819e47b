//! `etag`: tags for an origin that gives no validator.

use crate::harness::{Reply, Rig, Wire};

const ETAG: &str = "defaults.etag = true";

#[tokio::test]
async fn a_made_tag_holds_across_instances_and_refreshes_until_the_body_changes() {
    let rig = Rig::fleet(2, ETAG).await;
    rig.origin.set("/menu", "soup");
    let tag = rig.get("/menu").await.header("etag").unwrap().to_owned();
    let ask = |instance: usize| rig[instance].get("/menu").header("if-none-match", &tag);

    assert_eq!((ask(0).await.status, ask(1).await.status), (304, 304));

    rig.make_stale("/menu").await;
    assert_eq!(ask(1).await.status, 304);
    let refresh = rig.origin.last("/menu");
    assert_eq!((refresh.call, refresh.header("if-none-match")), (2, None));

    rig.origin.set("/menu", "stew");
    rig.make_stale("/menu").await;
    assert_eq!(ask(1).await.text(), "stew");
}

#[tokio::test]
async fn the_tag_of_a_compressed_form_gets_a_304_too() {
    let rig = Rig::with(ETAG).await;
    rig.origin.set("/menu", Reply::json(&"1".repeat(100_000)));
    let gzip = || rig.get("/menu").header("accept-encoding", "gzip");
    gzip().await;

    let coded = gzip().await;

    assert_eq!(coded.header("content-encoding"), Some("gzip"));
    assert_eq!(gzip().header("if-none-match", coded.header("etag").unwrap()).await.status, 304);
}

#[tokio::test]
async fn only_a_stored_200_without_a_validator_gets_one() {
    let rig = Rig::with(&format!("{ETAG}\nroute = [{{ path = '/off', etag = false }}]")).await;

    for (path, reply, tag) in [
        ("/tagged", Reply::ok("").header("etag", "\"1\""), Some("\"1\"")),
        ("/dated", Reply::ok("").header("last-modified", "Tue, 02 Jan 2024 10:00:00 GMT"), None),
        ("/gone", Reply::status(404), None),
        ("/me", Reply::ok("").header("cache-control", "private"), None),
        ("/off", Reply::ok(""), None),
    ] {
        rig.origin.set(path, reply);
        assert_eq!(rig.get(path).await.header("etag"), tag, "{path}");
    }
}

#[tokio::test]
async fn a_slow_body_is_still_streamed_and_its_entry_has_a_tag() {
    let rig = Rig::with(ETAG).await;
    let (mut held, mut client) = (rig.origin.hold("/report"), Wire::open(rig.address).await);
    client.send("GET /report HTTP/1.1\r\nhost: a\r\n\r\n").await;
    let feed = held.next().await.stream(Reply::status(200));

    feed.send("first row").await;
    assert!(!client.read_until("first row").await.contains("etag"));
    feed.finish().await;

    rig.until_entry("/report", "fresh").await;
    assert!(rig.get("/report").await.header("etag").is_some());
}
