//! Limited trust after a purge: `settle`, and writes whose outcome is unknown.

use serde_json::json;

use crate::harness::{Reply, Rig, until};

const LONG: &str = "defaults.refresh = '1h'\n";
/// No test takes this long, so what a limit does can be seen without a race against its end.
const SLOW_TO_SETTLE: &str = "defaults.refresh = '1h'\ndefaults.settle = '10m'\n";

async fn purge_menu(rig: &Rig) {
    assert_eq!(rig.purge(json!({ "url": "/menu" })).await.status, 200);
}

#[tokio::test]
async fn by_default_what_a_lagging_origin_gives_after_a_write_is_fetched_again() {
    let rig = Rig::fleet(2, LONG).await;
    rig.origin.set("/menu", "old");
    rig.read_everywhere("/menu").await;

    rig[0].call("PUT", "/menu").await;
    assert_eq!(rig[1].get("/menu").await.text(), "old");
    rig.origin.set("/menu", "new");

    until("the change shows", async || rig[0].get("/menu").await.text() == "new").await;
    assert_eq!(rig.read_everywhere("/menu").await, "new");
    assert_eq!(rig[1].get("/menu").await.doubt(), None);
}

#[tokio::test]
async fn a_limit_is_shared_by_the_fleet_and_shows_in_the_header_in_explain_and_in_a_metric() {
    let mut rig = Rig::with(SLOW_TO_SETTLE).await;
    rig.origin.set("/menu", "old");
    rig.get("/menu").await;
    purge_menu(&rig).await;
    rig.add(SLOW_TO_SETTLE).await;

    let (fetched, hit) = (rig[1].get("/menu").await, rig[0].get("/menu").await);

    assert_eq!([fetched.doubt(), hit.doubt()], [Some("settle"); 2]);
    assert!(hit.cache_status().starts_with("herdless; hit; detail=redis; ttl="), "{hit:?}");
    let limit = &rig.explain("/menu").await["entry"]["limit"];
    assert_eq!(limit["doubt"], "settle");
    assert!((500.0..=600.0).contains(&limit["seconds"].as_f64().unwrap()), "{limit}");
    let counted = r#"herdless_limited_entries_total{route="(default)",doubt="settle"} 1"#;
    assert!(rig[1].admin_get("/metrics").await.text().contains(counted));
    assert_eq!(rig.get("/other").await.doubt(), None);
}

#[tokio::test]
async fn a_change_that_shows_is_trusted_only_after_one_purge() {
    let rig = Rig::with(SLOW_TO_SETTLE).await;
    rig.get("/menu").await;

    for (purges, doubt) in [(1, None), (1, None), (2, Some("settle")), (1, None)] {
        for _ in 0..purges {
            purge_menu(&rig).await;
        }
        assert_eq!(rig.get("/menu").await.doubt(), doubt, "after {purges}");
    }
}

#[tokio::test]
async fn an_origin_that_is_one_write_behind_is_not_taken_to_have_caught_up() {
    let rig = Rig::with(SLOW_TO_SETTLE).await;
    rig.origin.set("/menu", "0");
    rig.get("/menu").await;

    for shown in ["0", "1", "2"] {
        rig.origin.set("/menu", shown);
        purge_menu(&rig).await;
        assert_eq!(rig.get("/menu").await.doubt(), Some("settle"), "at {shown}");
    }
}

#[tokio::test]
async fn a_write_that_matches_by_path_and_by_tag_is_one_purge_even_to_an_instance_that_never_had_the_entry() {
    let route = "[[route]]\npath = '/shop/{id}'\ntags = ['shop:{id}']\ninvalidates.tags = ['shop:{id}']";
    let rig = Rig::fleet(2, &format!("{SLOW_TO_SETTLE}{route}")).await;
    rig[0].get("/shop/1").await;

    rig[0].call("PUT", "/shop/1").await;

    assert_eq!(rig[1].get("/shop/1").await.doubt(), None);
}

#[tokio::test]
async fn a_change_of_a_volatile_field_is_not_the_change() {
    let rig = Rig::with(&format!("{SLOW_TO_SETTLE}defaults.volatile = ['/at']")).await;
    rig.origin.on("/menu", |seen| Reply::json(&json!({ "at": seen.call }).to_string()));
    rig.get("/menu").await;

    purge_menu(&rig).await;

    assert_eq!(rig.get("/menu").await.doubt(), Some("settle"));
}

#[tokio::test]
async fn a_tag_that_only_the_response_has_limits_a_first_fetch_unless_settle_is_off() {
    for (settings, doubt) in [(SLOW_TO_SETTLE, Some("settle")), ("defaults.settle = 0", None)] {
        let rig = Rig::with(settings).await;
        rig.origin.set("/menu", Reply::ok("old").header("surrogate-key", "lunch"));

        rig.purge(json!({ "tag": "lunch" })).await;

        assert_eq!(rig.get("/menu").await.doubt(), doubt);
    }
}

#[tokio::test]
async fn a_write_that_commits_after_its_202_or_its_timeout_shows_on_every_instance() {
    let rig = Rig::fleet(2, &format!("{LONG}defaults.settle = 0\nupstream.timeout = '2s'")).await;
    for (path, reply) in [("/accepted", Some(Reply::status(202))), ("/timed-out", None)] {
        let mut held = rig.origin.hold(path);
        let writer = rig[0].call("PUT", path).spawn();
        let write = held.next().await;
        held.reply("old");
        if let Some(reply) = reply {
            write.reply(reply);
        }
        writer.await.unwrap();
        let early = rig[1].get(path).await;
        assert_eq!((early.text(), early.doubt()), ("old", Some("unknown-outcome")));

        rig.origin.set(path, "new");

        until("the commit shows", async || rig[1].get(path).await.text() == "new").await;
        assert_eq!(rig.read_everywhere(path).await, "new");
    }
}

#[tokio::test]
async fn an_entry_whose_limit_has_passed_still_covers_for_a_failing_origin() {
    let rig = Rig::with(LONG).await;
    rig.origin.set("/menu", "old");
    purge_menu(&rig).await;
    rig.get("/menu").await;
    rig.origin.set("/menu", Reply::status(503));

    rig.until_entry("/menu", "stale").await;

    let stale = rig.get("/menu").await;
    assert_eq!((stale.text(), stale.doubt()), ("old", Some("settle")));
    assert!(stale.cache_status().contains("; ttl=-"), "{stale:?}");
}
