//! Runs etcd, kube-apiserver and quotaview on loopback, and shows the quotas of a small fleet.

mod fleet;
#[path = "../../tests/harness/mod.rs"]
mod harness;

use std::env;
use std::io::{self, IsTerminal};
use std::process::ExitCode;

use tokio::signal::unix::{SignalKind, signal};

use harness::{ControlPlane, PATIENCE, Port, Process, eventually, programs};

const DASHBOARD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/dashboard");

const COMMANDS: &str = "  kubectl get quotausages -A
  kubectl get quotausages -A -o wide
  kubectl get quotausages -A -w
  kubectl get workloadusages -n research
  kubectl get workloadusages -A --field-selector status.state=Blocked
  kubectl get clusterusages -l env=prod
  kubectl explain quotausages.status

Change something, and see the figures follow:

  kubectl delete resourcebinding -n sandbox loadtest-deployment";

fn main() -> ExitCode {
    // Cargo builds no binaries for an example, so this program doubles as quotaview.
    if env::args_os().nth(1).is_some_and(|argument| argument == "serve") {
        return quotaview::cli::main();
    }
    // Installing blocks, so it comes while Ctrl-C still has its default effect.
    programs::path("kube-apiserver");
    until_interrupted();
    ExitCode::SUCCESS
}

/// Dropping the demo, at whatever step, ends its processes and removes its files.
#[tokio::main(flavor = "current_thread")]
async fn until_interrupted() {
    let [mut interrupt, mut terminate, mut hangup] =
        [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()]
            .map(|kind| signal(kind).expect("can't handle signals"));
    tokio::select! {
        // Ctrl-C reaches the children too, and their end isn't a failure.
        biased;
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        _ = hangup.recv() => {}
        () = demo() => {}
    }
}

async fn demo() {
    eprintln!("Starting etcd and kube-apiserver");
    let plane = ControlPlane::start().await;
    eprintln!("Loading a small fleet");
    plane.load_all(&fleet::objects()).await;
    eprintln!("Starting quotaview");
    let server = plane.server(env::current_exe().unwrap()).start().await;
    plane.register(server.port()).await;

    let table = plane.kubectl(&["get", "quotausages", "-A"]).await.ok();
    print!("\n$ kubectl get quotausages -A\n{table}");
    if !io::stdout().is_terminal() {
        return;
    }

    let port = Port::reserve();
    let _dashboard = serve_dashboard(&plane, port.number).await;
    println!(
        "\nTry these in another terminal:\n\n  \
         export KUBECONFIG='{}' PATH='{}':\"$PATH\"\n{COMMANDS}\n\n\
         Dashboard: http://127.0.0.1:{}/dashboard/\n\
         Server log: {}\n\n\
         Ctrl-C stops everything.",
        plane.kubeconfig().display(),
        programs::path("kubectl").parent().unwrap().display(),
        port.number,
        server.path("quotaview.log").display(),
    );
    std::future::pending().await
}

async fn serve_dashboard(plane: &ControlPlane, port: u16) -> Process {
    let args = [
        "proxy",
        "--address=127.0.0.1",
        &format!("--port={port}"),
        &format!("--www={DASHBOARD}"),
        "--www-prefix=/dashboard/",
        // It lends the administrator's rights to whoever connects.
        "--reject-methods=^(POST|PUT|PATCH|DELETE)$",
    ];
    let command = plane.kubectl_command(&plane.kubeconfig(), &args);
    let proxy = Process::spawn(command, &plane.path("kubectl-proxy.log"));
    eventually(PATIENCE, "kubectl proxy to listen", async || {
        proxy.assert_running();
        tokio::net::TcpStream::connect(("127.0.0.1", port)).await
    })
    .await;
    proxy
}
