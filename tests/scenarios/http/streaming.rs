//! Bodies in motion: as they arrive, cut off, too large to keep, uploads, event streams and tunnels.

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use http_body_util::BodyExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_tungstenite::tungstenite::Message;

use crate::harness::{Crowd, Reply, Rig, Setup, Wire, noise, patiently, until};

#[tokio::test]
async fn on_a_cold_key_the_fetching_client_gets_bytes_as_they_arrive() {
    let rig = Rig::start().await;
    let mut held = rig.origin.hold("/menu");
    let mut client = Wire::open(rig.address).await;
    client.send("GET /menu HTTP/1.1\r\nhost: shop\r\n\r\n").await;
    let feed = held.next().await.stream(Reply::status(200));

    feed.send("soup, ").await;
    client.read_until("soup, ").await;
    feed.send("stew").await;
    feed.finish().await;
    client.read_until("0\r\n\r\n").await;

    assert_eq!(rig.get("/menu").await.text(), "soup, stew");
}

#[tokio::test]
async fn a_cut_off_body_never_looks_complete_and_is_not_stored() {
    let rig =
        Rig::with("defaults.error_backoff = '1ms'\nroute = [{ path = '/pass/{n}', cache = false }]").await;
    let short = "HTTP/1.1 200 OK\r\ncontent-length: 10\r\n\r\nsou";
    let unfinished = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n3\r\nsou\r\n";

    for (path, cut) in [("/1", short), ("/2", unfinished), ("/pass/1", short), ("/pass/2", unfinished)] {
        rig.origin.set(path, Reply::raw(cut));
        if let Ok(answer) = rig.get(path).attempt().await {
            assert_eq!(answer.status, 502, "{path}");
        }

        rig.origin.set(path, "soup");
        until("the whole body is served", async || {
            let answer = rig.get(path).await;
            assert_ne!(answer.text(), "sou");
            answer.text() == "soup"
        })
        .await;
    }
}

#[tokio::test]
async fn waiters_on_a_body_that_is_cut_off_get_a_502() {
    let rig = Rig::fleet(2, "defaults.error_backoff = '1m'").await;
    let mut held = rig.origin.hold("/menu");
    let fetcher = tokio::spawn(rig.get("/menu").open());
    let feed = held.next().await.stream(Reply::status(200));
    feed.send("sou").await;
    let begun = fetcher.await.unwrap().unwrap();
    // Conditional requests cannot read along, so they wait for the fill's end.
    let waiters: Crowd = (0..2).map(|n| rig[n].get("/menu").header("if-none-match", "\"0\"")).collect();

    rig.until_waiters(2).await;
    drop(feed);

    assert!(patiently("the body to fail", begun.into_body().collect()).await.is_err());
    assert!(waiters.answers().await.iter().all(|answer| answer.status == 502));
}

#[tokio::test]
async fn hit_and_miss_are_the_same_bytes_from_nothing_to_just_over_max_body() {
    let rig = Rig::fleet(2, "defaults.max_body = 100000").await;

    for length in [0, 1, 255, 256, 65_536, 99_999, 100_000, 100_001] {
        let body = noise(length, 1);
        let until_close = Reply::raw([b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n", &body[..]].concat());
        for (framing, reply) in [("sized", Reply::ok(&body)), ("unsized", until_close)] {
            let path = format!("/{framing}/{length}");
            rig.origin.set(&path, reply);
            for instance in [&rig[0], &rig[0], &rig[1]] {
                assert!(instance.get(&path).await.body == body, "{path}");
            }
            assert_eq!(rig.origin.calls(&path), if length <= 100_000 { 1 } else { 3 }, "{path}");
        }
    }
}

#[tokio::test]
async fn a_body_that_outgrows_max_body_lets_its_waiters_go() {
    let rig = Rig::fleet(2, "defaults.max_body = 1000").await;
    let mut held = rig.origin.hold("/dump");
    let fetcher = rig.get("/dump").spawn();
    let feed = held.next().await.stream(Reply::status(200));
    let waiters = rig.spawn_gets("/dump", 2);
    rig.until_waiters(2).await;
    held.reply(Reply::ok(noise(2000, 1)));

    feed.send(noise(1001, 1)).await;

    assert!(waiters.answers().await.iter().all(|answer| answer.detail() == "too-large"));
    feed.finish().await;
    assert_eq!(fetcher.await.unwrap().body, noise(1001, 1));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_huge_download_streams_in_bounded_memory() {
    let rig = Rig::with("defaults.max_body = '1MiB'").await;
    let peak_kib = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", rig.process.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()
    };
    rig.get("/warm-up").await;
    let before = peak_kib();
    let mut held = rig.origin.hold("/dump");
    let download = tokio::spawn(rig.get("/dump").open());
    let feed = held.next().await.stream(Reply::status(200));
    tokio::spawn(async move {
        for chunk in std::iter::repeat_n(Bytes::from(vec![0; 1 << 20]), 512) {
            feed.send(chunk).await;
        }
        feed.finish().await;
    });

    let (mut body, mut received) = (download.await.unwrap().unwrap().into_body(), 0);
    while let Some(frame) = patiently("more of the body", body.frame()).await {
        received += frame.unwrap().into_data().unwrap().len();
    }

    assert_eq!(received, 512 << 20);
    assert!(peak_kib() - before < 48 << 10, "grew from {before} KiB to {} KiB", peak_kib());
}

#[tokio::test]
async fn an_upload_reaches_the_origin_while_it_is_still_being_sent() {
    let rig = Rig::start().await;
    rig.origin.on("/files", |seen| Reply::status(201).body(&seen.body));
    let mut client = Wire::open(rig.address).await;

    client.send("PUT /files HTTP/1.1\r\nhost: shop\r\ntransfer-encoding: chunked\r\n\r\n4\r\nsoup\r\n").await;
    until("the origin has the first chunk", async || rig.origin.body_bytes() == 4).await;
    client.send("4\r\nstew\r\n0\r\n\r\n").await;

    assert!(client.read_until("soupstew").await.starts_with("HTTP/1.1 201"));
}

#[tokio::test]
async fn an_upload_is_not_bound_by_max_body() {
    let rig = Rig::with("defaults.max_body = 1000").await;

    let answer = rig.call("POST", "/files").body(noise(3 << 20, 1)).await;

    assert_eq!((answer.status, answer.detail()), (200, "method"));
    assert!(rig.origin.last("/files").body == noise(3 << 20, 1));
}

#[tokio::test]
async fn an_open_event_stream_holds_no_lock_and_no_permit_and_has_no_timeout() {
    let rig = Rig::with("upstream = { max_concurrency = 1, timeout = '1s' }").await;
    let mut held = rig.origin.hold("*");
    let mut listeners = vec![];
    for _ in 0..2 {
        let mut client = Wire::open(rig.address).await;
        client.send("GET /events HTTP/1.1\r\nhost: shop\r\n\r\n").await;
        let feed = held.next().await.stream(Reply::status(200).header("content-type", "text/event-stream"));
        assert!(client.read_until("\r\n\r\n").await.contains("detail=event-stream"));
        listeners.push((client, feed));
    }

    // The streams have now been silent for longer than this request was allowed to be.
    assert_eq!(rig.get("/unanswered").await.status, 504);

    for (mut client, feed) in listeners {
        feed.send("data: soup\n\n").await;
        client.read_until("data: soup").await;
    }
}

#[tokio::test]
async fn websockets_are_tunnelled_and_hold_no_permit() {
    let echo = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let setup = Setup::new(&format!("http://{}", echo.local_addr().unwrap()));
    let proxy = setup.toml("upstream.max_concurrency = 1").start().await;
    tokio::spawn(async move {
        while let Ok((stream, _)) = echo.accept().await {
            let (sink, messages) = tokio_tungstenite::accept_async(stream).await.unwrap().split();
            tokio::spawn(messages.forward(sink));
        }
    });

    let mut sockets = vec![];
    for _ in 0..2 {
        let stream = TcpStream::connect(proxy.address).await.unwrap();
        let handshake = tokio_tungstenite::client_async(format!("ws://{}/chat", proxy.address), stream);
        sockets.push(patiently("the handshake", handshake).await.unwrap().0);
    }

    for socket in &mut sockets {
        for message in [Message::text("hello"), Message::binary(noise(200_000, 1))] {
            socket.send(message.clone()).await.unwrap();
            assert_eq!(patiently("the echo", socket.next()).await.unwrap().unwrap(), message);
        }
    }
}

#[tokio::test]
async fn an_upgrade_that_the_origin_refuses_is_relayed() {
    let rig = Rig::start().await;
    rig.origin.set("/chat", Reply::status(403).body("members only"));

    let answer = rig.get("/chat").header("connection", "upgrade").header("upgrade", "websocket").await;

    assert_eq!((answer.status, answer.text(), answer.detail()), (403, "members only", "upgrade"));
}

#[tokio::test]
async fn a_cut_off_body_does_not_end_cleanly_for_an_http10_client() {
    let rig = Rig::start().await;
    let mut held = rig.origin.hold("/menu");
    let mut client = TcpStream::connect(rig.address).await.unwrap();
    client.write_all(b"GET /menu HTTP/1.0\r\n\r\n").await.unwrap();
    let feed = held.next().await.stream(Reply::status(200));
    feed.send("sou").await;
    patiently("the head", client.read_u8()).await.unwrap();

    drop(feed);

    assert!(patiently("the end", client.read_to_end(&mut Vec::new())).await.is_err());
}

#[tokio::test]
async fn readers_that_stall_after_their_fills_have_ended_hold_no_buffers() {
    let rig = Rig::with("redis.timeout = '20s'").await;
    let (body, mut stalled) = (Bytes::from(vec![0; 8_000_000]), Vec::new());
    for id in 0..20 {
        let path = format!("/large/{id}");
        let mut held = rig.origin.hold(&path);
        let mut client = Wire::open(rig.address).await;
        client.send(format!("GET {path} HTTP/1.1\r\nhost: shop\r\n\r\n")).await;
        let feed = held.next().await.stream(Reply::status(200));
        client.read_until("\r\n\r\n").await;
        feed.send(body.clone()).await;
        feed.finish().await;
        rig.until_stat("/fills", 0).await;
        stalled.push(client);
    }

    assert_eq!(rig.explain("/large/19").await["entry"]["state"], "fresh");
}

#[tokio::test]
async fn bodies_that_stalled_readers_keep_after_eviction_are_bounded() {
    let rig = Rig::fleet(0, "").await;
    let instance = Setup::new(&rig.origin.url()).toml("memory.size = '32MiB'").start().await;
    rig.origin.set("*", Reply::ok(vec![0; 8_000_000]));
    let mut stalled = Vec::new();

    for id in 0..30 {
        let mut client = Wire::open(instance.address).await;
        // HEAD fills the key, so that the reader gets the whole entry and not a stream.
        instance.call("HEAD", &format!("/{id}")).await;
        client.send(format!("GET /{id} HTTP/1.1\r\nhost: shop\r\n\r\n")).await;
        let head = client.read_until("\r\n\r\n").await;
        stalled.push((client, head.contains("detail=buffers-full")));
    }

    let holding_a_body = stalled.iter().filter(|(_, is_streamed)| !is_streamed).count();
    assert!((8..=12).contains(&holding_a_body), "{holding_a_body} bodies of 8 MB");
}
