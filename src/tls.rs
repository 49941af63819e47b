//! Certificates and keys from PEM files, as rustls configurations.

use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

pub(crate) type Certificates = Box<[CertificateDer<'static>]>;

pub(crate) fn certificates(file: &Path) -> Result<Certificates, String> {
    let found = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    match found {
        Ok(found) if found.is_empty() => Err(format!("{} holds no PEM certificate", file.display())),
        Ok(found) => Ok(found.into()),
        Err(error) => Err(format!("cannot read certificates from {}: {error}", file.display())),
    }
}

/// Named, because a program that embeds us may have compiled in a second one.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere in seconds")]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Trusts the system's roots and `ca`.
pub(crate) fn client(ca: &Certificates) -> Result<ClientConfig, rustls::Error> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    for certificate in ca {
        roots.add(certificate.clone())?;
    }
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

pub(crate) fn server(cert: &Path, key: &Path) -> Result<Arc<ServerConfig>, String> {
    let chain = certificates(cert)?;
    // The parser's own message can quote the key.
    let secret = PrivateKeyDer::from_pem_file(key)
        .map_err(|_| format!("cannot read a PEM private key from {}", key.display()))?;
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain.into(), secret))
        .map_err(|error| format!("cannot use {} with {}: {error}", key.display(), cert.display()))?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config))
}
