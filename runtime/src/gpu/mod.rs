//! The GPU drivers and the executor of GPU schedules.
