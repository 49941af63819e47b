//! `[session]`: turns a request's token into claims.
//!
//! [`Sessions`] finds the token and asks one source about it: `jwt` verifies a signature, `lookup`
//! asks the origin, and `logins` reads the hash that the application keeps in Redis.

mod identity;
mod jwt;
mod logins;
mod lookup;
mod seal;
mod sessions;
mod settings;
mod token;

pub(crate) use self::identity::{Identity, NotLive};
pub(crate) use self::jwt::{JwksSettings, JwtSettings, Key, KeySource};
pub(crate) use self::logins::LoginSettings;
pub(crate) use self::lookup::LookupSettings;
pub(crate) use self::sessions::{SessionReport, Sessions};
pub(crate) use self::settings::{SessionSettings, SourceSettings};
pub(crate) use self::token::TokenPlace;
