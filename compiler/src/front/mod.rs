//! The front ends, which make graphs. Only the emitters import them.

pub mod declared;
pub mod import;
