//! Amounts by resource name, and what the names mean.

use super::{Limits, Name};
use crate::quantity::{Amount, Format, Quantity};

/// Amounts sorted by name. A missing name is zero and zeros aren't kept, so equal means equal by
/// value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources(Vec<(Name, Amount)>);

impl Resources {
    pub fn get(&self, resource: &str) -> Amount {
        let place = self.0.binary_search_by(|(name, _)| str::cmp(name, resource));
        place.map_or(Amount::ZERO, |place| self.0[place].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, Amount)> + Clone {
        self.0.iter().map(|(name, amount)| (name, *amount))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, resource: &Name, amount: Amount) {
        match self.0.binary_search_by(|(name, _)| name.cmp(resource)) {
            Ok(place) => {
                self.0[place].1 += amount;
                if self.0[place].1.is_zero() {
                    self.0.remove(place);
                }
            }
            Err(_) if amount.is_zero() => {}
            Err(place) => {
                self.0.reserve_exact(1);
                self.0.insert(place, (resource.clone(), amount));
            }
        }
    }

    pub fn add_all(&mut self, other: &Self) {
        other.iter().for_each(|(name, amount)| self.add(name, amount));
    }

    /// Each amount `count` times, cut off at [`Amount::LARGEST`].
    pub fn times(&self, count: u64) -> Self {
        self.map(|_, amount| amount.capped_times(count))
    }

    /// By how much each amount is above the same one in `other`.
    pub fn excess_over(&self, other: &Self) -> Self {
        self.map(|name, amount| amount.excess_over(other.get(name)))
    }

    /// The greater amount of each resource.
    pub fn max(&self, other: &Self) -> Self {
        let mut greater = other.excess_over(self);
        greater.add_all(self);
        greater
    }

    /// The lesser amount of each resource.
    pub fn min(&self, other: &Self) -> Self {
        self.map(|name, amount| amount.min(other.get(name)))
    }

    pub fn map(&self, change: impl Fn(&Name, Amount) -> Amount) -> Self {
        self.iter().map(|(name, amount)| (name.clone(), change(name, amount))).collect()
    }

    /// The amounts in the formats that people use for them, where no limit gives one.
    pub fn customary(&self) -> Limits {
        self.iter().map(|(name, amount)| (name.clone(), customary(name, amount))).collect()
    }
}

/// Adds up amounts of the same name.
impl FromIterator<(Name, Amount)> for Resources {
    fn from_iter<I: IntoIterator<Item = (Name, Amount)>>(amounts: I) -> Self {
        let mut amounts: Vec<_> = amounts.into_iter().collect();
        amounts.sort_unstable();
        amounts.dedup_by(|next, kept| {
            let same = next.0 == kept.0;
            if same {
                kept.1 += next.1;
            }
            same
        });
        amounts.retain(|(_, amount)| !amount.is_zero());
        amounts.shrink_to_fit();
        Self(amounts)
    }
}

/// The resource in bindings that a limit on `key` measures, if bindings say anything of it.
pub fn measured_resource(key: &str) -> Option<&str> {
    let resource = key.strip_prefix("requests.").unwrap_or(key);
    let is_extended = resource.split_once('/').is_some_and(|(domain, _)| {
        domain != "count"
            && !domain.starts_with("limits.")
            && !domain.ends_with(".storageclass.storage.k8s.io")
            && !domain.ends_with(".deviceclass.resource.k8s.io")
    });
    (resource == "cpu" || is_bytes(resource) || is_extended).then_some(resource)
}

/// The resource that a limit's key is about, measurable or not.
pub fn resource_in(key: &str) -> &str {
    let stripped = key.strip_prefix("requests.").or_else(|| key.strip_prefix("limits."));
    stripped.unwrap_or(key)
}

pub fn is_bytes(resource: &str) -> bool {
    matches!(resource, "memory" | "ephemeral-storage") || resource.starts_with("hugepages-")
}

pub(super) fn customary(resource: &str, amount: Amount) -> Quantity {
    amount.with_format(if is_bytes(resource) { Format::Binary } else { Format::Decimal })
}

/// Whether one pod's request, or a limit, looks like a slip of the suffix: `m` for `Mi`, or `M`
/// for `m`.
pub fn is_suspicious(resource: &str, amount: Amount) -> bool {
    let million = Amount::units(1_000_000);
    match resource {
        "cpu" => amount >= million,
        _ => is_bytes(resource) && !amount.is_zero() && amount < million,
    }
}
