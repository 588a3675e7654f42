//! Random networks, with odd sizes, groups, dilations, broadcasts and shared values.

use hardwire_compiler::ir::{BinaryOp, Combine, NormKind, ReduceOp, UnaryOp, WindowAxis};
use hardwire_compiler::{
    AttentionOptions, BatchNorm, DType, Graph, PadMode, Result, Rounding, Tensor, Value,
};

use crate::support::{Random, input};

const MOST_ELEMENTS: usize = 1500;

pub struct Generator {
    graph: Graph,
    random: Random,
    values: Vec<Value>,
}

type Layer = fn(&mut Generator, Value) -> Result<Value>;

impl Generator {
    pub fn graph(seed: u64) -> Graph {
        const LAYERS: &[Layer] = &[
            Generator::activation,
            Generator::arithmetic,
            Generator::arithmetic,
            Generator::residual,
            Generator::view,
            Generator::view,
            Generator::join,
            Generator::lookup,
            Generator::reduction,
            Generator::normalisation,
            Generator::product,
            Generator::conv,
            Generator::conv,
            Generator::pool,
            Generator::attention,
        ];
        let mut this = Self { graph: Graph::new(), random: Random(seed), values: Vec::new() };
        for name in &["a", "b"][..this.random.between(1, 2)] {
            let mut shape: Vec<usize> =
                (0..this.random.between(2, 4)).map(|_| this.random.between(1, 7)).collect();
            shape[0] = shape[0].min(2);
            this.values.push(input(&mut this.graph, name, &shape));
        }
        let wanted = this.values.len() + this.random.between(2, 14);
        while this.values.len() < wanted {
            let latest = this.values[this.values.len() - 1];
            let x = if this.random.chance(4) { this.random.pick(&this.values) } else { latest };
            // A layer that does not suit this shape is refused, and another is drawn.
            let y = this.random.pick(LAYERS)(&mut this, x);
            let usable = |&y: &Value| {
                this.graph.rank(y) > 0 && (1..MOST_ELEMENTS).contains(&this.graph.ty(y).elements())
            };
            this.values.extend(y.ok().filter(usable));
        }
        this.graph.output("last", this.values[wanted - 1]);
        while this.random.chance(3) {
            this.graph.output("other", this.random.pick(&this.values));
        }
        this.graph
    }

    fn weight(&mut self, shape: &[usize], depth: usize) -> Value {
        let tensor = self.random.tensor(shape, 1.5 / (depth as f64).sqrt());
        self.graph.constant(tensor)
    }

    fn axis(&mut self, x: Value) -> (isize, usize) {
        let axis = self.random.below(self.graph.rank(x));
        (axis as isize, self.graph.shape(x)[axis])
    }

    fn activation(&mut self, x: Value) -> Result<Value> {
        use UnaryOp::*;
        match self.random.below(6) {
            0 => self.graph.relu(x),
            1 => self.graph.silu(x),
            2 => self.graph.hard_swish(x),
            3 => self.graph.elu(x, 0.7),
            4 => self.graph.clamp(x, -0.5, 0.75),
            _ => self
                .graph
                .unary(self.random.pick(&[Neg, Abs, Tanh, Erf, Sigmoid, Gelu, GeluTanh, Sin]), x),
        }
    }

    fn combine(&mut self, a: Value, b: Value) -> Result<Value> {
        use BinaryOp::*;
        let (a, b) = if self.random.chance(3) { (b, a) } else { (a, b) };
        let op = self.random.pick(&[Add, Add, Mul, Mul, Sub, Min, Max]);
        // Products of computed values would otherwise grow without bound.
        let squash = op == Mul && self.graph.constant_of(a).or(self.graph.constant_of(b)).is_none();
        let b = if squash { self.graph.unary(UnaryOp::Tanh, b)? } else { b };
        self.graph.binary(op, a, b)
    }

    fn arithmetic(&mut self, x: Value) -> Result<Value> {
        let sizes = self.graph.shape(x).to_vec();
        let shape: Vec<usize> =
            sizes.iter().map(|&size| if self.random.chance(3) { size } else { 1 }).collect();
        let skipped = self.random.below(2);
        let constant = self.weight(&shape[skipped..], 1);
        self.combine(x, constant)
    }

    fn residual(&mut self, x: Value) -> Result<Value> {
        let other = self.random.pick(&self.values);
        let other = if self.random.chance(2) {
            let shape = self.graph.shape(x).to_vec();
            self.graph.reshape(other, &shape)?
        } else {
            other
        };
        self.combine(x, other)
    }

    fn view(&mut self, x: Value) -> Result<Value> {
        let ((axis, size), (other, _)) = (self.axis(x), self.axis(x));
        match self.random.below(7) {
            0 => self.graph.swap_axes(x, axis, other),
            1 => self.graph.move_axis(x, axis, other),
            2 => self.graph.flatten(x, axis),
            3 => self.graph.flip(x, axis),
            4 => self.graph.tile(x, axis, 2),
            5 => {
                let (start, step) = (self.random.below(size), self.random.between(1, 2));
                self.graph.slice(x, axis, start, (size - start).div_ceil(step), step as isize)
            }
            _ => {
                let mut shape = self.graph.shape(x).to_vec();
                let factor = self.random.between(1, 3);
                shape.splice(axis as usize..=axis as usize, [factor, size / factor]);
                self.graph.reshape(x, &shape)
            }
        }
    }

    fn join(&mut self, x: Value) -> Result<Value> {
        let (axis, _) = self.axis(x);
        let (before, after) = (self.random.below(3), self.random.below(3));
        match self.random.below(4) {
            0 => {
                let value = self.graph.scalar(DType::F32, self.random.pick(&[0.0, 0.0, 0.5]));
                self.graph.pad_constant(x, axis, before, after, value)
            }
            1 => self.graph.pad(
                x,
                axis,
                before,
                after,
                self.random.pick(&[PadMode::Edge, PadMode::Reflect]),
            ),
            2 => self.graph.concat(&[x, self.random.pick(&self.values)], axis),
            _ => {
                let y = self.activation(x)?;
                self.graph.concat(&[y, x], axis)
            }
        }
    }

    fn lookup(&mut self, x: Value) -> Result<Value> {
        let (axis, size) = self.axis(x);
        let elementwise = self.random.chance(2);
        let shape = if elementwise {
            self.graph.shape(x).to_vec()
        } else {
            vec![self.random.between(1, 3); self.random.below(3)]
        };
        let indices =
            (0..shape.iter().product()).map(|_| self.random.below(2 * size) as i64 - size as i64);
        let indices = self.graph.constant(Tensor::from_scalars(DType::I64, &shape, indices));
        match (elementwise, self.random.chance(2)) {
            (false, _) => self.graph.gather(x, indices, axis),
            (true, false) => self.graph.gather_elements(x, indices, axis),
            (true, true) => {
                let updates = self.activation(x)?;
                let combine = self.random.pick(&[None, Some(Combine::Add), Some(Combine::Max)]);
                self.graph.scatter_elements(x, indices, updates, axis, combine)
            }
        }
    }

    fn reduction(&mut self, x: Value) -> Result<Value> {
        let axes: Vec<isize> = (0..self.random.between(1, 2)).map(|_| self.axis(x).0).collect();
        match self.random.below(6) {
            0 => self.graph.scan(Combine::Add, x, axes[0]),
            1 => Ok(self
                .graph
                .top_k(x, axes[0], self.random.between(1, 3), self.random.chance(2))?
                .0),
            _ => {
                let op = self.random.pick(&[
                    ReduceOp::Mean,
                    ReduceOp::Sum,
                    ReduceOp::Max,
                    ReduceOp::Min,
                ]);
                let y = self.graph.reduce(op, x, &axes, !self.random.chance(3))?;
                if self.random.chance(2) { self.combine(x, y) } else { Ok(y) }
            }
        }
    }

    fn normalisation(&mut self, x: Value) -> Result<Value> {
        // A large epsilon keeps a nearly constant row from magnifying rounding errors.
        const EPSILON: f32 = 0.1;
        let (axis, _) = self.axis(x);
        let channels = self.graph.shape(x)[self.graph.axis(x, 1)?];
        let [mean, scale, bias] = [(); 3].map(|()| self.weight(&[channels], 1));
        match self.random.below(5) {
            0 => self.graph.softmax(x, axis),
            1 => self.graph.log_softmax(x, axis),
            2 => self.graph.group_norm(
                x,
                self.random.between(1, 3),
                Some(scale),
                Some(bias),
                EPSILON,
            ),
            3 => {
                let variance = self.graph.mul(scale, scale)?;
                self.graph
                    .batch_norm(x, BatchNorm { mean, variance, scale, bias, epsilon: EPSILON })
            }
            _ => {
                let shape = self.graph.shape(x)[axis as usize..].to_vec();
                let [scale, bias] =
                    [(); 2].map(|()| self.random.chance(2).then(|| self.weight(&shape, 1)));
                self.graph.norm(
                    self.random.pick(&[NormKind::Layer, NormKind::Rms]),
                    x,
                    axis,
                    scale,
                    bias,
                    EPSILON,
                )
            }
        }
    }

    fn linear(&mut self, x: Value, outputs: usize) -> Result<Value> {
        let depth = self.graph.shape(x)[self.graph.rank(x) - 1];
        let weight = self.weight(&[outputs, depth], depth);
        let bias = (!self.random.chance(3)).then(|| self.weight(&[outputs], 1));
        self.graph.linear(x, weight, bias)
    }

    fn product(&mut self, x: Value) -> Result<Value> {
        let outputs = self.random.between(1, 37);
        match self.random.below(4) {
            0 => {
                let other = self.graph.swap_axes(self.random.pick(&self.values), -1, -2)?;
                let other = self.graph.unary(UnaryOp::Tanh, other)?;
                self.graph.matmul(x, other)
            }
            1 => {
                let depth = self.graph.shape(x)[self.graph.axis(x, -2)?];
                let weight = self.weight(&[outputs, depth], depth);
                self.graph.matmul(weight, x)
            }
            _ => self.linear(x, outputs),
        }
    }

    fn window(&mut self, x: Value) -> Result<Vec<WindowAxis>> {
        let dimensions = self.graph.axis(x, 2).map(|_| self.graph.rank(x) - 2)?;
        let axis = |_| {
            let size = self.random.between(1, 3);
            let (stride, dilation) = (self.random.between(1, 2), self.random.pick(&[1, 1, 2]));
            WindowAxis {
                size,
                stride,
                dilation,
                before: self.random.below(size),
                after: self.random.below(size),
            }
        };
        Ok((0..dimensions).map(axis).collect())
    }

    fn conv(&mut self, x: Value) -> Result<Value> {
        let window = self.window(x)?;
        let channels = self.graph.shape(x)[1];
        let divisors: Vec<usize> =
            (1..=channels).filter(|groups| channels.is_multiple_of(*groups)).collect();
        let groups = self.random.pick(&divisors);
        let each = self.random.pick(&[1, 1, 2, 3, 8, 17]);
        let taps: Vec<usize> = window.iter().map(|axis| axis.size).collect();
        let depth = taps.iter().product::<usize>() * channels / groups;
        let bias = self.random.chance(2).then(|| self.weight(&[groups * each], 1));
        if self.random.chance(5) {
            let weight = self.weight(&[&[channels, each], &taps[..]].concat(), depth);
            let extra: Vec<usize> =
                window.iter().map(|axis| self.random.below(axis.stride)).collect();
            return self.graph.conv_transpose(x, weight, bias, &window, &extra, groups);
        }
        let weight = self.weight(&[&[groups * each, channels / groups], &taps[..]].concat(), depth);
        self.graph.conv(x, weight, bias, &window, groups)
    }

    fn pool(&mut self, x: Value) -> Result<Value> {
        // With dilation, a window could miss the input altogether.
        let window: Vec<WindowAxis> =
            self.window(x)?.iter().map(|axis| WindowAxis { dilation: 1, ..*axis }).collect();
        let rounding = self.random.pick(&[Rounding::Floor, Rounding::Ceil]);
        match self.random.chance(2) {
            true => self.graph.max_pool(x, &window, rounding),
            false => self.graph.average_pool(x, &window, rounding, self.random.chance(2)),
        }
    }

    fn attention(&mut self, x: Value) -> Result<Value> {
        let positions = self.graph.shape(x)[self.graph.axis(x, -2)?];
        let (heads, width) = (self.random.between(1, 3), self.random.between(1, 9));
        let mut project = || {
            let y = self.linear(x, heads * width)?;
            self.graph.reshape_inferring(y, &[-1, positions as i64, heads as i64, width as i64])
        };
        let (q, k, v) = (project()?, project()?, project()?);
        let mask = self.random.chance(2).then(|| self.weight(&[positions], 1));
        if self.random.chance(2) {
            let options =
                AttentionOptions { mask, causal: self.random.chance(2), ..Default::default() };
            return self.graph.attention(q, k, v, options);
        }
        let graph = &mut self.graph;
        let (q, k, v) =
            (graph.swap_axes(q, 1, 2)?, graph.move_axis(k, 1, 3)?, graph.swap_axes(v, 1, 2)?);
        let scores = graph.matmul(q, k)?;
        let scores = mask.map_or(Ok(scores), |mask| graph.add(mask, scores))?;
        let scores = graph.binary_scalar(BinaryOp::Div, scores, 3.0)?;
        let shares = graph.softmax(scores, -1)?;
        graph.matmul(shares, v)
    }
}
