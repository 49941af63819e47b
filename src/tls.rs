//! Certificates and keys from PEM files, as rustls configurations.

mod verifier;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ServerConfig};

use self::verifier::Verifier;
pub(crate) use self::verifier::{Certificates, Trust};

/// Why a file of certificates or a key cannot be used.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PemError {
    #[error("cannot read {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
    #[error("{} holds no PEM certificate", .0.display())]
    NoCertificate(PathBuf),
    #[error("cannot read certificates from {}: {}", .0.display(), .1)]
    BadCertificate(PathBuf, pem::Error),
    /// The parser's own message is left out, because it can quote the key.
    #[error("{} holds no PEM private key, or one with a passphrase", .0.display())]
    NoKey(PathBuf),
    #[error("cannot use {} with {}: {cause}", key.display(), cert.display())]
    Mismatch { key: PathBuf, cert: PathBuf, cause: rustls::Error },
}

/// A certificate chain and its private key, with which one side of a connection proves who it is.
#[derive(Clone)]
pub(crate) struct Identity(Arc<CertifiedKey>);

impl Identity {
    pub(crate) fn load(cert: &Path, key: &Path) -> Result<Self, PemError> {
        let chain = certificates(cert)?;
        let secret =
            PrivateKeyDer::from_pem_slice(&read_pem(key)?).map_err(|_| PemError::NoKey(key.into()))?;
        let pair = CertifiedKey::from_der(chain.into(), secret, &provider())
            .map_err(|cause| PemError::Mismatch { key: key.into(), cert: cert.into(), cause })?;
        Ok(Self(Arc::new(pair)))
    }

    fn resolver(&self) -> Arc<SingleCertAndKey> {
        Arc::new(self.0.clone().into())
    }
}

/// A certificate fits only one key, so comparing the chains is enough.
impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.0.cert == other.0.cert
    }
}

/// How to speak TLS to a server: an origin or Redis.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct ClientTls {
    /// Trusted besides the system's roots.
    pub(crate) ca: Certificates,
    /// Presented to a server that asks for a client certificate.
    pub(crate) identity: Option<Identity>,
}

impl ClientTls {
    pub(crate) fn config(&self) -> Result<ClientConfig, rustls::Error> {
        client(&Trust::NamedHost(self.ca.clone()), self.identity.as_ref())
    }
}

/// `identity` is presented to a server that asks for a client certificate.
pub(crate) fn client(trust: &Trust, identity: Option<&Identity>) -> Result<ClientConfig, rustls::Error> {
    let provider = provider();
    let verifier = Verifier::new(trust, provider.signature_verification_algorithms)?;
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(match identity {
        Some(identity) => builder.with_client_cert_resolver(identity.resolver()),
        None => builder.with_no_client_auth(),
    })
}

/// A listener that offers HTTP/2 and HTTP/1.1.
pub(crate) fn server(identity: &Identity) -> Result<Arc<ServerConfig>, rustls::Error> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(identity.resolver());
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config))
}

pub(crate) fn certificates(file: &Path) -> Result<Certificates, PemError> {
    match CertificateDer::pem_slice_iter(&read_pem(file)?).collect::<Result<Certificates, _>>() {
        Ok(found) if found.is_empty() => Err(PemError::NoCertificate(file.into())),
        Ok(found) => Ok(found),
        Err(error) => Err(PemError::BadCertificate(file.into(), error)),
    }
}

/// Drops a byte-order mark, which would hide the first `BEGIN` line from the parser.
fn read_pem(file: &Path) -> Result<Vec<u8>, PemError> {
    let bytes = std::fs::read(file).map_err(|error| PemError::Unreadable(file.into(), error))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).into())
}

/// The provider is named outright: rustls cannot choose one if a program that embeds this library
/// has compiled in a second.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere in seconds")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
