//! The serving certificate, which can change while connections stay open.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::RwLock;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme};

const RELOAD_PERIOD: Duration = Duration::from_secs(1);

#[allow(deprecated, reason = "kube uses ring, and a process should have one provider")]
pub(super) static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(rustls::crypto::ring::default_provider()));

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot read {0}: {1}")]
    Read(PathBuf, std::io::Error),
    #[error("found no certificate in PEM form")]
    NoCertificate,
    #[error("found no unencrypted private key in PEM form")]
    NoKey,
    #[error("the private key doesn't belong to the certificate")]
    Mismatch,
    #[error("the certificate or key is unusable: {0}")]
    Unusable(String),
}

pub fn certificates_in(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    certificates.ok().filter(|found| !found.is_empty()).ok_or(TlsError::NoCertificate)
}

#[derive(Debug, Default)]
pub struct ServingCertificate(RwLock<Option<Arc<CertifiedKey>>>);

impl ServingCertificate {
    /// On an error, the certificate in use stays.
    pub fn replace(&self, chain_pem: &[u8], key_pem: &[u8]) -> Result<(), TlsError> {
        let chain = certificates_in(chain_pem)?;
        let key = PrivateKeyDer::from_pem_slice(key_pem).map_err(|_| TlsError::NoKey)?;
        let certified =
            CertifiedKey::from_der(chain, key, &PROVIDER).map_err(|error| match error {
                rustls::Error::InconsistentKeys(_) => TlsError::Mismatch,
                other => TlsError::Unusable(other.to_string()),
            })?;
        *self.0.write() = Some(Arc::new(certified));
        Ok(())
    }

    pub(super) fn server_config(self: Arc<Self>) -> ServerConfig {
        let mut config = ServerConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()
            .expect("ring supports TLS 1.2 and 1.3")
            .with_client_cert_verifier(Arc::new(PossessionOnly))
            .with_cert_resolver(self);
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        config
    }
}

impl ResolvesServerCert for ServingCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.read().clone()
    }
}

/// Files that are loaded again when their content changes. Polling sees through the symlinks that
/// the kubelet swaps.
pub struct WatchedFiles<const N: usize, F> {
    paths: [PathBuf; N],
    contents: [Vec<u8>; N],
    load: F,
}

impl<const N: usize, F: FnMut(&[Vec<u8>; N]) -> Result<(), TlsError>> WatchedFiles<N, F> {
    pub fn load(paths: [PathBuf; N], mut load: F) -> Result<Self, TlsError> {
        let contents = read_all(&paths)?;
        load(&contents)?;
        Ok(Self { paths, contents, load })
    }

    pub async fn keep_loaded(mut self) -> Infallible {
        loop {
            tokio::time::sleep(RELOAD_PERIOD).await;
            let (contents, unreadable) = match read_all(&self.paths) {
                Ok(contents) => (contents, None),
                Err(error) => ([const { Vec::new() }; N], Some(error)),
            };
            if contents == self.contents {
                continue;
            }
            let file = self.paths[0].display();
            match unreadable.map_or_else(|| (self.load)(&contents), Err) {
                Ok(()) => tracing::info!("loaded {file} again"),
                Err(error) => {
                    tracing::warn!("{file} changed, but its old content stays in use: {error}")
                }
            }
            self.contents = contents;
        }
    }
}

fn read_all<const N: usize>(paths: &[PathBuf; N]) -> Result<[Vec<u8>; N], TlsError> {
    let mut contents = [const { Vec::new() }; N];
    for (content, path) in contents.iter_mut().zip(paths) {
        *content = std::fs::read(path).map_err(|error| TlsError::Read(path.clone(), error))?;
    }
    Ok(contents)
}

/// Asks for a client certificate and checks that the client holds its key. Whether anyone trusts
/// that certificate is for each request to check, with [`super::Peer::verified_by`].
#[derive(Debug)]
struct PossessionOnly;

impl ClientCertVerifier for PossessionOnly {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(
            message,
            certificate,
            signature,
            &PROVIDER.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(
            message,
            certificate,
            signature,
            &PROVIDER.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}
