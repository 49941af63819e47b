//! Copies a body as it passes, without delaying it.

use std::pin::Pin;
use std::task::{self, Poll, ready};

use bytes::Bytes;
use http_body::{Body as _, SizeHint};

use crate::cache::budget::{self, Budget, Reservation};
use crate::http::body::{Body, BodyError, Polled};

/// A body up to this size is held. A larger one is only hashed.
pub(super) const LARGEST_HELD: usize = 1 << 20;
/// Held bodies leave this much of the budget to responses that are being stored.
const LEFT_FOR_FILLS: usize = budget::LIMIT / 2;

pub(super) struct BodyCopy {
    /// The bytes so far and their reservations in the budget, or `None` if they were too many.
    held: Option<(Vec<u8>, Vec<Reservation>)>,
    pub(super) hasher: blake3::Hasher,
    budget: Budget,
}

impl BodyCopy {
    /// Has `then` called with the copy once all of `body` has been read. If the body breaks off or is
    /// abandoned, `then` is dropped instead.
    pub(super) fn of(body: &mut Body, budget: &Budget, then: impl FnOnce(Self) + Send + Unpin + 'static) {
        let copy =
            Self { held: Some(Default::default()), hasher: blake3::Hasher::new(), budget: budget.clone() };
        if body.is_end_stream() {
            then(copy);
        } else {
            *body = Body::stream(Copied {
                body: std::mem::replace(body, Body::empty()),
                copy: Some((copy, then)),
            });
        }
    }

    /// `None` if the body was too large to hold.
    pub(super) fn bytes(&self) -> Option<&[u8]> {
        self.held.as_ref().map(|(bytes, _)| &bytes[..])
    }

    fn push(&mut self, data: &[u8]) {
        self.hasher.update(data);
        self.held = self.held.take().and_then(|(mut bytes, mut reservations)| {
            let room = bytes.capacity();
            bytes.extend_from_slice(data);
            if bytes.capacity() > room {
                reservations.push(self.budget.try_reserve(bytes.capacity() - room, LEFT_FOR_FILLS)?);
            }
            (bytes.len() <= LARGEST_HELD).then_some((bytes, reservations))
        });
    }
}

struct Copied<F> {
    body: Body,
    copy: Option<(BodyCopy, F)>,
}

impl<F: FnOnce(BodyCopy) + Unpin> http_body::Body for Copied<F> {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Polled {
        let Self { body, copy } = self.get_mut();
        let frame = ready!(Pin::new(&mut *body).poll_frame(cx));
        match (&frame, copy.as_mut()) {
            (Some(Ok(frame)), Some((copy, _))) => copy.push(frame.data_ref().map_or(&[], |data| data)),
            (Some(Err(_)), _) => *copy = None,
            _ => {}
        }
        // hyper does not poll again once it has the last byte of a known length.
        if let Some((whole, then)) = copy.take_if(|_| frame.is_none() || body.is_end_stream()) {
            then(whole);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
