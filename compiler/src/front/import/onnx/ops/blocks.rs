//! Weights of a few bits, with a scale and a zero for each block, in the domain `com.microsoft`.

use super::Operator::{self, One};
use super::{add_bias, size_of};
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::formula::{formula, wide};
use crate::import::onnx::node::{Node, unsupported};
use crate::ir::planes::{Plane, Planes, Zeros};
use crate::ir::{BinaryOp, Blocks, DType, Graph, Tensor, Value};

pub(super) fn find(name: &str) -> Option<Operator> {
    Some(One(match name.strip_prefix("com.microsoft::")? {
        "MatMulNBits" => packed_product,
        "GatherBlockQuantized" => packed_gather,
        _ => return None,
    }))
}

fn bits(node: &Node) -> Result<usize> {
    node.numbered("bits", &[(4, 4), (2, 2), (8, 8)])
}

/// The operands of a matrix with blocks along each line.
struct Stored {
    codes: Value,
    scales: Value,
    zeros: Option<Value>,
    /// The width of the codes that fill a `u8`. Other types have one code to an element.
    bits: usize,
    block: usize,
}

impl Stored {
    /// The matrix, still packed, if its operands are known and kernels can take it.
    fn in_lines(&self, g: &Graph, [lines, depth]: [usize; 2]) -> Option<Blocks> {
        let (per_byte, count) = (8 / self.bits, depth.div_ceil(self.block));
        let matrix = |x: Value, length: usize| {
            let known =
                g.constant_of(x).filter(|it| Some(it.elements()) == lines.checked_mul(length));
            known.map(|it| it.reshaped(&[lines, length]))
        };
        let (stored, length) =
            (g.dtype(self.codes), g.ty(self.codes).elements().checked_div(lines)?);
        let (dtype, middle) = match (stored, self.bits) {
            (DType::U8, 2) => (DType::U2, 2),
            (DType::U8, 4) => (DType::U4, 8),
            (DType::U8, _) => (DType::U8, 128),
            (_, 8) => (stored, 0),
            _ => return None,
        };
        let zeros = match self.zeros {
            None => Zeros::All(middle),
            Some(zeros) if g.dtype(zeros) == stored => {
                Zeros::Codes(Plane { bytes: matrix(zeros, count.div_ceil(per_byte))?, per_byte })
            }
            Some(zeros) => Zeros::Floats(matrix(zeros, count)?),
        };
        let is_whole = [depth, count.checked_mul(self.block)?].contains(&(length * per_byte));
        let codes = Plane { bytes: matrix(self.codes, length).filter(|_| is_whole)?, per_byte };
        let scales = matrix(self.scales, count)?;
        Planes { codes, dtype, scales, zeros, depth, block: self.block }.into_blocks()
    }
}

/// A product with a weight whose blocks lie along each column.
fn packed_product(g: &mut Graph, node: &Node) -> Result<Value> {
    let ([x, codes, scales], bits) = (node.inputs()?, bits(node)?);
    let (depth, columns): (usize, usize) = (node.require("K")?, node.require("N")?);
    let block: usize = node.require("block_size")?;
    ensure!(block > 0, "the attribute `block_size` cannot be 0");
    // Any level allows the exact product, and the fourth one rows of 8 bits.
    let rounding = (node.get("accuracy_level", 0i64)? == 4).then_some(block);
    if node.get("weight_prepacked", 0i64)? != 0 {
        return Err(unsupported("a weight that `weight_prepacked` lays out for one GPU"));
    }
    let (zeros, groups, bias) = (node.optional(3)?, node.optional(4)?, node.optional(5)?);
    if g.ty(codes).elements() == 0 {
        // An empty weight stands for a product that is left out.
        let shape = [&g.shape(x)[..g.axis(x, -1)?], &[columns]].concat();
        return g.full(g.dtype(x), &shape, 0).and_then(|y| add_bias(g, y, bias));
    }
    let stored = Stored { codes, scales, zeros, bits, block };
    if let Some(blocks) = stored.in_lines(g, [columns, depth]).filter(|_| groups.is_none()) {
        let weight = Tensor::packed(blocks).with_rounding(rounding).cast(g.dtype(scales));
        let weight = g.constant(weight);
        return g.linear(x, weight, None).and_then(|y| add_bias(g, y, bias));
    }
    let (blocks, dtype) = (depth.div_ceil(block), g.dtype(scales));
    let rows = |g: &mut Graph, bytes, length: usize| {
        let bytes = g.reshape(bytes, &[columns, length.div_ceil(8 / bits)])?;
        let numbers = unpacked(g, bytes, bits).and_then(|all| g.narrow(all, 1, 0..length))?;
        g.cast(numbers, dtype)
    };
    let zeros = match zeros {
        None => g.full(dtype, &[columns, blocks], 1usize << (bits - 1))?,
        Some(zeros) if g.dtype(zeros) == DType::U8 => rows(g, zeros, blocks)?,
        Some(zeros) => zeros,
    };
    let codes = rows(g, codes, blocks.saturating_mul(block))?;
    let mut operands = [codes, zeros, scales];
    operands[0] = match groups {
        Some(_) => g.narrow(codes, 1, 0..depth)?,
        None => g.reshape(codes, &[columns, blocks, block])?,
    };
    for parameter in &mut operands[1..] {
        *parameter = g.reshape(*parameter, &[columns, blocks, 1])?;
        // Each row of the weight may name its own block.
        if let Some(groups) = groups {
            let groups = g.narrow(groups, 0, 0..depth)?;
            let groups = g.within(groups, 0..=blocks as i64 - 1, "a block in `g_idx`")?;
            *parameter = g.gather(*parameter, groups, 1).and_then(|all| g.flatten(all, 1))?;
        }
    }
    let weight = formula(g, operands, |[code, zero, scale]| (code - zero) * scale)?;
    let weight = g.flatten(weight, 1).and_then(|weight| g.narrow(weight, 1, 0..depth))?;
    let y = g.linear(x, weight, None)?;
    add_bias(g, y, bias)
}

/// A gather that decodes only what it takes, so that the table stays as small as it is stored.
fn packed_gather(g: &mut Graph, node: &Node) -> Result<Value> {
    let ([table, indices, scales], zeros) = (node.inputs()?, node.optional(3)?);
    let (axis, blocked) = (node.get("gather_axis", 0)?, node.get("quantize_axis", 1)?);
    let (axis, blocked) = (g.axis(table, axis)?, g.axis(table, blocked)?);
    // Other types say their own width.
    let (is_bytes, stated) = (g.dtype(table) == DType::U8, bits(node)?);
    let (bits, last) = (if is_bytes { stated } else { 8 }, g.rank(table) - 1);
    if bits < 8 && (axis == last || blocked != last) {
        return Err(unsupported("packed bytes whose last axis is gathered, or is not in blocks,"));
    }
    let mut shape = g.shape(table).to_vec();
    shape[last] *= 8 / bits;
    let block = match node.get("block_size", 128)? {
        0 => shape[blocked].max(1),
        block => block,
    };
    let mut blocks = shape.clone();
    blocks[blocked] = shape[blocked].div_ceil(block);

    // The operator gives zeros for an index that is out of range.
    let (indices, size) = (g.cast(indices, DType::I64)?, shape[axis] as f64);
    let is_inside = formula(g, [indices], |[at]| at.ge(-size) & at.lt(size))?;
    let at = formula(g, [indices], |[at]| (at + size).when(at.lt(0.0), at).clamp(0.0, size - 1.0))?;
    let trailing = [g.shape(at), &vec![1; last - axis]].concat();
    let is_inside = g.reshape(is_inside, &trailing)?;
    let stored = Stored { codes: table, scales, zeros, bits, block };
    if let (&[lines, depth], 0, 1) = (&shape[..], axis, blocked)
        && let Some(blocks) = stored.in_lines(g, [lines, depth]).filter(|_| g.rank(scales) == 2)
    {
        let table = g.constant(Tensor::packed(blocks));
        let rows = g.gather(table, at, 0)?;
        let y = formula(g, [rows, is_inside], |[row, is_inside]| row.when(is_inside, 0.0))?;
        return g.cast(y, g.dtype(scales));
    }
    let dtype = wide(g.dtype(scales));
    let taken = |g: &mut Graph, x, at, bits| {
        let numbers = g.gather(x, at, axis as isize).and_then(|rows| unpacked(g, rows, bits))?;
        g.cast(numbers, dtype)
    };
    let codes = taken(g, table, at, bits)?;
    let spread = |g: &mut Graph, parameter, bits: usize| {
        let mut stored = blocks.clone();
        stored[last] = stored[last].div_ceil(8 / bits);
        if g.shape(parameter).get(blocked) != Some(&stored[blocked]) {
            bail!("blocks of {block} need parameters of {stored:?}, not {:?}", g.shape(parameter));
        }
        let parameter = g.broadcast(parameter, &stored)?;
        if axis == blocked {
            let at = g.binary_scalar(BinaryOp::Div, at, block)?;
            return taken(g, parameter, at, bits);
        }
        let along = (if blocked < axis { blocked } else { blocked + g.rank(at) - 1 }) as isize;
        let rows = taken(g, parameter, at, bits)?;
        let rows = g.repeat_each(rows, along, block.min(shape[blocked]))?;
        g.narrow(rows, along, 0..size_of(g, codes, along)?)
    };
    let zeros = match zeros {
        Some(zeros) => spread(g, zeros, bits)?,
        None => g.scalar(dtype, if is_bytes { 1usize << (bits - 1) } else { 0 }),
    };
    let operands = [codes, zeros, spread(g, scales, 8)?, is_inside];
    let y = formula(g, operands, |[code, zero, scale, is_inside]| {
        ((code - zero) * scale).when(is_inside, 0.0)
    })?;
    g.cast(y, g.dtype(scales))
}

/// The numbers of `bits` that fill each byte from its low end, along the last axis.
pub(super) fn unpacked(g: &mut Graph, bytes: Value, bits: usize) -> Result<Value> {
    if bits == 8 {
        return Ok(bytes);
    }
    let shifts = Tensor::from_scalars(DType::U8, &[8 / bits], (0..8).step_by(bits));
    let (bytes, shifts) = (g.unsqueeze(bytes, &[-1])?, g.constant(shifts));
    let shifted = g.binary(BinaryOp::Shr, bytes, shifts)?;
    let numbers = g.binary_scalar(BinaryOp::And, shifted, (1usize << bits) - 1)?;
    g.flatten(numbers, -2)
}
