//! What a request says about who sent it: what we believe of that, and what we tell the origin.

use std::net::{IpAddr, SocketAddr};

use http::request::Parts;
use http::{HeaderMap, HeaderValue, Version, header};
use ipnet::IpNet;

use crate::http::fields::{
    X_FORWARDED_FOR, X_FORWARDED_HOST, X_FORWARDED_PROTO, X_REQUEST_ID, extend_list, list, strip_hop_by_hop,
};
use crate::policy::key::credentials::retain_cookies;
use crate::policy::key::harmless::has_client_address;

const LONGEST_REQUEST_ID: usize = 128;

/// The other end of a client's connection.
#[derive(Clone)]
pub(crate) struct Peer {
    pub(super) address: IpAddr,
    /// The address as `X-Forwarded-For` has it, formatted once for the whole connection.
    header: HeaderValue,
    /// The connection has TLS.
    pub(super) secure: bool,
}

impl Peer {
    pub(crate) fn new(address: IpAddr, secure: bool) -> Self {
        let address = address.to_canonical();
        let header = address.to_string().try_into().unwrap_or(HeaderValue::from_static("unknown"));
        Self { address, header, secure }
    }
}

/// Gives a request the shape of HTTP/1.1, and removes the headers that its sender may not set: those
/// of the connection, forwarding headers unless the peer is trusted, and any that `is_reserved`.
/// Returns the client's address, if the peer is a trusted proxy and has named one.
pub(super) fn sanitize(
    head: &mut Parts,
    peer: &Peer,
    trusted_proxies: &[IpNet],
    is_reserved: impl Fn(&str) -> bool,
) -> Option<IpAddr> {
    let trusts = |address: &IpAddr| trusted_proxies.iter().any(|network| network.contains(address));
    let is_trusted = trusts(&peer.address);
    // hyper has answered `Expect` itself.
    strip_hop_by_hop(&mut head.headers, |name| {
        name == "expect" || (!is_trusted && is_forwarding(name)) || is_reserved(name)
    });
    if let Some(host) =
        head.uri.authority().and_then(|authority| authority.as_str().rsplit('@').next()?.parse().ok())
    {
        head.headers.insert(header::HOST, host);
    }
    // HTTP/2 may split cookies over several lines, and HTTP/1.1 allows only one.
    if head.version == Version::HTTP_2 && head.headers.contains_key(header::COOKIE) {
        retain_cookies(&mut head.headers, |_| true);
    }
    let mut client = None;
    // `Forwarded` is not read, because most load balancers pass it on from clients unchecked.
    if is_trusted {
        let hops: Vec<_> = list(&head.headers, X_FORWARDED_FOR).collect();
        for hop in hops.into_iter().rev().map_while(address) {
            client = Some(hop);
            if !trusts(&hop) {
                break;
            }
        }
    }
    client
}

/// Whether the request says that it has been forwarded for someone else.
pub(super) fn is_forwarded(headers: &HeaderMap) -> bool {
    headers
        .keys()
        .any(|name| name == header::VIA || is_forwarding(name.as_str()) || has_client_address(name.as_str()))
}

/// Whether the request has exactly one valid `Host` (RFC 9112 §3.2). With more, the proxy might route
/// by one and the origin by another.
pub(super) fn names_one_host(head: &Parts) -> bool {
    let is_host = |text: &[u8]| {
        let (name, port) = match text.strip_prefix(b"[") {
            Some(rest) => rest
                .iter()
                .position(|&byte| byte == b']')
                .map_or((text, &[][..]), |end| (&rest[..end], &rest[end + 1..])),
            None => text.split_at(text.iter().position(|&byte| byte == b':').unwrap_or(text.len())),
        };
        name.iter().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'_' | b':'))
            && (port.is_empty()
                || port.strip_prefix(b":").is_some_and(|digits| digits.iter().all(u8::is_ascii_digit)))
    };
    let mut hosts = head.headers.get_all(header::HOST).into_iter();
    match (hosts.next(), hosts.next()) {
        (Some(host), None) => is_host(host.as_bytes()),
        (host, _) => host.is_none() && head.version == Version::HTTP_10,
    }
}

#[inline]
fn is_forwarding(name: &str) -> bool {
    let after_x = name.strip_prefix('x').filter(|rest| rest.starts_with(['-', '_'])).map(|rest| &rest[1..]);
    name == "forwarded"
        || after_x.is_some_and(|rest| rest.starts_with("forwarded") || matches!(rest, "real-ip" | "real_ip"))
}

fn address(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop).ok()?;
    let address: IpAddr = hop.parse().or_else(|_| hop.parse().map(|socket: SocketAddr| socket.ip())).ok()?;
    Some(address.to_canonical())
}

/// For `preserve_host`, sets the scheme and host that the origin will be told. They are part of the
/// key then, so this comes before the key is made.
pub(super) fn keep_host(headers: &mut HeaderMap, secure: bool) {
    headers.entry(X_FORWARDED_PROTO).or_insert(scheme(secure));
    if let Some(host) = headers.get(header::HOST).cloned() {
        headers.entry(X_FORWARDED_HOST).or_insert(host);
    }
}

pub(super) fn scheme(secure: bool) -> HeaderValue {
    if secure {
        const { HeaderValue::from_static("https") }
    } else {
        const { HeaderValue::from_static("http") }
    }
}

/// Adds the headers that tell the origin who is asking. A memory hit skips this.
pub(super) fn introduce(head: &mut Parts, peer: &Peer, preserve_host: bool) {
    let via = match head.version {
        Version::HTTP_2 => const { HeaderValue::from_static("2 herdless") },
        Version::HTTP_10 => const { HeaderValue::from_static("1.0 herdless") },
        _ => const { HeaderValue::from_static("1.1 herdless") },
    };
    let headers = &mut head.headers;
    extend_list(headers, X_FORWARDED_FOR, peer.header.clone());
    extend_list(headers, header::VIA, via);
    headers.entry(X_FORWARDED_PROTO).or_insert(scheme(peer.secure));
    if !preserve_host {
        headers.remove(X_FORWARDED_HOST);
    }
    request_id(headers);
}

/// The request's id: its own if that is fit for a log, or else a new one.
pub(super) fn request_id(headers: &mut HeaderMap) -> &HeaderValue {
    let is_fit = |id: &HeaderValue| {
        (1..=LONGEST_REQUEST_ID).contains(&id.len()) && id.as_bytes().iter().all(u8::is_ascii_graphic)
    };
    let id = headers.entry(X_REQUEST_ID).or_insert_with(new_id);
    if !is_fit(id) {
        *id = new_id();
    }
    id
}

fn new_id() -> HeaderValue {
    let mut hex = const_hex::Buffer::<16>::new();
    HeaderValue::from_str(hex.format(&rand::random())).unwrap_or(HeaderValue::from_static("-"))
}
