//! Streams one body to several clients, for one that they began to read together and that has
//! turned out too large to buffer.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{join_all, select_all};
use futures_util::stream::try_unfold;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

use crate::http::body::{Body, BodyError};

/// How many chunks one client may be behind another.
const WINDOW: usize = 16;

/// `None` is the end of the body. A channel that closes without it means that the body was cut off.
type Chunk = Option<Bytes>;

struct Client {
    chunks: mpsc::Sender<Chunk>,
    delay_left: Duration,
}

/// `count` bodies that each have all of `body`. A client that keeps a faster one waiting for
/// `longest_delay` in all is cut off.
pub(super) fn tee(body: Body, count: usize, longest_delay: Duration) -> Vec<Body> {
    if count <= 1 {
        return vec![body];
    }
    let pair = |_| {
        let (chunks, receiver) = mpsc::channel(WINDOW);
        (
            Client { chunks, delay_left: longest_delay },
            Body::stream(StreamBody::new(try_unfold(receiver, receive))),
        )
    };
    let (clients, bodies) = (0..count).map(pair).unzip();
    // The task ends with the body, or when the last client has gone.
    tokio::spawn(distribute(body, clients));
    bodies
}

async fn receive(
    mut chunks: mpsc::Receiver<Chunk>,
) -> Result<Option<(Frame<Bytes>, mpsc::Receiver<Chunk>)>, BodyError> {
    let chunk = chunks.recv().await.ok_or(BodyError::CutOff(None))?;
    Ok(chunk.map(|data| (Frame::data(data), chunks)))
}

async fn distribute(mut body: Body, mut clients: Vec<Client>) {
    while !clients.is_empty() {
        let Ok(frame) = body.frame().await.transpose() else { return };
        let chunk = frame.and_then(|frame| frame.into_data().ok());
        // Until some client has room for the chunk, none of them is keeping another waiting.
        drop(select_all(clients.iter().map(|client| Box::pin(client.chunks.reserve()))).await);
        let sent = join_all(clients.into_iter().map(|client| client.send(chunk.clone()))).await;
        clients = sent.into_iter().flatten().filter(|_| chunk.is_some()).collect();
    }
}

impl Client {
    /// `None` if the client has gone, or has used up its delay.
    async fn send(mut self, chunk: Chunk) -> Option<Self> {
        let began = Instant::now();
        timeout(self.delay_left, self.chunks.send(chunk)).await.ok()?.ok()?;
        self.delay_left = self.delay_left.saturating_sub(began.elapsed());
        Some(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_client_that_stalls_is_cut_off_and_the_other_gets_everything() {
        let chunks = futures_util::stream::iter((0..100).map(|_| Ok(Frame::data(Bytes::from("row")))));
        let [stalled, reading] =
            <[Body; 2]>::try_from(tee(Body::stream(StreamBody::new(chunks)), 2, Duration::from_millis(10)))
                .ok()
                .unwrap();

        assert_eq!(reading.collect().await.unwrap().to_bytes(), "row".repeat(100));
        assert!(stalled.collect().await.is_err());
    }
}
