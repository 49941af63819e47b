//! What real origins put on the wire, and how long connections to them are kept.

use std::io::Write;
use std::time::Duration;

use flate2::Compression;
use flate2::write::ZlibEncoder;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::harness::{Reply, Rig, Setup, gzip, until};

fn deflate(plain: &[u8]) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(vec![], Compression::fast());
    encoder.write_all(plain).and_then(|()| encoder.finish()).unwrap()
}

fn chunked(codings: &str, body: &[u8]) -> Reply {
    let head = format!("HTTP/1.1 200 OK\r\ntransfer-encoding: {codings}\r\n\r\n{:x}\r\n", body.len());
    Reply::raw([head.as_bytes(), body, b"\r\n0\r\n\r\n"].concat())
}

#[tokio::test]
async fn untidy_heads_are_relayed_and_stored() {
    let rig = Rig::fleet(2, "").await;
    for (path, lines, notes) in [
        ("/many", "x-note: hi\r\n".repeat(900), vec!["hi"; 900]),
        ("/spaced", "x-note : hi\r\n".into(), vec!["hi"]),
        ("/folded", "x-note: hi,\r\n there\r\n".into(), vec!["hi", "there"]),
    ] {
        rig.origin.set(path, Reply::raw(format!("HTTP/1.1 200 OK\r\n{lines}content-length: 2\r\n\r\nok")));

        for instance in &rig.instances {
            let answer = instance.get(path).await;
            assert_eq!(answer.text(), "ok");
            assert_eq!(answer.listed("x-note"), notes);
        }
        assert_eq!(rig.origin.calls(path), 1);
    }
}

#[tokio::test]
async fn transfer_codings_are_undone() {
    let rig = Rig::with("defaults.cache = false").await;
    let plain = "soup of the day\n".repeat(100_000).into_bytes();
    for (codings, body) in [
        ("gzip, chunked", gzip(&plain)),
        ("Deflate,Chunked", deflate(&plain)),
        ("no-such-coding, chunked", plain.clone()),
        ("deflate, gzip\r\ntransfer-encoding: chunked", gzip(deflate(&plain))),
    ] {
        rig.origin.set("/menu", chunked(codings, &body));

        assert!(rig.get("/menu").await.body == plain, "{codings}");
    }
}

#[tokio::test]
async fn a_transfer_coding_that_is_unsupported_or_cut_short_is_never_passed_off_as_the_body() {
    let rig = Rig::start().await;
    let plain = "soup of the day\n".repeat(100).into_bytes();
    for (path, reply) in [
        ("/unknown", chunked("compress, chunked", b"soup")),
        ("/gzip", chunked("gzip, chunked", &gzip(&plain)[..30])),
        ("/deflate", chunked("deflate, chunked", &deflate(&plain)[..20])),
    ] {
        rig.origin.set(path, reply);

        assert!(!rig.get(path).attempt().await.is_ok_and(|answer| answer.status == 200), "{path}");
    }
}

#[tokio::test]
async fn a_connection_is_reused_but_never_as_late_as_the_origins_keep_alive_timeout() {
    let rig = Rig::start().await;
    rig.origin.set("/orders", Reply::status(201).header("keep-alive", "timeout=2"));
    let connection_of_a_write = async || {
        rig.call("POST", "/orders").await;
        rig.origin.last("/orders").connection
    };
    let first = connection_of_a_write().await;
    assert_eq!(connection_of_a_write().await, first);

    tokio::time::sleep(Duration::from_millis(1100)).await;

    assert_ne!(connection_of_a_write().await, first);
}

#[tokio::test]
async fn an_idle_connection_is_closed_after_idle_timeout() {
    let rig = Rig::with("upstream.idle_timeout = '200ms'").await;

    rig.get("/menu").await;

    until("the proxy hangs up", async || rig.origin.open_connections() == 0).await;
}

#[tokio::test]
async fn an_upload_that_the_origin_refuses_unread_gets_that_refusal() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy = Setup::new(&format!("http://{}", listener.local_addr().unwrap())).start().await;
    let _origin = AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            let (mut stream, _) = listener.accept().await.unwrap();
            stream.read_exact(&mut [0; 2000]).await.unwrap();
            stream.write_all(b"HTTP/1.1 401 Unauthorized\r\ncontent-length: 2\r\n\r\nno").await.unwrap();
        }
    }));

    for _ in 0..40 {
        // As most clients do, this one reads nothing until it has sent everything.
        let mut client = tokio::net::TcpStream::connect(proxy.address).await.unwrap();
        let head = format!("POST /photos HTTP/1.1\r\nhost: shop\r\ncontent-length: {}\r\n\r\n", 8 << 20);
        client.write_all(&[head.into_bytes(), vec![7; 8 << 20]].concat()).await.unwrap();
        let mut status = [0; 12];
        client.read_exact(&mut status).await.unwrap();
        assert_eq!(&status, b"HTTP/1.1 401");
    }
}

#[tokio::test]
async fn an_answer_that_asks_not_to_be_buffered_is_a_stream_like_an_event_stream() {
    let rig = Rig::with("upstream.max_concurrency = 1").await;
    let mut held = rig.origin.hold("/progress");
    let mut streams = vec![];
    for _ in 0..2 {
        let client = tokio::spawn(rig.get("/progress").open());
        let feed = held.next().await.stream(Reply::status(200).header("x-accel-buffering", "No"));
        streams.push((feed, client.await.unwrap().unwrap()));
    }

    for (_, response) in streams {
        assert!(response.headers()["cache-status"].to_str().unwrap().ends_with("event-stream"));
    }
}
