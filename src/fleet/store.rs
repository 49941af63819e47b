//! Records in Redis: where each lives, and how it is read. They are written under a lock, in `locks`.

use std::sync::Arc;

use bytes::Bytes;

use super::clock::Clock;
use super::log::Log;
use super::namespace::Namespace;
use crate::clock::Moment;
use crate::policy::entry::Record;
use crate::policy::format::{self, ID_END};
use crate::redis::{Link, RedisError};

pub(crate) struct Store {
    link: Arc<Link>,
    clock: Arc<Clock>,
    names: Namespace,
    purges: Arc<Log>,
}

/// Where a key's record lives. A variant shares its base key's hash tag, so one script can write both.
#[derive(Clone)]
pub(crate) struct Address {
    pub(crate) name: String,
    pub(crate) digest: blake3::Hash,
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
        Self { link: link.clone(), clock: clock.clone(), names: names.clone(), purges: purges.clone() }
    }

    /// `variant` is the whole key, if it is narrower than `base`.
    pub(crate) fn address(&self, base: &[u8], variant: Option<&[u8]>) -> Address {
        let (base, variant) = (blake3::hash(base), variant.map(blake3::hash));
        let mut name = [&self.names.prefix, ":{", &base.to_hex(), "}"].concat();
        if let Some(variant) = variant {
            name.extend([":", &variant.to_hex()]);
        }
        Address { name, digest: variant.unwrap_or(base) }
    }

    pub(crate) async fn get(&self, address: &Address) -> Result<Stored, RedisError> {
        match self.link.first_connection().await?.get(&address.name).await {
            Ok(value) => Ok(self.decode(value.bytes(), address)),
            Err(RedisError::WrongType) => Ok(Stored::default()),
            Err(error) => Err(error),
        }
    }

    pub(super) fn decode(&self, value: &[u8], address: &Address) -> Stored {
        let value = Bytes::copy_from_slice(value);
        let record = format::decode(&value, &address.digest, self.clock.offset(), Moment::now());
        // A record from before the log began may have been purged by a marker that nobody remembers.
        let record = record.filter(|record| record.metadata().stamp.position >= self.purges.mirror().birth());
        Stored { id: value.slice(..value.len().min(ID_END)), record }
    }

    pub(super) fn encode(&self, record: &Record, address: &Address) -> Bytes {
        format::encode(record, &address.digest, rand::random(), self.clock.offset()).into()
    }
}
