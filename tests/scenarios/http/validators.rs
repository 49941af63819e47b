//! Conditional requests, HEAD and ranges: answered from the entry, which is always whole.

use crate::harness::{Reply, Rig};

const ETAG: &str = "\"one\"";
const MODIFIED: &str = "Tue, 02 Jan 2024 10:00:00 GMT";

fn alphabet() -> Reply {
    Reply::ok("abcdefghij").header("etag", ETAG).header("last-modified", MODIFIED)
}

async fn rig_with_the_alphabet_stored() -> Rig {
    let rig = Rig::start().await;
    rig.origin.set("/doc", alphabet());
    rig.get("/doc").await;
    rig
}

#[tokio::test]
async fn a_partial_first_request_fills_the_whole_entry() {
    let rig = Rig::start().await;
    rig.origin.set("*", alphabet());
    let firsts = [
        ("/head", rig.call("HEAD", "/head"), 200, ""),
        ("/range", rig.get("/range").header("range", "bytes=1-3"), 206, "bcd"),
        ("/etag", rig.get("/etag").header("if-none-match", ETAG), 304, ""),
        ("/date", rig.get("/date").header("if-modified-since", MODIFIED), 304, ""),
    ];

    for (path, first, status, body) in firsts {
        let first = first.await;
        assert_eq!((first.status, first.text()), (status, body), "{path}");
        assert_eq!(rig.get(path).await.text(), "abcdefghij");
        let fill = rig.origin.last(path);
        assert_eq!((fill.call, fill.method.as_str()), (1, "GET"));
        assert!(
            ["range", "if-none-match", "if-modified-since"].iter().all(|name| fill.header(name).is_none())
        );
    }
}

#[tokio::test]
async fn head_has_the_headers_of_get() {
    let rig = rig_with_the_alphabet_stored().await;

    let head = rig.call("HEAD", "/doc").await;

    assert_eq!((head.header("content-length"), head.header("etag")), (Some("10"), Some(ETAG)));
    assert_eq!(head.detail(), "memory");
}

#[tokio::test]
async fn conditions_are_judged_against_the_entry() {
    let rig = rig_with_the_alphabet_stored().await;

    for (name, value, status) in [
        ("if-none-match", ETAG, 304),
        ("if-none-match", "\"zero\", W/\"one\"", 304),
        ("if-none-match", "*", 304),
        ("if-none-match", "\"two\"", 200),
        ("if-modified-since", "Wed, 03 Jan 2024 10:00:00 GMT", 304),
        ("if-modified-since", "Mon, 01 Jan 2024 10:00:00 GMT", 200),
        ("if-modified-since", "yesterday", 200),
    ] {
        let answer = rig.get("/doc").header(name, value).await;
        assert_eq!((answer.status, answer.header("etag")), (status, Some(ETAG)), "{name}: {value}");
    }

    assert_eq!(rig.origin.calls("/doc"), 1);
}

#[tokio::test]
async fn an_etag_that_differs_overrules_a_date_that_matches() {
    let rig = rig_with_the_alphabet_stored().await;

    let answer =
        rig.get("/doc").header("if-none-match", "\"two\"").header("if-modified-since", MODIFIED).await;

    assert_eq!(answer.status, 200);
}

#[tokio::test]
async fn ranges_are_cut_from_the_entry() {
    let rig = rig_with_the_alphabet_stored().await;

    for (range, body, content_range) in [
        ("bytes=0-0", "a", "bytes 0-0/10"),
        ("bytes=7-", "hij", "bytes 7-9/10"),
        ("bytes=-2", "ij", "bytes 8-9/10"),
        ("bytes=8-99", "ij", "bytes 8-9/10"),
        ("bytes=-99", "abcdefghij", "bytes 0-9/10"),
    ] {
        let part = rig.get("/doc").header("range", range).await;
        assert_eq!(
            (part.status, part.text(), part.header("content-range")),
            (206, body, Some(content_range))
        );
    }

    assert_eq!(rig.origin.calls("/doc"), 1);
}

#[tokio::test]
async fn a_range_past_the_end_is_416_and_one_in_another_unit_is_ignored() {
    let rig = rig_with_the_alphabet_stored().await;

    let past = rig.get("/doc").header("range", "bytes=10-").await;

    assert_eq!((past.status, past.header("content-range")), (416, Some("bytes */10")));
    assert_eq!(rig.get("/doc").header("range", "pages=1-2").await.text(), "abcdefghij");
}

#[tokio::test]
async fn if_range_gives_a_part_only_of_the_same_copy() {
    let rig = rig_with_the_alphabet_stored().await;

    for (validator, body) in [(ETAG, "ab"), ("\"two\"", "abcdefghij"), ("W/\"one\"", "abcdefghij")] {
        let answer = rig.get("/doc").header("range", "bytes=0-1").header("if-range", validator).await;
        assert_eq!(answer.text(), body, "{validator}");
    }
}

#[tokio::test]
async fn a_stored_404_is_not_turned_into_a_304_or_a_part() {
    let rig = Rig::start().await;
    rig.origin.set("/doc", Reply::status(404).body("not here").header("etag", ETAG));
    rig.get("/doc").await;

    for (name, value) in [("if-none-match", ETAG), ("range", "bytes=0-1")] {
        let answer = rig.get("/doc").header(name, value).await;
        assert_eq!((answer.status, answer.text()), (404, "not here"));
    }
}

#[tokio::test]
async fn a_refresh_revalidates_with_the_entrys_validators_and_a_304_renews_it() {
    let rig = rig_with_the_alphabet_stored().await;
    rig.make_stale("/doc").await;
    rig.origin.set("/doc", Reply::status(304).header("etag", ETAG).header("x-checked", "today"));

    let refreshed = rig.get("/doc").header("if-none-match", "\"mine\"").await;
    let hit = rig.get("/doc").await;

    assert_eq!((refreshed.status, refreshed.text(), refreshed.ttl()), (200, "abcdefghij", "Void"));
    assert_eq!((hit.text(), hit.header("x-checked")), ("abcdefghij", Some("today")));
    let check = rig.origin.last("/doc");
    assert_eq!((check.call, check.header("if-none-match")), (2, Some(ETAG)));
}

#[tokio::test]
async fn without_an_etag_a_refresh_revalidates_by_date() {
    let rig = Rig::start().await;
    rig.origin.on("/doc", |seen| seen.version().header("last-modified", MODIFIED));
    rig.get("/doc").await;
    rig.make_stale("/doc").await;

    assert_eq!(rig.get("/doc").await.text(), "v2");
    assert_eq!(rig.origin.last("/doc").header("if-modified-since"), Some(MODIFIED));
}

#[tokio::test]
async fn requests_that_are_not_cached_keep_their_conditions_and_ranges() {
    let rig = Rig::with("route = [{ path = '/off', cache = false }]").await;
    rig.origin.set("/private", alphabet().header("cache-control", "private"));
    rig.get("/private").await;

    for path in ["/off", "/private"] {
        rig.origin.set(path, Reply::status(206).header("content-range", "bytes 0-1/10").body("ab"));
        let answer = rig.get(path).header("range", "bytes=0-1").header("if-none-match", "\"mine\"").await;

        assert_eq!((answer.status, answer.text()), (206, "ab"));
        let seen = rig.origin.last(path);
        assert_eq!(
            (seen.header("range"), seen.header("if-none-match")),
            (Some("bytes=0-1"), Some("\"mine\""))
        );
    }
    assert_ne!(rig.get("/private").await.detail(), "memory", "a part must not be stored");
}

#[tokio::test]
async fn ranges_that_would_be_costly_to_copy_or_wrong_to_resume_get_the_whole_body() {
    let rig = Rig::start().await;
    rig.origin.set("/long", Reply::json(&"1".repeat(100_000)).header("last-modified", MODIFIED));
    rig.get("/long").await;
    let resume = || rig.get("/long").header("range", "bytes=5-").header("if-range", MODIFIED);

    assert_eq!(rig.get("/long").header("range", "bytes=0-0,2-").await.status, 200);
    assert_eq!(resume().header("accept-encoding", "gzip").await.status, 200);
    assert_eq!(resume().await.status, 206);
}

#[tokio::test]
async fn a_range_means_nothing_to_head() {
    let rig = Rig::start().await;
    rig.origin.set("/a", "abcdefghij");

    let head = rig.call("HEAD", "/a").header("range", "bytes=0-1").await;

    assert_eq!((head.status, head.header("content-length")), (200, Some("10")));
}
