//! Who gets what of a budget. A pure function.

use crate::ledger::{Grant, GrantState, Resources};

#[derive(Clone, Debug)]
pub struct Claim {
    pub wish: Resources,
    /// What is on record as granted.
    pub granted: Resources,
    pub usage: Resources,
}

/// The grants for `claims`, which are in order of precedence, and the total that is charged.
///
/// A member keeps the lesser of its grant and its wish, and is charged the greater of that and its
/// usage. An increase is granted whole or not at all, and never at another member's cost.
pub fn allocate(hard: &Resources, claims: &[Claim]) -> (Vec<Grant>, Resources) {
    let mut allocated = Resources::default();
    for claim in claims {
        allocated.add_all(&claim.granted.min(&claim.wish).max(&claim.usage));
    }
    let mut grants: Vec<_> = claims
        .iter()
        .map(|claim| {
            let (cost, short_by) = increase(claim, hard, &allocated);
            if short_by.is_empty() {
                allocated.add_all(&cost);
                Grant {
                    state: GrantState::Granted,
                    granted: claim.wish.clone(),
                    ..Grant::default()
                }
            } else {
                Grant {
                    state: GrantState::Pending,
                    granted: claim.granted.min(&claim.wish),
                    ..Grant::default()
                }
            }
        })
        .collect();
    // Members further down may have taken some of what was left.
    for (grant, claim) in
        grants.iter_mut().zip(claims).filter(|(grant, _)| grant.state == GrantState::Pending)
    {
        grant.short_by = increase(claim, hard, &allocated).1;
    }
    (grants, allocated)
}

/// What granting the wish would add to `allocated`, and by how much a raised key would pass `hard`.
fn increase(claim: &Claim, hard: &Resources, allocated: &Resources) -> (Resources, Resources) {
    let cost = claim.wish.excess_over(&claim.granted.max(&claim.usage));
    let raised = claim.wish.excess_over(&claim.granted);
    let short_by =
        raised.map(|key, _| (allocated.get(key) + cost.get(key)).excess_over(hard.get(key)));
    (cost, short_by)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::quantity::Amount;

    const KEYS: [&str; 2] = ["cpu", "memory"];

    fn amounts(most: i64) -> impl Strategy<Value = Resources> {
        [0..most, 0..most].prop_map(|units| {
            KEYS.into_iter().map(Into::into).zip(units.map(Amount::units)).collect()
        })
    }

    fn claims() -> impl Strategy<Value = Vec<Claim>> {
        let claim = (amounts(8), amounts(8), amounts(5)).prop_map(|(wish, granted, usage)| Claim {
            wish,
            granted,
            usage,
        });
        prop::collection::vec(claim, 0..8)
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn nobody_is_displaced_and_nothing_rises_past_hard(hard in amounts(30), claims in claims()) {
            let (grants, allocated) = allocate(&hard, &claims);
            for key in KEYS {
                let pairs = || grants.iter().zip(&claims);
                let charged = pairs().map(|(grant, claim)| grant.granted.get(key).max(claim.usage.get(key)));
                prop_assert_eq!(allocated.get(key), charged.sum());
                let has_risen = pairs().any(|(grant, claim)| grant.granted.get(key) > claim.granted.get(key));
                prop_assert!(!has_risen || allocated.get(key) <= hard.get(key));
            }
            for (grant, claim) in grants.iter().zip(&claims) {
                let is_pending = grant.state == GrantState::Pending;
                prop_assert_eq!(&grant.granted, &if is_pending { claim.granted.min(&claim.wish) } else { claim.wish.clone() });
                prop_assert_eq!(is_pending, !grant.short_by.is_empty());
            }
        }

        #[test]
        fn a_second_round_changes_nothing_and_short_by_is_exact(hard in amounts(30), claims in claims()) {
            let first = allocate(&hard, &claims);
            let settled = claims.iter().zip(&first.0).map(|(claim, grant)| Claim { granted: grant.granted.clone(), ..claim.clone() });
            let settled: Vec<_> = settled.collect();
            prop_assert_eq!(&allocate(&hard, &settled), &first);
            for (grant, claim) in first.0.iter().zip(&settled).filter(|(grant, _)| grant.state == GrantState::Pending) {
                let mut raised = hard.clone();
                raised.add_all(&grant.short_by);
                prop_assert!(increase(claim, &raised, &first.1).1.is_empty());
            }
        }
    }

    #[test]
    fn an_increase_that_does_not_fit_is_skipped() {
        let cpus = |count| Resources::from_iter([("cpu".into(), Amount::units(count))]);
        let claims =
            [6, 6, 3, 3].map(|wish| Claim { wish: cpus(wish), granted: cpus(0), usage: cpus(0) });
        let outcome =
            allocate(&cpus(10), &claims).0.into_iter().map(|grant| (grant.granted, grant.short_by));
        assert!(outcome.eq(
            [(6, 0), (0, 5), (3, 0), (0, 2)].map(|(granted, short)| (cpus(granted), cpus(short)))
        ));
    }
}
