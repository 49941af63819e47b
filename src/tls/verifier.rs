//! Checks a server's certificate as rustls does, and also accepts a self-signed one named in `ca`.
//!
//! `openssl req -x509` marks its certificate as an authority and gives it no `subjectAltName`.
//! rustls refuses such a certificate from a server even when it is trusted, where curl accepts it.
//! `openssl x509 -req` makes one of X.509 version 1, which rustls cannot read as a server's at all.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
    verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

pub(crate) type Certificates = Box<[CertificateDer<'static>]>;

/// How far a server's certificate is checked. These are libpq's three levels.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(not(feature = "postgres"), expect(dead_code, reason = "only PostgreSQL has the lower levels"))]
pub(crate) enum Trust {
    /// Any certificate will do, so the connection is only encrypted.
    Anyone,
    /// A certificate from one of these authorities, whatever host it names.
    SignedBy(Certificates),
    /// A certificate for this host, from one of these or of the system's authorities.
    NamedHost(Certificates),
}

#[derive(Debug)]
pub(super) struct Verifier {
    trust: Trust,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub(super) fn new(trust: &Trust, algorithms: WebPkiSupportedAlgorithms) -> Result<Self, Error> {
        let mut roots = RootCertStore::empty();
        if let Trust::NamedHost(_) = trust {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        if let Trust::SignedBy(ca) | Trust::NamedHost(ca) = trust {
            ca.iter().try_for_each(|certificate| roots.add(certificate.clone()))?;
        }
        Ok(Self { trust: trust.clone(), roots, algorithms })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.trust == Trust::Anyone {
            return Ok(ServerCertVerified::assertion());
        }
        let (parsed, roots) = (ParsedCertificate::try_from(presented).map_err(with_remedy)?, &self.roots);
        let signed = verify_server_cert_signed_by_trust_anchor(
            &parsed,
            roots,
            intermediates,
            now,
            self.algorithms.all,
        );
        let Trust::NamedHost(ca) = &self.trust else {
            return signed.map(|()| ServerCertVerified::assertion());
        };
        // Whoever holds the key of a certificate in `ca` could sign one for any name, so the two
        // exceptions below give that server no power that it lacked.
        let is_in_ca = ca.iter().any(|trusted| trusted == presented);
        match signed {
            // webpki checks the dates first, so an expired certificate does not come this way.
            Err(error) if is_authority(&error) && is_in_ca => {}
            Err(error) if is_authority(&error) => {
                let fix = "the server's certificate is self-signed; if it is the right one, name it as `ca`";
                return Err(Error::General(fix.into()));
            }
            checked => checked?,
        }
        match verify_server_name(&parsed, name) {
            Err(error) if has_no_names(&error) && is_in_ca => {}
            checked => checked?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms).map_err(with_remedy)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match verify_tls13_signature(message, certificate, signature, &self.algorithms) {
            // Only `Trust::Anyone` has let such a certificate get this far.
            Err(error) if is_version_1(&error) => verify_tls13_signature_with_raw_key(
                message,
                &public_key(certificate)?,
                signature,
                &self.algorithms,
            ),
            checked => checked,
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// rustls reads a certificate of version 1 only as an authority's, whose key it keeps without its DER header.
fn public_key(certificate: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    const SEQUENCE: u8 = 0x30;
    let mut store = RootCertStore::empty();
    store.add(certificate.clone())?;
    let key = &*store.roots[0].subject_public_key_info;
    let header = match u16::try_from(key.len()).map_err(|_| CertificateError::BadEncoding)?.to_be_bytes() {
        [0, length @ ..0x80] => vec![SEQUENCE, length],
        [0, length] => vec![SEQUENCE, 0x81, length],
        [high, low] => vec![SEQUENCE, 0x82, high, low],
    };
    Ok([&header, key].concat().into())
}

fn with_remedy(error: Error) -> Error {
    let fix = "the server's certificate is of X.509 version 1; issue it again with a subjectAltName";
    if is_version_1(&error) { Error::General(fix.into()) } else { error }
}

fn is_version_1(error: &Error) -> bool {
    is_webpkis(error, "UnsupportedCertVersion")
}

/// Whether a certificate was refused for being an authority's.
fn is_authority(error: &Error) -> bool {
    is_webpkis(error, "CaUsedAsEndEntity")
}

/// rustls passes some of webpki's errors on with no variant of its own, so they are known by their names.
fn is_webpkis(error: &Error, name: &str) -> bool {
    matches!(error, Error::InvalidCertificate(CertificateError::Other(cause)) if cause.to_string() == name)
}

fn has_no_names(error: &Error) -> bool {
    matches!(error, Error::InvalidCertificate(CertificateError::NotValidForNameContext { presented, .. }) if presented.is_empty())
}
