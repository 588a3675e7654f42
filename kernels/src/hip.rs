//! The HIP sources, as text for the compiler to instantiate.
