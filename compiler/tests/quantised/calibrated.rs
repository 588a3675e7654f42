//! Models that this compiler quantises itself.

use hardwire_compiler::DType::{F32, I64};
use hardwire_compiler::ir::{Op, ReduceOp, UnaryOp};
use hardwire_compiler::quantise::{Accuracy, Method, Ranges, calibrate};
use hardwire_compiler::{
    Compiled, Graph, Isa, LayerKind, Options, Precision, Rounding, Tensor, Value, compile, evaluate,
};

use crate::support::{Case, Tap, every_way, isas, kernels, options, relative_error, window};

/// A convolution of `[n, c, h, w]`, whose results are about as large as its inputs.
fn conv(
    case: &mut Case,
    name: &str,
    x: Value,
    [outputs, size, stride, groups]: [usize; 4],
) -> Value {
    case.graph.set_name(name);
    let inputs = case.graph.shape(x)[1] / groups;
    let (weight, bias) =
        (case.constant(F32, &[outputs, inputs, size, size]), case.constant(F32, &[outputs]));
    let weight =
        case.graph.affine(weight, (3.0 / (inputs * size * size) as f64).sqrt(), 0.0).unwrap();
    case.graph
        .conv(x, weight, Some(bias), &[window([size, stride, 1, size / 2, size / 2]); 2], groups)
        .unwrap()
}

fn linear(case: &mut Case, name: &str, x: Value, outputs: usize) -> Value {
    case.graph.set_name(name);
    let inputs = *case.graph.shape(x).last().unwrap();
    let (weight, bias) = (case.constant(F32, &[outputs, inputs]), case.constant(F32, &[outputs]));
    let weight = case.graph.affine(weight, (3.0 / inputs as f64).sqrt(), 0.0).unwrap();
    case.graph.linear(x, weight, Some(bias)).unwrap()
}

/// A stem, a residual block with a projection, an inverted one, and a head.
pub fn convolutional(batch: usize) -> Case {
    let mut case = Case::default();
    let x = case.given(Tensor::splat(F32, &[batch, 3, 12, 12], 0));
    let x = conv(&mut case, "stem", x, [16, 3, 1, 1]);
    let x = case.graph.relu(x).unwrap();
    let x = case.graph.max_pool(x, &[window([2, 2, 1, 0, 0]); 2], Rounding::Floor).unwrap();
    let (main, skip) =
        (conv(&mut case, "main", x, [24, 3, 1, 1]), conv(&mut case, "skip", x, [24, 1, 1, 1]));
    let x = case.graph.add(main, skip).and_then(|x| case.graph.relu(x)).unwrap();
    let y = conv(&mut case, "depthwise", x, [24, 3, 1, 24]);
    let y = case.graph.clamp(y, 0.0, 6.0).unwrap();
    let y = conv(&mut case, "project", y, [24, 1, 1, 1]);
    let x = case.graph.add(x, y).unwrap();
    let x = case.graph.reduce(ReduceOp::Mean, x, &[2, 3], false).unwrap();
    let y = linear(&mut case, "head", x, 10);
    case.output(y);
    case.inputs[0] = case.random(F32, &[batch, 3, 12, 12]);
    case
}

/// An embedding and a feed-forward block, with an odd width.
fn encoder() -> Case {
    let mut case = Case::default();
    let tokens = case.given(Tensor::from_scalars(I64, &[9], (0..9).map(|at| 97 * at)));
    case.graph.set_name("words");
    let table = case.constant(F32, &[1000, 75]);
    let x = case.push(Op::Gather { axis: 0 }, &[table, tokens]);
    let y = linear(&mut case, "up", x, 130);
    let y = case.graph.unary(UnaryOp::Gelu, y).unwrap();
    let y = linear(&mut case, "down", y, 75);
    let y = case.graph.add(x, y).unwrap();
    case.output(y);
    case
}

pub fn lowered(case: &Case, isa: Isa, precision: Precision) -> Options {
    let ranges =
        calibrate(&case.graph, std::slice::from_ref(&case.inputs), Method::MinMax).unwrap();
    options(isa).tap(|options| (options.precision, options.ranges) = (precision, Some(ranges)))
}

fn exact(case: &Case) -> Tensor {
    evaluate(&case.graph, &case.inputs).unwrap().remove(0)
}

/// The names of the steps that multiply floats.
fn in_floats(compiled: &Compiled) -> Vec<&str> {
    let steps = compiled.plans[0].steps.iter().filter(|step| step.macs > 0);
    steps.filter(|step| !step.kernel.contains("::code_")).map(|step| &*step.name).collect()
}

#[test]
fn activations_stay_codes_from_the_first_layer_to_the_last() {
    let case = convolutional(2);
    let expected = exact(&case);
    for isa in isas() {
        let (compiled, outputs) = case.run(&lowered(&case, isa, Precision::I8));
        let error = relative_error(&outputs[0], &expected);
        assert!((1e-4..0.02).contains(&error), "{error} on {}", isa.name);
        let (last, others) = compiled.plans[0].steps.split_last().unwrap();
        assert!(
            last.output.dtype == F32 && others.iter().all(|step| step.output.dtype.size() == 1)
        );
        // Quantising the input and interleaving it, and then six layers, a pool and a mean.
        assert_eq!(others.len() + 1, 10, "{:?}", kernels(&compiled));
    }
}

#[test]
fn the_portable_path_needs_floats_only_at_the_ports() {
    let case = convolutional(1);
    let used = kernels(
        &compile(&case.graph, &lowered(&case, Isa::named("portable"), Precision::I8)).unwrap(),
    );
    let inner = &used[1..used.len() - 1];
    let is_integer =
        |kernel: &String| kernel.starts_with("integer::") && !kernel.ends_with("floats");
    assert!(inner.iter().all(|kernel| is_integer(kernel) || kernel == "general::copy"), "{used:?}");
}

#[test]
fn each_precision_costs_what_its_bits_predict() {
    // Rounding evenly spread values to n levels costs about 1 / n of their size, for each factor.
    let bounds = [
        (Precision::I8, 0.02),
        (Precision::Fp8, 0.08),
        (Precision::I8Weights, 0.01),
        (Precision::I4Weights, 0.15),
    ];
    for case in [convolutional(1), encoder()] {
        let expected = exact(&case);
        for (precision, bound) in bounds {
            let mut first: Option<Tensor> = None;
            for options in
                isas().flat_map(|isa| every_way(&case.graph, lowered(&case, isa, precision)))
            {
                let output = case.run(&options).1.remove(0);
                let (error, place) =
                    (relative_error(&output, &expected), (&options.target, &options.config));
                assert!(
                    (bound / 50.0..bound).contains(&error),
                    "{precision}: {error} on {place:?}"
                );
                let spread = relative_error(&output, first.get_or_insert(output.clone()));
                assert!(
                    spread < bound / 10.0,
                    "{precision}: {spread} between kernels on {place:?}"
                );
            }
        }
    }
}

/// Its phases have different taps, and so become several products.
#[test]
fn a_transposed_convolution_keeps_its_blocks_of_four_bit_weights() {
    let mut case = Case::default();
    let x = case.random(F32, &[1, 20, 5, 5]);
    let x = case.given(x);
    // Taps of very different sizes show a block that has another's scale.
    let sizes = (0..9).map(|tap| 0.5f32.powi(tap)).collect::<Vec<_>>();
    let sizes = case.graph.constant(Tensor::new(&[3, 3], &sizes));
    let weight = case.constant(F32, &[20, 8, 3, 3]);
    let weight = case.graph.mul(weight, sizes).unwrap();
    let y = case.graph.conv_transpose(x, weight, None, &[window([3, 2, 1, 0, 0]); 2], &[0, 0], 1);
    case.output(y.unwrap());
    for isa in isas() {
        let outputs = case.run(&lowered(&case, isa, Precision::I4Weights)).1;
        let error = relative_error(&outputs[0], &exact(&case));
        assert!((0.01..0.15).contains(&error), "{error} on {}", isa.name);
    }
}

#[test]
fn sums_that_are_not_yet_scaled_stay_out_of_f16() {
    let mut case = Case::default();
    let x = case.random(F32, &[4, 64]);
    let x = case.given(x);
    let y = linear(&mut case, "shared", x, 64);
    case.output(y);
    for precision in [Precision::I8, Precision::Fp8] {
        let mut options = lowered(&case, Isa::named("portable"), precision);
        (options.target, options.optimise) = ("gfx942".parse().unwrap(), false);
        let compiled = compile(&case.graph, &options).unwrap();
        let product = compiled.plans[0].steps.iter().find(|step| step.macs > 0).unwrap();
        assert!(product.output.dtype.size() == 4, "{precision}: {product:?}");
    }
}

#[test]
fn weights_take_a_quarter_or_about_a_sixth() {
    let mut case = Case::default();
    let x = case.input(F32, &[1, 512]);
    let y = linear(&mut case, "only", x, 256);
    case.output(y);
    for isa in isas() {
        for (precision, share) in
            [(Precision::I8, 0.26), (Precision::I8Weights, 0.26), (Precision::I4Weights, 0.165)]
        {
            let bytes =
                compile(&case.graph, &lowered(&case, isa, precision)).unwrap().weights.len();
            assert!(
                bytes as f64 <= share * 4.0 * 512.0 * 256.0,
                "{precision}: {bytes} on {}",
                isa.name
            );
        }
    }
}

#[test]
fn kept_layers_and_other_kinds_stay_in_floats() {
    let case = convolutional(1);
    let all = lowered(&case, Isa::named("portable"), Precision::I8);
    let kept = all.clone().tap(|options| options.keep = vec!["stem".into(), "pro*".into()]);
    let only = all.clone().tap(|options| options.only = vec![LayerKind::Conv]);
    for (options, floats) in
        [(all.clone(), &[][..]), (kept, &["stem", "project"]), (only, &["head"])]
    {
        let (compiled, outputs) = case.run(&options);
        assert_eq!(in_floats(&compiled), floats);
        assert!(relative_error(&outputs[0], &exact(&case)) < 0.02);
    }
    let (compiled, outputs) = case.run(&all.tap(|options| options.keep = vec!["*".into()]));
    assert!(relative_error(&outputs[0], &exact(&case)) < 1e-5);
    assert_eq!(compiled.warnings, ["no layer of this model runs in i8"]);
}

#[test]
fn ranges_serve_any_batch_size() {
    let (one, five) = (convolutional(1), convolutional(5));
    let output = five.run(&lowered(&one, Isa::host(), Precision::I8)).1.remove(0);
    assert!(relative_error(&output, &exact(&five)) < 0.05);
}

/// Three layers, of which the second has an input with one huge feature that it ignores.
fn with_outlier(size: f32) -> Case {
    let mut case = Case::default();
    let x = case.input(F32, &[40, 16]);
    let x = linear(&mut case, "first", x, 16);
    let only_first = |first: f32, others: f32| {
        Tensor::from_scalars(F32, &[16], (0..16).map(|at| if at == 0 { first } else { others }))
    };
    let (outlier, mask) =
        (case.graph.constant(only_first(size, 0.0)), case.graph.constant(only_first(0.0, 0.25)));
    let x = case.graph.add(x, outlier).unwrap();
    case.graph.set_name("second");
    let weight = case.constant(F32, &[16, 16]);
    let x =
        case.graph.mul(weight, mask).and_then(|weight| case.graph.linear(x, weight, None)).unwrap();
    let y = linear(&mut case, "third", x, 16);
    case.output(y);
    case
}

#[test]
fn the_report_finds_the_layer_to_keep() {
    let case = with_outlier(300.0);
    let (options, samples) = (lowered(&case, Isa::host(), Precision::I8), [case.inputs.clone()]);
    let report = Accuracy::measure(&case.graph, &options, &samples, Some(0.02)).unwrap();
    let whole = relative_error(&case.run(&options).1[0], &exact(&case));
    assert!((report.error - whole).abs() < 1e-4 && whole > 0.1, "{report:?}");
    assert_eq!((report.layers.len(), &*report.layers[0].name), (3, "second"));
    assert!(report.layers[0].error > 10.0 * report.layers[1].error);
    assert_eq!(report.keep, ["second"]);
    let kept = relative_error(
        &case.run(&options.tap(|options| options.keep = report.keep)).1[0],
        &exact(&case),
    );
    assert!((report.error_when_kept - kept).abs() < 1e-4 && kept <= 0.02);

    let halves = lowered(&case, Isa::host(), Precision::BF16);
    let report = Accuracy::measure(&case.graph, &halves, &samples, Some(0.0)).unwrap();
    assert!(
        report.error > 0.0 && report.error_when_kept == 0.0 && report.keep.len() == 3,
        "{report:?}"
    );
}

#[test]
fn a_calibrated_range_beyond_f16_keeps_its_layers() {
    let mut case = Case::default();
    let x = case.given(Tensor::splat(F32, &[2, 64], 60_000));
    case.graph.set_name("large");
    let ones = case.graph.constant(Tensor::splat(F32, &[64, 8], 1));
    let x = case.graph.matmul(x, ones).and_then(|x| case.graph.log_softmax(x, 1)).unwrap();
    let y = linear(&mut case, "small", x, 4);
    case.output(y);
    let (compiled, outputs) = case.run(&lowered(&case, Isa::host(), Precision::F16));
    assert_eq!(compiled.warnings, ["`large` stays in f32: its range of 3.84e6 overflows f16"]);
    assert!(relative_error(&outputs[0], &exact(&case)) < 2e-3);
}

#[track_caller]
fn refusal(graph: &Graph, ranges: Option<Ranges>) -> String {
    let options = Options::default()
        .tap(|options| (options.precision, options.ranges) = (Precision::I8, ranges));
    compile(graph, &options).unwrap_err().to_string()
}

#[test]
fn no_scale_is_ever_made_up() {
    let case = convolutional(1);
    let ranges = |case: &Case| lowered(case, Isa::host(), Precision::I8).ranges;
    assert!(refusal(&case.graph, None).contains("needs the ranges"));
    assert!(refusal(&case.graph, ranges(&encoder())).contains("another model"));
    let text = ranges(&case).unwrap().to_string();
    let edited = |from: &str, to: &str| Some(text.replacen(from, to, 1).parse().unwrap());
    assert!(refusal(&case.graph, edited("\nstem =", "\nsteam =")).contains("no range for `stem`"));

    let mut retrained = Case::default();
    let x = retrained.input(F32, &[40, 16]);
    let x =
        ["first", "second", "third"].iter().fold(x, |x, name| linear(&mut retrained, name, x, 16));
    retrained.output(x);
    assert!(refusal(&retrained.graph, ranges(&with_outlier(0.0))).contains("other weights"));

    let silent =
        calibrate(&case.graph, &[vec![Tensor::splat(F32, &[1, 3, 12, 12], 0)]], Method::MinMax);
    assert!(refusal(&case.graph, silent.ok()).contains("`x0` has the range 0.0 to 0.0"));
}

#[test]
fn bad_samples_are_named() {
    let case = convolutional(1);
    let picture = |value: f32| vec![Tensor::splat(F32, &[1, 3, 12, 12], value)];
    for (samples, complaint) in [
        (vec![], "there are no samples"),
        (vec![picture(1.0), picture(f32::NAN)], "sample 1: input `x0` holds a NaN"),
        (vec![picture(f32::INFINITY)], "sample 0 makes `x0` inf"),
        (vec![vec![Tensor::splat(F32, &[1, 3], 0)]], "is f32[1, 3, 12, 12], not f32[1, 3]"),
        (vec![vec![]], "sample 0 has 0 inputs"),
    ] {
        let error = calibrate(&case.graph, &samples, Method::default()).unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
}
