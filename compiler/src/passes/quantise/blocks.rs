//! Packs the weights of matrix products in blocks, and says which products round their rows.

use std::collections::{HashMap, HashSet};

use hardwire_kernels::params;

use super::sites::layer;
use super::weights::{floats, not_finite, round_block, round_to_nibbles};
use crate::graph::rebuild;
use crate::ir::planes::{Plane, Planes, Zeros};
use crate::ir::{DType, Graph, Op, Tensor, TensorType, Value};
use crate::options::precision;
use crate::{LayerKind, Options, Precision, Result, Target};

/// Gives the layers of a graph their weights, where a precision quantises nothing else.
pub(super) struct Packer {
    dtype: DType,
    rounding: Option<usize>,
    /// For a table that a product shares, and for that product's weights, the table.
    tied: HashMap<Value, Value>,
    /// Each old constant as lines.
    known: HashMap<Value, Tensor>,
}

impl Packer {
    pub fn new(graph: &Graph, layers: &HashSet<Value>, dtype: DType, options: &Options) -> Self {
        let on_cpu = matches!(options.target, Target::Cpu(_));
        let rounds = matches!(options.precision, Precision::I8Dynamic | Precision::I4Dynamic);
        let matrices = |wanted: LayerKind| {
            let chosen = graph.values().filter(|value| layers.contains(value));
            chosen.filter_map(move |value| {
                let (_, at) = layer(graph, value).filter(|&(kind, _)| kind == wanted)?;
                let old = graph.node(value).inputs[at];
                let is_plain = |it: &&Tensor| it.shape().len() == 2 && !it.is_packed();
                Some((old, graph.constant_of(old).filter(is_plain)?))
            })
        };
        let mut tied = HashMap::new();
        for (table, rows) in matrices(LayerKind::Embedding) {
            for (weights, columns) in matrices(LayerKind::MatMul) {
                if columns.transposed(&[1, 0]) == *rows {
                    tied.extend([(table, table), (weights, table)]);
                }
            }
        }
        // The other use may be in another schedule. Where that changes no code, it has blocks too.
        for value in
            graph.values().filter(|&it| layers.contains(&it) && graph.node(it).config.is_tied)
        {
            let Some((kind, at)) = layer(graph, value) else { continue };
            let old = graph.node(value).inputs[at];
            if graph.rank(old) == 2 && (kind == LayerKind::Embedding || dtype == DType::I8) {
                tied.entry(old).or_insert(old);
            }
        }
        // A cell's kernel rounds a whole state on one scale.
        let together = graph.cell.as_ref().map_or(1, |cell| cell.weights.shape()[1]);
        let rounding = (rounds && on_cpu).then(|| together.next_multiple_of(params::Blocks::GROUP));
        Self { dtype, rounding, tied, known: HashMap::new() }
    }

    /// What a layer has in place of the constant `old`, if that is packed.
    pub fn weights(
        &mut self,
        graph: &Graph,
        old: Value,
        kind: LayerKind,
    ) -> Result<Option<Tensor>> {
        let real = graph.constant_of(old).expect("a layer has constant weights");
        let is_matrix = kind == LayerKind::MatMul && real.shape().len() == 2;
        let order = if is_matrix { [1, 0] } else { [0, 1] };
        // A table keeps 8 bits, and so does the product that shares it.
        let (key, dtype) =
            self.tied.get(&old).map_or((old, self.dtype), |&table| (table, DType::I8));
        let packed = if real.is_packed() {
            real.clone()
        } else if let Some(known) =
            self.known.get(&key).filter(|_| is_matrix || self.tied.contains_key(&old))
        {
            known.transposed(&order)
        } else if self.tied.contains_key(&old)
            || is_matrix && (dtype == DType::I4 || self.rounding.is_some())
        {
            let lines = in_blocks(&real.transposed(&order), dtype).ok_or_else(not_finite)?;
            self.known.entry(key).or_insert(lines).transposed(&order)
        } else {
            return Ok(None);
        };
        let rounding = packed.rounding().or(self.rounding).filter(|_| is_matrix);
        Ok(Some(packed.with_rounding(rounding)))
    }
}

/// The nearest codes of `i4` with a scale for every 32, or of `i8` with one for each line.
fn in_blocks(lines: &Tensor, dtype: DType) -> Option<Tensor> {
    /// Only this many lines are held as floats at once.
    const BATCH: usize = 64;
    let (count, depth) = (lines.shape()[0], lines.shape()[1]);
    let (block, per_byte) =
        if dtype == DType::I4 { (params::Blocks::GROUP, 2) } else { (depth, 1) };
    let length = depth.div_ceil(per_byte);
    let (mut bytes, mut scales) = (vec![0; count * length], Vec::new());
    let mut codes = vec![0; length * per_byte];
    for (first, bytes) in (0..count).step_by(BATCH).zip(bytes.chunks_mut(BATCH * length)) {
        let values = floats(&lines.narrowed(0, first..count.min(first + BATCH)));
        for (line, bytes) in values.chunks(depth).zip(bytes.chunks_mut(length)) {
            let target = if per_byte == 1 { &mut *bytes } else { &mut codes[..] };
            for (values, codes) in line.chunks(block).zip(target.chunks_mut(block)) {
                let scale = match dtype {
                    DType::I4 => round_to_nibbles(values, codes),
                    _ => round_block(values, dtype, codes),
                };
                scales.extend(scale?.to_le_bytes());
            }
            let (codes, mut at) = (&codes[..], 0);
            while per_byte == 2 && at < length {
                bytes[at] = codes[2 * at] | codes[2 * at + 1] << 4;
                at += 1;
            }
        }
    }
    let matrix = |dtype, length, bytes: Vec<u8>| {
        Tensor::from_bytes(TensorType::new(dtype, [count, length]), bytes).ok()
    };
    let codes = Plane { bytes: matrix(DType::U8, length, bytes)?, per_byte };
    let scales = matrix(DType::F32, depth.div_ceil(block), scales)?;
    let planes = Planes { codes, dtype, scales, zeros: Zeros::All(0), depth, block };
    planes.into_blocks().map(Tensor::packed)
}

/// Leaves the rows of each kept product as they are, though its file allows them to be rounded.
pub(super) fn keep_rows(graph: &Graph) -> Result<Graph> {
    rebuild(graph, |pass, value| {
        let (node, inputs) = (pass.old.node(value), pass.inputs(value));
        let (Op::MatMul, true) = (&node.op, precision::is_kept(&node.config)) else {
            return pass.with_bodies(value, keep_rows);
        };
        let weights = pass.new.constant_of(inputs[1]).filter(|it| it.rounding().is_some());
        let Some(weights) = weights.cloned() else { return Ok(None) };
        let weights = pass.new.constant(weights.with_rounding(None));
        pass.new.push(Op::MatMul, &[inputs[0], weights]).map(Some)
    })
}
