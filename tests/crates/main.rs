//! Crates of a user's own, outside the checkout, which Cargo builds with its default profile.

mod errors;
mod gpu;
mod random;
mod rebuilds;
mod shards;
mod tuning;
mod user;
