//! Amounts as table cells show them: rounded, in one unit.

use super::Cell;
use crate::ledger::{Limits, is_bytes, resource_in};
use crate::quantity::{Quantity, Scale};

/// The unit for amounts of about `size` under the limit or resource `key`.
pub(super) fn scale(key: &str, size: Quantity) -> Scale {
    match resource_in(key) {
        resource if is_bytes(resource) || resource.ends_with("storage") => Scale::for_bytes(size),
        _ => Scale::COUNT,
    }
}

fn rounded(key: &str, quantity: Quantity) -> String {
    scale(key, quantity).show(quantity.amount)
}

/// `cpu 2, memory 1.5Gi`
pub(super) fn amounts_cell(amounts: &Limits) -> Cell {
    Cell::list(amounts.iter().map(|(key, quantity)| format!("{key} {}", rounded(key, *quantity))))
}

/// The cells CPU, MEMORY and OTHER.
pub(super) fn usage_cells(used: &Limits) -> [Cell; 3] {
    let mut other = used.clone();
    let mut take = |key| Cell::list(other.remove(key).map(|quantity| rounded(key, quantity)));
    [take("cpu"), take("memory"), amounts_cell(&other)]
}

/// `cpu 500m, memory 2Gi`: exact, for messages.
pub fn list_amounts(amounts: &Limits) -> String {
    Cell::list(amounts.iter().map(|(key, quantity)| format!("{key} {quantity}"))).to_string()
}
