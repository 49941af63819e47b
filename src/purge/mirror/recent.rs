//! When, and how often, a record has been purged. That decides how far its replacement is trusted.
//!
//! The log keeps only the last append of each marker, so reading it cannot show how many there were.
//! Notices can, since every append has one of its own. They *announce* each purge to the mirror.

use std::time::Duration;

use super::state::{Recent, State};
use super::{Mirror, Page, Stamp};
use crate::clock::Moment;
use crate::purge::marker::{Effect, Marker, PurgeKeys};

impl Page {
    /// When the marker at `position` was appended, given that the page arrived `now`. A position is
    /// the time on Redis's clock, or a little more.
    pub(super) fn moment_of(&self, position: u64, now: Moment) -> Moment {
        now - Duration::from_micros(self.time.saturating_sub(position))
    }
}

impl Mirror {
    /// Of all markers, whatever they match.
    pub(crate) fn recent(&self) -> Recent {
        self.state.read().recent
    }

    /// Of the markers that match a record, or that were trimmed and so may have.
    pub(crate) fn recent_for(&self, purge_keys: &PurgeKeys) -> Recent {
        let state = self.state.read();
        let mut recent = state.recent_trimmed;
        for marker in state.candidates(purge_keys) {
            let logged = state.logged.get(&marker).map(|logged| logged.at);
            if let Some(at) = logged.max(state.queued.get(&marker).map(|queued| queued.at)) {
                recent.add(marker, at);
            }
        }
        recent
    }

    /// Whether exactly one purge since `stamp` is known to have matched any of these records.
    pub(crate) fn has_one_purge_since(&self, stamp: Stamp, records: [&PurgeKeys; 2]) -> bool {
        let state = self.state.read();
        let known_from =
            state.announced.start.max(state.trimmed_up_to).max(state.stale_before).max(state.log_start);
        let mut purge = None;
        for marker in records.into_iter().flat_map(|purge_keys| state.candidates(purge_keys)) {
            if state.queued.contains_key(&marker) {
                return false;
            }
            if let Some(logged) = state.logged.get(&marker).filter(|logged| logged.position > stamp.position)
            {
                let [last, earlier] = logged.announced;
                if last < logged.position || earlier > stamp.position || *purge.get_or_insert(last) != last {
                    return false;
                }
            }
        }
        purge.is_some() && stamp.position >= known_from
    }

    /// Takes in the notice of an append to a log that ended at `after`. The page has been applied already.
    pub(crate) fn announce(&self, after: u64, page: &Page) {
        self.state.write().announce(after, page);
    }
}

impl State {
    /// The markers of every effect that would match a record.
    fn candidates(&self, purge_keys: &PurgeKeys) -> impl Iterator<Item = Marker> {
        let markers = purge_keys.markers(self.prefix_lengths.iter().copied());
        markers.flat_map(|marker| Effect::ALL.map(|effect| marker.with(effect)))
    }

    pub(super) fn announce(&mut self, after: u64, page: &Page) {
        let start = if after == self.announced.end { self.announced.start } else { after };
        self.announced = start..page.end;
        let is_several = page.markers.iter().any(|&(marker, _)| marker == Marker::SEVERAL);
        for (marker, _) in &page.markers {
            // A purge may list a marker twice.
            if let Some(logged) = self.logged.get_mut(marker).filter(|logged| logged.announced[0] != page.end)
            {
                logged.announced = [page.end, if is_several { page.end } else { logged.announced[0] }];
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::purge::marker::KeyHash;

    fn tag(name: &str) -> Marker {
        KeyHash::tag(name.as_bytes()).into()
    }

    /// Those of a record that has the tags `a` and `b`.
    fn purge_keys() -> PurgeKeys {
        PurgeKeys { path: "/list".into(), hashes: [b"a", b"b"].map(|name| KeyHash::tag(name)).into() }
    }

    fn has_one_purge(mirror: &Mirror, stamp: Stamp) -> bool {
        mirror.has_one_purge_since(stamp, [&purge_keys(), &purge_keys()])
    }

    #[test]
    fn purges_are_counted_and_not_their_markers() {
        let [a, b, other] = ["a", "b", "other"].map(tag);
        for (purges, is_one) in [
            (vec![vec![other]], false),
            (vec![vec![a], vec![other]], true),
            (vec![vec![a, a, b, Marker::all()]], true),
            (vec![vec![a], vec![a]], false),
            (vec![vec![a], vec![b.soft(true)]], false),
            (vec![vec![a, Marker::SEVERAL]], false),
        ] {
            let mirror = Mirror::new(10);
            mirror.append(&[a, b], Moment(0));
            let stamp = mirror.stamp();
            for markers in &purges {
                mirror.append(markers, Moment(0));
            }
            assert_eq!(has_one_purge(&mirror, stamp), is_one, "{purges:?}");
        }
    }

    #[test]
    fn a_purge_is_the_only_one_only_if_no_notice_is_missing() {
        let page = |end| Page { markers: vec![(tag("a"), end)], end, ..Page::default() };
        for (notices, is_one) in [(vec![], false), (vec![(0, 9)], true), (vec![(8, 9)], false)] {
            let mirror = Mirror::new(10);
            mirror.apply(&page(9), &[], Moment(0));
            for &(after, end) in &notices {
                mirror.announce(after, &page(end));
            }
            assert_eq!(has_one_purge(&mirror, Stamp::default()), is_one, "{notices:?}");
        }
    }

    #[test]
    fn a_marker_that_is_read_late_is_as_old_as_its_position_says() {
        let mirror = Mirror::new(10);
        let markers = vec![(tag("a"), 100), (tag("b").with(Effect::Doubt), 300), (tag("other"), 900)];

        mirror.apply(&Page { markers, end: 900, time: 1000, ..Page::default() }, &[], Moment(5000));

        let recent = Recent { purge: Some(Moment(4100)), unknown_outcome: Some(Moment(4300)) };
        assert_eq!(mirror.recent_for(&purge_keys()), recent);
    }

    #[test]
    fn a_marker_that_was_trimmed_counts_as_matching_everything() {
        let mirror = Mirror::new(1);
        mirror.append(&[tag("x")], Moment(1));
        mirror.append(&[tag("y")], Moment(2));

        mirror.trim(u64::MAX);

        assert_eq!(mirror.recent_for(&purge_keys()).purge, Some(Moment(1)));
    }
}
