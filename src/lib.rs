//! A neural-network compiler that lives inside `cargo build`.
#![no_std]
