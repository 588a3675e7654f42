//! One benchmark for each family of CPU kernels, on each instruction set that this processor has.
//!
//! `cargo bench --bench kernels -- winograd/avx2` runs some of them.

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use hardwire_compiler::ir::{
    Combine, NormKind, Op, PoolKind, ReduceOp, Scoring, UnaryOp, WindowAxis,
};
use hardwire_compiler::{
    Config, DType, Graph, Instance, Isa, Options, Target, Tensor, Value, compile,
};

/// A graph that compiles to one step.
#[derive(Default)]
struct Layer {
    graph: Graph,
    inputs: Vec<Tensor>,
    config: Config,
}

/// Numbers between `-size` and `size` that follow no short pattern.
fn numbers(shape: &[usize], size: f64) -> Tensor {
    let number = |at: usize| size * ((at * at % 1009) as f64 / 504.5 - 1.0);
    Tensor::from_scalars(DType::F32, shape, (0..shape.iter().product()).map(number))
}

fn window(size: usize, stride: usize) -> Vec<WindowAxis> {
    vec![WindowAxis { size, stride, dilation: 1, before: size / 2, after: size / 2 }; 2]
}

impl Layer {
    fn given(&mut self, tensor: Tensor) -> Value {
        let value = self.graph.input(format!("x{}", self.inputs.len()), tensor.ty()).unwrap();
        self.inputs.push(tensor);
        value
    }

    fn input(&mut self, shape: &[usize]) -> Value {
        self.given(numbers(shape, 1.0))
    }

    fn weights(&mut self, shape: &[usize]) -> Value {
        self.graph.constant(numbers(shape, 0.1))
    }

    fn apply(&mut self, op: Op, operands: &[Value]) -> Value {
        self.graph.push(op, operands).unwrap()
    }

    fn on(&mut self, op: Op, shape: &[usize]) -> Value {
        let x = self.input(shape);
        self.apply(op, &[x])
    }

    /// `size` is that of the left side's numbers.
    fn matmul(&mut self, [rows, depth, columns]: [usize; 3], size: f64) -> Value {
        let operands = [self.given(numbers(&[rows, depth], size)), self.weights(&[depth, columns])];
        self.apply(Op::MatMul, &operands)
    }

    fn conv(
        &mut self,
        x: Value,
        [size, stride]: [usize; 2],
        outputs: usize,
        groups: usize,
    ) -> Value {
        let weights = self.weights(&[outputs, size, size, self.graph.shape(x)[3] / groups]);
        self.apply(Op::Conv { window: window(size, stride), groups }, &[x, weights])
    }

    fn conv_by(&mut self, algorithm: &str) -> Value {
        self.config = Config::default().with("algorithm", algorithm);
        let x = self.input(&[1, 28, 28, 128]);
        self.conv(x, [3, 1], 128, 1)
    }

    fn depthwise(&mut self, size_and_stride: [usize; 2]) -> Value {
        let x = self.input(&[1, 28, 28, 192]);
        self.conv(x, size_and_stride, 192, 192)
    }
}

/// The kernel, the case, and what builds it.
type Case = (&'static str, &'static str, fn(&mut Layer) -> Value);

const CASES: &[Case] = &[
    ("product", "128x768x768", |l| l.matmul([128, 768, 768], 1.0)),
    ("product", "128x768x768 of denormals", |l| l.matmul([128, 768, 768], 1e-39)),
    ("product", "3x3 from a band", |l| l.conv_by("direct")),
    ("product", "3x3 gathered", |l| l.conv_by("gathered")),
    ("product", "7x7 stem", |l| {
        let x = l.on(Op::Transpose(vec![0, 2, 3, 1]), &[1, 3, 224, 224]);
        l.conv(x, [7, 2], 64, 1)
    }),
    ("matrix_vector", "256x512", |l| l.matmul([1, 256, 512], 1.0)),
    ("winograd", "2x2 tiles", |l| l.conv_by("winograd2")),
    ("winograd", "4x4 tiles", |l| l.conv_by("winograd4")),
    ("winograd_line", "5 taps on 4096x64", |l| {
        let operands = [l.input(&[1, 4096, 64]), l.weights(&[64, 5, 64])];
        l.apply(Op::Conv { window: window(5, 1)[..1].to_vec(), groups: 1 }, &operands)
    }),
    ("depthwise", "3x3", |l| l.depthwise([3, 1])),
    ("depthwise", "5x5 by 2", |l| l.depthwise([5, 2])),
    ("depthwise", "9x9", |l| l.depthwise([9, 1])),
    ("pool", "3x3 by 2", |l| {
        l.on(Op::Pool { kind: PoolKind::Max, window: window(3, 2) }, &[1, 56, 56, 64])
    }),
    ("chain", "inverted residual", |l| {
        l.config = Config::default().with("strip", 4);
        let x = l.input(&[1, 56, 56, 24]);
        let x = l.conv(x, [1, 1], 144, 1);
        let x = l.conv(x, [3, 1], 144, 144);
        l.conv(x, [1, 1], 24, 1)
    }),
    ("attention", "12 heads of 128x64", |l| {
        let operands = [(); 3].map(|()| l.input(&[1, 128, 12, 64]));
        l.apply(Op::Attention(Scoring::new(0.125)), &operands)
    }),
    ("softmax", "128x512", |l| l.on(Op::Softmax { log: false }, &[128, 512])),
    ("norm", "128x768", |l| {
        let operands = [l.input(&[128, 768]), l.weights(&[768]), l.weights(&[768])];
        l.apply(Op::Norm { kind: NormKind::Layer, epsilon: 1e-5 }, &operands)
    }),
    ("reduce", "196x512", |l| l.on(Op::Reduce { op: ReduceOp::Mean, axes: vec![0] }, &[196, 512])),
    ("affine", "gelu", |l| l.on(Op::Unary(UnaryOp::Gelu), &[128, 512])),
    ("map", "mish", |l| {
        let x = l.input(&[128, 512]);
        l.graph.mish(x).unwrap()
    }),
    ("transpose", "256x196", |l| l.on(Op::Transpose(vec![1, 0]), &[256, 196])),
    ("copy", "196 rows of 4x64", |l| l.on(Op::Transpose(vec![1, 0, 2]), &[196, 4, 64])),
    ("gather", "128 rows of 768", |l| {
        let indices =
            Tensor::from_scalars(DType::I64, &[128], (0..128usize).map(|at| at * 37 % 1000));
        let operands = [l.weights(&[1000, 768]), l.given(indices)];
        l.apply(Op::Gather { axis: 0 }, &operands)
    }),
    ("scan", "16x1000", |l| l.on(Op::Scan(Combine::Add), &[16, 1000])),
    ("sort", "5 of 1000", |l| l.on(Op::Sort { descending: true, keep: 5 }, &[1, 1000])),
];

fn kernels(criterion: &mut Criterion) {
    for &(kernel, case, build) in CASES {
        let mut layer = Layer::default();
        let output = build(&mut layer);
        layer.graph.output("y", output);
        let mut group = criterion.benchmark_group(kernel);
        for isa in
            [Isa::named("portable"), Isa::named("neon"), Isa::named("avx2"), Isa::named("avx512")]
                .into_iter()
                .filter(|isa| isa.is_present())
        {
            let mut options = Options::default();
            (options.target, options.config) = (Target::Cpu(isa), layer.config.clone());
            let compiled = compile(&layer.graph, &options).unwrap();
            let steps = &compiled.plans[0].steps;
            assert!(steps.len() == 1 && steps[0].kernel.contains(kernel), "{case} is {steps:?}");
            let mut instance = Instance::new(&compiled).unwrap();
            instance.set_inputs(&layer.inputs).unwrap();
            group.throughput(match steps[0].macs {
                0 => Throughput::Bytes(steps[0].bytes),
                macs => Throughput::Elements(2 * macs),
            });
            // A profile leaves out the copy of the inputs.
            group.bench_function(BenchmarkId::new(isa.name, case), |bencher| {
                bencher
                    .iter_custom(|runs| (0..runs).map(|_| instance.profile(1).unwrap()[0]).sum());
            });
        }
        group.finish();
    }
}

criterion_group!(benches, kernels);
criterion_main!(benches);
