//! `[session]` and `authorize`: turns a request's credentials into claims and permissions.
//!
//! [`Sessions`] finds the token and asks one source about it: `jwt` verifies a signature, `lookup`
//! asks the origin, and `logins` reads the hash that the application keeps in Redis.
//! [`PermissionCheck`] asks the origin what a request may see. It and `lookup` are both an `inquiry`.

mod asker;
mod identity;
mod inquiry;
mod jwt;
mod logins;
mod lookup;
mod permission;
mod seal;
mod sessions;
mod settings;
mod token;

pub(crate) use self::asker::Asker;
pub(crate) use self::identity::{Identity, NotLive};
pub(crate) use self::inquiry::Authority;
pub(crate) use self::jwt::{JwksSettings, JwtSettings, Key, KeySource};
pub(crate) use self::logins::LoginSettings;
pub(crate) use self::lookup::LookupSettings;
pub(crate) use self::permission::{CheckReport, PermissionCheck};
pub(crate) use self::sessions::{SessionReport, Sessions};
pub(crate) use self::settings::{SessionSettings, SourceSettings};
pub(crate) use self::token::{Token, TokenPlace};
