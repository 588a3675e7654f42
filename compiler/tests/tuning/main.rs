//! The tuning table and the tuner.

mod table;
mod tuner;
