//! The self-managed certificate.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::join_all;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use crate::harness::{
    Client, ControlPlane, PATIENCE, Proxy, SERVING_NAMES, Server, eventually, eventually_eq,
    objects,
};

const SECRET: &str = "/api/v1/namespaces/karmada-system/secrets/quotaview-tls";
const USAGES: &str = "/apis/usage.quotaview.io/v1alpha1/quotausages";
/// The objects that have a `caBundle`, and where.
const TRUSTERS: [(&str, &str); 2] = [
    ("/apis/apiregistration.k8s.io/v1/apiservices/v1alpha1.usage.quotaview.io", "/spec/caBundle"),
    (
        "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/quotaview",
        "/webhooks/0/clientConfig/caBundle",
    ),
];

/// Replicas that start together, registered behind a stand-in for each port of the Service.
async fn start(plane: &ControlPlane, args: &[&str]) -> (Vec<Server>, [Proxy; 2]) {
    let replica = || {
        let server = plane.server(env!("CARGO_BIN_EXE_quotaview"));
        server.self_managed_certificate().webhook().args(args).start()
    };
    let servers = join_all([replica(), replica(), replica()]).await;
    let api = Proxy::start(&Vec::from_iter(servers.iter().map(Server::port))).await;
    let webhook = Proxy::start(&Vec::from_iter(servers.iter().map(Server::webhook_port))).await;
    plane.register_with(api.port(), None).await;
    plane.register_webhook_with(webhook.port(), None).await;
    (servers, [api, webhook])
}

async fn pem_at(plane: &ControlPlane, path: &str, pointer: &str) -> String {
    let object = plane.get(path).await.1;
    let encoded = object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap()
}

async fn stored(plane: &ControlPlane) -> CertificateDer<'static> {
    CertificateDer::from_pem_slice(pem_at(plane, SECRET, "/data/tls.crt").await.as_bytes()).unwrap()
}

/// What each port serves on a new connection. Panics unless its `caBundle` trusts that.
async fn served(plane: &ControlPlane, servers: &[Server]) -> Vec<CertificateDer<'static>> {
    let mut certificates = Vec::new();
    for server in servers {
        for ((path, pointer), port) in
            TRUSTERS.into_iter().zip([server.port(), server.webhook_port()])
        {
            let bundle = pem_at(plane, path, pointer).await;
            let tls = Client::new(port).trust(&bundle, SERVING_NAMES[0]).tls().await.unwrap();
            certificates.push(tls.get_ref().1.peer_certificates().unwrap()[0].clone());
        }
    }
    certificates
}

/// One request through the aggregator, and one through the webhook.
async fn requests(plane: &ControlPlane) -> Result<(), [(u16, Value); 2]> {
    let binding = objects::binding("default", "web").request(&[("cpu", "1")]).on("one", 1).build();
    let dry_run = format!("{}?dryRun=All", objects::collection(&binding));
    match [plane.get(USAGES).await, plane.create(&dry_run, &binding).await] {
        [(200, _), (201, _)] => Ok(()),
        answers => Err(answers),
    }
}

async fn version(plane: &ControlPlane, path: &str) -> u64 {
    plane.get(path).await.1["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

#[tokio::test]
async fn replicas_agree_on_one_certificate_and_restore_what_is_wiped() {
    let plane = ControlPlane::start().await;
    let (servers, proxies) = start(&plane, &[]).await;
    let first = stored(&plane).await;
    assert_eq!(served(&plane, &servers).await, vec![first.clone(); 6]);
    let bundle = pem_at(&plane, SECRET, "/data/ca.crt").await;
    assert_eq!(bundle.matches("BEGIN CERTIFICATE").count(), 1);

    for (path, pointer) in TRUSTERS {
        let wipe = json!([{"op": "remove", "path": pointer}]).to_string();
        let patcher = plane.admin.header("content-type", "application/json-patch+json");
        assert_eq!(patcher.send(http::Method::PATCH, path, wipe).await.unwrap().code, 200);
        eventually_eq(PATIENCE, path, bundle.as_str(), async || {
            pem_at(&plane, path, pointer).await
        })
        .await;
    }

    // Emptying the Secret is how an operator replaces a key that has leaked.
    assert_eq!(plane.patch(SECRET, &json!({"data": null})).await.0, 200);
    for (path, pointer) in TRUSTERS {
        eventually(PATIENCE, "the old CA to be distrusted", async || {
            let now = pem_at(&plane, path, pointer).await;
            if now.contains(&bundle) { Err(now) } else { Ok(()) }
        })
        .await;
    }
    proxies.iter().for_each(Proxy::cut);
    eventually(PATIENCE, "requests to work again", async || requests(&plane).await).await;
    assert_ne!(stored(&plane).await, first);
}

#[tokio::test]
async fn no_request_fails_through_a_renewal() {
    let plane = ControlPlane::start().await;
    // Renewal has a third of this, which must be enough on a busy machine.
    let (servers, proxies) = start(&plane, &["--certificate-lifetime=60s"]).await;
    let first = stored(&plane).await;

    eventually(PATIENCE, "every replica to serve the next certificate", async || {
        requests(&plane).await.unwrap();
        let certificates = served(&plane, &servers).await;
        tokio::time::sleep(Duration::from_millis(100)).await;
        if certificates.contains(&first) { Err("the first is still served") } else { Ok(()) }
    })
    .await;
    assert_eq!(served(&plane, &servers).await, vec![stored(&plane).await; 6]);
    for (path, _) in TRUSTERS {
        let trusted_at = version(&plane, path).await;
        assert!(trusted_at < version(&plane, SECRET).await, "{path} changed after the switch");
    }

    // kube-apiserver keeps its connections, so only now does it meet the new certificate.
    requests(&plane).await.unwrap();
    proxies.iter().for_each(Proxy::cut);
    eventually(PATIENCE, "requests on new connections", async || requests(&plane).await).await;
}
