//! `strip_prefix`: takes the start off a request's path, and puts it back on the locations in the response.
//!
//! This happens at the call to the origin. So routes, guards, keys and purges know only the client's paths.

use http::{HeaderMap, HeaderValue, Request, Uri, header};
use percent_encoding::percent_decode;
use url::{Position, Url};

use crate::http::fields::X_FORWARDED_HOST;
use crate::http::path::{OWN_HOST, base_url, hostname};

#[derive(Debug)]
pub(crate) struct StripPrefix {
    /// Canonical, with no closing slash.
    pub(crate) path: String,
    /// The upstream's `headers` tell the origin the prefix, so its locations may have it already.
    pub(crate) is_known_to_origin: bool,
}

/// A request that has lost its prefix, as far as is needed to read the locations in its response.
pub(crate) struct Stripped<'a> {
    prefix: &'a StripPrefix,
    client_url: Url,
    origin_url: Url,
    /// The names by which the origin was told that clients reach it.
    hosts: Vec<String>,
}

impl StripPrefix {
    /// The two canonical paths that are both the origin's `/`, if `path` is one of them.
    pub(crate) fn roots(&self, path: &str) -> Option<[String; 2]> {
        matches!(path.strip_prefix(&self.path), Some("" | "/"))
            .then(|| [self.path.clone(), format!("{}/", self.path)])
    }

    /// Takes the prefix off the request's path. `None` if it does not have it, as can be for `[defaults]`.
    pub(crate) fn strip<B>(&self, request: &mut Request<B>) -> Option<Box<Stripped<'_>>> {
        let (uri, headers) = (request.uri(), request.headers());
        let rest = self.rest_of(uri.path())?;
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        let stripped: Uri = format!("/{rest}{query}").parse().ok()?;
        // Only with `preserve_host` is there an `X-Forwarded-Host` by now, and only then are hosts in the key.
        let hosts = headers
            .get(X_FORWARDED_HOST)
            .into_iter()
            .flat_map(|host| [Some(host), headers.get(header::HOST)]);
        let found = Stripped {
            prefix: self,
            client_url: base_url(uri)?,
            origin_url: base_url(&stripped)?,
            hosts: hosts.filter_map(|host| host?.to_str().ok()).map(hostname).collect(),
        };
        *request.uri_mut() = stripped;
        Some(Box::new(found))
    }

    /// What follows the prefix and its slash, as the client wrote it. The prefix matches as routes
    /// do: in decoded form, with repeated slashes merged.
    fn rest_of<'a>(&self, sent: &'a str) -> Option<&'a str> {
        let mut rest = sent.as_bytes();
        for wanted in self.path.bytes() {
            rest = after_byte(rest, wanted)?;
            while let Some(shorter) = after_byte(rest, b'/').filter(|_| wanted == b'/') {
                rest = shorter;
            }
        }
        if !rest.is_empty() {
            rest = after_byte(rest, b'/')?;
        }
        // An origin may take `//a/b` or `/\a/b` for the path `/b`, which no guard has been asked about.
        while let Some(shorter) = rest.strip_prefix(b"/").or_else(|| after_byte(rest, b'\\')) {
            rest = shorter;
        }
        sent.get(sent.len() - rest.len()..)
    }
}

/// The rest of `text`, if it starts with `byte` or with its percent-escape.
fn after_byte(text: &[u8], byte: u8) -> Option<&[u8]> {
    let is_escape = text.get(..3).is_some_and(|start| percent_decode(start).count() == 1);
    let (first, rest) = text.split_at_checked(if is_escape { 3 } else { 1 })?;
    percent_decode(first).eq([byte]).then_some(rest)
}

impl Stripped<'_> {
    /// Turns the origin's paths in `Location` and `Content-Location` into the ones that clients use.
    pub(crate) fn restore_locations(&self, response: &mut HeaderMap) {
        for (name, value) in response {
            if matches!(*name, header::LOCATION | header::CONTENT_LOCATION)
                && let Some(restored) =
                    str::from_utf8(value.as_bytes()).ok().and_then(|text| self.restore(text))
            {
                *value = restored;
            }
        }
    }

    /// `None` for a location that is right as it is.
    fn restore(&self, location: &str) -> Option<HeaderValue> {
        let mut url = self.origin_url.join(location).ok()?;
        let host = hostname(url.host_str()?);
        let is_ours = host == OWN_HOST || self.hosts.contains(&host);
        if !is_ours || (self.prefix.is_known_to_origin && self.prefix.rest_of(url.path()).is_some()) {
            return None;
        }
        url.set_path(&[&self.prefix.path.replace('%', "%25"), url.path()].concat());
        // A relative location usually leads to the same place from the client's URL.
        if self.client_url.join(location).is_ok_and(|reached| reached == url) {
            return None;
        }
        let restored = match location.starts_with("//") {
            _ if host == OWN_HOST => &url[Position::BeforePath..],
            true => &url[Position::AfterScheme..][1..],
            false => url.as_str(),
        };
        restored.try_into().ok()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::http::path::canonical;

    fn prefix(path: &str) -> StripPrefix {
        StripPrefix { path: path.into(), is_known_to_origin: false }
    }

    proptest! {
        #![proptest_config(crate::policy::seeded())]

        #[test]
        fn a_path_is_stripped_just_if_a_route_for_the_prefix_has_it(path in "/(/|%2f|a|%61){0,4}(/|%2F|a|%|%2|;){0,4}") {
            let decoded = canonical(&path).unwrap();
            let wanted = decoded.strip_prefix("/a/a").filter(|rest| rest.is_empty() || rest.starts_with('/'));
            let stripped = prefix("/a/a").rest_of(&path).map(|rest| format!("/{rest}"));
            let stripped = stripped.as_deref().and_then(canonical);
            prop_assert_eq!(stripped.as_deref(), wanted.map(|rest| if rest.is_empty() { "/" } else { rest }));
        }
    }

    #[test]
    fn a_prefix_that_needs_escapes_is_stripped_and_restored() {
        let (prefix, mut request) = (prefix("/café 1"), Request::get("/caf%c3%A9%201/x").body(()).unwrap());

        let stripped = prefix.strip(&mut request).unwrap();

        assert_eq!(request.uri(), "/x");
        assert_eq!(stripped.restore("/y").unwrap(), "/caf%C3%A9%201/y");
    }
}
