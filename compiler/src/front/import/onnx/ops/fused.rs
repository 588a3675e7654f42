//! The fused operators that ONNX Runtime's optimisers write, in the domain `com.microsoft`.

use super::Operator::{self, Many, One};
use super::activations::{Activation, selu, swish};
use super::convolutions::conv;
use super::products::{gemm, oriented, scaled_product};
use super::quantised::dequantised;
use super::{add_bias, chunks, dims};
use crate::Result;
use crate::import::formula::formula;
use crate::import::onnx::node::{Node, unsupported};
use crate::import::ports::quoted;
use crate::ir::{DType, Graph, NormKind, ReduceOp, UnaryOp, Value};

pub(super) fn find(name: &str) -> Option<Operator> {
    Some(match name.strip_prefix("com.microsoft::")? {
        "Gelu" | "BiasGelu" => One(|g, node| biased(g, node, UnaryOp::Gelu)),
        "FastGelu" => One(|g, node| biased(g, node, UnaryOp::GeluTanh)),
        "QuickGelu" => One(|g, node| swish(g, node.input(0)?, node.get("alpha", 1.702)?)),
        "BiasSplitGelu" => One(|g, node| {
            let sum = g.add(node.input(0)?, node.input(1)?)?;
            let [left, right] = chunks(g, sum, -1)?;
            g.unary(UnaryOp::Gelu, right).and_then(|gate| g.mul(left, gate))
        }),
        "BiasAdd" => One(|g, node| {
            let [x, bias, skip] = node.inputs()?;
            g.add(x, bias).and_then(|sum| g.add(sum, skip))
        }),
        "SkipLayerNormalization" => Many(|g, node| skip_norm(g, node, NormKind::Layer)),
        "SkipSimplifiedLayerNormalization" => Many(|g, node| skip_norm(g, node, NormKind::Rms)),
        "EmbedLayerNormalization" => Many(|g, node| embed_norm(g, node, false)),
        "QEmbedLayerNormalization" => Many(|g, node| embed_norm(g, node, true)),
        "FusedConv" => One(|g, node| {
            let y = conv(g, node, node.inputs()?, node.optional(2)?)?;
            let y = add_bias(g, y, node.optional(3)?)?;
            let given = node.get::<Vec<f32>>("activation_params", Vec::new())?;
            activated(g, node, y, [0, 1].map(|at| given.get(at).copied().map(f64::from)))
        }),
        "FusedGemm" => One(|g, node| {
            let y = gemm(g, node)?;
            if node.get("activation", "")? == "Selu" {
                let alpha = node.attribute("activation_alpha")?;
                return selu(g, y, alpha, node.attribute("activation_gamma")?);
            }
            activated(
                g,
                node,
                y,
                [node.attribute("activation_alpha")?, node.attribute("activation_beta")?],
            )
        }),
        "FusedMatMul" | "TransposeMatMul" => One(fused_matmul),
        _ => return None,
    })
}

fn biased(g: &mut Graph, node: &Node, op: UnaryOp) -> Result<Value> {
    let x = add_bias(g, node.input(0)?, node.optional(1)?)?;
    g.unary(op, x)
}

fn activated(g: &mut Graph, node: &Node, x: Value, parameters: [Option<f64>; 2]) -> Result<Value> {
    match (node.get("activation", "")?, parameters) {
        ("", _) => Ok(x),
        ("Clip", [Some(low), Some(high)]) => g.clamp(x, low, high),
        (name, _) => match Activation::named(name) {
            Some(activation) => activation.apply(g, x, parameters),
            None => Err(unsupported(&format!("the activation {}", quoted(name)))),
        },
    }
}

fn fused_matmul(g: &mut Graph, node: &Node) -> Result<Value> {
    let mut operands: [Value; 2] = node.inputs()?;
    for (x, side) in operands.iter_mut().zip(["A", "B"]) {
        if node.get(&format!("transBatch{side}"), false)? {
            *x = g.move_axis(*x, 0, -2)?;
        }
        *x = oriented(g, node, *x, &format!("trans{side}"))?;
    }
    scaled_product(g, operands, node.get("alpha", 1.0)?)
}

fn skip_norm(g: &mut Graph, node: &Node, kind: NormKind) -> Result<Vec<Value>> {
    if node.wants(1) || node.wants(2) {
        return Err(unsupported("an output of statistics for training"));
    }
    let [x, skip, scale] = node.inputs()?;
    let (shift, bias) = match kind {
        NormKind::Layer => (node.optional(3)?, node.optional(4)?),
        NormKind::Rms => (None, node.optional(3)?),
    };
    let sum = add_bias(g, x, bias).and_then(|x| g.add(x, skip))?;
    let y = g.norm(kind, sum, -1, Some(scale), shift, node.get("epsilon", 1e-12)?)?;
    // Nothing reads the middle two.
    Ok(vec![y, sum, sum, sum])
}

fn embed_norm(g: &mut Graph, node: &Node, is_quantised: bool) -> Result<Vec<Value>> {
    // The five weights' scales follow the mask, and then come their zeros.
    let real = |g: &mut Graph, index: usize, x| match is_quantised {
        true => dequantised(g, x, node.input(index + 6)?, node.optional(index + 11)?),
        false => Ok(x),
    };
    let rows = |g: &mut Graph, index, at| {
        g.embedding(node.input(index)?, at).and_then(|rows| real(g, index, rows))
    };
    let tokens = node.input(0)?;
    let [batch, length] = dims(g, tokens)?;
    let positions = match if is_quantised { None } else { node.optional(8)? } {
        Some(given) => rows(g, 3, given)?,
        None => g.narrow(node.input(3)?, 0, 0..length).and_then(|first| real(g, 3, first))?,
    };
    let words = rows(g, 2, tokens)?;
    let segments = match (node.optional(1)?, node.optional(4)?) {
        (Some(segments), _) => Some(rows(g, 4, segments)?),
        (None, _) => None,
    };
    let sum = g.add(words, positions).and_then(|sum| add_bias(g, sum, segments))?;
    let [scale, shift] = [5, 6].map(|at| node.optional(at)?.map(|x| real(g, at, x)).transpose());
    let y = g.norm(NormKind::Layer, sum, -1, scale?, shift?, node.get("epsilon", 1e-12)?)?;
    // It only tells shape inference whether the lengths are an output.
    node.ignore("mask_index_type");
    let lengths = match node.optional(7)? {
        Some(mask) => {
            let words = formula(g, [mask], |[flag]| flag.eq(1.0).cast(DType::I32))?;
            g.reduce(ReduceOp::Sum, words, &[1], false)?
        }
        None => g.full(DType::I32, &[batch], 0)?,
    };
    Ok(vec![y, lengths, sum])
}
