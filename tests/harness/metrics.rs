//! Figures from a page of Prometheus metrics.

use super::ControlPlane;

/// The sum of the samples that begin with `prefix`, and whose line passes `filter`.
pub fn sum_of(page: &str, prefix: &str, filter: impl Fn(&str) -> bool) -> f64 {
    let lines = page.lines().filter(|line| line.starts_with(prefix) && filter(line));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

impl ControlPlane {
    /// One of kube-apiserver's own counters, summed as by [`sum_of`].
    pub async fn count(&self, name: &str, filter: impl Fn(&str) -> bool) -> u64 {
        let page = self.admin.get("/metrics").await;
        assert_eq!(page.code, 200, "{}", page.text());
        sum_of(&page.text(), name, filter) as u64
    }

    /// How many writes to `resource` the API server has had, refused ones included.
    pub async fn writes_to(&self, resource: &str) -> u64 {
        let verbs = ["POST", "PUT", "PATCH", "APPLY", "DELETE"];
        self.count("apiserver_request_total", |line| {
            line.contains(&format!(r#"resource="{resource}""#))
                && verbs.iter().any(|verb| line.contains(&format!(r#"verb="{verb}""#)))
        })
        .await
    }
}
