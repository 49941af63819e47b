//! Walks a parsed file, knowing where each value stands and which keys each table may have.

use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

pub(super) type Keys = &'static [&'static str];

/// A type that can be read from one value of the file.
pub(super) trait Setting: Sized {
    fn read(item: Item) -> Result<Self, ConfigError>;
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ConfigError {
    /// An offset in the file.
    pub(super) at: Option<usize>,
    pub(super) message: String,
}

pub(super) struct File<'a> {
    /// What relative paths start from.
    pub(super) folder: &'a Path,
    /// What can work, but is probably not what was meant.
    pub(super) warnings: RefCell<Vec<ConfigError>>,
}

/// A value, with the key that it stands under.
#[derive(Clone, Copy)]
pub(super) struct Item<'a> {
    pub(super) key: &'a str,
    pub(super) value: &'a DeValue<'a>,
    pub(super) file: &'a File<'a>,
    at: usize,
}

/// A table whose keys have been checked. One that is not in the file reads as empty.
pub(super) struct Table<'a> {
    found: Option<(Item<'a>, &'a DeTable<'a>)>,
}

impl<'a> Item<'a> {
    pub(super) fn root(document: &'a Spanned<DeValue<'a>>, file: &'a File<'a>) -> Self {
        Self { key: "", value: document.get_ref(), file, at: 0 }
    }

    fn child(self, key: &'a str, value: &'a Spanned<DeValue<'a>>) -> Self {
        Self { key, value: value.get_ref(), at: value.span().start, ..self }
    }

    pub(super) fn error(self, message: impl std::fmt::Display) -> ConfigError {
        ConfigError { at: Some(self.at), message: format!("`{}`: {message}", self.key) }
    }

    pub(super) fn warn(self, warning: &str) {
        self.file.warnings.borrow_mut().push(self.error(warning));
    }

    pub(super) fn expected(self, what: &str) -> ConfigError {
        self.error(format!("expected {what}, and found a TOML {}", self.value.type_str()))
    }

    /// The members of an array. Any other value is a list of one.
    pub(super) fn members(self) -> Vec<Self> {
        match self.value {
            DeValue::Array(array) => array.iter().map(|member| self.child(self.key, member)).collect(),
            _ => vec![self],
        }
    }

    /// The values of a table whose keys are the user's to choose, in the file's order.
    pub(super) fn entries(self) -> Result<Vec<Self>, ConfigError> {
        let table = self.value.as_table().ok_or_else(|| self.expected("a table"))?;
        let mut entries: Vec<_> = table.iter().map(|(key, value)| self.child(key.get_ref(), value)).collect();
        entries.sort_by_key(|entry| entry.at);
        Ok(entries)
    }

    pub(super) fn table(self, keys: &[&str]) -> Result<Table<'a>, ConfigError> {
        if let Some(unknown) = self.entries()?.into_iter().find(|entry| !keys.contains(&entry.key)) {
            let place =
                if self.key.is_empty() { "at the top level".into() } else { format!("in `{}`", self.key) };
            let message = format!(
                "unknown key `{}` {place}; {}",
                unknown.key.escape_debug(),
                suggestion(unknown.key, keys)
            );
            return Err(ConfigError { at: Some(unknown.at), message });
        }
        Ok(Table { found: self.value.as_table().map(|table| (self, table)) })
    }
}

/// The known word that was probably meant, or else all of them.
pub(super) fn suggestion(word: &str, known: &[&str]) -> String {
    let word = word.to_lowercase().replace('-', "_");
    let scored = known.iter().map(|known| (strsim::jaro_winkler(&word, known), known));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, known)) if score > 0.8 => format!("did you mean `{known}`?"),
        _ => format!("expected one of {}", known.join(", ")),
    }
}

impl<'a> Table<'a> {
    pub(super) fn is_present(&self) -> bool {
        self.found.is_some()
    }

    pub(super) fn item(&self, key: &'a str) -> Option<Item<'a>> {
        self.found.and_then(|(item, table)| Some(item.child(key, table.get(key)?)))
    }

    pub(super) fn has(&self, key: &'a str) -> bool {
        self.item(key).is_some()
    }

    pub(super) fn table(&self, key: &'a str, keys: Keys) -> Result<Self, ConfigError> {
        self.item(key).map_or(Ok(Self { found: None }), |item| item.table(keys))
    }

    /// The members of the array under `key`, or none if the key is not there.
    pub(super) fn members(&self, key: &'a str) -> Vec<Item<'a>> {
        self.item(key).map(Item::members).unwrap_or_default()
    }

    /// The entries of the table under `key`, or none if the key is not there.
    pub(super) fn entries(&self, key: &'a str) -> Result<Vec<Item<'a>>, ConfigError> {
        self.item(key).map_or(Ok(Vec::new()), Item::entries)
    }

    pub(super) fn get<T: Setting>(&self, key: &'a str) -> Result<Option<T>, ConfigError> {
        self.item(key).map(T::read).transpose()
    }

    pub(super) fn require<T: Setting>(&self, key: &'a str) -> Result<T, ConfigError> {
        self.get(key)?.ok_or_else(|| self.error(key, "this is missing"))
    }

    /// Overwrites `slot` if the key is there.
    pub(super) fn set<T: Setting>(&self, key: &'a str, slot: &mut T) -> Result<(), ConfigError> {
        if let Some(value) = self.get(key)? {
            *slot = value;
        }
        Ok(())
    }

    pub(super) fn count<T>(&self, key: &'a str, range: RangeInclusive<i64>) -> Result<Option<T>, ConfigError>
    where
        T: TryFrom<i64>,
    {
        let outside =
            || self.error(key, format!("expected a number from {} to {}", range.start(), range.end()));
        let within =
            |count: i64| T::try_from(count).ok().filter(|_| range.contains(&count)).ok_or_else(outside);
        self.get(key)?.map(within).transpose()
    }

    /// If the key is there, `holds` must.
    pub(super) fn check(&self, key: &'a str, holds: bool, otherwise: &str) -> Result<(), ConfigError> {
        if holds || !self.has(key) { Ok(()) } else { Err(self.error(key, otherwise)) }
    }

    /// If the key is there and `holds` does not, that is worth a warning.
    pub(super) fn warn_unless(&self, key: &'a str, holds: bool, otherwise: &str) {
        if let Some(item) = self.item(key).filter(|_| !holds) {
            item.warn(otherwise);
        }
    }

    /// For a route whose settings do not go together, wherever each of them is set.
    pub(super) fn route_error(&self, message: impl std::fmt::Display) -> ConfigError {
        ConfigError { at: self.found.map(|(table, _)| table.at), message: message.to_string() }
    }

    pub(super) fn route_warning(&self, warning: &str) {
        if let Some((table, _)) = self.found {
            table.file.warnings.borrow_mut().push(self.route_error(warning));
        }
    }

    /// At the key, or at the table if the key is not in it.
    pub(super) fn error(&self, key: &'a str, message: impl std::fmt::Display) -> ConfigError {
        match (self.item(key), self.found) {
            (Some(item), _) => item.error(message),
            (None, Some((table, _))) => table.error(format!("`{key}`: {message}")),
            (None, None) => ConfigError { at: None, message: format!("`{key}`: {message}") },
        }
    }
}
