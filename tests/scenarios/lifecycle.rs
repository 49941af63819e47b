//! The life of an entry: cold, fresh, stale and gone, in each mode.

use crate::harness::Rig;

#[tokio::test]
async fn simultaneous_misses_cost_one_origin_request() {
    let rig = Rig::start().await;
    let held = rig.origin.hold("/menu");
    let crowd = rig.spawn_gets("/menu", 20);

    rig.until_waiters(19).await;
    held.reply("soup");

    assert_eq!(crowd.bodies().await, ["soup"; 20]);
    assert_eq!(rig.origin.calls("/menu"), 1);
}
