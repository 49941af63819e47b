//! The proxy as a service inside an axum application.

use std::net::SocketAddr;

use axum::Router;
use axum::routing::get;
use herdless::{Error, Proxy};
use tokio::net::TcpListener;

use crate::harness::{Call, Rig};

const ROUTES: &str = "route = [{ path = '/shop/{id}', allow_methods = ['GET', 'PUT'] }]\n";

async fn serve(app: Router) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(
        axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).into_future(),
    );
    address
}

#[tokio::test]
async fn a_mounted_proxy_joins_the_fleet_whose_config_file_it_reads() {
    let rig = Rig::with(ROUTES).await;
    let proxy = Proxy::from_file(&rig.config).await.unwrap();
    let app =
        serve(Router::new().route("/own", get(async || "own")).nest_service("/api", proxy.clone())).await;
    let call = |method, target| Call::new(app, method, target);

    assert_eq!(call("GET", "/own").await.text(), "own");
    assert_eq!(call("GET", "/api/shop/1").await.text(), "v1");
    assert_eq!(rig.origin.last("/shop/1").header("x-forwarded-for"), Some("127.0.0.1"));
    assert_eq!(
        (call("GET", "/api/shop/1").await.detail(), rig.get("/shop/1").await.detail()),
        ("memory", "redis")
    );
    assert_eq!(call("DELETE", "/api/shop/1").await.status, 405);

    proxy.cache().invalidate_url("/shop/1").await.unwrap();

    rig.until_purged("/shop/1").await;
    assert_eq!(call("GET", "/api/shop/1").await.text(), "v2");
}

#[tokio::test]
async fn a_mistake_in_the_toml_is_named() {
    let error =
        Proxy::from_toml("upstream.url = 'http://127.0.0.1:8080'\ndefaults.refesh = 5").await.unwrap_err();

    assert!(matches!(error, Error::Settings(message) if message.contains("did you mean `refresh`")));
}
