//! Operators on tensors whose sizes only a run knows, and those that make such tensors.
//!
//! An operator that takes a size for a number would be wrong on padded operands. So only those
//! that are listed here take them: some by a rule of their own, and the rest through a replay.

mod grouped;
mod indexing;
mod sequences;
mod shapes;

use std::collections::BTreeSet;

use super::Operator;
use crate::error::ensure;
use crate::import::ImportOptions;
use crate::import::bounded::{Bounded, LONGEST_LIST, Padder, Size};
use crate::import::onnx::lowering::Site;
use crate::import::onnx::node::{Item, Node};
use crate::ir::{Graph, Op, Value};
use crate::{Error, Result};

/// An operator's lowering for fixed sizes, with all that a rule needs to use it.
struct Call<'a, 'n> {
    p: Padder<'a>,
    node: &'a mut Node<'n>,
    operator: Operator,
}

type Rule = fn(&mut Call) -> Result<Vec<Bounded>>;

/// Their lowerings use no size as a number, except through a primitive that the replay corrects.
const REPLAYED: &[&str] = &[
    "ArgMax",
    "ArgMin",
    "BatchNormalization",
    "BiasAdd",
    "BiasGelu",
    "CumProd",
    "CumSum",
    "DepthToSpace",
    "DequantizeLinear",
    "Dropout",
    "DynamicQuantizeLinear",
    "DynamicQuantizeMatMul",
    "Einsum",
    "EmbedLayerNormalization",
    "FastGelu",
    "Flatten",
    "FusedGemm",
    "GatherBlockQuantized",
    "Gelu",
    "Gemm",
    "GlobalAveragePool",
    "GlobalLpPool",
    "GlobalMaxPool",
    "GroupNormalization",
    "Hardmax",
    "InstanceNormalization",
    "LayerNormalization",
    "LogSoftmax",
    "LpNormalization",
    "MatMulInteger",
    "MatMulIntegerToFloat",
    "MatMulNBits",
    "MeanVarianceNormalization",
    "OneHot",
    "QGemm",
    "QLinearAdd",
    "QLinearMatMul",
    "QLinearMul",
    "QLinearSigmoid",
    "QuantizeLinear",
    "QuickGelu",
    "RMSNormalization",
    "ReduceL1",
    "ReduceL2",
    "ReduceLogSum",
    "ReduceLogSumExp",
    "ReduceMax",
    "ReduceMin",
    "ReduceProd",
    "ReduceSum",
    "ReduceSumSquare",
    "RotaryEmbedding",
    "SimplifiedLayerNormalization",
    "SkipLayerNormalization",
    "SkipSimplifiedLayerNormalization",
    "Softmax",
    "SwiGLU",
    "Transpose",
    "Trilu",
    "Unsqueeze",
    "FusedMatMul",
];

fn rule(name: &str, operator: Operator) -> Option<Rule> {
    let name = name.strip_prefix("com.microsoft::").unwrap_or(name);
    let own = shapes::find(name).or(indexing::find(name)).or(sequences::find(name));
    own.or(match (name, operator) {
        ("Identity", _) => Some(|call| Ok(vec![call.input(0)?])),
        ("CastLike" | "RandomNormalLike" | "RandomUniformLike" | "Bernoulli", _) => {
            Some(|call| call.input(0).and_then(|x| call.shaped(x.shape)))
        }
        ("GroupQueryAttention", _) => Some(grouped::attention),
        ("MatMul", _) => Some(matmul),
        ("ReduceMean", _) => Some(|call| {
            let x = call.input(0)?.value;
            ensure!(call.p.g.dtype(x).is_float(), "a mean over a size that varies needs floats");
            call.replay()
        }),
        (_, Operator::Pointwise(_)) => Some(pointwise),
        _ if REPLAYED.contains(&name) || name.starts_with("ai.onnx.ml::") => {
            Some(|call| call.replay())
        }
        _ => None,
    })
}

/// Lowers a node that has no sub-graphs.
pub(in crate::front::import::onnx) fn lower(
    name: &str,
    operator: Operator,
    site: &mut Site,
    node: &mut Node,
    options: &ImportOptions,
) -> Result<Vec<Item>> {
    let is_padded = node.operands.iter().any(|item| matches!(item, Item::Bounded(_)));
    let mut p = Padder { g: site.graph, sizes: site.sizes };
    let items = match rule(name, operator) {
        Some(rule) if is_padded => by_rule(rule, &mut p, node, operator)?,
        Some(rule) if shapes::find(name).or(indexing::find(name)).is_some() => {
            match operator.lower(p.g, node) {
                Err(_) if reads_a_size(&p, node, operator, options) => {
                    node.unknown.set(None);
                    by_rule(rule, &mut p, node, operator)?
                }
                result => result?,
            }
        }
        _ => operator.lower(p.g, node)?,
    };
    let settle = |item| match item {
        Item::Tensor(value) => p.settled(value).map(Item::Tensor),
        other => Ok(other),
    };
    items.into_iter().map(settle).collect()
}

fn by_rule(rule: Rule, p: &mut Padder, node: &mut Node, operator: Operator) -> Result<Vec<Item>> {
    let results = rule(&mut Call { p: Padder { g: p.g, sizes: p.sizes }, node, operator })?;
    Ok(results.into_iter().map(Item::from).collect())
}

/// Whether an operator failed for want of a size that a run had best work out. One that comes
/// straight from inputs which have samples is better fixed by those.
fn reads_a_size(p: &Padder, node: &Node, operator: Operator, options: &ImportOptions) -> bool {
    let Some(unknown) = node.unknown.get() else { return matches!(operator, Operator::Sized(_)) };
    let (mut pending, mut seen, mut is_sampled) = (vec![unknown], BTreeSet::new(), true);
    while let Some(value) = pending.pop().filter(|_| is_sampled) {
        if seen.insert(value) && p.g.constant_of(value).is_none() {
            let input = p.g.inputs().iter().find(|input| input.value == value);
            let has_sample = input.is_some_and(|input| options.samples.contains_key(&input.name));
            is_sampled = p.g.ty(value).elements() <= LONGEST_LIST
                && !p.sizes.was_searched(value)
                && (has_sample || p.g.node(value).op != Op::Parameter);
            pending.extend(&p.g.node(value).inputs);
        }
    }
    !is_sampled && (p.sizes.reads_data || !p.sizes.is_empty())
}

impl Call<'_, '_> {
    fn optional(&self, index: usize) -> Result<Option<Bounded>> {
        match self.node.item(index) {
            Item::Bounded(x) => Ok(Some(x.clone())),
            _ => Ok(self.node.optional(index)?.map(|value| Bounded::whole(self.p.g, value))),
        }
    }

    fn input(&self, index: usize) -> Result<Bounded> {
        let absent = || self.node.input(index).map(|value| Bounded::whole(self.p.g, value));
        self.optional(index)?.map_or_else(absent, Ok)
    }

    fn axis(&self, x: &Bounded, default: isize) -> Result<usize> {
        self.p.g.axis(x.value, self.node.get("axis", default)?)
    }

    /// A list of integers that is an operand, or in older operator sets an attribute.
    fn list(&mut self, name: &str, index: usize) -> Result<Option<Vec<Size>>> {
        let Some(list) = self.node.optional(index)? else {
            let given = self.node.attribute::<Vec<i64>>(name)?;
            return Ok(given.map(|all| all.into_iter().map(Size::from).collect()));
        };
        self.p.elements(list).map(Some).ok_or_else(|| self.unbounded(list, index))
    }

    fn required_list(&mut self, name: &str, index: usize) -> Result<Vec<Size>> {
        let missing = Error::new(format!("{} is missing", self.node.operand_name(index)));
        self.list(name, index)?.ok_or(missing)
    }

    /// A size that comes from an operand, once there can be room for it.
    fn bounded(&mut self, size: &Size, index: usize) -> Result<Size> {
        let operand = self.node.input(index)?;
        self.p.bounded(size)?.ok_or_else(|| self.unbounded(operand, index))
    }

    fn unbounded(&self, value: Value, index: usize) -> Error {
        self.node.needing(value, &self.node.operand_name(index))
    }

    /// Gives the lowering for fixed sizes another operand.
    fn set(&mut self, index: usize, value: Value) {
        let operands = &mut self.node.operands;
        operands.resize(operands.len().max(index + 1), Item::Absent);
        operands[index] = Item::Tensor(value);
    }

    /// The results of the lowering for fixed sizes, which takes the padding for real.
    fn whole(&mut self) -> Result<Vec<Value>> {
        for item in &mut self.node.operands {
            if let Item::Bounded(x) = item {
                *item = Item::Tensor(x.value);
            }
        }
        let items = self.operator.lower(self.p.g, self.node)?;
        items.iter().map(|item| self.node.plain(item, || "a result".to_owned())).collect()
    }

    /// [`Self::whole`], where the one result has this true shape.
    fn shaped(&mut self, shape: Vec<Size>) -> Result<Vec<Bounded>> {
        let value = self.whole()?[0];
        Ok(vec![self.p.fit(value, shape)?])
    }

    fn replay(&mut self) -> Result<Vec<Bounded>> {
        let (mut lowered, mut operands) = (Graph::new(), Vec::new());
        for item in &mut self.node.operands {
            let x = match item {
                Item::Bounded(x) => x.clone(),
                Item::Tensor(value) => Bounded::whole(self.p.g, *value),
                _ => continue,
            };
            *item = Item::Tensor(match self.p.g.constant_of(x.value).filter(|_| !x.varies()) {
                Some(known) => lowered.constant(known.clone()),
                None => {
                    let ty = self.p.g.ty(x.value).clone();
                    operands.push(x);
                    lowered.input("", ty)?
                }
            });
        }
        let items = self.operator.lower(&mut lowered, self.node);
        // It is a value of the other graph.
        self.node.unknown.set(None);
        for item in items? {
            lowered.output("", self.node.plain(&item, || "a result".to_owned())?);
        }
        self.p.replay(&lowered, &operands)
    }

    /// Makes operands fit each other, and puts them back.
    fn adjusted<T>(
        &mut self,
        indices: &[usize],
        adjust: impl FnOnce(&mut Padder, &mut [Bounded]) -> Result<T>,
    ) -> Result<T> {
        let mut all = indices.iter().map(|&at| self.input(at)).collect::<Result<Vec<_>>>()?;
        let result = adjust(&mut self.p, &mut all)?;
        indices.iter().zip(all).for_each(|(&at, x)| self.node.operands[at] = x.into());
        Ok(result)
    }
}

fn pointwise(call: &mut Call) -> Result<Vec<Bounded>> {
    let is_aligned = call.node.attributes.iter().all(|&(name, _)| name != "axis");
    ensure!(is_aligned, "the attribute `axis` does not go with a size that varies");
    let is_given = |&at: &usize| !matches!(call.node.operands[at], Item::Absent);
    let given = Vec::from_iter((0..call.node.operands.len()).filter(is_given));
    let shape = call.adjusted(&given, |p, all| p.broadcast(all, 0))?;
    call.shaped(shape)
}

fn matmul(call: &mut Call) -> Result<Vec<Bounded>> {
    call.adjusted(&[0, 1], |p, both| {
        let depths =
            [(0, both[0].shape.len().checked_sub(1)), (1, both[1].shape.len().checked_sub(1))];
        let [(_, Some(left)), (_, Some(right))] = depths else { return Ok(()) };
        p.agree(both, &[(0, left), (1, right.saturating_sub(1))])?;
        p.broadcast(both, 2).map(drop)
    })?;
    call.replay()
}
