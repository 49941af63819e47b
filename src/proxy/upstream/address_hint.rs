//! Logs a hint, once, if the origin writes the upstream's own address into its responses.
//!
//! Without `preserve_host` the origin takes that address for its public one, and clients get links that
//! they cannot follow.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use http::Response;
use http_body_util::BodyExt;

use super::settings::UpstreamSettings;
use crate::http::body::Body;
use crate::http::coding::Coding;

/// The first responses are all examined, and after those one in this many.
const ONE_IN: u32 = 256;
const FIRST_EXAMINED: u32 = 32;
/// Only this much of the start of a body is examined.
const MOST_BYTES: usize = 16 << 10;

pub(super) struct AddressHint {
    upstream: String,
    /// `//host:port` for each of the upstream's URLs.
    addresses: Vec<Vec<u8>>,
    responses: AtomicU32,
    is_logged: AtomicBool,
}

impl AddressHint {
    /// `None` if the origin is told the client's host.
    pub(super) fn new(settings: &UpstreamSettings) -> Option<Arc<Self>> {
        let addresses = settings.urls.iter().map(|url| [b"//", url.authority.as_bytes()].concat()).collect();
        let (upstream, responses, is_logged) = (settings.name.clone(), 0.into(), false.into());
        (!settings.preserve_host).then(|| Arc::new(Self { upstream, addresses, responses, is_logged }))
    }

    /// Has the start of the body examined as it is relayed, if the response is in the sample.
    pub(super) fn watch(self: &Arc<Self>, response: Response<Body>) -> Response<Body> {
        let nth = self.responses.fetch_add(1, Ordering::Relaxed);
        if (nth >= FIRST_EXAMINED && !nth.is_multiple_of(ONE_IN)) || self.is_logged.load(Ordering::Relaxed) {
            return response;
        }
        let mut start =
            BodyStart { hint: self.clone(), coding: Coding::of(response.headers()), bytes: Vec::new() };
        response.map(|body| match body {
            Body::Whole(bytes) => {
                start.push(&bytes);
                Body::Whole(bytes)
            }
            Body::Stream(stream) => Body::stream(
                stream.inspect_frame(move |frame| start.push(frame.data_ref().map_or(&[], |data| data))),
            ),
        })
    }

    fn examine(&self, text: &[u8]) {
        // `//shop` is not named by `//shop.example`, nor `//shop:80` by `//shop:8080`.
        let goes_on = |byte: &u8| byte.is_ascii_alphanumeric() || b".-:".contains(byte);
        let is_named = |address: &Vec<u8>| {
            text.windows(address.len() + 1)
                .any(|part| part.starts_with(address) && !goes_on(&part[address.len()]))
        };
        if self.addresses.iter().any(is_named) && !self.is_logged.swap(true, Ordering::Relaxed) {
            tracing::info!(
                upstream = self.upstream,
                "a response names the upstream's own address, which clients may be unable to reach; if the \
                 origin builds URLs from Host, set preserve_host = true"
            );
        }
    }
}

/// It is examined when it is dropped, which is when its body has ended or been abandoned.
struct BodyStart {
    hint: Arc<AddressHint>,
    coding: Option<Coding>,
    bytes: Vec<u8>,
}

impl BodyStart {
    fn push(&mut self, data: &[u8]) {
        self.bytes.extend_from_slice(&data[..data.len().min(MOST_BYTES - self.bytes.len())]);
    }
}

impl Drop for BodyStart {
    fn drop(&mut self) {
        let decoded = self.coding.and_then(|coding| coding.decompress(&self.bytes, MOST_BYTES).ok());
        // PHP writes each slash in JSON as `\/`.
        let mut text = decoded.unwrap_or_else(|| std::mem::take(&mut self.bytes));
        text.retain(|&byte| byte != b'\\');
        self.hint.examine(&text);
    }
}
