//! Child processes that keep their output and end with the test, and ports for them to listen on.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;
use tokio::net::TcpSocket;

use super::until_some;

/// A loopback port that nothing listens on, and that no other test in this run will be given.
///
/// It lies below the range the kernel deals from, so it stays free while its server is down.
pub(crate) fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    loop {
        let offset = std::process::id().wrapping_mul(997).wrapping_add(TAKEN.fetch_add(1, Ordering::Relaxed));
        let port = 11_000 + u16::try_from(offset % 10_000).unwrap();
        // It does not listen: a child that another test is forking just now would keep a listener open.
        let probe = TcpSocket::new_v4().unwrap();
        probe.set_reuseaddr(true).unwrap();
        if probe.bind(([127, 0, 0, 1], port).into()).is_ok() {
            return port;
        }
    }
}

/// A running program. Dropping it kills it, and shows its last output if the test is failing.
pub(crate) struct Process {
    name: String,
    child: Mutex<Child>,
    output: Arc<Mutex<Vec<String>>>,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let name = command.get_program().to_string_lossy().into_owned();
        let mut child = command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run `{name}`, which these tests need installed: {error}"));
        let output = Arc::default();
        collect(child.stdout.take().unwrap(), Arc::clone(&output));
        collect(child.stderr.take().unwrap(), Arc::clone(&output));
        Self { name, child: Mutex::new(child), output }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.lock().id()
    }

    /// Sends a signal by name: `"TERM"`, `"HUP"`, `"STOP"`, `"CONT"`.
    pub(crate) fn signal(&self, name: &str) {
        assert!(self.is_running(), "{} has already ended", self.name);
        let kill = format!("kill -s {name} {}", self.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Ends the process without warning, and returns once it is gone.
    pub(crate) fn kill(&self) {
        let mut child = self.child.lock();
        child.kill().ok();
        child.wait().ok();
    }

    pub(crate) fn is_running(&self) -> bool {
        self.child.lock().try_wait().unwrap().is_none()
    }

    pub(crate) async fn until_exit(&self) -> ExitStatus {
        until_some(&format!("{} exits", self.name), async || self.child.lock().try_wait().unwrap()).await
    }

    /// The lines of stdout and stderr so far that contain `text`.
    pub(crate) fn logs(&self, text: &str) -> Vec<String> {
        self.output.lock().iter().filter(|line| line.contains(text)).cloned().collect()
    }

    /// Waits for a line that contains `text`, and returns the first.
    pub(crate) async fn until_log(&self, text: &str) -> String {
        until_some(&format!("{} logs {text:?}", self.name), async || {
            let more_to_come = self.is_writing();
            let line = self.logs(text).into_iter().next();
            assert!(line.is_some() || more_to_come, "{} ended without logging {text:?}", self.name);
            line
        })
        .await
    }

    /// Everything it printed, once it has ended.
    pub(crate) async fn until_output(&self) -> String {
        until_some("the output ends", async || (!self.is_writing()).then(|| self.logs("").join("\n"))).await
    }

    /// The readers hold the other references, until the process has closed its output.
    fn is_writing(&self) -> bool {
        Arc::strong_count(&self.output) > 1
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let lines = self.output.lock();
            eprintln!("--- {} ---\n{}", self.name, lines[lines.len().saturating_sub(15)..].join("\n"));
        }
    }
}

fn collect(pipe: impl Read + Send + 'static, output: Arc<Mutex<Vec<String>>>) {
    std::thread::spawn(move || {
        for line in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
            output.lock().push(String::from_utf8_lossy(&line).into_owned());
        }
    });
}
