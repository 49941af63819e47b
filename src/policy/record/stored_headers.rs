//! An entry's headers, in a ninth of the room that pairs of `HeaderName` and `HeaderValue` would take.

use bytes::Bytes;
use http::{HeaderName, HeaderValue, header};

use crate::http::fields::is_request_id;

/// Names that are held as an index into this list. Redis stores whole names, so the list may change.
static COMMON: [HeaderName; 16] = [
    header::DATE,
    header::CONTENT_TYPE,
    header::ETAG,
    header::LAST_MODIFIED,
    header::CACHE_CONTROL,
    header::VARY,
    header::SERVER,
    header::ACCEPT_RANGES,
    header::EXPIRES,
    header::ACCESS_CONTROL_ALLOW_ORIGIN,
    header::ACCESS_CONTROL_EXPOSE_HEADERS,
    header::STRICT_TRANSPORT_SECURITY,
    header::CONTENT_SECURITY_POLICY,
    header::X_CONTENT_TYPE_OPTIONS,
    header::X_FRAME_OPTIONS,
    header::REFERRER_POLICY,
];

#[derive(Clone, Debug)]
pub(crate) struct StoredHeaders {
    /// Every value, end to end. It is a copy, because a parsed value keeps hyper's whole read buffer alive.
    values: Bytes,
    lines: Box<[Line]>,
    other_names: Box<[HeaderName]>,
}

#[derive(Clone, Debug)]
struct Line {
    /// A place in [`COMMON`], or past its end, in `other_names`.
    name: u32,
    length: u32,
}

impl<'a> FromIterator<(HeaderName, &'a [u8])> for StoredHeaders {
    fn from_iter<I: IntoIterator<Item = (HeaderName, &'a [u8])>>(fields: I) -> Self {
        let (mut values, mut lines, mut other_names) =
            (Vec::with_capacity(512), Vec::with_capacity(16), Vec::new());
        for (name, value) in fields {
            let place = COMMON.iter().position(|common| *common == name).unwrap_or_else(|| {
                other_names.push(name);
                COMMON.len() + other_names.len() - 1
            });
            if let (Ok(name), Ok(length)) = (place.try_into(), value.len().try_into()) {
                lines.push(Line { name, length });
                values.extend_from_slice(value);
            }
        }
        // Copies of the exact size, since an allocator may not give back what a vector shrinks by.
        Self {
            values: Bytes::copy_from_slice(&values),
            lines: lines[..].into(),
            other_names: other_names.into(),
        }
    }
}

impl StoredHeaders {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&HeaderName, &[u8])> {
        self.lines.iter().scan(&self.values[..], |rest, line| {
            let place = line.name as usize;
            let name = COMMON.get(place).or_else(|| self.other_names.get(place - COMMON.len()))?;
            Some((name, rest.split_off(..line.length as usize)?))
        })
    }

    /// The names of the headers that identify the request which fetched the entry.
    pub(crate) fn request_ids(&self) -> impl Iterator<Item = &HeaderName> {
        self.other_names.iter().filter(|name| is_request_id(name.as_str()))
    }

    /// The headers as hyper takes them. Each value shares the stored bytes.
    pub(crate) fn to_send(&self) -> impl Iterator<Item = (&HeaderName, HeaderValue)> {
        self.iter().filter_map(|(name, value)| Some((name, self.share(value)?)))
    }

    pub(crate) fn get(&self, wanted: &HeaderName) -> Option<HeaderValue> {
        self.share(self.iter().find(|(name, _)| *name == wanted)?.1)
    }

    fn share(&self, value: &[u8]) -> Option<HeaderValue> {
        HeaderValue::from_maybe_shared(self.values.slice_ref(value)).ok()
    }

    pub(crate) fn len(&self) -> usize {
        self.lines.len()
    }

    /// Roughly the bytes that they keep allocated.
    pub(crate) fn weight(&self) -> usize {
        let names = self.other_names.iter().map(|name| 2 * size_of::<HeaderName>() + name.as_str().len());
        self.values.len() + size_of_val(&*self.lines) + names.sum::<usize>()
    }
}
