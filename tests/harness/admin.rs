//! Reading and writing objects as the plane's administrator.

use http::Method;
use serde_json::{Value, json};

use super::{Client, ControlPlane, objects};

impl ControlPlane {
    pub async fn get(&self, path: &str) -> (u16, Value) {
        exchange(&self.admin, Method::GET, path, None).await
    }

    pub async fn create(&self, collection: &str, object: &Value) -> (u16, Value) {
        exchange(&self.admin, Method::POST, collection, Some(object)).await
    }

    pub async fn replace(&self, path: &str, object: &Value) -> (u16, Value) {
        exchange(&self.admin, Method::PUT, path, Some(object)).await
    }

    /// Sends a JSON merge patch.
    pub async fn patch(&self, path: &str, patch: &Value) -> (u16, Value) {
        let client = self.admin.header("content-type", "application/merge-patch+json");
        exchange(&client, Method::PATCH, path, Some(patch)).await
    }

    pub async fn delete(&self, path: &str) -> (u16, Value) {
        exchange(&self.admin, Method::DELETE, path, None).await
    }

    /// Creates an object along with its status, and returns it as stored. Panics on a refusal.
    pub async fn load(&self, object: &Value) -> Value {
        let (code, created) = self.create(&objects::collection(object), object).await;
        assert_eq!(code, 201, "{created}");
        let Some(status) = object.get("status") else {
            return created;
        };
        let path = format!("{}/status", objects::path(object));
        let (code, patched) = self.patch(&path, &json!({"status": status})).await;
        assert_eq!(code, 200, "{patched}");
        patched
    }

    /// Loads objects in order, first creating each namespace that doesn't exist.
    pub async fn load_all(&self, objects: &[Value]) {
        let mut known = std::collections::HashSet::new();
        for object in objects {
            if let Some(name) = object["metadata"]["namespace"].as_str()
                && known.insert(name)
            {
                let (code, body) =
                    self.create("/api/v1/namespaces", &objects::namespace(name)).await;
                assert!(matches!(code, 201 | 409), "{body}");
            }
            self.load(object).await;
        }
    }

    /// A token of a ServiceAccount, which is created if need be.
    pub async fn token(&self, namespace: &str, name: &str) -> String {
        let accounts = format!("/api/v1/namespaces/{namespace}/serviceaccounts");
        self.create(&accounts, &json!({"metadata": {"name": name}})).await;
        let request = json!({"spec": {"expirationSeconds": 30 * 24 * 3600}});
        let (code, body) = self.create(&format!("{accounts}/{name}/token"), &request).await;
        assert_eq!(code, 201, "{body}");
        body["status"]["token"].as_str().unwrap().into()
    }
}

async fn exchange(
    client: &Client,
    method: Method,
    path: &str,
    body: Option<&Value>,
) -> (u16, Value) {
    let body = body.map(Value::to_string).unwrap_or_default();
    match client.send(method.clone(), path, body).await {
        Ok(response) => (response.code, response.json()),
        Err(error) => panic!("{method} {path}: {error:#}"),
    }
}
