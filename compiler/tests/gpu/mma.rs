//! The kernels on `mma.sync`: where they are chosen, and their answers on a GPU.

use hardwire_compiler::Precision::{self, BF16, F16, F32};
use hardwire_compiler::ir::WindowAxis;
use hardwire_compiler::{AttentionOptions, Config, Graph, Instance, Tensor, evaluate};

use crate::cases::{self, axis, case, conv, linear, weight};
use crate::harness::{Case, device, has_compiler, on_device};
use crate::hopper;
use crate::support::{Random, input};

const SAME: WindowAxis = WindowAxis { size: 3, stride: 1, dilation: 1, before: 1, after: 1 };

/// A convolution of an image whose channels are last, as a network has them.
fn grouped(
    precision: Precision,
    shape: [usize; 4],
    [filters, groups]: [usize; 2],
    window: [WindowAxis; 2],
) -> Case {
    case(format!("{shape:?} to {filters} in {groups}"), precision, &shape, |graph, x| {
        let weights = weight(graph, &[filters, shape[3] / groups, window[0].size, window[1].size]);
        let (x, bias) = (graph.transpose(x, &[0, 3, 1, 2])?, weight(graph, &[filters]));
        graph.conv(x, weights, Some(bias), &window, groups)
    })
}

fn groups_in(precision: Precision) -> Vec<Case> {
    vec![
        grouped(precision, [2, 13, 18, 20], [20, 5], [SAME; 2]),
        grouped(precision, [1, 15, 14, 72], [72, 3], [axis(3, 2, 1, 1, 1); 2]),
        grouped(precision, [3, 7, 7, 64], [64, 2], [SAME; 2]),
        grouped(precision, [1, 9, 40, 21], [35, 7], [axis(2, 1, 3, 2, 0), axis(3, 2, 1, 0, 1)]),
        conv(precision, &[2, 48, 100], 24, &[axis(5, 1, 2, 4, 4)], 4),
        grouped(precision, [2, 11, 9, 24], [36, 6], [SAME; 2]),
        // Too wide for a warp's registers.
        grouped(precision, [1, 6, 9, 620], [88, 2], [SAME; 2]),
    ]
}

pub fn groups() -> Vec<Case> {
    [F16, F32].into_iter().flat_map(groups_in).collect()
}

/// Products of two inputs, whose right one lies by columns or by rows.
pub fn computed() -> Vec<Case> {
    let product = |(precision, [batch, m, k, n], by_rows): (Precision, [usize; 4], bool)| {
        let name = format!("{batch} products of {m}x{k}x{n}, by rows: {by_rows}");
        case(name, precision, &[batch, m.max(k).max(n), 8], |graph, x| {
            let mut factor = |rows: usize, columns: usize| {
                let y = graph.narrow(x, 1, 0..rows)?;
                linear(graph, y, columns)
            };
            let (a, b) = (factor(m, k)?, if by_rows { factor(n, k)? } else { factor(k, n)? });
            let b = if by_rows { graph.swap_axes(b, 1, 2)? } else { b };
            graph.matmul(a, b)
        })
    };
    let sizes = [
        (F16, [3, 70, 136, 40], false),
        (F16, [2, 49, 36, 49], true),
        (F16, [2, 33, 50, 22], false),
        (F32, [2, 49, 49, 35], false),
        (F32, [1, 130, 200, 72], true),
    ];
    sizes.map(product).into()
}

/// Attention with a bias, on heads of any width.
pub fn attentions() -> Vec<Case> {
    let attention = |(precision, [images, tokens, heads, width]): (Precision, [usize; 4])| {
        let name = format!("attention {images}x{tokens}x{heads}x{width} with a bias");
        case(name, precision, &[images, tokens, 16], |graph, x| {
            let mut project = || {
                let y = linear(graph, x, heads * width)?;
                graph.reshape(y, &[images, tokens, heads, width])
            };
            let (q, k, v) = (project()?, project()?, project()?);
            let mask = Some(weight(graph, &[1, heads, tokens, tokens]));
            graph.attention(q, k, v, AttentionOptions { mask, ..Default::default() })
        })
    };
    let sizes = [
        (F32, [5, 49, 3, 32]),
        (F16, [2, 100, 3, 36]),
        (F32, [1, 300, 2, 64]),
        (F32, [2, 16, 2, 61]),
        (F16, [1, 40, 2, 10]),
        (BF16, [1, 70, 1, 160]),
    ];
    sizes.map(attention).into()
}

fn kernels(case: &Case, target: &str) -> Vec<String> {
    let compiled = case.compile(&target.parse().unwrap(), Config::default());
    let steps = compiled.plans[0].steps.iter().map(|step| step.kernel.clone());
    steps.filter(|kernel| kernel != "map").collect()
}

#[test]
fn groups_computed_factors_and_any_heads_reach_the_cores() {
    let (mut narrow, mut wide) = (groups(), Vec::new());
    wide.extend([13, 6].map(|at| narrow.remove(at)).into_iter().chain(computed()));
    let all = [(narrow, "mma_patch"), (wide, "mma_product"), (attentions(), "flash_attention")];
    let (folder, every) = (tempfile::tempdir().unwrap(), std::env::var_os("HARDWIRE_ALL_KERNELS"));
    for name in ["sm_80", "sm_90"] {
        let target = name.parse().unwrap();
        for (cases, kernel) in &all {
            for case in cases {
                assert_eq!(kernels(case, name).last().unwrap(), kernel, "{} on {name}", case.name);
            }
            let count = if every.is_some() { usize::MAX } else { usize::from(name == "sm_80") };
            for case in cases.iter().take(count).filter(|_| has_compiler(&target)) {
                let built = case.compile(&target, Config::default()).build_objects(folder.path());
                built.unwrap_or_else(|error| panic!("{}: {error}", case.name));
            }
        }
    }
}

#[test]
fn products_take_on_norms_shortcuts_and_stems() {
    for target in ["sm_75", "sm_87", "sm_120"] {
        assert_eq!(kernels(&hopper::norms()[0], target), ["mma_product"; 4]);
        assert_eq!(kernels(&hopper::shortcuts()[0], target).len(), 3);
        assert_eq!(kernels(&cases::convolutions(F16)[3], target), ["mma_patch"]);
        assert_eq!(kernels(&cases::convolutions(F16)[4], target), ["unfold", "mma_product"]);
    }
}

fn product_of(weights: Tensor, x: Tensor) -> Case {
    let mut graph = Graph::new();
    let (left, weights) = (input(&mut graph, "x", x.shape()), graph.constant(weights));
    let y = graph.matmul(left, weights).unwrap();
    graph.output("y", y);
    Case { name: "product".into(), graph, inputs: vec![x], precision: F32 }
}

/// Terms of one sign show a rounding that always goes one way.
#[test]
#[ignore = "needs a GPU"]
fn a_long_sum_keeps_the_digits_and_the_range_of_f32() {
    let positive = |seed, shape: &[usize], scale: f64| {
        let values = Random(seed).tensor(shape, 1.0).to_f64s();
        Tensor::new(shape, &Vec::from_iter(values.iter().map(|x| (x.abs() * scale) as f32)))
    };
    let case = product_of(positive(1, &[16_384, 24], 1e-30), positive(2, &[20, 16_384], 3e38));
    let compiled = case.compile(&device(), Config::default());
    let found = Instance::new(&compiled).unwrap().run(&case.inputs).unwrap()[0].to_f64s();
    let expected = evaluate(&case.graph, &case.inputs).unwrap()[0].to_f64s();
    for (found, expected) in found.iter().zip(expected) {
        assert!((found / expected - 1.0).abs() < 1e-5, "{found} is not {expected}");
    }
}

/// Each case with an infinity of each sign and a NaN, which must spoil only what reads them.
pub fn spoiled() -> Vec<Case> {
    let whole = Tensor::new(&[40, 24], &Vec::from_iter((0..960).map(|at| (at % 5 - 2) as f32)));
    let mut cases = vec![product_of(whole, Random(1).tensor(&[30, 40], 1.0))];
    cases.extend(
        [(F16, 0), (F16, 5), (F32, 0)].map(|(precision, at)| groups_in(precision).swap_remove(at)),
    );
    // A window of 5 ends within its last pair of pixels.
    cases.push(conv(F16, &[1, 3, 20, 23], 136, &[axis(5, 2, 1, 2, 2); 2], 1));
    for case in &mut cases {
        let mut values = Vec::from_iter(case.inputs[0].to_f64s().iter().map(|&x| x as f32));
        (values[7], values[500], values[1100]) = (f32::INFINITY, f32::NAN, f32::NEG_INFINITY);
        case.inputs[0] = Tensor::new(case.inputs[0].shape(), &values);
    }
    cases
}

on_device!(groups: 2, computed: 2, attentions: 2, spoiled: 0);
