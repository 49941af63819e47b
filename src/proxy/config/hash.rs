//! A hash of the settings that should be the same on every instance of a fleet.
//!
//! It is made from what the file was understood to say, so layout, order and defaults that are
//! spelled out do not change it. Addresses, secrets and an instance's own sizes are left out.

use std::collections::BTreeSet;

use crate::fleet::redis::RedisSettings;
use crate::proxy::gateway::SiteSettings;
use crate::proxy::session::SessionSettings;

/// Twelve hexadecimal digits.
pub(crate) fn fleet_hash(site: &SiteSettings, redis: Option<&RedisSettings>) -> String {
    let mut facts = BTreeSet::new();
    facts.extend(
        site.routes.all().iter().map(|route| format!("route {:?} {:?}", route.name, route.settings())),
    );
    facts.extend(site.upstreams.iter().map(|upstream| {
        let headers: BTreeSet<_> = upstream.headers.iter().map(|(name, _)| name.as_str()).collect();
        let query: BTreeSet<_> = upstream.query.iter().map(|(name, _)| name).collect();
        let rate = upstream.rate.map(|rate| rate.to_string());
        format!(
            "upstream {:?}",
            (&upstream.name, upstream.timeout, upstream.preserve_host, rate, headers, query)
        )
    }));
    facts.extend(site.session.iter().flat_map(SessionSettings::scope).map(|fact| format!("session {fact}")));
    facts
        .extend(redis.map(|redis| format!("redis {:?}", (redis.timeout, redis.purge_log, redis.purge_wait))));

    let mut hasher = blake3::Hasher::new();
    for fact in facts {
        hasher.update(fact.as_bytes()).update(b"\n");
    }
    hasher.finalize().to_hex()[..12].into()
}
