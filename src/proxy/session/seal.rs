//! Encrypts a token's claims under a key that has the token in it, so that whoever can read Redis learns nothing about users.

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

/// A sealed message is a random nonce, the ciphertext and its tag.
pub(super) struct Seal([u8; 32]);

impl Seal {
    pub(super) fn of(secret: &[u8]) -> Self {
        Self(blake3::derive_key("herdless session lookup: claims, version 1", secret))
    }

    fn key(&self) -> Option<LessSafeKey> {
        UnboundKey::new(&CHACHA20_POLY1305, &self.0).ok().map(LessSafeKey::new)
    }

    pub(super) fn encrypt(&self, plain: &[u8]) -> Option<Vec<u8>> {
        let (nonce, mut sealed): ([u8; NONCE_LEN], _) = (rand::random(), plain.to_vec());
        self.key()?
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut sealed)
            .ok()?;
        Some([&nonce[..], &sealed].concat())
    }

    pub(super) fn decrypt(&self, message: &[u8]) -> Option<Vec<u8>> {
        let (nonce, sealed) = message.split_first_chunk()?;
        let mut sealed = sealed.to_vec();
        Some(
            self.key()?
                .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), &mut sealed)
                .ok()?
                .to_vec(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_token_opens_a_message() {
        let message = Seal::of(b"ann").encrypt(b"claims").unwrap();
        assert_eq!(Seal::of(b"ann").decrypt(&message).unwrap(), b"claims");
        assert_eq!(Seal::of(b"bob").decrypt(&message), None);
        assert_eq!(Seal::of(b"ann").decrypt(&message[..5]), None);
    }
}
