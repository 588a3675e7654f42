//! What a port holds in place of the model's own floats.

use std::fmt;

use crate::Result;
use crate::error::{ensure, refusal};
use crate::graph::eval::evaluate;
use crate::ir::{BinaryOp, DType, Graph, Scalar, Tensor, UnaryOp, Value};

/// A port's element type and layout. The model's value is `element * scale + shift`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct PortFormat {
    /// The type of its elements.
    pub dtype: DType,
    /// One number, or one for each channel.
    pub scale: Vec<f64>,
    /// Likewise.
    pub shift: Vec<f64>,
    /// Whether the model's axis 1 comes last, as the colours of a picture's pixels do.
    pub channels_last: bool,
}

impl PortFormat {
    /// The types that can stand for floats.
    pub const TYPES: [DType; 8] = {
        use DType::*;
        [F16, BF16, F32, F64, U8, I8, U16, I16]
    };

    /// The same values in another of [`Self::TYPES`].
    pub fn new(dtype: DType) -> Result<Self> {
        let help = format!("it can be {}", Self::TYPES.map(DType::name).join(", "));
        match Self::TYPES.contains(&dtype) {
            true => Ok(Self { dtype, scale: vec![1.0], shift: vec![0.0], channels_last: false }),
            false => Err(refusal(format!("a port of floats cannot become {dtype}"), help)),
        }
    }

    /// Whether only the type differs from the model's.
    pub(crate) fn is_plain(&self) -> bool {
        !self.is_scaled() && !self.is_shifted() && !self.channels_last
    }

    fn is_scaled(&self) -> bool {
        self.scale.iter().any(|&scale| scale != 1.0)
    }

    fn is_shifted(&self) -> bool {
        self.shift.iter().any(|&shift| shift != 0.0)
    }

    /// The model's axis at each of the port's.
    pub(crate) fn port_order(&self, rank: usize) -> Vec<usize> {
        let mut order = Vec::from_iter(0..rank);
        if self.channels_last && rank > 1 {
            order[1..].rotate_left(1);
        }
        order
    }

    /// The port's axis at each of the model's.
    pub(crate) fn model_order(&self, rank: usize) -> Vec<usize> {
        let mut order = Vec::from_iter(0..rank);
        if self.channels_last && rank > 1 {
            order[1..].rotate_right(1);
        }
        order
    }

    /// The model's value of type `own`, from the port's.
    pub(crate) fn decode(&self, graph: &mut Graph, port: Value, own: DType) -> Result<Value> {
        let x = graph.transpose(port, &self.model_order(graph.rank(port)))?;
        let mut x = graph.cast(x, self.arithmetic(own)?)?;
        if self.is_scaled() {
            x = self.apply(graph, BinaryOp::Mul, x, &self.scale)?;
        }
        if self.is_shifted() {
            x = self.apply(graph, BinaryOp::Add, x, &self.shift)?;
        }
        graph.cast(x, own)
    }

    /// The port's nearest value to the model's. An integer saturates.
    pub(crate) fn encode(&self, graph: &mut Graph, x: Value) -> Result<Value> {
        let mut x = graph.cast(x, self.arithmetic(graph.dtype(x))?)?;
        if self.is_shifted() {
            x = self.apply(graph, BinaryOp::Sub, x, &self.shift)?;
        }
        if self.is_scaled() {
            x = self.apply(graph, BinaryOp::Div, x, &self.scale)?;
        }
        if !self.dtype.is_float() {
            x = graph.unary(UnaryOp::Round, x)?;
            x = graph.clamp(x, Scalar::lowest(self.dtype), Scalar::highest(self.dtype))?;
        }
        let x = graph.cast(x, self.dtype)?;
        graph.transpose(x, &self.port_order(graph.rank(x)))
    }

    /// What the port holds for one of the model's own tensors, and whether that loses nothing but
    /// what `f32` arithmetic does.
    pub fn of_tensor(&self, tensor: &Tensor) -> Result<(Tensor, bool)> {
        let mut graph = Graph::new();
        let own = graph.input("own", tensor.ty())?;
        let port = self.encode(&mut graph, own)?;
        let back = self.decode(&mut graph, port, tensor.dtype())?;
        graph.output("port", port);
        graph.output("back", back);
        let mut results = evaluate(&graph, std::slice::from_ref(tensor))?;
        let allowed = 1e-6 * f64::from(tensor.cast(DType::F32).largest_finite());
        let is_near =
            |(a, b): (Scalar, Scalar)| a == b || (a.to_f64() - b.to_f64()).abs() <= allowed;
        let is_exact = tensor.scalars().zip(results[1].scalars()).all(is_near);
        Ok((results.swap_remove(0), is_exact))
    }

    /// The type in which a port of the type `own` is converted.
    fn arithmetic(&self, own: DType) -> Result<DType> {
        ensure!(own.is_float(), "it is {own}, and only a port of floats can be converted");
        Ok(match own {
            _ if self.dtype.is_float() && !self.is_scaled() && !self.is_shifted() => own,
            DType::F64 => own,
            _ => DType::F32,
        })
    }

    fn apply(&self, graph: &mut Graph, op: BinaryOp, x: Value, numbers: &[f64]) -> Result<Value> {
        let mut shape = vec![1; graph.rank(x)];
        if numbers.len() != 1 {
            shape[self.channel_axis(graph.shape(x), numbers.len())?] = numbers.len();
        }
        let numbers = Tensor::from_scalars(graph.dtype(x), &shape, numbers.iter().copied());
        let numbers = graph.constant(numbers);
        graph.binary(op, x, numbers)
    }

    /// The axis of the model's tensor that has this many channels.
    fn channel_axis(&self, shape: &[usize], channels: usize) -> Result<usize> {
        let has = |axis: &usize| shape.get(*axis) == Some(&channels);
        let last = shape.len().checked_sub(1).filter(|_| !self.channels_last);
        match (Some(1).filter(has), last.filter(has)) {
            (Some(first), Some(last)) if first != last => Err(refusal(
                format!("either of two axes of {shape:?} could be its {channels} channels"),
                "scale it in a declaration's body, which can call the file",
            )),
            (Some(axis), _) | (_, Some(axis)) => Ok(axis),
            _ if shape.len() == 3 && !self.channels_last && has(&0) => Ok(0),
            _ => Err(refusal(
                format!(
                    "{channels} numbers are given, but {shape:?} does not have {channels} channels"
                ),
                "give one number, or one for each channel",
            )),
        }
    }
}

/// As a declaration writes it.
impl fmt::Display for PortFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings = [
            self.is_scaled().then(|| format!("scale = {:?}", self.scale)),
            self.is_shifted().then(|| format!("shift = {:?}", self.shift)),
            self.channels_last.then(|| "channels_last".to_owned()),
        ];
        match Vec::from_iter(settings.into_iter().flatten()).join(", ") {
            none if none.is_empty() => write!(f, "{}", self.dtype),
            settings => write!(f, "{}({settings})", self.dtype),
        }
    }
}
