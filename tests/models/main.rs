//! Models that the macro builds, as a user's crate has them.
#![forbid(unsafe_code)]

mod custom;
mod sizes;
mod state;
