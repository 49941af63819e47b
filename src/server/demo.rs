//! `herdless demo`: a slow API, the proxy in front of it, and things to try.

mod api;
mod traffic;

use std::net::{Ipv4Addr, SocketAddr};

use tokio::signal::unix::{SignalKind, signal};
use tower::BoxError;

use crate::address::Address;
use crate::proxy::config::Inputs;
use crate::server::{ConnectionSettings, Listener, Server, bind, for_every_peer};

const API_CONNECTIONS: usize = 4096;

pub(crate) async fn run(mut inputs: Inputs, with_traffic: bool) -> Result<(), BoxError> {
    let api = start_api(&Address::Tcp((Ipv4Addr::LOCALHOST, 0).into()))?;
    let is_shadow = inputs.shadow;
    if !is_shadow {
        inputs.text = include_str!("../../config/demo.toml").into();
    }
    inputs.upstream = Some(format!("http://{}", api.address).parse()?);
    let server = Server::start(inputs)?;
    let (proxy, admin) = server.addresses();
    let proxy = proxy.tcp().ok_or("the demo listens on a port, and not on a Unix socket")?;
    println!(
        "{}",
        if is_shadow { shadow_tour(admin, with_traffic) } else { tour(proxy, admin, with_traffic) }
    );
    if with_traffic {
        traffic::start(proxy)?;
    }
    server.run().await;
    Ok(())
}

/// The slow API alone, for a proxy that runs elsewhere.
pub(crate) async fn run_api(address: &Address) -> Result<(), BoxError> {
    let mut terminate = signal(SignalKind::terminate())?;
    let api = start_api(address)?;
    tracing::info!(api = %api.address, "listening");
    tokio::select! {
        _ = terminate.recv() => {}
        _ = tokio::signal::ctrl_c() => {}
    }
    Ok(())
}

fn start_api(address: &Address) -> Result<Listener, BoxError> {
    Ok(Listener::start(
        bind(address, "--listen")?,
        for_every_peer(api::router()),
        API_CONNECTIONS,
        ConnectionSettings::default(),
    ))
}

fn shadow_tour(admin: &Address, with_traffic: bool) -> String {
    let traffic = if with_traffic { "Give it a minute" } else { "Send it requests, or add --traffic" };
    format!(
        "
herdless is watching a slow API, and caching nothing. {traffic}, and then:

  herdless advise --admin {admin} --output routes.toml
      The routes that it found, the longest safe refresh for each, and what each write has to purge.

  herdless top --admin {admin}
      What costs the API most, and which parameters would split the cache.

To use the advice, stop this with Ctrl-C and run `herdless demo --traffic --config routes.toml`.
The dashboard at http://{admin} has the advice too.
"
    )
}

fn tour(proxy: SocketAddr, admin: &Address, with_traffic: bool) -> String {
    let traffic = if with_traffic { "" } else { " (add --traffic to see it move)" };
    format!(
        "
herdless is in front of an API that takes 800 ms. Watch the X-Cache-Ttl header:

  curl -i {proxy}/shop/1
      None the first time. Then the seconds left, at once. After 10 s, Void: that request refreshed it.

  curl -X PUT -d 'Noodle Bar' {proxy}/shop/1
      A write purges the entry, so the next read has the new name.

  curl -i {proxy}/me
      Never cached, and Cache-Status says why.

The dashboard is at http://{admin}{traffic}. Ctrl-C stops.
"
    )
}
