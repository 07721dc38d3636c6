//! `--kube-api-qps` and `--kube-api-burst`.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

/// A token bucket that serves callers in order.
pub struct Throttle {
    spacing: Duration,
    /// How far ahead of the steady rate a burst may run.
    lead: Duration,
    /// When all requests so far would be through at the steady rate.
    booked_until: Mutex<Instant>,
}

impl Throttle {
    pub fn new(per_second: f64, burst: u32) -> Self {
        let spacing = Duration::from_secs_f64(per_second.recip());
        Self { spacing, lead: spacing * burst, booked_until: Mutex::new(Instant::now()) }
    }

    pub(super) async fn wait(&self) {
        let delay = {
            let (mut booked_until, now) = (self.booked_until.lock(), Instant::now());
            *booked_until = now.max(*booked_until) + self.spacing;
            (*booked_until - now).saturating_sub(self.lead)
        };
        if !delay.is_zero() {
            sleep(delay).await;
        }
    }
}

#[cfg(test)]
#[tokio::test(start_paused = true)]
async fn a_burst_passes_at_once_and_the_rest_at_the_rate() {
    let (throttle, start) = (Throttle::new(10.0, 3), Instant::now());
    for expected in [0, 0, 0, 100, 200] {
        throttle.wait().await;
        assert_eq!(start.elapsed().as_millis(), expected);
    }
}
