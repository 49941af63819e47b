//! The one spelling of a path that routes, guards and purges go by.

use std::borrow::Cow;

use http::Uri;
use percent_encoding::percent_decode_str;
use url::Url;

/// Decodes a path and merges its repeated slashes. `None` if it is relative or has a dot segment.
pub(crate) fn canonical(path: &str) -> Option<Cow<'_, str>> {
    let is_special = |byte| matches!(byte, b'%' | b'.');
    if path.starts_with('/') && !path.bytes().any(is_special) {
        return Some(merge_slashes(path.into()));
    }
    let path = percent_decode_str(path).decode_utf8_lossy();
    if !path.starts_with('/') || (path.contains('.') && path.split(['/', '\\']).any(is_dot_segment)) {
        return None;
    }
    Some(merge_slashes(path))
}

pub(crate) fn merge_slashes(mut path: Cow<'_, str>) -> Cow<'_, str> {
    if path.as_bytes().windows(2).any(|pair| pair == b"//") {
        let mut previous = ' ';
        path.to_mut().retain(|next| std::mem::replace(&mut previous, next) != '/' || next != '/');
    }
    path
}

/// The canonical path of a request, or its path as it is if it has none.
pub(crate) fn path_of(request: &http::request::Parts) -> Cow<'_, str> {
    canonical(request.uri.path()).unwrap_or(request.uri.path().into())
}

/// Some origins take a backslash for a slash, and servlet containers drop what follows a semicolon.
fn is_dot_segment(segment: &str) -> bool {
    matches!(segment.split(';').next(), Some("." | ".."))
}

/// A `Host` value without its port or closing dot, in lower case.
pub(crate) fn hostname(host: &str) -> String {
    let name = host.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).map_or(host, |(name, _)| name);
    name.trim_end_matches('.').to_ascii_lowercase()
}

/// Stands for the request's own host, whatever the request called that.
pub(crate) const OWN_HOST: &str = "here.invalid";

/// The URL that a relative location is resolved against, for a request to `uri`.
pub(crate) fn base_url(uri: &Uri) -> Option<Url> {
    Url::parse(&format!("http://{OWN_HOST}{}", uri.path())).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_path_agree() {
        for spelling in ["/shop/1", "//shop///1", "/%73hop%2F1", "/shop/%2f%31"] {
            assert_eq!(canonical(spelling).unwrap(), "/shop/1");
        }
    }

    #[test]
    fn dot_segments_are_refused_however_written() {
        for path in ["/a/../b", "/a/%2e%2E/b", "/a%2f.", "/a/..;x/b", "/a\\..\\b", "*"] {
            assert_eq!(canonical(path), None, "{path}");
        }
        assert_eq!(canonical("/a/.well-known/...").unwrap(), "/a/.well-known/...");
    }

    #[test]
    fn a_hostname_has_no_port_dot_or_capitals() {
        assert_eq!(["API.test.:80", "[::1]:80", "[::1]"].map(hostname), ["api.test", "[::1]", "[::1]"]);
    }
}
