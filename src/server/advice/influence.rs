//! Whether one factor of a request, such as a parameter or its user, makes a difference to the answer.
//!
//! Two answers can differ because of the factor, or because the resource changed between them. The
//! answers to requests that are alike in all else are therefore cut into runs of equal ones. A change
//! over time shows as one run that many values of the factor share, followed by another.

use std::collections::{HashMap, HashSet};

use super::sample::{Sample, grouped};

/// A factor is irrelevant only after this many agreements, among this many of its values.
const LEAST_AGREEMENTS: usize = 15;
const LEAST_VALUES: usize = 3;
const LEAST_DISAGREEMENTS: usize = 3;
const LEAST_TURNS: usize = 10;

#[derive(Default)]
pub(super) struct Influence {
    /// Successive successful answers that were equal, although the factor differed.
    agreements: usize,
    agreeing_values: HashSet<u64>,
    /// Agreements in which a value came back after another, for a resource that had several values.
    turns: usize,
    /// Runs that go back to an earlier answer, which a change over time seldom does.
    reversals: usize,
    /// Runs of an answer that only one value got, a value which never agreed with another.
    exceptions: usize,
    /// Requests that repeat an earlier one, factor and all, and how many of them got another answer.
    repeats: usize,
    changes: usize,
}

impl Influence {
    /// `rest` hashes everything about a request but the factor.
    pub(super) fn of<'a>(
        samples: &[Sample<'a>],
        rest: impl Fn(&Sample<'a>) -> u64,
        factor: impl Fn(&Sample<'a>) -> u64,
    ) -> Self {
        let mut influence = Self::default();
        for group in grouped(samples, rest) {
            influence.add(&group.into_iter().map(|sample| (factor(sample), sample)).collect::<Vec<_>>());
        }
        influence
    }

    fn add(&mut self, group: &[(u64, &Sample)]) {
        let mut latest = HashMap::new();
        for (value, sample) in group {
            if let Some(before) = latest.insert(value, sample.answer) {
                self.repeats += 1;
                self.changes += usize::from(before != sample.answer);
            }
        }
        if latest.len() < 2 {
            return;
        }
        let (mut agreeing, mut used) = (HashSet::new(), HashSet::new());
        for pair in group.windows(2) {
            let ((ours, earlier), (theirs, later)) = (pair[0], pair[1]);
            used.insert(ours);
            if ours != theirs && earlier.answer == later.answer {
                agreeing.extend([ours, theirs]);
                // That two users were both refused says nothing of what they would have been shown.
                if later.seen.reply.status.is_success() {
                    self.agreements += 1;
                    self.agreeing_values.extend([ours, theirs]);
                    self.turns += usize::from(latest.len() >= LEAST_VALUES && used.contains(&theirs));
                }
            }
        }
        let mut answers = HashSet::new();
        for run in group.chunk_by(|a, b| a.1.answer == b.1.answer) {
            let (value, sample) = run[0];
            if !answers.insert(sample.answer) {
                self.reversals += 1;
            } else if !agreeing.contains(&value) {
                self.exceptions += 1;
            }
        }
    }

    /// Whether there is good evidence that the factor never makes a difference.
    pub(super) fn is_absent(&self) -> bool {
        self.is_slight() && self.exceptions == 0
    }

    /// Like [`Self::is_absent`], but for a factor whose values seldom come twice. If the resource is seen
    /// to change, a few of those will have been alone in getting some version of it.
    pub(super) fn is_absent_but_for_changes(&self) -> bool {
        self.is_absent()
            || (self.is_slight()
                && self.changes >= self.exceptions
                && self.exceptions * 20 <= self.agreements)
    }

    /// Whether responses nearly always agreed. That is enough only if the factor is expected to make no difference.
    pub(super) fn is_rare(&self) -> bool {
        self.agreements >= LEAST_AGREEMENTS && (self.reversals + self.exceptions) * 20 <= self.agreements
    }

    /// Whether several values were in use side by side, as opposed to each replacing the one before.
    pub(super) fn has_values_taking_turns(&self) -> bool {
        self.turns >= LEAST_TURNS
    }

    fn is_slight(&self) -> bool {
        self.agreements >= LEAST_AGREEMENTS
            && self.agreeing_values.len() >= LEAST_VALUES
            && self.reversals == 0
    }

    /// Whether answers differ by the factor more than changes over time can account for.
    pub(super) fn is_evident(&self) -> bool {
        let disagreements = self.reversals + self.exceptions;
        let changes_always = self.changes * 2 > self.repeats;
        disagreements >= LEAST_DISAGREEMENTS && disagreements > self.changes && !changes_always
    }
}
