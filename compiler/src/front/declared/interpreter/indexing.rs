//! Fields and indices: of weights, lists and tensors.

use syn::{ExprField, ExprIndex, Member};

use super::{At, Flow, Interpreter};
use crate::declared::problems::refusal;
use crate::declared::value::{Range, Val, join, text};
use crate::error::ensure;
use crate::ir::{Graph, Value};
use crate::{Error, Result};

impl Interpreter<'_> {
    pub(super) fn field(&mut self, expr: &ExprField) -> Flow<Val> {
        match (self.evaluate(&expr.base)?, &expr.member) {
            (Val::Weights(prefix), Member::Named(name)) => Ok(member(&prefix, &text(name))),
            (base @ (Val::Weights(_) | Val::List(_)), Member::Unnamed(position)) => {
                self.subscript(position, base, Val::Int(position.index.into()))
            }
            (other, name) => {
                let message = format!("{} has no fields", other.describe(&self.graph));
                Err(self.fail(name, refusal(message, "a method needs `()`, as in `x.shape()`")))
            }
        }
    }

    pub(super) fn index(&mut self, expr: &ExprIndex) -> Flow<Val> {
        let (base, index) = (self.evaluate(&expr.expr)?, self.evaluate(&expr.index)?);
        self.subscript(&expr.index, base, index)
    }

    fn subscript(&mut self, at: At, base: Val, index: Val) -> Flow<Val> {
        let is_leaf =
            |name: &str| self.sources.weights.as_ref().is_some_and(|all| all.is_leaf(name));
        match (base, index) {
            (Val::Weights(prefix), Val::Int(number)) if !is_leaf(&prefix) => {
                Ok(member(&prefix, &number.to_string()))
            }
            (Val::Weights(prefix), Val::Text(name)) => Ok(member(&prefix, &name)),
            (Val::List(items), Val::Int(index)) => {
                self.check(at, position(index, items.len())).map(|at| items[at].clone())
            }
            (Val::List(items), Val::Range(range)) => {
                let (first, count) = self.check(at, positions(range, items.len()))?;
                let item = |at: usize| &items[(first as i64 + at as i64 * range.step) as usize];
                Ok(Val::list((0..count).map(item).cloned()))
            }
            (base @ (Val::Tensor(_) | Val::Weights(_)), index) => {
                let x = self.tensor(at, base, None)?;
                let indices = if let Val::List(items) = index { items } else { [index].into() };
                self.name_layer("slice");
                let result = slice(&mut self.graph, x, &indices);
                self.check(at, result).map(Val::Tensor)
            }
            (Val::List(_), other) => Err(self.mismatch(at, "an integer or a range", &other)),
            (other, _) => {
                let message = format!("{} cannot be indexed", other.describe(&self.graph));
                Err(self.fail(at, Error::new(message)))
            }
        }
    }
}

fn member(prefix: &str, name: &str) -> Val {
    Val::Weights(join(prefix, name).into())
}

/// Applies one index to each leading axis: an integer, a range or a tensor of integers.
fn slice(graph: &mut Graph, mut x: Value, indices: &[Val]) -> Result<Value> {
    let shape = graph.shape(x).to_vec();
    ensure!(indices.len() <= shape.len(), "{shape:?} cannot take {} indices", indices.len());
    let tensors = indices.iter().filter(|index| matches!(index, Val::Tensor(_))).count();
    ensure!(tensors < 2, "only one of the indices can be a tensor");
    // From the last axis, so that dropping one does not move those still to do.
    for (axis, index) in indices.iter().enumerate().rev() {
        let (size, place) =
            (shape[axis], |error: Error| error.at(format!("axis {axis} of {shape:?}")));
        x = match index {
            &Val::Int(index) => {
                graph.index(x, axis as isize, position(index, size).map_err(place)?)
            }
            &Val::Range(range) => {
                let (first, count) = positions(range, size).map_err(place)?;
                graph.slice(x, axis as isize, first, count, range.step as isize)
            }
            &Val::Tensor(indices) => graph.gather(x, indices, axis as isize),
            other => Err(Error::new(format!("{} is not an index", other.describe(graph)))),
        }?;
    }
    Ok(x)
}

/// An index, counted from the end if it is negative.
pub fn position(index: i64, size: usize) -> Result<usize> {
    let at = if index < 0 { index + size as i64 } else { index };
    ensure!((0..size as i64).contains(&at), "there is no index {index} among {size}");
    Ok(at as usize)
}

/// The first position of a range, and the number of them.
fn positions(range: Range, size: usize) -> Result<(usize, usize)> {
    let size = size as i64;
    let (start, end) = (range.start.unwrap_or(0), range.end.unwrap_or(size));
    let [from, to] = [start, end].map(|bound| if bound < 0 { bound + size } else { bound });
    ensure!(0 <= from && from <= to && to <= size, "{start}..{end} is not within 0..{size}");
    let (first, count) = range.between(from, to);
    Ok((first.max(0) as usize, count as usize))
}
