//! Keeps quantised tensors as codes for as long as can be.
//!
//! Quantising moves before, and dequantising after, whatever only moves or selects elements. Each
//! reader of a dequantised tensor gets a dequantisation of its own, which then fuses into it.

use std::collections::HashMap;

use super::{activation_type, fixed, products};
use crate::graph::{Rebuild, rebuild};
use crate::ir::{DType, Graph, Grid, Op, PoolKind, Value};
use crate::{Result, Target};

pub(super) fn use_codes(graph: Graph, target: &Target) -> Result<Graph> {
    if !is_quantised(&graph) {
        return Ok(graph);
    }
    // Depth first, so that one branch of a residual block is stored as codes before the other starts.
    let graph = graph.sorted()?;
    let mut rules = Rules { target, quantised: HashMap::new() };
    let graph = rebuild(&graph, |pass, value| rules.apply(pass, value).map(Some))?;
    let is_exact = graph.has_node(&|node| matches!(node.op, Op::Rescale(_)));
    if is_exact { fixed::recode_in_integers(&graph) } else { Ok(graph) }
}

/// Whether the graph has any quantised tensor, or an integer product that may have such factors.
pub(super) fn is_quantised(graph: &Graph) -> bool {
    graph.values().map(|value| graph.node(value)).any(|node| match &node.op {
        Op::Quantise(_) | Op::Dequantise(_) | Op::Rescale(_) => true,
        Op::QuantisedMatMul { .. } | Op::QuantisedConv { .. } => true,
        Op::MatMul | Op::Conv { .. } => node.ty.dtype == DType::I32,
        Op::Constant(tensor) => tensor.as_quantised().is_some(),
        Op::If(branches) => branches.iter().any(is_quantised),
        Op::Loop(repeat) => is_quantised(&repeat.body),
        _ => false,
    })
}

struct Rules<'a> {
    target: &'a Target,
    /// The codes that each old value already has.
    quantised: HashMap<Value, Vec<(Grid, Value)>>,
}

impl Rules<'_> {
    fn apply(&mut self, pass: &mut Rebuild<'_>, value: Value) -> Result<Value> {
        /// The operations that quantising may move before.
        const FARTHEST: usize = 16;
        let (node, inputs) = (pass.old.node(value), pass.inputs(value));
        let inner = |graph: &Graph| use_codes(graph.clone(), self.target);
        let op = match &node.op {
            Op::Quantise(grid) => {
                let stored = match grid.dtype.is_integer() {
                    true => grid.recoded(activation_type(self.target)),
                    false => *grid,
                };
                let codes = self.quantise(pass, node.inputs[0], stored, FARTHEST)?;
                return pass.new.recode(codes, grid.dtype);
            }
            Op::Dequantise(grid) => {
                let (codes, grid) = pass.new.before_recoding(inputs[0], *grid);
                return pass.new.push(Op::Dequantise(grid), &[codes]);
            }
            op => op.with_bodies(inner)?.unwrap_or_else(|| op.clone()),
        };
        let graph = &mut pass.new;
        let stored = activation_type(self.target);
        if let Some(result) = fixed::on_stored_codes(graph, &op, &inputs, stored)? {
            return Ok(result);
        }
        if let Some(result) = moved_as_codes(graph, &op, &inputs)? {
            return Ok(result);
        }
        if let Some(result) = products::recognise(graph, &op, &inputs, self.target)? {
            return Ok(result);
        }
        let inputs = inputs.iter().map(|&x| graph.afresh(x)).collect::<Result<Vec<_>>>()?;
        graph.push_merging_views(&op, &inputs)
    }

    /// The codes of the old value `x`.
    fn quantise(
        &mut self,
        pass: &mut Rebuild<'_>,
        x: Value,
        grid: Grid,
        reach: usize,
    ) -> Result<Value> {
        let mut known = self.quantised.get(&x).into_iter().flatten();
        if let Some(&(_, codes)) = known.find(|(other, _)| *other == grid) {
            return Ok(codes);
        }
        let (node, real) = (pass.old.node(x), pass.get(x));
        let commutes = match node.op {
            Op::Reshape(_) | Op::Transpose(_) => true,
            Op::Concat(_) => pass.uses(x) == 1,
            Op::Pool { kind: PoolKind::Max, .. } => pass.uses(x) == 1 && grid.dtype.is_integer(),
            _ => false,
        };
        let codes = match pass.new.as_dequantised(real) {
            Some((codes, held)) if held.is_same(&grid) => pass.new.recode(codes, grid.dtype)?,
            None if commutes && reach > 0 => {
                let parts = node.inputs.iter().map(|&x| self.quantise(pass, x, grid, reach - 1));
                let parts = parts.collect::<Result<Vec<_>>>()?;
                pass.new.set_name(node.name.clone());
                pass.new.push_merging_views(&node.op, &parts)?
            }
            _ => {
                let real = pass.new.afresh(real)?;
                pass.new.push(Op::Quantise(grid), &[real])?
            }
        };
        self.quantised.entry(x).or_default().push((grid, codes));
        Ok(codes)
    }
}

/// An operation that only moves or selects elements, applied before they are dequantised or recoded.
fn moved_as_codes(graph: &mut Graph, op: &Op, inputs: &[Value]) -> Result<Option<Value>> {
    let moved = match op {
        Op::Concat(_) => inputs.len(),
        Op::Gather { .. } | Op::Pool { kind: PoolKind::Max, .. } => 1,
        _ if op.is_view() => 1,
        _ => return Ok(None),
    };
    let dtype = graph.dtype(inputs[0]);
    // The padding around recoded codes follows them.
    let recoded = inputs[..moved].iter().find_map(|&x| graph.as_recoded(x));
    let mut source = |&x: &Value| match (recoded, graph.constant_of(x)) {
        (Some((_, grid)), Some(_)) => Some((graph.recode(x, grid.dtype).ok()?, grid)),
        _ => graph.as_dequantised(x).or_else(|| graph.as_recoded(x)),
    };
    let Some(sources) = inputs[..moved].iter().map(&mut source).collect::<Option<Vec<_>>>() else {
        return Ok(None);
    };
    let grid = sources[0].1;
    let compares_floats = matches!(op, Op::Pool { .. }) && grid.dtype.is_float();
    if compares_floats || sources.iter().any(|&(_, other)| other != grid) {
        return Ok(None);
    }
    let operands = sources.iter().map(|&(codes, _)| codes).chain(inputs[moved..].iter().copied());
    let codes = graph.push_merging_views(op, &operands.collect::<Vec<_>>())?;
    match dtype {
        DType::F32 => graph.push(Op::Dequantise(grid), &[codes]).map(Some),
        _ => graph.recode(codes, dtype).map(Some),
    }
}

impl Graph {
    /// The codes and their grid, if `x` dequantises them.
    pub(super) fn as_dequantised(&self, x: Value) -> Option<(Value, Grid)> {
        let node = self.node(x);
        if let Op::Dequantise(grid) = node.op { Some((node.inputs[0], grid)) } else { None }
    }

    /// A dequantisation that nothing else reads, if `x` is one.
    fn afresh(&mut self, x: Value) -> Result<Value> {
        match self.as_dequantised(x) {
            Some((codes, grid)) => self.push(Op::Dequantise(grid), &[codes]),
            None => Ok(x),
        }
    }

    /// `u8` codes as `i8` or the reverse, in the same order.
    pub(super) fn recode(&mut self, codes: Value, dtype: DType) -> Result<Value> {
        if self.dtype(codes) == dtype {
            return Ok(codes);
        }
        let grid = Grid { dtype: DType::I8, scale: 1.0, zero: 0 };
        let units = self.push(Op::Dequantise(grid.recoded(self.dtype(codes))), &[codes])?;
        self.push(Op::Quantise(grid.recoded(dtype)), &[units])
    }

    /// The earlier codes and their grid, if `x` is what [`Self::recode`] made of them.
    pub(super) fn as_recoded(&self, x: Value) -> Option<(Value, Grid)> {
        let Op::Quantise(grid) = self.node(x).op else { return None };
        self.as_dequantised(self.node(x).inputs[0]).filter(|(_, earlier)| earlier.is_same(&grid))
    }

    /// Codes on `grid` as they were before any recoding, and the grid of those.
    pub(super) fn before_recoding(&self, codes: Value, grid: Grid) -> (Value, Grid) {
        match self.as_recoded(codes) {
            Some((earlier, _)) => (earlier, grid.recoded(self.dtype(earlier))),
            None => (codes, grid),
        }
    }
}
