//! What one purge is aimed at.

/// In one request. Each takes a marker in the purge log.
pub(crate) const MOST_TARGETS: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Target {
    /// A path under any host and with any query, or if it has a query, with that one only.
    Url(String),
    /// Every path that starts with this.
    Prefix(String),
    Tag(String),
    All,
}

impl Target {
    /// Enough of it to find it in a list, for an error message. A URL's login and query are left out.
    pub(crate) fn describe(&self) -> String {
        const SHOWN: usize = 80;
        let (kind, text) = match self {
            Self::Url(url) => ("the URL", url),
            Self::Prefix(prefix) => ("the prefix", prefix),
            Self::Tag(tag) => ("the tag", tag),
            Self::All => return "everything".into(),
        };
        let public = text.split('?').next().and_then(|text| text.rsplit('@').next()).unwrap_or_default();
        format!("{kind} {:?}", &public[..public.floor_char_boundary(SHOWN)])
    }
}
