//! The one copy of a body that is still arriving, which any number of clients can read from its start.
//! Each keeps its own place in it, so a slow one holds up neither the fill nor the others.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::try_unfold;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

use crate::cache::budget::{Budget, SMALL};
use crate::http::body::{Body, BodyError};

/// The writing side. Dropping it without [`Spool::close`] cuts its readers off.
pub(super) struct Spool {
    bytes: watch::Sender<Vec<u8>>,
    readers: Readers,
}

/// How each reader is told of the spool's end. `None` once that has come.
type Readers = Arc<Mutex<Option<Vec<oneshot::Sender<End>>>>>;

/// What a reader goes on with when the spool closes.
struct End {
    spooled: Bytes,
    rest: Body,
}

/// Where readers join.
#[derive(Clone)]
pub(super) struct Tap {
    bytes: watch::Receiver<Vec<u8>>,
    readers: Readers,
}

impl Spool {
    pub(super) fn new() -> Self {
        Self { bytes: watch::Sender::new(Vec::new()), readers: Arc::new(Mutex::new(Some(Vec::new()))) }
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.borrow().len()
    }

    /// Makes room for `capacity` bytes in all.
    pub(super) fn reserve(&self, capacity: usize) {
        self.bytes.send_modify(|bytes| bytes.reserve_exact(capacity.saturating_sub(bytes.len())));
    }

    pub(super) fn push(&self, data: &[u8]) {
        self.bytes.send_modify(|bytes| {
            bytes.reserve_exact(data.len());
            bytes.extend_from_slice(data);
        });
    }

    pub(super) fn tap(&self) -> Tap {
        Tap { bytes: self.bytes.subscribe(), readers: self.readers.clone() }
    }

    /// Whether any reader has joined, even one that has since left.
    pub(super) fn has_readers(&self) -> bool {
        self.readers.lock().as_ref().is_some_and(|readers| !readers.is_empty())
    }

    /// Returns all that was spooled. `rests` is told how many readers there are, and gives the body
    /// that each reads afterwards.
    pub(super) fn close(self, budget: &Budget, rests: impl FnOnce(usize) -> Vec<Body>) -> Bytes {
        let mut readers = self.readers.lock().take().unwrap_or_default();
        readers.retain(|reader| !reader.is_closed());
        let mut spooled = self.bytes.send_replace(Vec::new());
        spooled.shrink_to_fit();
        let spooled = budget.track(spooled.into());
        for (rest, reader) in rests(readers.len()).into_iter().zip(readers) {
            // A reader that has just left needs nothing.
            let _ = reader.send(End { spooled: spooled.clone(), rest });
        }
        spooled
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        self.readers.lock().take();
        // A stalled reader would otherwise keep these bytes alive, with nothing counting them.
        self.bytes.send_replace(Vec::new());
    }
}

impl Tap {
    /// The body from its start, or `None` if the spool has closed.
    pub(super) fn open(&self) -> Option<Body> {
        let (sender, end) = oneshot::channel();
        self.readers.lock().as_mut()?.push(sender);
        let reader = Reader::InSpool { bytes: self.bytes.clone(), position: 0, end };
        Some(Body::stream(StreamBody::new(try_unfold(reader, Reader::next))))
    }
}

enum Reader {
    InSpool { bytes: watch::Receiver<Vec<u8>>, position: usize, end: oneshot::Receiver<End> },
    InRest(Body),
}

impl Reader {
    async fn next(self) -> Result<Option<(Frame<Bytes>, Self)>, BodyError> {
        let mut rest = match self {
            Self::InSpool { mut bytes, position, end } => {
                if let Some(piece) = next_piece(&mut bytes, position).await {
                    let position = position + piece.len();
                    return Ok(Some((Frame::data(piece), Self::InSpool { bytes, position, end })));
                }
                let End { spooled, rest } = end.await.map_err(|_| BodyError::CutOff(None))?;
                if spooled.len() > position {
                    return Ok(Some((Frame::data(spooled.slice(position..)), Self::InRest(rest))));
                }
                rest
            }
            Self::InRest(rest) => rest,
        };
        Ok(rest.frame().await.transpose()?.map(|frame| (frame, Self::InRest(rest))))
    }
}

/// A copy of the next bytes after `position`, once there are some. `None` if the spool has ended.
async fn next_piece(bytes: &mut watch::Receiver<Vec<u8>>, position: usize) -> Option<Bytes> {
    let bytes = bytes.wait_for(|bytes| bytes.len() > position).await.ok()?;
    Some(Bytes::copy_from_slice(&bytes[position..bytes.len().min(position + SMALL)]))
}
