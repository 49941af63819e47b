//! SIGTERM: leave the load balancer, finish what was begun, let go of locks, exit 0.

use crate::harness::{Rig, Wire, until};

#[tokio::test]
async fn requests_in_flight_finish_after_the_listener_has_closed() {
    let rig = Rig::start().await;
    let held = rig.origin.hold("/menu");
    let crowd = rig.spawn_gets("/menu", 3);
    rig.until_waiters(2).await;

    rig.process.signal("TERM");
    until("the port is closed", async || tokio::net::TcpStream::connect(rig.address).await.is_err()).await;
    held.reply("soup");

    assert_eq!(crowd.bodies().await, ["soup"; 3]);
    assert!(rig.process.until_exit().await.success());
}

#[tokio::test]
async fn during_drain_delay_it_is_not_ready_but_still_serves() {
    let rig = Rig::with("server.drain_delay = '1h'").await;

    rig.process.signal("TERM");
    until("it is not ready", async || rig.admin_get("/readyz").await.status == 503).await;

    assert_eq!(rig.admin_get("/healthz").await.status, 200);
    assert_eq!(rig.get("/menu").await.text(), "v1");
}

#[tokio::test]
async fn idle_connections_do_not_delay_the_exit() {
    let rig = Rig::with("server.drain_timeout = '1h'").await;
    let mut idle = Wire::open(rig.address).await;
    idle.send("GET /menu HTTP/1.1\r\nhost: shop\r\n\r\n").await;
    idle.read_until("v1").await;

    rig.process.signal("INT");

    assert!(rig.process.until_exit().await.success());
}

#[tokio::test]
async fn a_background_refresh_is_finished_and_stored_for_the_others() {
    let rig = Rig::fleet(2, "defaults.mode = 'background'").await;
    rig[0].get("/menu").await;
    rig.make_stale("/menu").await;
    let mut held = rig.origin.hold("/menu");
    rig[0].get("/menu").await;
    let refresh = held.next().await;

    rig[0].process.signal("TERM");
    rig[0].process.until_log("draining").await;
    refresh.reply("stew");

    assert!(rig[0].process.until_exit().await.success());
    assert_eq!(rig[1].get("/menu").await.text(), "stew");
}

#[tokio::test]
async fn a_fill_that_outlasts_drain_timeout_is_given_up_and_its_lock_released() {
    let rig = Rig::with("server.drain_timeout = '200ms'").await;
    let mut held = rig.origin.hold("/menu");
    tokio::spawn(rig.get("/menu").attempt());
    let _never_answered = held.next().await;

    rig.process.signal("TERM");

    assert!(rig.process.until_exit().await.success());
    assert_eq!(rig.redis.keys("*:lock").await, [""; 0]);
}
