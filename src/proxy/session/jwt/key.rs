//! A key that verifies tokens, and the algorithms that it does so for.
//!
//! jsonwebtoken reads keys, and ring, which TLS already uses, checks signatures.
//! jsonwebtoken's own check needs a crypto provider for the whole process, and choosing one here
//! would overrule a program that embeds herdless and signs tokens of its own.

use jsonwebtoken::jwk::{Jwk, KeyOperations, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, DecodingKeyKind};
use ring::hmac;
use ring::signature::{
    self, RsaParameters, RsaPublicKeyComponents, UnparsedPublicKey, VerificationAlgorithm,
};
use serde::Deserialize;
use serde_json::Value;

/// No `Debug`: it may be a secret.
#[derive(Clone, PartialEq)]
pub(crate) struct Key {
    /// The `kid`, for a key from a JWKS.
    id: Option<String>,
    /// A token's header picks among these and no others, or a public key could be used as an HMAC secret.
    algorithms: Vec<Algorithm>,
    material: Material,
}

#[derive(Clone, PartialEq)]
enum Material {
    /// A secret, a point on a curve, or an RSA key in DER.
    Bytes(Vec<u8>),
    Rsa {
        n: Vec<u8>,
        e: Vec<u8>,
    },
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum PemError {
    #[error("this is a private key; `openssl pkey -pubout` prints its public half")]
    Private,
    #[error("this file has several keys; to trust more than one, publish them as a `jwks`")]
    Several,
    #[error("expected a PEM public key: RSA of 2048 to 8192 bits, P-256, P-384 or Ed25519")]
    Unsupported,
}

/// Reads an `alg`. RFC 9864 gives `EdDSA` on its usual curve a second name.
pub(super) fn algorithm(name: &str) -> Option<Algorithm> {
    if name == "Ed25519" { Some(Algorithm::EdDSA) } else { name.parse().ok() }
}

impl Key {
    pub(crate) fn from_secret(secret: &[u8]) -> Self {
        let algorithms = AlgorithmFamily::Hmac.algorithms().into();
        Self { id: None, algorithms, material: Material::Bytes(secret.into()) }
    }

    /// Reads a public key or a certificate.
    pub(crate) fn from_pem(pem: &str) -> Result<Self, PemError> {
        if pem.contains("PRIVATE KEY") {
            return Err(PemError::Private);
        }
        if pem.matches("PUBLIC KEY-----").count() > 2 {
            return Err(PemError::Several);
        }
        let lines: Vec<_> = pem.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let pem = lines.join("\n");
        let readers = [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem];
        let key = readers.iter().find_map(|read| Self::from_public(&read(pem.as_bytes()).ok()?));
        key.ok_or(PemError::Unsupported)
    }

    /// `None` for a key that is not for verifying signatures, or of a kind that is not supported.
    pub(super) fn from_jwk(json: &Value) -> Option<Self> {
        let jwk = Jwk::deserialize(json).ok()?;
        let mut key = Self::from_public(&DecodingKey::from_jwk(&jwk).ok()?)?;
        let about = jwk.common;
        if let Some(only) = json["alg"].as_str().map(algorithm) {
            key.algorithms.retain(|&algorithm| only == Some(algorithm));
        }
        key.id = about.key_id;
        let is_for_signatures = about.public_key_use.is_none_or(|usage| usage == PublicKeyUse::Signature)
            && about.key_operations.is_none_or(|operations| operations.contains(&KeyOperations::Verify));
        (is_for_signatures && !key.algorithms.is_empty()).then_some(key)
    }

    /// `None` for a secret too: anyone who can read a JWKS could sign with a secret that is in it.
    fn from_public(key: &DecodingKey) -> Option<Self> {
        let (material, length) = match key.kind() {
            DecodingKeyKind::SecretOrDer(bytes) => (Material::Bytes(bytes.clone()), bytes.len()),
            // Some providers put a zero before the modulus, as DER does, and ring would refuse that.
            DecodingKeyKind::RsaModulusExponent { n, e } => {
                let trimmed = |number: &[u8]| number.iter().copied().skip_while(|&byte| byte == 0).collect();
                (Material::Rsa { n: trimmed(n), e: trimmed(e) }, n.len())
            }
        };
        let algorithms = match (key.family(), length) {
            (AlgorithmFamily::Rsa, 256..=1048) => AlgorithmFamily::Rsa.algorithms(),
            (AlgorithmFamily::Ec, 65) => &[Algorithm::ES256],
            (AlgorithmFamily::Ec, 97) => &[Algorithm::ES384],
            (AlgorithmFamily::Ed, 32) => &[Algorithm::EdDSA],
            _ => return None,
        };
        Some(Self { id: None, algorithms: algorithms.into(), material })
    }

    pub(super) fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    pub(super) fn algorithms(&self) -> &[Algorithm] {
        &self.algorithms
    }

    /// Whether a token with this `kid` may have been signed with this key.
    pub(super) fn answers_to(&self, id: Option<&str>) -> bool {
        self.id.as_deref().zip(id).is_none_or(|(ours, theirs)| ours == theirs)
    }

    pub(super) fn verifies(&self, algorithm: Algorithm, message: &[u8], signature: &[u8]) -> bool {
        let Some(check) = Check::of(algorithm).filter(|_| self.algorithms.contains(&algorithm)) else {
            return false;
        };
        match (check, &self.material) {
            (Check::Hmac(hash), Material::Bytes(secret)) => {
                hmac::verify(&hmac::Key::new(hash, secret), message, signature)
            }
            (Check::Rsa(padding), Material::Rsa { n, e }) => {
                RsaPublicKeyComponents { n, e }.verify(padding, message, signature)
            }
            (Check::Rsa(padding), Material::Bytes(der)) => {
                UnparsedPublicKey::new(padding, der).verify(message, signature)
            }
            (Check::Curve(curve), Material::Bytes(point)) => {
                UnparsedPublicKey::new(curve, point).verify(message, signature)
            }
            (Check::Hmac(_) | Check::Curve(_), Material::Rsa { .. }) => return false,
        }
        .is_ok()
    }
}

/// An algorithm of RFC 7518, as ring knows it.
enum Check {
    Hmac(hmac::Algorithm),
    Rsa(&'static RsaParameters),
    Curve(&'static dyn VerificationAlgorithm),
}

impl Check {
    fn of(algorithm: Algorithm) -> Option<Self> {
        Some(match algorithm {
            Algorithm::HS256 => Self::Hmac(hmac::HMAC_SHA256),
            Algorithm::HS384 => Self::Hmac(hmac::HMAC_SHA384),
            Algorithm::HS512 => Self::Hmac(hmac::HMAC_SHA512),
            Algorithm::RS256 => Self::Rsa(&signature::RSA_PKCS1_2048_8192_SHA256),
            Algorithm::RS384 => Self::Rsa(&signature::RSA_PKCS1_2048_8192_SHA384),
            Algorithm::RS512 => Self::Rsa(&signature::RSA_PKCS1_2048_8192_SHA512),
            Algorithm::PS256 => Self::Rsa(&signature::RSA_PSS_2048_8192_SHA256),
            Algorithm::PS384 => Self::Rsa(&signature::RSA_PSS_2048_8192_SHA384),
            Algorithm::PS512 => Self::Rsa(&signature::RSA_PSS_2048_8192_SHA512),
            Algorithm::ES256 => Self::Curve(&signature::ECDSA_P256_SHA256_FIXED),
            Algorithm::ES384 => Self::Curve(&signature::ECDSA_P384_SHA384_FIXED),
            Algorithm::EdDSA => Self::Curve(&signature::ED25519),
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PEM: &str = include_str!("../../../../tests/fixtures/jwt/rsa.pub");

    #[test]
    fn a_pem_file_may_be_untidy_but_holds_one_key() {
        let clean = Key::from_pem(PEM);
        assert!(clean.is_ok() && Key::from_pem(&PEM.replace('\n', " \r\n\r\n  ")) == clean);
        assert!(Key::from_pem(&PEM.repeat(2)) == Err(PemError::Several));
    }
}
