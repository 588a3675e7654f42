//! What only Hopper's kernels do: which steps they take on anywhere, and their answers on a GPU.

use hardwire_compiler::Precision::{self, BF16, F16};
use hardwire_compiler::import::PortFormats;
use hardwire_compiler::ir::{Grid, NormKind, Op, UnaryOp, WindowAxis};
use hardwire_compiler::{
    AttentionOptions, Config, DType, Graph, Result, Rounding, Tensor, TensorType, Value,
};

use crate::cases::{axis, case, conv, linear, weight};
use crate::cores;
use crate::harness::{Case, has_compiler, on_device};
use crate::support::Random;

pub const SAME: WindowAxis = WindowAxis { size: 3, stride: 1, dilation: 1, before: 1, after: 1 };

fn norm(graph: &mut Graph, kind: NormKind, x: Value) -> Result<Value> {
    let columns = [graph.shape(x)[graph.rank(x) - 1]];
    let (scale, bias) = (weight(graph, &columns), weight(graph, &columns));
    graph.norm(kind, x, -1, Some(scale), Some(bias), 1e-5)
}

/// A product, a norm of rows whose mean is far from zero, and a block that reads the norm twice.
fn normed(precision: Precision, kind: NormKind, [rows, columns]: [usize; 2]) -> Case {
    case(format!("{kind:?} norm of {rows}x{columns}"), precision, &[2, rows / 2, 72], |graph, x| {
        let x = linear(graph, x, columns)?;
        let x = graph.affine(x, 1.0, 1.5)?;
        let y = norm(graph, kind, x)?;
        let hidden = linear(graph, y, 136)?;
        let hidden = graph.unary(UnaryOp::Gelu, hidden)?;
        let change = linear(graph, hidden, columns)?;
        let x = graph.add(change, y)?;
        let y = norm(graph, kind, x)?;
        linear(graph, y, 20)
    })
}

pub fn norms() -> Vec<Case> {
    vec![
        normed(F16, NormKind::Layer, [150, 320]),
        normed(F16, NormKind::Rms, [38, 104]),
        normed(F16, NormKind::Layer, [10, 1184]),
    ]
}

pub fn convolved(graph: &mut Graph, x: Value, filters: usize, axis: WindowAxis) -> Result<Value> {
    let shape = [filters, graph.shape(x)[1], axis.size, axis.size];
    let (weights, bias) = (weight(graph, &shape), weight(graph, &[filters]));
    graph.conv(x, weights, Some(bias), &[axis; 2], 1)
}

/// Residual blocks whose shortcuts have weights.
pub fn shortcuts() -> Vec<Case> {
    let block = |(stride, last): (usize, WindowAxis)| {
        case(format!("shortcut by {stride}"), F16, &[3, 40, 13, 18], |graph, x| {
            let y = convolved(graph, x, 80, WindowAxis { stride, ..SAME })?;
            let y = graph.relu(y)?;
            let y = convolved(graph, y, 104, last)?;
            let shortcut = convolved(graph, x, 104, axis(1, stride, 1, 0, 0))?;
            let sum = graph.add(y, shortcut)?;
            let y = graph.relu(sum)?;
            convolved(graph, y, 8, WindowAxis::new(1))
        })
    };
    [(2, SAME), (1, WindowAxis::new(1))].map(block).into()
}

/// Convolutions whose horizontal taps can share a fetch, under every kind of padding.
fn lines() -> Vec<Case> {
    vec![
        conv(F16, &[3, 72, 7, 7], 40, &[SAME; 2], 1),
        conv(F16, &[2, 16, 9, 30], 72, &[axis(2, 2, 1, 1, 0), axis(3, 1, 2, 1, 4)], 1),
        // So many tiles that workgroups walk over several, with the same weights.
        conv(F16, &[1, 16, 3, 23_000], 8, &[axis(1, 1, 1, 0, 0), SAME], 1),
        conv(F16, &[2, 24, 100], 32, &[axis(5, 1, 1, 4, 0)], 1),
        conv(F16, &[1, 64, 6, 11], 36, &[axis(3, 1, 1, 0, 0), axis(2, 1, 1, 3, 3)], 1),
    ]
}

pub fn stems() -> Vec<Case> {
    vec![
        conv(F16, &[2, 3, 37, 150], 64, &[axis(7, 2, 1, 3, 3); 2], 1),
        conv(F16, &[3, 1, 28, 28], 8, &[SAME; 2], 1),
        conv(F16, &[1, 8, 9, 70], 104, &[axis(2, 3, 2, 0, 1), SAME], 1),
        conv(F16, &[2, 1, 700], 32, &[axis(10, 5, 1, 0, 0)], 1),
    ]
}

/// A stem, a scale for each channel that is `least` or more, a ReLU and a max pool.
fn pooled_stem(
    shape: [usize; 4],
    filters: usize,
    [window, pool]: [WindowAxis; 2],
    least: f64,
) -> Case {
    case(format!("pooled stem of {shape:?}"), F16, &shape, |graph, x| {
        let y = convolved(graph, x, filters, window)?;
        let y = graph.relu(y)?;
        let scales = (0..filters).map(|at| least + at as f64 / 64.0);
        let scales = graph.constant(Tensor::from_scalars(DType::F32, &[filters, 1, 1], scales));
        let y = graph.mul(y, scales)?;
        let y = graph.affine(y, 1.0, -9.0)?;
        let y = graph.max_pool(y, &[pool; 2], Rounding::Floor)?;
        convolved(graph, y, 8, WindowAxis::new(1))
    })
}

fn pooled_stems() -> Vec<Case> {
    vec![
        pooled_stem([2, 3, 37, 150], 64, [axis(7, 2, 1, 3, 3), axis(3, 2, 1, 1, 1)], 0.5),
        pooled_stem([3, 1, 28, 70], 24, [SAME, axis(2, 2, 1, 0, 0)], 0.5),
        pooled_stem([1, 3, 23, 131], 96, [axis(3, 2, 1, 0, 0), axis(3, 2, 1, 0, 1)], 0.5),
        pooled_stem([1, 3, 20, 20], 16, [SAME, axis(3, 2, 1, 1, 1)], -0.1),
    ]
}

#[test]
fn a_stem_takes_the_pool_after_it_if_its_epilogue_keeps_the_order() {
    let steps = |case: &Case| kernels(case, Config::default()).len();
    assert_eq!(Vec::from_iter(pooled_stems().iter().map(steps)), [2, 2, 2, 3]);
}

/// Stems behind a port of bytes, in either layout, whose padding must stay zero despite the shift.
fn pictures() -> Vec<Case> {
    let picture = |format: &str, precision| {
        let mut graph = Graph::new();
        let x = graph.input("x", TensorType::new(DType::F32, [2, 3, 21, 70])).unwrap();
        let y = convolved(&mut graph, x, 16, axis(7, 2, 1, 3, 3)).unwrap();
        graph.output("y", y);
        let mut formats = PortFormats::default();
        formats.set(Some("x"), format.parse().unwrap()).unwrap();
        let graph = formats.apply(&graph).unwrap();
        let ty = graph.ty(graph.inputs()[0].value);
        let pixels = (0..ty.elements()).map(|at| (at * at % 251) as i32);
        let inputs = vec![Tensor::from_scalars(ty.dtype, &ty.shape, pixels)];
        Case { name: format.into(), graph, inputs, precision }
    };
    let normalised = "u8(scale = 1 / 255, mean = [0.5, 0.4, 0.3], std = [0.2, 0.3, 0.4]";
    let formats = [
        &format!("{normalised}, channels_last)"),
        &format!("{normalised})"),
        "f16",
        "f32(shift = 2)",
    ];
    formats.iter().flat_map(|format| [F16, Precision::F32].map(|it| picture(format, it))).collect()
}

fn attentions() -> Vec<Case> {
    let attention = |(images, queries, keys, heads, width, causal)| {
        let name = format!("attention {images}x{heads} of {queries}x{keys}x{width}");
        case(name, F16, &[images, keys, 16], |graph, x| {
            let mut project = |tokens: usize| {
                let y = graph.narrow(x, 1, 0..tokens)?;
                let y = linear(graph, y, heads * width)?;
                graph.reshape(y, &[images, tokens, heads, width])
            };
            let (q, k, v) = (project(queries)?, project(keys)?, project(keys)?);
            graph.attention(q, k, v, AttentionOptions { causal, ..Default::default() })
        })
    };
    let sizes = [
        (2, 197, 197, 2, 64, false),
        (1, 333, 333, 1, 80, true),
        (2, 1, 50, 3, 128, false),
        (1, 70, 70, 2, 32, true),
        (1, 200, 900, 2, 64, false),
        (1, 700, 700, 1, 64, true),
    ];
    sizes.map(attention).into()
}

/// A quantised convolution between two grids, with a quantised residual.
fn quantised(dtype: DType, zero: i32, [channels, filters, groups]: [usize; 3]) -> Case {
    let name = format!("{dtype} with zero {zero} from {channels} to {filters} in {groups}");
    case(name, F16, &[2, 9, 10, channels], |graph, x| {
        let (grid, stored) = (
            |step| Grid { dtype, scale: step, zero },
            if dtype.is_float() { dtype } else { DType::I8 },
        );
        let shape = [filters, 3, 3, channels / groups];
        let weights = graph.constant(Random(3).tensor(&shape, 100.0).cast(stored));
        let codes = graph.push(Op::Quantise(grid(0.01)), &[x])?;
        let op = Op::QuantisedConv { window: vec![SAME; 2], groups, zeros: [zero, 0] };
        let sums = graph.push(op, &[codes, weights])?;
        let mut y = graph.cast(sums, DType::F32)?;
        y = graph.affine(y, 1e-4 / (shape[3] as f64).sqrt(), 0.1)?;
        if channels == filters {
            let residual = graph.push(Op::Dequantise(grid(0.01)), &[codes])?;
            y = graph.add(y, residual)?;
        }
        if dtype.is_float() {
            return Ok(y);
        }
        // Joining keeps the codes in memory, as the next layer would.
        let codes = graph.push(Op::Quantise(grid(0.015)), &[y])?;
        let twice = graph.concat(&[codes, codes], 0)?;
        graph.push(Op::Dequantise(grid(0.015)), &[twice])
    })
}

/// A norm that one quantised product multiplies, and then adds.
fn quantised_norm() -> Case {
    case("quantised norm".into(), F16, &[75, 144], |graph, x| {
        let y = norm(graph, NormKind::Layer, x)?;
        let grid = Grid { dtype: DType::I8, scale: 0.07, zero: 0 };
        let codes = graph.push(Op::Quantise(grid), &[y])?;
        let weights = graph.constant(Random(5).tensor(&[144, 144], 100.0).cast(DType::I8));
        let sums = graph.push(Op::QuantisedMatMul { zeros: [0, 0] }, &[codes, weights])?;
        let change = graph.cast(sums, DType::F32)?;
        let change = graph.affine(change, 1e-4, 0.0)?;
        graph.add(change, y)
    })
}

pub fn codes() -> Vec<Case> {
    let mut cases = vec![
        quantised(DType::I8, 0, [144, 144, 1]),
        quantised_norm(),
        quantised(DType::I8, 0, [3, 64, 1]),
        quantised(DType::I8, -9, [24, 24, 1]),
        quantised(DType::U8, 131, [3, 32, 1]),
        quantised(DType::U8, 120, [12, 40, 1]),
        quantised(DType::I8, 5, [24, 24, 24]),
        quantised(DType::F8E4M3FN, 0, [32, 32, 1]),
        quantised(DType::I8, 5, [32, 32, 4]),
        quantised(DType::U8, 131, [72, 48, 3]),
        quantised(DType::F8E4M3FN, 0, [48, 48, 6]),
    ];
    cases.extend(cores::integers().into_iter().step_by(2));
    cases
}

fn brain_floats() -> Vec<Case> {
    let cases = [norms().swap_remove(0), stems().swap_remove(1), attentions().swap_remove(3)];
    cases.map(|case| Case { precision: BF16, ..case }).into()
}

pub fn kernels(case: &Case, config: Config) -> Vec<String> {
    let compiled = case.compile(&"sm_90".parse().unwrap(), config);
    let steps = compiled.plans[0].steps.iter().map(|step| step.kernel.clone());
    steps.filter(|kernel| kernel != "map").collect()
}

#[test]
fn products_take_on_norms_and_shortcuts_unless_they_are_portable() {
    let portable = Config::default().with("algorithm", "portable");
    for (cases, own, others) in [(norms(), 4, 6), (shortcuts(), 3, 4)] {
        for case in cases {
            assert_eq!(
                kernels(&case, Config::default()),
                vec!["hopper_product"; own],
                "{}",
                case.name
            );
            assert_eq!(kernels(&case, portable.clone()).len(), others, "{}", case.name);
        }
    }
}

#[test]
fn a_stem_converts_its_own_pixels() {
    let folder = tempfile::tempdir().unwrap();
    for (at, case) in pictures().iter().enumerate() {
        for target in ["sm_90", "sm_87"].map(|name| name.parse().unwrap()) {
            let compiled = case.compile(&target, Config::default());
            let first = &compiled.plans[0].steps[0].kernel;
            assert!(["hopper_stem", "mma_patch"].contains(&&**first), "{}: {first}", case.name);
            if at == 0 && has_compiler(&target) {
                compiled.build_objects(folder.path()).unwrap();
            }
        }
    }
}

#[test]
fn a_norm_quantises_its_own_result() {
    let compiled = quantised_norm().compile(&"sm_90".parse().unwrap(), Config::default());
    let steps = compiled.plans[0].steps.iter().map(|step| (&*step.kernel, step.output.dtype));
    let expected = [("map", DType::F32), ("norm", DType::I8), ("hopper_product", DType::F32)];
    assert_eq!(steps.collect::<Vec<_>>(), expected);
}

#[test]
fn a_norm_that_anything_else_reads_keeps_its_kernel() {
    let case = case("norm and softmax".into(), F16, &[8, 64], |graph, x| {
        let x = linear(graph, x, 64)?;
        let y = norm(graph, NormKind::Layer, x)?;
        let (product, shares) = (linear(graph, y, 64)?, graph.softmax(y, 1)?);
        graph.mul(product, shares)
    });
    assert!(kernels(&case, Config::default()).contains(&"norm".to_owned()));
}

#[test]
fn each_kernel_is_chosen_and_compiles() {
    let (target, folder) = ("sm_90".parse().unwrap(), tempfile::tempdir().unwrap());
    let groups = [
        (norms(), "hopper_product"),
        (shortcuts(), "hopper_product"),
        (codes(), "hopper_product"),
        (pooled_stems(), "hopper_stem"),
        (attentions(), "hopper_attention"),
    ];
    let every = std::env::var_os("HARDWIRE_ALL_KERNELS").is_some();
    for (cases, kernel) in groups.iter().filter(|_| has_compiler(&target)) {
        assert!(kernels(&cases[0], Config::default()).contains(&kernel.to_string()), "{kernel}");
        for case in cases.iter().take(if every { usize::MAX } else { 1 }) {
            let built = case.compile(&target, Config::default()).build_objects(folder.path());
            built.unwrap_or_else(|error| panic!("{}: {error}", case.name));
        }
    }
}

on_device!(norms: 5, shortcuts: 6, lines: 8, stems: 2, pictures: 0, pooled_stems: 3, attentions: 6, codes: 4, brain_floats: 2);
