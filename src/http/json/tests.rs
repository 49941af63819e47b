//! The reader against `serde_json` and `serde_json_path`, and on what only it accepts.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::Value;

use super::*;

fn json(text: &str) -> Json<'_> {
    Json::parse(text.as_bytes()).unwrap()
}

fn ids(body: &[u8], path: &str) -> Vec<String> {
    let path = JsonPath::parse(path).unwrap();
    let selection = Selection::new(Json::parse(body).unwrap(), [&path], 100, &mut |_| true).unwrap();
    selection.ids(&path).map(String::from).collect()
}

#[test]
fn what_real_serialisers_write_is_json() {
    let deep = format!("{}1{}", "[".repeat(5000), "]".repeat(5000));
    let values: [&[u8]; 9] = [
        br#""cut \ud83d""#,
        br#"{"\udc00":"\ud83d\n"}"#,
        b"\"caf\xe9\"",
        b"\"a\tb\"",
        b"[NaN, Infinity, -Infinity]",
        b"1e999",
        b"-0.0E+1",
        br#"{"a":1,"a":2}"#,
        deep.as_bytes(),
    ];
    for value in values {
        let body = [b"\xef\xbb\xbf {\r\n\"x\" : ", value, b", \"id\": 7 }\r\n"].concat();
        assert_eq!([ids(&body, "$.id"), ids(&body, "$..id")], [["7"]; 2], "{}", value.escape_ascii());
    }
}

#[test]
fn every_beginning_of_a_document_is_cut_short() {
    let text = br#"{"a": [true, -1.5e+3, "\u00e9\n", null, -Infinity, {}], "b": []}"#;
    for length in 0..text.len() {
        assert_eq!(Json::parse(&text[..length]).unwrap_err(), NotJson::CutShort, "{length}");
    }
    assert_eq!(Json::parse(b"[1,]").unwrap_err(), NotJson::Malformed(3));
    assert_eq!(Json::parse(&vec![b'['; 20_000]).unwrap_err(), NotJson::TooDeep);
}

#[test]
fn a_path_that_ends_inside_an_escape_is_refused() {
    let text = r"$['\u00e9\uD83D\uDE00']";
    assert!((2..text.len()).all(|length| JsonPath::parse(&text[..length]).is_err()));
    assert!(JsonPath::parse(text).is_ok());
}

#[test]
fn an_id_keeps_every_digit_and_is_the_same_however_it_is_escaped() {
    let body = br#"[100000000000000000000001, 1.50, 15e-1, "\u00e9\ud83d\ude00", "\ud83d!", true]"#;
    assert_eq!(ids(body, "$[*]"), ["1.5", "100000000000000000000001", "é😀", "\u{fffd}!"]);
}

#[test]
fn a_pointer_takes_the_last_of_two_fields_and_only_plain_indexes() {
    let at = |pointer| json(r#"{"a":1,"\u0061":[5,6]}"#).pointer(&pointer_steps(pointer).unwrap());
    assert!(at("/a/1").unwrap().equals(&6.into()));
    assert!(["/a/01", "/a/+1", "/a/2", "/a/1/0", "/b"].map(at).iter().all(Option::is_none));
}

#[test]
fn only_a_filter_builds_a_tree_and_only_of_what_it_tests() {
    let list = format!("[{}]", vec![r#"{"id":1}"#; 1000].join(","));
    let heaviest = |path| {
        let (path, mut heaviest) = (JsonPath::parse(path).unwrap(), 0);
        let mut charge = |weight: usize| {
            heaviest = weight.max(heaviest);
            true
        };
        assert_eq!(Selection::new(json(&list), [&path], 9, &mut charge).unwrap().ids(&path).count(), 1);
        heaviest
    };
    assert_eq!(["$[*].id", "$..id", "$[-1].id", "$[::-2]['id','x']"].map(heaviest), [0; 4]);
    assert!(heaviest("$[?@.id > 0].id") < 2000);
    assert!(heaviest("$[?@.id == $[0].id].id") > 600_000);

    let path = JsonPath::parse("$[?@.id]").unwrap();
    assert_eq!(Selection::new(json(&list), [&path], 9, &mut |_| false).err(), Some(NoRoom));
}

#[test]
fn deep_nesting_does_not_multiply_the_reading() {
    let fits = |depth, path| {
        let body = format!("{}{}1{}", "[".repeat(depth), "1,".repeat(1000), "]".repeat(depth));
        Selection::new(json(&body), [&JsonPath::parse(path).unwrap()], 9, &mut |_| true).is_ok()
    };
    let paths = ["$..[0]", "$..[-1]", "$..[?@.id]"];
    assert_eq!(paths.map(|path| fits(20, path)), [true; 3]);
    assert_eq!(paths.map(|path| fits(100, path)), [true, false, false]);
}

#[test]
fn a_selection_stops_one_past_its_limit_for_each_path() {
    let paths = ["$.a[*]", "$.b"].map(|path| JsonPath::parse(path).unwrap());
    let selection = Selection::new(json(r#"{"a":[1,1,2,3,4,5],"b":6}"#), &paths, 2, &mut |_| false).unwrap();
    assert_eq!(paths.each_ref().map(|path| selection.ids(path).count()), [3, 1]);
}

const NAMES: [&str; 7] = ["a", "b", "id", "é", "it's", "\\\"]", "0"];

fn document() -> impl Strategy<Value = Value> {
    let scalar = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        (-3..40).prop_map(Value::from),
        (-40..40).prop_map(|quarters| Value::from(f64::from(quarters) / 4.0)),
        select(&NAMES[..]).prop_map(Value::from),
        "(?s).{0,24}".prop_map(Value::from),
    ];
    scalar.prop_recursive(5, 120, 5, |inner| {
        let field = (select(&NAMES[..]), inner.clone());
        prop_oneof![
            prop::collection::vec(inner, 0..6).prop_map(Value::from),
            prop::collection::vec(field, 0..6).prop_map(|fields| fields.into_iter().collect()),
        ]
    })
}

fn path() -> impl Strategy<Value = String> {
    let bound = || prop::option::of(-6..6_i32).prop_map(|n| n.map(|n| n.to_string()).unwrap_or_default());
    let fixed = [
        "*",
        "'it\\'s'",
        "'\\u00E9'",
        "?@.id",
        "?@ > 2",
        "?@.a == $.a",
        "?!@.b && count(@[0,1]) < 2",
        "?@ != '$,]'",
    ];
    let selector = prop_oneof![
        select(fixed.to_vec()).prop_map(String::from),
        select(&NAMES[..]).prop_map(|name| Value::from(name).to_string()),
        (-4..4_i32).prop_map(|index| index.to_string()),
        (bound(), bound(), bound()).prop_map(|(start, end, step)| format!("{start}:{end}:{step}")),
    ];
    let selectors = prop::collection::vec(selector, 1..3).prop_map(|selectors| selectors.join(", "));
    let segment = prop_oneof![
        select(vec![".a", ".id", ".é", ".*", "..id", "..a", "..*", " .b"]).prop_map(String::from),
        (select(vec!["", ".."]), selectors).prop_map(|(dots, selectors)| format!("{dots}[{selectors}]")),
    ];
    prop::collection::vec(segment, 0..4).prop_map(|segments| format!("${}", segments.concat()))
}

/// As Python writes it, with everything but ASCII escaped.
fn escaped(text: &str) -> String {
    let unit = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ ..0x80) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04X}"),
    };
    text.encode_utf16().map(unit).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(9535),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn paths_select_what_serde_json_path_selects(tree in document(), texts in prop::collection::vec(path(), 1..5)) {
        let paths: Vec<_> = texts.iter().map(|text| JsonPath::parse(text).unwrap()).collect();
        for body in [tree.to_string(), escaped(&format!("{tree:#}"))] {
            prop_assert_eq!(&json(&body).to_tree().unwrap(), &tree);
            let selection = Selection::new(json(&body), &paths, 1000, &mut |_| true).unwrap();
            for (text, path) in texts.iter().zip(&paths) {
                let id = |node: &Value| node.as_str().map(String::from).or(node.as_number().map(ToString::to_string));
                let nodes = serde_json_path::JsonPath::parse(text).unwrap().query(&tree);
                let expected: BTreeSet<_> = nodes.into_iter().filter_map(id).collect();
                prop_assert_eq!(selection.ids(path).map(String::from).collect::<BTreeSet<_>>(), expected, "{}", text);
            }
        }
    }

    #[test]
    fn damaged_text_is_refused_if_serde_json_refuses_it(
        tree in document(),
        place in any::<prop::sample::Index>(),
        byte in select(&br#"{}[]",:\ 0-e.x"#[..]),
    ) {
        let mut body = escaped(&tree.to_string()).into_bytes();
        let place = place.index(body.len());
        body[place] = byte;
        let ours = Json::parse(&body);
        prop_assert_eq!(ours.is_ok(), serde_json::from_slice::<serde::de::IgnoredAny>(&body).is_ok());
        if let (Ok(ours), Ok(theirs)) = (ours, serde_json::from_slice::<Value>(&body)) {
            prop_assert_eq!(ours.to_tree().unwrap(), theirs);
        }
    }
}
