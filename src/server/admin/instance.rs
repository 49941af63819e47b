//! What the admin routes can see of a running instance, and do to it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use crate::address::Address;
use crate::clock::Moment;
use crate::proxy::gateway::Site;
use crate::proxy::running::RunningProxy;
use crate::server::error::ServerError;

/// Where a reload's result goes: the settings that need a restart, or what is wrong with the file.
pub(crate) type Reloaded = oneshot::Sender<Result<Vec<&'static str>, ServerError>>;

/// The states of an instance, in the order that it goes through them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Readiness {
    Starting,
    Ready,
    Draining,
}

impl Readiness {
    /// What a probe is told, at `/readyz` and at `server.health_path`.
    pub(crate) fn answer(self) -> (StatusCode, &'static str) {
        match self {
            Self::Starting => (StatusCode::SERVICE_UNAVAILABLE, "starting\n"),
            Self::Ready => (StatusCode::OK, "ready\n"),
            Self::Draining => (StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
        }
    }
}

pub(crate) struct Instance {
    pub(crate) proxy: RunningProxy,
    /// The host name and the proxy's port or socket.
    pub(super) name: String,
    pub(crate) reload_failed: AtomicBool,
    /// The hash of the admin token. Hashes are compared in constant time.
    pub(super) token: Option<blake3::Hash>,
    pub(super) connections: Box<dyn Fn() -> usize + Send + Sync>,
    pub(super) reload: mpsc::Sender<Reloaded>,
    pub(super) readiness: Arc<Mutex<Readiness>>,
    pub(super) started: Moment,
}

impl Instance {
    pub(crate) fn new(
        proxy: RunningProxy,
        address: &Address,
        token: Option<String>,
        connections: Box<dyn Fn() -> usize + Send + Sync>,
        reload: mpsc::Sender<Reloaded>,
        readiness: Arc<Mutex<Readiness>>,
    ) -> Self {
        let token = token.map(|token| blake3::hash(token.as_bytes()));
        let port = address.tcp().map_or_else(|| address.to_string(), |address| address.port().to_string());
        Self {
            proxy,
            name: format!("{}:{port}", host_name()),
            reload_failed: false.into(),
            token,
            connections,
            reload,
            readiness,
            started: Moment::now(),
        }
    }

    pub(crate) fn site(&self) -> Arc<Site> {
        self.proxy.site()
    }

    /// Moves on to `next`, unless the instance is past it already.
    pub(crate) fn set_readiness(&self, next: Readiness) {
        let mut readiness = self.readiness.lock();
        *readiness = next.max(*readiness);
    }
}

fn host_name() -> String {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").or_else(|_| std::env::var("HOSTNAME"));
    name.map_or("localhost".into(), |name| name.trim().into())
}
