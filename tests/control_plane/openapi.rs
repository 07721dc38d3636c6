//! OpenAPI and discovery, as the aggregator merges them and kubectl reads them.

use serde_json::Value;

use crate::harness::{PATIENCE, eventually};
use crate::reading::{API, direct, serving};

const RESOURCES: [&str; 4] = ["quotausages", "workloadusages", "clusterusages", "budgetusages"];

#[tokio::test]
async fn the_schemas_are_whole_and_merge_cleanly() {
    let (plane, server) = serving(&[]).await;
    let mut documents = Vec::new();
    for path in ["/openapi/v2".into(), format!("/openapi/v3{API}")] {
        let document = eventually(PATIENCE, "our paths in the aggregator's OpenAPI", async || {
            let (code, document) = plane.get(&path).await;
            let has_ours = document["paths"][format!("{API}/quotausages")].is_object();
            if has_ours { Ok(document) } else { Err(code) }
        });
        documents.push(document.await);
    }
    for (document, schemas) in documents.iter().zip(["/definitions", "/components/schemas"]) {
        assert_references_resolve(document, document);
        let schemas = document.pointer(schemas).unwrap().as_object().unwrap();
        let ours = schemas.iter().filter(|(name, _)| name.starts_with("io.quotaview.usage."));
        assert_eq!(ours.clone().count(), 2 * RESOURCES.len());
        ours.for_each(|(name, schema)| assert_described(name, schema));
    }

    for format in ["plaintext", "plaintext-openapiv2"] {
        let explain = ["explain", "quotausages.status", "--recursive", "--output", format];
        let tree = plane.kubectl(&explain).await.ok();
        for field in ["highestPercent\t<integer>", "used\t<map[string]string>", "reason\t<string>"]
        {
            assert!(tree.contains(field), "no {field} in {tree}");
        }
    }
    for resource in &RESOURCES[1..] {
        let text = plane.kubectl(&["explain", &format!("{resource}.status.state")]).await.ok();
        assert!(text.contains("ENUM:"), "{text}");
    }

    let direct = direct(&plane, &server);
    let aggregated = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
    for (client, path) in [(direct.header("accept", aggregated), "/apis"), (direct, "/openapi/v2")]
    {
        let first = client.get(path).await;
        let again = client.header("if-none-match", first.header("etag")).get(path).await;
        assert_eq!((first.code, again.code), (200, 304), "{path}");
    }

    // Until its first probe, the aggregator answers its own downloads with a 503.
    let too_early =
        ["ResponseCode: 503, Body: service unavailable", "could not get list of group versions"];
    let log = std::fs::read_to_string(plane.apiserver_log()).unwrap();
    let complaints = log.lines().filter(|line| {
        line.starts_with(['E', 'W'])
            && line.contains("quotaview")
            && !too_early.iter().any(|failure| line.contains(failure))
    });
    assert_eq!(Vec::from_iter(complaints), [""; 0]);
}

fn assert_references_resolve(document: &Value, part: &Value) {
    if let Some(reference) = part["$ref"].as_str() {
        assert!(document.pointer(&reference[1..]).is_some(), "{reference} dangles");
    }
    let fields = part.as_object().into_iter().flat_map(|fields| fields.values());
    for inner in fields.chain(part.as_array().into_iter().flatten()) {
        assert_references_resolve(document, inner);
    }
}

fn assert_described(path: &str, schema: &Value) {
    assert!(schema["description"].as_str().is_some_and(|text| !text.is_empty()), "{path}");
    assert!(schema["type"].is_string(), "{path} has no type");
    for holder in [schema, &schema["items"], &schema["additionalProperties"]] {
        for (name, field) in holder["properties"].as_object().into_iter().flatten() {
            assert_described(&format!("{path}.{name}"), field);
        }
    }
}
