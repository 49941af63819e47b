//! Lists of ids and URLs, read as people and programs save them.

use std::borrow::Cow;
use std::fmt::Display;
use std::io;
use std::path::Path;

use serde_json::value::RawValue;

/// The most that a list may weigh.
pub(crate) const LARGEST: u32 = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ListError {
    /// A file, or other input with this name, could not be read as text.
    #[error("cannot read {0}: {1}")]
    Unreadable(String, Box<Self>),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is over {} MiB", .0 >> 20)]
    TooLarge(usize),
    #[error("it is not UTF-8 text; save it as UTF-8")]
    NotText,
    #[error("{name}:{line}: keep one URL a line, with comments on lines of their own")]
    SeveralUrls { name: String, line: usize },
    #[error("the list is empty; if there are no ids, say so with []")]
    Empty,
    #[error("expected one id a line or a JSON array, and found an object or a page")]
    NotAList,
    #[error("bad JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error("expected one id a line, and found one line of several words; for such an id, use a JSON array")]
    Sentence,
    #[error("line {0} has several columns; keep one id a line, or use a JSON array")]
    SeveralColumns(usize),
    #[error("an id that is not a whole number must be a string")]
    Fraction,
    #[error("each id must be a string or a number")]
    NotAnId,
}

impl ListError {
    pub(crate) fn unreadable(name: impl Display, cause: impl Into<Self>) -> Self {
        Self::Unreadable(name.to_string(), Box::new(cause.into()))
    }
}

/// UTF-8, or whatever a byte-order mark says.
pub(crate) fn text(bytes: &[u8]) -> Result<Cow<'_, str>, ListError> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text),
        _ => Err(ListError::NotText),
    }
}

pub(crate) fn read(file: &Path, largest: u32) -> Result<String, ListError> {
    let read = || {
        if std::fs::metadata(file)?.len() > largest.into() {
            return Err(ListError::TooLarge(largest as usize));
        }
        text(&std::fs::read(file)?).map(Cow::into_owned)
    };
    read().map_err(|error| ListError::unreadable(file.display(), error))
}

/// Each line that says something, with its number, and without spaces or a spreadsheet's quotes.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines =
        text.lines().zip(1..).flat_map(|(line, number)| line.split('\r').map(move |line| (number, line)));
    let bare = lines.map(|(number, line)| {
        let line = line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        (
            number,
            ['"', '\'']
                .into_iter()
                .find_map(|quote| line.strip_prefix(quote)?.strip_suffix(quote))
                .unwrap_or(line)
                .trim(),
        )
    });
    bare.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

/// A file with one URL a line. Lines that start with `#` are comments.
pub(crate) fn urls(file: &Path) -> Result<Vec<String>, ListError> {
    urls_in(&file.to_string_lossy(), &read(file, LARGEST)?)
}

/// Like [`urls`], for text that has been read. `name` is for errors.
pub(crate) fn urls_in(name: &str, text: &str) -> Result<Vec<String>, ListError> {
    let url = |(number, url): (usize, &str)| {
        if url.contains('\t') || url.contains(" #") {
            return Err(ListError::SeveralUrls { name: name.into(), line: number });
        }
        Ok(url.into())
    };
    lines(text).map(url).collect()
}

/// Calls `each` for every id: one a line, or a JSON array of strings and numbers.
pub(crate) fn ids(text: &str, mut each: impl FnMut(&str)) -> Result<(), ListError> {
    match text.trim_start().chars().next() {
        None => Err(ListError::Empty),
        Some('{' | '<') => Err(ListError::NotAList),
        Some('[') => {
            let array: Vec<&RawValue> = serde_json::from_str(text)?;
            array.iter().try_for_each(|value| json_id(value).map(|id| each(&id)))
        }
        Some(_) if lines(text).nth(1).is_none() && lines(text).any(|(_, line)| line.contains(' ')) => {
            Err(ListError::Sentence)
        }
        Some(_) => lines(text).try_for_each(|(number, id)| {
            if id.contains([',', ';', '\t']) || id.contains(" #") {
                return Err(ListError::SeveralColumns(number));
            }
            each(id);
            Ok(())
        }),
    }
}

/// A number is taken as it is written, however long.
pub(crate) fn json_id(value: &RawValue) -> Result<Cow<'_, str>, ListError> {
    match value.get().as_bytes().first() {
        Some(b'"') => Ok(serde_json::from_str::<String>(value.get())?.trim().to_owned().into()),
        Some(b'-' | b'0'..=b'9') if value.get().contains(['.', 'e', 'E']) => Err(ListError::Fraction),
        Some(b'-' | b'0'..=b'9') => Ok(value.get().into()),
        _ => Err(ListError::NotAnId),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_ids(bytes: &[u8]) -> Result<Vec<String>, ListError> {
        let mut found = Vec::new();
        ids(&text(bytes)?, |id| found.push(id.to_owned()))?;
        Ok(found)
    }

    #[test]
    fn a_list_reads_the_same_however_it_was_saved() {
        let utf16: Vec<u8> = "\u{feff}7\r\nb\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in
            [&b"7\nb"[..], b"\xef\xbb\xbf7\r\n\r\n b \r\n", b"\"7\"\r\"b\"\r", b" [7, \"b\"]", &utf16]
        {
            assert_eq!(read_ids(saved).unwrap(), ["7", "b"]);
        }
    }

    #[test]
    fn what_would_refuse_every_id_is_an_error() {
        for saved in [
            &b""[..],
            b"7,soup\n8,tea",
            b"{\"ids\": [7]}",
            b"<html>",
            b"[{\"id\": 7}]",
            b"[7",
            b"[7.0]",
            b"Service Unavailable",
            b"7\n8 # tea",
            b"\xe9",
        ] {
            assert!(read_ids(saved).is_err(), "{saved:?}");
        }
    }
}
