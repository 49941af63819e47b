//! Signs JWTs as an identity provider would, and asks questions with them.

use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::hmac;
use ring::rand::SystemRandom;
use ring::signature::{self, KeyPair, RsaKeyPair, RsaPublicKeyComponents};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use crate::harness::{Call, Instance};

pub(super) const SECRET: &str = "a-secret-that-is-thirty-two-bytes";

pub(super) fn jwt_settings() -> String {
    format!("session.jwt.secret = '{SECRET}'\n")
}

/// Seconds since 1970.
pub(super) fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

pub(super) fn base64(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

/// An `Authorization` value with these claims, signed with [`SECRET`].
pub(super) fn bearer(claims: Value) -> String {
    Signer::Secret(SECRET.into()).bearer(&json!({ "alg": "HS256" }), claims)
}

impl Instance {
    pub(super) fn get_as(&self, token: &str, target: &str) -> Call {
        self.get(target).header("authorization", token)
    }

    pub(super) async fn explain_as(&self, token: &str, target: &str) -> Value {
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        query.append_pair("url", target).append_pair("header", &format!("authorization: {token}"));
        self.admin_get(&format!("/explain?{}", query.finish())).await.json()
    }
}

pub(super) enum Signer {
    Secret(Vec<u8>),
    Rsa(RsaKeyPair),
    Ecdsa(signature::EcdsaKeyPair),
    Ed25519(signature::Ed25519KeyPair),
}

fn fixture(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/fixtures/jwt", name].iter().collect()
}

impl Signer {
    /// A key pair for `algorithm`, and its public half in PEM. ring cannot make RSA keys, so that one is a fixture.
    pub(super) fn new(algorithm: &str) -> (Self, String) {
        let ecdsa = |kind, signing| {
            let pair = rcgen::KeyPair::generate_for(kind).unwrap();
            let key =
                signature::EcdsaKeyPair::from_pkcs8(signing, pair.serialized_der(), &SystemRandom::new());
            (Self::Ecdsa(key.unwrap()), pair.public_key_pem())
        };
        match algorithm {
            "ES256" => ecdsa(&rcgen::PKCS_ECDSA_P256_SHA256, &signature::ECDSA_P256_SHA256_FIXED_SIGNING),
            "ES384" => ecdsa(&rcgen::PKCS_ECDSA_P384_SHA384, &signature::ECDSA_P384_SHA384_FIXED_SIGNING),
            "EdDSA" => {
                let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
                let key = signature::Ed25519KeyPair::from_pkcs8(pair.serialized_der());
                (Self::Ed25519(key.unwrap()), pair.public_key_pem())
            }
            _ => {
                let der = PrivatePkcs8KeyDer::from_pem_file(fixture("rsa.key")).unwrap();
                let key = RsaKeyPair::from_pkcs8(der.secret_pkcs8_der()).unwrap();
                (Self::Rsa(key), std::fs::read_to_string(fixture("rsa.pub")).unwrap())
            }
        }
    }

    pub(super) fn jwk(&self, kid: &str) -> Value {
        match self {
            Self::Secret(secret) => json!({ "kid": kid, "kty": "oct", "k": base64(secret) }),
            Self::Rsa(key) => {
                let RsaPublicKeyComponents::<Vec<u8>> { n, e } = key.public().into();
                json!({ "kid": kid, "kty": "RSA", "n": base64(n), "e": base64(e) })
            }
            Self::Ecdsa(key) => {
                let point = &key.public_key().as_ref()[1..];
                let (x, y) = point.split_at(point.len() / 2);
                json!({ "kid": kid, "kty": "EC", "crv": format!("P-{}", x.len() * 8), "x": base64(x), "y": base64(y) })
            }
            Self::Ed25519(key) => {
                json!({ "kid": kid, "kty": "OKP", "crv": "Ed25519", "x": base64(key.public_key()) })
            }
        }
    }

    /// An `Authorization` value. It lasts an hour unless the claims have an `exp`.
    pub(super) fn bearer(&self, header: &Value, mut claims: Value) -> String {
        claims.as_object_mut().unwrap().entry("exp").or_insert((now() + 3600.0).into());
        let message = format!("{}.{}", base64(header.to_string()), base64(claims.to_string()));
        format!("Bearer {message}.{}", base64(self.sign(header["alg"].as_str().unwrap(), message.as_bytes())))
    }

    fn sign(&self, algorithm: &str, message: &[u8]) -> Vec<u8> {
        match self {
            Self::Secret(secret) => {
                let hash = match algorithm {
                    "HS384" => hmac::HMAC_SHA384,
                    "HS512" => hmac::HMAC_SHA512,
                    _ => hmac::HMAC_SHA256,
                };
                hmac::sign(&hmac::Key::new(hash, secret), message).as_ref().into()
            }
            Self::Rsa(key) => {
                let padding: &dyn signature::RsaEncoding = match algorithm {
                    "RS384" => &signature::RSA_PKCS1_SHA384,
                    "RS512" => &signature::RSA_PKCS1_SHA512,
                    "PS256" => &signature::RSA_PSS_SHA256,
                    "PS384" => &signature::RSA_PSS_SHA384,
                    "PS512" => &signature::RSA_PSS_SHA512,
                    _ => &signature::RSA_PKCS1_SHA256,
                };
                let mut signature = vec![0; key.public().modulus_len()];
                key.sign(padding, &SystemRandom::new(), message, &mut signature).unwrap();
                signature
            }
            Self::Ecdsa(key) => key.sign(&SystemRandom::new(), message).unwrap().as_ref().into(),
            Self::Ed25519(key) => key.sign(message).as_ref().into(),
        }
    }
}
