//! Round trips, damaged values, and the fixtures that later releases must go on opening.

use http::header;
use proptest::prelude::*;

use super::*;
use crate::policy::key::{self, Fingerprint};
use crate::policy::rules::{NEVER, Rules};
use crate::purge::family::Family;
use crate::purge::marker::Marker;

const NOW: Moment = Moment(9_000_000);
const OFFSET: i64 = 1_800_000_000_000_000;

/// The digest of `GET /shop/1?x=1` under the default settings.
fn digest() -> blake3::Hash {
    let rules = Rules::default();
    let request = http::Request::get("/shop/1?x=1").body(()).unwrap().into_parts().0;
    blake3::hash(
        key::of_request(
            Fingerprint::of(&rules, ["http://origin"]),
            &rules,
            &request,
            &key::KeyContext::default(),
            b"",
        )
        .as_bytes(),
    )
}

/// As it is read from a record that release 0.1 stored with one tag.
fn metadata() -> Metadata {
    let hashes = [
        KeyHash::query("/shop/1", "x=1"),
        KeyHash::tag(b"menu"),
        KeyHash::entry(b"key"),
        KeyHash::EVERY_FAMILY,
    ];
    Metadata::new(
        Moment(5),
        Stamp { position: 77, local_sequence: 0 },
        PurgeKeys { path: "/shop/1".into(), hashes: hashes.into() },
    )
}

fn entry(status: u16, line: &[u8], body: Vec<u8>) -> Record {
    entry_with(None, status, line, body)
}

fn learned_entry() -> Record {
    let history = ChangeHistory {
        unchanged_for: Duration::from_secs(70),
        mean_interval: Some(Duration::from_secs(90)),
    };
    entry_with(Some(history), 200, b"\"x\"", b"soup".into())
}

fn entry_with(history: Option<ChangeHistory>, status: u16, line: &[u8], body: Vec<u8>) -> Record {
    let seconds = Duration::from_secs;
    let entry = Entry {
        metadata: metadata(),
        lifetimes: Lifetimes {
            ttl: NEVER,
            refresh: seconds(30),
            initial_age: seconds(2),
            while_refreshing: seconds(3),
            if_error: seconds(4),
            if_unreachable: seconds(5),
        },
        limit: None,
        history: history.map(Box::new),
        status: StatusCode::from_u16(status).unwrap(),
        headers: [(header::ETAG, line)].into_iter().collect(),
        body: body.into(),
        cost: Duration::from_millis(800),
        compressed: Some(OnceLock::new()),
    };
    entry.adopt_forms([None, Some("packed".into()), None]);
    Record::Entry(Arc::new(entry))
}

fn note(kind: NoteKind) -> Record {
    Record::Note(Arc::new(Note { metadata: metadata(), ttl: Duration::from_mins(1), kind }))
}

fn opened(value: &[u8]) -> Option<String> {
    decode(&Bytes::copy_from_slice(value), &digest(), OFFSET, NOW).map(|record| format!("{record:?}"))
}

#[test]
fn what_version_1_stored_still_opens() {
    let records = [
        entry(200, b"\"x\"", b"soup".into()),
        note(NoteKind::Varies(Vary([header::ACCEPT_LANGUAGE].into()))),
        note(NoteKind::HitForPass(Reason::Private)),
        note(NoteKind::ProvisionalHitForPass),
    ];
    let fixtures: [&[u8]; 4] = [
        include_bytes!("../../../../tests/fixtures/v1/entry.bin"),
        include_bytes!("../../../../tests/fixtures/v1/varies.bin"),
        include_bytes!("../../../../tests/fixtures/v1/pass.bin"),
        include_bytes!("../../../../tests/fixtures/v1/strike.bin"),
    ];
    assert_eq!(fixtures.map(opened), records.map(|record| Some(format!("{record:?}"))));
}

#[test]
fn an_entry_is_stored_with_its_history_of_changes() {
    let fixture = include_bytes!("../../../../tests/fixtures/v1/learned.bin");
    assert_eq!(opened(fixture), Some(format!("{:?}", learned_entry())));
}

#[test]
fn a_record_that_lists_its_families_is_stored_as_its_fixture() {
    let fixture = include_bytes!("../../../../tests/fixtures/v1/families.bin");
    assert_eq!(encode(&learned_entry(), &digest(), fixture[1..ID_END].try_into().unwrap(), OFFSET), fixture);
    assert_eq!(opened(fixture), Some(format!("{:?}", learned_entry())));
}

#[test]
fn a_purge_of_any_family_covers_an_entry_that_was_stored_with_tags_but_no_families() {
    let purge = Family::covering(b"category:").markers();
    let is_purged =
        |stored: &[u64]| with_families(stored.into()).iter().any(|&hash| purge.contains(&hash.into()));
    let [query, tag, key] = [7, 8, 9];

    assert!(is_purged(&[tag, query, key]));
    assert!(!is_purged(&[query, key]));
    assert!(!is_purged(&[tag, query, key, HAS_FAMILIES]));
}

#[test]
fn an_entry_is_stored_with_its_limit() {
    let Record::Entry(mut entry) = learned_entry() else { unreachable!() };
    Arc::get_mut(&mut entry).unwrap().limit =
        Some(TrustLimit { until: Moment(1_500_005), doubt: Doubt::UnknownOutcome, has_changed: false });
    let (record, fixture) =
        (Record::Entry(entry), include_bytes!("../../../../tests/fixtures/v1/limited.bin"));

    assert_eq!(encode(&record, &digest(), fixture[1..ID_END].try_into().unwrap(), OFFSET), fixture);
    assert_eq!(opened(fixture), Some(format!("{record:?}")));
}

#[test]
fn what_version_1_logged_still_matches() {
    let markers = [
        Marker::from(KeyHash::path("/shop/1")),
        Marker::prefix("/shop").soft(true),
        KeyHash::id("/{id}", "1").into(),
    ];
    let logged: Vec<_> =
        include_str!("../../../../tests/fixtures/v1/markers.txt").lines().map(Marker::parse).collect();
    assert_eq!(logged, markers.map(Some));
}

#[test]
fn a_value_stored_under_another_key_is_a_miss() {
    assert_eq!(
        opened(&encode(&note(NoteKind::ProvisionalHitForPass), &blake3::hash(b"other"), [7; 16], OFFSET)),
        None
    );
}

proptest! {
    #![proptest_config(crate::policy::seeded())]

    #[test]
    fn an_entry_comes_back_as_it_went_in(status in 200..600_u16, line in "[ -~é]*", body: Vec<u8>) {
        let record = entry(status, line.as_bytes(), body);
        prop_assert_eq!(opened(&encode(&record, &digest(), [7; 16], OFFSET)), Some(format!("{record:?}")));
    }

    #[test]
    fn a_damaged_value_never_panics_and_a_cut_one_never_opens(at: prop::sample::Index, byte: u8) {
        let mut value = encode(&entry(200, b"x", b"soup".into()), &digest(), [7; 16], OFFSET);
        let at = at.index(value.len());
        value[at] = byte;
        opened(&value);
        prop_assert_eq!(opened(&value[..at]), None);
    }
}
