//! A throwaway authority and the certificate it signed for loopback.

use std::path::PathBuf;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tempfile::TempDir;
use tokio_rustls::{TlsAcceptor, TlsConnector};

/// Paths of PEM files, good for `localhost` and `127.0.0.1`.
pub(crate) struct Certificate {
    pub(crate) ca: PathBuf,
    pub(crate) cert: PathBuf,
    pub(crate) key: PathBuf,
    _dir: TempDir,
}

impl Certificate {
    pub(crate) fn new() -> Self {
        Self::for_names(&["localhost", "127.0.0.1"])
    }

    pub(crate) fn for_names(names: &[&str]) -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "test authority");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let names =
            CertificateParams::new(names.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
        let cert = names.signed_by(&key, &authority).unwrap();

        Self::save(&authority.pem(), &cert.pem(), &key)
    }

    /// What `openssl req -x509` makes: an authority's certificate that is its own `ca`.
    pub(crate) fn self_signed(adjust: impl FnOnce(&mut CertificateParams)) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        adjust(&mut params);
        let key = KeyPair::generate().unwrap();
        let pem = params.self_signed(&key).unwrap().pem();
        Self::save(&pem, &pem, &key)
    }

    /// What `openssl x509 -req -signkey` made before OpenSSL 3.2. rcgen makes only version 3.
    pub(crate) fn version_1() -> Self {
        let pem = include_str!("../../fixtures/tls/version_1.crt");
        Self::save(pem, pem, &KeyPair::from_pem(include_str!("../../fixtures/tls/version_1.key")).unwrap())
    }

    fn save(ca: &str, cert: &str, key: &KeyPair) -> Self {
        let dir = TempDir::new().unwrap();
        let save = |name: &str, pem: &str| {
            let path = dir.path().join(name);
            std::fs::write(&path, pem).unwrap();
            path
        };
        Self {
            ca: save("ca.pem", ca),
            cert: save("cert.pem", cert),
            key: save("key.pem", &key.serialize_pem()),
            _dir: dir,
        }
    }

    fn roots(&self) -> RootCertStore {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(&self.ca).unwrap()).unwrap();
        roots
    }

    /// A server that, given `clients`, demands a certificate from that authority.
    #[expect(deprecated, reason = "loopback tests need no post-quantum key exchange")]
    pub(super) fn acceptor(&self, clients: Option<&Self>) -> TlsAcceptor {
        let verifier = clients.map_or_else(WebPkiClientVerifier::no_client_auth, |clients| {
            WebPkiClientVerifier::builder(clients.roots().into()).build().unwrap()
        });
        let chain = vec![CertificateDer::from_pem_file(&self.cert).unwrap()];
        let config = ServerConfig::builder()
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, PrivateKeyDer::from_pem_file(&self.key).unwrap())
            .unwrap();
        Arc::new(config).into()
    }

    /// A client that trusts this authority alone, and offers one application protocol.
    #[expect(deprecated, reason = "loopback tests need no post-quantum key exchange")]
    pub(super) fn connector(&self, protocol: &str) -> TlsConnector {
        let mut config = ClientConfig::builder().with_root_certificates(self.roots()).with_no_client_auth();
        config.alpn_protocols = vec![protocol.into()];
        Arc::new(config).into()
    }
}
