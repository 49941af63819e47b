//! One client cannot keep the others from an upstream.

use crate::harness::{Call, Crowd, Rig, until};

const GREEDY: &str = "192.0.2.1";
const OTHER: &str = "192.0.2.2";

async fn rig_with(limits: &str) -> Rig {
    Rig::with(&format!("server.trusted_proxies = ['127.0.0.1']\nupstream = {{ {limits} }}")).await
}

fn get_as(rig: &Rig, client: &str, target: &str) -> Call {
    rig.get(target).header("x-forwarded-for", client)
}

#[tokio::test]
async fn one_client_cannot_take_every_place() {
    let rig = rig_with("max_concurrency = 5").await;
    let _held = rig.origin.hold("/slow");
    let _flood: Crowd = (0..9).map(|id| get_as(&rig, GREEDY, &format!("/slow?{id}"))).collect();
    rig.until_stat("/upstreams/0/queued", 5).await;

    assert_eq!(get_as(&rig, OTHER, "/menu").await.text(), "v1");
    assert_eq!(get_as(&rig, OTHER, "/menu").header("cookie", "a=b").await.text(), "v2");
}

#[tokio::test]
async fn another_client_gets_into_a_full_queue_and_does_not_wait_behind_all_of_it() {
    let rig = rig_with("max_concurrency = 1, max_queue = 5").await;
    let mut held = rig.origin.hold("/slow");
    let flood: Crowd = (0..6).map(|id| get_as(&rig, GREEDY, &format!("/slow?{id}"))).collect();
    rig.until_stat("/upstreams/0/queued", 5).await;

    let other = get_as(&rig, OTHER, "/menu").spawn();
    until("one of the flood is turned away", async || flood.answered() == 1).await;
    for _ in 0..2 {
        held.next().await.reply("soup");
    }

    assert_eq!(other.await.unwrap().text(), "v1");
}
