//! Where a socket is: at an IP address and a port, or in a file.

use std::fmt;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use serde::{Serialize, Serializer};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Address {
    Tcp(SocketAddr),
    Unix(Arc<Path>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum BadSocketPath {
    #[error("a Unix socket needs an absolute path, as in unix:/run/app.sock")]
    Relative,
    #[error("the path of a Unix socket is at most 107 bytes long, none of them NUL")]
    Unusable,
    #[error("write a Unix socket as unix:/run/app.sock, with no http:// before it and no :/path after it")]
    AsInNginx,
}

impl Address {
    pub(crate) fn tcp(&self) -> Option<SocketAddr> {
        if let Self::Tcp(address) = self { Some(*address) } else { None }
    }
}

/// The path in `unix:/path`, as gunicorn writes it, or in Puma's `unix:///path`.
/// `None` for text that does not name a Unix socket.
pub(crate) fn socket_path(text: &str) -> Result<Option<Arc<Path>>, BadSocketPath> {
    if text.to_ascii_lowercase().contains("://unix:/") {
        return Err(BadSocketPath::AsInNginx);
    }
    let Some((_, rest)) = text.split_once(':').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("unix"))
    else {
        return Ok(None);
    };
    // A host can be named `unix` too.
    if rest.parse::<u16>().is_ok() {
        return Ok(None);
    }
    if rest.contains(":/") || rest.ends_with(".sock:") {
        return Err(BadSocketPath::AsInNginx);
    }
    let path = Path::new(rest.strip_prefix("//").unwrap_or(rest));
    if !path.is_absolute() {
        return Err(BadSocketPath::Relative);
    }
    std::os::unix::net::SocketAddr::from_pathname(path).map_err(|_| BadSocketPath::Unusable)?;
    Ok(Some(path.into()))
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self::Tcp(address)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

impl Serialize for Address {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_socket_is_written_as_gunicorn_or_as_puma_does() {
        for text in ["unix:/run/a.sock", "unix:///run/a.sock", "UNIX:/run/a.sock"] {
            assert_eq!(socket_path(text), Ok(Some(Path::new("/run/a.sock").into())));
        }
        for text in ["127.0.0.1:80", "unix:8080", "http://unix"] {
            assert_eq!(socket_path(text), Ok(None));
        }
        for text in ["unix:", "unix:a.sock", "unix://run/a.sock"] {
            assert_eq!(socket_path(text), Err(BadSocketPath::Relative));
        }
        for text in ["http://unix:/run/a.sock:/", "unix:/run/a.sock:/api", "unix:/run/a.sock:"] {
            assert_eq!(socket_path(text), Err(BadSocketPath::AsInNginx));
        }
        assert_eq!(socket_path(&format!("unix:/{}", "a".repeat(107))), Err(BadSocketPath::Unusable));
    }
}
