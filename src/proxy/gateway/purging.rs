//! Answers the purge requests of Varnish plugins on the proxy's own listener.

use std::net::IpAddr;

use http::StatusCode;
use http::request::Parts;
use serde_json::json;

use super::site::Site;
use crate::cache::Answer;
use crate::policy::outcome::Reason;
use crate::proxy::purge_request::varnish;

impl Site {
    /// Without `purge_from`, such a request is for the origin like any other.
    pub(super) fn takes_as_purge(&self, head: &Parts) -> bool {
        self.purge_from.is_some() && varnish::is_purge(&head.method)
    }

    pub(super) async fn purge(&self, head: &Parts, client: IpAddr) -> Answer {
        if !self.purge_from.iter().flatten().any(|network| network.contains(&client)) {
            return Answer::failed(&Reason::PurgeForbidden.into());
        }
        let carried_out = async { varnish::read(head)?.carry_out(&self.engine, &self.routes).await };
        match carried_out.await {
            Ok((status, body)) => Answer::json(status, &body, Reason::Purge),
            Err(error) => {
                let body = json!({ "error": error.to_string(), "reason": Reason::BadPurge.name() });
                Answer::json(StatusCode::BAD_REQUEST, &body, Reason::BadPurge)
            }
        }
    }
}
