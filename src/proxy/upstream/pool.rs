//! The idle keep-alive connections to one replica.

use std::time::Duration;

use http::{HeaderMap, HeaderName};
use parking_lot::Mutex;

use super::connector::Connection;
use crate::clock::Moment;
use crate::http::fields::{cut, delta_seconds, list, unquoted};

const KEEP_ALIVE: HeaderName = HeaderName::from_static("keep-alive");
/// Allows for the trip of the last response here and of the next request back.
const KEEP_ALIVE_MARGIN: Duration = Duration::from_secs(1);

/// Each connection with the time when it expires, the most recently used last.
#[derive(Default)]
pub(super) struct Pool(Mutex<Vec<(Connection, Moment)>>);

impl Pool {
    pub(super) async fn take(&self, now: Moment) -> Option<Connection> {
        loop {
            let (mut connection, expires) = self.0.lock().pop()?;
            if now < expires && connection.requests.ready().await.is_ok() {
                return Some(connection);
            }
        }
    }

    pub(super) fn put(&self, connection: Connection, expires: Moment) {
        self.0.lock().push((connection, expires));
    }

    pub(super) fn close_expired(&self, now: Moment) {
        self.0.lock().retain(|(connection, expires)| now < *expires && !connection.requests.is_closed());
    }
}

/// How long a connection may be reused after this response. It ends before the origin's
/// `Keep-Alive: timeout` does, because a write that crosses the origin's close cannot be retried.
pub(super) fn reusable_for(response: &HeaderMap, idle_timeout: Duration) -> Duration {
    let announced = list(response, KEEP_ALIVE).find_map(|parameter| match cut(parameter, b'=') {
        (name, Some(seconds)) if name.eq_ignore_ascii_case(b"timeout") => delta_seconds(unquoted(seconds)),
        _ => None,
    });
    let with_margin = |timeout: Duration| timeout.saturating_sub(KEEP_ALIVE_MARGIN).max(timeout / 2);
    announced.map_or(idle_timeout, with_margin).min(idle_timeout)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::headers;

    #[test]
    fn a_connection_expires_before_the_origin_would_close_it() {
        for (announced, millis) in [
            ("timeout=5, max=100", 4000),
            ("max=100, Timeout = \"5\"", 4000),
            ("timeout=1", 500),
            ("timeout=0", 0),
            ("timeout=600", 50_000),
            ("timeout=soon", 50_000),
        ] {
            let span = reusable_for(&headers(&[("keep-alive", announced)]), Duration::from_secs(50));
            assert_eq!(span.as_millis(), millis, "{announced}");
        }
    }
}
