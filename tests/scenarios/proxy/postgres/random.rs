//! A seeded mix of writes, migrations, runs of the script and crashes, under an application that keeps writing.
//!
//! Entries are fresh for an hour. After each step, every instance must come to serve what the database has, in
//! less than the 30 s that limited trust allows. After a write through the proxy, it must at once.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::task::JoinHandle;
use tokio_postgres::Client;
use tokio_util::sync::CancellationToken;

use super::shop::{Shop, url};
use crate::harness::{Reply, until};

/// Steps write the rows up to this one, and the application writes the two after it.
const ROWS: u32 = 4;
const TABLES: &str = "CREATE TABLE item (id int, version int); CREATE TABLE note (id int);
                      INSERT INTO item SELECT generate_series(1, 6), 0";
const SETTINGS: &str = "postgres.tables = { item = ['item:{id}'], note = ['note:{id}'] }";
const SWAP: &str = "DROP TABLE IF EXISTS old; INSERT INTO new TABLE item;
                    ALTER TABLE item RENAME TO old; ALTER TABLE new RENAME TO item";

#[derive(Clone, Copy, Debug)]
enum Step {
    ThroughProxy,
    Direct,
    Overlapping,
    Swap,
    Partition,
    Rename,
    NewColumn,
    Rerun,
    KillInstance,
    KillRedis,
    KillPostgres,
}

struct Run {
    shop: Shop,
    dice: fastrand::Rng,
    script: String,
    /// The origin's.
    session: Arc<ArcSwap<Client>>,
}

/// Two sessions that write both tables, in opposite orders. A statement that fails ends the test.
struct Application {
    stop: CancellationToken,
    sessions: Vec<JoinHandle<()>>,
}

impl Application {
    async fn start(shop: &Shop) -> Self {
        let (stop, mut sessions) = (CancellationToken::new(), Vec::new());
        let note = "INSERT INTO note VALUES (1)";
        for statements in [format!("{}; {note}", update(ROWS + 1)), format!("{note}; {}", update(ROWS + 2))] {
            let (session, stop) = (shop.database.connect().await, stop.clone());
            sessions.push(tokio::spawn(async move {
                while !stop.is_cancelled() {
                    session.batch_execute(&statements).await.unwrap();
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
            }));
        }
        Self { stop, sessions }
    }

    async fn stop(self) {
        self.stop.cancel();
        for session in self.sessions {
            session.await.unwrap();
        }
    }
}

fn update(id: u32) -> String {
    format!("UPDATE item SET version = version + 1 WHERE id = {id}")
}

/// The whole row, so that a migration can change it too.
async fn row(session: &Client, id: u32) -> Option<String> {
    let query = format!("SELECT to_json(item)::text FROM item WHERE to_json(item) ->> 'id' = '{id}'");
    Some(session.query_typed(&query, &[]).await.ok()?.first()?.get(0))
}

impl Run {
    async fn start(shop: Shop, seed: u64) -> Self {
        let session = Arc::new(ArcSwap::from_pointee(shop.database.connect().await));
        for id in 1..=ROWS + 2 {
            let (reader, writer) = (session.clone(), session.clone());
            shop.rig.origin.on_async(&url(&format!("item:{id}")), move |_| {
                let session = reader.load_full();
                async move { row(&session, id).await.map_or(Reply::status(503), |row| Reply::json(&row)) }
            });
            shop.rig.origin.on_async(&format!("/write/{id}"), move |_| {
                let session = writer.load_full();
                async move { Reply::status(session.batch_execute(&update(id)).await.map_or(500, |()| 204)) }
            });
        }
        Self { script: shop.script(), shop, dice: fastrand::Rng::with_seed(seed), session }
    }

    async fn is_served_everywhere(&self, id: u32) -> bool {
        let truth = row(&self.session.load_full(), id).await.unwrap();
        let mut is_served = true;
        for instance in &self.shop.rig.instances {
            is_served &= instance.get(&url(&format!("item:{id}"))).await.text() == truth;
        }
        is_served
    }

    async fn until_served(&self, rows: u32, step: Step) {
        for id in 1..=rows {
            until(&format!("row {id} is served after {step:?}"), async || {
                self.is_served_everywhere(id).await
            })
            .await;
        }
    }

    /// Changes a row while the triggers may be missing, and then runs the script, as a deployment would.
    async fn migrate(&self, migration: &str, id: u32) {
        let database = &self.shop.database;
        database.run(&format!("BEGIN; LOCK item; {migration}; COMMIT")).await;
        self.is_served_everywhere(id).await;
        database.run(&update(id)).await;
        database.run(&self.script).await;
    }

    async fn take(&mut self, step: Step, number: usize) {
        let (id, instance) = (self.dice.u32(1..=ROWS), self.dice.usize(..2));
        let moment = tokio::time::sleep(Duration::from_millis(self.dice.u64(..25)));
        let database = &self.shop.database;
        match step {
            Step::ThroughProxy => {
                self.shop.until_state("up").await;
                self.shop.rig.until_redis("up").await;
                assert_eq!(self.shop.rig[instance].call("POST", &format!("/write/{id}")).await.status, 204);
                assert!(self.is_served_everywhere(id).await, "step {number}");
            }
            Step::Direct => drop(database.run(&update(id)).await),
            Step::Overlapping => {
                let earlier = database.connect().await;
                earlier.batch_execute(&format!("BEGIN; {}", update(id))).await.unwrap();
                database.run(&update(id % ROWS + 1)).await;
                self.until_served(ROWS, step).await;
                earlier.batch_execute("COMMIT").await.unwrap();
            }
            Step::Swap => self.migrate(&format!("CREATE TABLE new (LIKE item); {SWAP}"), id).await,
            Step::Partition => {
                let partitioned = format!(
                    "CREATE TABLE new (LIKE item) PARTITION BY RANGE (id);
                     CREATE TABLE low_{number} PARTITION OF new FOR VALUES FROM (0) TO (3);
                     CREATE TABLE high_{number} PARTITION OF new DEFAULT; {SWAP}"
                );
                self.migrate(&partitioned, id).await;
            }
            Step::Rename => {
                let renamed = "ALTER TABLE item RENAME id TO key; UPDATE item SET version = version + 1;
                               ALTER TABLE item RENAME key TO id";
                self.migrate(renamed, id).await;
            }
            Step::NewColumn => {
                self.migrate(&format!("ALTER TABLE item ADD c{number} int DEFAULT 1"), id).await;
            }
            Step::Rerun => drop(database.run(&self.script).await),
            Step::KillInstance | Step::KillRedis | Step::KillPostgres => {
                // The crash may come before, during or after any step of this commit's purge.
                self.session.load_full().batch_execute(&update(id)).await.unwrap();
                moment.await;
                self.kill(step, instance).await;
            }
        }
    }

    async fn kill(&mut self, step: Step, instance: usize) {
        let shop = &mut self.shop;
        match step {
            Step::KillInstance => {
                shop.rig.instances.remove(instance);
                shop.rig.add(&shop.settings).await;
            }
            Step::KillRedis => shop.rig.redis.restart().await,
            _ => {
                shop.database.crash().await;
                shop.database.recover().await;
                self.session.store(Arc::new(shop.database.connect().await));
            }
        }
    }

    async fn finish(mut self) {
        use Step::{
            Direct, KillInstance, KillPostgres, KillRedis, NewColumn, Overlapping, Partition, Rename, Rerun,
            Swap, ThroughProxy,
        };
        let mut steps = [ThroughProxy, ThroughProxy, Direct, Overlapping].repeat(5);
        steps.extend(
            [Swap, Partition, Rename, NewColumn, Rerun, KillInstance, KillRedis, KillPostgres].repeat(2),
        );
        self.dice.shuffle(&mut steps);

        self.until_served(ROWS + 2, Direct).await;
        let mut application = Application::start(&self.shop).await;
        for (number, step) in steps.into_iter().enumerate() {
            if let KillPostgres = step {
                application.stop().await;
                self.take(step, number).await;
                application = Application::start(&self.shop).await;
            } else {
                self.take(step, number).await;
            }
            self.until_served(ROWS, step).await;
        }
        application.stop().await;
        self.until_served(ROWS + 2, Direct).await;
    }
}

fn seed(default: u64) -> u64 {
    std::env::var("HERDLESS_TEST_SEED").map_or(default, |seed| seed.parse().unwrap())
}

#[tokio::test]
async fn no_statement_fails_and_no_response_stays_old() {
    Run::start(Shop::open_with(2, TABLES, SETTINGS).await, seed(1)).await.finish().await;
}

#[tokio::test]
async fn the_same_holds_behind_a_pooler() {
    let mut shop = Shop::open_with(0, TABLES, SETTINGS).await;
    let (_pooler, url) = shop.database.pooler().await;
    shop.settings = shop.settings.replace(&shop.database.url(), &url);
    shop.add_instance().await;
    shop.add_instance().await;

    Run::start(shop, seed(2)).await.finish().await;
}
