//! Many targets in one call to `/purge`.

use serde_json::json;

use crate::harness::Rig;

const SHOP: &str = "route = [{ path = '/shop/{id}', tags = ['shop:{id}'] }]";

#[tokio::test]
async fn lists_of_every_kind_are_purged_together() {
    let rig = Rig::with(SHOP).await;
    let urls = ["/a", "/b", "/blog/1", "/shop/1", "/shop/2"];
    for url in urls {
        rig.get(url).await;
    }

    let lists = json!({ "urls": ["/a", "/b"], "prefixes": ["/blog/"], "tags": ["shop:1"] });
    assert_eq!(rig.purge(lists).await.status, 200);

    for url in urls {
        assert_eq!(rig.get(url).await.text(), if url == "/shop/2" { "v1" } else { "v2" }, "{url}");
    }
}

#[tokio::test]
async fn a_list_that_is_empty_has_a_bad_member_or_is_too_long_purges_nothing() {
    let rig = Rig::with(SHOP).await;
    rig.get("/shop/1").await;
    let tags = |count: usize| (1..=count).map(|id| format!("shop:{id}")).collect::<Vec<_>>();

    for (lists, status, said) in [
        (json!({ "tags": [] }), 200, "purged"),
        (json!({ "urls": ["/shop/1", "shop/2"] }), 400, "shop/2"),
        (json!({ "tags": ["shop:1", " "] }), 400, "empty"),
        (json!({ "tags": ["shop:1"], "all": true }), 400, "all"),
        (json!({ "tags": tags(10_000), "urls": ["/a"] }), 413, "10000"),
    ] {
        let answer = rig.purge(lists).await;
        assert!(answer.status == status && answer.text().contains(said), "{answer:?}");
        assert_eq!(rig.get("/shop/1").await.text(), "v1");
    }
    assert_eq!(rig.purge(json!({ "tags": tags(10_000) })).await.status, 200);
    assert_eq!(rig.get("/shop/1").await.text(), "v2");
}
