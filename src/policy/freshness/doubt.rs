//! Limited trust: when a change may not be visible yet, or its purge might not be heard, an entry is
//! fresh for seconds, whatever its `refresh` is. It can still be served stale, as any other can.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::clock::Moment;
use crate::purge::mirror::Recent;

/// How long a write whose outcome is unknown is taken to be able to commit.
const UNKNOWN_FOR: Duration = Duration::from_secs(30);
const FRESH_WHILE_UNKNOWN: Duration = Duration::from_secs(1);
const FRESH_WHILE_DEAF: Duration = Duration::from_secs(30);

/// Why an entry is not trusted for all of its `refresh`. Redis stores these by number, so add new ones last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Doubt {
    /// It was fetched within `settle` of a purge, so the origin may not have shown the change yet.
    Settle,
    /// It was fetched while a write that would purge it may still have been going to commit.
    UnknownOutcome,
    /// This instance cannot hear purges.
    UnheardPurges,
}

impl Doubt {
    pub(crate) const ALL: [Self; 3] = [Self::Settle, Self::UnknownOutcome, Self::UnheardPurges];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Settle => "settle",
            Self::UnknownOutcome => "unknown-outcome",
            Self::UnheardPurges => "unheard-purges",
        }
    }

    /// For the operator.
    pub(crate) fn meaning(self) -> &'static str {
        match self {
            Self::Settle => "it was fetched within settle of a purge, when the origin may still have lagged",
            Self::UnknownOutcome => {
                "a write that purges it got a 202, a 5xx or no response, and may yet commit"
            }
            Self::UnheardPurges => {
                "this instance cannot hear the purges of Redis, of another instance or of PostgreSQL"
            }
        }
    }
}

/// An entry is not fresh from `until` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TrustLimit {
    pub(crate) until: Moment,
    pub(crate) doubt: Doubt,
    /// The response had changed, and has its limit only because it had been purged more than once.
    pub(crate) has_changed: bool,
}

impl TrustLimit {
    /// The limit on a response that was requested at `began` and is stored `now`, after these markers.
    pub(crate) fn of_fetch(recent: Recent, settle: Duration, began: Moment, now: Moment) -> Option<Self> {
        let settled = recent.purge.map(|at| at + settle).filter(|&at| began < at && !settle.is_zero());
        if recent.unknown_outcome.is_some_and(|at| began < at + UNKNOWN_FOR) {
            let until = now + FRESH_WHILE_UNKNOWN;
            Some(Self {
                until: settled.map_or(until, |at| at.min(until)),
                doubt: Doubt::UnknownOutcome,
                has_changed: false,
            })
        } else {
            settled.map(|until| Self { until, doubt: Doubt::Settle, has_changed: false })
        }
    }

    /// The limit on an entry while purges cannot be heard. No purge from before `deaf_since` was missed,
    /// so an older entry's time counts from then, and a short outage turns nothing stale.
    pub(crate) fn of_deafness(deaf_since: Moment, stored: Moment) -> Self {
        Self {
            until: deaf_since.max(stored) + FRESH_WHILE_DEAF,
            doubt: Doubt::UnheardPurges,
            has_changed: false,
        }
    }

    /// What is left of this limit for a response that differs from the entry before it, which had the
    /// limit `earlier`. After one purge, the difference is taken for that purge's change, so the origin has caught up.
    pub(crate) fn after_change(self, earlier: Option<Self>, is_one_purge: bool) -> Option<Self> {
        // If the earlier entry was itself still waiting for a change, the difference may be that one.
        if self.doubt != Doubt::Settle || earlier.is_some_and(|earlier| !earlier.has_changed) {
            return Some(self);
        }
        (!is_one_purge).then_some(Self { has_changed: true, ..self })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: i64) -> Moment {
        Moment(millis * 1000)
    }

    /// For a fetch that begins then and takes 100 ms.
    fn limit(recent: Recent, settle: u64, began: i64) -> Option<(Moment, Doubt)> {
        let limit = TrustLimit::of_fetch(recent, Duration::from_secs(settle), at(began), at(began + 100))?;
        Some((limit.until, limit.doubt))
    }

    #[test]
    fn a_fetch_that_begins_within_settle_of_a_purge_is_fresh_until_that_has_passed() {
        let recent = Recent { purge: Some(at(1000)), unknown_outcome: None };

        assert_eq!(limit(recent, 2, 1000), Some((at(3000), Doubt::Settle)));
        assert_eq!(limit(recent, 2, 2999), Some((at(3000), Doubt::Settle)));
        assert_eq!(limit(recent, 2, 3000), None);
        assert_eq!(limit(recent, 0, 999), None);
    }

    #[test]
    fn for_30_seconds_after_an_unknown_outcome_each_fetch_is_fresh_for_one() {
        let recent = Recent { purge: Some(at(0)), unknown_outcome: Some(at(0)) };

        assert_eq!(limit(recent, 0, 0), Some((at(1100), Doubt::UnknownOutcome)));
        assert_eq!(limit(recent, 2, 1500), Some((at(2000), Doubt::UnknownOutcome)));
        assert_eq!(limit(recent, 2, 29_999), Some((at(31_099), Doubt::UnknownOutcome)));
        assert_eq!(limit(recent, 2, 30_000), None);
    }

    #[test]
    fn a_change_lifts_settle_after_one_purge_unless_an_earlier_change_has_yet_to_show() {
        let waiting = TrustLimit { until: at(2000), doubt: Doubt::Settle, has_changed: false };
        let (changed, unknown) = (
            TrustLimit { has_changed: true, ..waiting },
            TrustLimit { doubt: Doubt::UnknownOutcome, ..waiting },
        );

        assert_eq!(waiting.after_change(None, true), None);
        assert_eq!(waiting.after_change(None, false), Some(changed));
        assert_eq!(waiting.after_change(Some(changed), true), None);
        assert_eq!(waiting.after_change(Some(waiting), true), Some(waiting));
        assert_eq!(unknown.after_change(None, true), Some(unknown));
    }

    #[test]
    fn deafness_leaves_30_seconds_from_its_start_or_from_a_later_fetch() {
        assert_eq!(TrustLimit::of_deafness(at(5000), at(0)).until, at(35_000));
        assert_eq!(TrustLimit::of_deafness(at(5000), at(9000)).until, at(39_000));
    }
}
