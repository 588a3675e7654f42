//! What each CPU kernel is told about its step.
