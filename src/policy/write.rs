//! What a write's response says about whether the origin has changed, and so how it purges.

use http::StatusCode;

use super::outcome::{Failure, Reason};
use super::rules::Rules;
use crate::purge::marker::Effect;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WriteOutcome {
    /// It never got to the origin, or was refused there.
    Unchanged,
    /// It was refused because the resource is not as its client thought, and the client may have that from the cache.
    Conflict,
    Done,
    /// It got a 5xx, which may have followed a commit, or have come from a gateway that stopped waiting for one.
    Failed,
    /// It got a 202 or no whole response, so it may yet commit.
    Unknown,
}

impl WriteOutcome {
    /// `was_resent` says that an earlier attempt broke off, and may have taken effect.
    pub(crate) fn of_response(status: StatusCode, was_resent: bool, rules: &Rules) -> Self {
        match status.as_u16() {
            202 => Self::Unknown,
            ..400 => Self::Done,
            _ if was_resent => Self::Unknown,
            // RFC 9111 §4.4 invalidates only on a status that is not an error.
            _ if rules.follows_origin() => Self::Unchanged,
            409 | 412 => Self::Conflict,
            400..500 => Self::Unchanged,
            _ => Self::Failed,
        }
    }

    pub(crate) fn of_failure(failure: &Failure) -> Self {
        if failure.reason.is_local() || failure.reason == Reason::Unreachable {
            Self::Unchanged
        } else {
            Self::Unknown
        }
    }

    /// The effects of the markers for each thing that the write purges. An error purges softly, so
    /// that an origin which is failing does not lose the entries that cover for it.
    pub(crate) fn effects(self) -> &'static [Effect] {
        match self {
            Self::Unchanged => &[],
            Self::Conflict => &[Effect::Stale],
            Self::Done => &[Effect::Purge],
            Self::Failed => &[Effect::Stale, Effect::Doubt],
            Self::Unknown => &[Effect::Purge, Effect::Doubt],
        }
    }

    /// The same, for a thing that is purged whatever the status is.
    pub(crate) fn certain_effects(self) -> &'static [Effect] {
        if matches!(self, Self::Failed | Self::Unknown) { Self::Unknown } else { Self::Done }.effects()
    }

    /// The outcome if the response's body then breaks off, or is not read to its end.
    pub(crate) fn cut_off(self) -> Self {
        if self == Self::Done { Self::Unknown } else { self }
    }
}

#[cfg(test)]
mod tests {
    use super::WriteOutcome::{Conflict, Done, Failed, Unchanged, Unknown};
    use super::*;
    use crate::policy::rules::Freshness;

    #[test]
    fn each_status_has_an_outcome_by_default_after_a_resend_and_by_the_rfc() {
        let by_rfc = Rules { freshness: Freshness::Origin, ..Rules::default() };
        for (status, expected) in [
            (200, [Done, Done, Done]),
            (202, [Unknown, Unknown, Unknown]),
            (303, [Done, Done, Done]),
            (404, [Unchanged, Unknown, Unchanged]),
            (409, [Conflict, Unknown, Unchanged]),
            (412, [Conflict, Unknown, Unchanged]),
            (500, [Failed, Unknown, Unchanged]),
            (504, [Failed, Unknown, Unchanged]),
        ] {
            let status = StatusCode::from_u16(status).unwrap();
            let outcomes = [(false, &Rules::default()), (true, &Rules::default()), (false, &by_rfc)]
                .map(|(was_resent, rules)| WriteOutcome::of_response(status, was_resent, rules));
            assert_eq!(outcomes, expected, "{status}");
        }
    }
}
