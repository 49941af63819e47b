//! Writes the advice as `[defaults]` and `[[route]]` tables. What would widen sharing is only ever a comment.

use std::collections::HashMap;
use std::time::Duration;

use http::Method;
use humantime::format_duration;
use toml::Value;

use super::grouping::Group;
use super::kept::{ADDED_TO, ADVISED, DOUBT, Kept, REPLACED, SEEN, Settings, members};
use super::patterns::may_overlap;
use super::purges::ENOUGH_WRITES;
use super::report::{Advice, Point, PurgeAdvice, Recommendation, RouteAdvice, SharedBy, WriteAdvice};
use super::unwatched::whole_tag;
use super::volatile::is_bookkeeping;

const MOST_LISTED_WITHOUT_ADVICE: usize = 10;

pub(super) fn write(advice: &Advice, groups: &[Group], kept: &Kept) -> String {
    let reads: HashMap<_, _> = advice.routes.iter().map(|route| (route.name(), route)).collect();
    let mut writes = HashMap::<_, Vec<_>>::new();
    for write in &advice.writes {
        writes.entry(write.route()).or_default().push(write);
    }
    let judged = |group: &Group| {
        reads.get(&group.name()).copied().filter(|read| read.verdict != Recommendation::TooLittle)
    };
    let has_settings = |group: &&Group| {
        group.position.is_some() || judged(group).is_some() || writes.contains_key(&group.name())
    };
    let (mut listed, others): (Vec<_>, Vec<_>) = groups.iter().partition(has_settings);
    // Without a route of its own, `/users/me` would get the settings of `/users/{id}`.
    let is_covered = |group: &&Group| listed.iter().any(|other| may_overlap(&other.path, &group.path));
    let covered: Vec<_> = others.into_iter().filter(is_covered).collect();
    listed.extend(covered);
    listed.sort_by_key(|group| (group.position.is_none(), group.position, group.path.replace('{', "\0")));

    let mut lines = heading(advice);
    lines.extend(defaults(kept));
    for group in listed {
        let mut table = Table::new(kept, group.position);
        table.caching(group, judged(group), &advice.writes);
        table.purges(writes.get(&group.name()).map_or(&[], Vec::as_slice));
        lines.extend([String::new(), "[[route]]".into()]);
        if group.position.is_none() {
            lines.push(format!("path = {}", Value::from(&*group.path)));
        }
        lines.extend(table.finish());
    }
    lines.join("\n") + "\n"
}

fn heading(advice: &Advice) -> Vec<String> {
    let Advice { requests, watched_seconds, wrong, predicted_hit_ratio, predicted_wrong, .. } = advice;
    let with_force = advice.with_force.map(|forced| {
        format!(
            r#" With each freshness = "force" below, it predicts {}."#,
            figures(forced.hit_ratio, forced.wrong)
        )
    });
    let mut lines = vec![
        format!(
            "{} {requests} reads and {} writes over {watched_seconds:.0} s, for at most {:.2}% wrong responses.",
            Advice::OPENING,
            advice.writes.iter().map(|write| write.requests).sum::<usize>(),
            wrong * 100.0
        ),
        format!("# It predicts {}.{}", figures(*predicted_hit_ratio, *predicted_wrong), with_force.unwrap_or_default()),
        "# Use it in place of the [defaults] and all the routes of your config. It has their settings.".into(),
        "#".into(),
        "# The purges are evidence, not proof. One marked `seen` follows changes in the traffic. One marked".into(),
        format!("# `doubt` is kept because fewer than {ENOUGH_WRITES} writes have shown it to be needless."),
        "# Later advice replaces each line marked `advised`, `seen` or `doubt`. To keep one, remove its comment.".into(),
    ];
    if !advice.has_every_write {
        lines.extend(["#".into(), format!("# {}", Advice::MISSING_WRITES)]);
    }
    let unjudged = advice.routes.iter().filter(|route| route.verdict == Recommendation::TooLittle);
    let names: Vec<_> = unjudged
        .take(MOST_LISTED_WITHOUT_ADVICE)
        .map(|route| format!("#   {}", remark(&route.name())))
        .collect();
    if !names.is_empty() {
        lines.extend([
            "#".into(),
            "# Too little was seen of some paths to cache them. The busiest are:".into(),
        ]);
    }
    lines.into_iter().chain(names).collect()
}

fn defaults(kept: &Kept) -> Vec<String> {
    let mut table = Table { own: kept.defaults.clone(), ..Table::new(kept, None) };
    table.set("cache", false, "a path that no route has is not cached");
    table.list(
        "invalidates",
        [format!(r#"{{ prefixes = ["/"] }}, {DOUBT} a write that no route has purges everything"#)],
    );
    if !kept.defaults.0.contains_key("verify") {
        table.comment(
            "With this, one hit in 100 is compared with the origin's response, for `herdless wrong`:",
        );
        table.comment("verify = 0.01");
    }
    [String::new(), "[defaults]".into()].into_iter().chain(table.finish()).collect()
}

fn figures(hit_ratio: f64, wrong: f64) -> String {
    format!("{:.0}% hits, {:.2}% wrong", hit_ratio * 100.0, wrong * 100.0)
}

fn duration(seconds: f64) -> String {
    format_duration(Duration::from_secs_f64(seconds)).to_string()
}

/// Text that stays within its comment.
fn remark(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// One table, as the advice is added to what the config had there.
struct Table<'a> {
    kept: &'a Kept,
    position: Option<usize>,
    /// The settings of the config that the advice has not replaced.
    own: Settings,
    lines: Vec<String>,
}

impl<'a> Table<'a> {
    fn new(kept: &'a Kept, position: Option<usize>) -> Self {
        Self { kept, position, own: kept.own(position).clone(), lines: Vec::new() }
    }

    fn finish(self) -> Vec<String> {
        let mut own: Vec<_> = self.own.0.into_iter().collect();
        // What is left of `tags` if all were advised.
        let has_default_tags = self.kept.defaults.0.contains_key("tags");
        own.retain(|(key, value)| key != "tags" || has_default_tags || !members(Some(value)).is_empty());
        own.sort_by_key(|(key, _)| (key != "path", key != "host"));
        own.into_iter().map(|(key, value)| format!("{key} = {value}")).chain(self.lines).collect()
    }

    fn comment(&mut self, text: &str) {
        self.lines.push(format!("# {text}"));
    }

    fn set(&mut self, key: &str, value: impl Into<Value>, why: &str) {
        self.own.0.remove(key);
        self.lines.push(format!("{key} = {} {ADVISED} {why}", value.into()));
    }

    /// Sets an array to the members that the route has or inherits, and then `more`, which are whole lines.
    fn list(&mut self, key: &str, more: impl IntoIterator<Item = String>) {
        // What is left of an entry of `invalidates` whose tags were all advised.
        let is_emptied = |entry: &&Value| {
            let is_empty = |tags: &Value| members(Some(tags)).is_empty();
            entry.as_table().is_some_and(|entry| {
                entry.iter().all(|(key, value)| key == "methods" || (key == "tags" && is_empty(value)))
            })
        };
        let had = members(self.kept.get(self.position, key)).iter().filter(|member| !is_emptied(member));
        let members = had.map(|member| format!("{member},")).chain(more).map(|line| format!("  {line}"));
        self.own.0.remove(key);
        self.lines.extend([format!("{key} = [")].into_iter().chain(members).chain(["]".into()]));
    }

    fn caching(&mut self, group: &Group, advice: Option<&RouteAdvice>, writes: &[WriteAdvice]) {
        let rules = &group.route.rules;
        match advice.map(|advice| (advice, advice.plan())) {
            _ if !rules.cache && self.own.0.contains_key("cache") => {}
            None if group.is_unwatched() => self.unwatched(group, writes),
            None if group.samples.is_empty() => drop(self.own.0.remove("cache")),
            None => self.set("cache", false, "too little was seen"),
            Some((advice, None)) => self.uncached(advice),
            Some((advice, Some(point))) => self.cached(group, advice, point),
        }
    }

    fn unwatched(&mut self, group: &Group, writes: &[WriteAdvice]) {
        self.own.0.insert("cache".into(), true.into());
        self.comment("This route was not in shadow mode, so nothing was learned about what changes it.");
        for key in REPLACED {
            if let Some(value) = self.kept.advised(self.position, key).pop() {
                self.set(key, value, "earlier");
            }
        }
        let whole = whole_tag(group);
        let mut purged = writes.iter().flat_map(|write| &write.purges).flat_map(|purge| &purge.tag);
        let whole = purged.any(|tag| *tag == whole).then(|| Value::from(whole));
        for key in ADDED_TO {
            let mut values = self.kept.advised(self.position, key);
            values.extend(whole.clone().filter(|whole| key == "tags" && !values.contains(whole)));
            self.add_to(key, values, "earlier");
        }
    }

    /// Adds to an array. Only the lines that it adds are marked, so that later advice leaves the user's members.
    fn add_to(&mut self, key: &str, values: Vec<impl Into<Value>>, why: &str) {
        let had = members(self.kept.get(self.position, key));
        let new: Vec<_> = values.into_iter().map(Into::into).filter(|value| !had.contains(value)).collect();
        match (&new[..], had) {
            ([], _) => {}
            (_, []) if key != "tags" => self.set(key, new, why),
            _ => self.list(key, new.iter().map(|value| format!("{value}, {ADVISED} {why}"))),
        }
    }

    fn uncached(&mut self, advice: &RouteAdvice) {
        let Some(Point { refresh_seconds, hit_ratio, wrong, .. }) = advice.without_timings else {
            let why = advice.obstacle.as_deref().unwrap_or("hits would be too few, or too often wrong");
            return self.set("cache", false, why);
        };
        self.set("cache", false, "each response prints another duration or time of day");
        self.comment("If a hit may show old times, set cache = true and this. Leave verify off: it counts them as wrong.");
        self.comment(&format!(
            r#"refresh = "{}" # {}"#,
            duration(refresh_seconds),
            figures(hit_ratio, wrong)
        ));
    }

    fn cached(&mut self, group: &Group, advice: &RouteAdvice, point: Point) {
        let (rules, figures) = (&group.route.rules, figures(point.hit_ratio, point.wrong));
        if advice.with_force.is_some() {
            self.set("cache", true, "but nothing is stored while the origin forbids it");
            self.comment(&format!(
                "If herdless may keep these responses all the same, this gives {figures}:"
            ));
            self.comment(r#"freshness = "force""#);
        } else {
            self.set("cache", true, &figures);
        }
        if !rules.follows_origin() || advice.with_force.is_some() {
            self.set(
                "refresh",
                duration(point.refresh_seconds),
                "the longest that was tried and seldom wrong",
            );
        }
        if !advice.volatile.iter().all(|pointer| is_bookkeeping(pointer)) {
            self.comment(
                "A volatile field here may be data, such as a price. If so, do not cache this route.",
            );
        }
        for (key, values, why) in [
            ("volatile", &advice.volatile, "these changed every time, so a hit has old values for them"),
            ("key.ignore_query", &advice.ignore_query, "these never changed a response"),
            ("key.ignore_headers", &advice.ignore_headers, "these never changed a response"),
        ] {
            self.add_to(key, values.clone(), why);
        }
        if ["credentials", "key.claims", "authorize"]
            .iter()
            .all(|key| self.kept.get(self.position, key).is_none())
        {
            self.sharing(&advice.shared_by);
        }
        if rules.graphql.is_none() && rules.caches(&Method::POST) {
            self.comment("A repeated POST does not reach the origin. If any POST here writes, do not cache this route.");
        }
        self.add_to(
            "cache_requires",
            advice.cache_requires.clone(),
            "the purges would miss any other request",
        );
        self.add_to("tags", advice.tags.clone(), "for the purges");
    }

    fn sharing(&mut self, shared_by: &SharedBy) {
        let why = match shared_by {
            SharedBy::Anonymous => return,
            SharedBy::User => "users got different responses",
            SharedBy::Unknown => "whether users get the same responses is not known",
            SharedBy::Everyone | SharedBy::Claims(_) => "each user has entries of their own",
        };
        self.set("credentials", "partition", why);
        if let SharedBy::Claims(names) = shared_by {
            self.comment("Users with the same values for these claims got the same responses. If they always will, and");
            self.comment("[session] verifies their tokens, use this instead:");
            self.comment(&format!("key.claims = {}", Value::from(names.clone())));
        } else if *shared_by == SharedBy::Everyone {
            self.comment("All users got the same responses. If anyone may see them, logged in or not, use this instead:");
            self.comment(r#"credentials = "ignore""#);
        }
    }

    fn purges(&mut self, writes: &[&WriteAdvice]) {
        // Such a route inherits the purge of everything.
        if writes.is_empty() && !self.own.0.contains_key("invalidates") {
            return;
        }
        let mut lines = Vec::new();
        for write in writes {
            let methods = format!("methods = {}", Value::from(vec![&*write.method]));
            if write.purges_everything {
                lines.push(format!(
                    r#"{{ {methods}, prefixes = ["/"] }}, {DOUBT} seen only {}"#,
                    count(write.requests, "time")
                ));
            } else if write.purges.is_empty() {
                lines.push(format!("{SEEN} {} changed nothing else that is cached", remark(&write.method)));
            } else {
                lines.push(format!("{{ {methods}, tags = ["));
                lines.extend(write.purges.iter().map(purge));
                lines.push("] },".into());
            }
        }
        let seen: Vec<_> = writes.iter().map(|write| &*write.method).collect();
        let except =
            if seen.is_empty() { String::new() } else { format!("except_methods = {}, ", Value::from(seen)) };
        lines.push(format!(r#"{{ {except}prefixes = ["/"] }}, {DOUBT} writes that were not seen"#));
        self.list("invalidates", lines);
    }
}

fn purge(PurgeAdvice { route, tag, changes }: &PurgeAdvice) -> String {
    let (tag, route) = (Value::from(tag.as_deref().unwrap_or_default()), remark(route));
    match changes {
        0 => format!("  {tag}, {DOUBT} may change {route}"),
        _ => format!("  {tag}, {SEEN} {} to {route}", count(*changes, "change")),
    }
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
