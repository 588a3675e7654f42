//! Recurrent layers that run as one kernel. The evaluator runs their loops.

use hardwire_compiler::import::onnx::Attribute;
use hardwire_compiler::reference::{F32_TOLERANCE, Reference};
use hardwire_compiler::{Options, Precision, Tensor, compile};

use crate::support::Source::{Constant, Dense, Transposed};
use crate::support::{Case, isas, options};

const STEPS: usize = 17;
const LAYERS: [(&str, usize, Option<i64>); 4] =
    [("RNN", 1, None), ("GRU", 3, Some(0)), ("GRU", 3, Some(1)), ("LSTM", 4, None)];

fn layer(
    (name, gates, resets_last): (&str, usize, Option<i64>),
    rows: usize,
    width: usize,
) -> Case {
    let mut case = Case::default();
    let x = case.floats(&[STEPS, rows, 3], Dense);
    let [w, r, b] =
        [&[1, gates * width, 3][..], &[1, gates * width, width], &[1, 2 * gates * width]]
            .map(|shape| case.floats(shape, Constant));
    // Larger weights would make the layer chaotic.
    let r = case.graph.affine(r, 1.0 / (width as f64).sqrt(), 0.0).unwrap();
    let lengths = Vec::from_iter((0..rows as i32).map(|row| 15 - row * 7 % 16));
    let lengths = (rows > 1).then(|| case.input(Tensor::new(&[rows], &lengths)));
    let mut operands = vec![Some(x), Some(w), Some(r), Some(b), lengths];
    let states = if name == "LSTM" { 2 } else { 1 };
    operands.extend((0..states).map(|_| Some(case.floats(&[1, rows, width], Transposed))));
    let attributes =
        Vec::from_iter(resets_last.map(|it| ("linear_before_reset", Attribute::Int(it))));
    for result in case.graph.operation(name, 14, &operands, &attributes, 1 + states).unwrap() {
        case.output(result);
    }
    case
}

/// The family of the kernel that runs the whole layer, if one does.
fn family(case: &Case, options: &Options) -> Option<String> {
    let steps = compile(&case.graph, options).unwrap().plans.remove(0).steps;
    let mut families = steps.iter().filter_map(|step| step.kernel.split("::").nth(1));
    families.find(|name| name.ends_with("recurrence")).map(str::to_owned)
}

#[test]
fn every_cell_on_every_tile_of_rows() {
    for (kind, (rows, width)) in LAYERS.into_iter().zip([(13, 3), (1, 35), (4, 41), (3, 67)]) {
        let case = layer(kind, rows, width);
        for isa in isas() {
            assert_eq!(family(&case, &options(isa, 1)).is_none(), isa.is_small);
        }
        case.check();
    }
}

#[test]
fn lower_precisions_stay_within_their_rounding() {
    use Precision::*;
    let ways = [(I8Dynamic, Some("code_recurrence")), (F16, Some("recurrence")), (I4Weights, None)];
    for (kind, (rows, width)) in LAYERS.into_iter().zip([(7, 6), (2, 35), (1, 9), (2, 18)]) {
        let case = layer(kind, rows, width);
        let exact = case.run(&Options::default());
        for (precision, wanted) in ways {
            let mut allowed = None;
            for isa in isas().filter(|isa| !isa.is_small) {
                let mut options = options(isa, 1);
                options.precision = precision;
                assert_eq!(family(&case, &options).as_deref(), wanted);
                let reference = || Reference::new(&case.graph, &options)?.run(&case.inputs);
                let found = case.run(&options);
                assert!(found != exact, "{kind:?} ignores {precision}");
                for (allowance, found) in
                    allowed.get_or_insert_with(|| reference().unwrap()).iter().zip(&found)
                {
                    let share = allowance.share(found, F32_TOLERANCE);
                    assert!(
                        share <= 1.0,
                        "{kind:?} in {precision} on {} is off by {share}",
                        isa.name
                    );
                }
            }
        }
    }
}

#[test]
fn a_kept_layer_stays_in_f32() {
    let mut case = Case::default();
    case.graph.set_name("memory");
    let x = case.floats(&[STEPS, 1, 3], Dense);
    let [w, r] = [3, 5].map(|depth| case.floats(&[1, 20, depth], Constant));
    let y = case.graph.operation("LSTM", 14, &[x, w, r].map(Some), &[], 1).unwrap()[0];
    case.output(y);
    let mut options = Options::default();
    let exact = case.run(&options);
    (options.precision, options.keep) = (Precision::I8Dynamic, vec!["memory".to_owned()]);
    assert!(case.run(&options) == exact);
}
