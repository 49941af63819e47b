//! Runs the commands of a simulation on the simulated store and on a real Redis, and compares the two.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::Duration;

use bytes::Bytes;
use tempfile::TempDir;

use super::lua::execute;
use super::protocol::{Command, Executed, Resp, integer};
use super::store::Store;

const VIRTUAL_TIME: &str = include_str!("virtual_time.lua");
const PATIENCE: Duration = Duration::from_secs(20);

/// Returns all that a key holds. A score is given as a number, since servers differ in how they write it.
const DUMP: &str = "-- Dumps a key.
local lines = redis.pcall('ZRANGE', KEYS[1], 0, -1, 'WITHSCORES')
for i = 2, #lines, 2 do lines[i] = tonumber(lines[i]) end
return { redis.call('PTTL', KEYS[1]), lines.err and redis.call('GET', KEYS[1]) or lines }";

pub(crate) struct RealRedis {
    process: Child,
    commands: Socket,
    messages: Socket,
    _directory: TempDir,
}

impl RealRedis {
    pub(crate) fn start() -> Self {
        let directory = TempDir::new().unwrap();
        let program = std::env::var_os("HERDLESS_TEST_REDIS").unwrap_or_else(|| "redis-server".into());
        let process = std::process::Command::new(program)
            .args(["--port", "0", "--save", "", "--unixsocket", "socket"])
            .current_dir(&directory)
            .stdout(Stdio::null())
            .spawn()
            .expect("this test needs redis-server");
        let [commands, mut messages] = [(); 2].map(|()| Socket::open(&directory.path().join("socket")));
        messages.call(&[b"PSUBSCRIBE", b"*"]);
        Self { process, commands, messages, _directory: directory }
    }

    /// Panics unless both give the same replies, publish the same messages and end with the same data.
    pub(crate) fn compare(&mut self, journal: &[Executed]) {
        self.commands.call(&[b"FLUSHALL"]);
        let mut store = Store::default();
        for executed in journal {
            self.compare_one(&mut store, executed);
        }
        let Resp::Array(mut keys) = self.commands.call(&[b"KEYS", b"*:*"]) else { panic!("KEYS has failed") };
        keys.extend(store.keys.keys().cloned().map(Resp::Bulk));
        for key in keys {
            let Resp::Bulk(key) = key else { panic!("{key:?} is no key") };
            let command = Command::Eval {
                source: DUMP,
                digest: "".into(),
                is_by_digest: false,
                keys: vec![key],
                args: Vec::new(),
            };
            self.compare_one(&mut store, &Executed { at: journal.last().unwrap().at, command });
        }
    }

    fn compare_one(&mut self, store: &mut Store, Executed { at, command }: &Executed) {
        store.set_clock(*at);
        let (simulated, real) = match command {
            Command::Eval { source, keys, args, .. } => {
                (execute(store, command), self.eval(source, keys, args, *at))
            }
            Command::Plain(words) => {
                // An empty script lets the keys age.
                self.eval("", &[], &[], *at);
                (execute(store, command), self.run(words))
            }
        };
        // A script that returns what PUBLISH does counts this test's subscriber.
        let counts_subscriber =
            !store.published.is_empty() && simulated == Resp::Integer(0) && real == Resp::Integer(1);
        assert!(
            simulated == real || counts_subscriber,
            "{command:?}\nsimulated: {simulated:?}\nreal: {real:?}"
        );
        for (channel, content) in store.published.drain(..) {
            let message = ["pmessage".into(), "*".into(), channel, content].map(Resp::Bulk);
            assert_eq!(Resp::Array(message.into()), self.messages.read(), "{command:?}");
        }
    }

    fn eval(&mut self, source: &str, keys: &[Bytes], args: &[Bytes], at: Duration) -> Resp {
        let source = [VIRTUAL_TIME, &source.replacen("#!lua", "--", 1)].concat();
        let (count, time) = (keys.len().to_string(), at.as_micros().to_string());
        let mut words = vec![b"EVAL", source.as_bytes(), count.as_bytes()];
        words.extend(keys.iter().chain(args).map(|word| &word[..]).chain([time.as_bytes()]));
        self.commands.call(&words)
    }

    fn run(&mut self, words: &[Bytes]) -> Resp {
        let mut reply = self.commands.call(&words.iter().map(|word| &word[..]).collect::<Vec<_>>());
        // SCAN returns its keys in no particular order.
        if let Resp::Array(parts) = &mut reply
            && let [_, Resp::Array(keys)] = &mut parts[..]
        {
            keys.sort();
        }
        reply
    }
}

impl Drop for RealRedis {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

struct Socket(BufReader<UnixStream>);

impl Socket {
    fn open(path: &Path) -> Self {
        let began = std::time::Instant::now();
        loop {
            if let Ok(stream) = UnixStream::connect(path) {
                stream.set_read_timeout(Some(PATIENCE)).unwrap();
                return Self(BufReader::new(stream));
            }
            assert!(began.elapsed() < PATIENCE, "Redis did not start");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    fn call(&mut self, words: &[&[u8]]) -> Resp {
        let mut command = format!("*{}\r\n", words.len()).into_bytes();
        for word in words {
            command.extend_from_slice(&[format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
        }
        self.0.get_mut().write_all(&command).unwrap();
        self.read()
    }

    fn read(&mut self) -> Resp {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        match line.trim_end().split_at(1) {
            ("+", text) => Resp::Status(text.into()),
            ("-", text) => Resp::Error(text.into()),
            (":", number) => Resp::Integer(integer(number.as_bytes())),
            (_, "-1") => Resp::Nil,
            ("$", length) => {
                let mut bytes = vec![0; length.parse::<usize>().unwrap() + 2];
                self.0.read_exact(&mut bytes).unwrap();
                Resp::Bulk(Bytes::copy_from_slice(&bytes[..bytes.len() - 2]))
            }
            (_, length) => Resp::Array((0..length.parse::<usize>().unwrap()).map(|_| self.read()).collect()),
        }
    }
}
