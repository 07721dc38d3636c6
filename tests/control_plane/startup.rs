//! Whatever keeps `serve` from starting gets one message, with the cause and the cure.

use std::fs;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use crate::harness::{self, Ca, ControlPlane, Options, PATIENCE, Port, Server, eventually};
use crate::sample::{QUOTAVIEW, assert_says, kubectl, wait_for_rbac};

#[tokio::test]
async fn bad_flags_and_files_are_named() {
    let dir = TempDir::new().unwrap();
    let write = |name: &str, text: &str| fs::write(dir.path().join(name), text).unwrap();
    // Nothing listens on either.
    let (upstream, own) = (Port::reserve(), Port::reserve());
    let cluster = json!({"server": format!("https://127.0.0.1:{}", upstream.number), "insecure-skip-tls-verify": true});
    let mut kubeconfig = json!({
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": cluster}],
        "users": [{"name": "a", "user": {"token": "hunter2"}}],
    });
    write("good", &kubeconfig.to_string());
    kubeconfig["current-context"] = json!("gone");
    write("no-context", &kubeconfig.to_string());
    kubeconfig["current-context"] = json!("a");
    kubeconfig["clusters"][0]["cluster"]["certificate-authority"] = json!("lost-ca.crt");
    write("no-ca", &kubeconfig.to_string());
    write("broken", "users:\n- name: a\n  user: {token: hunter2\n");
    write("empty", "");
    let ca = Ca::new("test");
    ca.serving(&["localhost"]).write(&dir.path().join("a"));
    ca.serving(&["localhost"]).write(&dir.path().join("b"));
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().port();

    let tls = |cert, key| format!("--tls-cert-file={cert} --tls-private-key-file={key}");
    let cases: &[(&str, i32, &[&str])] = &[
        ("--secure-prot=1", 2, &["--secure-prot", "--secure-port"]),
        ("--secure-port=99999", 2, &["--secure-port", "65535"]),
        ("--controllers=stauts", 2, &["stauts", "status"]),
        ("--cache-sync-timeout=10", 2, &["--cache-sync-timeout", "such as"]),
        ("--tls-cert-file=a.crt", 2, &["--tls-private-key-file"]),
        ("--leader-elect-renew-deadline=1h", 1, &["--leader-elect-lease-duration", "longer"]),
        ("--kubeconfig=absent", 1, &["absent", "No such file", "Pass --kubeconfig"]),
        ("--kubeconfig=broken", 1, &["broken", "line", "Pass --kubeconfig"]),
        ("--kubeconfig=empty", 1, &["empty", "context", "Pass --kubeconfig"]),
        ("--kubeconfig=no-context", 1, &["no-context", "gone", "Pass --kubeconfig"]),
        ("--kubeconfig=no-ca", 1, &["lost-ca.crt", "No such file", "Pass --kubeconfig"]),
        (&tls("absent.crt", "a.key"), 1, &["--tls-cert-file", "absent.crt", "No such file"]),
        (&tls("a.key", "a.key"), 1, &["--tls-cert-file", "no certificate"]),
        (&tls("a.crt", "a.crt"), 1, &["--tls-private-key-file", "no unencrypted private key"]),
        (&tls("a.crt", "b.key"), 1, &["--tls-private-key-file", "doesn't belong"]),
        (&format!("--secure-port={taken}"), 1, &["--secure-port", "already in use"]),
        (&format!("--webhook-port={taken}"), 1, &["--webhook-port", "already in use"]),
        ("--cache-sync-timeout=1s", 1, &["cannot reach the API server", "Check that it is up"]),
    ];
    let serve = || {
        let mut command = Command::new(QUOTAVIEW);
        command.current_dir(&dir).env_clear();
        command.args(["serve", "--bind-address=127.0.0.1", "--secure-port"]);
        command.arg(own.number.to_string());
        command
    };
    let mut wrong = Vec::new();
    for (flags, code, parts) in cases {
        let mut command = serve();
        command.env("KUBECONFIG", "good").args(flags.split(' '));
        let output = harness::run(command).await;
        let message = output.stderr.split_once("error: ").map_or("", |(_, message)| message);
        let is_right = output.status.code() == Some(*code)
            && parts.iter().all(|part| message.contains(part))
            && (*code == 2 || message.lines().count() == 1)
            && !output.stderr.contains("hunter2");
        wrong.extend((!is_right).then_some((flags, output)));
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert_says(&harness::run(serve()).await.err(), &["no kubeconfig is given", "--kubeconfig"]);
}

#[tokio::test]
async fn a_missing_crd_or_right_is_named() {
    const OWN_NAME: &str = "system:serviceaccount:karmada-system:quotaview";
    const BINDINGS: [&str; 3] = ["list", "resourcebindings.work.karmada.io", ""];
    let plane =
        ControlPlane::start_with(Options { without_crds: true, ..Options::default() }).await;
    wait_for_rbac(&plane, OWN_NAME, BINDINGS, true).await;
    let impatient =
        async || plane.server(QUOTAVIEW).args(&["--cache-sync-timeout=1s"]).spawn().await;
    assert_says(&last_words(impatient().await).await, &["does not serve", "install the CRD"]);

    plane.install_crds().await;
    kubectl(&plane, "delete rolebinding quotaview:auth-reader -n kube-system").await;
    let trust = ["list", "configmaps./extension-apiserver-authentication", "kube-system"];
    wait_for_rbac(&plane, OWN_NAME, trust, false).await;
    let server = plane.server(QUOTAVIEW).spawn().await;
    let warning = eventually(PATIENCE, "a warning", async || {
        let log = server.log();
        log.lines().find(|line| line.contains("configmaps")).map(str::to_owned).ok_or(log.clone())
    })
    .await;
    assert_says(&warning, &["extension-apiserver-authentication", "forbidden", "apiservice/"]);
    assert_says(&server.client().get("/readyz").await.text(), &["[-]trust failed"]);
    drop(server);

    kubectl(&plane, "delete clusterrolebinding quotaview:server").await;
    wait_for_rbac(&plane, OWN_NAME, BINDINGS, false).await;
    let message = last_words(impatient().await).await;
    assert_says(&message, &[OWN_NAME, "cannot list resource", "apiservice/ holds the RBAC"]);
}

async fn last_words(server: Server) -> String {
    assert_eq!(server.wait().await.code(), Some(1));
    let log = server.log();
    let errors = Vec::from_iter(log.lines().filter(|line| line.starts_with("error: ")));
    assert_eq!(errors.len(), 1, "{log}");
    errors[0].into()
}

#[tokio::test]
async fn it_tells_its_version_shows_examples_and_completes_flags() {
    for (arguments, expected) in [
        ("--version", concat!("quotaview ", env!("CARGO_PKG_VERSION"))),
        ("serve --help", "Examples:"),
        ("report --help", "Examples:"),
        ("completions bash", "--webhook-port"),
        ("completions zsh", "--fail-on"),
    ] {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_quotaview"));
        command.args(arguments.split(' '));
        assert_says(&crate::harness::run(command).await.ok(), &[expected]);
    }
}
