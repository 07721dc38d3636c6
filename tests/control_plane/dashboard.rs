//! The page in deploy/dashboard, in Chromium, behind kubectl proxy.

mod browser;

use std::net::Ipv4Addr;
use std::path::Path;
use std::time::Instant;

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::harness::objects::{self, binding, quota};
use crate::harness::{ControlPlane, PATIENCE, Port, Process, Proxy, Server, eventually};
use crate::sample::wait_for_rbac;
use browser::Browser;

const QUOTAVIEW: &str = env!("CARGO_BIN_EXE_quotaview");
const NAMES: &str = "#quotas .name";
const FOCUS: &str = "document.activeElement.hash ?? document.activeElement.id";
const SHOP_CPU: &str = "[href='#shop/compute'] .gauge:first-child .figure";
const RECORD_FRAMES: &str = "window.times = []; (function record() {
    times.push(performance.now()); requestAnimationFrame(record) })()";
const REPORT_FRAMES: &str = "{
    const gaps = times.slice(1).map((time, index) => time - times[index]).sort((a, b) => a - b);
    const at = (share) => Math.round(gaps[Math.floor(share * (gaps.length - 1))]);
    `${gaps.length}, median ${at(0.5)} ms, 99th percentile ${at(0.99)} ms, longest ${at(1)} ms` }";

#[tokio::test]
async fn shows_filters_and_drills_down() {
    let (plane, _server) = serve(&fleet()).await;
    let site = Site::start(&plane, &plane.kubeconfig()).await;
    let mut page = Browser::start().await;
    page.open(&site.url("")).await;

    page.expect_texts("#connection", &["Live"]).await;
    page.expect_texts(NAMES, &["over/compute", "ml/compute", "shop/compute"]).await;
    page.expect_texts("#quotas .badge", &["Exceeded", "Full", "Available", "1 blocked"]).await;
    let shares = ["100%", "not measurable", "100%", "banned", "50%", "31%"];
    page.expect_texts("#quotas .share", &shares).await;
    page.expect_texts("[href='#shop/compute'] .figure", &["5 / 10 +15", "5Gi / 16Gi +3Gi"]).await;
    // 5 used and 15 pending fill the bar, so the limit of 10 is halfway.
    let edges = "[...document.querySelector(`[href='#shop/compute'] .bar`).children]
        .map(({className, style}) => [className, style.left, style.right])";
    let expected = json!([["used", "0%", "75%"], ["pending", "25%", "0%"], ["limit", "50%", ""]]);
    page.expect(edges, expected).await;

    filters(&mut page).await;
    page.open(&site.url("")).await;
    drills_down(&plane, &mut page).await;
    works_by_keyboard(&plane, &mut page).await;

    for (scheme, color) in [("dark", "rgb(15, 18, 24)"), ("light", "rgb(245, 246, 248)")] {
        let media = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        page.call("Emulation.setEmulatedMedia", media).await;
        page.expect("getComputedStyle(document.body).backgroundColor", color).await;
    }
}

async fn filters(page: &mut Browser) {
    page.press("/").await;
    for (text, names) in [
        ("SHO", &["shop/compute"][..]),
        ("gpu", &["ml/compute"]),
        ("east", &["ml/compute", "shop/compute"]),
        ("east team=retail", &["shop/compute"]),
        (".*", &[]),
    ] {
        page.retype(text).await;
        page.expect_texts(NAMES, names).await;
    }
    page.expect_texts("#empty", &["No quota matches the filter."]).await;
    page.retype("compute").await;
    page.click("#states .Exceeded").await;
    page.expect_texts(NAMES, &["over/compute"]).await;
    page.click("#states .Blocked").await;
    page.expect_texts(NAMES, &["shop/compute"]).await;
    page.expect("location.search", "?filter=compute").await;
}

async fn drills_down(plane: &ControlPlane, page: &mut Browser) {
    page.expect_texts(NAMES, &["over/compute", "ml/compute", "shop/compute"]).await;
    page.click("[href='#over/compute']").await;
    page.expect_texts(".warnings li:first-child b", &["NotMeasurable"]).await;

    page.click("[href='#shop/compute']").await;
    let clusters = ["east", "4 / 6", "4Gi", "west", "1", "1Gi"];
    page.expect_texts(".clusters tbody tr > *", &clusters).await;
    page.expect_texts(".blocked :is(b, .verdict)", &["batch", "Short by cpu 10"]).await;
    let largest = ["webDeployment on east, west", "4", "4Gi", "apiDeployment on east", "1", "1Gi"];
    page.expect_texts(".largest tbody tr > *", &largest).await;

    plane.delete(&objects::path(&binding("shop", "batch").build())).await;
    scale(plane, "shop", "api", 20).await;
    page.expect_texts(".largest td:nth-child(2)", &["20", "4"]).await;
    page.expect_texts(".blocked", &[]).await;
    page.expect_texts(NAMES, &["shop/compute", "over/compute", "ml/compute"]).await;
    page.click("#close").await;
    page.expect_texts("#detail", &[]).await;
}

async fn works_by_keyboard(plane: &ControlPlane, page: &mut Browser) {
    for (key, focus) in [
        ("/", "filter"),
        ("ArrowDown", "#shop/compute"),
        ("End", "#ml/compute"),
        ("ArrowUp", "#over/compute"),
        ("Enter", "title"),
        ("Tab", "close"),
        ("Escape", "#over/compute"),
        ("Home", "#shop/compute"),
    ] {
        page.press(key).await;
        page.expect(FOCUS, focus).await;
    }
    // The focus goes along with a row that moves.
    scale(plane, "shop", "api", 1).await;
    page.expect_texts(NAMES, &["over/compute", "ml/compute", "shop/compute"]).await;
    page.expect(FOCUS, "#shop/compute").await;

    page.press("Enter").await;
    plane.delete(&objects::path(&quota("shop", "compute", &[]).build())).await;
    page.expect_texts(NAMES, &["over/compute", "ml/compute"]).await;
    page.expect_texts("#detail p", &["There is no such quota here. It may have been deleted."])
        .await;
}

#[tokio::test]
async fn says_when_it_is_not_live_and_recovers() {
    let (plane, mut server) = serve(&fleet()).await;
    let site = Site::start(&plane, &plane.kubeconfig()).await;
    let network = Proxy::start(&[site.port.number]).await;
    let mut page = Browser::start().await;
    page.open(&format!("http://127.0.0.1:{}/dashboard/", network.port())).await;
    page.expect_texts("#connection", &["Live"]).await;

    // After a cut connection, the watch resumes.
    network.refuse();
    page.expect_texts("#connection", &["Not live, retrying"]).await;
    page.expect(&notice_has("These figures are from"), true).await;
    scale(&plane, "shop", "api", 2).await;
    page.expect_texts(SHOP_CPU, &["5 / 10 +15"]).await;
    network.resume();
    page.expect_texts(SHOP_CPU, &["6 / 10 +15"]).await;
    page.expect_texts("#connection", &["Live"]).await;

    // A new server answers 429 until it has synced. Then it ends the watch with a 410, and only a
    // new list shows what was deleted meanwhile.
    server.kill();
    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/quotaview:server";
    let rules = plane.get(role).await.1["rules"].take();
    // Without its rights to Karmada's objects, it can't sync.
    assert_eq!(plane.patch(role, &json!({"rules": []})).await.0, 200);
    let list = ["list", "resourcebindings.work.karmada.io", ""];
    wait_for_rbac(&plane, "system:serviceaccount:karmada-system:quotaview", list, false).await;
    plane.delete(&objects::path(&quota("ml", "compute", &[]).build())).await;
    server.respawn();
    page.expect(&notice_has("429"), true).await;
    plane.patch(role, &json!({"rules": rules})).await;
    page.expect_texts(NAMES, &["over/compute", "shop/compute"]).await;
    page.expect_texts("#connection", &["Live"]).await;
    page.expect_texts("#notice", &[]).await;
    scale(&plane, "shop", "api", 3).await;
    page.expect_texts(SHOP_CPU, &["7 / 10 +15"]).await;
}

#[tokio::test]
async fn serves_a_tenant_and_keeps_text_as_text() {
    const HOSTILE: &str = "<img src=x onerror=alert(1)>";
    let mut objects = fleet();
    let odd = [("cpu", "4"), (HOSTILE, "1"), ("constructor", "2")];
    let workload =
        |name| binding("odd", name).workload("v1", HOSTILE, HOSTILE).request(&[("cpu", "1")]);
    objects.extend([
        quota("odd", "compute", &odd).build(),
        workload("placed").on(HOSTILE, 1).build(),
        workload("waiting").replicas(9).blocked("compute", "cpu", "10", "4").build(),
    ]);
    let (plane, _server) = serve(&objects).await;
    let grant = "create rolebinding reader -n odd --clusterrole=quotaview:reader --user=tenant";
    plane.kubectl(&grant.split(' ').collect::<Vec<_>>()).await.ok();
    let site = Site::start(&plane, &plane.kubeconfig_for("tenant", &[])).await;
    let mut page = Browser::start().await;

    for (query, reason) in [
        ("?namespace=../..", "not the name of a namespace"),
        ("?namespace=shop", "may not list and watch quotausages in shop"),
        ("", "may not list and watch quotausages in all namespaces"),
    ] {
        page.open(&site.url(query)).await;
        page.expect(&notice_has(reason), true).await;
        page.expect(FOCUS, "namespace").await;
    }
    page.retype("odd").await;
    page.press("Enter").await;
    page.expect_texts(NAMES, &["odd/compute"]).await;
    page.expect("location.search", "?namespace=odd").await;
    page.expect_texts("#connection", &["Live"]).await;

    page.click("#quotas a").await;
    page.expect_texts("#quotas .key", &["cpu", HOSTILE, "constructor"]).await;
    page.expect_texts("#quotas .figure", &["1 / 4 +9", "? / 1", "? / 2"]).await;
    page.expect_texts(".clusters tbody th, .blocked b", &[HOSTILE, HOSTILE]).await;
    page.expect_texts(".largest small", &[&format!("{HOSTILE} on {HOSTILE}")]).await;
    page.expect(
        &format!("document.querySelector('.warnings').textContent.includes({HOSTILE:?})"),
        true,
    )
    .await;
    page.expect("document.querySelectorAll('main img').length", 0).await;
}

#[tokio::test]
async fn keeps_a_thousand_changing_quotas_in_order() {
    const QUOTAS: usize = 1000;
    const NAMESPACES: usize = 100;
    let namespace = |index: usize| format!("n{:02}", index / (QUOTAS / NAMESPACES));
    let limited = |index: usize, cpu: usize| {
        let hard = [("cpu", &*cpu.to_string()), ("memory", "1Ti")];
        quota(&namespace(index), &format!("q{index:03}"), &hard).build()
    };
    let work = |namespace: &str, name: &str, cpu| {
        binding(namespace, name).request(&[("cpu", cpu)]).on("east", 1).build()
    };
    // Each namespace uses 1000 cores. In the first, the largest workload is on the second page.
    let whales = (0..QUOTAS)
        .step_by(QUOTAS / NAMESPACES)
        .map(|index| work(&namespace(index), "whale", if index == 0 { "500" } else { "1000" }));
    let (plane, _server) = serve(&whales.collect::<Vec<_>>()).await;
    let small = (0..500).map(|index| work("n00", &format!("small-{index}"), "1"));
    let rest = small.chain((0..QUOTAS).map(|index| limited(index, 2000)));
    stream::iter(rest)
        .for_each_concurrent(16, async |object| drop(plane.load(&object).await))
        .await;
    let site = Site::start(&plane, &plane.kubeconfig()).await;
    let mut page = Browser::start().await;
    page.open(&site.url("#n00/q000")).await;
    page.expect("document.querySelectorAll(`#quotas [title^='cpu: 1k used']`).length", QUOTAS)
        .await;
    page.expect(
        "document.querySelector('.largest tbody th').textContent",
        "whaleDeployment on east",
    )
    .await;

    // Scatters the limits, many of them to equal shares.
    let limit_of = |index: usize| 1112 + index * 7919 % 3000;
    let set_limit = async |index, cpu| {
        let changed = limited(index, cpu);
        assert_eq!(plane.patch(&objects::path(&changed), &changed).await.0, 200);
    };
    let mut order: Vec<_> = (0..QUOTAS).collect();
    order.sort_by_key(|index| std::cmp::Reverse(100_000 / limit_of(*index)));
    let expected = order
        .iter()
        .map(|&index| format!("#{}/q{index:03} 1000 / {}", namespace(index), limit_of(index)));
    let rows = "[...document.querySelectorAll('#quotas a')]
        .map((row) => `${row.getAttribute('href')} ${row.querySelector('.figure').textContent}`)";
    page.evaluate(RECORD_FRAMES).await;
    let start = Instant::now();
    stream::iter(0..QUOTAS).for_each_concurrent(2, |index| set_limit(index, limit_of(index))).await;
    page.expect(rows, expected.collect::<Value>()).await;
    println!(
        "{QUOTAS} changes in {:.1?}; frames: {}",
        start.elapsed(),
        page.evaluate(REPORT_FRAMES).await
    );

    // It stays smooth because a change touches only its own row, which unlike a time can be counted.
    let observe = "window.touched = new Set(); new MutationObserver((records) => {
            for (const record of records) for (const node of [...record.addedNodes, record.target])
                touched.add(node.closest('li'));
            touched.delete(null);
        }).observe(document.getElementById('quotas'), {childList: true, subtree: true})";
    page.evaluate(observe).await;
    set_limit(order[QUOTAS / 2], 1).await;
    page.expect_texts("#quotas li:first-child .badge", &["Exceeded"]).await;
    // On a slow machine, other rows may gain a warning of drift meanwhile.
    let changed = "[...touched].filter((row) => row.querySelector('.Exceeded') || !row.querySelector('.quiet'))";
    page.expect(&format!("{changed}.length"), 1).await;
}

fn fleet() -> Vec<Value> {
    let small = [("cpu", "1"), ("memory", "1Gi")];
    let large = [("cpu", "5"), ("memory", "1Gi")];
    vec![
        quota("shop", "compute", &[("cpu", "10"), ("memory", "16Gi")])
            .labels(&[("team", "retail")])
            .assign("east", &[("cpu", "6")])
            .build(),
        binding("shop", "api").request(&small).on("east", 1).build(),
        binding("shop", "web").request(&small).on("east", 3).on("west", 1).build(),
        binding("shop", "batch")
            .request(&large)
            .replicas(3)
            .blocked("compute", "cpu", "20", "10")
            .build(),
        quota("ml", "compute", &[("cpu", "2"), ("nvidia.com/gpu", "0")]).build(),
        binding("ml", "train").request(&small).on("east", 2).build(),
        // It rounds to the same 100% as a full quota.
        quota("over", "compute", &[("cpu", "1"), ("pods", "3")]).build(),
        binding("over", "web").request(&[("cpu", "1001m")]).on("west", 1).build(),
    ]
}

async fn serve(objects: &[Value]) -> (ControlPlane, Server) {
    let plane = ControlPlane::start().await;
    plane.load_all(objects).await;
    // So that stored status never changes, and a warning of drift can come but not go.
    let server = plane.server(QUOTAVIEW).args(&["--controllers=-status"]).start().await;
    plane.register(server.port()).await;
    (plane, server)
}

async fn scale(plane: &ControlPlane, namespace: &str, name: &str, replicas: i64) {
    let scaled = binding(namespace, name).on("east", replicas).build();
    assert_eq!(plane.patch(&objects::path(&scaled), &scaled).await.0, 200);
}

fn notice_has(text: &str) -> String {
    format!(
        "(({{hidden, textContent: text}}) => !hidden && text.includes({text:?}) || text)(notice)"
    )
}

/// kubectl proxy, serving the page.
struct Site {
    _process: Process,
    port: Port,
}

impl Site {
    async fn start(plane: &ControlPlane, kubeconfig: &Path) -> Self {
        let port = Port::reserve();
        let args = [
            "proxy",
            &format!("--port={}", port.number),
            concat!("--www=", env!("CARGO_MANIFEST_DIR"), "/deploy/dashboard"),
            "--www-prefix=/dashboard/",
        ];
        let command = plane.kubectl_command(kubeconfig, &args);
        let process = Process::spawn(command, &plane.path("kubectl-proxy.log"));
        eventually(PATIENCE, "kubectl proxy to listen", async || {
            process.assert_running();
            TcpStream::connect((Ipv4Addr::LOCALHOST, port.number)).await
        })
        .await;
        Self { _process: process, port }
    }

    fn url(&self, rest: &str) -> String {
        format!("http://127.0.0.1:{}/dashboard/{rest}", self.port.number)
    }
}
