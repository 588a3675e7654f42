//! The executor of CPU schedules.
