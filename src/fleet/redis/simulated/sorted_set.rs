//! Redis's sorted set, with whole numbers for scores.

use std::ops::Range;

use bytes::Bytes;

use super::protocol::{Resp, integer};

/// Ordered by score, and then by member.
#[derive(Clone, Default)]
pub(super) struct SortedSet(pub(super) Vec<(i64, Bytes)>);

impl SortedSet {
    pub(super) fn score(&self, member: &[u8]) -> Resp {
        self.0.iter().find(|(_, held)| held == member).map_or(Resp::Nil, |(score, _)| Resp::digits(*score))
    }

    /// Returns whether the member is new.
    pub(super) fn add(&mut self, score: i64, member: &Bytes) -> bool {
        let old = self.0.iter().position(|(_, held)| held == member).map(|rank| self.0.remove(rank));
        let line = (score, member.clone());
        self.0.insert(self.0.partition_point(|other| *other < line), line);
        old.is_none()
    }

    /// `ZRANGE`, with the words that follow its bounds.
    pub(super) fn range(&self, start: &[u8], stop: &[u8], mut options: &[&[u8]]) -> Resp {
        let (mut is_by_score, mut with_scores, mut skipped, mut most) = (false, false, 0, usize::MAX);
        loop {
            match options {
                [] => break,
                [b"BYSCORE", rest @ ..] => (is_by_score, options) = (true, rest),
                [b"WITHSCORES", rest @ ..] => (with_scores, options) = (true, rest),
                [b"LIMIT", offset, count, rest @ ..] => {
                    skipped = integer(offset).try_into().unwrap();
                    (most, options) = (integer(count).try_into().unwrap_or(usize::MAX), rest);
                }
                [option, ..] => panic!("the simulated Redis has no ZRANGE {}", option.escape_ascii()),
            }
        }
        let ranks =
            if is_by_score { self.ranks_by_score(start, stop) } else { span(start, stop, self.0.len()) };
        let mut items = Vec::new();
        for (score, member) in self.0[ranks].iter().skip(skipped).take(most) {
            items.push(Resp::Bulk(member.clone()));
            if with_scores {
                items.push(Resp::digits(*score));
            }
        }
        Resp::Array(items)
    }

    pub(super) fn ranks_by_score(&self, least: &[u8], most: &[u8]) -> Range<usize> {
        let inclusive = |bound: &[u8], step| match bound {
            b"-inf" => i64::MIN,
            b"+inf" | b"inf" => i64::MAX,
            [b'(', score @ ..] => integer(score) + step,
            score => integer(score),
        };
        let (least, most) = (inclusive(least, 1), inclusive(most, -1));
        let start = self.0.partition_point(|(score, _)| *score < least);
        start..self.0.partition_point(|(score, _)| *score <= most).max(start)
    }
}

/// The indices from `start` to `stop` inclusive. A negative one counts from the end.
pub(super) fn span(start: &[u8], stop: &[u8], length: usize) -> Range<usize> {
    let length = i64::try_from(length).unwrap();
    let [start, stop] =
        [start, stop].map(integer).map(|index| if index < 0 { index + length } else { index });
    let start = start.clamp(0, length);
    start.try_into().unwrap()..stop.saturating_add(1).clamp(start, length).try_into().unwrap()
}
