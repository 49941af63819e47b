//! The data of a simulated Redis, and the commands that herdless uses. Any other command is a panic.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use super::protocol::{Resp, integer};
use super::sorted_set::{SortedSet, span};
use crate::clock::micros;

#[derive(Clone, Default)]
pub(super) struct Store {
    pub(super) keys: BTreeMap<Bytes, Held>,
    /// Microseconds since 1970.
    time: i64,
    pub(super) run_id: u32,
    /// The channel and content of each message that has yet to be sent to its subscribers.
    pub(super) published: Vec<(Bytes, Bytes)>,
}

#[derive(Clone)]
pub(super) struct Held {
    data: Data,
    /// Milliseconds since 1970.
    expiry: Option<i64>,
}

#[derive(Clone)]
enum Data {
    Text(Bytes),
    Sorted(SortedSet),
}

struct WrongType;

impl Store {
    pub(super) fn set_clock(&mut self, since_1970: Duration) {
        self.time = micros(since_1970);
        let now = self.time / 1000;
        self.keys.retain(|_, held| held.expiry.is_none_or(|expiry| expiry >= now));
    }

    pub(super) fn run(&mut self, words: &[Bytes]) -> Resp {
        let words: Vec<&[u8]> = words.iter().map(|word| &word[..]).collect();
        let reply = if words[0][0] == b'Z' { self.on_sorted_set(&words) } else { self.on_other(&words) };
        reply.unwrap_or_else(|WrongType| {
            Resp::Error("WRONGTYPE Operation against a key holding the wrong kind of value".into())
        })
    }

    fn on_other(&mut self, words: &[&[u8]]) -> Result<Resp, WrongType> {
        let (copy, now) = (Bytes::copy_from_slice, self.time / 1000);
        Ok(match *words {
            [b"TIME"] => Resp::Array([self.time / 1_000_000, self.time % 1_000_000].map(Resp::digits).into()),
            [b"PUBLISH", channel, content] => {
                self.published.push((copy(channel), copy(content)));
                Resp::Integer(0)
            }
            [b"GET", key] => self.text(key)?.map_or(Resp::Nil, Resp::Bulk),
            [b"STRLEN", key] => Resp::count(self.text(key)?.unwrap_or_default().len()),
            [b"GETRANGE", key, start, stop] => {
                let text = self.text(key)?.unwrap_or_default();
                Resp::Bulk(text.slice(span(start, stop, text.len())))
            }
            [b"SET", key, value, ref options @ ..] => self.set(key, value, options)?,
            [b"SETRANGE", key, offset, patch] => {
                let mut text = self.text(key)?.unwrap_or_default().to_vec();
                let start = usize::try_from(integer(offset)).unwrap();
                let length = text.len().max(start + patch.len());
                text.resize(length, 0);
                text[start..start + patch.len()].copy_from_slice(patch);
                self.keys.insert(copy(key), Held { data: Data::Text(text.into()), expiry: self.expiry(key) });
                Resp::count(length)
            }
            [b"DEL" | b"UNLINK", ref keys @ ..] => {
                Resp::count(keys.iter().filter_map(|key| self.keys.remove(*key)).count())
            }
            [b"PTTL", key] if !self.keys.contains_key(key) => Resp::Integer(-2),
            [b"PTTL", key] => Resp::Integer(self.expiry(key).map_or(-1, |expiry| expiry - now)),
            [b"PEXPIRE", key, ttl] => {
                let held = self.keys.get_mut(key);
                Resp::Integer(held.map(|held| held.expiry = Some(now + integer(ttl))).is_some().into())
            }
            // A simulation has so few keys that one step returns them all.
            [b"SCAN", b"0", b"MATCH", [prefix @ .., b'*'], b"COUNT", _] => {
                let keys = self.keys.keys().filter(|key| key.starts_with(prefix)).cloned().map(Resp::Bulk);
                Resp::Array(vec![Resp::digits(0), Resp::Array(keys.collect())])
            }
            [b"OBJECT", b"IDLETIME", _] => Resp::Integer(0),
            [b"INFO", b"server"] => Resp::Bulk(format!("run_id:{:x}", self.run_id).into()),
            [b"PING"] => Resp::Status("PONG".into()),
            [b"INFO", b"cluster"] => Resp::Bulk("# Cluster\r\ncluster_enabled:0\r\n".into()),
            _ => unknown(words),
        })
    }

    fn text(&self, key: &[u8]) -> Result<Option<Bytes>, WrongType> {
        match self.keys.get(key).map(|held| &held.data) {
            Some(Data::Text(text)) => Ok(Some(text.clone())),
            Some(Data::Sorted(_)) => Err(WrongType),
            None => Ok(None),
        }
    }

    fn expiry(&self, key: &[u8]) -> Option<i64> {
        self.keys.get(key)?.expiry
    }

    fn set(&mut self, key: &[u8], value: &[u8], mut options: &[&[u8]]) -> Result<Resp, WrongType> {
        let (mut is_refused, mut old, mut expiry) = (false, None, None);
        loop {
            match options {
                [] => break,
                [b"NX", rest @ ..] => (is_refused, options) = (self.keys.contains_key(key), rest),
                [b"GET", rest @ ..] => (old, options) = (Some(self.text(key)?), rest),
                [b"KEEPTTL", rest @ ..] => (expiry, options) = (self.expiry(key), rest),
                [b"PX", ttl, rest @ ..] => (expiry, options) = (Some(self.time / 1000 + integer(ttl)), rest),
                _ => unknown(options),
            }
        }
        if !is_refused {
            let data = Data::Text(Bytes::copy_from_slice(value));
            self.keys.insert(Bytes::copy_from_slice(key), Held { data, expiry });
        }
        Ok(match old {
            Some(old) => old.map_or(Resp::Nil, Resp::Bulk),
            None if is_refused => Resp::Nil,
            None => Resp::ok(),
        })
    }

    fn on_sorted_set(&mut self, words: &[&[u8]]) -> Result<Resp, WrongType> {
        let empty = Held { data: Data::Sorted(SortedSet::default()), expiry: None };
        let Data::Sorted(set) = &mut self.keys.entry(Bytes::copy_from_slice(words[1])).or_insert(empty).data
        else {
            return Err(WrongType);
        };
        let reply = match *words {
            [b"ZADD", _, ref pairs @ ..] => Resp::count(
                pairs
                    .chunks(2)
                    .filter(|pair| set.add(integer(pair[0]), &Bytes::copy_from_slice(pair[1])))
                    .count(),
            ),
            [b"ZCARD", _] => Resp::count(set.0.len()),
            [b"ZSCORE", _, member] => set.score(member),
            [b"ZMSCORE", _, ref members @ ..] => {
                Resp::Array(members.iter().map(|member| set.score(member)).collect())
            }
            [b"ZRANGE", _, start, stop, ref options @ ..] => set.range(start, stop, options),
            [b"ZREMRANGEBYRANK", _, start, stop] => {
                Resp::count(set.0.drain(span(start, stop, set.0.len())).count())
            }
            _ => unknown(words),
        };
        if set.0.is_empty() {
            self.keys.remove(words[1]);
        }
        Ok(reply)
    }
}

fn unknown(words: &[&[u8]]) -> ! {
    panic!("the simulated Redis has no {}", words.join(&b' ').escape_ascii())
}
