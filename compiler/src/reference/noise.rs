//! Where a compiled model rounds, and by how much. Each figure is above what the kernels do.

use super::blocks;
use super::elements::{Random, largest, mapped, numbers, unit_roundoff};
use crate::ir::{BinaryOp, DType, Graph, Node, Op, PoolKind, ReduceOp, Tensor, UnaryOp, Value};
use crate::{LayerKind, Options, Precision, Target};

/// The greatest error that a trial gives each element of a tensor.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Noise {
    /// As a share of the element.
    pub relative: f64,
    /// The same, but one error for all elements, as an approximation's bias is.
    pub shared: f64,
    pub absolute: f64,
    /// As a share of the tensor's largest magnitude.
    pub of_largest: f64,
    /// Whether whole numbers are exact, as they are in masks, counts and coordinates.
    pub spares_wholes: bool,
    /// Whether the elements are stored as `f16`, and may overflow.
    pub overflows: bool,
    /// If rows are rounded to 8 bits in blocks, the size of a kernel's, and the greatest allowed.
    pub in_blocks: Option<[usize; 2]>,
}

impl Noise {
    /// That of Winograd's method, whose errors follow the largest number nearby.
    pub const OF_TILES: f64 = 3e-6;

    fn relative(relative: f64) -> Self {
        Self { relative, ..Self::default() }
    }

    /// With a rounding to `half` as well.
    fn and_rounded(self, half: DType) -> Self {
        let subnormal = if half == DType::F16 { 1.0 / f64::from(1 << 25) } else { 0.0 };
        let relative = self.relative + unit_roundoff(half);
        Self { relative, absolute: self.absolute + subnormal, ..self }
    }

    pub fn is_silent(&self) -> bool {
        self.relative + self.shared + self.absolute + self.of_largest == 0.0
            && self.in_blocks.is_none()
    }

    /// No element changes its sign, since a root or a logarithm may follow.
    pub fn add_to(&self, x: &Tensor, random: &mut Random) -> Tensor {
        if self.is_silent() {
            return x.clone();
        }
        let rounded = self.in_blocks.map(|sizes| blocks::with_errors(x, sizes, random));
        let x = rounded.as_ref().unwrap_or(x);
        let scale = if self.of_largest > 0.0 { largest(&numbers(x)) } else { 0.0 };
        let (absolute, factor) =
            (self.absolute + self.of_largest * scale, 1.0 + self.shared * random.signed());
        let wholes = if self.spares_wholes { 1.0 / 64.0 / self.relative } else { 0.0 };
        let most = if self.overflows { half::f16::MAX.to_f64() } else { f64::INFINITY };
        // Masks are often the lowest number of their type, and must not become infinite.
        let highest = if x.dtype() == DType::F16 { 6e4 } else { 3e38 };
        let noisy = |value: f64| match value.abs() {
            size if size > most => value * f64::INFINITY,
            size if size == 0.0 || size > highest => value,
            size if size < wholes && size == size as i64 as f64 => value,
            size => {
                let error = (self.relative * size + absolute) * random.signed();
                (size * factor + error).copysign(value)
            }
        };
        mapped(x, noisy)
    }
}

/// How the nodes of one graph round.
pub(super) struct Sources<'a> {
    graph: &'a Graph,
    options: &'a Options,
    /// The type that products take their `f32` factors in.
    half: Option<DType>,
    /// The values that a GPU or a matrix unit may keep in that type.
    narrowed: Vec<bool>,
}

impl<'a> Sources<'a> {
    pub fn of(graph: &'a Graph, options: &'a Options) -> Self {
        let on_gpu = matches!(options.target, Target::Gpu(_));
        let half = match options.precision {
            Precision::F16 => Some(DType::F16),
            Precision::BF16 => Some(DType::BF16),
            Precision::I8 | Precision::Fp8 if on_gpu => Some(DType::F16),
            _ => None,
        };
        let mut sources = Self { graph, options, half, narrowed: Vec::new() };
        let has_tiles = matches!(options.target, Target::Cpu(isa) if isa.tiles.is_some_and(|set| Some(set.half) == half));
        if on_gpu && half.is_some() || has_tiles {
            sources.narrowed = sources.beside_products();
        }
        sources
    }

    /// The noise on what enters or leaves a branch or a loop. Its copies may share a buffer with
    /// any product's factor or result.
    pub fn at_border(&self, dtype: DType) -> Noise {
        let half = self.half.filter(|_| dtype == DType::F32 && !self.narrowed.is_empty());
        let exact = Noise { spares_wholes: true, ..Noise::default() };
        half.map_or(exact, |half| exact.and_rounded(half))
    }

    /// How many leading operands of the node are rounded to 16 bits or to TF32.
    fn factors(&self, node: &Node) -> usize {
        let (kind, count) = match node.op {
            Op::MatMul => (LayerKind::MatMul, 2),
            Op::Conv { .. } => (LayerKind::Conv, 2),
            Op::Attention(_) => (LayerKind::Attention, 3),
            _ => return 0,
        };
        if self.lowers(kind, node) { count } else { 0 }
    }

    fn lowers(&self, kind: LayerKind, node: &Node) -> bool {
        (self.half.is_some() || self.options.rounds_to_tf32())
            && node.ty.dtype == DType::F32
            && self.options.lowers(kind, &node.config)
    }

    /// What products multiply, and whatever their epilogues could end with.
    fn beside_products(&self) -> Vec<bool> {
        let (graph, uses) = (self.graph, self.graph.use_counts());
        let (mut follows, mut narrowed) = (vec![false; uses.len()], vec![false; uses.len()]);
        for value in graph.values().filter(|value| uses[value.index()] > 0) {
            let node = graph.node(value);
            let is_computed =
                |x: &&Value| !matches!(graph.node(**x).op, Op::Constant(_) | Op::Dequantise(_));
            let fuses = self.options.optimise
                && node.op.is_elementwise()
                && node.inputs.iter().filter(is_computed).count() == 1;
            for (at, &input) in node.inputs.iter().enumerate() {
                let is_stored =
                    !fuses || uses[input.index()] > 1 || graph.shape(input) != node.ty.shape;
                narrowed[input.index()] |= is_stored && follows[input.index()];
                narrowed[source(graph, input).index()] |= at < self.factors(node);
            }
            let passes_on = node.op.is_view() || matches!(node.op, Op::Concat(_));
            let continues = (passes_on || node.op.is_elementwise())
                && !matches!(node.op, Op::Quantise(_))
                && node.inputs.iter().any(|input| follows[input.index()]);
            let on_codes = matches!(node.op, Op::QuantisedMatMul { .. } | Op::QuantisedConv { .. });
            follows[value.index()] = continues || on_codes || self.factors(node) > 0;
            // An epilogue may be left for a step of its own.
            let has_sums =
                node.inputs.iter().any(|&x| follows[x.index()] && graph.dtype(x) == DType::I32);
            narrowed[value.index()] |= on_codes || has_sums || self.factors(node) > 0;
        }
        graph.roots().for_each(|root| narrowed[root.index()] |= follows[root.index()]);
        graph.values().for_each(|x| narrowed[x.index()] &= !graph.node(x).op.is_view());
        narrowed
    }

    /// The noise on each operand of a node and on its result, each element of which has `terms`.
    pub fn at(&self, value: Value, terms: usize) -> (Vec<Noise>, Noise) {
        let (graph, node) = (self.graph, self.graph.node(value));
        let mut operands = vec![Noise::default(); node.inputs.len()];
        let (dtype, mut result) = (node.ty.dtype, Noise::default());
        if let Some(noise) = self.of_sums(node, terms) {
            (operands[0], result) = noise;
            operands[0].in_blocks = blocks::sizes(graph, node);
        } else if let Op::Quantise(grid) = node.op {
            // A kernel may fold the step into the scales before it.
            let steps = match graph.node(source(graph, node.inputs[0])).op {
                _ if dtype.is_float() => 0.0,
                // Other engines take a quantised softmax from tables of integers.
                Op::Softmax { .. } => 1.0,
                _ => 1.0 / 16384.0,
            };
            let absolute = steps * f64::from(grid.scale);
            operands[0] = Noise { absolute, ..Noise::relative(4.0 * unit_roundoff(DType::F32)) };
        } else if dtype.is_float() {
            result = self.of_function(node);
        }
        let Some(half) = self.half else {
            // TF32 has the digits of `f16` and the range of `f32`.
            let factors = &mut operands[..self.factors(node)];
            factors.iter_mut().for_each(|noise| noise.relative += unit_roundoff(DType::F16));
            return (operands, result);
        };
        let factors = &node.inputs[..self.factors(node)];
        // The compiler keeps a layer in `f32` if its weights would overflow.
        let fits = |x: &Value| graph.constant_of(*x).is_none_or(|it| it.largest_finite() < 65504.0);
        let overflows = half == DType::F16 && !self.narrowed.is_empty() && factors.iter().all(fits);
        for noise in &mut operands[..factors.len()] {
            *noise = Noise { overflows, ..noise.and_rounded(half) };
        }
        let looks_up = matches!(node.op, Op::Gather { .. })
            && graph.constant_of(node.inputs[0]).is_some()
            && self.lowers(LayerKind::Embedding, node);
        if looks_up || dtype == DType::F32 && self.narrowed.get(value.index()) == Some(&true) {
            let overflows = overflows && !factors.is_empty();
            result =
                Noise { overflows, spares_wholes: factors.is_empty(), ..result.and_rounded(half) };
        }
        (operands, result)
    }

    /// The noise on the first operand, which shows where terms cancel, and on the result.
    fn of_sums(&self, node: &Node, terms: usize) -> Option<(Noise, Noise)> {
        let dtype = node.ty.dtype;
        let wide = if dtype == DType::F64 { dtype } else { DType::F32 };
        let sums = 2.0 * unit_roundoff(wide) * (2.0 + (terms as f64).sqrt());
        let operand = Noise::relative(sums + unit_roundoff(dtype));
        let mut result = Noise::relative(sums + 2.0 * unit_roundoff(dtype));
        match node.op {
            Op::QuantisedMatMul { .. } | Op::QuantisedConv { .. } if dtype.is_float() => {
                // Matrix cores keep about 14 bits of a sum of 8-bit floats, and cut off the rest.
                let cut = if matches!(self.options.target, Target::Gpu(_)) { 1e-4 } else { 0.0 };
                (result.shared, result.of_largest) =
                    (cut * terms as f64 / 32.0, Noise::OF_TILES + 2.0 * cut);
                return Some((Noise::default(), result));
            }
            _ if !dtype.is_float() => return None,
            Op::Conv { .. } if dtype != DType::F64 => result.of_largest = Noise::OF_TILES,
            Op::Softmax { log: true } => result.absolute = sums + self.approximation(wide),
            Op::Softmax { .. } | Op::Attention(_) => result.relative += self.approximation(wide),
            Op::MatMul | Op::Conv { .. } | Op::Norm { .. } | Op::Scan(_) => {}
            Op::Reduce { op: ReduceOp::Sum | ReduceOp::Mean | ReduceOp::Product, .. } => {}
            Op::Pool { kind: PoolKind::Sum, .. } => {}
            Op::Scatter(Some(_)) => {}
            _ => return None,
        }
        Some((operand, result))
    }

    /// The error of an exponential, and of the functions that are made of it.
    fn approximation(&self, dtype: DType) -> f64 {
        if self.options.fast_math { 3e-4 } else { 32.0 * unit_roundoff(dtype) }
    }

    fn of_function(&self, node: &Node) -> Noise {
        use BinaryOp::{Add, Div, Mul, Pow, Sub};
        use UnaryOp::*;
        let dtype = node.ty.dtype;
        let wide = if dtype == DType::F64 { dtype } else { DType::F32 };
        let rounding = 2.0 * unit_roundoff(dtype);
        let (error, has_floor) = match node.op {
            Op::Unary(Neg | Abs | Sign | Floor | Ceil | Round) => return Noise::default(),
            Op::Binary(Add | Sub | Mul | Div) | Op::Dequantise(_) | Op::Unary(Sqrt) => (0.0, false),
            Op::Unary(Exp | Sigmoid) => (self.approximation(wide), false),
            Op::Unary(Tanh) => {
                (self.approximation(wide), matches!(self.options.target, Target::Gpu(_)))
            }
            Op::Unary(Gelu | GeluTanh) => (self.approximation(wide), true),
            Op::Unary(op) => (32.0 * unit_roundoff(wide), matches!(op, Erf | Sin | Cos)),
            Op::Binary(Pow) => (32.0 * unit_roundoff(wide), false),
            _ => return Noise::default(),
        };
        let absolute = if has_floor { error / 2.0 } else { 0.0 };
        let relative = rounding + error / 2.0;
        Noise { relative, shared: error / 2.0, absolute, spares_wholes: true, ..Noise::default() }
    }
}

/// The value that `x` is only a view of.
pub(super) fn source(graph: &Graph, mut x: Value) -> Value {
    while graph.node(x).op.is_view() {
        x = graph.node(x).inputs[0];
    }
    x
}
