//! Routes: their settings, their patterns, and which one a path has.

mod authorize;
mod creation;
#[cfg(feature = "proxy")]
mod describe;
mod interpretation;
mod pattern;
mod purging;
mod request_values;
mod response_headers;
mod settings;
mod strip_prefix;
mod table;
mod tag;
pub(crate) mod template;
mod url;

pub(crate) use self::authorize::Authorize;
pub(crate) use self::creation::Creation;
pub(crate) use self::interpretation::Interpretation;
pub(crate) use self::pattern::Pattern;
pub(crate) use self::request_values::RequestValues;
pub(crate) use self::response_headers::{ResponseHeaders, steers_caches};
pub(crate) use self::settings::{BloomSettings, IdSource, Invalidates, Rate, RateLimit, Route, SessionUse};
pub(crate) use self::strip_prefix::StripPrefix;
pub(crate) use self::table::Routes;
pub(crate) use self::tag::{TagSources, TagTemplate};
pub(crate) use self::url::{LONGEST_URL, UrlError, parse_url, prefix_marker};
