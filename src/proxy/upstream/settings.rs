//! An upstream's settings, and how they shape a request and its response.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, header};

use crate::address::{Address, BadSocketPath, socket_path};
use crate::http::fields::X_FORWARDED_PROTO;
use crate::route::Rate;
use crate::tls::ClientTls;

/// This has no `Debug`, because `headers` and `query` hold secrets.
#[derive(Clone, PartialEq)]
pub(crate) struct UpstreamSettings {
    pub(crate) name: String,
    /// There is at least one, and every address of each is a replica.
    pub(crate) urls: Vec<OriginUrl>,
    pub(crate) timeout: Duration,
    pub(crate) idle_timeout: Duration,
    pub(crate) max_concurrency: usize,
    /// The bound on calls that have left `max_concurrency` because they wait only for their clients.
    pub(crate) max_slow_clients: usize,
    pub(crate) max_queue: usize,
    pub(crate) queue_timeout: Duration,
    pub(crate) preserve_host: bool,
    pub(crate) rate: Option<Rate>,
    /// An empty value removes the header.
    pub(crate) headers: Vec<(HeaderName, HeaderValue)>,
    pub(crate) query: Vec<(String, String)>,
    pub(crate) tls: ClientTls,
}

impl UpstreamSettings {
    /// The name of `[upstream]`.
    pub(crate) const DEFAULT_NAME: &str = "default";

    pub(crate) fn new(name: &str, urls: Vec<OriginUrl>) -> Self {
        Self {
            name: name.into(),
            urls,
            timeout: Duration::from_mins(1),
            idle_timeout: Duration::from_secs(50),
            max_concurrency: 256,
            max_slow_clients: 1024,
            max_queue: 1024,
            queue_timeout: Duration::from_secs(30),
            preserve_host: false,
            rate: None,
            headers: Vec::new(),
            query: Vec::new(),
            tls: ClientTls::default(),
        }
    }

    /// Rewrites a client's request for the origin at `url`.
    pub(super) fn rewrite_request(&self, request: &mut Parts, url: &OriginUrl) -> Result<(), http::Error> {
        request.version = http::Version::HTTP_11;
        if !url.base.is_empty() || !self.query.is_empty() || request.uri.authority().is_some() {
            let path = [&url.base, request.uri.path()].concat();
            request.uri = self.target(&path, request.uri.query()).parse()?;
        }
        if !self.preserve_host || !request.headers.contains_key(header::HOST) {
            request.headers.insert(header::HOST, url.authority.clone());
        }
        for (name, value) in &self.headers {
            if value.is_empty() {
                request.headers.remove(name)
            } else {
                request.headers.insert(name, value.clone())
            };
        }
        Ok(())
    }

    /// The request target, with the upstream's `query` parameters in place of any of the same name.
    fn target(&self, path: &str, query: Option<&str>) -> String {
        let is_ours = |pair: &str| {
            let name = url::form_urlencoded::parse(pair.as_bytes()).next();
            name.is_some_and(|(name, _)| self.query.iter().any(|(ours, _)| *ours == name))
        };
        let added = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.query).finish();
        let kept = query.into_iter().flat_map(|query| query.split('&')).filter(|pair| !is_ours(pair));
        let pairs: Vec<_> = kept.chain(Some(added.as_str()).filter(|added| !added.is_empty())).collect();
        [path, if pairs.is_empty() { "" } else { "?" }, &pairs.join("&")].concat()
    }

    /// Whether the origin is told that the client of this request came by HTTPS.
    pub(super) fn tells_https(&self, request: &HeaderMap) -> bool {
        let fixed =
            self.headers.iter().find_map(|(name, value)| (name == X_FORWARDED_PROTO).then_some(value));
        fixed.or_else(|| request.get(X_FORWARDED_PROTO)).is_some_and(|scheme| scheme == "https")
    }

    /// Turns locations inside the upstream into the paths that clients reach them by.
    pub(super) fn rewrite_locations(&self, response: &mut HeaderMap, url: &OriginUrl, was_told_https: bool) {
        for (name, value) in response {
            let is_location = matches!(*name, header::LOCATION | header::CONTENT_LOCATION);
            if !is_location && (self.query.is_empty() || name != header::LINK) {
                continue;
            }
            let Ok(text) = str::from_utf8(value.as_bytes()) else { continue };
            let rewritten: String = if is_location {
                self.scrub(url.path_of(text, was_told_https).as_deref().unwrap_or(text))
            } else {
                text.split_inclusive('>').map(|link| self.scrub(link)).collect()
            };
            if let Ok(rewritten) = rewritten.try_into() {
                *value = rewritten;
            }
        }
    }

    /// Removes the upstream's `query` parameters from a URL. They may be secret, and redirects and
    /// links to the next page often repeat the request's query.
    fn scrub(&self, url: &str) -> String {
        let Some((path, rest)) = url.split_once('?') else { return url.into() };
        let (query, tail) = rest.split_at(rest.find(['#', '>']).unwrap_or(rest.len()));
        let is_ours = |pair: &str| {
            let mut decoded = url::form_urlencoded::parse(pair.as_bytes());
            decoded.any(|(name, value)| self.query.iter().any(|ours| ours.0 == name && ours.1 == value))
        };
        let kept: Vec<_> = query.split('&').filter(|pair| !is_ours(pair)).collect();
        [path, if kept.is_empty() && !path.is_empty() { "" } else { "?" }, &kept.join("&"), tail].concat()
    }
}

/// Where an origin is: a scheme, a host and port, and perhaps a base path. Or else a Unix socket.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct OriginUrl {
    pub(crate) secure: bool,
    pub(super) host: String,
    pub(super) port: u16,
    pub(crate) authority: HeaderValue,
    /// The scheme and authority.
    root: String,
    /// Empty, or a path with no closing slash.
    pub(crate) base: String,
    /// With this, the other fields are those of `http://localhost`.
    socket: Option<Arc<Path>>,
}

impl OriginUrl {
    /// What follows the base path in a location that points into this origin.
    ///
    /// An origin that was told of HTTPS puts that scheme before its own address. From any other, such a
    /// location asks the client to change to HTTPS, and as a path it would redirect to itself.
    fn path_of(&self, location: &str, was_told_https: bool) -> Option<String> {
        let (scheme, address) = self.root.split_once("//")?;
        let path = match location.split_once("//") {
            Some((said, rest))
                if said.is_empty() || said == scheme || (said == "https:" && was_told_https) =>
            {
                rest.strip_prefix(address)?
            }
            _ if location.starts_with('/') => location,
            _ => return None,
        };
        let rest = path.strip_prefix(&self.base)?;
        match rest.as_bytes() {
            [] | [b'?' | b'#', ..] => Some(format!("/{rest}")),
            // A browser would take what follows for a host.
            [b'/', b'/' | b'\\', ..] => None,
            _ => rest.starts_with('/').then(|| rest.into()),
        }
    }

    /// The address, unless the URL has a name to look up.
    pub(crate) fn literal_address(&self) -> Option<Address> {
        match &self.socket {
            Some(path) => Some(Address::Unix(path.clone())),
            None => Some(SocketAddr::new(self.host.parse().ok()?, self.port).into()),
        }
    }

    /// The URL as requests have it.
    pub(super) fn over_http(&self) -> String {
        [self.root.as_str(), &self.base].concat()
    }

    pub(crate) fn is_loopback_port(&self, port: u16) -> bool {
        self.socket.is_none() && self.port == port && matches!(&*self.host, "localhost" | "127.0.0.1")
    }
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum OriginUrlError {
    #[error("expected a URL such as http://127.0.0.1:3000 or unix:/run/app.sock")]
    NotAUrl,
    #[error(transparent)]
    SocketPath(#[from] BadSocketPath),
    #[error("a URL takes no user or password; set the upstream's `headers` instead")]
    HasCredentials,
    #[error("a URL takes no query or fragment; set the upstream's `query` instead")]
    HasQuery,
}

impl std::str::FromStr for OriginUrl {
    type Err = OriginUrlError;

    fn from_str(text: &str) -> Result<Self, OriginUrlError> {
        if let Some(path) = socket_path(text)? {
            return Ok(Self { socket: Some(path), .."http://localhost".parse()? });
        }
        let expected = OriginUrlError::NotAUrl;
        let url = url::Url::parse(text)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or(expected)?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(OriginUrlError::HasCredentials);
        }
        if url.query().is_some() || url.fragment().is_some() {
            return Err(OriginUrlError::HasQuery);
        }
        Ok(Self {
            secure: url.scheme() == "https",
            host: url.host_str().ok_or(expected)?.trim_matches(['[', ']']).into(),
            port: url.port_or_known_default().ok_or(expected)?,
            authority: url.authority().parse().map_err(|_| expected)?,
            root: url[..url::Position::BeforePath].into(),
            base: url.path().trim_end_matches('/').into(),
            socket: None,
        })
    }
}

impl std::fmt::Display for OriginUrl {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.socket {
            Some(path) => write!(f, "unix:{}", path.display()),
            None => write!(f, "{}{}", self.root, self.base),
        }
    }
}
