//! Paged lists. Only one page of JSON is held at a time.

use std::time::Duration;

use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Feed;
use crate::karmada::{Upstream, UpstreamError};

const PAGE_SIZE: &str = "500";
/// The API server's own limit for a request.
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
pub(super) struct Page<T> {
    metadata: Position,
    items: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Position {
    resource_version: String,
    r#continue: String,
}

impl Position {
    fn version(&self) -> Result<u64, UpstreamError> {
        let version = &self.resource_version;
        version
            .parse()
            .map_err(|_| UpstreamError::Unreadable(format!("{version:?} is no resourceVersion")))
    }
}

impl<T> Feed<T> {
    /// Reads all objects as of one moment, and returns them with that moment's resourceVersion.
    /// `each_page` may change a page's records before they are kept.
    pub async fn list(
        &self,
        upstream: &Upstream,
        mut each_page: impl FnMut(&mut [T]),
    ) -> Result<(Vec<T>, u64), UpstreamError> {
        let (mut records, mut buffer, mut token) = (Vec::new(), Vec::new(), String::new());
        loop {
            let path = self.path(&[("limit", PAGE_SIZE), ("continue", &token)]);
            tokio::time::timeout(PAGE_TIMEOUT, download(upstream, &path, &mut buffer)).await??;
            let page = self.read_page(&buffer)?;
            let page_start = records.len();
            records.extend(page.items.into_iter().flatten());
            each_page(&mut records[page_start..]);
            if page.metadata.r#continue.is_empty() {
                return Ok((records, page.metadata.version()?));
            }
            token = page.metadata.r#continue;
        }
    }

    /// The one object that the feed is narrowed to, as it is stored now.
    pub async fn fetch(&self, upstream: &Upstream) -> Result<Option<T>, UpstreamError> {
        let body = upstream.get(&self.path(&[])).await?;
        Ok(self.read_page(&body)?.items.into_iter().flatten().next())
    }

    /// The resourceVersion that a list would have now.
    pub(super) async fn newest_version(&self, upstream: &Upstream) -> Result<u64, UpstreamError> {
        let body = upstream.get(&self.path(&[("limit", "1")])).await?;
        self.read_page(&body)?.metadata.version()
    }

    fn read_page(&self, body: &[u8]) -> Result<Page<T>, UpstreamError> {
        let json =
            str::from_utf8(body).map_err(|error| UpstreamError::Unreadable(error.to_string()))?;
        if let Some(page) = self.skim.and_then(|skim| skim(json).ok()) {
            return Ok(page);
        }
        let Page::<&RawValue> { metadata, items } = serde_json::from_str(json)?;
        let records = items.into_iter().flatten().map(|item| Ok((self.read)(item.get())?.0));
        Ok(Page { metadata, items: Some(records.collect::<serde_json::Result<_>>()?) })
    }
}

async fn download(
    upstream: &Upstream,
    path: &str,
    buffer: &mut Vec<u8>,
) -> Result<(), UpstreamError> {
    buffer.clear();
    let mut body = upstream.stream(path).await?;
    while let Some(frame) = body.frame().await {
        buffer.extend_from_slice(&frame?.into_data().unwrap_or_default());
    }
    Ok(())
}
