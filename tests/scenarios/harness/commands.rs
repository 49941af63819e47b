//! The commands of `herdless` that run to an end.

use std::process::Command;

use tempfile::TempDir;

use super::instance::{Instance, herdless};
use super::process::Process;

/// Runs a command to its end: whether it succeeded, and all that it printed.
pub(crate) async fn run(command: &mut Command) -> (bool, String) {
    let process = Process::spawn(command);
    (process.until_exit().await.success(), process.until_output().await)
}

/// Runs `herdless check` on a file called `shop.toml`.
pub(crate) async fn check(toml: &str) -> (bool, String) {
    let dir = TempDir::new().unwrap();
    let file = dir.path().join("shop.toml");
    std::fs::write(&file, toml).unwrap();
    run(herdless().args(["check", "--config"]).arg(file)).await
}

impl Instance {
    /// A command that is aimed at this instance's admin listener.
    pub(crate) fn command(&self, args: &[&str]) -> Command {
        let mut command = herdless();
        command.args(args).args(["--admin", &format!("http://{}", self.admin_address)]);
        command
    }

    pub(crate) async fn run(&self, args: &[&str]) -> (bool, String) {
        run(&mut self.command(args)).await
    }
}
