//! `bloom`: ids that do not exist are refused without asking Redis or the origin.

use serde_json::json;

use crate::harness::{Instance, Reply, Rig, Setup, until};

/// So few false positives that no test meets one.
fn filter(from: &str) -> String {
    format!(
        "route = [{{ path = '/shop/{{id}}', bloom = {{ param = 'id', false_positives = 1e-7, {from} }} }}]"
    )
}

async fn join(rig: &mut Rig, from: &str) {
    rig.add(&filter(from)).await;
    rig.instances.last().unwrap().process.until_log("bloom filter loaded").await;
}

async fn fleet_knowing_shops_1_and_2(size: usize) -> Rig {
    let mut rig = Rig::fleet(0, "").await;
    rig.origin.set("/ids", "1\n2\n");
    for _ in 0..size {
        join(&mut rig, "source = '/ids'").await;
    }
    rig
}

async fn admits(instance: &Instance, path: &str) -> bool {
    instance.get(path).await.detail() != "unknown-id"
}

#[tokio::test]
async fn listed_ids_pass_and_others_reach_neither_redis_nor_the_origin() {
    let rig = fleet_knowing_shops_1_and_2(1).await;

    for path in (3..50).map(|id| format!("/shop/{id}")).chain(["//sh%6fp/3".to_owned()]) {
        let answer = rig.get(&path).await;
        assert_eq!((answer.status, answer.detail(), rig.origin.calls(&path)), (404, "unknown-id", 0));
    }

    assert!(rig.redis.keys("herdless:{*").await.is_empty());
    for path in ["/shop/1", "/shop/2?page=1", "/shop/%31"] {
        assert_eq!(rig.get(path).await.status, 200, "{path}");
    }
}

#[tokio::test]
async fn id_files_are_read_as_people_save_them() {
    let mut rig = Rig::fleet(0, "").await;
    let file = tempfile::NamedTempFile::new().unwrap();

    for (n, text) in ["\u{feff}1\r\n\r\n  café \r\n", "1\ncafé", "[1, \"café\"]\n"].into_iter().enumerate()
    {
        std::fs::write(&file, text).unwrap();
        join(&mut rig, &format!("file = '{}'", file.path().display())).await;

        for (path, listed) in [("/shop/1", true), ("/shop/caf%C3%A9", true), ("/shop/2", false)] {
            assert_eq!(admits(&rig[n], path).await, listed, "{path} in {text:?}");
        }
    }
}

#[tokio::test]
async fn everything_passes_until_the_list_has_loaded() {
    let rig = Rig::fleet(0, "").await;
    let held = rig.origin.hold("/ids");
    let proxy = rig.setup().toml(&filter("source = '/ids'")).launch().await;

    assert!(admits(&proxy, "/shop/3").await);
    held.reply("1\n2\n");

    until("the filter is in force", async || !admits(&proxy, "/shop/4").await).await;
}

#[tokio::test]
async fn a_reload_that_fails_keeps_the_old_filter_and_one_that_works_replaces_it() {
    let mut rig = Rig::fleet(0, "").await;
    rig.origin.set("/ids", "1");
    join(&mut rig, "source = '/ids', reload = '200ms'").await;

    rig.origin.set("/ids", Reply::status(500).body("2"));
    rig.process.until_log("bloom filter not loaded").await;
    assert_eq!([admits(&rig, "/shop/1").await, admits(&rig, "/shop/2").await], [true, false]);

    rig.origin.set("/ids", "2");
    until("the new list is in force", async || admits(&rig, "/shop/2").await).await;
    assert!(!admits(&rig, "/shop/1").await);
}

#[tokio::test]
async fn every_instance_learns_ids_from_successful_writes() {
    let rig = fleet_knowing_shops_1_and_2(2).await;
    rig.origin.set("/shop", Reply::status(201).header("location", "/shop/3"));
    rig.origin.set("/shop/5", Reply::status(403));

    assert_eq!(rig[0].call("PUT", "/shop/5").await.status, 403);
    assert_eq!(rig[0].call("POST", "/shop").await.status, 201);
    assert_eq!(rig[0].call("PUT", "/shop/4").await.status, 200);

    for path in ["/shop/3", "/shop/4"] {
        assert!(admits(&rig[0], path).await, "{path}");
        until("the other instance has heard", async || admits(&rig[1], path).await).await;
    }
    assert!(!admits(&rig[0], "/shop/5").await);
}

#[tokio::test]
async fn ids_added_by_the_admin_api_reach_the_fleet_and_instances_that_start_later() {
    let mut rig = fleet_knowing_shops_1_and_2(2).await;

    let added = rig[0].admin_post("/bloom", json!({ "route": "/shop/{id}", "ids": ["new", 9] })).await;
    join(&mut rig, "source = '/ids'").await;

    assert_eq!((added.status, added.json()), (200, json!({ "added": 2 })));
    for instance in &rig.instances {
        for path in ["/shop/new", "/shop/9"] {
            until("the id is known", async || admits(instance, path).await).await;
        }
    }
    let misspelt = rig.admin_post("/bloom", json!({ "route": "/shops/{id}", "ids": ["1"] })).await;
    assert!((400..500).contains(&misspelt.status));
}

#[tokio::test]
async fn an_id_learned_while_the_list_reloads_is_not_lost() {
    let mut rig = Rig::fleet(0, "").await;
    rig.origin.set("/ids", "1");
    join(&mut rig, "source = '/ids', reload = '200ms'").await;
    let mut held = rig.origin.hold("/ids");
    let reload = held.next().await;

    rig.call("PUT", "/shop/3").await;
    reload.reply("1\n2");

    until("the new list is in force", async || admits(&rig, "/shop/2").await).await;
    assert!(admits(&rig, "/shop/3").await);
}

#[tokio::test]
async fn a_cors_preflight_is_not_filtered_and_teaches_nothing() {
    let rig = fleet_knowing_shops_1_and_2(1).await;
    let preflight = rig.call("OPTIONS", "/shop/3").header("origin", "https://app.test");

    assert_eq!(preflight.header("access-control-request-method", "PUT").await.status, 200);
    assert!(!admits(&rig, "/shop/3").await);
}

#[tokio::test]
async fn a_creation_that_names_no_id_lets_every_id_through_until_the_list_is_read_again() {
    let mut rig = Rig::fleet(0, "").await;
    rig.origin.set("/ids", "1");
    for _ in 0..2 {
        join(&mut rig, "source = '/ids', reload = '200ms'").await;
    }

    for (path, reply, is_unnamed) in [
        ("/shop", Reply::status(201).header("location", "/shop/3"), false),
        ("/shop", Reply::status(422), false),
        ("/shop/1/likes", Reply::status(200), false),
        ("/orders", Reply::status(201).header("location", "/orders/1"), false),
        ("/login", Reply::status(200), false),
        ("/shop", Reply::json(r#"{"id": 2}"#), true),
        ("/shops/", Reply::status(500), true),
        ("/shop/new", Reply::status(303).header("location", "/thanks"), true),
        ("/signup", Reply::status(201), true),
        ("/owners/3/shops", Reply::status(202), true),
    ] {
        // Both instances are now reading a list that dates from before the write.
        let mut held = rig.origin.hold("/ids");
        let reads = [held.next().await, held.next().await];
        rig.origin.set(path, reply);

        rig.call("POST", path).await;

        assert_eq!(
            [admits(&rig[0], "/shop/2").await, admits(&rig[1], "/shop/2").await],
            [is_unnamed; 2],
            "{path}"
        );
        held.reply("1");
        for read in reads {
            read.reply("1");
        }
        for instance in &rig.instances {
            until("the list has been read again", async || !admits(instance, "/shop/2").await).await;
        }
    }
}

#[tokio::test]
async fn no_id_is_refused_because_too_many_were_learned_after_it() {
    let rig = Rig::fleet(0, "").await;
    rig.origin.set("/ids", "1");
    let alone =
        Setup::new(&rig.origin.url()).toml(&filter("source = '/ids', reload = '200ms'")).start().await;
    alone.process.until_log("bloom filter loaded").await;
    alone.call("PUT", "/shop/first").await;

    for batch in 0..43 {
        let ids: Vec<_> = (0..10_000).map(|id| batch * 10_000 + id + 10).collect();
        assert_eq!(
            alone.admin_post("/bloom", json!({ "route": "/shop/{id}", "ids": ids })).await.status,
            200
        );
    }
    let reads = rig.origin.calls("/ids");
    until("the same list has been read again", async || rig.origin.calls("/ids") > reads + 1).await;
    assert!(admits(&alone, "/shop/first").await);

    rig.origin.set("/ids", "1\nfirst");
    until("the new list is in force", async || !admits(&alone, "/shop/never").await).await;
    assert!(admits(&alone, "/shop/first").await);
}

#[tokio::test]
async fn a_graphql_mutation_may_have_made_any_id() {
    let mut rig = Rig::fleet(0, "").await;
    rig.origin.set("/ids", "1");
    rig.add(&format!("defaults.graphql = true\n{}", filter("source = '/ids'"))).await;
    rig.process.until_log("bloom filter loaded").await;

    for (query, may_have_made_one) in [("{ shops }", false), ("mutation { open }", true)] {
        rig.call("POST", "/graphql").json(&json!({ "query": query })).await;
        assert_eq!(admits(&rig, "/shop/2").await, may_have_made_one);
    }
}
