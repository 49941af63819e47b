//! The messages that instances publish about a log.

use std::fmt;
use std::time::Duration;

use crate::purge::marker::Marker;
use crate::purge::mirror::Page;

/// An instance, as its lease names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Leaseholder {
    pub(super) id: u64,
    /// How long it goes on serving after it last read the log. Zero if it neither waits for other
    /// instances nor is to be waited for.
    pub(super) lease: Duration,
}

impl Leaseholder {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (id, lease) = text.split_once('/')?;
        Some(Self {
            id: u64::from_str_radix(id, 16).ok()?,
            lease: Duration::from_micros(lease.parse().ok()?),
        })
    }
}

impl fmt::Display for Leaseholder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}/{}", self.id, self.lease.as_micros())
    }
}

pub(super) enum Notice {
    /// `writer` has appended a page to a log that ended at `after`.
    Appended {
        writer: Leaseholder,
        after: u64,
        page: Page,
    },
    /// The acknowledgement that `holder` has applied the log up to `position`.
    Applied {
        holder: Leaseholder,
        position: u64,
    },
    Left(Leaseholder),
}

impl Notice {
    pub(super) fn applied(holder: Leaseholder, position: u64) -> String {
        format!("applied {holder} {position}")
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut words = text.split_ascii_whitespace();
        let (kind, holder) = (words.next()?, Leaseholder::parse(words.next()?)?);
        let mut number = || words.next()?.parse().ok();
        match kind {
            "appended" => {
                let (log_start, after, end) = (number()?, number()?, number()?);
                let mut markers = Vec::new();
                while let Some(member) = words.next() {
                    markers.push(parse_member(member, words.next()?.parse().ok()?)?);
                }
                Some(Self::Appended {
                    writer: holder,
                    after,
                    page: Page { markers, end, trimmed_up_to: 0, log_start, time: end },
                })
            }
            "applied" => Some(Self::Applied { holder, position: number()? }),
            "left" => Some(Self::Left(holder)),
            _ => None,
        }
    }
}

/// Reads a member of the log. One that was appended again after a loss keeps its first position.
pub(super) fn parse_member(member: &str, score: u64) -> Option<(Marker, u64)> {
    match member.split_once('@') {
        Some((marker, first)) => Some((Marker::parse(marker)?, first.parse().ok()?)),
        None => Some((Marker::parse(member)?, score)),
    }
}
