//! The two ends of a write: a client that leaves before it is sent, and a response that streams.

use http_body_util::BodyExt;

use crate::harness::{Reply, Rig, Wire, patiently};

#[tokio::test]
async fn a_queued_write_whose_client_leaves_is_not_sent_and_purges_nothing() {
    let rig = Rig::with("upstream.max_concurrency = 1").await;
    rig.get("/orders").await;
    let mut held = rig.origin.hold("/slow");
    let (slow, place) = (rig.get("/slow").spawn(), held.next().await);

    let large = format!("content-length: 100000\r\n\r\n{}", "x".repeat(100_000));
    for rest in [
        "\r\n",
        "content-length: 2\r\n\r\n{}",
        "transfer-encoding: chunked\r\n\r\n1\r\n{\r\n1\r\n}\r\n0\r\n\r\n",
        &large,
    ] {
        let mut writer = Wire::open(rig.address).await;
        writer.send(format!("POST /orders HTTP/1.1\r\nhost: shop.test\r\n{rest}")).await;
        rig.until_stat("/upstreams/0/queued", 1).await;
        drop(writer);
        rig.until_stat("/upstreams/0/queued", 0).await;
    }
    place.reply("done");
    slow.await.unwrap();

    assert_eq!(rig.get("/orders").await.text(), "v1");
    assert_eq!(rig.origin.calls("/orders"), 1);
}

#[tokio::test]
async fn a_long_queued_upload_arrives_whole_only_if_its_client_stays() {
    let (rig, length) = (Rig::with("upstream.max_concurrency = 1").await, 600_000);
    let mut held = rig.origin.hold("/slow");
    let (_slow, place) = (rig.get("/slow").spawn(), held.next().await);
    let mut leaver = Wire::open(rig.address).await;
    leaver
        .send(format!("POST /photos HTTP/1.1\r\nhost: shop.test\r\ncontent-length: {length}\r\n\r\n"))
        .await;
    rig.until_stat("/upstreams/0/queued", 1).await;
    let stayer = rig.call("POST", "/photos").body(vec![b'b'; length]).spawn();
    rig.until_stat("/upstreams/0/queued", 2).await;

    leaver.send(vec![b'a'; length]).await;
    drop(leaver);
    place.reply("done");

    assert_eq!(stayer.await.unwrap().status, 200);
    assert_eq!(rig.origin.calls("/photos"), 1);
    assert!(rig.origin.last("/photos").body == vec![b'b'; length]);
}

#[tokio::test]
async fn a_write_that_commits_while_its_response_streams_is_purged_before_the_end_of_it() {
    let rig = Rig::fleet(2, "defaults.settle = 0").await;
    let mut held = rig.origin.hold("/shop/1");
    let writer = tokio::spawn(rig.call("PUT", "/shop/1").open());
    let progress = held.next().await.stream(Reply::status(200));
    held.reply("old");
    progress.send("0%, ").await;
    let response = writer.await.unwrap().unwrap();
    assert_eq!(rig.read_everywhere("/shop/1").await, "old");

    rig.origin.set("/shop/1", "new");
    progress.send("done").await;
    progress.finish().await;

    assert_eq!(patiently("the end", response.collect()).await.unwrap().to_bytes(), "0%, done");
    let read = rig[1].get("/shop/1").await;
    assert_eq!((read.text(), read.doubt()), ("new", None));
}

#[tokio::test]
async fn a_streamed_response_that_either_side_cuts_off_leaves_the_outcome_unknown() {
    let rig = Rig::with("defaults.settle = 0").await;
    for path in ["/by-origin", "/by-client"] {
        let mut held = rig.origin.hold(path);
        let mut writer = Wire::open(rig.address).await;
        writer.send(format!("PUT {path} HTTP/1.1\r\nhost: shop.test\r\n\r\n")).await;
        let progress = held.next().await.stream(Reply::status(200));
        held.reply("old");
        progress.send("0%").await;
        writer.read_until("0%").await;
        assert_eq!(rig.get(path).await.doubt(), None);

        if path == "/by-origin" {
            drop(progress);
        } else {
            drop(writer);
        }

        rig.until_purged(path).await;
        assert_eq!(rig.get(path).await.doubt(), Some("unknown-outcome"), "{path}");
    }
}

#[tokio::test]
async fn a_body_that_comes_with_its_head_costs_one_purge() {
    let rig = Rig::start().await;

    assert_eq!(rig.call("PUT", "/shop/1").await.text(), "v1");

    assert_eq!(rig.stat("/purges").await, 1);
}
