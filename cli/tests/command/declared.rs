use std::fs;

use crate::{Scene, assert_mentions};

#[test]
fn a_printed_declaration_gives_the_files_answers() {
    let Some(scene) = Scene::new("dense") else { return };
    let printed = scene.expect(0, "inspect dense/model.onnx --rust --dim N=5").stdout;
    assert_mentions(&printed, &["x: Tensor<f32, 5, 4>", "-> (Tensor<f32, 5, 3>, Tensor<i64, 5>)"]);
    fs::write(scene.path("pinned.rs"), printed).unwrap();
    scene.expect(0, "run pinned.rs --input x.npy shift.npy --output-dir npy");

    let printed = scene.expect(0, "inspect dense/model.onnx --rust --bind shift=shift.npy").stdout;
    let open = printed.replace("bind(", "N = [1, 8], bind(").replace(", 1", ", N");
    fs::write(scene.path("open.rs"), open).unwrap();
    scene.expect(0, "run open.rs::model --input x.npy --output-dir pb --format pb");
    scene.python("check_dense");
}

#[test]
fn a_mistake_in_a_declaration_has_its_line_and_column() {
    let Some(scene) = Scene::new("dense") else { return };
    let model = |name: &str, call: &str| {
        format!(
            "#[hardwire::model]\nmod {name} {{\nfn forward(x: Tensor<f32, 2>) -> Tensor {{ x.{call}() }}\n}}\n"
        )
    };
    fs::write(scene.path("two.rs"), model("good", "relu") + &model("bad", "reul")).unwrap();
    assert_mentions(&scene.expect(2, "inspect two.rs").stderr, &["`good` and `bad`", "::good"]);
    assert_mentions(&scene.expect(2, "inspect two.rs::bad").stderr, &["two.rs:7:45", "`relu`"]);
    assert_mentions(&scene.expect(2, "inspect two.rs::good --bind x=1").stderr, &["only --dim"]);
    assert_eq!(scene.json("inspect two.rs::good --json")["steps"].as_array().unwrap().len(), 1);
}

#[test]
fn a_model_with_a_custom_operator_is_tuned_but_not_run() {
    let Some(scene) = Scene::new("dense") else { return };
    let model = "#[hardwire::model(weights = random(1))] mod net {
        #[custom(cpu = crate::sift)]
        fn sift(x: Tensor<f32, 5, 4>) -> Tensor<f32, 5, 4>;
        fn forward(w: Weights, x: Tensor<f32, 5, 4>) -> Tensor { sift(x).linear(w.fc, 40) }
    }";
    fs::write(scene.path("net.rs"), model).unwrap();
    let refusal = scene.expect(2, "run net.rs --input x.npy --output-dir out").stderr;
    assert_mentions(&refusal, &["`sift` can run only in the program that declares it"]);
    scene.expect(0, "tune net.rs --tuning table.toml --mode rapid");
    scene.expect(0, "inspect net.rs --tuning table.toml --require-tuning");
}

#[test]
fn paths_start_from_the_package_and_not_from_a_workspace_inside_it() {
    let Some(scene) = Scene::new("dense") else { return };
    fs::write(scene.path("Cargo.toml"), "[package]").unwrap();
    fs::write(scene.path("dense/Cargo.toml"), "[workspace]").unwrap();
    let model = r#"#[hardwire::model(onnx = "dense/model.onnx", default_dim = 1)] mod net {}"#;
    fs::write(scene.path("dense/net.rs"), model).unwrap();
    assert_eq!(scene.json("inspect dense/net.rs --json")["inputs"][1]["name"], "shift");
}

#[test]
fn a_printed_declaration_keeps_the_options_and_names_the_sizes_that_it_chose() {
    let Some(scene) = Scene::new("dense") else { return };
    let printed = scene.expect(0, "inspect dense/model.onnx --rust --precision f16 --threads 2");
    assert_mentions(&printed.stdout, &["threads = 2, precision = f16"]);
    assert_mentions(&printed.stderr, &["written as 1: `N` of `x`"]);
    assert_eq!(scene.expect(0, "inspect dense/model.onnx --rust --dim N=1").stderr, "");
}

#[test]
fn a_condition_on_the_machine_holds_as_in_a_build() {
    let Some(scene) = Scene::new("dense") else { return };
    let here = format!("target_arch = {:?}", std::env::consts::ARCH);
    let source = format!(
        "#[cfg_attr({here}, hardwire::model(N = 3))] #[cfg_attr(not({here}), hardwire::model(N = 4))]
         mod net {{ fn forward(x: Tensor<f32, N>) -> Tensor {{ -x }} }}"
    );
    fs::write(scene.path("net.rs"), source).unwrap();
    assert_mentions(&scene.expect(0, "inspect net.rs").stdout, &["f32[3]"]);
}
