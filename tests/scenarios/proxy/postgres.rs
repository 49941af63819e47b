//! Purges for changes that are made straight in PostgreSQL.

mod connecting;
mod faults;
mod migrations;
mod outbox;
mod random;
mod script;
mod shop;
mod waiting;

use self::shop::{PRODUCTS, Shop, script};
use crate::harness::check;

#[tokio::test]
async fn a_commit_purges_its_old_and_new_rows_on_every_instance_and_a_rollback_nothing() {
    let shop = Shop::open(2).await;
    let tags = ["product:1", "product:2", "product:9", "shelf:a", "shelf:b", "unrelated"];

    for (change, purged) in [
        ("BEGIN; DELETE FROM product; ROLLBACK", &[][..]),
        ("UPDATE product SET price = 1 WHERE id = 404", &[]),
        ("UPDATE product SET shelf = 'b' WHERE id = 1", &["product:1", "shelf:a", "shelf:b"]),
        ("INSERT INTO product VALUES (9, NULL)", &["product:9"]),
        ("DELETE FROM product WHERE id = 2", &["product:2", "shelf:a"]),
        ("SELECT herdless.purge('shelf:b', NULL, 'product:2')", &["product:2", "shelf:b"]),
        ("SELECT herdless.purge_all()", &tags),
        ("SET session_replication_role = replica; DELETE FROM product WHERE id = 9", &["product:9"]),
        ("TRUNCATE product", &tags[..5]),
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
    let tables = r#"CREATE SCHEMA "My ""shop"; CREATE TABLE "My ""shop"."a'; DROP TABLE b; --$body$" ("Id""" text, tags text, "a.b" text)"#;
    let settings = r#"
        postgres.schema = "o'ne $body$ @notify@ %s \\"
        postgres.tables.'My "shop'."a'; DROP TABLE b; --$body$" = ['''it's$body$%s\:{Id"}''', "{tags}", '{"a.b"}']"#;
    let shop = Shop::open_with(1, tables, settings).await;
    let tags = [r"it's$body$%s\:x', 'y", "é {a},b", "dot", "y"];

    let change =
        r#"INSERT INTO "My ""shop"."a'; DROP TABLE b; --$body$" VALUES ('x'', ''y', 'é {a},b', 'dot')"#;

    assert_eq!(shop.purged_by(change, &tags).await, tags[..3]);
    shop.database.run(&script(&shop.settings, &["--uninstall"])).await;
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
async fn a_write_that_names_any_parent_of_a_table_purges() {
    let tables = "CREATE TABLE thing (id int); CREATE TABLE priced (price int);
                  CREATE TABLE product (shelf text) INHERITS (thing); CREATE TABLE book () INHERITS (product, priced);
                  INSERT INTO book (id, shelf, price) VALUES (1, 'a', 0)";
    let shop = Shop::open_with(1, tables, "postgres.tables.product = ['product:{id}']").await;
    let tags = ["product:1", "product:9", "unrelated"];

    assert_eq!(shop.purged_by("UPDATE thing SET id = 1", &tags).await, tags[..1]);
    // This parent does not have the tag's column.
    assert_eq!(shop.purged_by("UPDATE priced SET price = 1", &tags).await, tags[..2]);
}

#[tokio::test]
async fn a_change_past_the_limits_purges_the_families_of_its_own_table() {
    let tables = format!("{PRODUCTS}; CREATE TABLE review (id int)");
    let settings =
        "postgres.tables = { product = ['product:{id}', 'shelf:{shelf}', 'menu'], review = ['review:{id}'] }";
    let shop = Shop::open_with(1, &tables, settings).await;
    let tags = ["product:0", "shelf:z", "menu", "review:1", "review:2", "menus"];

    for change in [
        "INSERT INTO product SELECT generate_series(10, 10010)",
        "DO 'BEGIN FOR n IN 10..10010 LOOP DELETE FROM product WHERE id = n; END LOOP; END'",
        "UPDATE product SET shelf = repeat('x', 2000) WHERE id = 1",
    ] {
        let both = format!("BEGIN; {change}; INSERT INTO review VALUES (1); COMMIT");
        assert_eq!(shop.purged_by(&both, &tags).await, tags[..4], "{change}");
    }
    assert!(shop.rig.stat("/purge_log/markers").await <= 10);
}

#[tokio::test]
async fn a_backlog_that_no_table_accounts_for_purges_everything_in_one_read() {
    let shop = Shop::open(1).await;

    for backlog in [
        "DO 'BEGIN FOR n IN 10..10100 LOOP PERFORM herdless.purge(n::text); END LOOP; END'",
        "INSERT INTO herdless.outbox (tags) SELECT array_fill('x'::text, '{10000}') FROM generate_series(1, 2000)",
        "INSERT INTO herdless.outbox (templates, tags) SELECT '{x}', '{x}' FROM generate_series(0, 250000)",
    ] {
        assert_eq!(shop.purged_by(backlog, &["unrelated"]).await, ["unrelated"], "{backlog}");
    }
}

const BLOG: &str = "CREATE DOMAIN counter AS int NOT NULL;
    CREATE TABLE post (id int PRIMARY KEY, slug text, author text, views counter, extra json);
    CREATE TABLE comment (post_id int REFERENCES post ON DELETE CASCADE);
    INSERT INTO post VALUES (1, 'a', 'ann', 0, '{}'), (2, 'b', 'bob', 0, NULL)";

#[tokio::test]
async fn a_tag_follows_a_foreign_key() {
    let settings = "postgres.tables = { comment = ['post:{post_id.slug}'], post = ['post:{slug}'] }";
    let shop = Shop::open_with(1, BLOG, settings).await;

    for (change, purged) in [
        ("INSERT INTO comment VALUES (2)", &["post:b"][..]),
        ("UPDATE comment SET post_id = 1", &["post:a", "post:b"]),
        ("INSERT INTO comment VALUES (NULL)", &[]),
        ("DELETE FROM post WHERE id = 1", &["post:a"]),
    ] {
        assert_eq!(shop.purged_by(change, &["post:a", "post:b"]).await, purged, "{change}");
    }
}

#[tokio::test]
async fn a_foreign_key_to_a_row_that_has_gone_purges_the_family() {
    let settings =
        "postgres.tables = { comment = ['by:{post_id.author}:{post_id.slug}'], post = ['post:{slug}'] }";
    let shop = Shop::open_with(1, BLOG, settings).await;
    let tags = ["by:ann:a", "by:bob:b", "post:b"];

    assert_eq!(shop.purged_by("INSERT INTO comment VALUES (1)", &tags).await, tags[..1]);
    assert_eq!(shop.purged_by("DELETE FROM post WHERE id = 1", &tags).await, tags[..2]);
}

#[tokio::test]
async fn a_foreign_key_that_cannot_be_followed_safely_purges_the_family_or_is_reported() {
    let tables = format!(
        "CREATE ROLE own; GRANT CREATE ON DATABASE postgres TO own; GRANT CREATE ON SCHEMA public TO own;
         SET ROLE own; {BLOG}; INSERT INTO comment VALUES (1)"
    );
    let settings = "postgres.tables = { comment = ['post:{post_id.slug}'], post = ['post:{slug}'] }";
    let mut shop = Shop::without_triggers(&tables, settings).await;
    shop.database.run(&format!("SET ROLE own; {}", shop.script())).await;
    shop.add_instance().await;
    let (tags, change) = (["post:a", "post:b"], "UPDATE comment SET post_id = post_id");
    assert_eq!(shop.purged_by(change, &tags).await, tags[..1]);

    let serializable = format!("BEGIN ISOLATION LEVEL SERIALIZABLE; {change}");
    let locks =
        "SELECT count(*) FROM pg_locks WHERE mode = 'SIReadLock' AND relation::regclass::text LIKE 'post%'";
    assert_eq!(shop.database.run(&format!("{serializable}; {locks}")).await, "0");
    assert_eq!(shop.purged_by(&format!("{serializable}; COMMIT"), &tags).await, tags);

    shop.database.run("ALTER TABLE post ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY").await;
    assert_eq!(shop.purged_by(change, &tags).await, tags);

    shop.database.run("ALTER TABLE post OWNER TO app").await;
    shop.rig.process.until_log("the role own needs SELECT on public.post").await;
}

#[tokio::test]
async fn a_tag_does_not_depend_on_the_writers_settings() {
    let tables = "CREATE TABLE slot (day date, at timestamptz, code bytea)";
    let shop = Shop::open_with(1, tables, "postgres.tables.slot = ['{day}', '{at}', '{code}']").await;
    let tags = ["2026-01-02", "2026-01-02 00:00:00+00", r"\x61"];

    let change = "SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Tokyo'; SET bytea_output = escape;
                  INSERT INTO slot VALUES ('2026-01-02', '2026-01-02 09:00', 'a')";

    assert_eq!(shop.purged_by(change, &tags).await, tags);
}

#[tokio::test]
async fn an_update_of_only_ignored_columns_purges_nothing() {
    let settings = "postgres.tables.post = { tags = ['post:{slug}'], ignore_columns = ['views'] }";
    let shop = Shop::open_with(1, BLOG, settings).await;

    for (change, purged) in [
        ("UPDATE post SET views = views + 1", &[][..]),
        ("UPDATE post SET views = 9, author = 'ann'", &["post:b"]),
        ("UPDATE post SET extra = '{ }' WHERE id = 1", &["post:a"]),
        ("UPDATE post SET extra = 'null' WHERE id = 2", &["post:b"]),
        ("DELETE FROM post WHERE id = 2", &["post:b"]),
    ] {
        assert_eq!(shop.purged_by(change, &["post:a", "post:b"]).await, purged, "{change}");
    }

    shop.database.run("ALTER TABLE post ADD likes int").await;
    shop.rig.process.until_log("all of its tags are purged").await;
    assert_eq!(shop.purged_by("UPDATE post SET likes = 1", &["post:a"]).await, ["post:a"]);
}

#[tokio::test]
async fn check_names_a_mistake_in_a_tables_settings() {
    for (table, complaint) in [
        ("{ tags = ['a:{id}'], ignore_column = ['n'] }", "did you mean `ignore_columns`"),
        ("{ ignore_columns = ['n'] }", "expected the tags"),
        ("{ tags = ['a:{id}'], ignore_columns = ['id'] }", "a tag uses id"),
        ("['a:{post_id.blog_id.name}']", "one foreign key"),
    ] {
        let config = format!(
            "upstream.url = 'http://a'\npostgres.url = 'postgres://db/a'\npostgres.tables.a = {table}"
        );
        let (passed, said) = check(&config).await;
        assert!(!passed && said.contains(complaint), "{table}: {said}");
    }
}
