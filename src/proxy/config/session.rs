//! `[session]`: where a request's token is, and the source that turns it into claims.

use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http::{HeaderName, header};
use url::{Position, Url};

use super::table::{ConfigError, Keys, Setting, Table, suggestion};
use crate::fleet::redis::RedisSettings;
use crate::policy::key::claims::ClaimName;
use crate::proxy::list;
use crate::proxy::session::{
    JwksSettings, JwtSettings, Key, KeySource, LoginSettings, LookupSettings, SessionSettings,
    SourceSettings, TokenPlace,
};
use crate::proxy::upstream::UpstreamSettings;

pub(super) const SESSION: Keys =
    &["header", "cookie", "forward", "jwt", "lookup", "key", "ttl", "slide", "redis"];
pub(super) const JWT: Keys =
    &["jwks", "secret", "secret_base64", "public_key", "issuer", "audience", "require", "allow_no_exp", "ca"];
pub(super) const LOOKUP: Keys = &["path", "refresh", "grace", "upstream"];

const LARGEST_PEM: u32 = 64 << 10;
static RESERVED_HEADERS: [HeaderName; 4] =
    [header::HOST, header::CONNECTION, header::CONTENT_LENGTH, header::TRANSFER_ENCODING];

pub(super) fn read(
    top: &Table,
    shared: Option<&RedisSettings>,
    upstreams: &[UpstreamSettings],
) -> Result<Option<SessionSettings>, ConfigError> {
    let table = top.table("session", SESSION)?;
    if !table.is_present() {
        return Ok(None);
    }
    let place = place(&table)?;
    let chosen = one_of(&table, &["key", "jwt", "lookup"])?;
    for key in ["ttl", "slide", "redis"] {
        table.check(key, chosen == "key", "this is for logins in Redis, so it goes with `key`")?;
    }
    let source = match chosen {
        "jwt" => SourceSettings::Jwt(jwt(&table.table("jwt", JWT)?)?),
        "lookup" => SourceSettings::Lookup(lookup(&table.table("lookup", LOOKUP)?, upstreams, &place)?),
        _ => SourceSettings::Logins(logins(&table, shared)?),
    };
    let forward: Vec<(_, HeaderName)> = by_claim(&table, "forward")?;
    let carrier = place.carrier();
    let spares_token = forward.iter().all(|(_, name)| name != carrier);
    table.check("forward", spares_token, "the header that has the token cannot carry a claim too")?;
    for (index, (_, name)) in forward.iter().enumerate() {
        if RESERVED_HEADERS.contains(name) {
            return Err(
                table.error("forward", format!("{name} is part of HTTP itself, and cannot carry a claim"))
            );
        } else if forward[..index].iter().any(|(_, earlier)| earlier == name) {
            return Err(table.error("forward", format!("two claims cannot share the header {name}")));
        }
    }
    Ok(Some(SessionSettings { place, forward, source }))
}

/// Which of `keys` the table has. It must have exactly one.
fn one_of(table: &Table, keys: &[&'static str]) -> Result<&'static str, ConfigError> {
    match keys.iter().copied().filter(|key| table.has(key)).collect::<Vec<_>>()[..] {
        [only] => Ok(only),
        [first, second, ..] => Err(table.error(second, format!("set either this or `{first}`, not both"))),
        [] => {
            let (others, last) = (keys[1..keys.len() - 1].join("`, `"), keys[keys.len() - 1]);
            Err(table.error(keys[0], format!("this is missing; set it, `{others}` or `{last}`")))
        }
    }
}

/// A table whose keys are the names of claims.
fn by_claim<T: Setting>(table: &Table, key: &'static str) -> Result<Vec<(ClaimName, T)>, ConfigError> {
    table.entries(key)?.into_iter().map(|item| Ok((ClaimName::new(item.key), T::read(item)?))).collect()
}

fn place(table: &Table) -> Result<TokenPlace, ConfigError> {
    let Some(cookie) = table.get::<String>("cookie")? else {
        return Ok(TokenPlace::Header(table.get("header")?.unwrap_or(header::AUTHORIZATION)));
    };
    table.check("cookie", !table.has("header"), "the token is in a `header` or a `cookie`, not both")?;
    table.check("cookie", !cookie.is_empty(), "the name is empty")?;
    let is_name = !cookie.contains(['=', ';', ' ']);
    table.check("cookie", is_name, r#"expected only the cookie's name, as in "sid""#)?;
    Ok(TokenPlace::Cookie(cookie))
}

fn logins(table: &Table, shared: Option<&RedisSettings>) -> Result<LoginSettings, ConfigError> {
    // With nothing before the token, a client could name any hash in Redis.
    let key: String = table.require("key")?;
    let key =
        key.split_once("{token}").filter(|(before, after)| !before.is_empty() && !after.contains("{token}"));
    let (before, after) = key.ok_or_else(|| {
        table.error("key", r#"expected a prefix and one {token}, as in "login:token:{token}""#)
    })?;
    let redis = match (table.get("redis")?, shared) {
        (None, None) => {
            return Err(table.error("redis", "sessions live in Redis; set this, or add [redis]"));
        }
        (None, Some(_)) => None,
        (Some(url), None) => Some(RedisSettings::new(url)),
        (Some(url), Some(shared)) => Some(RedisSettings { url, ..shared.clone() }),
    };
    let slides = table.get("slide")?.unwrap_or(true);
    table.warn_unless("ttl", slides, "this does nothing with slide = false");
    let ttl = table.duration_or("ttl", Duration::from_mins(30))?;
    Ok(LoginSettings { key: (before.into(), after.into()), ttl: slides.then_some(ttl), redis })
}

fn lookup(
    table: &Table,
    upstreams: &[UpstreamSettings],
    place: &TokenPlace,
) -> Result<LookupSettings, ConfigError> {
    let path: String = table.require("path")?;
    let path = path.parse().ok().filter(|_| path.starts_with('/'));
    let path =
        path.ok_or_else(|| table.error("path", r#"expected a path at the origin, such as "/api/me""#))?;
    let name = table.get("upstream")?.unwrap_or_else(|| UpstreamSettings::DEFAULT_NAME.to_owned());
    let names: Vec<_> = upstreams.iter().map(|upstream| upstream.name.as_str()).collect();
    let upstream = upstreams.iter().find(|upstream| upstream.name == name);
    // With no upstream at all, the routes have the better message.
    if upstream.is_none() && !names.is_empty() {
        return Err(
            table.error("upstream", format!("no upstream is called {name}; {}", suggestion(&name, &names)))
        );
    }
    let carrier = place.carrier();
    if upstream.is_some_and(|upstream| upstream.headers.iter().any(|(replaced, _)| replaced == carrier)) {
        let problem =
            format!("the upstream's `headers` replace {carrier}, so every token would get the same response");
        return Err(table.error("upstream", problem));
    }
    let refresh = table.duration_or("refresh", Duration::from_secs(30))?;
    Ok(LookupSettings { path, refresh, grace: table.get("grace")?.unwrap_or_default(), upstream: name })
}

fn jwt(table: &Table) -> Result<JwtSettings, ConfigError> {
    let keys = match one_of(table, &["jwks", "secret", "secret_base64", "public_key"])? {
        "secret" => {
            KeySource::Secret(hmac_key(table, "secret", table.require::<String>("secret")?.as_bytes())?)
        }
        "secret_base64" => KeySource::Secret(binary_secret(table)?),
        "public_key" => KeySource::PublicKey(public_key(table)?),
        _ => KeySource::Jwks(jwks(table)?),
    };
    let is_secure = matches!(&keys, KeySource::Jwks(jwks) if jwks.server.secure);
    table.check("ca", is_secure, "this needs an https `jwks`")?;
    let names = |key| {
        let names: Vec<String> = table.get(key)?.unwrap_or_default();
        table.check(key, !names.is_empty() && !names.contains(&String::new()), "this is empty")?;
        Ok(names)
    };
    let (issuers, audiences, require) = (names("issuer")?, names("audience")?, by_claim(table, "require")?);
    let why = "since a provider signs tokens for other APIs too";
    // The kind of a token says nothing about whom it is for.
    let names_client =
        |(claim, _): &(ClaimName, _)| !["typ", "token_use", "token_type"].contains(&claim.field());
    if table.has("jwks") && issuers.is_empty() {
        return Err(table.error("issuer", format!("this is required with `jwks`, {why}")));
    } else if table.has("jwks") && audiences.is_empty() && !require.iter().any(names_client) {
        let instead = "if its tokens have no aud, name your client_id or azp in `require`";
        return Err(table.error("audience", format!("this is required with `jwks`, {why}; {instead}")));
    }
    let is_usual =
        |(claim, _): &(ClaimName, _)| ["client_id", "azp", "cid", "appid", "aud"].contains(&claim.field());
    table.warn_unless(
        "require",
        !table.has("jwks") || !audiences.is_empty() || require.iter().any(is_usual),
        "with no `audience`, this must name your client, as client_id or azp does, or tokens for other APIs are live too",
    );
    let allow_no_exp = table.get("allow_no_exp")?.unwrap_or(false);
    Ok(JwtSettings { keys, issuers, audiences, require, allow_no_exp })
}

/// Takes either alphabet of base64, with or without padding and line breaks.
fn binary_secret(table: &Table) -> Result<Key, ConfigError> {
    let text = table.require::<String>("secret_base64")?.replace('+', "-").replace('/', "_");
    let text: String = text.split_ascii_whitespace().collect();
    let secret = BASE64_URL_SAFE_NO_PAD.decode(text.trim_end_matches('='));
    let secret = secret.map_err(|_| table.error("secret_base64", "this is not base64"))?;
    hmac_key(table, "secret_base64", &secret)
}

fn hmac_key(table: &Table, key: &'static str, secret: &[u8]) -> Result<Key, ConfigError> {
    table.check(key, !secret.is_empty(), "this is empty, so anyone could sign a token")?;
    let is_pem = String::from_utf8_lossy(secret).contains("-----BEGIN");
    table.check(key, !is_pem, "this is a PEM key; name its file in `public_key`")?;
    table.warn_unless(key, secret.len() >= 32, "a secret of under 32 bytes can be guessed from one token");
    Ok(Key::from_secret(secret))
}

fn public_key(table: &Table) -> Result<Key, ConfigError> {
    let is_inline = table.require::<String>("public_key")?.contains("-----BEGIN");
    table.check("public_key", !is_inline, "expected the name of a PEM file, and not the key itself")?;
    let pem = list::read(&table.require::<PathBuf>("public_key")?, LARGEST_PEM);
    Key::from_pem(&pem.map_err(|error| table.error("public_key", error))?)
        .map_err(|error| table.error("public_key", error))
}

fn jwks(table: &Table) -> Result<JwksSettings, ConfigError> {
    let expected = || table.error("jwks", r#"expected a URL such as "https://idp.example/jwks.json""#);
    let url = Url::parse(&table.require::<String>("jwks")?).map_err(|_| expected())?;
    let is_local = matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
    table.warn_unless(
        "jwks",
        url.scheme() == "https" || is_local,
        "over http, whoever is on the way can swap the keys",
    );
    Ok(JwksSettings {
        server: url[..Position::BeforePath].parse().map_err(|_| expected())?,
        path: url[Position::BeforePath..Position::AfterQuery].parse().map_err(|_| expected())?,
        ca: table.get("ca")?.unwrap_or_default(),
    })
}
