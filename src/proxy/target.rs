//! Turns a URL that an operator names into what a client's request for it would be.

use std::net::Ipv4Addr;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Request, Uri, header};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::{LONGEST_URL, Peer, Site, forwarding};
use crate::cache::{CacheRequest, Intent};
use crate::policy::marker::{KeyHash, Marker};
use crate::policy::outcome::Reason;
use crate::policy::path::canonical;
use crate::route::Interpretation;

/// The client that the origin is told of. It may show more to a local one, or to none, and everyone gets the answer.
/// RFC 5737 keeps this address from any real host.
const OUTSIDER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
/// What a browser escapes in a URL that was typed, besides all that is not ASCII.
const TYPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

/// The URL, and its canonical path.
pub(crate) fn parse_url(url: &str) -> Result<(Uri, String), String> {
    let url = utf8_percent_encode(url.trim(), TYPED).to_string();
    let is_ours = |uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https")) || url.starts_with('/');
    let uri = url
        .parse()
        .ok()
        .filter(is_ours)
        .ok_or("expected a path such as /shop/1, or a whole http or https URL")?;
    if url.len() > LONGEST_URL {
        return Err(Reason::UriTooLong.advice().into());
    }
    let path = canonical(uri.path()).ok_or("a path has no . or .. segment")?.into_owned();
    Ok((uri, path))
}

impl Site {
    /// A GET of `url` with `headers`, and why it would bypass the cache if it would.
    pub(crate) async fn ask(
        &self,
        url: &str,
        mut headers: HeaderMap,
        intent: Intent,
    ) -> Result<(Arc<CacheRequest>, Option<Reason>), String> {
        let (uri, path) = parse_url(url)?;
        if let Some(host) = uri.authority().and_then(|authority| authority.as_str().parse().ok()) {
            headers.entry(header::HOST).or_insert(host);
        }
        let index = self.routes.index_of(&headers, &path);
        let lane = &self.lanes[index];
        let secure = uri.scheme_str().map_or(self.secure, |scheme| scheme == "https");
        if lane.preserve_host {
            if !headers.contains_key(header::HOST) {
                return Err("with preserve_host the host is part of the key, so give a whole URL".into());
            }
            forwarding::keep_host(&mut headers, secure);
        }
        let (mut head, ()) = Request::new(()).into_parts();
        (head.uri, head.headers) = (uri, headers);
        self.read_path(index, &mut head).map_err(Reason::advice)?;
        forwarding::introduce(&mut head, &Peer::new(OUTSIDER.into(), secure), lane.preserve_host);
        if let Some(sessions) = self.sessions_for(lane, &head) {
            // An operator needs no login, but one that is named belongs in the key.
            let _ = sessions.identify(&mut head).await;
        }
        let bypass = lane.source.route.rules.bypass(&mut head, false);
        Ok((Arc::new(CacheRequest::of_request(lane.source.clone(), intent, head, Bytes::new())), bypass))
    }

    /// Why a client that asked this would be turned away, its rate aside.
    pub(crate) async fn refusal(&self, ask: &CacheRequest) -> Option<Reason> {
        let mut head = ask.head.clone();
        let own = self.routes.index_of(&head.headers, &ask.path);
        self.check_method(own, &head).err().or(self.recognise(own, &mut head).await.err())
    }

    /// What purges a URL under any host: each reading of its path, or with a `?`, that query as each route keys it.
    pub(crate) fn url_markers(&self, url: &str) -> Result<Vec<Marker>, String> {
        let (uri, _) = parse_url(url)?;
        let readings =
            self.routes.readings(&HeaderMap::new(), uri.path()).ok_or(Reason::BadRequest.advice())?;
        let mut markers = Vec::new();
        for Interpretation { path, .. } in &readings {
            match uri.query() {
                None => markers.push(KeyHash::path(path).into()),
                query => markers.extend(
                    self.routes.under_any_host(path).map(|route| Marker::from(route.query_hash(path, query))),
                ),
            }
        }
        Ok(markers)
    }

    pub(crate) fn prefix_marker(prefix: &str) -> Result<Marker, String> {
        match parse_url(prefix)? {
            (uri, path) if uri.query().is_none() => Ok(Marker::prefix(&path)),
            _ => Err("a prefix is the start of a path, and has no query".into()),
        }
    }
}
