//! What a build notices, and what it leaves behind.

use std::fs;

use hardwire_compiler::{DType, Tensor};

use crate::user::{TARGET, UserCrate, safetensors, succeed};

/// The small model's weights are a literal, and the large one's go through the assembler.
const TWO_MODELS: &str = r#"
#[hardwire::model(weights = "small.safetensors")]
mod small {
    fn forward(w: Weights, x: Tensor<f32, 1, 4>) -> Tensor<f32, 1, 4> { x.linear(w.fc) }
}
#[hardwire::model(weights = "large.safetensors")]
mod large {
    fn forward(w: Weights, x: Tensor<f32, 1, 401>) -> Tensor<f32, 1, 401> { x.linear(w.fc) }
}
fn main() {
    let small = small::Model::boxed().run(&small::Input::splat(1.0))[3];
    let large = large::Model::boxed().run(&large::Input::splat(1.0))[400];
    print!("{small} {large} {}", large::WEIGHT_BYTES);
}
"#;

/// Zeros, but for the last weight.
fn weights(width: usize, last: f32) -> Vec<u8> {
    let mut values = vec![0.0; width * width];
    values[width * width - 1] = last;
    let bias = Tensor::splat(DType::F32, &[width], 0);
    safetensors(&[("fc.weight", Tensor::new(&[width, width], &values)), ("fc.bias", bias)])
}

/// The files of this size that wait for the assembler.
fn blobs(bytes: u64) -> usize {
    let scripts = fs::read_dir(format!("{TARGET}/debug/build")).unwrap().flatten();
    let files = scripts.flat_map(|script| fs::read_dir(script.path().join("out"))).flatten();
    files.flatten().filter(|file| file.metadata().is_ok_and(|x| x.len() == bytes)).count()
}

#[test]
fn editing_one_weight_changes_the_next_incremental_builds_answer() {
    let user = UserCrate::new("edited");
    user.write("src/main.rs", TWO_MODELS);
    let run = || {
        let output = succeed(
            user.cargo("run")
                .env("CARGO_PROFILE_DEV_INCREMENTAL", "true")
                .env_remove("CARGO_INCREMENTAL"),
        );
        let [printed, log] = [output.stdout, output.stderr].map(|x| String::from_utf8(x).unwrap());
        let (answers, bytes) = printed.rsplit_once(' ').unwrap();
        (answers.to_owned(), log.contains("Compiling edited"), blobs(bytes.parse().unwrap()))
    };
    user.write("small.safetensors", weights(4, 1.0));
    user.write("large.safetensors", weights(401, 2.0));
    let (answers, _, blobs) = run();
    assert_eq!((answers.as_str(), blobs > 0), ("1 2", true));
    assert_eq!(run(), ("1 2".into(), false, blobs), "nothing changed");
    user.write("large.safetensors", weights(401, 3.0));
    assert_eq!(run(), ("1 3".into(), true, blobs));
    user.write("small.safetensors", weights(4, 4.0));
    assert_eq!(run(), ("4 3".into(), true, blobs));
}

#[test]
fn a_debug_build_with_megabytes_of_arena_runs_on_a_small_stack() {
    let user = UserCrate::new("small-stack");
    user.copy("tests/crates/small_stack.rs", "src/main.rs");
    assert_eq!(user.run(), "1.000\n");
}

#[test]
fn a_build_script_generates_a_model_from_a_graph() {
    let user = UserCrate::new("generated");
    let script = r#"
        use hardwire_compiler::{DType, Graph, Options, Result, Tensor, TensorType, generate};
        fn main() -> Result<()> {
            let (mut graph, mut options) = (Graph::new(), Options::default());
            let x = graph.input("x", TensorType::new(DType::F32, [1, 300]))?;
            let values: Vec<f32> = (0..90_000).map(|at| (at / 300) as f32).collect();
            let weight = graph.constant(Tensor::new(&[300, 300], &values));
            let y = graph.linear(x, weight, None)?;
            graph.output("\"); panic!(\"", y);
            graph.output("x", x);
            options.target = "portable".parse()?;
            generate("net", &graph, &options)
        }"#;
    let program = r#"
        include!(concat!(env!("OUT_DIR"), "/net.rs"));
        fn main() { print!("{}", net::Model::boxed().run(&net::Input::splat(1.0)).panic[2]); }"#;
    user.write("build.rs", script);
    user.write("src/main.rs", program);
    assert_eq!(user.run(), "600");
}

#[test]
fn the_first_example_runs_in_a_crate_of_its_own() {
    let user = UserCrate::new("fashion");
    for file in ["main.rs", "pictures.rs", "pictures.bin"] {
        user.copy(&format!("examples/fashion/{file}"), &format!("src/{file}"));
    }
    user.copy("examples/fashion/weights.safetensors", "weights.safetensors");
    let report = user.run();
    let right = report.split("accuracy: ").nth(1).and_then(|rest| rest.split(' ').next());
    assert!(right.unwrap().parse::<usize>().unwrap() >= 260, "{report}");
}
