//! The grammar of JSON (RFC 8259): checks a text, and finds where the values of a checked text end.
//!
//! It also accepts what common serialisers write beyond the RFC: `NaN` and `Infinity`, half of a
//! surrogate pair, and strings with control characters or bytes that are not UTF-8.

use smallvec::SmallVec;

/// The limit of Go's `encoding/json`, which is the highest among common libraries that have one.
pub(super) const DEEPEST: usize = 10_000;

const WORDS: [&[u8]; 6] = [b"true", b"false", b"null", b"NaN", b"Infinity", b"-Infinity"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum NotJson {
    #[error("the JSON ends too soon")]
    CutShort,
    #[error("the text is not JSON at byte {0}")]
    Malformed(usize),
    #[error("the JSON is nested more than {DEEPEST} deep")]
    TooDeep,
}

/// Checks that `text` is one value, with nothing around it but white space.
pub(super) fn check(text: &[u8]) -> Result<(), NotJson> {
    let mut input = Input { text, at: 0 };
    // The bracket that will close each array or object that is open.
    let mut closers = SmallVec::<[u8; 32]>::new();
    loop {
        if closers.last() == Some(&b'}') {
            input.expect(b'"')?;
            input.rest_of_string()?;
            input.expect(b':')?;
        }
        if let Some(closer) = input.scalar_or_opening()? {
            if closers.len() == DEEPEST {
                return Err(NotJson::TooDeep);
            }
            if !input.takes(closer) {
                closers.push(closer);
                continue;
            }
        }
        while closers.last().is_some_and(|&closer| input.takes(closer)) {
            closers.pop();
        }
        if closers.is_empty() {
            return input.peek().map_or(Ok(()), |_| Err(input.error()));
        }
        input.expect(b',')?;
    }
}

struct Input<'a> {
    text: &'a [u8],
    at: usize,
}

impl Input<'_> {
    fn error(&self) -> NotJson {
        if self.at < self.text.len() { NotJson::Malformed(self.at) } else { NotJson::CutShort }
    }

    /// The next byte after any white space.
    fn peek(&mut self) -> Option<u8> {
        while self.at < self.text.len() {
            match self.text[self.at] {
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return Some(byte),
            }
        }
        None
    }

    fn takes(&mut self, punctuation: u8) -> bool {
        let is_next = matches!(self.peek(), Some(byte) if byte == punctuation);
        self.at += usize::from(is_next);
        is_next
    }

    fn expect(&mut self, punctuation: u8) -> Result<(), NotJson> {
        if self.takes(punctuation) { Ok(()) } else { Err(self.error()) }
    }

    /// Like [`Self::takes`], but inside a token, where white space is not allowed.
    fn takes_if(&mut self, wanted: impl Fn(u8) -> bool) -> bool {
        let is_next = self.at < self.text.len() && wanted(self.text[self.at]);
        self.at += usize::from(is_next);
        is_next
    }

    fn expect_if(&mut self, wanted: impl Fn(u8) -> bool) -> Result<(), NotJson> {
        if self.takes_if(wanted) { Ok(()) } else { Err(self.error()) }
    }

    /// Passes over a scalar, or over an opening bracket, whose closing bracket it then returns.
    fn scalar_or_opening(&mut self) -> Result<Option<u8>, NotJson> {
        match self.peek().ok_or(NotJson::CutShort)? {
            opening @ (b'[' | b'{') => {
                self.at += 1;
                return Ok(Some(if opening == b'[' { b']' } else { b'}' }));
            }
            b'"' => {
                self.at += 1;
                self.rest_of_string()?;
            }
            b'0'..=b'9' => self.number()?,
            b'-' if self.text.get(self.at + 1) != Some(&b'I') => {
                self.at += 1;
                self.number()?;
            }
            first => {
                let word = WORDS.iter().find(|word| word[0] == first).ok_or_else(|| self.error())?;
                word.iter().try_for_each(|&letter| self.expect_if(|byte| byte == letter))?;
            }
        }
        Ok(None)
    }

    fn number(&mut self) -> Result<(), NotJson> {
        if !self.takes_if(|byte| byte == b'0') {
            self.digits()?;
        }
        if self.takes_if(|byte| byte == b'.') {
            self.digits()?;
        }
        if self.takes_if(|byte| matches!(byte, b'e' | b'E')) {
            self.takes_if(|byte| matches!(byte, b'+' | b'-'));
            self.digits()?;
        }
        Ok(())
    }

    fn digits(&mut self) -> Result<(), NotJson> {
        self.expect_if(|byte| byte.is_ascii_digit())?;
        while self.takes_if(|byte| byte.is_ascii_digit()) {}
        Ok(())
    }

    fn rest_of_string(&mut self) -> Result<(), NotJson> {
        loop {
            self.at = quote_or_backslash(self.text, self.at);
            if self.takes_if(|byte| byte == b'"') {
                return Ok(());
            }
            self.expect_if(|byte| byte == b'\\')?;
            if self.takes_if(|byte| byte == b'u') {
                (0..4).try_for_each(|_| self.expect_if(|byte| byte.is_ascii_hexdigit()))?;
            } else {
                self.expect_if(|byte| {
                    matches!(byte, b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't')
                })?;
            }
        }
    }
}

/// The place of the next quote or backslash from `at`, or else the end of the text.
fn quote_or_backslash(text: &[u8], mut at: usize) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    // Eight bytes at a time. Subtracting one from each sets the top bit of the first that is zero.
    let zeros = |word: u64| word.wrapping_sub(ONES) & !word & (ONES << 7);
    while let Some(&bytes) = text[at..].first_chunk() {
        let word = u64::from_le_bytes(bytes);
        let found = zeros(word ^ (ONES * u64::from(b'"'))) | zeros(word ^ (ONES * u64::from(b'\\')));
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    at + text[at..].iter().take_while(|byte| !matches!(byte, b'"' | b'\\')).count()
}

/// In a checked text, where the next name, value or closing bracket starts.
pub(super) fn next_token(text: &[u8], mut at: usize) -> usize {
    while at < text.len() && matches!(text[at], b',' | b':' | b' ' | b'\n' | b'\r' | b'\t') {
        at += 1;
    }
    at
}

/// In a checked text, the place after the name or value that starts at `at`.
pub(super) fn end_of_value(text: &[u8], mut at: usize) -> usize {
    match text[at] {
        b'"' => end_of_string(text, at),
        b'[' | b'{' => end_of_container(text, at + 1),
        _ => {
            while at < text.len() && !matches!(text[at], b',' | b']' | b'}' | b' ' | b'\n' | b'\r' | b'\t') {
                at += 1;
            }
            at
        }
    }
}

fn end_of_string(text: &[u8], opening: usize) -> usize {
    let mut at = quote_or_backslash(text, opening + 1);
    while text[at] == b'\\' {
        at = quote_or_backslash(text, at + 2);
    }
    at + 1
}

/// In a checked text, the place after the innermost array or object that is open at `at`.
pub(super) fn end_of_container(text: &[u8], mut at: usize) -> usize {
    let mut depth = 1_usize;
    while depth > 0 {
        match text[at] {
            b'"' => at = end_of_string(text, at) - 1,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    at
}
