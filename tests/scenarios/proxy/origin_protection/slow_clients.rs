//! Calls that wait only for their clients leave `max_concurrency`, and have a bound of their own.

use http_body_util::BodyExt;

use crate::harness::{Reply, Rig, Wire, until};

const SLOW_CLIENTS: &str = "/upstreams/0/slow_clients";
/// More than the sockets on the way can hold.
const LARGE: usize = 24 << 20;

async fn rig_with(limits: &str) -> Rig {
    let rig = Rig::with(&format!("upstream = {{ {limits} }}\ndefaults.cache = false")).await;
    rig.origin.set("/film", Reply::ok(vec![7; LARGE]));
    rig
}

/// Sends `so`, the first half of a body of `soup`.
async fn begin_upload(rig: &Rig) -> Wire {
    let mut client = Wire::open(rig.address).await;
    client.send("POST /orders HTTP/1.1\r\nhost: shop\r\ncontent-length: 4\r\n\r\nso").await;
    client
}

#[tokio::test]
async fn a_slow_download_holds_no_place_and_still_arrives_whole() {
    let rig = rig_with("max_concurrency = 1").await;
    let unread = rig.get("/film").open().await.unwrap();

    assert_eq!(rig.get("/menu").await.text(), "v1");

    assert_eq!(rig.stat(SLOW_CLIENTS).await, 1);
    assert_eq!(unread.collect().await.unwrap().to_bytes().len(), LARGE);
    rig.until_stat(SLOW_CLIENTS, 0).await;
}

#[tokio::test]
async fn a_slow_upload_holds_no_place_until_it_ends() {
    let rig = rig_with("max_concurrency = 1").await;
    rig.origin.on("/orders", |seen| Reply::ok(&seen.body));
    let mut upload = begin_upload(&rig).await;
    rig.until_stat(SLOW_CLIENTS, 1).await;
    let mut held = rig.origin.hold("/report");
    let _report = rig.get("/report").spawn();
    let in_the_only_place = held.next().await;

    upload.send("up").await;
    rig.until_stat("/upstreams/0/queued", 1).await;
    in_the_only_place.reply("done");

    upload.read_until("soup").await;
    assert_eq!(rig.origin.peak(), 1);
}

#[tokio::test]
async fn past_their_own_bound_slow_calls_are_cut_off() {
    let rig = rig_with("max_concurrency = 1, max_slow_clients = 1").await;
    let mut within = begin_upload(&rig).await;
    rig.until_stat(SLOW_CLIENTS, 1).await;

    let download = rig.get("/film").open().await.unwrap();
    let refusal = begin_upload(&rig).await.read_until("\r\n").await;

    assert!(refusal.starts_with("HTTP/1.1 503"), "{refusal}");
    assert!(download.collect().await.is_err());
    until("nothing is in flight", async || rig.stat("/upstreams/0/in_flight").await == 0).await;
    within.send("up").await;
    within.read_until("200 OK").await;
}
