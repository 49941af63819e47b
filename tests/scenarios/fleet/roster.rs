//! `GET /fleet` and `herdless fleet`: who is listed, their totals, and whose config differs.

use serde_json::{Value, json};

use crate::harness::{Instance, Origin, Rig, Setup, until_some};

async fn until_fleet(instance: &Instance, holds: impl Fn(&Value) -> bool) -> Value {
    until_some("/fleet says so", async || Some(instance.admin_get("/fleet").await.json()).filter(&holds))
        .await
}

fn size(fleet: &Value) -> usize {
    fleet["instances"].as_array().unwrap().len()
}

async fn config(instance: &Instance) -> String {
    instance.stats().await["config"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn every_instance_is_listed_with_its_totals_until_it_stops_or_dies() {
    let rig = Rig::fleet(3, "").await;
    rig.read_everywhere("/menu").await;

    let fleet = until_fleet(&rig, |fleet| fleet["totals"]["requests"] == 3).await;

    assert_eq!((size(&fleet), &fleet["configs_differ"]), (3, &json!(false)));
    assert_eq!([&fleet["totals"]["hits"], &fleet["totals"]["origin_calls"]], [2, 1]);
    assert_eq!(fleet["instances"][0]["version"], env!("CARGO_PKG_VERSION"));
    rig[1].process.signal("TERM");
    rig[1].process.until_exit().await;
    assert_eq!(size(&rig.admin_get("/fleet").await.json()), 2);
    rig[2].process.kill();
    let alone = until_fleet(&rig, |fleet| size(fleet) == 1).await;
    assert!(alone["instances"][0]["name"].as_str().unwrap().ends_with(&format!(":{}", rig.address.port())));
}

#[tokio::test]
async fn the_hash_goes_by_what_settings_mean_and_not_by_addresses_or_secrets() {
    let mut rig =
        Rig::with("upstream.headers.x-key = 'one'\nroute = [{ path = '/a', ttl = '1m' }, { path = '/b' }]")
            .await;
    rig.add(
        "upstream = { url = 'http://127.0.0.1:9', headers.x-key = 'two' }\nmemory.size = '1MiB'
        route = [{ path = '/b', cache = true }, { path = '/a', ttl = 60 }]",
    )
    .await;
    let before = config(&rig[0]).await;
    assert_eq!(config(&rig[1]).await, before);

    rig[1].rewrite_config("defaults.refresh = '1s'");
    rig[1].reload().await;

    until_fleet(&rig, |fleet| fleet["configs_differ"] == true).await;
    let metric = format!("herdless_config_info{{hash=\"{before}\"}} 1");
    assert!(rig.admin_get("/metrics").await.text().contains(&metric));
    let (_, printed) = rig.run(&["fleet"]).await;
    for part in [before, config(&rig[1]).await, "configs differ".into()] {
        assert!(printed.contains(&part), "{printed}");
    }
}

#[tokio::test]
async fn an_instance_without_redis_lists_itself_and_says_why() {
    let (rig, alone) = (Rig::fleet(2, "").await, Setup::new(&Origin::start().await.url()).start().await);
    rig.redis.process.kill();

    for (instance, state) in [(&rig[0], "away"), (&alone, "off")] {
        assert_eq!(size(&until_fleet(instance, |fleet| fleet["redis"] == state).await), 1);
    }
}

#[tokio::test]
async fn the_list_needs_the_admin_token() {
    let rig = Rig::with("admin.token = 'open-sesame'").await;

    assert_eq!(rig.admin_get("/fleet").await.status, 401);
}
