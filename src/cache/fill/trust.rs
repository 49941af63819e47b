//! Gathers what `policy::freshness::doubt` needs to decide how far a fetched response is trusted.

use super::decide::Fill;
use crate::cache::engine::Engine;
use crate::cache::lookup::decide::newest;
use crate::cache::request::Intent;
use crate::cache::verify::compare;
use crate::clock::Moment;
use crate::policy::comparison::{Change, Content};
use crate::policy::freshness::doubt::TrustLimit;
use crate::policy::record::draft::Draft;
use crate::policy::record::entry::Record;

/// The limit on a response that was requested at `began`. `in_redis` is what Redis held under the
/// fill's key, even if that has been purged.
pub(super) async fn limit(
    engine: &Engine,
    fill: &Fill,
    draft: &Draft,
    in_redis: Option<Record>,
    began: Moment,
) -> Option<TrustLimit> {
    // The caller of `set` has the value at hand, and does not read it from an origin that may lag.
    if fill.request.intent == Intent::Set {
        return None;
    }
    let purges = engine.purges();
    let limit_after =
        |recent| TrustLimit::of_fetch(recent, fill.request.rules().settle, began, Moment::now());
    // If nothing at all was purged lately, the response's own keys need not be worked out.
    limit_after(purges.recent())?;
    let (variant, purge_keys) = fill.destination_of(draft);
    let limit = limit_after(purges.recent_for(&purge_keys))?;

    let in_redis = in_redis.filter(|_| variant == fill.variant);
    let Some((Record::Entry(previous), _)) = newest(engine.memory.get(&variant.key), in_redis, |_| true)
    else {
        return Some(limit);
    };
    let earlier = &previous.metadata;
    let is_one_purge = purges.has_one_purge_since(earlier.stamp, [&earlier.purge_keys, &purge_keys]);
    let if_changed = limit.after_change(previous.limit, is_one_purge);
    let content = Content::new(draft.status, &draft.headers, draft.body.clone());
    if if_changed != Some(limit) && compare(&fill.request, &previous, content).await == Change::Changed {
        if_changed
    } else {
        Some(limit)
    }
}
