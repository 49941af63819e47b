//! URLs as an operator types them, and the markers that purge them.

use http::{HeaderMap, Uri};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::interpretation::Interpretation;
use super::table::Routes;
use crate::http::path::canonical;
use crate::policy::outcome::Reason;
use crate::purge::marker::{KeyHash, Marker, other_spelling};

pub(crate) const LONGEST_URL: usize = 16 << 10;
/// What a browser escapes in a URL that was typed, besides all that is not ASCII.
const TYPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

#[derive(Debug, thiserror::Error)]
pub(crate) enum UrlError {
    #[error("expected a path such as /shop/1, or a whole http or https URL")]
    NotAUrl,
    #[error("a path has no . or .. segment")]
    DotSegment,
    #[error("a prefix is the start of a path, and has no query")]
    PrefixWithQuery,
    #[error("with preserve_host the host is part of the key, so give a whole URL")]
    NeedsHost,
    /// A client's request for it would be refused.
    #[error("{}", .0.advice())]
    Refused(Reason),
}

/// Parses a path or a whole URL. Returns its canonical path too.
pub(crate) fn parse_url(url: &str) -> Result<(Uri, String), UrlError> {
    let url = utf8_percent_encode(url.trim(), TYPED).to_string();
    let is_ours = |uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https")) || url.starts_with('/');
    let uri = url.parse().ok().filter(is_ours).ok_or(UrlError::NotAUrl)?;
    if url.len() > LONGEST_URL {
        return Err(UrlError::Refused(Reason::UriTooLong));
    }
    let path = canonical(uri.path()).ok_or(UrlError::DotSegment)?.into_owned();
    Ok((uri, path))
}

/// The marker that purges every path which starts with `prefix`, under any host.
pub(crate) fn prefix_marker(prefix: &str) -> Result<Marker, UrlError> {
    match parse_url(prefix)? {
        (uri, path) if uri.query().is_none() => Ok(Marker::prefix(&path)),
        _ => Err(UrlError::PrefixWithQuery),
    }
}

impl Routes {
    /// The markers that purge each interpretation of a URL, under any host. A URL with no `?` covers
    /// every query. One with a `?` covers that query alone, as each route keys it.
    pub(crate) fn url_markers(&self, url: &str) -> Result<Vec<Marker>, UrlError> {
        let (uri, _) = parse_url(url)?;
        let interpretations = self
            .interpretations(&HeaderMap::new(), uri.path())
            .ok_or(UrlError::Refused(Reason::BadRequest))?;
        let mut markers = Vec::new();
        for Interpretation { path, .. } in &interpretations {
            match uri.query() {
                None => markers.push(KeyHash::path(path).into()),
                query => {
                    for path in other_spelling(path).as_deref().into_iter().chain([path.as_str()]) {
                        let routes = self.under_any_host(path);
                        markers.extend(routes.map(|route| Marker::from(route.query_hash(path, query))));
                    }
                }
            }
        }
        Ok(markers)
    }
}
