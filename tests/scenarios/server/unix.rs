//! Unix sockets: for the origin, for the listener and for Redis.

use std::path::Path;

use axum::Router;
use axum::routing::get;
use bytes::Bytes;
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Empty};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tempfile::TempDir;
use tokio::net::{UnixListener, UnixSocket, UnixStream};

use crate::harness::{Origin, Process, Redis, Rig, Setup, free_port, herdless};

async fn get_through(socket: &Path, is_http2: bool) -> Bytes {
    let stream = TokioIo::new(UnixStream::connect(socket).await.unwrap());
    let request = Request::get("http://shop.test/menu").body(Empty::<Bytes>::new()).unwrap();
    let response = if is_http2 {
        let (mut sender, connection) = http2::handshake(TokioExecutor::new(), stream).await.unwrap();
        tokio::spawn(connection);
        sender.send_request(request).await
    } else {
        let (mut sender, connection) = http1::handshake(stream).await.unwrap();
        tokio::spawn(connection);
        sender.send_request(request).await
    };
    response.unwrap().collect().await.unwrap().to_bytes()
}

fn serve_on(socket: &Path, origin: &Origin) -> Process {
    let listen = format!("unix:{}", socket.display());
    Process::spawn(herdless().args([
        "serve",
        "--admin-listen",
        "127.0.0.1:0",
        "--listen",
        &listen,
        "--upstream",
        &origin.url(),
    ]))
}

#[tokio::test]
async fn an_origin_on_a_unix_socket_is_called_once_it_is_there() {
    let folder = TempDir::new().unwrap();
    let socket = folder.path().join("app.sock");
    let proxy = Setup::new(&format!("unix:{}", socket.display())).start().await;
    assert_eq!(proxy.get("/early").await.detail(), "unreachable");

    let host = async |headers: HeaderMap| headers["host"].to_str().unwrap().to_owned();
    let app = Router::new().route("/menu", get(host));
    tokio::spawn(axum::serve(UnixListener::bind(&socket).unwrap(), app).into_future());

    crate::harness::until("it is called", async || proxy.get("/menu").await.text() == "localhost").await;
    assert_eq!(proxy.get("/menu").await.detail(), "memory");
}

#[tokio::test]
async fn the_listener_takes_over_a_dead_socket_and_leaves_a_live_one_or_another_file_alone() {
    let (folder, origin) = (TempDir::new().unwrap(), Origin::start().await);
    let (socket, file) = (folder.path().join("proxy.sock"), folder.path().join("notes"));
    drop(UnixListener::bind(&socket).unwrap());
    std::fs::write(&file, "kept").unwrap();

    let proxy = serve_on(&socket, &origin);
    proxy.until_log("listening").await;
    for taken in [&socket, &file] {
        let second = serve_on(taken, &origin);
        second.until_log("cannot listen on unix:").await;
        assert!(!second.until_exit().await.success());
    }

    assert_eq!([get_through(&socket, false).await, get_through(&socket, true).await], ["v1"; 2]);
    assert_eq!(origin.last("/menu").header("x-forwarded-for"), Some("127.0.0.1"));
    assert_eq!(std::fs::read_to_string(&file).unwrap(), "kept");
}

#[tokio::test]
async fn a_fleet_shares_a_redis_on_a_unix_socket() {
    let (folder, mut rig) = (TempDir::new().unwrap(), Rig::fleet(0, "").await);
    let socket = folder.path().join("redis.sock").display().to_string();
    let user = ["--user", "ann", "on", ">open&sesame", "~*", "&*", "+@all"];
    rig.redis = Redis::start_on(free_port(), &[&["--unixsocket", &socket][..], &user].concat()).await;

    for _ in 0..2 {
        rig.add(&format!("redis.url = 'unix:{socket}?db=1&username=ann&password=open%26sesame'")).await;
    }

    rig.assert_united().await;
    assert!(rig.redis.run(&["CLIENT", "LIST"]).await.as_str().unwrap().contains("user=ann"));
    assert!(rig.redis.keys("*").await.is_empty(), "database 0 is not used");
    assert!(rig.process.logs("sesame").is_empty());
}

#[tokio::test]
async fn an_origin_whose_backlog_is_full_is_waited_for() {
    let folder = TempDir::new().unwrap();
    let (path, socket) = (folder.path().join("app.sock"), UnixSocket::new_stream().unwrap());
    socket.bind(&path).unwrap();
    let listener = socket.listen(1).unwrap();
    let proxy = Setup::new(&format!("unix:{}", path.display())).start().await;

    let crowd =
        futures_util::future::join_all((0..8).map(|id| proxy.get(&format!("/menu/{id}")).into_future()));
    let serve_late = async {
        proxy.until_stat("/upstreams/0/in_flight", 8).await;
        tokio::spawn(axum::serve(listener, Router::new().fallback(get("soup"))).into_future());
    };

    let (responses, ()) = tokio::join!(crowd, serve_late);
    assert!(responses.iter().all(|response| response.text() == "soup"));
}
