//! A record on its way to Redis, which leaves out a large body that Redis holds already.
//!
//! To readers, a stored copy's id is 16 opaque bytes. For a large entry, it is made of a hash of the
//! body, the offset of the body in the value, and random bytes. So the id of the copy that is being
//! replaced tells any instance whether its body can stay, and where that is.

use std::ops::Range;

use bytes::Bytes;

use crate::fleet::namespace::Address;
use crate::fleet::redis::Connection;
use crate::policy::record::entry::{Entry, Record};
use crate::policy::record::format::{self, ID_END, ID_START};
use crate::policy::rules::NEVER;
use crate::tasks::offload;

/// Where the parts of a large entry's id are, in its value.
const BODY_HASH: Range<usize> = ID_START..ID_START + 8;
const BODY_START: Range<usize> = BODY_HASH.end..BODY_HASH.end + 3;

pub(in crate::fleet) struct Upload<'a> {
    pub(in crate::fleet) address: &'a Address,
    record: &'a Record,
    /// `None` unless the record is an entry with a large body.
    body_hash: Option<[u8; 8]>,
    /// Where the same body starts in the copy that Redis holds. Only the head is sent then.
    pub(in crate::fleet) kept_from: Option<usize>,
}

impl<'a> Upload<'a> {
    /// `replaced` is the id of the copy at `address`, or empty if that is not known.
    pub(in crate::fleet) async fn new(address: &'a Address, record: &'a Record, replaced: &[u8]) -> Self {
        let body_hash = match record {
            Record::Entry(entry) if entry.body.len() > Connection::SMALL => {
                let entry = entry.clone();
                Box::pin(offload(entry.body.len(), move || hash_body(&entry))).await
            }
            _ => None,
        };
        let is_unchanged =
            replaced.len() == ID_END && body_hash.is_some_and(|hash| replaced[BODY_HASH] == hash);
        let body_start = || replaced[BODY_START].iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte));
        Self { address, record, body_hash, kept_from: is_unchanged.then(body_start) }
    }

    /// About how many bytes [`Self::encode`] will make.
    pub(in crate::fleet) fn size(&self) -> usize {
        match self.record {
            Record::Entry(entry) if self.kept_from.is_some() => entry.headers.weight(),
            record => record.weight(),
        }
    }

    /// Zero if the record never expires.
    pub(in crate::fleet) fn ttl_milliseconds(&self) -> u128 {
        if self.record.ttl() == NEVER { 0 } else { self.record.ttl().as_millis().max(1) }
    }

    /// `offset` is Redis's clock less ours, in microseconds.
    pub(super) fn encode(&self, offset: i64) -> Bytes {
        let (record, digest, id) = (self.record, &self.address.digest, rand::random());
        let Some(body_hash) = self.body_hash else {
            return format::encode(record, digest, id, offset).into();
        };
        let head = format::encode_head(record, digest, id, offset);
        let body_start = u32::try_from(head.len()).map(u32::to_be_bytes);
        let mut value =
            if self.kept_from.is_some() { head } else { format::encode(record, digest, id, offset) };
        if let Ok([0, body_start @ ..]) = body_start
            && value.len() >= ID_END
        {
            value[BODY_HASH].copy_from_slice(&body_hash);
            value[BODY_START].copy_from_slice(&body_start);
        }
        value.into()
    }
}

/// The compressed forms are kept along with the body, so whether the entry may have any is hashed too.
fn hash_body(entry: &Entry) -> [u8; 8] {
    let (mut hasher, mut hash) = (blake3::Hasher::new(), [0; 8]);
    hasher.update(&entry.body).update(&[entry.compressed.is_some().into()]);
    hasher.finalize_xof().fill(&mut hash);
    hash
}
