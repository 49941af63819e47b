//! A made-up blog whose writes change other routes, and the purges that the advice finds for it.

use std::sync::Arc;

use super::*;
use crate::telemetry::evidence::{Document, ObservedWrite};

const POSTS: usize = 12;

/// 300 s of traffic. Of a thousand requests, `comments` add a comment and `edits` change a post's title.
fn blog(config: &str, comments: u32, edits: u32) -> Recording {
    let (mut rng, mut reads, mut writes) = (Rng::with_seed(1), Vec::new(), Vec::new());
    let (mut counts, mut titles) = ([0; POSTS], [0; POSTS]);
    for step in 0..6000 {
        let (at, id, roll) = (f64::from(step) / 20.0, rng.usize(..POSTS), rng.u32(..1000));
        let mut write = |method: &str, path: String, body: Value| {
            let mut ids = IdsBuilder::default();
            ids.add_json(body.to_string().as_bytes(), Document::Request);
            let (began, ended) = (moment(at), moment(at + 0.001));
            let (method, path, ids) = (method.into(), path.into(), ids.finish());
            writes.push(Arc::new(ObservedWrite {
                began,
                ended,
                method,
                route: "".into(),
                path,
                has_succeeded: true,
                ids,
            }));
        };
        let post = |id: usize| json!({ "id": id, "title": format!("take {}", titles[id]) });
        if roll < comments {
            write("POST", "/comments".into(), json!({ "post_id": id, "text": "Nice" }));
            counts[id] += 1;
        } else if roll < comments + edits {
            write("PUT", format!("/posts/{id}"), json!({}));
            titles[id] += 1;
        } else {
            let (url, body) = match roll % 4 {
                0 => (format!("/posts/{id}"), post(id)),
                1 => (format!("/posts/{id}/comments"), json!({ "text": "Nice ".repeat(counts[id]) })),
                2 => (format!("/posts?page={}", id / 3 + 100), (id / 3 * 3..).take(3).map(post).collect()),
                _ => ("/about".into(), json!("A blog")),
            };
            reads.push(Read { at, url, user: None, body });
        }
    }
    Recording { writes: WriteHistory { writes, gaps: Vec::new() }, ..recorded_under(config, ROOMY, &reads) }
}

/// A write that changes nothing.
fn ping_at(seconds: f64) -> Arc<ObservedWrite> {
    let (at, method, path) = (moment(seconds), "POST".into(), "/ping".into());
    Arc::new(ObservedWrite { began: at, ended: at, method, path, has_succeeded: true, ..Default::default() })
}

/// Each of a write's purges, as its tag and whether it was seen to be needed.
fn purges_of<'a>(advice: &'a Advice, method: &str) -> Vec<(&'a str, bool)> {
    let write = advice.writes.iter().find(|write| write.method == method).unwrap();
    write
        .purges
        .iter()
        .map(|purge| (purge.tag.as_deref().unwrap_or("everything"), purge.changes > 0))
        .collect()
}

fn setting(advice: &Advice, route: &str, name: &str) -> String {
    let routes = load(&advice.toml).site.routes;
    let settings = routes.all().iter().find(|other| other.name == route).unwrap().settings();
    settings.into_iter().find(|(key, _)| *key == name).map(|(_, value)| value).unwrap_or_default()
}

#[test]
fn with_enough_writes_each_purges_only_what_it_changes() {
    let advice = advise(&blog(SHADOW, 20, 10));

    assert_eq!(purges_of(&advice, "POST"), [("comments:{request.$.post_id}", true)], "{}", advice.toml);
    assert_eq!(purges_of(&advice, "PUT"), [("posts-by-id:{id}", true)], "{}", advice.toml);
    assert_eq!(setting(&advice, "/posts", "tags"), "posts-by-id:{$[*].id}");
    assert_eq!(setting(&advice, "/posts/{id}", "invalidates.prefixes"), "/ (except on PUT)");
    assert!(advice.predicted_hit_ratio > 0.9 && advice.predicted_wrong < 0.001, "{}", advice.toml);
}

#[test]
fn a_write_that_was_seldom_seen_keeps_purges_in_doubt_and_more_traffic_would_gain_hits() {
    let advice = advise(&blog(SHADOW, 20, 1));
    let edit = advice.writes.iter().find(|write| write.method == "PUT").unwrap();

    assert!(edit.requests < ENOUGH_WRITES && edit.doubts() >= 3 && edit.gain > 0.0, "{}", advice.toml);
    assert_eq!(setting(&advice, "(default)", "invalidates.prefixes"), "/");
    assert_eq!(setting(&advice, "(default)", "cache"), "false");
}

#[test]
fn the_gain_of_a_seldom_seen_write_is_what_its_purges_cost_with_settle_and_without() {
    for config in [format!("{SHADOW}\nsettle = 0"), format!("{SHADOW}\nsettle = '5s'")] {
        let ping = |number: u32| ping_at(f64::from(number) * 45.0 + 0.01);
        let [with, without] = [6, 0].map(|pings| {
            let mut recording = blog(&config, 20, 0);
            recording.writes.writes.extend((1..=pings).map(ping));
            advise_under(&config, &recording)
        });

        let (cost, gain) = (without.predicted_hit_ratio - with.predicted_hit_ratio, with.writes[1].gain);

        assert!((0.7..1.3).contains(&(gain / cost)), "{config}: {gain} for {cost}");
        assert!(with.margin() > gain / 2.0 && without.margin() < gain / 10.0);
    }
}

#[test]
fn nothing_is_narrowed_if_the_writes_of_some_instance_are_missing() {
    let mut recording = blog(SHADOW, 20, 10);
    recording.writes.gaps.push(moment(20.0)..ALL_TIME.end);

    let advice = advise(&recording);

    assert!(!advice.has_every_write && advice.toml.contains("Not all of the fleet's writes"));
    assert!(advice.writes.iter().all(|write| write.purges_everything), "{}", advice.toml);
}

#[test]
fn a_route_that_changes_by_itself_is_put_down_to_no_write() {
    let stock = |step: u32| Read {
        at: f64::from(step) / 10.0 + 0.02,
        url: "/stock".into(),
        user: None,
        body: json!(step / 170),
    };
    let mut recording = blog(SHADOW, 20, 10);
    recording.timelines.extend(recorded(ROOMY, &(0..3000).map(stock).collect::<Vec<_>>()).timelines);

    let advice = advise(&recording);

    let stock = advice.routes.iter().find(|route| route.path == "/stock").unwrap();
    assert!(stock.tags.is_empty() && stock.refresh_seconds < Some(1.0), "{}", advice.toml);
}

#[test]
fn the_configs_own_settings_are_kept_and_earlier_advice_is_learned_anew() {
    let config = format!(
        "{SHADOW}\nmode = 'background'
        [[route]]\npath = '/posts/{{post}}'\ntags = 'mine:{{post}}'\nkey.cookies = ['theme']
        [[route]]\npath = '/about'\ncache = false
        [[route]]\npath = '/admin'\nrate_limit.rate = '5/s'\ninvalidates.tags = 'mine:1'"
    );
    let shadowed = |advice: &Advice| advice.toml.replace("\n[defaults]", &format!("\n{SHADOW}"));
    let early = advise_under(&config, &blog(&config, 20, 1));
    let later = advise_under(&shadowed(&early), &blog(&shadowed(&early), 20, 10));

    for advice in [&early, &later] {
        for (route, name, value) in [
            ("/posts/{post}", "mode", "background"),
            ("/posts/{post}", "shadow", ""),
            ("/posts/{post}", "key.cookies", "theme"),
            ("/about", "cache", "false"),
            ("/admin", "rate_limit", "5/s, burst 5, by ip"),
            ("/admin", "invalidates.tags", "mine:1"),
            ("/admin", "invalidates.prefixes", "/"),
        ] {
            assert_eq!(setting(advice, route, name), value, "{route} {name}\n{}", advice.toml);
        }
        assert!(setting(advice, "/posts/{post}", "tags").starts_with("mine:{post}"));
    }
    assert_eq!(setting(&later, "/posts/{post}", "invalidates.prefixes"), "/ (except on PUT)");
}

/// 300 s of a list that changes with each new comment, about every two seconds. `query` is given a random number.
fn busy_list(query: fn(u32) -> String, body: fn(usize, &str) -> Value) -> Recording {
    let (mut recording, mut rng) = (blog(SHADOW, 25, 0), Rng::with_seed(2));
    let read = |step: u32| {
        let (at, query) = (f64::from(step) / 4.0 + 0.02, query(rng.u32(..)));
        let comments = recording.writes.writes.partition_point(|write| write.ended < moment(at));
        Read { at, body: body(comments, &query), url: format!("/latest?{query}"), user: None }
    };
    let reads: Vec<_> = (0..1200).map(read).collect();
    recording.timelines.extend(recorded(ROOMY, &reads).timelines);
    recording
}

#[test]
fn a_tracking_parameter_is_ignored_on_a_route_that_other_routes_writes_keep_changing() {
    let tracked = |number| format!("utm_source=mail{number}");

    let advice = advise(&busy_list(tracked, |comments, _| json!({ "comments": comments })));

    assert_eq!(setting(&advice, "/latest", "key.ignore_query"), "utm_source", "{}", advice.toml);
    assert!(purges_of(&advice, "POST").contains(&("latest", true)), "{}", advice.toml);
}

#[test]
fn on_such_a_route_a_parameter_stays_in_the_key_if_it_changes_the_response_or_is_not_known_to_track() {
    let echoed =
        busy_list(|number| format!("utm_source=mail{}", number % 3), |count, query| json!([count, query]));
    let unknown =
        busy_list(|number| format!("view=v{number}"), |comments, _| json!({ "comments": comments }));

    for advice in [advise(&echoed), advise(&unknown)] {
        let latest = advice.routes.iter().find(|route| route.path == "/latest").unwrap();
        assert_eq!(latest.ignore_query, [""; 0], "{}", advice.toml);
    }
}

#[test]
fn a_users_comment_that_looks_like_a_mark_of_the_advice_loses_no_setting() {
    let config = format!(
        "{SHADOW}\n[[route]]\npath = '/posts/{{post}}' # seen: in the logs\nmode = 'wait' # advised: by Ops
        allow_methods = [\n'GET',\n'PUT', # doubt: still used?\n]"
    );

    let advice = advise_under(&config, &blog(&config, 20, 10));

    let kept = ["mode", "allow_methods"].map(|name| setting(&advice, "/posts/{post}", name));
    assert_eq!(kept, ["wait", "GET, PUT"], "{}", advice.toml);
}

#[test]
fn writes_go_on_purging_a_route_that_was_caching_while_another_was_watched() {
    let first = advise(&blog(SHADOW, 20, 0));
    let config = first.toml.replace(r#"path = "/about""#, "path = '/about'\nshadow = true");
    let mut recording = blog(&config, 20, 10);
    recording.timelines.retain(|timeline| &*timeline.path == "/about");

    let second = advise_under(&config, &recording);
    let config = second.toml.replace(r#"path = "/about""#, "path = '/about'\nshadow = true");
    let third = advise_under(&config, &recording);

    for advice in [&second, &third] {
        // The first was narrowed by the earlier advice, and the second purged everything under it.
        assert_eq!(purges_of(advice, "POST"), [("comments:{request.$.post_id}", false)], "{}", advice.toml);
        assert!(purges_of(advice, "PUT").contains(&("all-posts", false)), "{}", advice.toml);
        assert_eq!(setting(advice, "/posts", "tags"), "all-posts");
        assert_eq!(setting(advice, "/posts", "refresh"), setting(&first, "/posts", "refresh"));
        assert_eq!(setting(advice, "/comments", "invalidates.prefixes"), "/ (except on POST)");
    }
}

#[test]
fn a_write_that_was_seen_just_often_enough_is_not_predicted_to_purge_everything() {
    // They come in a burst, so that most are in one fold.
    let ping = |number: u32| ping_at(f64::from(number) * 4.0 + if number < 9 { 0.01 } else { 150.01 });
    let [with, without] = [14, 0].map(|pings| {
        let mut recording = blog(SHADOW, 20, 0);
        recording.writes.writes.extend((1..=pings).map(ping));
        advise(&recording)
    });

    assert_eq!(with.writes[1].doubts(), 0, "{}", with.toml);
    assert!(without.predicted_hit_ratio - with.predicted_hit_ratio < 0.01, "{}", with.toml);
}

#[test]
fn a_purge_of_a_tag_that_the_user_has_kept_outlasts_advice_that_did_not_watch_its_route() {
    let first = advise(&blog(SHADOW, 20, 0));
    let config = first.toml.replace("# advised: for the purges", "");
    let config = config.replace(r#"path = "/about""#, "path = '/about'\nshadow = true");
    let mut recording = blog(&config, 20, 0);
    recording.timelines.retain(|timeline| &*timeline.path == "/about");

    let second = advise_under(&config, &recording);

    assert_eq!(purges_of(&second, "POST"), [("comments:{request.$.post_id}", false)], "{}", second.toml);
}

#[test]
fn advice_marks_only_the_members_that_it_adds_to_a_users_list() {
    let config = format!("{SHADOW}\n[[route]]\npath = '/latest'\nkey.ignore_query = ['mine']");
    let tracked = busy_list(|number| format!("utm_source=mail{number}"), |count, _| json!(count));

    let first = advise_under(&config, &tracked);
    let second = advise_under(&first.toml.replace("\n[defaults]", &format!("\n{SHADOW}")), &tracked);

    for Advice { toml, .. } in [first, second] {
        assert!(toml.contains("  \"mine\",\n  \"utm_source\", # advised"), "{toml}");
    }
}
