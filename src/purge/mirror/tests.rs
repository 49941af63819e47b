//! What markers do to records, before and after they are trimmed.

use super::*;
use crate::purge::marker::KeyHash;

fn purge_status(mirror: &Mirror, stamp: Stamp) -> PurgeStatus {
    let purge_keys = PurgeKeys { path: "/shop/1".into(), hashes: [KeyHash::tag(b"menu")].into() };
    mirror.purge_status(&purge_keys, stamp, &LastCheck::default())
}

fn others(count: u8) -> Vec<Marker> {
    (0..count).map(|n| KeyHash::tag(&[n]).into()).collect()
}

#[test]
fn a_marker_kills_only_what_was_stamped_before_it() {
    for marker in
        [KeyHash::path("/shop/1").into(), KeyHash::tag(b"menu").into(), Marker::prefix("/sh"), Marker::all()]
    {
        let mirror = Mirror::new(10);
        let before = mirror.stamp();
        mirror.append(&others(3), Moment(0));
        assert_eq!(purge_status(&mirror, before), PurgeStatus::Live);
        mirror.append(&[marker.soft(true)], Moment(0));
        assert_eq!(purge_status(&mirror, before), PurgeStatus::Stale);
        mirror.append(&[marker], Moment(0));
        assert_eq!(
            [before, mirror.stamp()].map(|s| purge_status(&mirror, s)),
            [PurgeStatus::Purged, PurgeStatus::Live]
        );
    }
}

#[test]
fn a_queued_marker_holds_before_and_after_it_has_a_position() {
    let (mirror, marker) = (Mirror::new(10), Marker::prefix("/shop"));
    let before = mirror.stamp();
    let local_sequence = mirror.enqueue(&[marker], Moment(0));
    assert_eq!(
        [before, mirror.stamp()].map(|s| purge_status(&mirror, s)),
        [PurgeStatus::Purged, PurgeStatus::Live]
    );
    mirror.apply(
        &Page { markers: vec![(marker, 7)], end: 7, ..Page::default() },
        &mirror.queued(10),
        Moment(0),
    );
    assert!(!mirror.has_queued_up_to(local_sequence));
    assert_eq!(purge_status(&mirror, before), PurgeStatus::Purged);
}

#[test]
fn each_purge_that_shares_a_queued_marker_waits_until_it_has_been_sent_for_that_purge() {
    let (mirror, marker) = (Mirror::new(10), Marker::prefix("/shop"));
    let waiting = || [1, 2, 3].map(|local_sequence| mirror.has_queued_up_to(local_sequence));
    let page = |end| Page { markers: vec![(marker, end)], end, ..Page::default() };

    mirror.enqueue(&[marker], Moment(0));
    mirror.enqueue(&[marker], Moment(0));
    let sent = mirror.queued(10);
    mirror.enqueue(&[marker], Moment(0));
    assert_eq!(waiting(), [true; 3]);

    mirror.apply(&page(7), &sent, Moment(0));
    assert_eq!(waiting(), [false, false, true]);

    mirror.apply(&page(8), &mirror.queued(10), Moment(0));
    assert_eq!(waiting(), [false; 3]);
}

#[test]
fn a_purge_waits_for_the_marker_that_replaces_an_overlong_queue() {
    let mirror = Mirror::new(4);
    let waiting = mirror.enqueue(&[Marker::prefix("/shop")], Moment(0));

    mirror.defer(mirror.enqueue(&others(9), Moment(0)));

    assert!(mirror.has_queued_up_to(waiting));
}

#[test]
fn forgetting_markers_kills_what_they_might_have_matched() {
    let (trimmed, overflowed) = (Mirror::new(4), Mirror::new(4));
    trimmed.append(&others(9), Moment(0));
    trimmed.trim(u64::MAX);
    overflowed.defer(overflowed.enqueue(&others(9), Moment(0)));
    assert_eq!([&trimmed, &overflowed].map(|m| purge_status(m, Stamp::default())), [PurgeStatus::Purged; 2]);
    assert_eq!(trimmed.counts(), Counts { markers: 4, queued: 0, cut_short: 1 });
    assert_eq!(overflowed.counts(), Counts { markers: 0, queued: 1, cut_short: 0 });
}

#[test]
fn a_new_log_turns_older_records_stale() {
    let mirror = Mirror::new(10);
    mirror.apply(&Page { end: 50, log_start: 50, ..Page::default() }, &[], Moment(0));
    assert_eq!(purge_status(&mirror, Stamp::default()), PurgeStatus::Stale);
    assert_eq!(purge_status(&mirror, mirror.stamp()), PurgeStatus::Live);
}

#[test]
fn a_record_that_was_checked_in_time_keeps_its_status_when_the_markers_are_trimmed() {
    for (markers, status) in
        [(vec![], PurgeStatus::Live), (vec![Marker::all().soft(true)], PurgeStatus::Stale)]
    {
        let (mirror, last_check) = (Mirror::new(4), LastCheck::default());
        let purge_keys = PurgeKeys { path: "/shop/1".into(), hashes: [].into() };
        mirror.append(&[markers, others(9)].concat(), Moment(0));

        mirror.purge_status(&purge_keys, Stamp::default(), &last_check);
        mirror.trim(mirror.stamp().position);

        assert_eq!(mirror.purge_status(&purge_keys, Stamp::default(), &last_check), status);
        assert_eq!(mirror.counts(), Counts { markers: 4, queued: 0, cut_short: 0 });
    }
}

#[test]
fn trimming_in_redis_costs_the_mirror_only_what_it_had_not_read() {
    for (trimmed_up_to, status) in [(10, PurgeStatus::Live), (11, PurgeStatus::Purged)] {
        let mirror = Mirror::new(10);
        mirror.apply(&Page { end: 10, ..Page::default() }, &[], Moment(0));

        mirror.apply(&Page { end: 20, trimmed_up_to, ..Page::default() }, &[], Moment(0));

        assert_eq!(purge_status(&mirror, Stamp::default()), status);
    }
}

#[test]
fn a_queue_that_outgrows_the_log_still_tells_of_a_write_that_may_yet_commit() {
    let mirror = Mirror::new(3);
    mirror.enqueue(&[Marker::prefix("/shop").with(Effect::Doubt)], Moment(0));

    mirror.defer(mirror.enqueue(&others(3), Moment(0)));

    let queued = mirror.queued(9).into_iter().map(|(marker, _)| marker).collect::<foldhash::HashSet<_>>();
    assert_eq!(queued, [Marker::all(), Marker::all().with(Effect::Doubt)].into_iter().collect());
}
