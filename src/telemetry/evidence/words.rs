//! The words in the name of a field or a parameter, and those that say that it identifies something.

/// The last words of names such as `id`, `run_uuid` and `userName`.
const ID_WORDS: [&str; 19] = [
    "code",
    "guid",
    "handle",
    "id",
    "identifier",
    "ids",
    "iid",
    "index",
    "key",
    "login",
    "name",
    "number",
    "pk",
    "sku",
    "slug",
    "uid",
    "username",
    "uuid",
    "version",
];

/// The words of `run_id`, `runID` or `run-id`, in lower case.
pub(crate) fn words(name: &str) -> Vec<String> {
    let (mut spaced, mut follows_lower_case) = (String::new(), false);
    for letter in name.chars() {
        spaced.extend((follows_lower_case && letter.is_uppercase()).then_some(' '));
        spaced.extend(letter.to_lowercase());
        follows_lower_case = letter.is_lowercase();
    }
    spaced.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(String::from).collect()
}

pub(crate) fn is_id_word(word: &str) -> bool {
    ID_WORDS.contains(&word)
}

/// Whether a field's value should not be recorded even as a hash, because guesses could be checked against that.
pub(super) fn is_secret(words: &[String]) -> bool {
    const PARTS: [&str; 6] = ["credential", "passw", "passphrase", "secret", "signature", "token"];
    const WORDS: [&str; 14] = [
        "apikey", "auth", "card", "cvc", "cvv", "iban", "jwt", "otp", "pass", "pin", "pwd", "session", "sig",
        "ssn",
    ];
    let is_key = |pair: &[String]| pair[1] == "key" && matches!(&*pair[0], "access" | "api" | "private");
    words.windows(2).any(is_key)
        || words.iter().any(|word| WORDS.contains(&&**word) || PARTS.iter().any(|part| word.contains(part)))
}

/// Whether a field with a single value counts things, as `size`, `forks_count` and `comments` do.
pub(super) fn is_quantity(words: &[String]) -> bool {
    const LAST: [&str; 14] = [
        "amount",
        "at",
        "count",
        "date",
        "length",
        "limit",
        "offset",
        "page",
        "price",
        "quantity",
        "size",
        "time",
        "timestamp",
        "total",
    ];
    words.last().is_some_and(|last| {
        LAST.contains(&&**last) || (last.ends_with('s') && !matches!(&**last, "address" | "class" | "status"))
    })
}
