//! HTTP/2 streams do not hold each other up, and one that is not read is reset.

use std::time::Duration;

use http::{Request, Response};
use http_body_util::{BodyExt, Empty};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::net::TcpStream;

use crate::harness::{Reply, Rig, patiently, until};

/// What the client lets the proxy send on one stream before it reads.
const WINDOW: usize = 64 << 10;

struct Client(SendRequest<Empty<Bytes>>);

impl Client {
    /// A client that pings ten times a second.
    async fn connect(rig: &Rig) -> Self {
        let stream = TokioIo::new(TcpStream::connect(rig.address).await.unwrap());
        let (sender, connection) = Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(Duration::from_millis(100))
            .keep_alive_while_idle(true)
            .initial_stream_window_size(u32::try_from(WINDOW).unwrap())
            .handshake(stream)
            .await
            .unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    async fn get(&mut self, path: &str) -> Response<Incoming> {
        let request = Request::get(format!("http://shop{path}")).body(Empty::new()).unwrap();
        patiently(path, self.0.send_request(request)).await.unwrap()
    }
}

#[tokio::test]
async fn unread_streams_are_reset_while_a_quiet_one_and_the_connection_live_on() {
    let rig = Rig::with("server.idle_timeout = '1s'").await;
    let mut client = Client::connect(&rig).await;
    let mut held = rig.origin.hold("/events");
    let head = Reply::status(200).header("content-type", "text/event-stream");
    let (events, feed) = tokio::join!(client.get("/events"), async { held.next().await.stream(head) });
    feed.send("one ").await;
    let mut unread = vec![];
    for (path, length) in [("/hit", 1 << 20), ("/barely", WINDOW + 100), ("/pass", 9 << 20)] {
        rig.origin.set(path, Reply::ok(vec![7; length]));
        rig.get(path).await;
        unread.push(client.get(path).await);
    }
    rig.until_stat("/upstreams/0/slow_clients", 1).await;

    // The last stream's call to the origin ends with it, and the other two are older.
    rig.until_stat("/upstreams/0/slow_clients", 0).await;

    assert_eq!(client.get("/hit").await.collect().await.unwrap().to_bytes().len(), 1 << 20);
    for stream in unread {
        let error = stream.collect().await.err().unwrap();
        assert!(format!("{error:?}").contains("CANCEL"), "{error:?}");
    }
    feed.send("two").await;
    feed.finish().await;
    assert_eq!(events.collect().await.unwrap().to_bytes(), "one two");
}

#[tokio::test]
async fn a_stream_that_is_read_slowly_outlasts_the_idle_timeout() {
    let rig = Rig::with("server.idle_timeout = '1s'").await;
    let film: Vec<u8> = (0..=250).cycle().take(1 << 20).collect();
    rig.origin.set("/film", Reply::ok(&film));
    rig.get("/film").await;
    let mut body = Client::connect(&rig).await.get("/film").await.into_body();

    let mut read = vec![];
    while let Some(frame) = body.frame().await {
        read.extend(frame.unwrap().into_data().unwrap());
        tokio::time::sleep(Duration::from_millis(40)).await;
    }

    assert!(read == film);
}

#[tokio::test]
async fn pings_do_not_keep_an_idle_connection_open() {
    let rig = Rig::with("server.idle_timeout = '1s'").await;
    let mut client = Client::connect(&rig).await;

    client.get("/menu").await;

    until("the proxy closes it", async || client.0.is_closed()).await;
}

#[tokio::test]
async fn a_burst_of_hits_is_answered_whole_while_a_miss_beside_it_waits() {
    let rig = Rig::start().await;
    let bodies =
        [0, 1, 300, 16 << 10, 70 << 10].map(|length| (0..=250).cycle().take(length).collect::<Vec<u8>>());
    for body in &bodies {
        let path = format!("/{}", body.len());
        rig.origin.set(&path, Reply::ok(body));
        rig.get(&path).await;
    }
    let (client, mut held) = (Client::connect(&rig).await, rig.origin.hold("/slow"));
    let read =
        async |path: &str| Client(client.0.clone()).get(path).await.collect().await.unwrap().to_bytes();

    let (miss, ()) = tokio::join!(read("/slow"), async {
        let fetch = held.next().await;
        let hits = bodies.iter().cycle().take(150).map(async |body| {
            assert!(read(&format!("/{}", body.len())).await == body);
        });
        patiently("the hits", futures_util::future::join_all(hits)).await;
        fetch.reply("soup");
    });

    assert_eq!(miss, "soup");
}
