//! Products of few rows, and packed weights: their steps and bytes anywhere, and their answers on a GPU.

use hardwire_compiler::Precision::{self, BF16, F16, F32};
use hardwire_compiler::ir::{NormKind, UnaryOp};
use hardwire_compiler::{Config, DType, Graph, Result, Tensor, TensorType, Value, compile_all};

use crate::cases::{case, linear, weight};
use crate::harness::{Case, check_on_device, options};
use crate::support::Random;

/// The type of the codes, the length of a block, the type of its scale, and that of any zero.
type Format = (DType, usize, DType, Option<DType>);

const FORMATS: [Format; 5] = [
    (DType::I4, 32, DType::F16, None),
    (DType::U4, 16, DType::F32, Some(DType::U4)),
    (DType::U4, 128, DType::F32, Some(DType::F32)),
    (DType::I8, 32, DType::F16, None),
    (DType::U8, 48, DType::F16, Some(DType::U8)),
];

/// Weights `[columns, depth]` that keep a layer's outputs near 1.
fn matrix(graph: &mut Graph, [columns, depth]: [usize; 2], format: Option<Format>) -> Value {
    let Some((dtype, block, scales, zeros)) = format else {
        return weight(graph, &[columns, depth]);
    };
    let (mut random, codes) = (Random(graph.values().len() as u64), 1 << dtype.bits());
    let (blocks, step) =
        ([columns, depth.div_ceil(block)], 3.0 / codes as f64 / (depth as f64).sqrt());
    let scales = random.tensor(&blocks, step).cast(scales);
    let mut draw = |dtype, shape: [usize; 2]| {
        Tensor::from_scalars(dtype, &shape, (0..shape[0] * shape[1]).map(|_| random.below(codes)))
    };
    let (codes, zeros) = (draw(dtype, [columns, depth]), zeros.map(|dtype| draw(dtype, blocks)));
    graph.constant(Tensor::from_blocks(&codes, &scales, zeros.as_ref(), block).unwrap())
}

fn project(graph: &mut Graph, x: Value, columns: usize, format: Option<Format>) -> Result<Value> {
    let weights = matrix(graph, [columns, graph.shape(x)[1]], format);
    graph.linear(x, weights, None)
}

/// A norm, a gated layer whose two matrices are `joined` or not, and a residual.
fn gated(
    precision: Precision,
    [rows, width]: [usize; 2],
    joined: bool,
    format: Option<Format>,
) -> Case {
    let name = format!("gated {rows}x{width} in {format:?}");
    case(name, precision, &[rows, width], |graph, x| {
        let (scale, bias) = (weight(graph, &[width]), joined.then(|| weight(graph, &[width])));
        let kind = if joined { NormKind::Layer } else { NormKind::Rms };
        let y = graph.norm(kind, x, -1, Some(scale), bias, 1e-5)?;
        let (gate, up) = if joined {
            let both = project(graph, y, 192, format)?;
            (graph.narrow(both, 1, 0..96)?, graph.narrow(both, 1, 96..192)?)
        } else {
            (project(graph, y, 88, format)?, project(graph, y, 88, format)?)
        };
        let gate = graph.unary(UnaryOp::Gelu, gate)?;
        let hidden = graph.mul(gate, up)?;
        let change = project(graph, hidden, width, format)?;
        graph.add(change, x)
    })
}

/// A table of 300 rows that is the last layer's weights too.
fn tied(precision: Precision, rows: usize, format: Option<Format>) -> Case {
    let mut graph = Graph::new();
    let table = matrix(&mut graph, [300, 256], format);
    let ids = graph.input("ids", TensorType::new(DType::I64, [rows])).unwrap();
    graph.set_name("head");
    let x = graph.embedding(table, ids).unwrap();
    let y = graph.linear(x, table, None).unwrap();
    graph.output("y", y);
    let inputs =
        vec![Tensor::from_scalars(DType::I64, &[rows], (0..rows).map(|at| (at * 37 + 299) % 300))];
    Case { name: format!("{rows} tied rows in {format:?}"), graph, inputs, precision }
}

/// One case of each kernel and each layout, few enough to simulate.
pub fn small() -> Vec<Case> {
    vec![
        tied(F16, 40, Some(FORMATS[0])),
        gated(F16, [1, 200], false, None),
        gated(F32, [3, 136], true, None),
        gated(F16, [2, 320], false, Some(FORMATS[1])),
        gated(F32, [6, 72], true, Some(FORMATS[4])),
        tied(BF16, 1, Some(FORMATS[2])),
    ]
}

fn large() -> Vec<Case> {
    let plain = |(precision, m, k, n)| {
        case(format!("thin {m}x{k}x{n}"), precision, &[m, k], |graph, x| linear(graph, x, n))
    };
    // Rings that go round, several rounds of panels, several groups of rows, and ragged ends.
    let sizes = [
        (F16, 1, 9000, 50),
        (F16, 8, 64, 9001),
        (F16, 7, 4100, 33),
        (BF16, 2, 19, 7),
        (F32, 4, 700, 300),
    ];
    let mut cases = Vec::from(sizes.map(plain));
    cases.extend([tied(F16, 2, None), tied(F16, 70, None), gated(BF16, [8, 576], true, None)]);
    for (at, format) in FORMATS.map(Some).into_iter().enumerate() {
        cases.push(gated(F16, [1 + 7 * at, 1024], at % 2 == 0, format));
        cases.push(gated([F16, BF16, F32][at % 3], [50, 200], false, format));
        cases.push(tied([BF16, F32, F16][at % 3], 3, format));
    }
    cases
}

#[test]
#[ignore = "needs a GPU"]
fn run_small() {
    check_on_device(small(), 0);
}

#[test]
#[ignore = "needs a GPU"]
fn run_large() {
    check_on_device(large(), 1);
}

#[test]
fn a_gated_layer_with_its_norm_and_residual_is_two_steps() {
    for (target, kernel) in [("sm_90", "hopper_thin_product"), ("gfx942", "thin_product")] {
        for (joined, format) in [(false, None), (true, None), (false, Some(FORMATS[0]))] {
            let case = gated(F16, [2, 256], joined, format);
            let compiled = case.compile(&target.parse().unwrap(), Config::default());
            let kernels = Vec::from_iter(compiled.plans[0].steps.iter().map(|it| &it.kernel));
            assert_eq!(kernels, ["map", kernel, kernel], "{}", case.name);
        }
    }
}

#[test]
fn one_copy_of_a_table_serves_a_gather_and_any_number_of_rows() {
    // The bits of a weight, with its share of a scale and of the padding.
    for (format, bits) in [(None, 17.5), (Some(FORMATS[0]), 4.7), (Some(FORMATS[3]), 8.7)] {
        for target in ["sm_90", "gfx1100"] {
            let graphs = [1, 20, 100].map(|rows| tied(F16, rows, format).graph);
            let compiled = compile_all(&graphs, &options(&target.parse().unwrap(), F16)).unwrap();
            let found = compiled.weights.len() as f64 * 8.0 / (300.0 * 256.0);
            assert!(found < bits, "{format:?} takes {found} bits on {target}");
        }
    }
}

#[test]
fn a_setting_of_the_general_product_chooses_that() {
    let case = gated(F16, [1, 256], false, Some(FORMATS[0]));
    for (key, value, is_thin) in [("asm", "false", true), ("unroll", "false", false)] {
        let compiled = case.compile(&"gfx942".parse().unwrap(), Config::default().with(key, value));
        let has = |kernel| compiled.plans[0].steps.iter().any(|step| step.kernel == kernel);
        assert_eq!([has("thin_product"), !has("product"), !has("unpack")], [is_thin; 3], "{key}");
    }
}
