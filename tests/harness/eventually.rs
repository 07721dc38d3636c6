//! Waiting for a condition, in place of sleeping.

use std::fmt::Debug;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

/// For waits whose length isn't under test. Generous, since several planes share the machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `probe` gives `Ok`. On timeout it panics with the last `Err`.
pub async fn eventually<T, E: Debug>(
    timeout: Duration,
    what: &str,
    mut probe: impl AsyncFnMut() -> Result<T, E>,
) -> T {
    let deadline = Instant::now() + timeout;
    let mut pause = Duration::from_millis(5);
    let mut last = None;
    while Instant::now() < deadline {
        match timeout_at(deadline, probe()).await {
            Ok(Ok(value)) => return value,
            Ok(Err(seen)) => last = Some(seen),
            Err(_) => break,
        }
        sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(200));
    }
    match last {
        Some(seen) => panic!("waited {timeout:?} for {what}; last seen: {seen:?}"),
        None => panic!("waited {timeout:?} for {what}; the probe never returned"),
    }
}

/// Polls until `probe` gives `expected`.
pub async fn eventually_eq<T: Debug + PartialEq<U>, U: Debug>(
    timeout: Duration,
    what: &str,
    expected: U,
    mut probe: impl AsyncFnMut() -> T,
) {
    let what = format!("{what} to be {expected:?}");
    eventually(timeout, &what, async || {
        let seen = probe().await;
        if seen == expected { Ok(()) } else { Err(seen) }
    })
    .await;
}
