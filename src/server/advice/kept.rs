//! The `[defaults]` and routes of the running config, as they were written, which the advice carries over.

use toml::{Table, Value};

/// How the comment starts on a line that advice wrote. Such a line is not the user's, and is learned anew.
pub(super) const ADVISED: &str = "# advised:";
pub(super) const SEEN: &str = "# seen:";
pub(super) const DOUBT: &str = "# doubt:";

/// One table's settings. Those in `key` are under dotted names, such as `key.headers`.
#[derive(Clone, Default)]
pub(super) struct Settings(pub(super) Table);

pub(super) struct Kept {
    pub(super) defaults: Settings,
    /// In the order of the file.
    routes: Vec<Settings>,
    none: Settings,
}

impl Kept {
    /// What earlier advice wrote is left out of the defaults, and with `relearns` out of the routes too.
    pub(super) fn of(config: &str, relearns: bool) -> Self {
        let is_advised = |line: &&str| [ADVISED, SEEN, DOUBT].iter().any(|mark| line.contains(mark));
        let own: Vec<_> = config.lines().filter(|line| !is_advised(line)).collect();
        let whole: Table = config.parse().unwrap_or_default();
        // A user's edit may have left lines that are no TOML without the marked ones.
        let own = own.join("\n").parse().unwrap_or_else(|_| whole.clone());
        let routes = if relearns { own.get("route") } else { whole.get("route") };
        Self {
            defaults: own.get("defaults").cloned().map(Settings::of).unwrap_or_default(),
            routes: members(routes).iter().cloned().map(Settings::of).collect(),
            none: Settings::default(),
        }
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

/// The members of an array. Any other value is a list of one.
pub(super) fn members(value: Option<&Value>) -> &[Value] {
    match value {
        Some(Value::Array(members)) => members,
        other => other.map(std::slice::from_ref).unwrap_or_default(),
    }
}
