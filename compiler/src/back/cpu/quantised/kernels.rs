//! The kernels on codes that a processor has.

use hardwire_kernels::targets::{Set, sets};

use crate::Isa;

/// It reads as its main set.
#[derive(Clone, Copy)]
pub(super) struct Kernels {
    pub set: &'static Set,
    /// The products and depthwise convolutions on dot products.
    pub dots: &'static Set,
    /// The products on a matrix unit.
    pub matrix: Option<&'static Set>,
}

impl Kernels {
    /// Those that take any shape.
    pub const SCALAR: Self = Self { set: &sets::INTEGER, dots: &sets::INTEGER, matrix: None };

    pub fn of(isa: Isa) -> Self {
        Self { set: isa.codes, dots: isa.dots, matrix: isa.code_matrix }
    }
}

impl std::ops::Deref for Kernels {
    type Target = Set;

    fn deref(&self) -> &Set {
        self.set
    }
}
