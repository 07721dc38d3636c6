//! The other end of a connection, and who its certificate says it is.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustls::RootCertStore;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use tokio_util::sync::CancellationToken;
use x509_parser::x509::AttributeTypeAndValue;

use super::tls::{PROVIDER, TlsError, certificates_in};

/// Where Kubernetes puts a user's uid in a certificate's subject.
const UID_ATTRIBUTE: &str = "1.3.6.1.4.1.57683.2";

/// A bundle of CAs that sign client certificates.
#[derive(Debug)]
pub struct ClientCa {
    roots: RootCertStore,
    verifier: Arc<dyn ClientCertVerifier>,
}

impl ClientCa {
    pub fn from_pem(pem: &[u8]) -> Result<Arc<Self>, TlsError> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates_in(pem)?);
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots.clone().into(), PROVIDER.clone())
                .build();
        Ok(Arc::new(Self {
            roots,
            verifier: verifier.map_err(|error| TlsError::Unusable(error.to_string()))?,
        }))
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let keys = |ca: &Self| {
            ca.roots
                .roots
                .iter()
                .map(|root| root.subject_public_key_info.to_vec())
                .collect::<Vec<_>>()
        };
        keys(self).iter().any(|key| keys(other).contains(key))
    }
}

/// What a client certificate says of its holder.
#[derive(Debug)]
pub struct Subject {
    pub common_name: String,
    pub organizations: Vec<String>,
    pub uid: String,
    /// The SHA-256 of the certificate, in hex.
    pub fingerprint: String,
}

impl Subject {
    fn of(der: &CertificateDer<'_>) -> Option<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
        let subject = certificate.subject();
        let text =
            |attribute: &AttributeTypeAndValue<'_>| attribute.as_str().ok().map(str::to_owned);
        let mut uids = subject
            .iter_attributes()
            .filter(|attribute| attribute.attr_type().to_id_string() == UID_ATTRIBUTE);
        let digest = ring::digest::digest(&ring::digest::SHA256, der);
        Some(Self {
            // Of several, Go takes the last.
            common_name: subject.iter_common_name().last().and_then(text).unwrap_or_default(),
            organizations: subject.iter_organization().filter_map(text).collect(),
            uid: uids.next().and_then(text).unwrap_or_default(),
            fingerprint: digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect(),
        })
    }
}

/// Whether each CA trusted the chain, in one second.
#[derive(Default)]
struct Verdicts {
    second: u64,
    verdicts: Vec<(Arc<ClientCa>, bool)>,
}

pub struct Peer {
    chain: Vec<CertificateDer<'static>>,
    /// Not to be trusted before the chain is.
    claimed: Option<Subject>,
    verdicts: Mutex<Verdicts>,
    connected: Instant,
    pub(super) closing: CancellationToken,
}

impl Peer {
    pub(super) fn new(chain: Vec<CertificateDer<'static>>, closing: CancellationToken) -> Self {
        let claimed = chain.first().and_then(Subject::of);
        Self { chain, claimed, verdicts: Mutex::default(), connected: Instant::now(), closing }
    }

    pub fn has_certificate(&self) -> bool {
        !self.chain.is_empty()
    }

    /// The certificate's subject, if it chains to `ca` and is valid for clients now.
    pub fn verified_by(&self, ca: &Arc<ClientCa>) -> Option<&Subject> {
        let (leaf, intermediates) = self.chain.split_first()?;
        let now = UnixTime::now();
        // Validity is in whole seconds, so a verdict holds for the rest of its second.
        let Verdicts { second, verdicts } = &mut *self.verdicts.lock();
        if std::mem::replace(second, now.as_secs()) != now.as_secs() {
            verdicts.clear();
        }
        let known =
            verdicts.iter().find(|(known, _)| Arc::ptr_eq(known, ca)).map(|(_, trusted)| *trusted);
        let trusted = known.unwrap_or_else(|| {
            let trusted = ca.verifier.verify_client_cert(leaf, intermediates, now).is_ok();
            verdicts.push((ca.clone(), trusted));
            trusted
        });
        self.claimed.as_ref().filter(|_| trusted)
    }

    pub fn connected_for(&self) -> Duration {
        self.connected.elapsed()
    }

    /// Sends GOAWAY, and closes the connection once its open requests are answered.
    pub fn send_away(&self) {
        self.closing.cancel();
    }
}
