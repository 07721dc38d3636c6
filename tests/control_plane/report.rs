//! `quotaview report`, from an API server and from files.

use std::io::{Seek, Write};
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::objects::{binding, cluster, quota};
use crate::harness::{ControlPlane, Output};
use crate::sample::{self, API, QUOTA_TABLE, QUOTAVIEW, assert_says, column, kubectl, rows};

/// Runs it with `arguments`, split at spaces, and `input` on standard input.
pub fn report(arguments: &str, input: impl AsRef<[u8]>) -> Output {
    report_with(&Vec::from_iter(arguments.split(' ')), input.as_ref())
}

pub fn report_with(arguments: &[&str], input: &[u8]) -> Output {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input).and_then(|()| stdin.rewind()).unwrap();
    let mut command = Command::new(QUOTAVIEW);
    let output = command.arg("report").args(arguments).env_clear().stdin(stdin).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Output { status: output.status, stdout: text(output.stdout), stderr: text(output.stderr) }
}

fn list(items: &[Value]) -> String {
    format!("{:#}", json!({"apiVersion": "v1", "kind": "List", "items": items}))
}

/// The items, less what only a server has and what it shows only after a while.
fn comparable(list: &str) -> Vec<Value> {
    let mut items = serde_saphyr::from_str::<Value>(list).unwrap()["items"].take();
    for item in items.as_array_mut().unwrap() {
        item["metadata"].as_object_mut().unwrap().remove("resourceVersion");
        if let Some(Value::Array(warnings)) = item["status"].get_mut("warnings") {
            warnings.retain(|warning| warning["reason"] != "StatusDrift");
        }
    }
    serde_json::from_value(items).unwrap()
}

#[tokio::test]
async fn it_prints_what_the_api_serves() {
    let plane = ControlPlane::start().await;
    let mut fleet = sample::fleet();
    // kubectl's YAML has this amount without quotes.
    fleet.push(binding("ml", "absurd").request(&[("cpu", "1e999999999")]).on("east", 1).build());
    let _server = sample::serve(&plane, &fleet).await;
    let live = |kubeconfig: &std::path::Path, arguments: &str| {
        let mut arguments = Vec::from_iter(arguments.split(' '));
        arguments.extend(["--kubeconfig", kubeconfig.to_str().unwrap()]);
        report_with(&arguments, b"")
    };
    let admin = plane.kubeconfig();
    let kinds = "federatedresourcequotas,resourcebindings,clusters,namespaces";
    let yaml = kubectl(&plane, &format!("get {kinds} -A -o yaml --show-managed-fields")).await;
    assert_says(&yaml, &["cpu: 1e999999999\n"]);
    let json = kubectl(&plane, &format!("get {kinds} -A -o json")).await;

    for resource in ["quotausages", "workloadusages", "clusterusages"] {
        let table = rows(&kubectl(&plane, &format!("get {resource} -A")).await);
        assert_eq!(table.len(), 4);
        assert_eq!(rows(&live(&admin, resource).ok()), table);
        assert_eq!(rows(&report(&format!("{resource} -f -"), &yaml).ok()), table);

        let served = comparable(&plane.admin.get(&format!("{API}/{resource}")).await.text());
        assert_eq!(comparable(&live(&admin, &format!("{resource} -o json")).ok()), served);
        assert_eq!(comparable(&report(&format!("{resource} -f - -o yaml"), &json).ok()), served);
    }
    let wide = rows(&kubectl(&plane, "get workloadusages -n shop -o wide").await);
    assert_eq!(rows(&live(&admin, "workloadusages -n shop -o wide").ok()), wide);

    let resources = "federatedresourcequotas,resourcebindings";
    kubectl(&plane, &format!("create role own -n shop --verb=list --resource={resources}")).await;
    kubectl(&plane, "create rolebinding own -n shop --role=own --user=tenant").await;
    let listing = ["list", "resourcebindings.work.karmada.io", "shop"];
    sample::wait_for_rbac(&plane, "tenant", listing, true).await;
    let tenant = plane.kubeconfig_for("tenant", &[]);
    let own = live(&tenant, "-n shop");
    assert_eq!(own.stderr, "", "progress is for terminals only");
    assert_eq!(format!("shop | {}", rows(&own.ok())[1]), QUOTA_TABLE[3]);
    assert_says(&live(&tenant, "-A").err(), &["forbidden", "pass -n"]);
    for arguments in ["-n ml", "clusterusages -n shop"] {
        let refusal = live(&tenant, arguments).err();
        assert_says(&refusal, &["forbidden", "Ask for the right"]);
        assert!(!refusal.contains("pass -n"), "{refusal}");
    }
    assert_says(&live(&admin, "--context other").err(), &["no context \"other\""]);
    assert_eq!(live(&admin, "-n shop/").status.code(), Some(2));

    let mut merged = Command::new(QUOTAVIEW);
    let files = std::env::join_paths([plane.path("missing"), admin]).unwrap();
    merged.arg("report").env("KUBECONFIG", files);
    assert_eq!(rows(&crate::harness::run(merged).await.ok()), QUOTA_TABLE);
}

#[test]
fn files_are_read_as_people_save_them() {
    let fleet = sample::fleet();
    let yaml = |object: &Value| serde_saphyr::to_string(object).unwrap();
    let documents = Vec::from_iter(fleet.iter().map(yaml)).join("---\n");
    let other_kinds = "kind: ConfigMap\napiVersion: v1\nmetadata: {name: a}\n---\n\
        kind: ResourceBinding\napiVersion: example.io/v1\nmetadata: {name: b}\n";
    let ports = "kind: List\nitems: [{kind: ConfigMap, data: {9000: shop/web}}]\n";
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        Vec::from_iter(windows.encode_utf16().flat_map(bytes))
    };
    let lines = Vec::from_iter(fleet.iter().map(Value::to_string));
    let bare = documents.replace("500m", "0.5").replace("\"5\"", "5").replace("\"1\"", "1");
    assert_says(&bare, &["cpu: 0.5\n", "cpu: 5\n"]);
    let cases: [(&str, Vec<u8>); _] = [
        ("a JSON List", list(&fleet).into()),
        ("a YAML List", yaml(&json!({"kind": "List", "items": fleet})).into()),
        ("an array", json!(fleet).to_string().into()),
        ("JSON lines", lines.join("\n").into()),
        ("documents", documents.clone().into()),
        ("comments", format!("# dump\n---\n# none\n---\n{documents}# end\n---\n").into()),
        ("other kinds", format!("{other_kinds}---\n{documents}").into()),
        ("numbers as keys", format!("{ports}---\n{documents}").into()),
        ("all of it twice", format!("{documents}---\n{documents}").into()),
        ("bare numbers", bare.into()),
        ("a comment in Latin-1", [b"# caf\xe9\n", documents.as_bytes()].concat()),
        ("CRLF", documents.replace('\n', "\r\n").into()),
        ("a mark before YAML", format!("\u{feff}{documents}").into()),
        ("a mark before JSON", format!("\u{feff}{}", list(&fleet)).into()),
        ("PowerShell's YAML", utf16(&documents, u16::to_le_bytes)),
        ("PowerShell's JSON", utf16(&list(&fleet), u16::to_le_bytes)),
        ("big-endian UTF-16", utf16(&documents, u16::to_be_bytes)),
    ];
    for (what, input) in cases {
        let output = report("-f -", input);
        assert_eq!(rows(&output.stdout), QUOTA_TABLE, "{what}: {}", output.stderr);
    }

    let (quotas, bindings) = fleet.split_at(6);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, list(quotas)).unwrap();
    let path = file.path().to_str().unwrap();
    let both = report_with(&["-f", path, "-f", "-"], list(bindings).as_bytes());
    assert_eq!(rows(&both.ok()), QUOTA_TABLE);
    assert_says(&report_with(&["-f", path], b"").stderr, &["no ResourceBindings"]);
}

#[test]
fn a_name_that_yaml_takes_for_a_number_stays_as_it_is_written() {
    let cpu = &[("cpu", "1")];
    let fleet = ["12345e678", "99e999"].into_iter().flat_map(|name| {
        let labelled = |mut object: Value| {
            object["metadata"]["labels"] = json!({"commit": name});
            object
        };
        let mut workload = binding(name, name).workload("v1", "Pod", name).request(cpu).on(name, 2).build();
        workload["spec"]["gracefulEvictionTasks"] = json!([{"fromCluster": name, "replicas": 1}]);
        let selector = json!({"matchLabels": {"commit": name}, "matchExpressions": [{"key": "a", "operator": "In", "values": [name]}]});
        let budget = json!({
            "apiVersion": "budget.quotaview.io/v1alpha1",
            "kind": "QuotaBudget",
            "metadata": {"name": name},
            "spec": {"namespaceSelector": selector, "hard": {"cpu": "9"}, "namespaceDefault": {"cpu": "1"}, "overrides": [{"namespace": name, "hard": {"cpu": "3"}}]},
            "status": {"namespaces": [{"name": name, "state": "Granted", "granted": {"cpu": "3"}}]},
        });
        [workload, quota(name, name, cpu).assign(name, cpu).build(), cluster(name, name, &[]), budget].map(labelled)
    });
    let fleet = Vec::from_iter(fleet);
    let unquoted = |object: &Value| {
        let text = format!("---\n{object}\n");
        text.replace(r#""12345e678""#, " 12345e678").replace(r#""99e999""#, " 99e999")
    };
    let as_list = unquoted(&json!({"kind": "List", "items": fleet}));
    for resource in ["quotausages", "workloadusages", "clusterusages", "budgetusages"] {
        let printed = |input: &str| report(&format!("{resource} -f - -o json"), input).ok();
        let expected = printed(&list(&fleet));
        assert_says(&expected, &["12345e678", "99e999"]);
        assert_eq!(printed(&as_list), expected);
        assert_eq!(printed(&String::from_iter(fleet.iter().map(unquoted))), expected);
    }
}

#[test]
fn an_error_names_the_file_and_the_object() {
    let whole = list(&sample::fleet());
    let mut old = binding("shop", "web").build();
    old["apiVersion"] = json!("work.karmada.io/v1alpha1");
    let mut mislabelled = quota("shop", "compute", &[]).build();
    mislabelled["metadata"]["labels"] = json!(["team"]);
    let cases: [(&str, &[&str]); _] = [
        ("", &["it is empty"]),
        ("# nothing\n", &["it is empty"]),
        (&whole[..whole.len() / 2], &["EOF", "line"]),
        ("apiVersion: v1\nitems: []\n", &["may be cut off"]),
        (r#"{"apiVersion": "v1", "kind": "Status", "code": 403}"#, &["a failed request"]),
        ("kind: [List\n", &["line"]),
        ("kind: List\nitems: [web]\n", &["line 2", "a Kubernetes object"]),
        ("items: []\nkind: List\nitems: []\nkind: List\n", &["line 3", "put --- between"]),
        ("NAME   AGE\nweb    3d\n", &["plain text", "kubectl get -o yaml"]),
        ("metadata: {namespace: shop, name: web}\n", &["shop/web has no kind"]),
        (&list(&[old]), &["item 1", "ResourceBinding shop/web", "work.karmada.io/v1alpha2"]),
        (&mislabelled.to_string(), &["FederatedResourceQuota shop/compute"]),
    ];
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("dump.yaml");
    let run = || report_with(&["-f", path.to_str().unwrap()], b"");
    assert_says(&run().err(), &["dump.yaml: No such file"]);
    for (input, parts) in cases {
        std::fs::write(&path, input).unwrap();
        let output = run();
        assert_eq!((output.status.code(), &*output.stdout), (Some(1), ""), "{input}");
        assert_says(&output.stderr, &["dump.yaml: "]);
        assert_says(&output.stderr, parts);
    }
    assert_says(&report("-f -", "").err(), &["standard input: it is empty"]);
    let views = "apiVersion: usage.quotaview.io/v1alpha1\nkind: QuotaUsage\n";
    assert_says(&report("-f - --fail-on full", views).err(), &["only other kinds"]);
    assert_says(&report("pods -f -", "").err(), &["pods", "quotausages, workloadusages"]);

    // A bad amount is a warning, as in the API, since any tenant can store one.
    let mut fleet = sample::fleet();
    fleet.push(binding("shop", "typo").request(&[("memory", "1GB")]).on("east", 1).build());
    let output = report("-f -", list(&fleet));
    assert_says(&output.stderr, &["ResourceBinding shop/typo is left out", "1GB"]);
    assert_eq!(rows(&output.ok()), QUOTA_TABLE);
}

#[test]
fn drift_is_shown_and_fail_on_sets_the_exit_code() {
    let input = |used: i64, stored: &str| {
        let mut limit = quota("shop", "compute", &[("cpu", "10"), ("memory", "1Gi")]).build();
        limit["status"] =
            json!({"overall": {"cpu": "10", "memory": "1024Mi"}, "overallUsed": {"cpu": stored}});
        list(&[limit, binding("shop", "web").request(&[("cpu", "1")]).on("east", used).build()])
    };
    for (used, stored, codes) in [
        (8, "8000m", [0, 0, 0, 0]),
        (8, "3", [0, 0, 0, 3]),
        (9, "9", [3, 0, 0, 0]),
        (10, "10", [3, 3, 0, 0]),
        (11, "11", [3, 3, 3, 0]),
    ] {
        let seen = ["near-limit", "full", "exceeded", "drift"].map(|condition| {
            let output = report(&format!("-f - --fail-on {condition}"), input(used, stored));
            output.status.code().unwrap()
        });
        assert_eq!(seen, codes, "{used} used, {stored} stored");
    }
    assert!(!report("-f -", input(8, "8")).ok().contains("differs"));
    let drifting = input(8, "3");
    let table = report("-f -", &drifting).ok();
    let (_, differences) = table.split_once("Stored status differs from the truth:\n").unwrap();
    assert_eq!(rows(differences)[1..], ["shop | compute | overallUsed.cpu | 3 | 8"]);

    // Beside a format for machines, all else goes to standard error.
    let output = report("-f - -o json --fail-on exceeded,drift", &drifting);
    assert_says(&output.stderr, &["overallUsed.cpu", "Failed: shop/compute"]);
    let objects = serde_json::from_str(&output.stdout).unwrap();
    assert_eq!(column(&objects, "/status/warnings/0/reason"), json!(["StatusDrift"]));
    let elsewhere = report("-f - -n ml --fail-on drift", &drifting);
    assert_eq!(
        (elsewhere.status.code(), &*elsewhere.stderr),
        (Some(0), "No quotausages found in namespace ml.\n")
    );
}

#[test]
fn a_tenants_text_steers_no_terminal_and_no_spreadsheet() {
    let hostile = binding("shop", "web")
        .workload("apps/v1", "=SUM(1,\"2\")", "a\x1b[2J\nb\u{202e}c")
        .request(&[("cpu", "1")])
        .on("@east", 1);
    let invalid = binding("shop", "bad").request(&[("\x1b[2J", "-1")]).on("east", 1);
    let input = list(&[hostile.build(), invalid.build()]);
    let escaped = r"a\u{1b}[2J\nb\u{202e}c";

    let table = report("workloadusages -f -", &input);
    assert_says(&table.stderr, &[r"its request for \u{1b}[2J is negative"]);
    assert_says(&table.ok(), &[escaped]);

    let text = report("workloadusages -f - -n shop -o csv", &input).ok();
    let mut csv = csv::Reader::from_reader(text.as_bytes());
    assert_eq!(Vec::from_iter(csv.headers().unwrap())[..3], ["NAMESPACE", "NAME", "KIND"]);
    let records = Vec::from_iter(csv.records().map(Result::unwrap));
    assert_eq!(records.len(), 1);
    let cells = Vec::from_iter(&records[0]);
    assert_eq!(cells[..6], ["shop", "web", "'=SUM(1,\"2\")", escaped, "Placed", "1"]);
    assert_eq!(cells[8], "'@east");

    for format in ["json", "yaml"] {
        let text = report(&format!("workloadusages -f - -o {format}"), &input).ok();
        assert!(!text.contains('\x1b'), "{text:?}");
        assert_eq!(comparable(&text)[0]["status"]["workload"]["name"], "a\x1b[2J\nb\u{202e}c");
    }
}
