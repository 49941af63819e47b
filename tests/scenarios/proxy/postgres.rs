//! Purges for changes that are made straight in PostgreSQL.

mod faults;
mod shop;

use serde_json::json;

use self::shop::{PRODUCTS, Shop};
use crate::harness::{Certificate, Postgres, Rig, until};

#[tokio::test]
async fn a_commit_purges_its_old_and_new_rows_on_every_instance_and_a_rollback_nothing() {
    let shop = Shop::open(2).await;
    let tags = ["product:1", "product:2", "product:9", "shelf:a", "shelf:b"];

    for (change, purged) in [
        ("BEGIN; DELETE FROM product; ROLLBACK", &[][..]),
        ("UPDATE product SET price = 1 WHERE id = 404", &[]),
        ("UPDATE product SET shelf = 'b' WHERE id = 1", &["product:1", "shelf:a", "shelf:b"]),
        ("INSERT INTO product VALUES (9, NULL)", &["product:9"]),
        ("DELETE FROM product WHERE id = 2", &["product:2", "shelf:a"]),
        ("SELECT herdless.purge('shelf:b', NULL, 'product:2')", &["product:2", "shelf:b"]),
        ("SELECT herdless.purge_all()", &tags),
        ("TRUNCATE product", &tags),
    ] {
        assert_eq!(shop.purged_by(change, &tags).await, purged, "{change}");
    }
}

#[tokio::test]
async fn a_role_that_may_write_the_table_needs_no_new_grant() {
    let shop = Shop::open(1).await;
    shop.database.run("CREATE ROLE clerk; GRANT ALL ON product TO clerk").await;

    let change = "SET ROLE clerk; DELETE FROM product WHERE id = 1";

    assert_eq!(shop.purged_by(change, &["product:1", "product:2"]).await, ["product:1"]);
    assert!(shop.database.attempt("SET ROLE clerk; SELECT herdless.purge_all()").await.is_err());
}

#[tokio::test]
async fn names_and_values_stay_text() {
    let tables = r#"CREATE SCHEMA "My ""shop"; CREATE TABLE "My ""shop"."a'; DROP TABLE b; --$body$" ("Id""" text, tags text)"#;
    let settings = r#"
        postgres.schema = "o'ne fleet"
        postgres.tables.'My "shop'."a'; DROP TABLE b; --$body$" = ['''it's$body$%s\:{Id"}''', "{tags}"]"#;
    let shop = Shop::open_with(1, tables, settings).await;
    let tags = [r"it's$body$%s\:x', 'y", "é {a},b", "y"];

    let change = r#"INSERT INTO "My ""shop"."a'; DROP TABLE b; --$body$" VALUES ('x'', ''y', 'é {a},b')"#;

    assert_eq!(shop.purged_by(change, &tags).await, tags[..2]);
}

#[tokio::test]
async fn a_write_purges_whether_it_names_the_partition_or_its_table() {
    let tables = "CREATE TABLE product (id int, shelf text) PARTITION BY RANGE (id);
                  CREATE TABLE low PARTITION OF product FOR VALUES FROM (0) TO (10)";
    for watched in ["product", "low"] {
        let shop =
            Shop::open_with(1, tables, &format!("postgres.tables.{watched} = ['product:{{id}}']")).await;
        let tags = ["product:1", "product:2"];

        assert_eq!(shop.purged_by("INSERT INTO product VALUES (1)", &tags).await, ["product:1"], "{watched}");
        assert_eq!(shop.purged_by("INSERT INTO low VALUES (2)", &tags).await, ["product:2"], "{watched}");
    }
}

#[tokio::test]
async fn a_change_past_the_limits_purges_everything_with_one_marker() {
    let shop = Shop::open(1).await;

    for change in [
        "INSERT INTO product SELECT generate_series(10, 30000)",
        "DO 'BEGIN FOR n IN 10..10100 LOOP PERFORM herdless.purge(n::text); END LOOP; END'",
        "UPDATE product SET shelf = repeat('x', 2000) WHERE id = 1",
    ] {
        assert_eq!(shop.purged_by(change, &["unrelated"]).await, ["unrelated"], "{change}");
    }
    assert!(shop.rig.stat("/purge_log/markers").await <= 2);
}

#[tokio::test]
async fn a_column_that_is_misspelt_stops_the_script_and_one_that_is_renamed_no_write() {
    let shop = Shop::open(1).await;

    let renaming = "ALTER TABLE product RENAME shelf TO aisle; DELETE FROM product WHERE id = 1";

    assert_eq!(shop.purged_by(renaming, &["unrelated"]).await, ["unrelated"]);
    assert!(shop.database.attempt(&shop.script()).await.unwrap_err().contains("shelf"));
}

#[tokio::test]
async fn triggers_that_differ_from_the_config_are_reported_until_the_script_replaces_them() {
    let shop = Shop::open(1).await;
    shop.rig.rewrite_config("postgres.tables.product = 'item:{id}'");
    assert_eq!(shop.rig.reload().await.json(), json!({ "restart_needed": [] }));

    shop.rig.until_stat("/postgres/state", "outdated").await;
    shop.rig.process.until_log("the triggers on product").await;
    shop.database.run(&shop.script()).await;

    assert_eq!(shop.purged_by("DELETE FROM product", &["item:1", "product:1"]).await, ["item:1"]);
    shop.rig.until_stat("/postgres/state", "up").await;
}

#[tokio::test]
async fn without_notify_a_commit_is_found_by_polling() {
    let shop = Shop::open_with(1, PRODUCTS, "postgres.notify = false").await;

    assert!(!shop.script().contains("NOTIFY"));
    assert_eq!(shop.purged_by("DELETE FROM product WHERE id = 1", &["product:1"]).await, ["product:1"]);
}

#[tokio::test]
async fn the_certificate_is_checked_as_far_as_sslmode_says() {
    let (certificate, stranger) = (Certificate::new(), Certificate::new());
    let database = Postgres::start_with(Some(&certificate)).await;
    database
        .run("CREATE SCHEMA herdless; CREATE TABLE herdless.outbox (id int, tags text[], written date)")
        .await;
    let (url, ours, theirs) = (database.url(), certificate.ca.display(), stranger.ca.display());
    let misnamed = url.replace("127.0.0.1", "other.invalid") + "?hostaddr=127.0.0.1";
    let guarded = url.replace("/postgres", "/template1");
    let identity = format!("sslcert={}&sslkey={}", certificate.cert.display(), certificate.key.display());
    let rig = Rig::fleet(0, "").await;

    for (settings, problem) in [
        (format!("url = '{url}'"), ""),
        (format!("url = '{url}?sslmode=require'"), ""),
        (format!("url = '{url}', ca = '{ours}'"), ""),
        (format!("url = '{misnamed}&sslmode=verify-ca&sslrootcert={ours}'"), ""),
        (format!("url = '{misnamed}&sslmode=verify-full&sslrootcert={ours}'"), "not valid for name"),
        (format!("url = '{url}?sslmode=verify-ca', ca = '{theirs}'"), "invalid peer certificate"),
        (format!("url = '{url}?sslmode=verify-full'"), "invalid peer certificate"),
        (format!("url = '{url}?sslmode=disable'"), "no encryption"),
        (format!("url = '{guarded}'"), "requires a valid client certificate"),
        // It has been let in, to a database that the script has not been run on.
        (format!("url = '{guarded}?{identity}'"), "run the SQL"),
    ] {
        let instance = rig.setup().toml(&format!("postgres = {{ {settings} }}")).start().await;
        let health = &instance.stats().await["postgres"];
        assert_eq!(health["state"], if problem.is_empty() { "up" } else { "away" }, "{settings}: {health}");
        assert!(health["problem"].as_str().unwrap_or("").contains(problem), "{settings}: {health}");
        assert!(instance.process.logs("hunter2").is_empty());
    }
}

#[tokio::test]
async fn the_metrics_show_a_lag_for_as_long_as_postgres_is_away() {
    let mut shop = Shop::open(1).await;
    let lag = async |rig: &Rig| rig.stats().await["postgres"]["lag_seconds"].as_f64().unwrap();

    shop.database.crash().await;
    until("the lag grows", async || lag(&shop.rig).await > 0.2).await;
    let metrics = shop.rig.admin_get("/metrics").await;
    assert!(metrics.text().contains(r#"herdless_postgres_state{state="away"} 1"#));
    assert!(!metrics.text().contains("herdless_postgres_lag_seconds 0\n"));

    shop.database.recover().await;
    until("the lag is gone", async || lag(&shop.rig).await == 0.0).await;
}
