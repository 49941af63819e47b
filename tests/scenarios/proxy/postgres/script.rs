//! What the script does to a database, and to the application that is using it.

use super::shop::{CHANGE, PRODUCTS, Shop, script};

const TWO_TABLES: &str = "postgres.tables = { product = ['product:{id}'], review = ['review:{id}'] }";

async fn with_reviews() -> Shop {
    Shop::without_triggers(&format!("{PRODUCTS}; CREATE TABLE review (id int)"), TWO_TABLES).await
}

#[tokio::test]
async fn an_unchanged_script_changes_nothing_and_new_tags_lock_no_table() {
    let shop = Shop::open(0).await;
    let catalogs = ["pg_proc", "pg_trigger", "pg_class", "pg_description", "pg_policy"];
    let versions = catalogs.map(|name| format!("SELECT sum(xmin::text::bigint) FROM {name};")).concat();
    let before = shop.database.run(&versions).await;
    let migration = shop.database.connect().await;
    migration.batch_execute("BEGIN; LOCK product, herdless.outbox, herdless.herdless_history").await.unwrap();

    shop.database.run(&shop.script()).await;
    assert_eq!(shop.database.run(&versions).await, before);

    shop.database.run(&script(&shop.settings.replace("shelf:", "aisle:"), &[])).await;
}

#[tokio::test]
async fn a_transaction_that_takes_tables_in_any_order_does_not_deadlock_with_the_script() {
    let shop = with_reviews().await;
    let application = shop.database.connect().await;
    let insert = "INSERT INTO review VALUES (1)";

    for [first, second] in [[CHANGE, insert], [insert, CHANGE]] {
        for script in [shop.script(), script(&shop.settings, &["--uninstall"])] {
            application.batch_execute(&format!("BEGIN; {first}")).await.unwrap();
            let rest = async {
                shop.database.until("SELECT count(*) FROM pg_locks WHERE NOT granted", "1").await;
                application.batch_execute(&format!("{second}; COMMIT")).await.unwrap();
            };
            tokio::join!(shop.database.run(&script), rest);
        }
    }
    assert!(shop.database.process.logs("ERROR:  deadlock").is_empty());
}

#[tokio::test]
async fn a_table_that_is_no_longer_listed_loses_its_triggers() {
    let shop = with_reviews().await;
    shop.database.run(&shop.script()).await;

    shop.database.run(&script(&shop.settings.replace(", review = ['review:{id}']", ""), &[])).await;

    assert_eq!(shop.database.run("SELECT DISTINCT tgrelid::regclass FROM pg_trigger").await, "product");
}

#[tokio::test]
async fn uninstalling_leaves_the_database_as_it_was_whatever_was_installed() {
    let own = "CREATE FUNCTION herdless_my_join() RETURNS void LANGUAGE sql AS ''";
    let shop = Shop::without_triggers(&format!("{PRODUCTS}; {own}"), "").await;
    let catalogs = ["pg_namespace", "pg_proc", "pg_trigger", "pg_class"];
    let counts = catalogs.map(|name| format!("SELECT count(*) FROM {name};")).concat();
    let before = shop.database.run(&counts).await;
    let in_public = format!("{}\npostgres.schema = 'public'", shop.settings);

    for (installed, settings) in [
        (shop.script(), &shop.settings),
        // As an editor on Windows saves it.
        (script(&in_public, &[]).replace('\n', "\r\n"), &in_public),
        (include_str!("../../../fixtures/v1/postgres.sql").into(), &shop.settings),
        (String::new(), &shop.settings),
    ] {
        shop.database.run(&format!("{installed}\n{CHANGE}")).await;
        shop.database.run(&script(settings, &["--uninstall"])).await;
        assert_eq!(shop.database.run(&counts).await, before, "{installed:.80}");
    }
}

#[tokio::test]
async fn neither_script_touches_what_the_application_has_under_the_same_name() {
    let shop = Shop::without_triggers(PRODUCTS, "postgres.schema = 'public'").await;

    for (own, still_works) in [
        ("CREATE TABLE outbox (id bigint, tags text[], written timestamptz)", "DROP TABLE outbox"),
        ("CREATE TABLE herdless_history (id int)", "DROP TABLE herdless_history"),
        ("CREATE FUNCTION purge_all() RETURNS void LANGUAGE sql AS ''", "SELECT purge_all()"),
    ] {
        shop.database.run(own).await;
        for script in [shop.script(), script(&shop.settings, &["--uninstall"])] {
            assert!(shop.database.attempt(&script).await.unwrap_err().contains("herdless did not make it"));
            shop.database.run(&format!("\\set ON_ERROR_STOP off\n{script}")).await;
        }
        shop.database.run(&format!("{CHANGE}; {still_works}")).await;
    }
}

#[tokio::test]
async fn a_table_that_triggers_cannot_serve_stops_the_script_before_it_changes_anything() {
    let tables = format!(
        "{PRODUCTS}; CREATE MATERIALIZED VIEW report AS TABLE product;
         CREATE FOREIGN DATA WRAPPER nothing; CREATE SERVER far FOREIGN DATA WRAPPER nothing;
         CREATE TABLE sale (id int) PARTITION BY RANGE (id); CREATE FOREIGN TABLE old PARTITION OF sale DEFAULT SERVER far"
    );
    let shop = Shop::without_triggers(&tables, "postgres.tables = {}").await;

    for (table, complaint) in [
        ("produce = 'a:{id}'", "does not exist"),
        ("product = 'a:{Id}'", r#"has no column "Id""#),
        ("product = { tags = 'a:{id}', ignore_columns = 'views' }", "has no column views"),
        ("product = 'a:{shelf.name}'", "no foreign key on the column shelf"),
        ("report = 'a:{id}'", "list the tables behind it"),
        ("sale = 'a:{id}'", "foreign table"),
    ] {
        let settings = shop.settings.replace("tables = {}", &format!("tables.{table}"));
        let error = shop.database.attempt(&script(&settings, &[])).await.unwrap_err();
        assert!(error.contains(complaint), "{table}: {error}");
    }
    assert_eq!(shop.database.run("SELECT to_regnamespace('herdless') IS NULL").await, "t");
}

#[tokio::test]
async fn a_publication_of_all_tables_does_not_include_the_outbox() {
    let shop =
        Shop::without_triggers(&format!("{PRODUCTS}; CREATE PUBLICATION everything FOR ALL TABLES"), "")
            .await;
    let published = "SELECT tablename FROM pg_publication_tables";

    shop.database.run(&shop.script()).await;
    assert_eq!(shop.database.run(published).await, "product");

    shop.database.run(&script(&shop.settings, &["--uninstall"])).await;
    shop.database.run(include_str!("../../../fixtures/v1/postgres.sql")).await;
    shop.database.run(&shop.script()).await;
    assert_eq!(shop.database.run(published).await, "product");
}

#[tokio::test]
async fn a_subscriber_is_not_up_since_replication_fires_no_trigger() {
    let mut publisher = Shop::without_triggers(PRODUCTS, "").await;
    publisher.database.run("ALTER SYSTEM SET wal_level = logical; CHECKPOINT").await;
    publisher.database.crash().await;
    publisher.database.recover().await;
    publisher.database.run("CREATE PUBLICATION everything FOR ALL TABLES").await;
    let subscriber = Shop::open_with(1, &format!("{PRODUCTS}; DELETE FROM product"), "").await;
    let url = publisher.database.url();
    subscriber
        .database
        .run(&format!("CREATE SUBSCRIPTION copy CONNECTION '{url}' PUBLICATION everything"))
        .await;

    publisher.database.run(CHANGE).await;

    subscriber.database.until("SELECT price FROM product WHERE id = 1", "1").await;
    subscriber.rig.process.until_log("follow its publisher").await;
}
