//! `session.lookup`: claims from what the origin says of a token.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use http::uri::PathAndQuery;

use super::asker::{Asker, Selection};
use super::identity::{Forward, Identity, NotLive, Session};
use super::inquiry::{Authority, Finding, Inquirer, Inquiry, Probes, Projection};
use super::token::{LONGEST_TOKEN, Token, TokenPlace};
use crate::cache::NoValue;
use crate::clock::Moment;
use crate::policy::key::KeyParts;
use crate::policy::key::claims::ClaimName;
use crate::purge::marker::PurgeKeys;
use crate::purge::mirror::Stamp;
use crate::route::Routes;

/// The `route` label of the lookups' calls to the origin.
pub(super) const ROUTE: &str = "(session lookup)";

#[derive(Clone, PartialEq)]
pub(crate) struct LookupSettings {
    pub(crate) path: PathAndQuery,
    /// How long a response is trusted.
    pub(crate) refresh: Duration,
    /// How much longer it is, while the origin is failing.
    pub(crate) grace: Duration,
    pub(crate) upstream: String,
}

impl fmt::Display for LookupSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [refresh, grace] = [self.refresh, self.grace].map(humantime::format_duration);
        write!(
            f,
            "lookup {} at upstream {}, refresh {refresh}, grace {grace}",
            self.path.path(),
            self.upstream
        )
    }
}

pub(super) struct Lookup {
    path: PathAndQuery,
    inquirer: Arc<Inquirer>,
}

impl Lookup {
    pub(super) fn new(
        settings: &LookupSettings,
        place: &TokenPlace,
        forward: &Forward,
        routes: &Routes,
        authority: &Authority,
    ) -> Self {
        let named = routes.all().iter().flat_map(|route| route.claims());
        let named = named.chain(forward.iter().map(|(claim, _)| claim)).chain(ClaimName::always_read());
        let projection =
            Projection::new(named.cloned().collect(), routes.all().iter().any(|route| route.rules.shadow));
        let scope = [ROUTE.into(), settings.path.to_string(), place.to_string()].into_iter();
        let forwards = forward.iter().map(|(claim, name)| format!("{claim} as {name}"));
        let inquirer = Inquirer {
            fingerprint: authority.fingerprint(scope.chain(projection.scope()).chain(forwards)),
            terms: authority.terms(settings.refresh, settings.grace, routes.all()[0].rules.settle),
            metrics: authority.engine.metrics.route(ROUTE),
            selection: Selection {
                other_cookies: false,
                host: authority.upstream.settings.preserve_host,
                forwarded: (forward.iter().map(|(_, name)| name.clone()).collect(), false),
            },
            projection,
            forward: forward.into(),
            refusals: &[401, 403],
            probes: Some(Probes::new(place.clone())),
            authority: authority.clone(),
        };
        Self { path: settings.path.clone(), inquirer: Arc::new(inquirer) }
    }

    /// The token's identity, if this instance knows it without asking.
    pub(super) fn recognise(&self, token: Token, asker: Asker, now: Moment) -> Option<Identity> {
        if !(1..=LONGEST_TOKEN).contains(&token.sent.len()) {
            return Some(Err(NotLive::TOO_LONG));
        }
        self.inquirer.recall(&self.key(asker), now).map(identity)
    }

    pub(super) async fn identify(&self, token: Token<'_>, asker: Asker<'_>) -> Identity {
        match self.recognise(token, asker, Moment::now()) {
            Some(known) => known,
            None => identity(self.inquiry(asker).find().await),
        }
    }

    pub(super) async fn confirm(
        &self,
        asker: Asker<'_>,
        since: Stamp,
        agrees: impl FnOnce(&Session) -> bool,
    ) -> bool {
        self.inquiry(asker).confirm(since, agrees).await
    }

    fn key(&self, asker: Asker) -> KeyParts {
        self.inquirer.key(asker, [""; 0])
    }

    /// It has no path, so that only its token's tag and a purge of everything forget it.
    fn inquiry(&self, asker: Asker) -> Arc<Inquiry> {
        let purge_keys = PurgeKeys { path: Box::default(), hashes: Box::default() };
        self.inquirer.inquiry(asker, &self.key(asker), self.path.clone().into(), &purge_keys).into()
    }
}

fn identity(finding: Finding) -> Identity {
    finding.map_err(|why| match why {
        NoValue::Refused { status: StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, .. } => {
            NotLive::Rejected("the lookup answered 401 or 403")
        }
        NoValue::Refused { status, .. } if status.is_success() => {
            NotLive::Rejected("the lookup's response has no field that an invented token's lacks")
        }
        _ => NotLive::Unknown(
            "the lookup got no response, or one that is over 256 KiB or neither 2xx, 401 nor 403",
        ),
    })
}
