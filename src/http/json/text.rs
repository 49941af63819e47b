//! A JSON string, which is unescaped only when it is read.

use std::borrow::Cow;

/// What stands between the quotes of a checked string.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Text<'a>(&'a [u8]);

impl<'a> Text<'a> {
    pub(super) fn inside(quoted: &'a [u8]) -> Self {
        Self(&quoted[1..quoted.len() - 1])
    }

    /// Half of a surrogate pair, and bytes that are not UTF-8, become U+FFFD.
    pub(crate) fn decode(self) -> Cow<'a, str> {
        if !self.0.contains(&b'\\') {
            return String::from_utf8_lossy(self.0);
        }
        let (mut decoded, mut rest) = (String::with_capacity(self.0.len()), self.0);
        while let Some(backslash) = rest.iter().position(|&byte| byte == b'\\') {
            decoded.push_str(&String::from_utf8_lossy(&rest[..backslash]));
            rest = &rest[backslash..];
            let units = std::iter::from_fn(|| take_escape(&mut rest));
            decoded
                .extend(char::decode_utf16(units).map(|found| found.unwrap_or(char::REPLACEMENT_CHARACTER)));
        }
        decoded.push_str(&String::from_utf8_lossy(rest));
        decoded.into()
    }

    /// Whether it reads as `wanted`. Unlike decoding it, this usually stops at the first byte.
    pub(crate) fn is(self, wanted: &str) -> bool {
        let same =
            self.0.iter().zip(wanted.bytes()).take_while(|&(&ours, theirs)| ours == theirs && ours != b'\\');
        match self.0.split_at(same.count()) {
            (same, []) => same.len() == wanted.len(),
            (_, [b'\\' | 0x80.., ..]) => self.decode() == wanted,
            _ => false,
        }
    }
}

/// Takes an escape from the front of `text`, if it starts with one, as a UTF-16 code unit.
fn take_escape(text: &mut &[u8]) -> Option<u16> {
    let (unit, rest) = match *text {
        [b'\\', b'u', rest @ ..] => {
            let digit =
                |byte: u8| u16::from(if byte <= b'9' { byte - b'0' } else { (byte | 0x20) - b'a' + 10 });
            (rest[..4].iter().fold(0, |unit, &byte| (unit << 4) | digit(byte)), &rest[4..])
        }
        [b'\\', letter, rest @ ..] => {
            let byte = match letter {
                b'b' => 0x08,
                b'f' => 0x0c,
                b'n' => b'\n',
                b'r' => b'\r',
                b't' => b'\t',
                itself => *itself,
            };
            (byte.into(), rest)
        }
        _ => return None,
    };
    *text = rest;
    Some(unit)
}
