//! What the certificate Secret holds, and how it is renewed. No I/O: time is an argument.
//!
//! Each serving certificate has a CA of its own, whose key is thrown away at once, so the Secret
//! can't be used to sign anything. A renewal first adds the next CA to the bundle, and switches to
//! the next certificate only after the API server has trusted that bundle for a while.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::ByteString;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};

use super::Settings;
use crate::net::{ServingCertificate, certificates_in};

/// Covers an API server whose clock is behind ours.
const BACKDATING: Duration = Duration::from_secs(60 * 60);
const PEM_END: &str = "-----END CERTIFICATE-----\n";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pair {
    pub certificate: String,
    pub key: String,
}

impl Pair {
    /// When it expires, as time since 1970. `None` if it can't be served.
    fn expiry(&self) -> Option<Duration> {
        ServingCertificate::default()
            .replace(self.certificate.as_bytes(), self.key.as_bytes())
            .ok()?;
        expiry_of(&self.certificate)
    }
}

fn expiry_of(pem: &str) -> Option<Duration> {
    let chain = certificates_in(pem.as_bytes()).ok()?;
    let (_, certificate) = x509_parser::parse_x509_certificate(&chain[0]).ok()?;
    certificate.validity().not_after.timestamp().try_into().ok().map(Duration::from_secs)
}

/// All in PEM. Times are since 1970.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Material {
    pub bundle: String,
    pub current: Pair,
    /// Empty between renewals.
    next: Pair,
}

impl Material {
    fn fields(&mut self) -> [(&'static str, &mut String); 5] {
        [
            ("ca.crt", &mut self.bundle),
            ("tls.crt", &mut self.current.certificate),
            ("tls.key", &mut self.current.key),
            ("next.crt", &mut self.next.certificate),
            ("next.key", &mut self.next.key),
        ]
    }

    pub fn from_data(data: &BTreeMap<String, ByteString>) -> Self {
        let mut material = Self::default();
        for (key, field) in material.fields() {
            *field = data
                .get(key)
                .map(|bytes| String::from_utf8_lossy(&bytes.0).into())
                .unwrap_or_default();
        }
        material
    }

    /// As a merge patch of a Secret's data.
    pub fn into_data(mut self) -> BTreeMap<&'static str, Option<ByteString>> {
        let bytes =
            |text: &mut String| (!text.is_empty()).then(|| ByteString(std::mem::take(text).into()));
        self.fields().map(|(key, field)| (key, bytes(field))).into()
    }

    pub fn is_servable(&self, now: Duration) -> bool {
        expiry_of(&self.bundle).is_some()
            && self.current.expiry().is_some_and(|expiry| now < expiry)
    }

    /// What the Secret should hold next, if it is time for a change. `trusted_for` is how long the
    /// bundle has been in every `caBundle`.
    pub fn advanced(
        &self,
        settings: &Settings,
        trusted_for: Duration,
        now: Duration,
    ) -> Result<Option<Self>, rcgen::Error> {
        let has_next = expiry_of(&self.bundle).is_some()
            && self.next.expiry().is_some_and(|expiry| now < expiry);
        let is_servable = self.is_servable(now);
        let is_due = !is_servable
            || self.current.expiry().is_some_and(|expiry| now + settings.lifetime / 3 >= expiry);
        let mut advanced = self.clone();
        if is_due && !has_next {
            let authority;
            (authority, advanced.next) = issue(settings, now)?;
            let unexpired = self
                .bundle
                .split_inclusive(PEM_END)
                .filter(|pem| expiry_of(pem).is_some_and(|expiry| now < expiry));
            advanced.bundle = unexpired.chain([&*authority]).collect();
        }
        if !is_servable || (has_next && trusted_for >= settings.overlap()) {
            advanced.current = std::mem::take(&mut advanced.next);
        }
        Ok((advanced != *self).then_some(advanced))
    }
}

/// A new CA, and the one serving certificate that it signs.
fn issue(settings: &Settings, now: Duration) -> Result<(String, Pair), rcgen::Error> {
    let parameters = |names: Vec<String>, common_name: String| {
        let mut parameters = CertificateParams::new(names)?;
        parameters.not_before = rcgen::date_time_ymd(1970, 1, 1) + now - BACKDATING;
        parameters.not_after = rcgen::date_time_ymd(1970, 1, 1) + now + settings.lifetime;
        parameters.distinguished_name.push(DnType::CommonName, common_name);
        Ok::<_, rcgen::Error>(parameters)
    };
    // CAs in one bundle are told apart by name.
    let mut authority =
        parameters(Vec::new(), format!("quotaview-ca-{}", uuid::Uuid::new_v4().simple()))?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority =
        CertifiedIssuer::self_signed(authority, KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)?;

    let mut serving = parameters(settings.names(), "quotaview".into())?;
    serving.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    serving.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
    let certificate = serving.signed_by(&key, &authority)?.pem();
    Ok((authority.pem(), Pair { certificate, key: key.serialize_pem() }))
}

#[test]
fn renewal_trusts_the_next_certificate_before_serving_it() {
    let day = |count: u64| Duration::from_secs((20_000 + count) * 86_400);
    let settings = Settings { namespace: "n".into(), lifetime: day(90) - day(0) };
    let advance = |material: &Material, trusted_for, now| {
        material.advanced(&settings, trusted_for, now).unwrap()
    };
    let authorities = |material: &Material| material.bundle.matches(PEM_END).count();

    let first = advance(&Material::default(), Duration::ZERO, day(0)).unwrap();
    assert!(first.is_servable(day(89)) && !first.is_servable(day(90)));
    assert_eq!(advance(&first, Duration::MAX, day(59)), None);
    let staged = advance(&first, Duration::MAX, day(60)).unwrap();
    assert_eq!((&staged.current, authorities(&staged)), (&first.current, 2));
    assert_eq!(advance(&staged, Duration::ZERO, day(61)), None);
    let second = advance(&staged, settings.overlap(), day(61)).unwrap();
    assert_eq!((&second.current, &second.bundle), (&staged.next, &staged.bundle));
    assert_eq!(authorities(&advance(&second, Duration::MAX, day(120)).unwrap()), 2);

    // Users' Secrets hold these keys, so every release must read them.
    let data = staged
        .clone()
        .into_data()
        .into_iter()
        .map(|(key, value)| (key.to_owned(), value.unwrap()))
        .collect::<BTreeMap<_, _>>();
    assert!(data.keys().eq(["ca.crt", "next.crt", "next.key", "tls.crt", "tls.key"]));
    assert_eq!(Material::from_data(&data), staged);
}
