//! Learned refresh: an entry's history of changes, and the window of freshness that follows from it.

use std::time::Duration;

use crate::policy::rules::Rules;

/// The moving average gives the newest interval one part in this many.
const AVERAGED_OVER: u32 = 4;

/// What refreshes had seen of an entry's changes by the time that it was stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ChangeHistory {
    /// Since the last change was seen, or else since the first fetch.
    pub(crate) unchanged_for: Duration,
    /// A moving average of the intervals between changes. `None` until one has been seen.
    pub(crate) mean_interval: Option<Duration>,
}

impl ChangeHistory {
    /// The history once the refresh of an entry of this `age` has found it the same.
    pub(crate) fn after_no_change(self, age: Duration) -> Self {
        Self { unchanged_for: self.unchanged_for.saturating_add(age), ..self }
    }

    /// The history once the refresh of an entry of this `age`, which was fresh for `window`, has found a change.
    pub(crate) fn after_change(self, age: Duration, window: Duration) -> Self {
        // An entry that lay stale and unread may have changed many times, so that time does not count.
        let interval = self.unchanged_for.saturating_add(age.min(window));
        let blend = |mean: Duration| {
            (mean.saturating_sub(mean / AVERAGED_OVER)).saturating_add(interval / AVERAGED_OVER)
        };
        Self {
            unchanged_for: Duration::ZERO,
            mean_interval: Some(self.mean_interval.map_or(interval, blend)),
        }
    }

    fn time_between_changes(&self) -> Duration {
        self.unchanged_for.max(self.mean_interval.unwrap_or_default())
    }
}

impl Rules {
    /// How long an entry with this history is fresh, before jitter and `ttl` have their say.
    ///
    /// An entry's origin calls go with 1/window, and its wrong answers with window/(time between changes).
    /// For a given sum of wrong answers, the square root makes the sum of calls least.
    pub(crate) fn refresh_for(&self, history: Option<&ChangeHistory>) -> Duration {
        let (Some(min), Some(history)) = (self.min_refresh, history) else { return self.shortest_refresh() };
        let seconds = (min.as_secs_f64() * history.time_between_changes().as_secs_f64()).sqrt();
        Duration::try_from_secs_f64(seconds).unwrap_or(self.refresh).max(min).min(self.refresh)
    }

    pub(crate) fn shortest_refresh(&self) -> Duration {
        self.min_refresh.unwrap_or(self.refresh)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAME: bool = false;
    const CHANGED: bool = true;

    const fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    /// The window, from 4 to 100 s, after refreshes that each came at this age and found this.
    fn window(refreshes: &[(u64, bool)]) -> Duration {
        let rules = Rules { min_refresh: Some(seconds(4)), refresh: seconds(100), ..Rules::default() };
        let history = refreshes.iter().fold(ChangeHistory::default(), |history, &(age, has_changed)| {
            if has_changed {
                history.after_change(seconds(age), rules.refresh_for(Some(&history)))
            } else {
                history.after_no_change(seconds(age))
            }
        });
        rules.refresh_for(Some(&history))
    }

    #[test]
    fn the_window_grows_with_the_root_of_the_time_unchanged_between_its_bounds() {
        let still = |age| window(&[(age, SAME)]);
        assert_eq!([1, 100, 400, 1_000_000].map(still), [4, 20, 40, 100].map(seconds));
        assert_eq!(window(&[(36, SAME), (64, SAME)]), seconds(20));
    }

    #[test]
    fn one_change_does_not_undo_what_was_learned_but_many_do() {
        let mut refreshes = vec![(90, SAME), (10, CHANGED)];
        assert_eq!(window(&refreshes), seconds(20));
        refreshes.extend([(4, CHANGED); 30]);
        assert_eq!(window(&refreshes).as_secs(), 4);
    }

    #[test]
    fn a_change_found_after_a_long_time_unread_does_not_lengthen_the_window() {
        assert_eq!(window(&[(3000, CHANGED)]), seconds(4));
    }
}
