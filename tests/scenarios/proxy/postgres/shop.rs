//! A fleet that follows a database, with one URL for each tag.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tempfile::NamedTempFile;

use crate::harness::{Postgres, Rig, herdless};

pub(super) const PRODUCTS: &str = "CREATE TABLE product (id int PRIMARY KEY, shelf text, price int);
                                   INSERT INTO product VALUES (1, 'a', 0), (2, 'a', 0)";
pub(super) const URL: &str = "/tagged/product:1";
/// It purges [`URL`].
pub(super) const CHANGE: &str = "UPDATE product SET price = price + 1 WHERE id = 1";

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

    pub(super) async fn open_with(instances: usize, tables: &str, more: &str) -> Self {
        let mut shop = Self::without_triggers(tables, more).await;
        shop.database.run(&shop.script()).await;
        for _ in 0..instances {
            shop.add_instance().await;
        }
        shop
    }

    /// It has no instances yet. Unless `more` settings list `tables`, the table `product` is watched.
    pub(super) async fn without_triggers(tables: &str, more: &str) -> Self {
        let database = Postgres::start().await;
        database.run(tables).await;
        let watched = "postgres.tables.product = ['product:{id}', 'shelf:{shelf}']";
        let settings = format!(
            "route = [{{ path = '/tagged/{{tag}}', tags = '{{tag}}', refresh = '1h', settle = 0 }}]
             postgres.url = '{}'\n{}\n{more}",
            database.url(),
            if more.contains("tables") { "" } else { watched },
        );
        Self { rig: Rig::fleet(0, "").await, database, settings }
    }

    pub(super) async fn add_instance(&mut self) {
        self.rig.add(&self.settings).await;
        self.until_state("up").await;
    }

    pub(super) fn script(&self) -> String {
        script(&self.settings, &[])
    }

    pub(super) async fn until_state(&self, state: &str) {
        for instance in &self.rig.instances {
            instance.until_stat("/postgres/state", state).await;
        }
    }

    /// Those of `tags` whose entries every instance fetches again after `change`.
    pub(super) async fn purged_by<'a>(&self, change: &str, tags: &[&'a str]) -> Vec<&'a str> {
        self.purged_during(self.database.run(change), tags).await
    }

    pub(super) async fn purged_during<'a>(&self, change: impl Future, tags: &[&'a str]) -> Vec<&'a str> {
        let mut before = Vec::new();
        for tag in tags {
            before.push((*tag, self.rig.read_everywhere(&url(tag)).await));
        }
        change.await;
        self.until_caught_up().await;
        let mut purged = Vec::new();
        for (tag, body) in before {
            purged.extend((self.rig.read_everywhere(&url(tag)).await != body).then_some(tag));
        }
        purged
    }

    /// Commits are purged in their order. The first one here may share its batch with those before it.
    async fn until_caught_up(&self) {
        let purge =
            "SELECT format('SELECT %s(''last'')', oid::regproc) FROM pg_proc WHERE proname = 'purge' \\gexec";
        for _ in 0..2 {
            for instance in &self.rig.instances {
                instance.get(&url("last")).await;
            }
            self.database.run(purge).await;
            self.rig.until_purged_everywhere(&url("last")).await;
        }
    }
}

/// What `herdless postgres` prints for these settings.
pub(super) fn script(settings: &str, flags: &[&str]) -> String {
    let config = NamedTempFile::new().unwrap();
    std::fs::write(&config, settings).unwrap();
    let mut command = herdless();
    command.args(["postgres", "--upstream", "http://unused"]).args(flags).arg("--config").arg(config.path());
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

pub(super) fn url(tag: &str) -> String {
    format!("/tagged/{}", utf8_percent_encode(tag, NON_ALPHANUMERIC))
}
