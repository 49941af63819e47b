//! Writes that cannot name their tags one by one, and so purge a family of tags.

use serde_json::json;

use crate::harness::{Reply, Rig};

const ROUTES: &str = "
    [[route]]
    path = '/shops/{shop}/{category}'
    tags = ['shop:{shop}:category:{category}']
    [[route]]
    path = '/shops/{shop}'
    invalidates = { tags = ['shop:{shop}:category:{$.categories[*]}'] }
    [[route]]
    path = '/anything'
    invalidates = { tags = ['{$.tag}'] }";
const SHOP_1: [&str; 3] = ["/shops/1/tea", "/shops/1/jam", "/tagged-by-origin"];
const OTHER_SHOP: &str = "/shops/2/tea";
const UNTAGGED: &str = "/news";

async fn shops() -> Rig {
    let rig = Rig::fleet(2, ROUTES).await;
    rig.origin.set("/tagged-by-origin", Reply::ok("soup").header("surrogate-key", "shop:1:category:soup"));
    refetched(&rig).await;
    rig
}

/// Reads through the instance that does not take the writes.
async fn refetched(rig: &Rig) -> Vec<&'static str> {
    let mut missed = Vec::new();
    for url in SHOP_1.into_iter().chain([OTHER_SHOP, UNTAGGED]) {
        missed.extend((rig[1].get(url).await.ttl() == "None").then_some(url));
    }
    missed
}

#[tokio::test]
async fn a_placeholder_with_no_value_or_too_many_purges_the_tags_that_it_could_have_given() {
    let rig = shops().await;
    let too_many = json!({ "categories": (0..10_001).collect::<Vec<_>>() }).to_string();

    for (case, reply) in [
        ("no body", Reply::status(204)),
        ("not JSON", Reply::ok("<html>")),
        ("no such field", Reply::json("{}")),
        ("null", Reply::json(r#"{"categories": [null]}"#)),
        ("too many", Reply::json(&too_many)),
    ] {
        rig.origin.set("/shops/1", reply);
        rig.call("POST", "/shops/1").await;
        assert_eq!(refetched(&rig).await, SHOP_1, "{case}");
    }
    assert!(rig.stat("/purge_log/markers").await <= 4);
}

#[tokio::test]
async fn a_template_that_starts_with_its_placeholder_widens_to_every_entry_that_has_a_tag() {
    let rig = shops().await;

    rig.call("POST", "/anything").await;

    assert_eq!(refetched(&rig).await, [&SHOP_1[..], &[OTHER_SHOP]].concat());
}

#[tokio::test]
async fn a_write_whose_lookup_fails_purges_every_tenants_tag() {
    let rig = Rig::with(
        "session.lookup = { path = '/me' }
         defaults.key.claims = ['tenant']
         route = [
             { path = '/rows', tags = ['rows:{claims.tenant}'] },
             { path = '/rows/{id}', invalidates.tags = ['rows:{claims.tenant}'] },
         ]",
    )
    .await;
    rig.origin.on("/me", |seen| match seen.header("authorization") {
        Some("Bearer reader") => Reply::json(r#"{"tenant": "x"}"#),
        Some("Bearer writer") => Reply::status(503),
        _ => Reply::status(401),
    });
    let read = async |url| rig.get(url).header("authorization", "Bearer reader").await;
    for url in ["/rows", UNTAGGED] {
        read(url).await;
    }

    assert_eq!(rig.call("PUT", "/rows/7").header("authorization", "Bearer writer").await.status, 200);

    assert_eq!(read("/rows").await.text(), "v2");
    assert_eq!(read(UNTAGGED).await.text(), "v1");
}
