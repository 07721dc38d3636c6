//! New certificates and new processes, with no failed read.

use std::cell::Cell;
use std::fs;

use http::Method;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::{
    Ca, Client, ControlPlane, FRONT_PROXY_NAME, PATIENCE, Proxy, SERVING_NAMES, Server, eventually,
    eventually_eq,
};
use crate::reading::{BINARY, assert_refused, direct, quota_usages, scale, serving, shop};

const TRUST: &str = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication";

#[tokio::test]
async fn certificates_rotate_and_broken_ones_are_passed_over() {
    let (plane, server) = serving(&shop()).await;
    the_front_proxy_ca_rotates(&plane, &server).await;
    the_serving_certificate_rotates(&plane, &server).await;
}

async fn wait_logged(server: &Server, text: &str) {
    eventually_eq(PATIENCE, text, true, async || server.log().contains(text)).await;
}

async fn wait_code(client: &Client, path: &str, code: u16) {
    eventually_eq(PATIENCE, path, Some(code), async || {
        client.send(Method::GET, path, "").await.ok().map(|response| response.code)
    })
    .await;
}

async fn the_front_proxy_ca_rotates(plane: &ControlPlane, server: &Server) {
    let path = quota_usages("shop");
    let proxy_of = |ca: &Ca| {
        let client = server.client().identity(&ca.client(FRONT_PROXY_NAME, &[]));
        client.header("x-remote-user", "ann").header("x-remote-group", "system:masters")
    };
    let ca = Ca::new("front-proxy");
    let (old, new) = (proxy_of(&plane.front_proxy_ca), proxy_of(&ca));
    assert_refused(&new.fresh().get(&path).await, 401, "Unauthorized");

    fs::write(plane.path("front-proxy-ca.crt"), &ca.pem).unwrap();
    wait_code(&new, &path, 200).await;
    assert_eq!(old.get(&path).await.code, 200);
    ca.client(FRONT_PROXY_NAME, &[]).write(&plane.path("front-proxy"));

    // kube-apiserver keeps an old CA until it expires.
    let bundle = |pem: &str| json!({"data": {"requestheader-client-ca-file": pem}});
    assert_eq!(plane.patch(TRUST, &bundle(&ca.pem)).await.0, 200);
    wait_code(&old, &path, 401).await;
    wait_code(&plane.admin, &path, 200).await;

    assert_eq!(plane.patch(TRUST, &bundle("not PEM")).await.0, 200);
    wait_logged(server, "its last good value stays").await;
    assert_eq!(new.fresh().get(&path).await.code, 200);
}

async fn the_serving_certificate_rotates(plane: &ControlPlane, server: &Server) {
    let path = format!("{}?watch=true", quota_usages("shop"));
    let mut events = direct(plane, server).stream(&path).await.unwrap();
    assert_eq!(events.event().await["type"], "ADDED");

    let ca = Ca::new("next");
    let client = Client::new(server.port()).trust(&ca.pem, SERVING_NAMES[0]).http1();
    let stranger = Ca::new("stranger").serving(&SERVING_NAMES);
    fs::write(server.path("tls.crt"), stranger.cert).unwrap();
    wait_logged(server, "the private key doesn't belong to the certificate").await;
    server.client().tls().await.unwrap();

    ca.serving(&SERVING_NAMES).write(&server.path("tls"));
    wait_code(&client, "/livez", 200).await;
    fs::write(server.path("tls.key"), "not PEM").unwrap();
    wait_logged(server, "found no unencrypted private key").await;
    fs::remove_file(server.path("tls.crt")).unwrap();
    wait_logged(server, "cannot read").await;
    assert_eq!(client.fresh().get("/livez").await.code, 200);

    scale(plane, "shop", 2).await;
    assert_eq!(events.event().await["object"]["status"]["used"]["cpu"], "2");
}

#[tokio::test]
async fn a_rolling_restart_fails_no_read() {
    let plane = ControlPlane::start().await;
    plane.load_all(&shop()).await;
    let start = async |delay| plane.server(BINARY).args(&[delay]).start().await;
    let short = "--shutdown-delay-duration=1s";
    let mut replicas = [start(short).await, start(short).await];
    let ports = replicas.each_ref().map(Server::port);
    let service = Proxy::start(&ports[..1]).await;
    plane.register(service.port()).await;

    let (path, reads, done) = (quota_usages("shop"), Cell::new(0), Cell::new(false));
    let read = async || {
        while !done.get() {
            let (code, list) = plane.get(&path).await;
            assert_eq!(
                (code, &list["items"][0]["status"]["used"]["cpu"]),
                (200, &json!("1")),
                "{list}"
            );
            reads.set(reads.get() + 1);
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    };
    let roll = async {
        for (place, replica) in replicas.iter_mut().enumerate() {
            let mut events = plane.admin.stream(&format!("{path}?watch=true")).await.unwrap();
            assert_eq!(events.event().await["type"], "ADDED");
            // A Service sends new connections elsewhere, and leaves the open ones.
            service.set_backends(&[ports[1 - place]]);
            assert!(replica.terminate().await.success());
            assert_eq!(events.line().await.unwrap(), None);
            replica.respawn();
            replica.wait_ready().await;
        }
        let before = reads.get();
        eventually_eq(PATIENCE, "more reads", true, async || reads.get() > before + 3).await;
        done.set(true);
    };
    tokio::join!(read(), read(), read(), roll);
    assert!(replicas.iter().all(|replica| !replica.log().contains("did not finish")));

    let lingering = start("--shutdown-delay-duration=10m").await;
    lingering.signal(Signal::SIGTERM);
    eventually(PATIENCE, "readiness to fail", async || {
        let report = lingering.client().http1().get("/readyz").await;
        (report.code == 500 && report.text().contains("[-]shutdown")).then_some(()).ok_or(report)
    })
    .await;
    assert_eq!(direct(&plane, &lingering).get(&path).await.code, 200);
    assert_eq!(lingering.client().get("/livez").await.code, 200);
}
