//! Any function of one code is a table of 256 results.

use crate::graph::eval;
use crate::ir::Scalar;
use crate::schedule::{Elementwise, Expr};

/// The byte that a program gives for each byte of the instruction `input`, if it reads nothing else.
pub(crate) fn tabulate(program: &Elementwise, input: usize) -> Option<Vec<u8>> {
    let dtype = program.dtype();
    let entry = |byte: u64| {
        let mut values: Vec<Option<Scalar>> = Vec::new();
        for (at, instruction) in program.instructions.iter().enumerate() {
            let source = |x: usize| program.instructions[x].dtype;
            let value = || {
                Some(match instruction.expr {
                    _ if at == input => Scalar::from_bits(instruction.dtype, byte),
                    Expr::Computed | Expr::Load(_) | Expr::Lookup { .. } => return None,
                    Expr::Literal(value) => value,
                    Expr::Unary(op, x) => eval::unary(op, source(x), values[x]?),
                    Expr::Binary(op, a, b) => eval::binary(op, source(a), values[a]?, values[b]?),
                    Expr::Select(flag, a, b) => {
                        values[if values[flag]? == Scalar::Int(0) { b } else { a }]?
                    }
                    Expr::Cast(x) => values[x]?,
                    Expr::Quantise(grid, x) => grid.quantiser()(values[x]?.to_f64() as f32),
                    Expr::Dequantise(grid, x) => grid.value(values[x]?).into(),
                    Expr::Rescale(it, x, by, shift) => {
                        it.apply(source(x), [values[x]?, values[by]?, values[shift]?])
                    }
                })
            };
            values.push(value().map(|value| value.cast(instruction.dtype)));
        }
        values.pop()?.map(|result| result.to_bits(dtype) as u8)
    };
    (dtype.size() == 1).then(|| (0..256).map(entry).collect())?
}
