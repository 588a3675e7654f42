//! The targets of one binary store their weights once.

use hardwire_compiler::entries::Entry;
use hardwire_compiler::ir::Op;
use hardwire_compiler::sizes::Interface;
use hardwire_compiler::{
    Compiled, Config, DType, Graph, Instance, Isa, Options, Precision, Tensor, Value,
    compile_after, compile_all, evaluate,
};

use crate::support::Source::{Constant, Dense};
use crate::support::{Case, options, window, with_elements};

const X86: [&str; 2] = ["avx512", "avx2"];

fn beside(name: &str, all: &[&str], threads: usize) -> Options {
    let mut options = options(Isa::named(name), threads);
    options.fellows = all.iter().map(|name| Isa::named(name)).collect();
    options
}

/// Each build of one binary, in turn.
fn builds(graphs: &[Graph], targets: &[&str], threads: usize) -> Vec<Compiled> {
    let (entries, mut builds) = ([Entry::only(graphs.len(), Interface::default())], Vec::new());
    for name in targets {
        let options = beside(name, targets, threads);
        builds.push(compile_after(builds.last(), graphs, &entries, &options).unwrap());
    }
    builds
}

#[track_caller]
fn assert_stored_once(graphs: &[Graph], targets: &[&str], threads: usize) {
    let alone = |name| compile_all(graphs, &options(Isa::named(name), threads)).unwrap();
    let largest = targets.iter().map(|name| alone(name).weights.len()).max().unwrap();
    let together = builds(graphs, targets, threads).pop().unwrap().weights.len();
    assert!(together < largest * 5 / 4, "{targets:?}: {together} bytes, and {largest} alone");
}

fn conv(case: &mut Case, x: Value, taps: &[usize], outputs: usize) -> Value {
    let channels = case.graph.shape(x)[taps.len() + 1];
    let weights = case.floats(&[&[outputs], taps, &[channels]].concat(), Constant);
    let window = taps.iter().map(|&size| window([size, 1, 1, size / 2, size / 2])).collect();
    case.graph.push(Op::Conv { window, groups: 1 }, &[x, weights]).unwrap()
}

fn linear(rows: usize, depth: usize, columns: usize) -> Case {
    let mut case = Case::default();
    let weights = case.floats(&[columns, depth], Constant);
    let x = case.floats(&[rows, depth], Dense);
    let y = case.graph.linear(x, weights, None).unwrap();
    case.finish(y, 3);
    case
}

#[test]
fn layers_of_each_kind_are_stored_once() {
    let mut block = Case::default();
    let x = block.floats(&[1, 28, 28, 128], Dense);
    let y = [(3, 128), (1, 256), (1, 128)]
        .into_iter()
        .fold(x, |x, (side, outputs)| conv(&mut block, x, &[side; 2], outputs));
    block.output(y);
    for case in [block, linear(96, 200, 321), linear(1, 256, 1000)] {
        let graphs = [case.graph];
        assert_stored_once(&graphs, &X86, 1);
        assert_stored_once(&graphs, &["avx512vnni", "avx512", "avxvnni", "avx2"], 2);
    }
}

#[test]
fn a_layer_keeps_its_own_algorithm_where_agreeing_would_slow_it() {
    let mut case = Case::default();
    let x = case.floats(&[1, 14, 14, 256], Dense);
    let y = conv(&mut case, x, &[3, 3], 256);
    case.output(y);
    let algorithm = |build: Compiled| {
        build.plans[0].steps[0].choice.config().get("algorithm").map(str::to_owned)
    };
    let (graphs, targets) = ([case.graph], ["avx512", "avx2"]);
    let alone =
        targets.map(|name| algorithm(compile_all(&graphs, &options(Isa::named(name), 1)).unwrap()));
    assert_ne!(alone[0], alone[1]);
    assert_eq!(Vec::from_iter(builds(&graphs, &targets, 1).into_iter().map(algorithm)), alone);
}

#[test]
fn a_matrix_that_a_lookup_and_several_sizes_share_is_stored_once() {
    let cases = [1, 20].map(|rows| {
        let mut case = Case::default();
        let table = case.floats(&[1041, 63], Constant);
        let indices = case.input(Tensor::new(&[3], &[1040i64, 0, 1025]));
        case.apply(Op::Gather { axis: 0 }, &[table, indices]);
        let x = case.floats(&[rows, 63], Dense);
        let logits = case.graph.linear(x, table, None).unwrap();
        case.output(logits);
        case
    });
    assert_stored_once(&cases.each_ref().map(|case| case.graph.clone()), &X86, 1);
    for case in cases.iter().filter(|_| Isa::named("avx2").is_present()) {
        let expected = evaluate(&case.graph, &case.inputs).unwrap();
        case.compare(&beside("avx2", &X86, 1), &expected, None);
    }
}

#[test]
fn a_build_runs_on_the_weights_of_all_and_counts_only_its_own() {
    let mut case = linear(96, 200, 321);
    // This one is too small to agree on.
    let (x, weights) = (case.floats(&[40, 70], Dense), case.floats(&[100, 70], Constant));
    let y = case.graph.linear(x, weights, None).unwrap();
    case.output(y);
    let (graphs, targets) = ([case.graph], ["portable16", "portable"]);
    let [first, second] = &builds(&graphs, &targets, 1)[..] else { unreachable!() };
    assert!(second.weights.len() > first.weights.len());
    assert!(second.weights.starts_with(&first.weights));
    let alone = compile_all(&graphs, &beside("portable", &targets, 1)).unwrap();
    assert!(second.flash_bytes().abs_diff(alone.flash_bytes()) < 256);
    let run = |build| Instance::new(build).unwrap().run(&case.inputs).unwrap();
    assert!(run(second) == run(&alone));
}

/// Checks the narrower target of two, which must read the wider one's panels.
#[track_caller]
fn check_strips(case: &Case, targets: [&str; 2], algorithm: &str, precision: Precision) {
    let (isa, mut options) = (Isa::named(targets[1]), beside(targets[1], &targets, 1));
    options.config = Config::default().with("algorithm", algorithm);
    options.precision = precision;
    let plans = compile_all(std::slice::from_ref(&case.graph), &options).unwrap().plans;
    let mut chosen = plans[0].steps.iter().map(|it| &it.choice.candidates[it.choice.chosen]);
    let tile = chosen.find_map(|config| config.get("tile")).unwrap();
    let width: usize = tile.split_once('x').unwrap().1.parse().unwrap();
    assert!(width > isa.floats.tile_rows.len() * isa.floats.lanes, "{algorithm} {tile}");
    if isa.is_present() {
        // A clamp hides how large the sums are.
        let tolerance = if precision == Precision::F32 { 2e-4 } else { 4e-2 };
        case.compare(&options, &evaluate(&case.graph, &case.inputs).unwrap(), Some(tolerance));
    }
}

#[test]
fn strips_of_wide_panels_give_the_right_answers() {
    for columns in [385, 406, 416, 447] {
        for targets in [X86, ["avx2", "portable"]] {
            check_strips(&linear(43, 70, columns), targets, "direct", Precision::F32);
        }
    }
    check_strips(&linear(43, 70, 389), X86, "direct", Precision::F16);
    let images: [(&[usize], &[usize], &[&str]); 2] = [
        (&[1, 8, 24, 16], &[3, 3], &["direct", "gathered", "winograd2", "winograd4"]),
        (&[1, 144, 32], &[5], &["winograd4"]),
    ];
    for (shape, taps, algorithms) in images {
        let mut case = Case::default();
        // A tile that meets infinity reads the panels in another way.
        let x: Tensor = with_elements(&case.random(DType::F32, shape), &[(777, f64::INFINITY)]);
        let x = case.input(x);
        let y = conv(&mut case, x, taps, 389);
        case.finish(y, 1);
        algorithms.iter().for_each(|algorithm| check_strips(&case, X86, algorithm, Precision::F32));
    }
}

#[test]
fn codes_are_stored_once_where_the_groups_agree() {
    let mut case = Case::default();
    let (x, weights) = (
        case.operand(DType::I8, &[128, 1536], Dense),
        case.operand(DType::I8, &[1536, 96], Constant),
    );
    case.apply(Op::QuantisedMatMul { zeros: [0; 2] }, &[x, weights]);
    for targets in [["neondot", "neon"], ["avx512", "avx2"]] {
        assert_stored_once(std::slice::from_ref(&case.graph), &targets, 1);
    }
}
