//! The `[defaults]` and routes of the running config, as they were written, which the advice carries over.

use toml::{Table, Value};

/// How the comment starts on a line that advice wrote. Such a line is not the user's, and is learned anew.
pub(super) const ADVISED: &str = "# advised:";
pub(super) const SEEN: &str = "# seen:";
pub(super) const DOUBT: &str = "# doubt:";

/// The settings that advice replaces, and the arrays that it adds to, besides `invalidates`.
pub(super) const REPLACED: [&str; 3] = ["cache", "refresh", "credentials"];
pub(super) const ADDED_TO: [&str; 5] =
    ["volatile", "key.ignore_query", "key.ignore_headers", "cache_requires", "tags"];

/// One table's settings. Those in `key` are under dotted names, such as `key.headers`.
#[derive(Clone, Default)]
pub(super) struct Settings(pub(super) Table);

pub(super) struct Kept {
    /// This and `routes` lack what earlier advice wrote.
    pub(super) defaults: Settings,
    /// In the order of the file.
    routes: Vec<Settings>,
    with_advice: Vec<Settings>,
    none: Settings,
}

impl Kept {
    pub(super) fn of(config: &str) -> Self {
        let whole: Table = config.parse().unwrap_or_default();
        // A user's edit may have left lines that are no TOML without the marked ones.
        let own = without_advice(config).parse().unwrap_or_else(|_| whole.clone());
        let routes =
            |config: &Table| members(config.get("route")).iter().cloned().map(Settings::of).collect();
        Self {
            defaults: own.get("defaults").cloned().map(Settings::of).unwrap_or_default(),
            routes: routes(&own),
            with_advice: routes(&whole),
            none: Settings::default(),
        }
    }

    /// The value that earlier advice gave a setting of the route at this position. For an array, only its members.
    pub(super) fn advised(&self, position: Option<usize>, key: &str) -> Vec<Value> {
        let own = members(self.own(position).0.get(key));
        members(self.with_advice(position, key))
            .iter()
            .filter(|member| !own.contains(member))
            .cloned()
            .collect()
    }

    /// Whether earlier advice, and not the user, has the route at this position purge a tag.
    pub(super) fn is_advised_purge(&self, position: Option<usize>, tag: &str) -> bool {
        let purges = |invalidates| {
            let mut tags = members(invalidates).iter().flat_map(|entry| members(entry.get("tags")));
            tags.any(|purged| purged.as_str() == Some(tag))
        };
        purges(self.with_advice(position, "invalidates")) && !purges(self.get(position, "invalidates"))
    }

    fn with_advice(&self, position: Option<usize>, key: &str) -> Option<&Value> {
        self.with_advice.get(position?)?.0.get(key)
    }

    /// What the route at this position sets itself. A pattern that was found sets nothing.
    pub(super) fn own(&self, position: Option<usize>) -> &Settings {
        position.and_then(|position| self.routes.get(position)).unwrap_or(&self.none)
    }

    /// What the route sets, or else inherits.
    pub(super) fn get(&self, position: Option<usize>, key: &str) -> Option<&Value> {
        self.own(position).0.get(key).or_else(|| self.defaults.0.get(key))
    }
}

impl Settings {
    fn of(table: Value) -> Self {
        let Value::Table(mut table) = table else { return Self::default() };
        table.remove("shadow");
        if let Some(Value::Table(key)) = table.remove("key") {
            table.extend(key.into_iter().map(|(name, value)| (format!("key.{name}"), value)));
        }
        Self(table)
    }
}

/// A marked line counts as the advice's only where advice could have written it, since a user's own comment
/// may start in the same way.
fn without_advice(config: &str) -> String {
    let mut open_key = "";
    let own = config.lines().filter(|&line| {
        let is_key =
            |key: &&str| key.chars().all(|letter| letter.is_alphanumeric() || "_-.".contains(letter));
        let Some(key) = line.split_once('=').map(|(key, _)| key.trim()).filter(is_key) else {
            let is_marked = [ADVISED, SEEN, DOUBT].iter().any(|mark| line.contains(mark));
            return !(is_marked
                && (open_key == "invalidates" || ADDED_TO.contains(&open_key))
                && line.trim_start().starts_with(['"', '\'', '{']));
        };
        open_key = key;
        !((REPLACED.contains(&key) || ADDED_TO.contains(&key)) && line.contains(ADVISED))
    });
    own.collect::<Vec<_>>().join("\n")
}

/// The members of an array. Any other value is a list of one.
pub(super) fn members(value: Option<&Value>) -> &[Value] {
    match value {
        Some(Value::Array(members)) => members,
        other => other.map(std::slice::from_ref).unwrap_or_default(),
    }
}
