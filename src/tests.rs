//! Fuzzes the project's own parsers with seeded mutations of good input.
//!
//! For a longer run with other seeds: `HERDLESS_TEST_SECONDS=600 cargo test --lib fuzzed`.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use bytes::Bytes;
use fastrand::Rng;
use http::{HeaderValue, Request};
use serde_json::Value;

use crate::clock::Moment;
use crate::http::json::{FieldPointer, Json, JsonPath, Selection};
use crate::policy::comparison::digest;
use crate::policy::graphql::{FieldNames, Reading, entities};
use crate::policy::record::entry::Record;
use crate::policy::record::format::{self, ID_END};
use crate::policy::rules::Rules;
use crate::proxy::purge_request::varnish;
use crate::proxy::warm::source::{self, Source};
use crate::purge::tags::Tags;
use crate::route::{Pattern, TagTemplate, parse_url};

const QUICK_CASES: u64 = 2000;

/// Checks mutations of `samples`. `check` returns whether the parser accepted its input.
fn fuzz<S: AsRef<[u8]>>(samples: &[S], check: impl Fn(&[u8]) -> bool) {
    let seconds = std::env::var("HERDLESS_TEST_SECONDS").map(|seconds| seconds.parse().unwrap()).ok();
    let end = Instant::now() + Duration::from_secs(seconds.unwrap_or(0));
    let mut rng = Rng::with_seed(seconds.unwrap_or(0));
    let mut corpus: Vec<_> = samples.iter().map(|sample| sample.as_ref().to_vec()).collect();
    assert!(corpus.iter().all(|sample| check(sample)), "a sample is refused");
    let (mut cases, mut accepted) = (0, 0);
    while cases < QUICK_CASES || Instant::now() < end {
        let mut input = rng.choice(&corpus).unwrap().clone();
        for _ in 0..rng.u8(1..4) {
            let other = rng.choice(&corpus).unwrap();
            mutate(&mut input, other, &mut rng);
        }
        let result = catch_unwind(AssertUnwindSafe(|| check(&input)));
        cases += 1;
        // What is accepted is mutated further, but the samples are kept so that the corpus cannot decay.
        if result.unwrap_or_else(|_| panic!("with b\"{}\"", input.escape_ascii())) && input.len() < 1000 {
            accepted += 1;
            if corpus.len() == 10 * samples.len() {
                corpus.swap_remove(rng.usize(samples.len()..corpus.len()));
            }
            corpus.push(input);
        }
    }
    println!("{cases} inputs, of which {accepted} were accepted");
    assert!(accepted > 0 && accepted < cases);
}

fn mutate(input: &mut Vec<u8>, other: &[u8], rng: &mut Rng) {
    const EDGES: [&[u8]; 8] =
        [b"\0", b"\\", "é".as_bytes(), b" ", b"\n", b"-9007199254740991", b"\x7f", &[0xff; 9]];
    let mut span = |length: usize| {
        let start = rng.usize(..=length);
        let longest = if rng.bool() { 1 } else { 12 };
        start..length.min(start + rng.usize(..=longest))
    };
    let (replaced, copied) = (span(input.len()), span(other.len()));
    let inserted = match rng.u8(..8) {
        0 => vec![rng.u8(..)],
        1 => vec![rng.u8(b' '..=b'~')],
        2 => rng.choice(EDGES).unwrap().to_vec(),
        3 => input[replaced.clone()].repeat(rng.usize(..5)),
        4 => input[replaced.clone()].iter().map(|byte| byte ^ (1 << rng.u8(..8))).collect(),
        5 if rng.u8(..4) == 0 => return input.truncate(replaced.start),
        _ => other[copied].to_vec(),
    };
    input.splice(replaced, inserted);
}

#[test]
fn a_fuzzed_stored_record_is_a_miss_or_can_be_stored_again() {
    const OFFSET: i64 = 1_800_000_000_000_000;
    let samples: [&[u8]; 5] = [
        include_bytes!("../tests/fixtures/v1/entry.bin"),
        include_bytes!("../tests/fixtures/v1/learned.bin"),
        include_bytes!("../tests/fixtures/v1/pass.bin"),
        include_bytes!("../tests/fixtures/v1/strike.bin"),
        include_bytes!("../tests/fixtures/v1/varies.bin"),
    ];
    let key = blake3::Hash::from_slice(&samples[0][ID_END..][..blake3::OUT_LEN]).unwrap();
    let (now, rules) = (Moment(9_000_000), Rules::default());
    fuzz(&samples, |value| {
        format::position_patch(value, 78);
        let Some(record) = format::decode(&Bytes::copy_from_slice(value), &key, OFFSET, now) else {
            return false;
        };
        if let Record::Entry(entry) = &record {
            std::hint::black_box((entry.age(now), entry.window(&rules), entry.time_left(&rules, now)));
            assert!(entry.headers.to_send().count() <= entry.headers.len());
        }
        let stored = format::encode(&record, &key, [0; 16], OFFSET);
        let again = format::decode(&stored.clone().into(), &key, OFFSET, now).unwrap();
        assert_eq!(format::encode(&again, &key, [0; 16], OFFSET), stored);
        true
    });
}

#[test]
fn a_fuzzed_purge_pattern_is_read_or_refused_without_a_panic() {
    let samples = [
        r"(^|,)(a\-1|b(c|d))(,|$)",
        "((^|,)cat_p_1(,|$))|((^|,)x(,|$))",
        r"^/(shop|b\.c)/.*",
        "(a|b)(,.+)?$",
    ];
    fuzz(&samples, |pattern| {
        let Ok(pattern) = HeaderValue::from_bytes(pattern) else { return false };
        let read = |name: &str| {
            let request = Request::builder().method("BAN").header(name, &pattern).body(()).unwrap();
            varnish::read(&request.into_parts().0).is_ok()
        };
        ["x-cache-tags", "cache-tags", "x-url"].map(read).contains(&true)
    });
}

#[test]
fn a_fuzzed_template_is_refused_or_prints_as_it_was_written() {
    let samples = [
        "/shop/{id}/v{n}.json/{*rest}",
        "product:{id}:{query.page}",
        "{claims.tenant}/{*rest}",
        r#"a:{$.rows[?@.x == '}' && @.y != "\"{"].id}"#,
    ];
    let pattern = Pattern::parse("/shop/{id}/{*rest}").unwrap();
    fuzz(&samples, |text| {
        let text = String::from_utf8_lossy(text);
        let template = TagTemplate::parse(&text, Some(&pattern));
        let is_path = Pattern::parse(&text).is_ok();
        template.inspect(|template| assert_eq!(template.to_string(), text)).is_ok() || is_path
    });
}

#[test]
fn a_fuzzed_access_log_gives_only_urls_that_the_proxy_takes() {
    let samples = [
        "::1 - - [02/Mar/2026:10:00:00 +0000] \"GET /caf\\xC3\\xA9?q=\\x22 HTTP/1.1\" 200 4 \"-\" \"curl/8\"\r\n",
        "[02/Mar/2026 10:00:00] \"GET /a?q=\\\"\\\\ HTTP/1.0\" 304 -\n[x] \"PUT /b HTTP/2\" 200 1\n",
    ];
    fuzz(&samples, |text| {
        let Ok(Source::Log(log)) = source::read("the log", text) else { return false };
        let urls = log.most_requested(10);
        assert!(urls.iter().all(|url| parse_url(url).is_ok() && !url.contains(char::is_control)));
        !urls.is_empty()
    });
}

const DOCUMENTS: [&str; 3] = [
    r#"{"rows":[{"id":1,"x":"}","a":[2,[3,"4"]]},{"id":"\u00e9\n","x":-1.5e+3},{}],"a":{"id":7},"é":true}"#,
    r#"[{"data":{"p":{"id":"\ud83d\ude00","__typename":"P","l":[{"n":null}]}},"errors":[]}]"#,
    "\u{feff} {\"query\" : \"{ a }\",\r\n\"variables\":{\"id\":[NaN,-Infinity,\"\\ud83d\"]}}",
];

#[test]
fn fuzzed_json_is_read_as_serde_json_reads_it() {
    let paths = ["$..id", "$.rows[-1:].*", "$..[?@.id].x"].map(|path| JsonPath::parse(path).unwrap());
    let volatile = [FieldPointer::parse("/rows/*/x").unwrap()];
    let post = Request::post("/graphql").body(()).unwrap().into_parts().0;
    fuzz(&DOCUMENTS, |body| {
        let (ours, theirs) = (Json::parse(body), serde_json::from_slice::<Value>(body));
        assert!(ours.is_ok() || theirs.is_err());
        let Ok(json) = ours else { return false };
        assert!(theirs.is_err() || json.to_tree() == theirs.ok());
        assert!(json.members().all(|(_, member)| Json::parse(member.as_bytes()).is_ok()));
        assert!(Selection::new(json, &paths, 100, &mut |_| true).is_ok());
        assert!(
            entities::tag_query("/graphql", Some(json), &FieldNames::default(), &mut Tags::default()).is_ok()
        );
        assert!(
            !entities::purged_by_mutation("/graphql", Some(json), Some(&FieldNames::default())).is_empty()
        );
        std::hint::black_box((digest(body, &volatile), Reading::of(&post, body)));
        true
    });
}

#[test]
fn a_fuzzed_json_path_selects_what_serde_json_path_selects() {
    let samples = [
        "$.rows[*].id",
        "$..id",
        r#"$['rows', "\u00e9"][-2::-1].a[ 0 : 2 ]..*"#,
        r#"$.rows[?@.id < $.a.id && (@.x == '}' || !@.a)]["id"]"#,
        "$..[?length(@.a) > 1, 0]..[1]",
    ];
    let (json, tree) =
        (Json::parse(DOCUMENTS[0].as_bytes()).unwrap(), serde_json::from_str(DOCUMENTS[0]).unwrap());
    fuzz(&samples, |text| {
        let text = String::from_utf8_lossy(text);
        let ours = JsonPath::parse(&text);
        if ours.as_ref().is_err_and(|error| error.to_string().ends_with("inside an escape")) {
            return false;
        }
        let theirs = serde_json_path::JsonPath::parse(&text);
        assert_eq!(ours.is_ok(), theirs.is_ok());
        let (Ok(ours), Ok(theirs)) = (ours, theirs) else { return false };
        let id = |node: &Value| node.as_str().map(String::from).or(node.as_number().map(ToString::to_string));
        let expected: BTreeSet<_> = theirs.query(&tree).into_iter().filter_map(id).collect();
        let selection = Selection::new(json, [&ours], 100, &mut |_| true).unwrap();
        assert_eq!(selection.ids(&ours).map(String::from).collect::<BTreeSet<_>>(), expected);
        true
    });
}
