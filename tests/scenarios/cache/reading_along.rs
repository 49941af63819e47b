//! Requests that wait for a slow body get it as it arrives.

use crate::harness::{Reply, Rig, Wire};

async fn ask(rig: &Rig, more_headers: &str) -> Wire {
    let mut client = Wire::open(rig.address).await;
    client.send(format!("GET /export HTTP/1.1\r\nhost: shop\r\n{more_headers}\r\n")).await;
    client
}

const END: &str = "\r\n0\r\n\r\n";

#[tokio::test]
async fn a_second_client_reads_along_without_the_first_ones_cookie() {
    let rig = Rig::with("defaults.set_cookie = 'strip'").await;
    let mut held = rig.origin.hold("/export");
    let mut first = ask(&rig, "").await;
    let feed = held.next().await.stream(Reply::status(200).header("set-cookie", "sid=first"));
    feed.send("row 1").await;
    assert!(first.read_until("row 1").await.contains("sid=first"));

    let mut second = ask(&rig, "").await;
    assert!(!second.read_until("row 1").await.contains("sid=first"));
    feed.send("row 2").await;
    feed.finish().await;

    assert!(second.read_until(END).await.contains("row 2"));
    assert_eq!((rig.get("/export").await.text(), rig.origin.calls("/export")), ("row 1row 2", 1));
}

#[tokio::test]
async fn those_who_read_along_get_all_of_a_body_that_turns_out_too_large() {
    let rig = Rig::with("defaults.max_body = 100").await;
    let mut held = rig.origin.hold("/export");
    let mut clients = [ask(&rig, "").await, ask(&rig, "").await];
    let feed = held.next().await.stream(Reply::status(200));
    feed.send("start").await;
    for client in &mut clients {
        client.read_until("start").await;
    }

    for _ in 0..50 {
        feed.send("#".repeat(60)).await;
    }
    feed.finish().await;

    for client in &mut clients {
        assert_eq!(client.read_until(END).await.matches('#').count(), 3000);
    }
}

#[tokio::test]
async fn a_body_that_is_cut_off_does_not_look_complete_to_those_who_read_along() {
    let rig = Rig::start().await;
    let mut held = rig.origin.hold("/export");
    let mut clients = [ask(&rig, "").await, ask(&rig, "").await];
    let feed = held.next().await.stream(Reply::status(200));
    feed.send("start").await;
    for client in &mut clients {
        client.read_until("start").await;
    }

    drop(feed);

    for client in &mut clients {
        assert!(!client.read_to_end().await.contains("0\r\n\r\n"));
    }
}

#[tokio::test]
async fn nobody_reads_along_with_another_variant_or_with_a_body_from_before_a_purge() {
    let rig = Rig::with("defaults.key.ignore_headers = ['accept-language']").await;
    let mut held = rig.origin.hold("/export");
    let mut readers = [ask(&rig, "").await, ask(&rig, "").await];
    let feed = held.next().await.stream(Reply::status(200).header("vary", "accept-language"));
    feed.send("old").await;
    for reader in &mut readers {
        reader.read_until("old").await;
    }

    let french = rig.get("/export").header("accept-language", "fr").spawn();
    rig.until_waiters(1).await;
    rig.purge(serde_json::json!({ "url": "/export" })).await;
    let late = rig.get("/export").spawn();
    rig.until_waiters(2).await;
    held.reply("new");
    feed.finish().await;

    assert_eq!([french.await.unwrap().text(), late.await.unwrap().text()], ["new"; 2]);
}
