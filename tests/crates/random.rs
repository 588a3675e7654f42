//! Seeded random graphs against ONNX Runtime, with NaN and infinity, and at padded sizes.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::Path;
use std::process::Command;

use hardwire_compiler::import::safetensors::Safetensors;
use hardwire_compiler::import::{ImportOptions, onnx::Model};
use hardwire_compiler::{Instance, Options, Tensor, compile};

use crate::user::{CHECKOUT, UserCrate, succeed};

/// Writes the models and their answers. Gives the seeds whose rows never mix.
fn draw(folder: &Path, count: usize, sizes: &[usize]) -> Option<Vec<usize>> {
    let Some(python) = std::env::var_os("HARDWIRE_PYTHON") else {
        let why = "HARDWIRE_PYTHON is not set; ./test sets it";
        assert!(std::env::var_os("CI").is_none(), "{why}");
        _ = writeln!(std::io::stderr(), "skipped: {why}");
        return None;
    };
    let mut command = Command::new(python);
    command.args(["-B", &format!("{CHECKOUT}/tests/crates/random")]).arg(folder);
    command.args([count].iter().chain(sizes).map(usize::to_string));
    let printed = String::from_utf8(succeed(&mut command).stdout).unwrap();
    Some(printed.lines().map(|seed| seed.parse().unwrap()).collect())
}

/// The input and the right output.
fn stored(folder: &Path, seed: usize, rows: usize) -> [Tensor; 2] {
    let file = Safetensors::open(&folder.join(format!("{seed}.safetensors"))).unwrap();
    ["x", "y"].map(|port| file.tensor(&format!("{port}.{rows}")).unwrap())
}

fn agrees(found: &[f64], expected: &Tensor) -> bool {
    let expected = expected.to_f64s();
    let largest =
        expected.iter().filter(|y| y.is_finite()).fold(1.0, |most: f64, y| most.max(y.abs()));
    let is_close = |(a, b): (&f64, &f64)| {
        a == b || a.is_nan() && b.is_nan() || (a - b).abs() <= 1e-4 * largest
    };
    found.len() == expected.len() && found.iter().zip(&expected).all(is_close)
}

/// `HARDWIRE_SEEDS=5000` searches further.
#[test]
fn each_gives_onnx_runtimes_answer_with_the_optimiser_on_and_off() {
    let count = std::env::var("HARDWIRE_SEEDS").map_or(300, |count| count.parse().unwrap());
    let folder = tempfile::tempdir().unwrap();
    let Some(_) = draw(folder.path(), count, &[2]) else { return };
    let (mut wrong, mut partly_spoilt) = (Vec::new(), 0);
    for seed in 0..count {
        let [x, y] = stored(folder.path(), seed, 2);
        let (mut import, mut options) = (ImportOptions::default(), Options::default());
        import.dims.insert("N".into(), 2);
        let model =
            Model::from_bytes(std::fs::read(folder.path().join(format!("{seed}.onnx"))).unwrap());
        let graph = model.unwrap().import(&import).unwrap().graph;
        for optimise in [true, false] {
            options.optimise = optimise;
            let compiled = compile(&graph, &options).unwrap();
            let found = Instance::new(&compiled).unwrap().run(std::slice::from_ref(&x)).unwrap();
            wrong.extend((!agrees(&found[0].to_f64s(), &y)).then_some((seed, optimise)));
        }
        let first_row = y.narrowed(0, 0..1).to_f64s();
        partly_spoilt += usize::from(
            [true, false].map(|is| first_row.iter().any(|y| y.is_finite() == is)) == [true; 2],
        );
    }
    assert!(wrong.is_empty(), "{wrong:?}");
    assert!(partly_spoilt > count / 5, "only {partly_spoilt} answers show where a NaN stops");
}

/// The crate also calls `hardwire` by another name.
#[test]
fn a_built_crate_answers_each_size_rightly_or_refuses_it() {
    const COUNT: usize = 45;
    const SIZES: [usize; 8] = [1, 2, 3, 4, 5, 6, 7, 8];
    let user = UserCrate::new("padded");
    let manifest = std::fs::read_to_string(user.path("Cargo.toml")).unwrap();
    user.write(
        "Cargo.toml",
        manifest.replace("\nhardwire = {", "\nengine = { package = \"hardwire\","),
    );
    let Some(rowwise) = draw(&user.path(""), COUNT, &SIZES) else { return };
    let (mut models, mut calls) = (String::new(), String::new());
    for seed in 0..COUNT {
        for rows in SIZES {
            user.write(
                &format!("{seed}.{rows}.in"),
                stored(&user.path(""), seed, rows)[0].to_bytes(),
            );
        }
        let shape = stored(&user.path(""), seed, 1)[0].shape()[1..].to_vec();
        let shape: String = shape.iter().map(|size| format!(", {size}")).collect();
        _ = writeln!(models, "#[engine::model(onnx = \"{seed}.onnx\", N = [4, 8])]");
        _ = writeln!(models, "mod m{seed} {{ fn forward(x: Tensor<f32, N{shape}>) -> Tensor; }}");
        _ = writeln!(
            calls,
            "answer({seed}, |rows, x| m{seed}::Model::boxed().run_slices([rows], x).map(Vec::from));"
        );
    }
    let program = include_str!("random/answer.rs");
    user.write("src/main.rs", format!("{program}{models}fn main() {{ {calls} }}"));
    user.run();
    let mut refused = 0;
    for (seed, rows) in (0..COUNT).flat_map(|seed| SIZES.map(|rows| (seed, rows))) {
        let Ok(bytes) = std::fs::read(user.path(&format!("{seed}.{rows}.out"))) else {
            assert!(rows % 4 != 0 && !rowwise.contains(&seed), "seed {seed} refused {rows} rows");
            refused += 1;
            continue;
        };
        let found: Vec<f64> =
            bytes.as_chunks().0.iter().map(|&y| f32::from_le_bytes(y).into()).collect();
        assert!(agrees(&found, &stored(&user.path(""), seed, rows)[1]), "seed {seed}, {rows} rows");
    }
    assert!(refused > 0 && rowwise.len() > COUNT / 2);
}
