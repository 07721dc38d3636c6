//! Nobody gets in who doesn't belong.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{AlertDescription, ClientConfig, RootCertStore};
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::harness::objects::quota;
use crate::harness::{
    Ca, Client, ControlPlane, FRONT_PROXY_NAME, Options, PATIENCE, Proxy, Server, eventually,
    eventually_eq,
};
use crate::sample::{self, API, QUOTAVIEW, assert_says, column, kubectl, rows, wait_for_rbac};

const MASTERS: &[&str] = &["system:masters"];
const ALL: &str = "/apis/usage.quotaview.io/v1alpha1/quotausages";
const SHOP: &str = "/apis/usage.quotaview.io/v1alpha1/namespaces/shop/quotausages";
const TRUST: &str = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication";
const QUOTA_USAGES: &str = "quotausages.usage.quotaview.io";

#[tokio::test]
async fn with_two_cas_only_those_who_belong_get_in() {
    let plane = ControlPlane::start().await;
    let server = sample::serve(&plane, &sample::fleet()).await;
    grant_shop(&plane, "quotaview:reader", "zoë").await;

    identity_headers(&plane, &server, 401).await;
    direct_callers(&plane, &server).await;
    a_copied_certificate(&plane, &server).await;
    trust_ends_on_an_open_connection(&plane, &server).await;
    tenants(&plane).await;
    other_namespaces(&plane, &server).await;
    one_name_only(&plane, &server).await;
    the_tenants_component(&plane).await;
}

#[tokio::test]
async fn with_one_ca_headers_cannot_be_forged_and_a_failed_review_is_no_pass() {
    let plane = ControlPlane::start_with(Options { one_ca: true, ..Options::default() }).await;
    plane.load_all(&sample::fleet()).await;
    let proxy = Proxy::start(&[plane.port()]).await;
    let server =
        plane.server(QUOTAVIEW).args(&["--leader-elect=false"]).through(&proxy).start().await;
    plane.register(server.port()).await;
    grant_shop(&plane, "quotaview:reader", "zoë").await;

    assert_eq!(rows(&kubectl(&plane, "get qu -A").await), sample::QUOTA_TABLE);
    // Here a certificate with the wrong name is an ordinary user's.
    identity_headers(&plane, &server, 403).await;

    // Both callers have the right, but no review of theirs is cached.
    let token = tenant_token(&plane).await;
    let by_token = server.client().token(&token);
    let by_certificate = server.client().identity(&plane.ca.client("zoë", &[]));
    proxy.refuse();
    let (token_answer, answer) = tokio::join!(by_token.get(SHOP), by_certificate.get(SHOP));
    assert_eq!((token_answer.code, answer.code), (401, 500));
    assert_says(&answer.text(), &["the access review failed"]);
    proxy.resume();
    for client in [by_token, by_certificate] {
        eventually_eq(PATIENCE, "the answer", 200, async || client.fresh().get(SHOP).await.code)
            .await;
    }

    kubectl(&plane, "delete clusterrolebinding quotaview:auth-delegator").await;
    let own_name = "system:serviceaccount:karmada-system:quotaview";
    let reviewing = ["create", "subjectaccessreviews.authorization.k8s.io", ""];
    wait_for_rbac(&plane, own_name, reviewing, false).await;
    let refused = plane.client().identity(&plane.ca.client("zoë", &["new"])).get(SHOP).await;
    assert_eq!(refused.code, 500, "{}", refused.text());
    assert_says(&server.log(), &["cannot create resource \"subjectaccessreviews\"", "apiservice/"]);
}

async fn grant_shop(plane: &ControlPlane, role: &str, user: &str) {
    let name = format!("grant-{}", fastrand::u32(..));
    kubectl(
        plane,
        &format!("create rolebinding {name} -n shop --clusterrole={role} --user={user}"),
    )
    .await;
    wait_for_rbac(plane, user, ["list", QUOTA_USAGES, "shop"], true).await;
}

async fn tenant_token(plane: &ControlPlane) -> String {
    grant_shop(plane, "quotaview:reader", "system:serviceaccount:shop:robot").await;
    plane.token("shop", "robot").await
}

async fn code(client: &Client, path: &str) -> u16 {
    client.fresh().get(path).await.code
}

async fn identity_headers(plane: &ControlPlane, server: &Server, for_the_wrong_name: u16) {
    let claiming = server.client().header("x-remote-user", "root");
    let claiming = claiming.header("x-remote-group", "system:masters");
    let front_proxy = plane.front_proxy_ca.client(FRONT_PROXY_NAME, &[]);
    assert_eq!(code(&claiming.identity(&front_proxy), ALL).await, 200);
    let for_zoe = server.client().identity(&front_proxy).header("x-remote-user", "zoë");
    assert_eq!([code(&for_zoe, SHOP).await, code(&for_zoe, ALL).await], [200, 403]);

    assert_says(&claiming.get(ALL).await.text(), &["403", r#"User \"system:anonymous\""#]);
    let user = claiming.identity(&plane.ca.client("mallory", &[]));
    assert_says(&user.get(ALL).await.text(), &["403", r#"User \"mallory\""#]);
    for name in ["other", "Front-Proxy-Client", "front-proxy-client-2"] {
        let wrong_name = claiming.identity(&plane.front_proxy_ca.client(name, &[]));
        assert_eq!(code(&wrong_name, ALL).await, for_the_wrong_name, "{name}");
    }
    let same_subject = Ca::new("front-proxy").client(FRONT_PROXY_NAME, &[]);
    assert_eq!(code(&claiming.identity(&same_subject), ALL).await, 401);

    // Nor do a user's own headers get through the API server.
    let mallory = plane.client().identity(&plane.ca.client("mallory", &[]));
    assert_eq!(code(&mallory.header("x-remote-group", "system:masters"), ALL).await, 403);
}

async fn direct_callers(plane: &ControlPlane, server: &Server) {
    let anonymous = server.client();
    let zoe = anonymous.identity(&plane.ca.client("zoë", &[]));
    let robot = anonymous.token(&tenant_token(plane).await);
    for client in [&zoe, &zoe.http1(), &robot] {
        assert_eq!([code(client, SHOP).await, code(client, ALL).await], [200, 403]);
        assert_eq!([code(client, API).await, code(client, "/metrics").await], [200, 403]);
    }
    for path in [SHOP, API, "/metrics", "/openapi/v2", "/readyz/sync", "/no/such/path"] {
        assert_eq!(code(&anonymous, path).await, 403, "{path}");
    }
    assert_eq!(code(&anonymous.token("not-a-token"), SHOP).await, 401);

    let (now, hour) = (SystemTime::now(), Duration::from_secs(3600));
    for (what, identity) in [
        ("another CA", Ca::new("karmada").client("root", MASTERS)),
        ("expired", plane.ca.client_valid("root", MASTERS, now - 2 * hour..now - hour)),
        ("not valid yet", plane.ca.client_valid("root", MASTERS, now + hour..now + 2 * hour)),
        ("for servers", plane.ca.serving(&["root"])),
        ("the front proxy's CA", plane.front_proxy_ca.client("root", MASTERS)),
    ] {
        assert_eq!(code(&anonymous.identity(&identity), ALL).await, 401, "{what}");
    }

    let root = anonymous.identity(&plane.ca.client("root", MASTERS));
    assert_eq!(code(&root, ALL).await, 200);
    for header in ["impersonate-user", "impersonate-group", "impersonate-extra-scope"] {
        let refusal = root.header(header, "zoë").get(ALL).await;
        assert_eq!(refusal.code, 403);
        assert_says(&refusal.text(), &["impersonation works only through"]);
    }
}

/// The chain is checked for each request, so the handshake must prove that the key is held.
async fn a_copied_certificate(plane: &ControlPlane, server: &Server) {
    #[allow(deprecated, reason = "the provider that quotaview uses")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let certificate = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
    let key = PrivateKeyDer::from_pem_slice(plane.ca.client("mallory", &[]).key.as_bytes());
    let copied = CertifiedKey::new(
        vec![certificate(&plane.ca.client("root", MASTERS).cert)],
        provider.key_provider.load_private_key(key.unwrap()).unwrap(),
    );
    let mut roots = RootCertStore::empty();
    roots.add(certificate(&plane.ca.pem)).unwrap();
    for version in rustls::ALL_VERSIONS {
        let config = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[version])
            .unwrap()
            .with_root_certificates(roots.clone())
            .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(copied.clone())));
        let exchange = async {
            let tcp = TcpStream::connect(("127.0.0.1", server.port())).await?;
            let connector = TlsConnector::from(Arc::new(config));
            connector.connect("localhost".try_into().unwrap(), tcp).await?.read_u8().await
        };
        let error = exchange.await.unwrap_err().downcast::<rustls::Error>().unwrap();
        assert_eq!(error, rustls::Error::AlertReceived(AlertDescription::DecryptError));
    }
}

/// A client keeps its connection for as long as it is answered with 200.
async fn trust_ends_on_an_open_connection(plane: &ControlPlane, server: &Server) {
    let expiring = eventually(PATIENCE, "a short-lived certificate to work", async || {
        let (now, margin) = (SystemTime::now(), Duration::from_secs(2));
        let identity = plane.ca.client_valid("root", MASTERS, now - margin..now + margin);
        let client = server.client().identity(&identity);
        let code = client.get(ALL).await.code;
        if code == 200 { Ok(client) } else { Err(code) }
    })
    .await;
    eventually_eq(PATIENCE, "the answer", 401, async || expiring.get(ALL).await.code).await;

    let second_ca = Ca::new("second");
    let trust = async |bundle: &str| {
        let (code, body) = plane.patch(TRUST, &json!({"data": {"client-ca-file": bundle}})).await;
        assert_eq!(code, 200, "{body}");
    };
    trust(&format!("{}{}", plane.ca.pem, second_ca.pem)).await;
    let client = eventually(PATIENCE, "the new CA to be trusted", async || {
        let client = server.client().identity(&second_ca.client("root", MASTERS));
        let code = client.get(ALL).await.code;
        if code == 200 { Ok(client) } else { Err(code) }
    })
    .await;
    trust(&plane.ca.pem).await;
    eventually_eq(PATIENCE, "the answer", 401, async || client.get(ALL).await.code).await;
}

async fn tenants(plane: &ControlPlane) {
    let kubeconfig = plane.kubeconfig_for("zoë", &[]);
    let own = ["get", "quotausages,workloadusages", "-n", "shop", "-o", "name"];
    assert_eq!(
        plane.kubectl_with(&kubeconfig, &[], &own).await.ok(),
        "quotausage.usage.quotaview.io/compute\nworkloadusage.usage.quotaview.io/web-deployment\n"
    );
    assert_says(
        &plane.kubectl(&["get", "qu", "-n", "ml", "--as", "zoë"]).await.err(),
        &["Forbidden", r#"User "zoë" cannot list resource "quotausages""#, r#"namespace "ml""#],
    );

    // Even bound in all namespaces, the role doesn't reach the views that span tenants.
    kubectl(plane, "create clusterrolebinding wide --clusterrole=quotaview:reader --user=wide")
        .await;
    wait_for_rbac(plane, "wide", ["list", QUOTA_USAGES, ""], true).await;
    let wide = plane.client().identity(&plane.ca.client("wide", &[]));
    for (resource, expected) in [
        ("quotausages", 200),
        ("workloadusages", 200),
        ("clusterusages", 403),
        ("budgetusages", 403),
    ] {
        assert_eq!(code(&wide, &format!("{API}/{resource}")).await, expected, "{resource}");
    }
}

/// Asks quotaview directly, since the API server would refuse these before passing them on.
async fn other_namespaces(plane: &ControlPlane, server: &Server) {
    let zoe = server.client().identity(&plane.ca.client("zoë", &[]));
    for path in [
        "namespaces/ml/quotausages",
        "namespaces/ml/quotausages/compute",
        "namespaces/ml/quotausages/absent",
        "namespaces/ml/workloadusages",
        "namespaces//quotausages",
        "quotausages?fieldSelector=metadata.namespace%3Dshop",
        "quotausages?watch=true",
        "watch/namespaces/ml/quotausages",
        "clusterusages",
    ] {
        assert_eq!(code(&zoe, &format!("{API}/{path}")).await, 403, "{path}");
    }
    let elsewhere = zoe.get(&format!("{SHOP}?fieldSelector=metadata.namespace%3Dml")).await;
    assert_eq!(elsewhere.json()["items"], json!([]));
    // Another's place in a list shows nothing of theirs.
    let (_, page) = plane.get(&format!("{ALL}?limit=1")).await;
    let token = page["metadata"]["continue"].as_str().unwrap();
    let borrowed = zoe.get(&format!("{SHOP}?continue={token}")).await;
    assert_eq!(column(&borrowed.json(), "/metadata/namespace"), json!(["shop"]));
}

async fn one_name_only(plane: &ControlPlane, server: &Server) {
    let zoe = server.client().identity(&plane.ca.client("zoë", &[]));
    plane.load(&quota("shop", "secret", &[("cpu", "9")]).build()).await;
    let secret = format!("{SHOP}/secret");
    eventually_eq(PATIENCE, "the new view", 200, async || code(&zoe, &secret).await).await;
    let role = "create role one -n shop --verb=get,list --resource=qu --resource-name=compute";
    kubectl(plane, role).await;
    kubectl(plane, "create rolebinding one -n shop --role=one --user=narrow").await;
    let named = format!("{QUOTA_USAGES}/compute");
    wait_for_rbac(plane, "narrow", ["get", &named, "shop"], true).await;
    let narrow = server.client().identity(&plane.ca.client("narrow", &[]));
    assert_eq!(code(&narrow, &format!("{SHOP}/compute")).await, 200);
    assert_eq!([code(&narrow, &secret).await, code(&narrow, SHOP).await], [403, 403]);
    let pinned = narrow.get(&format!("{SHOP}?fieldSelector=metadata.name%3Dcompute")).await;
    assert_eq!(column(&pinned.json(), "/metadata/name"), json!(["compute"]));
}

async fn the_tenants_component(plane: &ControlPlane) {
    let _aggregation = plane.start_controllers(&["clusterrole-aggregation"]);
    kubectl(plane, "create rolebinding editor -n shop --clusterrole=edit --user=editor").await;
    wait_for_rbac(plane, "editor", ["list", "deployments.apps", "shop"], true).await;
    wait_for_rbac(plane, "editor", ["list", QUOTA_USAGES, "shop"], false).await;

    plane.enable("tenants").await;
    wait_for_rbac(plane, "editor", ["list", QUOTA_USAGES, "shop"], true).await;
    let editor = plane.client().identity(&plane.ca.client("editor", &[]));
    assert_eq!([code(&editor, SHOP).await, code(&editor, ALL).await], [200, 403]);
}
