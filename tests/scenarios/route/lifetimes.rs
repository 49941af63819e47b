//! `max_stale` and `status_ttl`.

use crate::harness::{Reply, Rig, until};

/// An entry that is past `max_stale` as soon as it is stale.
async fn rig_with_an_overdue_entry(more: &str) -> Rig {
    let rig = Rig::with(&format!("defaults = {{ mode = 'background', max_stale = 0 }}\n{more}")).await;
    rig.get("/menu").await;
    rig.make_stale("/menu").await;
    rig
}

#[tokio::test]
async fn within_max_stale_nobody_waits_and_past_it_they_do() {
    let rig = Rig::with(
        "defaults = { mode = 'background', refresh = '100ms', max_stale = '100ms' }
         route = [{ path = '/patient', max_stale = '1h' }]",
    )
    .await;
    for path in ["/patient", "/menu"] {
        rig.get(path).await;
    }

    until("both are overdue", async || {
        rig.explain("/menu").await["entry"]["age_seconds"].as_u64() >= Some(1)
    })
    .await;

    assert_eq!((rig.get("/patient").await.text(), rig.get("/menu").await.text()), ("v1", "v2"));
}

#[tokio::test]
async fn past_max_stale_a_crowd_waits_for_one_refresh() {
    let rig = rig_with_an_overdue_entry("").await;
    let held = rig.origin.hold("/menu");
    let crowd = rig.spawn_gets("/menu", 5);

    rig.until_waiters(4).await;
    held.reply("stew");

    assert_eq!(crowd.bodies().await, ["stew"; 5]);
    assert_eq!(rig.origin.calls("/menu"), 2);
}

#[tokio::test]
async fn past_max_stale_the_copy_still_covers_for_a_failure() {
    let rig = rig_with_an_overdue_entry("").await;
    let held = rig.origin.hold("/menu");
    let crowd = rig.spawn_gets("/menu", 5);

    rig.until_waiters(4).await;
    held.reply(Reply::status(503));

    assert_eq!(crowd.bodies().await, ["v1"; 5]);
    assert_eq!(rig.get("/menu").await.text(), "v1");
}

#[tokio::test]
async fn past_max_stale_a_busy_origin_is_waited_for() {
    let rig = rig_with_an_overdue_entry("upstream.max_concurrency = 1").await;
    let mut held = rig.origin.hold("/other");
    let _other = rig.get("/other").spawn();
    let busy = held.next().await;

    let overdue = rig.get("/menu").spawn();
    rig.until_stat("/upstreams/0/queued", 1).await;
    busy.reply("");

    assert_eq!(overdue.await.unwrap().text(), "v2");
}

#[tokio::test]
async fn a_listed_status_is_stored_for_its_own_time() {
    let rig =
        Rig::fleet(2, "defaults = { ttl = '1m', status_ttl = { 302 = '1h', 404 = '30s', 301 = 0 } }").await;

    for (status, longest) in [(302, Some(3600)), (404, Some(30)), (301, None), (307, None)] {
        let path = format!("/{status}");
        rig.origin.set(&path, Reply::status(status).header("location", "/menu"));
        rig.get(&path).await;
        let second = rig[1].get(&path).await;

        assert_eq!((second.status, second.header("location")), (status, Some("/menu")));
        match longest {
            Some(longest) => assert!((longest - 20..=longest).contains(&second.seconds_left()), "{second:?}"),
            None => assert_eq!(second.detail(), "status"),
        }
    }
}

#[tokio::test]
async fn a_listed_server_error_is_stored_but_never_in_place_of_a_good_copy() {
    let rig = Rig::with("defaults.status_ttl.500 = '1m'").await;
    rig.get("/menu").await;
    rig.make_stale("/menu").await;
    rig.origin.set("*", Reply::status(500).body("sorry"));

    rig.get("/new").await;

    let hit = rig.get("/new").await;
    assert_eq!((hit.status, hit.text(), hit.detail()), (500, "sorry", "memory"));
    assert_eq!(rig.get("/menu").await.text(), "v1");
}

#[tokio::test]
async fn a_status_that_a_reload_takes_off_the_list_is_no_longer_served() {
    let rig = Rig::start().await;
    rig.origin.set("/menu", Reply::status(302));
    rig.rewrite_config("defaults.status_ttl.302 = '1h'");
    rig.reload().await;
    rig.get("/menu").await;
    rig.until_entry("/menu", "fresh").await;

    rig.rewrite_config("");
    rig.reload().await;

    assert_eq!(rig.get("/menu").await.detail(), "status");
}

#[tokio::test]
async fn a_routes_own_lifetimes_win_over_an_inherited_status_ttl() {
    let rig = Rig::with(
        "defaults.status_ttl = { 302 = '5h', 404 = '1s' }
         route = [{ path = '/own', ttl = '2s', negative_ttl = 0 }, { path = '/inherited' }]",
    )
    .await;

    assert_eq!(rig.explain("/own").await["settings"]["status_ttl"], "302: 2s");
    assert_eq!(rig.explain("/inherited").await["settings"]["status_ttl"], "302: 5h, 404: 1s");
}

#[tokio::test]
async fn negative_ttl_and_status_ttl_write_to_one_table() {
    let rig = Rig::with(
        "defaults = { negative_ttl = '10m', status_ttl.302 = '1h', error_if.status = [410] }
         route = [{ path = '/other', status_ttl.307 = '1m' }, { path = '/short', ttl = '1m' },
                  { path = '/both', negative_ttl = '5m', status_ttl.404 = '40s' }]",
    )
    .await;
    rig.origin.set("*", Reply::status(404));

    for (path, longest) in [("/other", 600), ("/short", 60), ("/both", 40)] {
        rig.get(path).await;
        let hit = rig.get(path).await;
        assert!((longest - 20..=longest).contains(&hit.seconds_left()), "{path}: {hit:?}");
    }
    assert_eq!(rig.explain("/other").await["settings"]["status_ttl"], "307: 1m");
}
