//! One quota's usage while a batch of requests is decided against it.

use super::review::{Refusal, Verdict};
use crate::ledger::{Limits, Quota, Resources, in_formats_of};

pub struct Tally<'a> {
    quota: &'a Quota,
    /// By key: what is used or reserved.
    pub taken: Limits,
}

impl<'a> Tally<'a> {
    /// Stored status holds the reservations, and `computed` covers a status that is new or wiped.
    pub fn new(quota: &'a Quota, computed: &Resources) -> Self {
        let mut taken = in_formats_of(&quota.hard, computed);
        taken
            .iter_mut()
            .for_each(|(key, taken)| taken.amount = taken.amount.max(quota.stored.used_of(key)));
        Self { quota, taken }
    }

    /// Only the keys that grow are checked.
    pub fn check(&self, growth: &Resources) -> Verdict {
        for measure in self.quota.measures() {
            let (growth, limit) = (growth.get(measure.resource), measure.hard);
            let sum = self.taken[measure.key].amount + growth;
            if !growth.is_zero() && sum > limit.amount {
                let [sum, short] =
                    [sum, sum - limit.amount].map(|amount| amount.with_format(limit.format));
                // The first sentence is the one that Karmada's webhook gives, and tools look for.
                return Err(Refusal::QuotaExceeded(format!(
                    "FederatedResourceQuota({}) exceeded for resource {}: requested sum {sum}, limit {limit}. It is short by {short}.",
                    self.quota.identity.key, measure.key,
                )));
            }
        }
        Ok(())
    }

    /// Returns whether the quota measures any of `growth`.
    pub fn add(&mut self, growth: &Resources) -> bool {
        let mut is_measured = false;
        for (taken, measure) in self.taken.values_mut().zip(self.quota.measures()) {
            taken.amount += growth.get(measure.resource);
            is_measured |= !growth.get(measure.resource).is_zero();
        }
        is_measured
    }

    /// Takes back a reservation of ours, but never goes below `computed`.
    pub fn refund(&mut self, growth: &Resources, computed: &Resources) {
        for (taken, measure) in self.taken.values_mut().zip(self.quota.measures()) {
            taken.amount =
                (taken.amount - growth.get(measure.resource)).max(computed.get(measure.resource));
        }
    }
}

#[test]
fn only_growing_keys_are_checked_and_against_the_greater_figure() {
    use crate::ledger::tests::{quota, resources};
    let quota = quota(
        "n",
        &[("requests.cpu", "4"), ("memory", "4Gi"), ("pods", "0")],
        &[("memory", "3Gi")],
        1,
    );
    let mut tally = Tally::new(&quota, &resources(&[("cpu", "10"), ("memory", "1Gi")]));
    let gibibyte = resources(&[("memory", "1Gi")]);
    assert_eq!(tally.check(&gibibyte), Ok(()));
    assert!(tally.check(&resources(&[("cpu", "1m")])).is_err());
    assert!(tally.add(&gibibyte) && !tally.add(&resources(&[("pods", "1")])));
    let message = "FederatedResourceQuota(n/compute) exceeded for resource memory: requested sum 5Gi, limit 4Gi. It is short by 1Gi.";
    assert_eq!(tally.check(&gibibyte), Err(Refusal::QuotaExceeded(message.into())));
}
