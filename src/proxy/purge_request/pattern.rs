//! The regular expressions that Varnish plugins send, read as the lists of tags or paths that they are.
//!
//! A purge here names its targets and never scans entries, so a true pattern cannot be honoured. What
//! is understood is literal text, groups of alternatives, anchors, and `.*` at the end of a path.

use std::str::Chars;

use super::target::Target;

/// Groups multiply: `(a|b)(c|d)` is four alternatives. This bounds the tokens in all of them together.
const MOST_TOKENS: usize = 1 << 20;
const DEEPEST_GROUP: usize = 8;
/// How older versions of `FOSHttpCache` end a tag.
const REST_OF_LIST: &str = "(,.+)?$";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PatternError {
    NotLiteral,
    TooLarge,
}

#[derive(Clone, Copy, PartialEq)]
enum Token {
    Char(char),
    Start,
    End,
    /// `.*`
    Anything,
}

type Alternatives = Vec<Vec<Token>>;

/// The tags in a pattern for a list of them, such as `(^|,)(a|b)(,|$)`.
pub(super) fn tags(pattern: &str) -> Result<Vec<Target>, PatternError> {
    let is_boundary = |token: &Token| matches!(token, Token::Start | Token::End | Token::Char(',' | ' '));
    let tag = |tokens: &Vec<Token>| {
        let mut words = tokens.split(is_boundary).filter(|word| !word.is_empty());
        match (words.next(), words.next()) {
            (Some([Token::Anything]), None) => Ok(Target::All),
            (Some(word), None) => text(word).map(Target::Tag),
            _ => Err(PatternError::NotLiteral),
        }
    };
    expand(pattern.strip_suffix(REST_OF_LIST).unwrap_or(pattern))?.iter().map(tag).collect()
}

/// The paths in a pattern such as `^/(shop|blog)/`. Without the `^` it would match inside a path too,
/// so that is refused unless the sender's patterns are `anchored` anyway.
pub(super) fn paths(pattern: &str, anchored: bool) -> Result<Vec<Target>, PatternError> {
    let path = |tokens: &Vec<Token>| {
        let after_start = tokens.strip_prefix(&[Token::Start]);
        match after_start.unwrap_or(tokens) {
            [Token::Anything] | [Token::Anything, Token::End] => Ok(Target::All),
            _ if after_start.is_none() && !anchored => Err(PatternError::NotLiteral),
            [prefix @ .., Token::Anything] | [prefix @ .., Token::Anything, Token::End] => {
                text(prefix).map(Target::Prefix)
            }
            [path @ .., Token::End] => text(path).map(Target::Url),
            prefix => text(prefix).map(Target::Prefix),
        }
    };
    expand(pattern)?.iter().map(path).collect()
}

fn text(tokens: &[Token]) -> Result<String, PatternError> {
    let letter = |token: &Token| match token {
        Token::Char(letter) => Ok(*letter),
        _ => Err(PatternError::NotLiteral),
    };
    tokens.iter().map(letter).collect()
}

fn expand(pattern: &str) -> Result<Alternatives, PatternError> {
    Parser { rest: pattern.chars(), tokens_left: MOST_TOKENS }.group(0)
}

struct Parser<'a> {
    rest: Chars<'a>,
    tokens_left: usize,
}

impl Parser<'_> {
    /// Reads up to the closing parenthesis, or at `depth` 0, to the end.
    fn group(&mut self, depth: usize) -> Result<Alternatives, PatternError> {
        let (mut finished, mut current) = (Vec::new(), vec![Vec::new()]);
        loop {
            let token = match self.rest.next() {
                None if depth == 0 => break,
                Some(')') if depth > 0 => break,
                Some('|') => {
                    finished.append(&mut current);
                    current.push(Vec::new());
                    continue;
                }
                Some('(') if depth < DEEPEST_GROUP => {
                    self.skip("?:");
                    let endings = self.group(depth + 1)?;
                    current = self.product(&current, &endings)?;
                    continue;
                }
                Some(next) => self.token(next)?,
                None => return Err(PatternError::NotLiteral),
            };
            self.spend(current.len())?;
            for tokens in &mut current {
                tokens.push(token);
            }
        }
        finished.append(&mut current);
        Ok(finished)
    }

    /// A bare `.` is taken for itself, as some senders, such as Drupal, do not escape the dots in their names.
    fn token(&mut self, first: char) -> Result<Token, PatternError> {
        match first {
            '^' => Ok(Token::Start),
            '$' => Ok(Token::End),
            '.' if self.skip("*") => Ok(Token::Anything),
            '\\' => match self.rest.next() {
                Some('s') => Ok(Token::Char(' ')),
                Some(escaped) if !escaped.is_ascii_alphanumeric() => Ok(Token::Char(escaped)),
                _ => Err(PatternError::NotLiteral),
            },
            '(' | ')' | '[' | ']' | '{' | '}' | '*' | '+' | '?' => Err(PatternError::NotLiteral),
            letter => Ok(Token::Char(letter)),
        }
    }

    fn product(
        &mut self,
        starts: &Alternatives,
        endings: &Alternatives,
    ) -> Result<Alternatives, PatternError> {
        let mut joined = Vec::new();
        for (start, ending) in
            starts.iter().flat_map(|start| endings.iter().map(move |ending| (start, ending)))
        {
            // An alternative takes some room even if it is empty.
            self.spend(start.len() + ending.len() + 4)?;
            joined.push([&start[..], ending].concat());
        }
        Ok(joined)
    }

    fn skip(&mut self, text: &str) -> bool {
        let after = self.rest.as_str().strip_prefix(text);
        after.inspect(|after| self.rest = after.chars()).is_some()
    }

    fn spend(&mut self, tokens: usize) -> Result<(), PatternError> {
        self.tokens_left = self.tokens_left.checked_sub(tokens).ok_or(PatternError::TooLarge)?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    /// As PHP's `preg_quote` does it.
    fn quoted(tag: &str) -> String {
        let escape = |c: char| r".\+*?[^]$(){}=!<>|:-#/".contains(c).then_some('\\').into_iter().chain([c]);
        tag.chars().flat_map(escape).collect()
    }

    proptest! {
        #![proptest_config(crate::policy::seeded())]

        #[test]
        fn every_senders_spelling_gives_back_its_tags(names in prop::collection::btree_set(r"[!-+\--~é]{1,6}", 1..4)) {
            let escaped: Vec<_> = names.iter().map(|name| quoted(name)).collect();
            let any = escaped.join("|");
            let each: Vec<_> = escaped.iter().map(|tag| format!("((^|,){tag}(,|$))")).collect();
            let expected: BTreeSet<_> = names.into_iter().map(Target::Tag).collect();
            for pattern in
                [format!("(^|,)({any})(,|$)"), format!(r"({any})($|\,)"), format!("({any})(,.+)?$"), each.join("|")]
            {
                prop_assert_eq!(&BTreeSet::from_iter(tags(&pattern).unwrap()), &expected);
            }
        }
    }

    #[test]
    fn a_path_is_a_prefix_unless_it_ends_in_an_anchor() {
        let prefix = |path: &str| Target::Prefix(path.into());
        assert_eq!(paths("^/(?:a|b)/.*", false), Ok(vec![prefix("/a/"), prefix("/b/")]));
        assert_eq!(paths(r"^/a\.css$|^/b", false), Ok(vec![Target::Url("/a.css".into()), prefix("/b")]));
        assert_eq!(paths("/a/.*", true), Ok(vec![prefix("/a/")]));
        assert_eq!(paths(".*", false), Ok(vec![Target::All]));
    }

    #[test]
    fn a_true_pattern_is_refused() {
        for pattern in
            ["a.*", ".*a", "a+", "a?", "[ab]", r"a\d", "(a", "a)", "a,b", "(a|)", "", "a\\", "(?i)a"]
        {
            assert_eq!(tags(pattern), Err(PatternError::NotLiteral), "{pattern}");
        }
        for pattern in ["/a", r"\.png$", "^/a/.*/b", "^/a.+", ".*css"] {
            assert_eq!(paths(pattern, false), Err(PatternError::NotLiteral), "{pattern}");
        }
    }

    #[test]
    fn groups_cannot_multiply_or_nest_without_bound() {
        assert_eq!(tags(&"(a|b)".repeat(64)), Err(PatternError::TooLarge));
        assert_eq!(tags(&"(|)".repeat(64)), Err(PatternError::TooLarge));
        assert!(tags(&"(".repeat(60_000)).is_err());
    }
}
