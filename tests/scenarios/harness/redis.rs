//! A real Redis server, and just enough of its protocol to look inside it.

use std::io;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::{Process, free_port, patiently, until};

pub(crate) struct Redis {
    pub(crate) process: Process,
    pub(crate) port: u16,
    args: Vec<String>,
    dir: TempDir,
}

impl Redis {
    pub(crate) async fn start() -> Self {
        Self::start_on(free_port(), &[]).await
    }

    /// Starts a server with more command-line arguments, such as `["--requirepass", "secret"]`.
    pub(crate) async fn start_on(port: u16, args: &[&str]) -> Self {
        let dir = TempDir::new().unwrap();
        let args: Vec<String> = args.iter().map(ToString::to_string).collect();
        Self { process: launch(port, &args, &dir).await, port, args, dir }
    }

    /// The server program, without arguments.
    pub(crate) fn program() -> Command {
        Command::new(std::env::var_os("HERDLESS_TEST_REDIS").unwrap_or_else(|| "redis-server".into()))
    }

    /// Kills the server if it still runs, and starts an empty one on the same port.
    pub(crate) async fn restart(&mut self) {
        self.process.kill();
        self.process = launch(self.port, &self.args, &self.dir).await;
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Runs one command, which must succeed.
    pub(crate) async fn run(&self, words: &[&str]) -> Value {
        let reply = Self::ask(self.port, words).await.unwrap();
        assert!(reply.get("error").is_none(), "{words:?}: {reply}");
        reply
    }

    /// Runs one command on whatever listens on `port`. An error reply is `{"error": text}`.
    pub(crate) async fn ask(port: u16, words: &[&str]) -> io::Result<Value> {
        let mut stream = BufReader::new(TcpStream::connect(("127.0.0.1", port)).await?);
        let mut command = vec![format!("*{}\r\n", words.len())];
        command.extend(words.iter().map(|word| format!("${}\r\n{word}\r\n", word.len())));
        stream.write_all(command.concat().as_bytes()).await?;
        patiently("a reply from Redis", read_reply(&mut stream)).await
    }

    /// One number of `INFO`, such as `evicted_keys`.
    pub(crate) async fn info(&self, field: &str) -> u64 {
        let info = self.run(&["INFO"]).await;
        let value =
            info.as_str().unwrap().lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.unwrap().parse().unwrap()
    }

    /// How often a command has run, in scripts too.
    pub(crate) async fn calls(&self, command: &str) -> u64 {
        let info = self.run(&["INFO", "commandstats"]).await;
        let line = info.as_str().unwrap().split_once(&format!("cmdstat_{command}:calls="));
        line.map_or(0, |(_, rest)| rest.split(',').next().unwrap().parse().unwrap())
    }

    /// The keys that match a glob pattern.
    pub(crate) async fn keys(&self, pattern: &str) -> Vec<String> {
        serde_json::from_value(self.run(&["KEYS", pattern]).await).unwrap()
    }
}

async fn launch(port: u16, args: &[String], dir: &TempDir) -> Process {
    let process = Process::spawn(
        Redis::program()
            .args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""])
            .args(args)
            .current_dir(dir),
    );
    until("Redis accepts connections", async || {
        assert!(process.is_running(), "Redis did not start");
        !process.logs("Ready to accept connections").is_empty()
    })
    .await;
    process
}

async fn read_reply(stream: &mut BufReader<TcpStream>) -> io::Result<Value> {
    let mut line = String::new();
    stream.read_line(&mut line).await?;
    let (kind, rest) = line.trim_end().split_at_checked(1).ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok(match (kind, rest.parse::<usize>()) {
        ("+", _) => json!(rest),
        ("-", _) => json!({ "error": rest }),
        (":", _) => json!(rest.parse::<i64>().unwrap()),
        ("$", Ok(length)) => {
            let mut bytes = vec![0; length + 2];
            stream.read_exact(&mut bytes).await?;
            json!(String::from_utf8_lossy(&bytes[..length]))
        }
        ("*", Ok(length)) => {
            let mut items = vec![];
            for _ in 0..length {
                items.push(Box::pin(read_reply(stream)).await?);
            }
            Value::Array(items)
        }
        _ => Value::Null,
    })
}
