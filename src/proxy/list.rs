//! Lists of ids and URLs, read as people and programs save them.

use std::borrow::Cow;
use std::path::Path;

use serde_json::value::RawValue;

/// The most that a list may weigh.
pub(crate) const LARGEST: u32 = 256 << 20;

/// UTF-8, or whatever a byte-order mark says.
pub(crate) fn text(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text),
        _ => Err("it is not UTF-8 text; save it as UTF-8".into()),
    }
}

pub(crate) fn read(file: &Path, largest: u32) -> Result<String, String> {
    let read = || {
        if std::fs::metadata(file).map_err(|error| error.to_string())?.len() > largest.into() {
            return Err(format!("it is over {} MiB", largest >> 20));
        }
        text(&std::fs::read(file).map_err(|error| error.to_string())?).map(Cow::into_owned)
    };
    read().map_err(|error: String| format!("cannot read {}: {error}", file.display()))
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
pub(crate) fn urls(file: &Path) -> Result<Vec<String>, String> {
    urls_in(&file.to_string_lossy(), &read(file, LARGEST)?)
}

/// Like [`urls`], for text that has been read. `name` is for errors.
pub(crate) fn urls_in(name: &str, text: &str) -> Result<Vec<String>, String> {
    let url = |(number, url): (usize, &str)| {
        if url.contains('\t') || url.contains(" #") {
            return Err(format!("{name}:{number}: keep one URL a line, with comments on lines of their own"));
        }
        Ok(url.into())
    };
    lines(text).map(url).collect()
}

/// Calls `each` for every id: one a line, or a JSON array of strings and numbers.
pub(crate) fn ids(text: &str, mut each: impl FnMut(&str)) -> Result<(), String> {
    match text.trim_start().chars().next() {
        None => Err("the list is empty; if there are no ids, say so with []".into()),
        Some('{' | '<') => {
            Err("expected one id a line or a JSON array, and found an object or a page".into())
        }
        Some('[') => {
            let array: Vec<&RawValue> =
                serde_json::from_str(text).map_err(|error| format!("bad JSON: {error}"))?;
            array.iter().try_for_each(|value| json_id(value).map(|id| each(&id)))
        }
        Some(_) if lines(text).nth(1).is_none() && lines(text).any(|(_, line)| line.contains(' ')) => Err(
            "expected one id a line, and found one line of several words; for such an id, use a JSON array"
                .into(),
        ),
        Some(_) => lines(text).try_for_each(|(number, id)| {
            if id.contains([',', ';', '\t']) || id.contains(" #") {
                return Err(format!(
                    "line {number} has several columns; keep one id a line, or use a JSON array"
                ));
            }
            each(id);
            Ok(())
        }),
    }
}

/// A number is taken as it is written, however long.
pub(crate) fn json_id(value: &RawValue) -> Result<Cow<'_, str>, String> {
    match value.get().as_bytes().first() {
        Some(b'"') => serde_json::from_str::<String>(value.get())
            .map(|id| id.trim().to_owned().into())
            .map_err(|e| e.to_string()),
        Some(b'-' | b'0'..=b'9') if value.get().contains(['.', 'e', 'E']) => {
            Err("an id that is not a whole number must be a string".into())
        }
        Some(b'-' | b'0'..=b'9') => Ok(value.get().into()),
        _ => Err("each id must be a string or a number".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_ids(bytes: &[u8]) -> Result<Vec<String>, String> {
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
