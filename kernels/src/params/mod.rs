//! The parameter structs of the CPU kernels, and the memory that each one touches.
#![expect(missing_docs, reason = "fields and accessors are described where a name is not enough")]

mod finish;
mod form;
mod products;
mod program;
mod quantised;
mod rows;
mod view;
mod words;

pub use finish::{Activation, Affine, Curve, Finish};
pub use form::{Byte, Form};
pub use products::{
    Attention, Band, Chain, MatMul, Patches, Product, Run, Sliding, Stage, Window, Winograd,
};
pub use program::{Instruction, Opcode, Program, Transfer, Transposition};
pub use quantised::*;
pub use rows::{Gather, Norm, Reduce, Scan, Scatter, Softmax, Sort};
pub use view::{Access, Axis, Footprint, Strided, View};
pub use words::{Address, List, Real, Table, Tag, Words};

/// The parameters of a kernel.
pub trait Parameters: Words {
    /// Reports all the memory that the kernel reads and writes.
    fn touch(&self, footprint: &mut Footprint<'_>);
}

/// The most rows that a product keeps in 16 registers, with one, two and three vectors of columns.
/// A tile of 4 by 3 would need them all, and the optimiser then spills its sums.
pub const TILES_IN_16_REGISTERS: &[usize] = &[8, 6, 3];
/// The same in 32 registers.
pub const TILES_IN_32_REGISTERS: &[usize] = &[8, 8, 8, 6];
/// The rows, the columns and the depth that a matrix unit takes at once.
pub const MATRIX_SIDE: usize = 32;
/// The vectors in a panel of a matrix-vector product.
pub const VECTORS_FOR_ONE_ROW: usize = 8;
