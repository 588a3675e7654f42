//! Graphs as stable text.

use std::fmt::{self, Write};

use super::{Graph, Op, Scoring, Value, Window, ZeroRows};

impl Op {
    /// What the name and the result's type leave unsaid, with a leading space.
    pub(crate) fn attributes(&self) -> String {
        match self {
            Self::Transpose(order) => format!(" {order:?}"),
            Self::Slice { starts, steps, .. } => format!(" from {starts:?} by {steps:?}"),
            Self::Concat(axis) | Self::Gather { axis } | Self::Write { axis } => {
                format!(" axis {axis}")
            }
            Self::Check(check) => format!(" {:?}", check.range),
            Self::Reduce { axes, .. } => format!(" axes {axes:?}"),
            Self::Sort { descending: true, .. } => " descending".to_owned(),
            Self::Conv { window, groups: 1 } | Self::Pool { window, .. } => describe(window),
            Self::Conv { window, groups } => format!("{} groups {groups}", describe(window)),
            Self::Quantise(grid) | Self::Dequantise(grid) => format!(" {grid}"),
            Self::Rescale(rescale) => format!(" {rescale}"),
            Self::QuantisedMatMul { zeros } => format!(" zeros {zeros:?}"),
            Self::QuantisedConv { window, groups, zeros } => {
                format!("{} groups {groups} zeros {zeros:?}", describe(window))
            }
            Self::Norm { epsilon, .. } => format!(" epsilon {epsilon:?}"),
            Self::Attention(Scoring { scale, mask_fills, zero_rows }) => {
                let rows = match zero_rows {
                    ZeroRows::None => "",
                    ZeroRows::Masked => " safe",
                    ZeroRows::Undefined => " never NaN",
                };
                format!(" scale {scale:?}{}{rows}", if *mask_fills { " filling" } else { "" })
            }
            Self::Forest(forest) => format!(" of {forest:?}"),
            Self::Loop(repeat) => format!(" capacity {}", repeat.capacity),
            Self::Custom(custom) => format!(" {:?}", custom.name),
            Self::Result(index) => format!(" {index}"),
            _ => String::new(),
        }
    }
}

fn describe(window: &Window) -> String {
    let axes = window.iter().map(|axis| {
        format!("k{}s{}d{}p{}+{}", axis.size, axis.stride, axis.dilation, axis.before, axis.after)
    });
    format!(" {}", axes.collect::<Vec<_>>().join(" x "))
}

/// Prints what the outputs depend on. Constants stand where they are used.
impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let uses = self.use_counts();
        let mut numbers = vec![0; uses.len()];
        let shown = |&value: &Value| match self.node(value).op {
            Op::Parameter => true,
            Op::Constant(_) => false,
            _ => uses[value.index()] > 0,
        };
        self.values().filter(shown).enumerate().for_each(|(n, value)| numbers[value.index()] = n);
        let operand = |value: Value| match self.constant_of(value) {
            Some(tensor) => format!("{tensor:?}"),
            None => format!("%{}", numbers[value.index()]),
        };
        for input in self.inputs() {
            writeln!(
                f,
                "{}: {} = input {:?}",
                operand(input.value),
                self.ty(input.value),
                input.name
            )?;
        }
        for state in self.states() {
            writeln!(
                f,
                "{}: {} = state {:?}",
                operand(state.value),
                self.ty(state.value),
                state.name
            )?;
        }
        for value in self.values().filter(shown) {
            let node = self.node(value);
            if node.op == Op::Parameter {
                continue;
            }
            let mut line = operand(value);
            if node.op.results().is_none() {
                write!(line, ": {}", node.ty)?;
            }
            let inputs: Vec<String> = node.inputs.iter().map(|&input| operand(input)).collect();
            writeln!(
                f,
                "{line} = {}({}){}",
                node.op.name(),
                inputs.join(", "),
                node.op.attributes()
            )?;
            for body in node.op.bodies() {
                body.to_string().lines().try_for_each(|line| writeln!(f, "  {line}"))?;
            }
        }
        for state in self.states() {
            writeln!(f, "set {:?} = {}", state.name, operand(state.next))?;
        }
        self.outputs().iter().try_for_each(|output| {
            writeln!(f, "output {:?} = {}", output.name, operand(output.value))
        })
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
