//! One `herdless serve` process: its settings, its two listeners and its log.

use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;
use toml::Table;

use super::{Answer, Call, Crowd, Process, until};

const BUILT: &str = env!("CARGO_BIN_EXE_herdless");

/// The binary under test, deaf to the settings in the developer's environment.
pub(crate) fn herdless() -> Command {
    command(BUILT.as_ref())
}

fn command(program: &OsStr) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        if name == "RUST_LOG"
            || ["HERDLESS_", "OTEL_"].iter().any(|ours| name.to_string_lossy().starts_with(ours))
        {
            command.env_remove(name);
        }
    }
    command
}

/// What an instance is started with.
#[derive(Clone)]
#[must_use]
pub(crate) struct Setup {
    settings: Table,
    env: Vec<(String, OsString)>,
    program: OsString,
}

impl Setup {
    /// Memory only, in front of `upstream`, on ports that the kernel picks.
    pub(crate) fn new(upstream: &str) -> Self {
        Self { settings: Table::new(), env: vec![], program: BUILT.into() }.toml(&format!(
            "server.listen = '127.0.0.1:0'\nadmin.listen = '127.0.0.1:0'\nupstream.url = '{upstream}'"
        ))
    }

    /// Adds Redis, with a timeout long enough that a busy machine does not look like an outage.
    pub(crate) fn redis(self, url: &str) -> Self {
        self.toml(&format!("redis = {{ url = '{url}', timeout = '5s' }}"))
    }

    /// Lays settings over those so far, table by table: `upstream.timeout = "1s"` keeps `upstream.url`.
    pub(crate) fn toml(mut self, text: &str) -> Self {
        merge(&mut self.settings, text.parse().unwrap());
        self
    }

    pub(crate) fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.to_owned(), value.as_ref().to_owned()));
        self
    }

    /// Runs another build than the one under test.
    pub(crate) fn program(self, program: OsString) -> Self {
        Self { program, ..self }
    }

    /// Starts an instance and waits until it is ready.
    pub(crate) async fn start(&self) -> Instance {
        let instance = self.launch().await;
        instance.until_ready().await;
        instance
    }

    /// Starts an instance and waits only until it listens.
    pub(crate) async fn launch(&self) -> Instance {
        // A crowd of a thousand needs more than the usual 1024 descriptors.
        rlimit::increase_nofile_limit(16_384).unwrap();
        let dir = TempDir::new().unwrap();
        let config = dir.path().join("herdless.toml");
        std::fs::write(&config, self.settings.to_string()).unwrap();
        let process = Process::spawn(
            command(&self.program)
                .args(["serve", "--log-format", "json", "--config"])
                .arg(&config)
                .envs(self.env.clone()),
        );
        let line: Value = serde_json::from_str(&process.until_log(r#""listening""#).await).unwrap();
        let address = |field: &str| line[field].as_str().unwrap().parse().unwrap();
        let (address, admin_address) = (address("proxy"), address("admin"));
        Instance { process, address, admin_address, config, setup: self.clone(), _dir: dir }
    }
}

fn merge(base: &mut Table, more: Table) {
    for (key, value) in more {
        match (base.get_mut(&key), value) {
            (Some(toml::Value::Table(base)), toml::Value::Table(more)) => merge(base, more),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

pub(crate) struct Instance {
    /// For signals, the log and the exit status.
    pub(crate) process: Process,
    pub(crate) address: SocketAddr,
    pub(crate) admin_address: SocketAddr,
    pub(crate) config: PathBuf,
    setup: Setup,
    _dir: TempDir,
}

impl Instance {
    pub(crate) fn call(&self, method: &str, target: &str) -> Call {
        Call::new(self.address, method, target)
    }

    pub(crate) fn get(&self, target: &str) -> Call {
        self.call("GET", target)
    }

    /// Sends `count` requests at once, all to this instance.
    pub(crate) fn spawn_gets(&self, target: &str, count: usize) -> Crowd {
        (0..count).map(|_| self.get(target)).collect()
    }

    pub(crate) fn admin_get(&self, target: &str) -> Call {
        Call::new(self.admin_address, "GET", target)
    }

    #[expect(clippy::needless_pass_by_value, reason = "callers build the body in place with `json!`")]
    pub(crate) fn admin_post(&self, target: &str, body: Value) -> Call {
        Call::new(self.admin_address, "POST", target).json(&body)
    }

    pub(crate) async fn purge(&self, what: Value) -> Answer {
        self.admin_post("/purge", what).await
    }

    pub(crate) async fn reload(&self) -> Answer {
        self.admin_post("/reload", serde_json::json!({})).await
    }

    pub(crate) async fn stats(&self) -> Value {
        self.admin_get("/stats").await.json()
    }

    /// One number of `/stats`, by JSON pointer: `"/memory/entries"`.
    pub(crate) async fn stat(&self, pointer: &str) -> u64 {
        let stats = self.stats().await;
        stats.pointer(pointer).and_then(Value::as_u64).unwrap_or_else(|| panic!("no {pointer} in {stats}"))
    }

    pub(crate) async fn until_stat(&self, pointer: &str, value: impl Into<Value>) {
        let value = value.into();
        let what = format!("{pointer} is {value} in /stats");
        until(&what, async || self.stats().await.pointer(pointer) == Some(&value)).await;
    }

    pub(crate) async fn explain(&self, target: &str) -> Value {
        let url: String = url::form_urlencoded::byte_serialize(target.as_bytes()).collect();
        self.admin_get(&format!("/explain?url={url}")).await.json()
    }

    /// Waits, without requesting it, until an entry is `missing`, `fresh`, `stale` or `purged`.
    pub(crate) async fn until_entry(&self, target: &str, state: &str) {
        let what = format!("{target} is {state}");
        until(&what, async || self.explain(target).await["entry"]["state"] == state).await;
    }

    pub(crate) async fn until_ready(&self) {
        until("the instance is ready", async || self.admin_get("/readyz").await.status == 200).await;
    }

    /// Rewrites the file as the settings at start with `toml` laid over them. It does not reload.
    pub(crate) fn rewrite_config(&self, toml: &str) {
        std::fs::write(&self.config, self.setup.clone().toml(toml).settings.to_string()).unwrap();
    }
}
