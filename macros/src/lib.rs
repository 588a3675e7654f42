//! The `model` attribute.
