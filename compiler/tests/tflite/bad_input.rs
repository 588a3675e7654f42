//! Files that are cut off, damaged or not supported, and the options that choose ports.

use std::panic::catch_unwind;
use std::path::PathBuf;
use std::sync::LazyLock;

use hardwire_compiler::import::{ImportOptions, start_at, tflite};
use hardwire_compiler::{Options, compile};

use crate::{CASES, import, written};

static FAULTY: LazyLock<Option<Vec<PathBuf>>> =
    LazyLock::new(|| written("faulty.py", "faulty-tflite", &[]));

fn faulty(name: &str) -> Option<&'static PathBuf> {
    FAULTY.as_ref().map(|all| all.iter().find(|path| path.file_stem().unwrap() == name).unwrap())
}

#[test]
fn each_fault_is_named() {
    for (name, mentions) in [
        (
            "operators",
            &["3 parts", "(FlexErf)", "SELECT_TF_OPS", "(Peaks): this is a custom", "(UNIQUE)"][..],
        ),
        ("recursion", &["(IF)", "nested deeper"]),
        ("index", &["damaged", "tensor 7"]),
        ("short", &["`t1_0`", "only 12 bytes"]),
        ("scale", &["(RELU)", "a scale is NaN"]),
        ("unset", &["`t1_0`", "nothing gives it a value"]),
    ] {
        let Some(path) = faulty(name) else { return };
        let error = import(path).unwrap_err().to_string();
        assert!(mentions.iter().chain([&name]).all(|it| error.contains(it)), "{error}");
    }
}

#[test]
fn a_file_that_is_cut_off_anywhere_is_refused() {
    let Some(whole) = faulty("batch").map(|path| std::fs::read(path).unwrap()) else { return };
    // Its last bytes are padding, or the zero that ends a name.
    for length in 0..whole.len() - 4 {
        let error = tflite::import_bytes(whole[..length].to_vec(), &ImportOptions::default());
        assert!(error.unwrap_err().message().contains("cut off"), "at {length}");
    }
}

#[test]
fn a_size_that_may_change_is_the_files_own_unless_it_is_given() {
    let Some(path) = faulty("batch") else { return };
    let with = |shape: Option<[usize; 2]>| {
        let mut options = ImportOptions::default();
        options.shapes.extend(shape.map(|shape| ("audio".into(), shape.into())));
        let graph = tflite::import(path, &options).map_err(|error| error.to_string())?.graph;
        let (input, output) = (graph.inputs()[0].value, &graph.outputs()[0]);
        assert_eq!(
            [input, output.value].map(|it| graph.scale_of(it)),
            [Some((0.031, -9)), Some((0.25, -7))]
        );
        Ok::<_, String>(format!("{} {}", output.name, graph.ty(output.value)))
    };
    assert_eq!(
        [with(None).unwrap(), with(Some([5, 3])).unwrap()],
        ["level i8[1, 3]", "level i8[5, 3]"]
    );
    assert!(with(Some([1, 4])).unwrap_err().contains("[?, 3]"));
}

#[test]
fn a_model_starts_and_ends_at_inner_tensors() {
    let Some(path) = faulty("operators") else { return };
    let mut options = ImportOptions::default();
    options.outputs = Some(vec!["t1_2".into()]);
    let model =
        start_at(Box::new(tflite::Model::open(path).unwrap()), &[("t1_1".into(), None)], &options)
            .unwrap();
    assert_eq!(model.inputs().unwrap()[0].name, "t1_1");
    let error = model.import(&options, None).unwrap_err().to_string();
    assert!(
        error.contains("Peaks") && !error.contains("Flex") && !error.contains("UNIQUE"),
        "{error}"
    );
}

/// Each may be refused or compiled, but none may panic. `HARDWIRE_FUZZ_ROUNDS` sets the number of
/// mutations of each model.
#[test]
fn seeded_damage_never_panics() {
    const EDGES: [u32; 12] =
        [0, 1, 2, 3, 4, 9, 255, 1 << 16, 1 << 30, 1 << 31, 0x7f80_0000, u32::MAX];
    let rounds = std::env::var("HARDWIRE_FUZZ_ROUNDS").map_or(20, |it| it.parse().unwrap());
    let (mut seed, mut panics) = (1u64, Vec::new());
    let mut below = |bound: usize| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 33) as usize % bound
    };
    for path in CASES.iter().flatten() {
        let whole = std::fs::read(path).unwrap();
        // Small words are sizes, indices, options and offsets, where the others are weights or names.
        let places =
            Vec::from_iter((0..whole.len() - 3).step_by(4).filter(|at| whole[at + 2] == 0));
        for round in 0..rounds {
            let mut bytes = whole.clone();
            for _ in 0..=below(2) {
                match (below(3), places[below(places.len())]) {
                    (0, _) => bytes[below(whole.len())] ^= 1 << below(8),
                    (1, at) => bytes[at] = bytes[at].wrapping_add([1, 255][below(2)]),
                    (_, at) => {
                        bytes[at..][..4].copy_from_slice(&EDGES[below(EDGES.len())].to_le_bytes())
                    }
                }
            }
            let run = move || {
                let graph = tflite::import_bytes(bytes, &ImportOptions::default())?.graph;
                let is_small = graph.values().all(|value| graph.ty(value).elements() < 1 << 16);
                (is_small && round % 8 == 0)
                    .then(|| compile(&graph, &Options::default()))
                    .transpose()
            };
            panics
                .extend(catch_unwind(run).is_err().then(|| format!("{} {round}", path.display())));
        }
    }
    assert!(panics.is_empty(), "{panics:#?}");
}
