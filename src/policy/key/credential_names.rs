//! Tells by its name that a header or a query parameter may say who is asking.
//!
//! Responses cannot show this. Every valid API key may get the same one, and users whose requests are
//! far apart look like one resource that changes.

const PARTS: [&str; 34] = [
    "account",
    "admin",
    "assertion",
    "auth",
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
    "jwt",
    "key",
    "login",
    "member",
    "oidc",
    "passw",
    "principal",
    "role",
    "secret",
    "session",
    "sig",
    "ssl",
    "sudo",
    "tenant",
    "token",
    "user",
    "workspace",
];
/// These count only as whole words.
const WORDS: [&str; 7] = ["org", "organization", "organisation", "team", "uid", "sub", "dn"];

/// It errs towards yes, which only makes the cache share less.
pub(crate) fn suggests_credential(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let is_from_browser =
        ["user-agent", "sec-fetch-", "sec-ch-", "sec-websocket-"].iter().any(|own| name.starts_with(own));
    !is_from_browser
        && (PARTS.iter().any(|part| name.contains(part))
            || name.split(['-', '_']).any(|word| WORDS.contains(&word)))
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
