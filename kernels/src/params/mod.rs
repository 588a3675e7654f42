//! The parameter structs of the CPU kernels, and the memory that each one touches.
#![expect(missing_docs, reason = "fields and accessors are described where a name is not enough")]

mod form;
mod products;
mod program;
mod rows;
mod view;
mod words;

pub use form::{Byte, Form};
pub use products::{Attention, Finish, MatMul, Patches, Product, Run, Sliding, Window, Winograd};
pub use program::{Instruction, Opcode, Program, Transfer};
pub use rows::{Gather, Norm, Reduce, Scan, Scatter, Softmax, Sort};
pub use view::{Access, Axis, Footprint, Strided, View};
pub use words::{Address, List, Real, Table, Tag, Words};

/// The parameters of a kernel.
pub trait Parameters: Words {
    /// Reports all the memory that the kernel reads and writes.
    fn touch(&self, footprint: &mut Footprint<'_>);
}

/// The most rows, and the vectors of columns, that a product keeps in 16 registers. A tile
/// of 4 by 3 would need them all, and the optimiser then spills its sums, which halves its speed.
pub const TILES_IN_16_REGISTERS: &[(usize, usize)] = &[(6, 2), (3, 3), (8, 1), (1, 8)];
/// The same in 32 registers.
pub const TILES_IN_32_REGISTERS: &[(usize, usize)] = &[(6, 4), (8, 3), (8, 2), (8, 1), (2, 8)];
