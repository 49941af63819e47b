//! `authorize`: whether the origin lets a request see a route's resource, and with which permissions.

use std::sync::Arc;

use http::Request;
use serde::Serialize;
use serde_json::Value;

use super::asker::{Asker, Selection};
use super::identity::Forward;
use super::inquiry::{Authority, Finding, Inquirer, Inquiry, Projection, is_guest};
use crate::cache::NoValue;
use crate::clock::Moment;
use crate::http::path::{canonical, path_of};
use crate::policy::key::{KeyParts, Permissions};
use crate::policy::outcome::Reason;
use crate::purge::marker::{KeyHash, PurgeKeys};
use crate::purge::mirror::Stamp;
use crate::route::{Authorize, Route, TagSources};

/// One route's check.
pub(crate) struct PermissionCheck {
    route: Arc<Route>,
    settings: Arc<Authorize>,
    inquirer: Arc<Inquirer>,
}

/// What `explain` says about a request's check.
#[derive(Serialize)]
pub(crate) struct CheckReport {
    /// `None` if the request's path gives none.
    path: Option<String>,
    passed: bool,
    why: String,
    /// What the response has at the pointers in `authorize.key`.
    values: Option<Value>,
}

impl PermissionCheck {
    /// The `route` label of the checks' calls to the origin.
    pub(crate) const ROUTE: &str = "(permission check)";

    /// `None` for a route that has no `authorize`, or caches nothing.
    pub(crate) fn new(route: &Arc<Route>, forward: &Forward, authority: &Authority) -> Option<Self> {
        let settings = route.authorize.clone().filter(|_| route.rules.cache && !route.rules.shadow)?;
        let projection = Projection::new(settings.key.clone(), false);
        let prefix = route.strip_prefix.as_ref().map(|prefix| prefix.path.clone()).unwrap_or_default();
        // Routes that have the same check share its results.
        let scope = [Self::ROUTE.into(), settings.path.to_string(), prefix].into_iter();
        let scope = scope.chain(projection.scope()).chain(settings.tags.iter().map(ToString::to_string));
        let times = format!("{:?} {:?}", settings.refresh, settings.grace);
        let inquirer = Inquirer {
            fingerprint: authority.fingerprint(scope.chain([times])),
            terms: authority.terms(settings.refresh, settings.grace, route.rules.settle),
            metrics: authority.engine.metrics.route(Self::ROUTE),
            selection: Selection {
                other_cookies: true,
                host: authority.upstream.settings.preserve_host,
                forwarded: (forward.iter().map(|(_, name)| name.clone()).collect(), true),
            },
            projection,
            forward: Vec::new(),
            refusals: &[401, 403, 404],
            probes: None,
            authority: authority.clone(),
        };
        Some(Self { route: route.clone(), settings, inquirer: Arc::new(inquirer) })
    }

    /// The request's permissions or why it is not cached, if this instance knows that without asking.
    pub(crate) fn recall(&self, asker: Asker, now: Moment) -> Option<Result<Permissions, Reason>> {
        match self.key(asker) {
            Ok(key) => self.inquirer.recall(&key, now).filter(|finding| !is_guest(finding)).map(permissions),
            Err(reason) => Some(Err(reason)),
        }
    }

    pub(crate) async fn check(&self, asker: Asker<'_>) -> Result<Permissions, Reason> {
        permissions(self.inquiry(asker)?.find().await)
    }

    /// Whether the origin, asked now, gives the permissions that the request's key has.
    pub(crate) async fn confirm(&self, asker: Asker<'_>, since: Stamp) -> bool {
        let Ok(inquiry) = self.inquiry(asker) else { return false };
        inquiry.confirm(since, |found| found.digest == asker.context.key.permissions).await
    }

    pub(crate) async fn report(&self, asker: Asker<'_>) -> CheckReport {
        let inquiry = match self.inquiry(asker) {
            Ok(inquiry) => inquiry,
            Err(reason) => {
                return CheckReport { path: None, passed: false, why: reason.advice().into(), values: None };
            }
        };
        let finding = inquiry.find().await;
        let why = match &finding {
            Ok(found) if found.digest.is_some() => "the origin answered 2xx".into(),
            Ok(_) => "the response lacks a value that authorize.key names".into(),
            Err(NoValue::Refused { status, .. }) => format!("the origin answered {}", status.as_u16()),
            Err(NoValue::Failed(failure)) if failure.reason == Reason::CutOff => {
                "the response broke off, or is over 256 KiB".into()
            }
            Err(NoValue::Failed(failure)) => format!("the check failed with {failure}"),
        };
        let values = finding
            .as_ref()
            .ok()
            .filter(|_| !self.settings.key.is_empty())
            .map(|found| found.claims.values.clone());
        CheckReport { path: Some(inquiry.url.to_string()), passed: permissions(finding).is_ok(), why, values }
    }

    fn key(&self, asker: Asker) -> Result<KeyParts, Reason> {
        let (path, context) = (path_of(asker.head), asker.context);
        let params = |path| self.settings.params(self.route.pattern.as_ref(), path);
        // The origin may read the path as that of a resource which another check guards.
        let mut others = context.other_interpretations.iter();
        if !others
            .all(|other| Arc::ptr_eq(&other.route, &self.route) && params(&other.path).eq(params(&path)))
        {
            return Err(Reason::AmbiguousPath);
        }
        // No purge could name the result.
        if !self.settings.tags.iter().all(|tag| tag.has_its_claims(context.key.claims.as_deref())) {
            return Err(Reason::MissingClaim);
        }
        Ok(self.inquirer.key(asker, params(&path)))
    }

    fn inquiry(&self, asker: Asker) -> Result<Arc<Inquiry>, Reason> {
        let mut inquiry = self.inquiry_as(asker)?;
        // A token that has claims was verified, so it cannot have been invented.
        if asker.context.key.claims.is_none()
            && let Some(head) = &asker.without_credentials()
        {
            inquiry.anonymous = Some(self.inquiry_as(Asker { head, ..asker })?.into());
        }
        Ok(inquiry.into())
    }

    fn inquiry_as(&self, asker: Asker) -> Result<Inquiry, Reason> {
        let (key, path, pattern) = (self.key(asker)?, path_of(asker.head), self.route.pattern.as_ref());
        let mut request = Request::new(());
        *request.uri_mut() = self.settings.url(pattern, &path).ok_or(Reason::AmbiguousPath)?;
        let mut purged_by = canonical(request.uri().path()).unwrap_or_default().into_owned();
        // Purges know only clients' paths, and the origin only its own. The setting may be either.
        if let Some(prefix) = &self.route.strip_prefix
            && prefix.strip(&mut request).is_none()
        {
            purged_by.insert_str(0, &prefix.path);
        }
        let claims = asker.context.key.claims.as_deref();
        let tags = self
            .settings
            .tags(pattern, TagSources { path: &path, query: None, claims, request: None, json: None })?;
        let url = request.into_parts().0.uri;
        let hashes =
            tags.hashes_with_families().chain([KeyHash::query(&purged_by, url.query().unwrap_or_default())]);
        let purge_keys = PurgeKeys { hashes: hashes.collect(), path: purged_by.into() };
        Ok(self.inquirer.inquiry(asker, &key, url, &purge_keys))
    }
}

fn permissions(finding: Finding) -> Result<Permissions, Reason> {
    finding.ok().and_then(|found| found.digest).ok_or(Reason::NotAuthorized)
}
