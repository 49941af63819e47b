//! A fleet that follows a database, with one URL for each tag.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::harness::{Postgres, Rig, herdless};

pub(super) const PRODUCTS: &str = "CREATE TABLE product (id int PRIMARY KEY, shelf text, price int);
                                   INSERT INTO product VALUES (1, 'a', 0), (2, 'a', 0)";

pub(super) struct Shop {
    pub(super) rig: Rig,
    pub(super) database: Postgres,
    /// For starting another instance.
    pub(super) settings: String,
}

impl Shop {
    pub(super) async fn open(instances: usize) -> Self {
        Self::open_with(instances, PRODUCTS, "").await
    }

    /// Unless `more` settings list `tables`, the table `product` is watched.
    pub(super) async fn open_with(instances: usize, tables: &str, more: &str) -> Self {
        let database = Postgres::start().await;
        database.run(tables).await;
        let watched = "postgres.tables.product = ['product:{id}', 'shelf:{shelf}']";
        let settings = format!(
            "route = [{{ path = '/tagged/{{tag}}', tags = '{{tag}}', refresh = '1h' }}]
             postgres.url = '{}'\n{}\n{more}",
            database.url(),
            if more.contains("tables") { "" } else { watched },
        );
        let shop = Self { rig: Rig::fleet(instances, &settings).await, database, settings };
        shop.rig.process.until_log("run the SQL from `herdless postgres`").await;
        for _ in 0..2 {
            shop.database.run(&shop.script()).await;
        }
        shop.until_followed().await;
        shop
    }

    /// What `herdless postgres` prints for the first instance's config file.
    pub(super) fn script(&self) -> String {
        let output = herdless().args(["postgres", "--config"]).arg(&self.rig.config).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    pub(super) async fn until_followed(&self) {
        for instance in &self.rig.instances {
            instance.until_stat("/postgres/state", "up").await;
        }
    }

    /// Those of `tags` whose entries every instance fetches again after `change`.
    pub(super) async fn purged_by<'a>(&self, change: &str, tags: &[&'a str]) -> Vec<&'a str> {
        let mut before = Vec::new();
        for tag in tags {
            before.push((*tag, self.rig.read_everywhere(&url(tag)).await));
        }
        self.database.run(change).await;
        self.until_caught_up().await;
        let mut purged = Vec::new();
        for (tag, body) in before {
            purged.extend((self.rig.read_everywhere(&url(tag)).await != body).then_some(tag));
        }
        purged
    }

    /// A row leaves the outbox once its purge has returned, and a later purge reaches each instance later.
    async fn until_caught_up(&self) {
        let outbox = self.database.run("SELECT oid::regclass FROM pg_class WHERE relname = 'outbox'").await;
        self.database.until(&format!("SELECT count(*) FROM {outbox}"), "0").await;
        self.rig.read_everywhere("/last").await;
        self.rig.purge(serde_json::json!({ "url": "/last" })).await;
        self.rig.until_purged_everywhere("/last").await;
    }
}

pub(super) fn url(tag: &str) -> String {
    format!("/tagged/{}", utf8_percent_encode(tag, NON_ALPHANUMERIC))
}
