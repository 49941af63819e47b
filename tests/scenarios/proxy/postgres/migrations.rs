//! Changes to the tables and their triggers: the state says so, and what a gap could have changed is purged.

use serde_json::json;

use super::shop::{CHANGE, PRODUCTS, Shop, URL, script};

const TAGS: [&str; 3] = ["product:1", "product:2", "unrelated"];

#[tokio::test]
async fn a_migration_that_loses_triggers_is_reported_and_the_script_then_purges_the_gap() {
    let shop = Shop::open(1).await;

    for (migration, problem) in [
        ("ALTER TABLE product DISABLE TRIGGER USER", "not always enabled on public.product"),
        (
            "CREATE TABLE copy AS TABLE product; ALTER TABLE product RENAME TO old; ALTER TABLE copy RENAME TO product",
            "missing on public.product",
        ),
        (
            "CREATE TABLE whole (LIKE product) PARTITION BY RANGE (id); ALTER TABLE product RENAME TO low;
             ALTER TABLE whole ATTACH PARTITION low FOR VALUES FROM (0) TO (9); ALTER TABLE whole RENAME TO product",
            "missing on public.product",
        ),
        ("CREATE TABLE high PARTITION OF product DEFAULT", "missing on public.high"),
    ] {
        shop.database.run(&format!("BEGIN; {migration}; COMMIT")).await;
        shop.until_state("outdated").await;
        let health = &shop.rig.stats().await["postgres"];
        assert!(health["problem"].as_str().unwrap().contains(problem), "{health}");

        let repair = async {
            shop.database.run(&shop.script()).await;
            shop.until_state("up").await;
        };
        assert_eq!(shop.purged_during(repair, &TAGS).await, TAGS[..2], "{migration}");
    }
    assert_eq!(shop.purged_by(CHANGE, &TAGS).await, TAGS[..1]);
    assert!(shop.purged_by("DELETE FROM old", &TAGS).await.is_empty());
}

#[tokio::test]
async fn trust_is_limited_until_the_state_is_up() {
    let shop = Shop::open(1).await;
    shop.rig.get("/tagged/unrelated").await;

    shop.database.run("ALTER TABLE product DISABLE TRIGGER USER").await;
    shop.until_state("outdated").await;
    assert_eq!(shop.rig.get("/tagged/unrelated").await.doubt(), Some("unheard-purges"));

    shop.database.run(&shop.script()).await;
    shop.until_state("up").await;
    assert_eq!(shop.rig.get("/tagged/unrelated").await.doubt(), None);
}

#[tokio::test]
async fn a_change_that_fires_no_trigger_is_purged_even_if_no_instance_was_running() {
    let tables = "CREATE TYPE size AS ENUM ('small');
                  CREATE TABLE product (id int, shelf text, price int, size size) PARTITION BY RANGE (id);
                  CREATE TABLE low PARTITION OF product DEFAULT";
    let mut shop = Shop::open_with(1, tables, "").await;

    for change in [
        format!("ALTER TABLE product DISABLE TRIGGER USER; {CHANGE}; {}", shop.script()),
        "ALTER TABLE product ADD colour text DEFAULT 'red'".into(),
        "ALTER TABLE product ALTER price TYPE int USING price * 100".into(),
        "ALTER TYPE size RENAME VALUE 'small' TO 'tiny'".into(),
        "DROP TABLE low".into(),
        script(&shop.settings, &["--uninstall"]) + &shop.script(),
    ] {
        let before = shop.rig.read_everywhere(URL).await;
        shop.rig.instances.clear();
        shop.database.run(&change).await;
        shop.add_instance().await;
        assert_ne!(shop.rig.read_everywhere(URL).await, before, "{change:.60}");
    }
}

#[tokio::test]
async fn a_renamed_column_fails_no_write_and_purges_only_its_tables_families() {
    let shop = Shop::open(1).await;
    shop.database.run("ALTER TABLE product RENAME shelf TO aisle").await;
    shop.rig.process.until_log("has no column shelf").await;

    assert_eq!(shop.purged_by(CHANGE, &TAGS).await, TAGS[..2]);
    assert!(shop.database.attempt(&shop.script()).await.unwrap_err().contains("has no column shelf"));
}

#[tokio::test]
async fn a_dropped_outbox_fails_no_write_and_what_changed_meanwhile_is_purged() {
    let shop = Shop::open(1).await;

    let gap = async {
        shop.database.run(&format!("DROP TABLE herdless.outbox; {CHANGE}")).await;
        shop.until_state("away").await;
        shop.database.run(&shop.script()).await;
        shop.until_state("up").await;
    };

    assert_eq!(shop.purged_during(gap, &TAGS[..1]).await, TAGS[..1]);
}

#[tokio::test]
async fn triggers_that_differ_from_the_config_are_reported_until_the_script_replaces_them() {
    let shop = Shop::open_with(1, PRODUCTS, "postgres.tables.product = 'product:{id}'").await;
    shop.rig.get("/tagged/item:2").await;
    shop.rig.rewrite_config("postgres.tables.product = 'item:{id}'");
    assert_eq!(shop.rig.reload().await.json(), json!({ "restart_needed": [] }));

    shop.rig.process.until_log("the triggers on product").await;
    shop.database.run(&script(&shop.settings.replace("product:{id}", "item:{id}"), &[])).await;
    shop.until_state("up").await;

    assert_eq!(shop.rig.get("/tagged/item:2").await.text(), "v2");
    assert_eq!(shop.purged_by("DELETE FROM product", &["item:1", "product:1"]).await, ["item:1"]);
}
