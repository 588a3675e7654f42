//! Turns a graph into a schedule.
