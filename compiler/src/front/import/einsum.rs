//! Einstein summation, as transposes and matrix products.

use super::ports::quoted;
use crate::Result;
use crate::error::ensure;
use crate::ir::{Graph, ReduceOp, Value};

/// What an axis is called. Those of an ellipsis are counted from its right.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Ellipsis(std::cmp::Reverse<usize>),
    Letter(char),
}

/// A tensor with a distinct label on each axis, none of which has size 1.
struct Term {
    value: Value,
    labels: Vec<Label>,
}

/// The result of an equation such as `bij,bjk->bik`, as NumPy's `einsum` defines it.
pub(crate) fn einsum(g: &mut Graph, equation: &str, operands: &[Value]) -> Result<Value> {
    let text = equation.replace(' ', "");
    let (left, right) = text.split_once("->").map_or((&*text, None), |(a, b)| (a, Some(b)));
    let mut lower = || {
        let (count, given) = (left.split(',').count(), operands.len());
        ensure!(count == given, "it has {count} terms for {given} operands");
        ensure!(count <= 64, "it has more than 64 terms");
        let inputs = left.split(',').zip(operands).map(|(term, &x)| input_labels(term, g.rank(x)));
        let inputs: Vec<Vec<Label>> = inputs.collect::<Result<_>>()?;
        let output = output_labels(right, &inputs.concat())?;
        contract(g, operands, &inputs, &output)
    };
    lower().map_err(|error| error.at(format!("the equation {}", quoted(equation))))
}

fn parse(term: &str, ellipsis: usize) -> Result<Vec<Label>> {
    let (before, after) = term.split_once("...").unwrap_or((term, ""));
    let is_valid = before.chars().chain(after.chars()).all(|c| c.is_ascii_alphabetic());
    ensure!(is_valid && term.len() < 64, "{} is not a valid term", quoted(term));
    let middle = (0..if term.contains("...") { ellipsis } else { 0 }).rev();
    let middle = middle.map(|at| Label::Ellipsis(std::cmp::Reverse(at)));
    Ok(before
        .chars()
        .map(Label::Letter)
        .chain(middle)
        .chain(after.chars().map(Label::Letter))
        .collect())
}

fn input_labels(term: &str, rank: usize) -> Result<Vec<Label>> {
    let labels = parse(term, rank.saturating_sub(term.replace("...", "").len()))?;
    ensure!(labels.len() == rank, "{} does not fit {rank} dimensions", quoted(term));
    Ok(labels)
}

/// Without a term of its own, the output has the ellipsis and then the letters that occur once.
fn output_labels(term: Option<&str>, inputs: &[Label]) -> Result<Vec<Label>> {
    let occurrences =
        |among: &[Label], label| among.iter().filter(|&&other| other == label).count();
    let mut implied = inputs.to_vec();
    implied.retain(|&label| matches!(label, Label::Ellipsis(_)) || occurrences(inputs, label) == 1);
    implied.sort_unstable();
    implied.dedup();
    let Some(term) = term else { return Ok(implied) };
    let ellipsis = implied.iter().filter(|label| matches!(label, Label::Ellipsis(_))).count();
    let output = parse(term, ellipsis)?;
    let is_valid =
        output.iter().all(|&label| inputs.contains(&label) && occurrences(&output, label) == 1);
    ensure!(is_valid, "each letter of the output must occur once in it, and also in an operand");
    Ok(output)
}

fn contract(
    g: &mut Graph,
    operands: &[Value],
    inputs: &[Vec<Label>],
    output: &[Label],
) -> Result<Value> {
    let mut terms: Vec<Term> = operands
        .iter()
        .zip(inputs)
        .map(|(&x, labels)| Term::new(g, x, labels))
        .collect::<Result<_>>()?;
    let mut result = terms.remove(0);
    while !terms.is_empty() {
        let next = terms.remove(0);
        let later = terms.iter().flat_map(|term| &term.labels).chain(output);
        result = result.times(g, next, &later.copied().collect::<Vec<_>>())?;
    }
    let result = result.summed_but(g, output)?;
    let shape: Vec<usize> = output.iter().map(|&label| result.size(g, label)).collect();
    let ordered = result.ordered(g, output)?;
    g.reshape(ordered, &shape)
}

impl Term {
    /// Takes the diagonal along repeated labels, and drops the axes that only broadcast.
    fn new(g: &mut Graph, mut value: Value, labels: &[Label]) -> Result<Self> {
        let mut labels = labels.to_vec();
        let repeat = |labels: &[Label]| {
            (0..labels.len())
                .find_map(|b| Some((labels[..b].iter().position(|&l| l == labels[b])?, b)))
        };
        while let Some((first, second)) = repeat(&labels) {
            let size = g.shape(value)[first];
            ensure!(g.shape(value)[second] == size, "{:?} has no such diagonal", g.shape(value));
            value = g.move_axis(value, second as isize, -1)?;
            value = g.move_axis(value, first as isize, -1)?;
            value = g.flatten(value, -2)?;
            value = g.slice(value, -1, 0, size, size as isize + 1)?;
            labels.remove(second);
            labels[first..].rotate_left(1);
        }
        let axes = labels.into_iter().zip(g.shape(value).iter().copied());
        let (labels, shape): (Vec<Label>, Vec<usize>) = axes.filter(|&(_, size)| size != 1).unzip();
        Ok(Self { value: g.reshape(value, &shape)?, labels })
    }

    fn axis(&self, label: Label) -> Option<usize> {
        self.labels.iter().position(|&other| other == label)
    }

    fn size(&self, g: &Graph, label: Label) -> usize {
        self.axis(label).map_or(1, |axis| g.shape(self.value)[axis])
    }

    fn ordered(&self, g: &mut Graph, order: &[Label]) -> Result<Value> {
        g.transpose(
            self.value,
            &order.iter().filter_map(|&label| self.axis(label)).collect::<Vec<_>>(),
        )
    }

    fn summed_but(mut self, g: &mut Graph, kept: &[Label]) -> Result<Self> {
        let summed = (0..).zip(&self.labels).filter(|(_, label)| !kept.contains(label));
        let axes: Vec<isize> = summed.map(|(axis, _)| axis).collect();
        if !axes.is_empty() {
            self.value = g.reduce(ReduceOp::Sum, self.value, &axes, false)?;
            self.labels.retain(|label| kept.contains(label));
        }
        Ok(self)
    }

    /// The product of two terms, summed over every label that is not `kept`.
    fn times(self, g: &mut Graph, other: Self, kept: &[Label]) -> Result<Self> {
        let a = self.summed_but(g, &[kept, &other.labels].concat())?;
        let b = other.summed_but(g, &[kept, &a.labels].concat())?;
        let (shared, rows): (Vec<Label>, Vec<Label>) =
            a.labels.iter().partition(|l| b.labels.contains(l));
        let (batch, depth): (Vec<Label>, Vec<Label>) =
            shared.iter().partition(|l| kept.contains(l));
        let columns: Vec<Label> =
            b.labels.iter().copied().filter(|l| !shared.contains(l)).collect();
        ensure!(
            shared.iter().all(|&label| a.size(g, label) == b.size(g, label)),
            "the sizes of {:?} and {:?} do not agree",
            g.shape(a.value),
            g.shape(b.value)
        );
        let operands =
            [a.matrices(g, &batch, [&rows, &depth])?, b.matrices(g, &batch, [&depth, &columns])?];
        let product = match depth.is_empty() {
            true => g.mul(operands[0], operands[1])?,
            false => g.matmul(operands[0], operands[1])?,
        };
        let labels = [batch, rows, columns].concat();
        let size =
            |&label| if a.labels.contains(&label) { a.size(g, label) } else { b.size(g, label) };
        let shape: Vec<usize> = labels.iter().map(size).collect();
        Ok(Self { value: g.reshape(product, &shape)?, labels })
    }

    /// The term as a batch of matrices, each side of which joins some of its axes.
    fn matrices(&self, g: &mut Graph, batch: &[Label], sides: [&[Label]; 2]) -> Result<Value> {
        let joined = sides.map(|side| side.iter().map(|&label| self.size(g, label)).product());
        let shape: Vec<usize> =
            batch.iter().map(|&label| self.size(g, label)).chain(joined).collect();
        let ordered = self.ordered(g, &[batch, sides[0], sides[1]].concat())?;
        g.reshape(ordered, &shape)
    }
}
