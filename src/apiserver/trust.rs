//! Whom the API server tells extension servers to trust.

use std::convert::Infallible;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use parking_lot::RwLock;

use crate::ingest;
use crate::karmada::Upstream;
use crate::ledger::Key;
use crate::net::ClientCa;

const CONFIG_MAP: &str = "extension-apiserver-authentication";

/// The default trusts no certificate.
#[derive(Clone, Default)]
pub struct Trust {
    pub client_ca: Option<Arc<ClientCa>>,
    pub proxy_ca: Option<Arc<ClientCa>>,
    /// Empty allows any name.
    pub proxy_names: Vec<String>,
    pub user_headers: Vec<String>,
    pub uid_headers: Vec<String>,
    pub group_headers: Vec<String>,
    pub extra_prefixes: Vec<String>,
}

impl Trust {
    /// An empty or unreadable value leaves the last good one in place.
    fn updated(&self, config: &ConfigMap) -> Self {
        let value = |key: &str| config.data.as_ref()?.get(key).filter(|value| !value.is_empty());
        let keep = |key: &str, error: &dyn std::fmt::Display| {
            tracing::warn!(
                "{key} in ConfigMap kube-system/{CONFIG_MAP} is unusable, so its last good value stays: {error}"
            );
        };
        let ca = |key, old: &Option<_>| {
            let new = value(key).map(|pem| {
                ClientCa::from_pem(pem.as_bytes()).inspect_err(|error| keep(key, error))
            });
            new.and_then(Result::ok).or_else(|| old.clone())
        };
        let list = |key, old: &Vec<String>| {
            let new = value(key).map(|json| {
                serde_json::from_str::<Option<_>>(json).inspect_err(|error| keep(key, error))
            });
            new.unwrap_or(Ok(None)).map(Option::unwrap_or_default).map_err(|_| old.clone())
        };
        let headers = |key, old| {
            let names: Vec<String> = list(key, old).unwrap_or_else(|old| old);
            names.iter().map(|name| name.trim().to_ascii_lowercase()).collect()
        };
        let names = list("requestheader-allowed-names", &self.proxy_names);
        // With no good list to fall back on, an empty one would allow every name.
        let names_known = names.is_ok() || self.proxy_ca.is_some();
        let mut new = Self {
            client_ca: ca("client-ca-file", &self.client_ca),
            proxy_ca: ca("requestheader-client-ca-file", &self.proxy_ca).filter(|_| names_known),
            proxy_names: names.unwrap_or_else(|old| old),
            user_headers: headers("requestheader-username-headers", &self.user_headers),
            uid_headers: headers("requestheader-uid-headers", &self.uid_headers),
            group_headers: headers("requestheader-group-headers", &self.group_headers),
            extra_prefixes: headers("requestheader-extra-headers-prefix", &self.extra_prefixes),
        };
        let shared = new
            .client_ca
            .as_ref()
            .zip(new.proxy_ca.as_ref())
            .is_some_and(|(users, proxy)| users.overlaps(proxy));
        if shared && new.proxy_names.is_empty() {
            tracing::error!(
                "one CA signs both users and the front proxy, and any name is allowed, so any user could forge identity headers. They are refused until the API server is given --requestheader-allowed-names"
            );
            new.proxy_ca = None;
        } else if new.proxy_ca.is_none() {
            tracing::warn!(
                "no front proxy is trusted, so requests through the API server fail. Give it the --requestheader-* and --proxy-client-* flags"
            );
        }
        new
    }
}

/// `None` until the ConfigMap has been read.
#[derive(Default)]
pub struct LiveTrust(RwLock<Option<Arc<Trust>>>);

impl LiveTrust {
    pub fn current(&self) -> Option<Arc<Trust>> {
        self.0.read().clone()
    }

    pub async fn follow(&self, upstream: &Upstream) -> Infallible {
        let update = |config: Option<ConfigMap>| match config {
            Some(config) => {
                let updated = self.current().unwrap_or_default().updated(&config);
                *self.0.write() = Some(Arc::new(updated));
            }
            None => tracing::warn!(
                "ConfigMap kube-system/{CONFIG_MAP} doesn't exist. The API server writes it when it starts"
            ),
        };
        ingest::object(Key::new("kube-system", CONFIG_MAP)).follow_one(upstream, update).await
    }
}

#[test]
fn trust_survives_bad_updates_and_is_never_given_to_every_user() {
    let authority = || rcgen::generate_simple_self_signed([]).unwrap().cert.pem();
    let (users, proxy) = (authority(), authority());
    let config = |proxy_ca: &str, names: &str| {
        let data = [
            ("client-ca-file", &*users),
            ("requestheader-client-ca-file", proxy_ca),
            ("requestheader-allowed-names", names),
        ];
        ConfigMap {
            data: Some(data.map(|(key, value)| (key.into(), value.into())).into()),
            ..ConfigMap::default()
        }
    };
    for (proxy_ca, names, is_trusted) in [
        (&proxy, "[]", true),
        (&users, r#"["proxy"]"#, true),
        (&users, "[]", false),
        (&proxy, "[oops", false),
    ] {
        assert_eq!(
            Trust::default().updated(&config(proxy_ca, names)).proxy_ca.is_some(),
            is_trusted,
            "{names}"
        );
    }
    let kept = Trust::default()
        .updated(&config(&proxy, r#"["proxy"]"#))
        .updated(&config("garbage", "[oops"));
    assert!(kept.proxy_ca.is_some() && kept.proxy_names == ["proxy"]);
}
