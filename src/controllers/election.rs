//! Leader election on a Lease. Clocks are never compared between machines: a lease has expired when
//! it has stood still for its duration, and its holder steps down well before that.

use std::time::Duration;

use http::{Method, StatusCode};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::karmada::{Resource, Upstream, UpstreamError};
use crate::ledger::Key;

const LEASES: Resource = Resource::of::<Lease>();
const NAME: &str = "quotaview";

#[derive(Clone, Debug)]
pub struct ElectionSettings {
    pub namespace: String,
    pub lease_duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

pub struct Elector {
    upstream: Upstream,
    identity: String,
    settings: ElectionSettings,
    /// The lease as it was last seen, and since when it has been so.
    seen: Option<(LeaseSpec, Instant)>,
    /// The lease as we last stored it, which saves a renewal the read.
    held: Option<Lease>,
    has_claimed: bool,
    last_complaint: String,
}

impl Elector {
    pub fn new(upstream: Upstream, identity: String, settings: ElectionSettings) -> Self {
        Self {
            upstream,
            identity,
            settings,
            seen: None,
            held: None,
            has_claimed: false,
            last_complaint: String::new(),
        }
    }

    /// Returns once the lease is ours, with a time that is no later than the start of its term.
    pub async fn acquire(&mut self) -> Instant {
        loop {
            let started = Instant::now();
            if self.try_to_hold().await == Some(true) {
                return started;
            }
            sleep(self.settings.retry_period.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        }
    }

    /// Renews the lease, and returns when this process must stop leading.
    pub async fn keep(&mut self, mut renewed: Instant) {
        loop {
            let deadline = renewed + self.settings.renew_deadline;
            let attempt = async {
                sleep(self.settings.retry_period).await;
                (Instant::now(), self.try_to_hold().await)
            };
            tokio::select! {
                biased;
                () = tokio::time::sleep_until(deadline) => return,
                (started, held) = attempt => match held {
                    Some(true) => renewed = started,
                    Some(false) => return,
                    None => {}
                },
            }
        }
    }

    /// Lets another replica take over at once.
    pub async fn release(&self) {
        if !self.has_claimed {
            return;
        }
        let attempt = async || {
            let mut lease: Lease = serde_json::from_slice(&self.upstream.get(&self.path()).await?)?;
            let spec = lease.spec.get_or_insert_default();
            if spec.holder_identity.take().as_ref() == Some(&self.identity) {
                self.upstream.write(Method::PUT, &self.path(), &lease).await?;
            }
            Ok::<_, UpstreamError>(())
        };
        let release = async {
            match attempt().await {
                // Our last renewal was still on its way.
                Err(error) if error.is(StatusCode::CONFLICT) => attempt().await,
                outcome => outcome,
            }
        };
        if !matches!(timeout(self.settings.renew_deadline, release).await, Ok(Ok(()))) {
            tracing::info!("could not release the lease; if it is ours, it will expire");
        }
    }

    fn path(&self) -> String {
        LEASES.object(&Key::new(&self.settings.namespace, NAME))
    }

    /// Whether the lease is ours now, if that could be found out.
    async fn try_to_hold(&mut self) -> Option<bool> {
        // Short enough for a second attempt before the deadline.
        let deadline = Instant::now() + self.settings.renew_deadline / 2;
        let error = match timeout_at(deadline, self.take_or_renew())
            .await
            .unwrap_or(Err(UpstreamError::TimedOut))
        {
            Ok(held) => return Some(held),
            Err(error) if error.is(StatusCode::CONFLICT) => return None,
            Err(error) if error.is(StatusCode::NOT_FOUND) => {
                format!("{error}. Create that namespace, or set --leader-elect-resource-namespace")
            }
            // The inputs report an unreachable API server already.
            Err(UpstreamError::Unreachable(_)) => return None,
            Err(error) => error.with_cure(LEASES),
        };
        if error != self.last_complaint {
            tracing::warn!("leader election: {error}");
            self.last_complaint = error;
        }
        None
    }

    async fn take_or_renew(&mut self) -> Result<bool, UpstreamError> {
        if let Some(lease) = self.held.take() {
            match self.claim(lease, Method::PUT, &self.path()).await {
                Err(error) if error.is_lost_race() => {}
                renewed => return renewed.map(|()| true),
            }
        }
        let (mut lease, method, path) = match self.upstream.get(&self.path()).await {
            Ok(body) => (serde_json::from_slice(&body)?, Method::PUT, self.path()),
            Err(error) if error.is(StatusCode::NOT_FOUND) => {
                (Lease::default(), Method::POST, LEASES.collection(&self.settings.namespace))
            }
            Err(error) => return Err(error),
        };
        lease.metadata.name = Some(NAME.into());
        let spec = lease.spec.get_or_insert_default();
        // A deleted lease may still have a holder who doesn't know yet.
        if self.seen.as_ref().is_none_or(|(seen, _)| seen != spec && method == Method::PUT) {
            self.seen = Some((spec.clone(), Instant::now()));
        }
        if self.seen.as_ref().is_some_and(|(seen, since)| self.is_held_by_another(seen, *since)) {
            return Ok(false);
        }
        self.claim(lease, method, &path).await.map(|()| true)
    }

    /// The lease's resourceVersion makes this fail if anyone has written it since.
    async fn claim(
        &mut self,
        mut lease: Lease,
        method: Method,
        path: &str,
    ) -> Result<(), UpstreamError> {
        let spec = lease.spec.get_or_insert_default();
        let now = Some(MicroTime(Timestamp::now()));
        if spec.holder_identity.replace(self.identity.clone()).as_ref() != Some(&self.identity) {
            spec.acquire_time = now.clone();
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        self.has_claimed = true;
        spec.renew_time = now;
        spec.lease_duration_seconds =
            Some(self.settings.lease_duration.as_secs_f64().ceil() as i32);
        let stored: Lease =
            serde_json::from_slice(&self.upstream.write(method, path, &lease).await?)?;
        self.seen = stored.spec.clone().map(|spec| (spec, Instant::now()));
        self.held = Some(stored);
        Ok(())
    }

    fn is_held_by_another(&self, spec: &LeaseSpec, unchanged_since: Instant) -> bool {
        let duration =
            Duration::from_secs(spec.lease_duration_seconds.unwrap_or(0).unsigned_abs().into());
        spec.holder_identity
            .as_ref()
            .is_some_and(|holder| !holder.is_empty() && *holder != self.identity)
            && unchanged_since.elapsed() < duration
    }
}
