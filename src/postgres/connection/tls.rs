//! How far the server's certificate is checked, at each of libpq's three levels.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::tls::{Certificates, ClientTls, Identity};

#[derive(Clone, PartialEq)]
pub(in crate::postgres) enum Trust {
    /// `prefer` and `require` only encrypt. Debian's PostgreSQL and many hosted ones sign for themselves.
    Anyone,
    /// `verify-ca`: a certificate from one of these authorities, whatever host it names.
    SignedBy(Certificates),
    /// `verify-full`: a certificate for this host, from one of these or of the system's authorities.
    NamedHost(Certificates),
}

pub(super) fn connector(trust: &Trust, identity: Option<Identity>) -> Result<MakeRustlsConnect, Error> {
    let roots = match trust {
        Trust::NamedHost(ca) => {
            return Ok(MakeRustlsConnect::new(ClientTls { ca: ca.clone(), identity }.config()?));
        }
        Trust::Anyone => None,
        Trust::SignedBy(ca) => {
            let mut roots = RootCertStore::empty();
            ca.iter().try_for_each(|certificate| roots.add(certificate.clone()))?;
            Some(roots)
        }
    };
    let mut config = ClientTls { identity, ..ClientTls::default() }.config()?;
    let algorithms = config.crypto_provider().signature_verification_algorithms;
    config.dangerous().set_certificate_verifier(Arc::new(AnyHost { roots, algorithms }));
    Ok(MakeRustlsConnect::new(config))
}

/// Ignores the name in a certificate, and with no `roots`, who signed it too.
#[derive(Debug)]
struct AnyHost {
    roots: Option<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyHost {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(roots) = &self.roots {
            verify_server_cert_signed_by_trust_anchor(
                &own.try_into()?,
                roots,
                chain,
                now,
                self.algorithms.all,
            )?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
