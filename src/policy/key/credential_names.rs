//! Tells by its name that a header or a query parameter may say who is asking.
//!
//! Responses cannot show this. Every valid API key may get the same one, and users whose requests are
//! far apart look like one resource that changes.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

/// The parts of such names, besides [`SECRETS`].
const PARTS: [&str; 28] = [
    "account",
    "admin",
    "assertion",
    "bearer",
    "behalf",
    "cert",
    "client-id",
    "company",
    "consumer",
    "credential",
    "customer",
    "email",
    "group",
    "hmac",
    "identity",
    "impersonat",
    "login",
    "member",
    "oidc",
    "passw",
    "principal",
    "role",
    "sig",
    "ssl",
    "sudo",
    "tenant",
    "user",
    "workspace",
];
/// These count only as whole words.
const WORDS: [&str; 7] = ["org", "organization", "organisation", "team", "uid", "sub", "dn"];
/// The parts that say that a header proves who is asking, and those that take that back.
const SECRETS: [&str; 6] = ["auth", "token", "key", "jwt", "secret", "session"];
const NOT_SECRETS: [&str; 3] = ["srf", "idempoten", "sec-websocket-"];

/// Finds any of `parts` in one pass over a name, since this is asked of each header of many requests.
fn finder(parts: &[&str]) -> AhoCorasick {
    let finder = AhoCorasick::builder().kind(Some(AhoCorasickKind::DFA)).prefilter(false).build(parts);
    finder.expect("a few words are within the automaton's limits")
}

/// It errs towards yes, which only makes the cache share less.
pub(crate) fn suggests_credential(name: &str) -> bool {
    static PART: LazyLock<AhoCorasick> = LazyLock::new(|| finder(&[&SECRETS[..], &PARTS].concat()));
    let name = name.to_ascii_lowercase();
    let is_from_browser =
        ["user-agent", "sec-fetch-", "sec-ch-", "sec-websocket-"].iter().any(|own| name.starts_with(own));
    !is_from_browser && (PART.is_match(&name) || name.split(['-', '_']).any(|word| WORDS.contains(&word)))
}

/// Whether a header's name, in lower case, says that it proves who is asking. One that only names a tenant
/// or a role does not count, since a 401 to one visitor would then end the entries of all who send it.
pub(super) fn names_a_secret(name: &str) -> bool {
    static SECRET: LazyLock<AhoCorasick> = LazyLock::new(|| finder(&SECRETS));
    SECRET.is_match(name) && !NOT_SECRETS.iter().any(|part| name.contains(part))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_signatures_and_users_are_told_from_what_any_browser_sends() {
        for name in ["api_key", "accessToken", "X-Amz-Signature", "x-auth-token", "remote-user"] {
            assert!(suggests_credential(name), "{name}");
        }
        for name in ["page", "user-agent", "sec-fetch-user", "accept-language", "x-request-id"] {
            assert!(!suggests_credential(name), "{name}");
        }
    }
}
