//! Which instances are running, by the report that each leaves in Redis every second.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::namespace::Namespace;
use crate::fleet::redis::{Link, RedisError, Script, Value, args};

/// How long an instance stays listed after its last report.
const LIFETIME: Duration = Duration::from_secs(3);

static ROSTER: Script = Script::new(include_str!("roster.lua"));
static MEMBERS: Script = Script::new(include_str!("members.lua"));

pub(crate) struct Roster {
    link: Arc<Link>,
    key: String,
    /// Tells this instance's reports from those of another with the same name.
    pub(super) id: u64,
    has_reported: AtomicBool,
}

impl Roster {
    pub(crate) const PERIOD: Duration = Duration::from_secs(1);

    pub(super) fn new(link: &Arc<Link>, names: &Namespace) -> Self {
        Self {
            link: link.clone(),
            key: names.key("instances"),
            id: rand::random(),
            has_reported: false.into(),
        }
    }

    /// Lists this instance, unless Redis is away.
    pub(crate) async fn report(&self, report: &str) {
        let _ = self.send(report, false).await;
    }

    /// Lists this instance, and returns the latest report of each.
    pub(crate) async fn exchange(&self, report: &str) -> Result<Vec<String>, RedisError> {
        let members = self.send(report, true).await?.into_list();
        let latest: BTreeMap<_, _> =
            members.iter().filter_map(|member| member.text().split_once(' ')).collect();
        Ok(latest.into_values().filter(|report| !report.is_empty()).map(String::from).collect())
    }

    /// The ids of the other instances that are running.
    pub(super) async fn others(&self) -> Result<Vec<u64>, RedisError> {
        let ids = self
            .link
            .connection()?
            .control()
            .eval(&MEMBERS, &[&self.key], args![LIFETIME.as_millis()])
            .await?;
        let ids = ids.into_list().into_iter().filter_map(|id| u64::from_str_radix(id.text(), 16).ok());
        Ok(ids.filter(|&id| id != self.id).collect())
    }

    /// An empty report takes this instance off the list.
    pub(super) async fn leave(&self) {
        if self.has_reported.load(Ordering::Relaxed) {
            self.report("").await;
        }
    }

    async fn send(&self, report: &str, wants_list: bool) -> Result<Value, RedisError> {
        self.has_reported.store(true, Ordering::Relaxed);
        let args = args![format!("{:x} {report}", self.id), LIFETIME.as_millis(), wants_list];
        self.link.connection()?.control().eval(&ROSTER, &[&self.key], args).await
    }
}
