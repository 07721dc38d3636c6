//! Sections that need no control plane, so that they can try many shapes and sizes.

pub mod flood;
pub mod paging;
pub mod reads;
pub mod report;
mod rig;
pub mod scale;
pub mod shapes;
mod upstream;
