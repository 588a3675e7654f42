//! Small networks that reach every kernel, at sizes that leave ragged tiles.

use hardwire_compiler::Precision::{self, F16, F32};
use hardwire_compiler::ir::{Combine, NormKind, Op, ReduceOp, UnaryOp, WindowAxis};
use hardwire_compiler::{AttentionOptions, DType, Graph, Result, Rounding, Tensor, Value};

use crate::harness::Case;
use crate::support::{Random, input};

/// A graph of one input. The negation puts it in a buffer, as a layer in a network finds it.
pub fn case(
    name: String,
    precision: Precision,
    shape: &[usize],
    build: impl FnOnce(&mut Graph, Value) -> Result<Value>,
) -> Case {
    let mut graph = Graph::new();
    let x = input(&mut graph, "x", shape);
    let x = graph.unary(UnaryOp::Neg, x).unwrap();
    let y = build(&mut graph, x).unwrap_or_else(|error| panic!("{name}: {error}"));
    graph.output("y", y);
    Case::new(name, graph, precision)
}

/// Weights that keep a layer's outputs near 1.
pub fn weight(graph: &mut Graph, shape: &[usize]) -> Value {
    let depth: usize = shape[1..].iter().product();
    let seed = graph.values().len() as u64;
    graph.constant(Random(seed).tensor(shape, 2.0 / (depth as f64).sqrt()))
}

pub fn linear(graph: &mut Graph, x: Value, outputs: usize) -> Result<Value> {
    let depth = graph.shape(x)[graph.rank(x) - 1];
    let (weights, bias) = (weight(graph, &[outputs, depth]), weight(graph, &[outputs]));
    graph.linear(x, weights, Some(bias))
}

pub fn matrices(precision: Precision) -> Vec<Case> {
    let plain = |(m, k, n)| {
        case(format!("linear {m}x{k}x{n}"), precision, &[m, k], |graph, x| {
            let y = linear(graph, x, n)?;
            graph.unary(UnaryOp::Gelu, y)
        })
    };
    let sizes = [(130, 520, 200), (1, 1024, 37), (70, 24, 50), (33, 19, 7)];
    let mut cases = Vec::from(sizes.map(plain));
    cases.push(case("residual".into(), precision, &[197, 136], |graph, x| {
        let y = linear(graph, x, 136)?;
        let y = graph.add(x, y)?;
        linear(graph, y, 8)
    }));
    cases.push(case("batched".into(), precision, &[3, 40, 24], |graph, x| {
        let transposed = graph.swap_axes(x, 1, 2)?;
        let scores = graph.matmul(x, transposed)?;
        graph.matmul(scores, x)
    }));
    cases
}

/// More tiles than a device has room for, so that workgroups walk over several.
pub fn tall_matrix() -> Case {
    case("tall".into(), F16, &[70_001, 8], |graph, x| linear(graph, x, 16))
}

pub fn axis(
    size: usize,
    stride: usize,
    dilation: usize,
    before: usize,
    after: usize,
) -> WindowAxis {
    WindowAxis { size, stride, dilation, before, after }
}

pub fn conv(
    precision: Precision,
    shape: &[usize],
    filters: usize,
    window: &[WindowAxis],
    groups: usize,
) -> Case {
    let name = format!("conv {shape:?} to {filters} in {groups} by {window:?}");
    case(name, precision, shape, |graph, x| {
        let taps = window.iter().map(|axis| axis.size);
        let shape: Vec<usize> = [filters, shape[1] / groups].into_iter().chain(taps).collect();
        let (weights, bias) = (weight(graph, &shape), weight(graph, &[filters]));
        let y = graph.conv(x, weights, Some(bias), window, groups)?;
        graph.relu(y)
    })
}

pub fn convolutions(precision: Precision) -> Vec<Case> {
    let same = axis(3, 1, 1, 1, 1);
    vec![
        conv(precision, &[2, 72, 9, 11], 40, &[same; 2], 1),
        conv(precision, &[3, 16, 15, 14], 64, &[axis(3, 2, 1, 0, 1), axis(2, 1, 3, 2, 0)], 1),
        conv(precision, &[2, 128, 14, 14], 96, &[axis(1, 2, 1, 0, 0); 2], 1),
        conv(precision, &[2, 3, 37, 30], 24, &[axis(7, 2, 1, 3, 3); 2], 1),
        conv(precision, &[1, 3, 32, 48], 40, &[axis(16, 16, 1, 0, 0); 2], 1),
        conv(precision, &[1, 1, 28, 28], 8, &[axis(3, 1, 1, 0, 0); 2], 1),
        conv(precision, &[1, 80, 150], 32, &[axis(5, 2, 1, 2, 2)], 1),
        conv(precision, &[1, 24, 7, 9], 18, &[same; 2], 3),
        conv(precision, &[1, 8, 4, 5, 6], 9, &[same; 3], 1),
    ]
}

pub fn windows(precision: Precision) -> Vec<Case> {
    let (same, halving) = (axis(3, 1, 1, 1, 1), axis(3, 2, 1, 1, 1));
    let shape = [2, 24, 13, 15];
    vec![
        conv(precision, &shape, 24, &[same; 2], 24),
        conv(precision, &shape, 24, &[halving, axis(5, 2, 2, 3, 4)], 24),
        conv(precision, &[1, 5, 4, 5, 6], 5, &[same; 3], 5),
        case("max pool".into(), precision, &shape, |graph, x| {
            graph.max_pool(x, &[halving; 2], Rounding::Ceil)
        }),
        case("average pool".into(), precision, &shape, |graph, x| {
            graph.average_pool(x, &[axis(9, 2, 1, 4, 4); 2], Rounding::Floor, false)
        }),
    ]
}

pub fn attentions(precision: Precision) -> Vec<Case> {
    let attention = |(images, tokens, heads, width, causal): (usize, usize, usize, usize, bool)| {
        let name = format!("attention {images}x{tokens}x{heads}x{width}");
        case(name, precision, &[images, tokens, 16], |graph, x| {
            let mut project = || {
                let y = linear(graph, x, heads * width)?;
                graph.reshape(y, &[images, tokens, heads, width])
            };
            let (q, k, v) = (project()?, project()?, project()?);
            graph.attention(q, k, v, AttentionOptions { causal, ..Default::default() })
        })
    };
    let sizes =
        [(1, 197, 2, 64, false), (2, 128, 2, 32, true), (1, 300, 1, 24, true), (2, 5, 3, 7, false)];
    sizes.map(attention).into()
}

pub fn rows() -> Vec<Case> {
    let mut cases = Vec::new();
    for shape in [[5, 768], [3, 50_257], [70, 3]] {
        let mut add = |name: &str, build: &dyn Fn(&mut Graph, Value) -> Result<Value>| {
            cases.push(case(format!("{name} {shape:?}"), F32, &shape, build));
        };
        add("softmax", &|graph, x| {
            let shares = graph.softmax(x, 1)?;
            graph.affine(shares, shape[1] as f64, 0.0)
        });
        add("log softmax", &|graph, x| graph.log_softmax(x, 1));
        for kind in [NormKind::Layer, NormKind::Rms] {
            add("norm", &|graph, x| {
                let (scale, bias) = (weight(graph, &shape[1..]), weight(graph, &shape[1..]));
                graph.norm(kind, x, 1, Some(scale), Some(bias), 1e-5)
            });
        }
        add("scan", &|graph, x| graph.scan(Combine::Add, x, 1));
        add("top", &|graph, x| Ok(graph.top_k(x, 1, 3, true)?.1));
        for (op, axis) in [(ReduceOp::Mean, 0), (ReduceOp::Sum, 1), (ReduceOp::ArgMax, 1)] {
            add("reduce", &|graph, x| graph.reduce(op, x, &[axis], false));
        }
    }
    cases
}

pub fn moves() -> Vec<Case> {
    let indices = |graph: &mut Graph, shape: &[usize], values: &[i64]| {
        graph.constant(Tensor::from_scalars(
            DType::I64,
            shape,
            values.iter().cycle().take(shape.iter().product()).copied(),
        ))
    };
    // A map looks up a list of known indices.
    let mut cases = Vec::from([&[2, 3][..], &[6]].map(|shape| {
        case("gather out of range".into(), F32, &[9, 16], |graph, x| {
            let rows = indices(graph, shape, &[0, 8, -1, 9, -10, i64::MIN]);
            graph.push(Op::Gather { axis: 0 }, &[x, rows])
        })
    }));
    for combine in [None, Some(Combine::Add)] {
        cases.push(case("scatter".into(), F32, &[5, 7], |graph, x| {
            let (columns, updates) = (indices(graph, &[5, 7], &[0, 3, 3, -1]), graph.relu(x)?);
            graph.scatter_elements(x, columns, updates, 1, combine)
        }));
    }
    cases.push(case("write".into(), F32, &[2, 3, 9, 5], |graph, x| {
        let update = graph.narrow(x, 2, 0..4).and_then(|rows| graph.relu(rows))?;
        let (starts, counts) = (indices(graph, &[2], &[6, 1]), indices(graph, &[2], &[3, 4]));
        graph.write(x, update, 2, starts, Some(counts))
    }));
    // Several waves and one; a result that fills up, and one that does not.
    for (count, keep) in [(700, 12), (9, 11)] {
        cases.push(case("suppress".into(), F16, &[2, count, 7], |graph, x| {
            let (boxes, scores) = (graph.narrow(x, 2, 0..4)?, graph.narrow(x, 2, 4..7)?);
            // Rounded, many scores are equal.
            let scores = graph.affine(scores, 8.0, 0.0)?;
            let scores = graph.unary(UnaryOp::Round, scores)?;
            let scores = graph.swap_axes(scores, 1, 2)?;
            let [overlap, least] = [0.1, -2.0].map(|limit| graph.scalar(DType::F32, limit));
            graph.suppress(boxes, scores, overlap, least, keep)
        }));
    }
    // Many rows to a workgroup; then more trees, and more targets, than it has threads.
    for (rows, trees, targets, dtype) in [(70, 3, 1, DType::F32), (2, 300, 260, DType::F64)] {
        cases.push(case("forest".into(), F16, &[rows, 7], |graph, x| {
            // The roots of negative numbers are missing values.
            let x = graph.unary(UnaryOp::Sqrt, x).and_then(|x| graph.cast(x, dtype))?;
            Ok(crate::trees::forest(graph, x, trees, targets))
        }));
    }
    cases
}

/// Products of the types that no matrix core takes.
pub fn typed_products() -> Vec<Case> {
    let product = |dtype: DType| {
        case(
            format!("{dtype} product"),
            if dtype == DType::BF16 { F16 } else { F32 },
            &[35, 35],
            |graph, x| {
                let x = graph.affine(x, 100.0, 100.0)?;
                let x = graph.cast(x, dtype)?;
                graph.matmul(x, x)
            },
        )
    };
    [DType::I32, DType::U64, DType::BF16, DType::F64].map(product).into()
}
