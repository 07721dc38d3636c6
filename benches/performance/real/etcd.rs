//! Writes custom resources straight into etcd. Creating 100,000 through the API takes minutes.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use crate::fleet::joined;
use crate::harness::ControlPlane;
use crate::measure::each;

/// etcd's default for `--max-txn-ops`.
const BATCH: usize = 128;

/// Stores `count` objects under `resource`, which is `<group>/<plural>`. `object` gives the
/// `<namespace>/<name>` and the JSON of each.
pub async fn store(
    plane: &ControlPlane,
    resource: &str,
    count: usize,
    object: impl Fn(usize) -> (String, String),
) {
    let endpoint = plane.etcd_endpoint();
    let put = |index| {
        let (key, json) = object(index);
        let [key, value] =
            [format!("/registry/{resource}/{key}"), json].map(|text| BASE64_STANDARD.encode(text));
        format!(r#"{{"requestPut":{{"key":"{key}","value":"{value}"}}}}"#)
    };
    each(count.div_ceil(BATCH), 4, async |batch| {
        let puts = joined((batch * BATCH..count.min((batch + 1) * BATCH)).map(&put));
        transact(endpoint.trim_start_matches("http://"), format!(r#"{{"success":[{puts}]}}"#))
            .await;
    })
    .await;
}

async fn transact(address: &str, body: String) {
    let stream = TcpStream::connect(address).await.unwrap();
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.unwrap();
    tokio::spawn(connection);
    let request =
        Request::post("/v3/kv/txn").header("host", address).body(Full::new(Bytes::from(body)));
    let (head, body) = sender.send_request(request.unwrap()).await.unwrap().into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    assert!(head.status.is_success(), "etcd: {}", String::from_utf8_lossy(&body));
}
