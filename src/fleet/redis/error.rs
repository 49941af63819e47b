//! Why a call to Redis failed, in the few kinds that callers treat differently.

use std::borrow::Cow;

use fred::error::Error;

/// What fred says of `MOVED` and `ASK` when it may follow neither. After `MOVED` it has the new map.
pub(super) const REDIRECTED: &str = "Too many redirections.";

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum RedisError {
    /// Redis cannot be reached, or has stopped answering.
    #[error("{0}")]
    Away(Cow<'static, str>),
    /// The ACL forbids this one call.
    #[error("{0}")]
    Denied(String),
    #[error("out of memory")]
    Full,
    #[error("a key holds a value of the wrong type")]
    WrongType,
    /// The key's slot is moving to another node.
    #[error("the cluster is resharding")]
    Resharding,
    /// Other records took up all the room for bytes in flight, for as long as the caller would wait.
    #[error("too many bytes are in flight")]
    Congested,
    /// A value was not sent, because Redis closes a connection that sends it one so long.
    #[error("a value is over proto-max-bulk-len")]
    TooLarge,
}

impl RedisError {
    /// For a background loop: `Ok` unless its next round is sure to fail too. The link itself
    /// ends the loops of a connection that is lost.
    pub(crate) fn unless_transient(self) -> Result<(), Self> {
        if matches!(self, Self::Denied(_)) { Err(self) } else { Ok(()) }
    }

    /// A fixed word for the error, as its span has it.
    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::Away(_) => "away",
            Self::Denied(_) => "denied",
            Self::Full => "full",
            Self::WrongType => "wrong-type",
            Self::Resharding => "resharding",
            Self::Congested => "congested",
            Self::TooLarge => "too-large",
        }
    }

    pub(super) fn of(error: &Error) -> Self {
        let details = error.details();
        match details.split(' ').next() {
            Some("OOM") => Self::Full,
            Some("WRONGTYPE") => Self::WrongType,
            Some("NOPERM") => Self::Denied(details.into()),
            Some("TRYAGAIN") => Self::Resharding,
            _ if details == REDIRECTED => Self::Resharding,
            Some(code @ ("NOAUTH" | "WRONGPASS")) => Self::Away(
                format!("{code}: Redis refused the password; give it as redis://USER:PASSWORD@HOST").into(),
            ),
            _ if details.contains("CertificateRequired") => Self::Away(
                "Redis wants a client certificate; give one as redis.tls = { cert = \"FILE\", key = \"FILE\" }".into(),
            ),
            _ => Self::Away(details.to_owned().into()),
        }
    }
}
