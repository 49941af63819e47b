//! Which parameters `key.only_query` keeps in a key.
//!
//! The origin gets the whole query. If it read `?P%61ge=2` as `page` and the key did not, that answer
//! would become everyone's first page. So a name matches in every spelling that common servers accept.

use percent_encoding::percent_decode_str;
use smallvec::SmallVec;

use crate::policy::rules::Globs;

/// Whether an origin may read `pair`, one `name=value` of a query, as one of `names`.
pub(super) fn keeps(names: &Globs, pair: &str) -> bool {
    // Some servers split a query at `;` as well as at `&`.
    pair.split(';').any(|pair| {
        let sent = folded(pair.split_once('=').map_or(pair, |(name, _)| name));
        names.0.iter().any(|name| match name.strip_suffix('*') {
            Some(prefix) => sent.starts_with(&folded(prefix)),
            // `page[]` is a list named `page`, and PHP ends a name at a zero byte.
            None => matches!(sent.strip_prefix(&folded(name)[..]), Some([] | [b'[' | 0, ..])),
        })
    })
}

/// A name decoded and in lower case, as ASP.NET reads it. As in PHP, spaces before it are dropped,
/// and other spaces and dots are underscores.
fn folded(name: &str) -> SmallVec<[u8; 32]> {
    let decoded = percent_decode_str(name).skip_while(|byte| matches!(byte, b' ' | b'+'));
    decoded
        .map(|byte| if matches!(byte, b' ' | b'+' | b'.') { b'_' } else { byte.to_ascii_lowercase() })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_kept_in_any_spelling_and_its_neighbours_are_not() {
        let names = Globs(["per_page", "filter[size]", "sort*"].map(String::from).into());
        for pair in
            ["per_page", "P%65r.page=1", "+per+page[]=1", "x=1;per_page=1", "filter%5Bsize%5D=1", "sortBy=a"]
        {
            assert!(keeps(&names, pair), "{pair}");
        }
        for pair in ["per_pages=1", "per=1", "x=per_page", "filter[colour]=1", "=1"] {
            assert!(!keeps(&names, pair), "{pair}");
        }
    }
}
