//! Routes that were caching instead of being in shadow mode. Nothing was learned about what changes them, so
//! the advice has each write go on purging them as it does now.

use http::Method;

use super::grouping::Group;
use super::kept::Kept;
use super::report::{PurgeAdvice, WriteAdvice};
use super::tags::names_for;
use crate::route::{Invalidates, TagTemplate};

/// A tag for all the entries of such a route, for the writes that purge everything now and will no longer.
pub(super) fn whole_tag(group: &Group) -> String {
    format!("all-{}", names_for(&group.path).swap_remove(0))
}

/// Adds to `write`, which is made on the route of `own`, its present purges of the unwatched routes.
pub(super) fn keep_purging(write: &mut WriteAdvice, own: &Group, groups: &[Group], kept: &Kept) {
    let Ok(method) = write.method.parse::<Method>() else { return };
    let covers_all = |entry: &Invalidates| entry.prefixes.iter().any(|prefix| prefix.to_string() == "/");
    let purges_everything_now = own.route.invalidates_by(&method).any(covers_all);
    for group in groups.iter().filter(|group| group.is_unwatched()) {
        let tags = if purges_everything_now {
            vec![whole_tag(group)]
        } else {
            let reaches_it = |purged: &&TagTemplate| group.route.tags.iter().any(|tag| tag.may_equal(purged));
            let purged = own.route.purged_tags(&method).filter(reaches_it).map(ToString::to_string);
            // The purges that the user wrote are carried over with the user's other settings.
            purged.filter(|tag| kept.is_advised_purge(own.position, tag)).collect()
        };
        let purge = |tag| PurgeAdvice { route: group.name(), tag: Some(tag), changes: 0 };
        write.purges.extend(tags.into_iter().map(purge));
    }
}
