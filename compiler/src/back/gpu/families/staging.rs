//! The type in which the portable product keeps its factors in shared memory, and their way there.

use crate::back::gpu::flags::Flags;
use crate::back::gpu::instance::{Instance, Placed, dividing};
use crate::back::gpu::machine::Machine;
use crate::ir::{DType, Layout};
use crate::schedule::{Operand, Task};

/// The bytes that one instruction moves at most.
const BURST: usize = 16;

/// The type in which the machine's matrix cores take this product's factors exactly, if any.
pub(super) fn for_cores(task: &Task, machine: &Machine) -> Option<DType> {
    use DType::*;
    let native = machine.matrix_types;
    match task.dtype {
        F16 | BF16 | F32 => native.contains(&task.dtype).then_some(task.dtype),
        _ if task.zeros.is_none() => None,
        U8 | I8 => Some(I8),
        dtype if native.contains(&dtype) => Some(dtype),
        F8E4M3FN | F8E4M3FNUZ => Some(F16),
        // Their least values are subnormal in `f16`, which some cores flush.
        F8E5M2 | F8E5M2FNUZ if native.contains(&BF16) => Some(BF16),
        F8E5M2 | F8E5M2FNUZ => Some(F16),
        _ => None,
    }
}

/// The type in which each lane multiplies by itself.
pub(super) fn for_lanes(task: &Task) -> DType {
    match task.dtype {
        DType::F64 => DType::F64,
        dtype if dtype.is_float() => DType::F32,
        dtype if dtype.size() == 8 => DType::U64,
        _ => DType::U32,
    }
}

/// The elements that a thread carries together, if a factor's rows come in runs of this many.
pub(super) fn vector(run: usize, staged: DType) -> usize {
    dividing(run, BURST / staged.size())
}

/// The elements of such a vector that one instruction can load.
fn piece(layout: &Layout, dtype: DType, vector: usize) -> usize {
    let mut axes = layout.axes().rev();
    if axes.next().is_some_and(|(_, step)| step != 1) {
        return 1;
    }
    let strides = axes.filter(|&(size, _)| size > 1).map(|(_, stride)| stride.unsigned_abs());
    dividing(
        strides.fold(layout.offset | vector, |bits, stride| bits | stride),
        BURST / dtype.size(),
    )
}

/// What a thread carries of a factor at once.
#[derive(Clone, Copy)]
pub(super) struct Block {
    pub rows: usize,
    pub columns: usize,
    /// The columns that one instruction loads, of all the rows.
    pub piece: usize,
}

impl Block {
    /// For a thread that has `share` elements of each tile, in runs of up to `vector` columns. A
    /// transposed matrix is loaded across its rows, and turned in registers.
    pub fn of(layout: &Layout, dtype: DType, vector: usize, share: usize) -> Self {
        let (rank, plain) = (layout.shape.len(), piece(layout, dtype, vector));
        let mut order = Vec::from_iter(0..rank);
        order.swap(rank - 2, rank - 1);
        // Narrower stores to shared memory would cost what the loads gain.
        let least = vector.min((4 / dtype.size()).max(2));
        let most = dividing(layout.shape[rank - 2], 1 << (share / least).max(1).ilog2());
        match piece(&layout.transposed(&order), dtype, most) {
            rows @ 2.. if plain == 1 => {
                Self { rows, columns: vector.min(1 << (share / rows).ilog2()), piece: 1 }
            }
            _ => Self { rows: 1, columns: vector, piece: plain },
        }
    }
}

/// Whether a buffer resource can cover a factor.
pub(super) fn fits_buffer(factor: &Operand, task: &Task) -> bool {
    const LARGEST_BUFFER: usize = 1 << 31;
    match factor.as_view() {
        Some(view) => {
            view.layout.strides.iter().all(|&stride| stride >= 0)
                && view.layout.span().len() * view.dtype.size() < LARGEST_BUFFER
        }
        None => {
            let element = factor.dtype().size().max(task.dtype.size());
            factor.shape().iter().product::<usize>() * element < LARGEST_BUFFER
        }
    }
}

/// Adds the left or the right factor, and the `Supply` that says how to read it.
pub(super) fn add_factor(
    instance: &mut Instance<'_>,
    side: usize,
    factor: &Operand,
    [vector, share]: [usize; 2],
    flags: Flags,
) {
    let placed = instance.place(factor);
    instance.member(format_args!("{} {};", placed.matrix(), ["a", "b"][side]));
    let Placed { address, dtype, layout } = placed;
    instance.pointer(dtype, address);
    let reader = if flags.has("addressing", "pointer") {
        "Pointers".to_owned()
    } else {
        let bytes = layout.span().len() * dtype.size();
        format!("Buffers<{bytes}, {}>", flags.has("addressing", "buffer_asm"))
    };
    let Block { rows, columns, piece } = Block::of(&layout, dtype, vector, share);
    let apart = piece as isize * layout.strides.last().copied().unwrap_or(1);
    let zero = instance.task.zeros.map_or(0, |zeros| zeros[side]);
    let supply = format_args!("Supply<{reader}, {columns}, {piece}, {rows}, {apart}, {zero}>");
    instance.alias(["SupplyA", "SupplyB"][side], supply);
}
