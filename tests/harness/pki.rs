//! Certificate authorities and what they issue.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};

/// A certificate and its key, in PEM.
#[derive(Clone)]
pub struct Identity {
    pub cert: String,
    pub key: String,
}

impl Identity {
    /// Writes `<stem>.crt` and `<stem>.key`, and returns their paths.
    pub fn write(&self, stem: &Path) -> [PathBuf; 2] {
        [("crt", &self.cert), ("key", &self.key)].map(|(extension, pem)| {
            let path = stem.with_added_extension(extension);
            fs::write(&path, pem).unwrap();
            path
        })
    }
}

pub struct Ca {
    /// Its own certificate.
    pub pem: String,
    issuer: Issuer<'static, KeyPair>,
}

impl Ca {
    pub fn new(name: &str) -> Self {
        let mut params = params(name, &[], usual_validity());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        let key = new_key();
        Self { pem: params.self_signed(&key).unwrap().pem(), issuer: Issuer::new(params, key) }
    }

    pub fn client(&self, user: &str, groups: &[&str]) -> Identity {
        self.client_valid(user, groups, usual_validity())
    }

    pub fn client_valid(
        &self,
        user: &str,
        groups: &[&str],
        validity: Range<SystemTime>,
    ) -> Identity {
        self.issue(params(user, groups, validity), ExtendedKeyUsagePurpose::ClientAuth)
    }

    /// A serving certificate for host names and IP addresses.
    pub fn serving(&self, names: &[&str]) -> Identity {
        let mut params = params(names[0], &[], usual_validity());
        let names: Vec<_> = names.iter().map(|name| name.to_string()).collect();
        params.subject_alt_names = CertificateParams::new(names).unwrap().subject_alt_names;
        self.issue(params, ExtendedKeyUsagePurpose::ServerAuth)
    }

    fn issue(&self, mut params: CertificateParams, purpose: ExtendedKeyUsagePurpose) -> Identity {
        params.extended_key_usages = vec![purpose];
        params.use_authority_key_identifier_extension = true;
        let key = new_key();
        let cert = params.signed_by(&key, &self.issuer).unwrap();
        Identity { cert: cert.pem(), key: key.serialize_pem() }
    }
}

/// Go servers verify a client's certificate on each request, and rcgen's default curve would make
/// that most of their work.
fn new_key() -> KeyPair {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap()
}

fn params(
    common_name: &str,
    organizations: &[&str],
    validity: Range<SystemTime>,
) -> CertificateParams {
    let mut name = DistinguishedName::new();
    name.push(DnType::CommonName, common_name);
    // rcgen keeps one value for each DnType, and has two ways to spell "organization".
    let spellings = [DnType::OrganizationName, DnType::CustomDnType(vec![2, 5, 4, 10])];
    assert!(organizations.len() <= spellings.len(), "at most two groups; impersonate for more");
    for (key, organization) in spellings.into_iter().zip(organizations) {
        name.push(key, *organization);
    }
    let mut params = CertificateParams::default();
    params.distinguished_name = name;
    params.not_before = validity.start.into();
    params.not_after = validity.end.into();
    params
}

fn usual_validity() -> Range<SystemTime> {
    let day = Duration::from_secs(24 * 3600);
    SystemTime::now() - day..SystemTime::now() + 365 * day
}
