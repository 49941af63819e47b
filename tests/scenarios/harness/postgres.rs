//! A real PostgreSQL server, `psql` to talk to it, and a connection pooler to put in front of it.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use tempfile::TempDir;
use tokio_postgres::{Client, NoTls};

use super::{Certificate, Process, free_port, until};

/// PostgreSQL refuses to run as root, so root runs it as this user and group.
const NOBODY: u32 = 65_534;
const PASSWORD: &str = "hunter2";

/// The folder with the server's programs. Debian keeps that off the `PATH`.
static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let debians = Path::new("/usr/lib/postgresql").read_dir().into_iter().flatten().flatten();
    let mut folders = std::env::split_paths(&path).chain(debians.map(|version| version.path().join("bin")));
    let initdb = folders.find_map(|folder| folder.join("initdb").canonicalize().ok());
    initdb.expect("these tests need PostgreSQL installed").with_file_name("")
});

pub(crate) struct Postgres {
    pub(crate) process: Process,
    port: u16,
    dir: TempDir,
}

impl Postgres {
    pub(crate) async fn start() -> Self {
        Self::start_with(None).await
    }

    /// With a certificate, it takes TLS connections only, and wants a client certificate for `template1`.
    pub(crate) async fn start_with(certificate: Option<&Certificate>) -> Self {
        let dir = TempDir::new().unwrap();
        let is_root = dir.path().metadata().unwrap().uid() == 0;
        let give = |path: &Path| chown(path, is_root.then_some(NOBODY), None).unwrap();
        let save = |name: &str, content: &[u8]| {
            let file = dir.path().join(name);
            std::fs::write(&file, content).unwrap();
            std::fs::set_permissions(&file, Permissions::from_mode(0o600)).unwrap();
            give(&file);
        };
        give(dir.path());
        save("password", PASSWORD.as_bytes());
        let initdb = Process::spawn(server_program("initdb", &dir).args([
            "--pgdata=data",
            "--username=app",
            "--pwfile=password",
            // SCRAM takes an unoptimised client long, so only the server with TLS asks for it.
            "--auth=password",
            "--encoding=UTF8",
            "--no-locale",
            "--no-sync",
        ]));
        assert!(initdb.until_exit().await.success());
        if let Some(Certificate { ca, cert, key, .. }) = certificate {
            save("data/server.crt", &std::fs::read(cert).unwrap());
            save("data/server.key", &std::fs::read(key).unwrap());
            save("data/postgresql.auto.conf", b"ssl = on\nssl_ca_file = 'ca.crt'");
            save("data/ca.crt", &std::fs::read(ca).unwrap());
            let rules = "hostssl template1 all 127.0.0.1/32 scram-sha-256 clientcert=verify-ca
                         hostssl all all 127.0.0.1/32 scram-sha-256";
            save("data/pg_hba.conf", rules.as_bytes());
        }
        let port = free_port();
        Self { process: launch(port, &dir).await, port, dir }
    }

    pub(crate) fn url(&self) -> String {
        format!("postgres://app:{PASSWORD}@127.0.0.1:{}/postgres", self.port)
    }

    /// A session that stays open, as one of the application's does.
    pub(crate) async fn connect(&self) -> Client {
        let (client, connection) = tokio_postgres::connect(&self.url(), NoTls).await.unwrap();
        tokio::spawn(connection);
        client
    }

    /// Starts `pgbouncer` in transaction mode, and returns it with its URL. It has one session to lend.
    pub(crate) async fn pooler(&self) -> (Process, String) {
        let port = free_port();
        let settings = format!(
            "[databases]\npostgres = host=127.0.0.1 port={} user=app password={PASSWORD}\n[pgbouncer]\n\
             listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n\
             pool_mode = transaction\ndefault_pool_size = 1\nserver_login_retry = 0.2\n",
            self.port
        );
        std::fs::write(self.dir.path().join("pgbouncer.ini"), settings).unwrap();
        // Debian keeps it off the `PATH` of everyone but root.
        let program = Some(Path::new("/usr/sbin/pgbouncer")).filter(|path| path.exists());
        let mut command = as_owner(program.unwrap_or(Path::new("pgbouncer")), &self.dir);
        let process = Process::spawn(command.arg("pgbouncer.ini"));
        process.until_log("process up").await;
        (process, format!("postgres://app@127.0.0.1:{port}/postgres"))
    }

    /// Runs a script, which must succeed, and returns the rows that it printed.
    pub(crate) async fn run(&self, script: &str) -> String {
        self.attempt(script).await.unwrap()
    }

    /// The same, or else the error that stopped it.
    pub(crate) async fn attempt(&self, script: &str) -> Result<String, String> {
        let mut psql = Command::new(PROGRAMS.join("psql"));
        psql.args(["-XAtq", "--set=ON_ERROR_STOP=1", &self.url()]);
        let mut psql =
            psql.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let script = script.to_owned();
        let output = tokio::task::spawn_blocking(move || {
            // After an error, `psql` leaves the rest unread.
            psql.stdin.take().unwrap().write_all(script.as_bytes()).ok();
            psql.wait_with_output()
        });
        let output = output.await.unwrap().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    /// Waits until a query gives this one value.
    pub(crate) async fn until(&self, query: &str, value: &str) {
        until(&format!("`{query}` gives {value}"), async || self.run(query).await == value).await;
    }

    /// Ends every process of the server at once, with no checkpoint.
    pub(crate) async fn crash(&self) {
        self.process.signal("QUIT");
        self.process.until_exit().await;
    }

    /// Starts it again after a crash, which it recovers from.
    pub(crate) async fn recover(&mut self) {
        self.process = launch(self.port, &self.dir).await;
    }
}

impl Drop for Postgres {
    /// Killed outright, the server would leave its children and its shared memory behind.
    fn drop(&mut self) {
        server_program("pg_ctl", &self.dir).args(["stop", "-D", "data", "-m", "immediate"]).output().ok();
    }
}

fn server_program(name: &str, dir: &TempDir) -> Command {
    as_owner(&PROGRAMS.join(name), dir)
}

fn as_owner(program: &Path, dir: &TempDir) -> Command {
    let mut command = Command::new(program);
    if dir.path().metadata().unwrap().uid() == NOBODY {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir(dir);
    command
}

async fn launch(port: u16, dir: &TempDir) -> Process {
    let args = ["-D", "data", "-h", "127.0.0.1", "-p", &port.to_string(), "-k", "", "-F"];
    // Some distributions' default settings send the log to a file.
    let process = Process::spawn(server_program("postgres", dir).args(args).arg("--logging_collector=off"));
    process.until_log("ready to accept connections").await;
    process
}
