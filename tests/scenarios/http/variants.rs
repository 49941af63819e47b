//! `Vary`: an entry and a lock for each variant.

use crate::harness::{Crowd, Reply, Rig, Seen};

fn regional(seen: &Seen) -> Reply {
    Reply::ok(seen.header("x-region").unwrap_or("anywhere")).header("vary", "X-Region")
}

#[tokio::test]
async fn each_variant_is_fetched_once_for_the_fleet() {
    let rig = Rig::fleet(2, "").await;
    rig.origin.on("/menu", regional);

    for instance in [&rig[0], &rig[1], &rig[0]] {
        assert_eq!(instance.get("/menu").header("x-region", "north").await.text(), "north");
        assert_eq!(instance.get("/menu").header("x-region", "south").await.text(), "south");
        assert_eq!(instance.get("/menu").await.text(), "anywhere");
    }

    assert_eq!(rig.origin.calls("/menu"), 3);
}

#[tokio::test]
async fn waiters_that_do_not_match_regroup_by_variant() {
    let rig = Rig::fleet(2, "defaults.key.ignore_headers = ['x-region']").await;
    rig.origin.on("/menu", regional);
    let mut held = rig.origin.hold("/menu");
    let regions = ["north", "south", "west"].repeat(4);
    let crowd: Crowd = (0..12).map(|n| rig[n % 2].get("/menu").header("x-region", regions[n])).collect();
    rig.until_waiters(11).await;

    drop(held.next().await);
    let side_by_side = (held.next().await, held.next().await);
    drop((side_by_side, held));

    assert_eq!(crowd.bodies().await, regions);
    assert_eq!(rig.origin.calls("/menu"), 3);
}

#[tokio::test]
async fn every_vary_line_counts() {
    let rig = Rig::start().await;
    rig.origin.on("/menu", |seen| seen.version().header("vary", "x-a, X-B").header("vary", "x-c"));
    rig.get("/menu").await;

    for (name, version) in [("x-a", "v2"), ("x-b", "v3"), ("x-c", "v4"), ("referer", "v1")] {
        assert_eq!(rig.get("/menu").header(name, "1").await.text(), version, "{name}");
    }
}

#[tokio::test]
async fn vary_star_is_not_even_shared_with_waiters() {
    let rig = Rig::start().await;
    rig.origin.on("/menu", |seen| seen.version().header("vary", "x-region, *"));
    let held = rig.origin.hold("/menu");
    let crowd = rig.spawn_gets("/menu", 3);

    rig.until_waiters(2).await;
    drop(held);

    let mut bodies = crowd.bodies().await;
    bodies.sort();
    assert_eq!(bodies, ["v1", "v2", "v3"]);
}

#[tokio::test]
async fn an_origin_can_start_to_vary_at_a_refresh() {
    let rig = Rig::start().await;
    rig.get("/menu").await;
    rig.make_stale("/menu").await;
    rig.origin.on("/menu", regional);

    for region in ["north", "south", "north", "south"] {
        assert_eq!(rig.get("/menu").header("x-region", region).await.text(), region);
    }

    assert_eq!(rig.origin.calls("/menu"), 3);
}

#[tokio::test]
async fn a_failed_refresh_falls_back_only_on_its_own_variant() {
    let rig = Rig::start().await;
    rig.origin.on("/menu", regional);
    rig.get("/menu").await;
    rig.make_stale("/menu").await;
    rig.origin.set("/menu", Reply::status(500));

    assert_eq!(rig.get("/menu").header("x-region", "north").await.status, 500);
    assert_eq!(rig.get("/menu").await.text(), "anywhere");
}
