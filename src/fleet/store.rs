//! Records in Redis: where each lives, and how it is read. They are written under a lock, in `locks`.

mod upload;

use std::sync::{Arc, Once};
use std::time::Duration;

use bytes::Bytes;

pub(super) use self::upload::Upload;
use super::clock::Clock;
use super::log::Log;
use super::namespace::{Address, Namespace};
use crate::clock::Moment;
use crate::fleet::redis::{Commands, Connection, Link, RedisError, Script, Value, args};
use crate::policy::record::entry::Record;
use crate::policy::record::format::{self, ID_END};
use crate::purge::mirror::PurgeStatus;

/// How long a record waits for others to make room for it, before its fill goes on without Redis.
pub(super) const LONGEST_QUEUE: Duration = Duration::from_secs(5);
/// The least that Redis's `proto-max-bulk-len` can be set to.
const ALWAYS_FITS: usize = 1 << 20;

static FITS: Script = Script::new(include_str!("store/fits.lua"));
static READ: Script = Script::new(include_str!("store/read.lua"));

pub(crate) struct Store {
    link: Arc<Link>,
    clock: Arc<Clock>,
    names: Namespace,
    purges: Arc<Log>,
    too_large_warning: Once,
}

/// What Redis holds at an address.
#[derive(Default)]
pub(crate) struct Stored {
    /// Tells this copy from any other that is stored at the address. Empty if there is none.
    pub(crate) id: Bytes,
    /// `None` also for a value that does not decode, or that is older than the purge log.
    pub(crate) record: Option<Record>,
}

impl Store {
    pub(super) fn new(link: &Arc<Link>, clock: &Arc<Clock>, names: &Namespace, purges: &Arc<Log>) -> Self {
        Self {
            link: link.clone(),
            clock: clock.clone(),
            names: names.clone(),
            purges: purges.clone(),
            too_large_warning: Once::new(),
        }
    }

    /// `variant` is the whole key, if it is narrower than `base`.
    pub(crate) fn address(&self, base: &[u8], variant: Option<&[u8]>) -> Address {
        let (base, variant) = (blake3::hash(base), variant.map(blake3::hash));
        let mut hex = const_hex::Buffer::<{ blake3::OUT_LEN }>::new();
        let mut name = [&*self.names.prefix, ":{", hex.format(base.as_bytes()), "}"].concat();
        if let Some(variant) = variant {
            name.extend([":", hex.format(variant.as_bytes())]);
        }
        Address { name, digest: variant.unwrap_or(base) }
    }

    pub(crate) async fn get(&self, address: &Address) -> Result<Stored, RedisError> {
        let connection = self.link.first_connection().await?;
        let commands = connection.reserve(Connection::SMALL, LONGEST_QUEUE).await?;
        let [start, length] =
            commands.eval(&READ, &[&address.name], args![Connection::SMALL]).await?.into_tuple();
        drop(commands);
        self.finish_reading(&connection, address, start, length.number()).await
    }

    /// Reads with no script. `None` if there is no value, or one that is not small.
    pub(super) async fn get_if_small(&self, address: &Address) -> Result<Option<Stored>, RedisError> {
        let connection = self.link.first_connection().await?;
        let commands = connection.reserve(Connection::SMALL, LONGEST_QUEUE).await?;
        let value = match commands.get_start(&address.name, Connection::SMALL).await {
            Err(RedisError::WrongType) => return Ok(None),
            value => value?,
        };
        Ok((1..Connection::SMALL).contains(&value.bytes().len()).then(|| self.decode(value.bytes(), address)))
    }

    /// Decodes a value of which `start` has been read. A large one is read again whole, once there is room for it.
    pub(super) async fn finish_reading(
        &self,
        connection: &Connection,
        address: &Address,
        start: Value,
        length: u64,
    ) -> Result<Stored, RedisError> {
        let length = usize::try_from(length).unwrap_or(usize::MAX);
        if length <= start.bytes().len() {
            return Ok(self.decode(start.bytes(), address));
        }
        let id = Bytes::copy_from_slice(start.bytes().get(..ID_END).unwrap_or_default());
        let is_purged = format::decode_metadata(start.bytes(), self.clock.offset(), Moment::now())
            .is_some_and(|(metadata, _)| metadata.purge_status(self.purges.mirror()) == PurgeStatus::Purged);
        drop(start);
        if is_purged {
            return Ok(Stored { id, record: None });
        }
        let commands = connection.reserve(length, LONGEST_QUEUE).await?;
        let stored = self.decode(Box::pin(commands.get_start(&address.name, length)).await?.bytes(), address);
        // If a longer copy has taken its place meanwhile, the old id makes the caller's lock read that.
        Ok(if stored.record.is_some() { stored } else { Stored { id, record: None } })
    }

    fn decode(&self, value: &[u8], address: &Address) -> Stored {
        let value = Bytes::copy_from_slice(value);
        let record = format::decode(&value, &address.digest, self.clock.offset(), Moment::now());
        // A record from before the log began may have been purged by a marker that nobody remembers.
        let record =
            record.filter(|record| record.metadata().stamp.position >= self.purges.mirror().log_start());
        Stored { id: value.slice(..value.len().min(ID_END)), record }
    }

    /// The value to send for an upload, unless it is longer than Redis accepts.
    pub(super) async fn encode(
        &self,
        upload: &Upload<'_>,
        commands: &Commands<'_>,
    ) -> Result<Bytes, RedisError> {
        let (value, key) = (upload.encode(self.clock.offset()), upload.address.name.as_str());
        let bytes = value.len();
        if bytes > ALWAYS_FITS && Box::pin(commands.eval(&FITS, &[key], args![bytes])).await?.number() == 0 {
            self.too_large_warning.call_once(|| {
                tracing::warn!(
                    bytes,
                    "an entry is over Redis's proto-max-bulk-len, so each instance fetches it for itself"
                );
            });
            return Err(RedisError::TooLarge);
        }
        Ok(value)
    }
}
