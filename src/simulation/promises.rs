//! The manual's promises, as checks of a history. Each exception is one that the manual states.

use std::ops::Range;
use std::time::Duration;

use super::faults::{Extent, Kind};
use super::history::{Change, Fetch, History, Injected, Purge, Read, Time};
use super::plan::{LEASE, Plan, PurgeLog};

/// The step of the simulated clock.
const TICK: Duration = Duration::from_millis(1);
/// How many calls it takes to read the log on a new connection.
const CALLS_TO_READ: usize = 3;
/// How many replies an instance may need from the log to catch up, after it has had none for a lease.
const CALLS_TO_CATCH_UP: usize = 5;
/// How long after a fault's end its instance may still be without Redis.
const RECONNECTION: Duration = Duration::from_millis(2500);
/// How long others wait for a lock whose holder they do not hear from.
const LOCK: Duration = Duration::from_secs(3);
/// The soonest that a missing instance is given up for lost.
const LOST_AFTER: Duration = Duration::from_secs(5);
/// How far an instance may be wrong about an entry's age.
const CLOCK_ERROR: Duration = Duration::from_millis(60);
/// How long an entry is fresh after a write whose outcome is unknown, and while purges cannot be heard.
const FRESH_WHILE_UNKNOWN: Duration = Duration::from_secs(1);
const FRESH_WHILE_UNHEARD: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub(super) enum Broken {
    #[error("a read after a purge got old content\n{0:?}\n{1:?}")]
    OldRead(Read, Purge),
    #[error("old content was trusted for too long\n{0:?}\n{1:?}")]
    WrongForLong(Read, Purge),
    #[error("a row was fetched again for no reason\n{0:?}\n{1:?}")]
    SecondFetch(Fetch, Fetch),
    #[error("a read failed although the origin works\n{0:?}")]
    FailedRead(Read),
    #[error("the fleet did not recover from its faults")]
    NoRecovery,
    #[error("a task panicked")]
    Panic,
}

pub(super) fn check(plan: &Plan, history: &History) -> Result<(), Box<Broken>> {
    let judge = Judge::new(plan, history);
    let broken = (history.has_panicked.then_some(Broken::Panic))
        .or_else(|| history.reads.iter().find_map(|read| judge.read(read)))
        .or_else(|| (0..plan.rows).find_map(|row| judge.fetches(row)))
        .or_else(|| history.recovered.is_none().then_some(Broken::NoRecovery));
    broken.map_or(Ok(()), |broken| Err(broken.into()))
}

struct Judge<'a> {
    plan: &'a Plan,
    history: &'a History,
    /// When each process served without a lease, because Redis did not answer it.
    out_of_touch: Vec<(usize, Range<Time>)>,
}

impl<'a> Judge<'a> {
    fn new(plan: &'a Plan, history: &'a History) -> Self {
        let mut out_of_touch = Vec::new();
        for start in &history.starts {
            let process = start.process;
            let own = history.log_reads.iter().filter(|call| call.process == process);
            let replies: Vec<_> = own.map(|call| call.read).chain([Time::MAX]).collect();
            let caught_up = |first: usize| {
                let reply = |index: usize| *replies.get(index).unwrap_or(&Time::MAX);
                // Replies may come in a bunch, while it still serves as it was last allowed to.
                reply(first + CALLS_TO_CATCH_UP - 1)
                    .max(reply(first).saturating_add(LEASE))
                    .saturating_add(TICK)
            };
            if !start.has_redis {
                out_of_touch
                    .push((process, Time::ZERO..caught_up(replies.partition_point(|at| *at < start.at))));
            }
            for (index, pair) in replies.windows(2).enumerate() {
                if let Some(began) = end_of_patience(history, process, pair[0]..pair[1]) {
                    out_of_touch.push((process, began..caught_up(index + 1)));
                }
            }
        }
        Self { plan, history, out_of_touch }
    }

    fn was_out_of_touch(&self, process: usize, during: &Range<Time>) -> bool {
        self.out_of_touch.iter().any(|(other, span)| *other == process && overlap(span, during))
    }
}

/// Once a purge has returned, no instance that can reach Redis serves the old content.
impl Judge<'_> {
    fn read(&self, read: &Read) -> Option<Broken> {
        let Some(served) = read.version else {
            // A paused instance takes its own delay for the origin's.
            let may_time_out = read.ended.saturating_sub(read.began) >= self.plan.timeout()
                || self.plan.latest_commit.is_some() && !self.plan.faults.is_empty();
            return (!may_time_out).then(|| Broken::FailedRead(read.clone()));
        };
        self.history.purges.iter().find_map(|purge| {
            let change = purge.change.filter(|change| change.row == read.row)?;
            if served >= self.history.version(change.row, change.visible) {
                None
            } else if change.is_confirmed && self.plan.lag.is_zero() && self.binds(purge, read) {
                Some(Broken::OldRead(read.clone(), purge.clone()))
            } else {
                self.is_wrong_for_long(read, purge, change)
                    .then(|| Broken::WrongForLong(read.clone(), purge.clone()))
            }
        })
    }

    fn binds(&self, purge: &Purge, read: &Read) -> bool {
        if purge.process == read.process {
            return purge.returned.is_some_and(|returned| returned < read.began);
        }
        let Some(spread) = purge.spread.filter(|spread| *spread < read.began) else { return false };
        if self.was_out_of_touch(read.process, &(read.began..read.ended)) || self.was_unlisted(purge, read) {
            return false;
        }
        let losses = self.history.faults.iter().filter_map(lost_appends);
        match losses.filter(|lost| overlap(lost, &(purge.began..spread))).map(|lost| lost.end).min() {
            Some(loss) if loss < read.ended => {
                self.read_the_log(read.process, &(spread..loss)) || self.was_written_back(purge, read)
            }
            _ => true,
        }
    }

    /// Whether Redis had lost the reader's lease, of which the writer had never heard, and the reader had yet to return.
    fn was_unlisted(&self, purge: &Purge, read: &Read) -> bool {
        let Some(first) = self.history.log_reads.iter().find(|call| call.process == read.process) else {
            return false;
        };
        self.history.faults.iter().any(|injected| {
            let lost = match injected.fault.kind {
                Kind::RestartRedisEmpty | Kind::EvictLeases => injected.began,
                Kind::Failover { lag, .. } => injected.began + lag,
                _ => return false,
            };
            lost < read.began
                && !self.read_the_log(purge.process, &(first.read..lost))
                && !self.read_the_log(read.process, &(lost..read.began))
        })
    }

    fn read_the_log(&self, process: usize, during: &Range<Time>) -> bool {
        let calls = self.history.log_reads.iter().filter(|call| call.process == process);
        calls.filter(|call| during.start < call.sent && call.read < during.end).count() >= CALLS_TO_READ
    }

    /// An instance writes back the purges that Redis has lost, if it lives and its own log still has them.
    fn was_written_back(&self, purge: &Purge, read: &Read) -> bool {
        self.plan.purge_log == PurgeLog::Roomy
            && self.history.survivors.contains(&purge.process)
            && self.history.recovered.is_some_and(|recovered| recovered < read.began)
    }
}

/// If a change may not be visible, or its purge is not heard, old content is fresh for only seconds.
impl Judge<'_> {
    fn is_wrong_for_long(&self, read: &Read, purge: &Purge, change: Change) -> bool {
        let Some(returned) = purge.returned else { return false };
        let end = match purge.spread.filter(|_| self.binds(purge, read)) {
            // Each purge before the change shows starts `settle` anew.
            Some(spread) if change.is_confirmed => spread.max(change.visible) + self.plan.settle,
            Some(spread) => spread.max(change.visible) + FRESH_WHILE_UNKNOWN,
            None => returned.max(change.visible) + FRESH_WHILE_UNHEARD,
        };
        // A stale entry is served while it is refreshed, which only a fault can hold up.
        let is_refreshed = |fetch: &Fetch| {
            fetch.row == read.row && fetch.began > end && fetch.began + fetch.takes + LEASE < read.began
        };
        let may_be_stale = !self.plan.faults.is_empty() || !self.history.fetches.iter().any(is_refreshed);
        let is_allowed = || {
            (read.is_stale && may_be_stale)
                || self.seemed_settled(read)
                || self.waited_for_held_up_fetch(read)
                || self.never_heard_of_writer(purge, read)
                || self.clock_skipped_ahead(purge.began..change.visible)
                || (!change.is_confirmed && self.may_be_trimmed_unread(purge))
        };
        read.began > end + self.leeway() && !is_allowed()
    }

    /// Whether a small log may have dropped a marker before an instance had read it.
    fn may_be_trimmed_unread(&self, purge: &Purge) -> bool {
        let loses_notices = self.history.faults.iter().any(|other| other.fault.kind == Kind::LoseMessages);
        let starts_later = self.history.starts.iter().any(|start| start.at > purge.began);
        self.plan.purge_log != PurgeLog::Roomy && (loses_notices || starts_later)
    }

    /// An instance that reads a purge only after such a jump takes it for older than it is.
    fn clock_skipped_ahead(&self, during: Range<Time>) -> bool {
        let skips = |injected: &Injected| {
            injected.fault.kind == Kind::ClockForward && during.contains(&injected.began)
        };
        self.history.faults.iter().any(skips)
    }

    /// Whether the writer was cut off before the reader could hear of it, and Redis has no note of it either.
    fn never_heard_of_writer(&self, purge: &Purge, read: &Read) -> bool {
        let first_reply = self.history.log_reads.iter().find(|call| call.process == read.process);
        let has_met =
            first_reply.is_some_and(|first| self.read_the_log(purge.process, &(first.read..purge.began)));
        let was_noted = self.read_the_log(purge.process, &(Time::ZERO..purge.began))
            && self.history.faults.iter().all(|injected| lost_appends(injected).is_none());
        purge.process != read.process
            && purge.spread.is_none_or(|spread| spread > read.began)
            && !has_met
            && !was_noted
            && !self.was_out_of_touch(read.process, &(read.began..read.ended))
    }

    /// A read that waits for a fetch gets its response, however long a fault keeps that from Redis.
    fn waited_for_held_up_fetch(&self, read: &Read) -> bool {
        let is_held_up = |fetch: &Fetch| {
            self.history.faults.iter().any(|Injected { fault, process, began }| {
                process.is_none_or(|process| process == fetch.process)
                    && *began < fetch.began + fetch.takes + CLOCK_ERROR
                    && read.began
                        < (*began + fault.length + RECONNECTION).min(fetch.began + fetch.takes + LOCK)
            })
        };
        let gave_it = |fetch: &&Fetch| {
            fetch.row == read.row && Some(self.history.version(fetch.row, fetch.began)) == read.version
        };
        read.ended > read.began + TICK && self.history.fetches.iter().filter(gave_it).any(is_held_up)
    }

    /// The exception to `settle`: the content had changed since an earlier fetch, with one purge between the two.
    fn seemed_settled(&self, read: &Read) -> bool {
        let fetches = || self.history.fetches.iter().filter(|fetch| fetch.row == read.row);
        let version = |fetch: &Fetch| Some(self.history.version(fetch.row, fetch.began));
        let purges_between = |earlier: &Fetch, later: &Fetch| {
            let covering = self.history.purges.iter().filter(|purge| purge.rows.contains(&read.row));
            covering
                .filter(|purge| {
                    earlier.began < purge.began && purge.spread.is_some_and(|at| at < later.began)
                })
                .count()
        };
        !self.plan.lag.is_zero()
            && fetches().filter(|later| version(later) == read.version).any(|later| {
                fetches()
                    .any(|earlier| version(earlier) < read.version && purges_between(earlier, later) <= 1)
            })
    }

    /// A fetch that began before a change showed ends later. Pauses and slow sockets lengthen it,
    /// and a jump of Redis's clock moves every limit.
    fn leeway(&self) -> Duration {
        let faults = self.history.faults.iter().map(|injected| match injected.fault.kind {
            Kind::Pause | Kind::ClockBack | Kind::ClockForward => injected.fault.length,
            Kind::Delay(delay) => delay * 2,
            Kind::Failover { skew, .. } => skew,
            _ => Duration::ZERO,
        });
        Duration::from_millis(self.plan.origin_time) + CLOCK_ERROR + faults.sum::<Duration>()
    }
}

/// The origin gets one call each time an entry needs fetching, and trimming the log costs no entry.
impl Judge<'_> {
    fn fetches(&self, row: usize) -> Option<Broken> {
        let fetches: Vec<_> = self.history.fetches.iter().filter(|fetch| fetch.row == row).collect();
        let pair = fetches.windows(2).find(|pair| !self.is_needed(pair[0], pair[1]))?;
        Some(Broken::SecondFetch(pair[0].clone(), pair[1].clone()))
    }

    fn is_needed(&self, first: &Fetch, second: &Fetch) -> bool {
        let between = first.began..second.began;
        let is_purged = self.history.purges.iter().any(|purge| {
            purge.rows.contains(&first.row)
                && overlap(&(purge.began..purge.spread.unwrap_or(Time::MAX)), &between)
        });
        let is_doubted = self.history.purges.iter().any(|purge| {
            // A marker that has been trimmed counts as matching every entry.
            let matches = purge.rows.contains(&first.row) || self.plan.purge_log != PurgeLog::Roomy;
            let (settle, is_unknown) =
                (self.plan.settle, purge.change.is_some_and(|change| !change.is_confirmed));
            let has_settled = first.began < purge.spread.unwrap_or(Time::MAX).saturating_add(settle)
                && second.began + CLOCK_ERROR >= purge.began + settle;
            let has_aged = second.began + CLOCK_ERROR >= first.began + FRESH_WHILE_UNKNOWN;
            matches && ((has_settled && !settle.is_zero()) || (is_unknown && has_aged))
        });
        // The same goes for the purges that fill a small log, which are sent for as long as the traffic lasts.
        let is_doubted = is_doubted
            || (self.plan.purge_log != PurgeLog::Roomy
                && !self.plan.settle.is_zero()
                && first.began < self.plan.length + self.plan.settle);
        let is_disturbed = self.history.faults.iter().any(|injected @ Injected { fault, process, began }| {
            // An instance that has gone missing makes the others turn every entry stale.
            // They do so at once if they shut down meanwhile.
            let any_stops = || self.history.faults.iter().any(|other| other.fault.kind == Kind::Restart);
            if self.goes_missing(injected)
                && (*began + LOST_AFTER < second.began || (fault.kind == Kind::Crash && any_stops()))
            {
                return true;
            }
            // Any instance may be the one that sweeps.
            let is_sweeper = self.plan.purge_log == PurgeLog::Tight;
            let is_involved = process
                .is_none_or(|process| is_sweeper || [first.process, second.process].contains(&process));
            // A single socket that falls silent is found out only by a ping.
            let recovery = RECONNECTION * if fault.kind == Kind::BlackHole(Extent::One) { 2 } else { 1 };
            is_involved
                && !fault.is_slight()
                && overlap(&(*began..*began + fault.length + recovery), &between)
        });
        is_purged
            || is_doubted
            || is_disturbed
            || second.began + CLOCK_ERROR >= first.began + self.plan.refresh
            || self.plan.purge_log == PurgeLog::Tiny
    }

    /// Whether an instance crashes, is cut off for long, or shuts down while a fault may keep that from another.
    fn goes_missing(&self, end: &Injected) -> bool {
        let cuts_off = |Injected { fault, began, .. }: &Injected| {
            fault.kind != Kind::Restart
                && (!fault.is_slight() || fault.kind == Kind::LoseMessages)
                && overlap(
                    &(*began..*began + fault.length + RECONNECTION),
                    &(end.began..end.began + RECONNECTION),
                )
        };
        end.fault.kind == Kind::Crash
            || (end.process.is_some() && end.fault.length > LOST_AFTER)
            || (end.fault.kind == Kind::Restart && self.history.faults.iter().any(cuts_off))
    }
}

/// When a process, which had no reply during `silence`, had waited for a whole lease. A pause does not count.
fn end_of_patience(history: &History, process: usize, silence: Range<Time>) -> Option<Time> {
    let mut end = silence.start + LEASE;
    for Injected { fault, began, .. } in history.faults.iter().filter(|fault| fault.process == Some(process))
    {
        let resumed = *began + fault.length;
        if fault.kind == Kind::Pause && overlap(&(*began..resumed), &(silence.start..end)) {
            // The wait is counted in renewals, and one falls due as the process resumes.
            end += resumed.saturating_sub(silence.start.max(*began)).saturating_sub(LEASE / 4);
        }
    }
    // Timers are rounded to whole milliseconds.
    Some(end.saturating_sub(TICK * 2)).filter(|end| *end <= silence.end)
}

/// The time whose appends to the log a fault makes Redis lose.
fn lost_appends(Injected { fault, began, .. }: &Injected) -> Option<Range<Time>> {
    match fault.kind {
        Kind::RestartRedisEmpty | Kind::EvictLog => Some(Time::ZERO..*began),
        Kind::Failover { lag, .. } => Some(began.saturating_sub(TICK)..*began + lag + TICK),
        _ => None,
    }
}

fn overlap(one: &Range<Time>, other: &Range<Time>) -> bool {
    one.start <= other.end && other.start <= one.end
}
