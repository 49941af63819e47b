//! The connection to PostgreSQL: TLS, poolers, and what is reported while it is away.

use super::shop::{PRODUCTS, Shop, script};
use crate::harness::{Certificate, Postgres, Rig, until};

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
    database.run(&script(&format!("postgres.url = '{}'", database.url()), &[])).await;
    let (url, ours, theirs) = (database.url(), certificate.ca.display(), stranger.ca.display());
    let misnamed = url.replace("127.0.0.1", "other.invalid") + "?hostaddr=127.0.0.1";
    let guarded = url.replace("/postgres", "/template1");
    let identity = format!("sslcert={}&sslkey={}", certificate.cert.display(), certificate.key.display());
    let rig = Rig::fleet(0, "").await;

    for (settings, problem) in [
        (format!("url = '{url}'"), ""),
        (format!("url = '{url}?sslmode=require'"), ""),
        (format!("url = '{url}?target_session_attrs=primary&gssencmode=disable'"), ""),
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

#[tokio::test]
async fn behind_a_pooler_it_polls_and_leaves_no_listener_on_a_session() {
    let mut shop = Shop::open(0).await;
    let (_pooler, url) = shop.database.pooler().await;
    shop.settings = shop.settings.replace(&shop.database.url(), &url);
    shop.add_instance().await;

    assert_eq!(shop.purged_by("DELETE FROM product WHERE id = 1", &["product:1"]).await, ["product:1"]);

    let (application, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    assert!(application.query_typed("SELECT pg_listening_channels()", &[]).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_version_1_certificate_is_good_enough_to_encrypt_with() {
    let certificate = Certificate::version_1();
    let database = Postgres::start_with(Some(&certificate)).await;
    let url = database.url();
    database.run(&script(&format!("postgres.url = '{url}'"), &[])).await;
    let rig = Rig::fleet(0, "").await;

    let instance = rig.setup().toml(&format!("postgres.url = '{url}'")).start().await;
    assert_eq!(instance.stats().await["postgres"]["state"], "up");

    let checked = format!("postgres = {{ url = '{url}', ca = '{}' }}", certificate.ca.display());
    rig.setup().toml(&checked).start().await.process.until_log("X.509 version 1").await;
}
