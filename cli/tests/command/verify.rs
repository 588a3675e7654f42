use crate::{Scene, assert_mentions};

#[test]
fn each_data_set_gives_open_dimensions_their_sizes() {
    let Some(scene) = Scene::new("dense") else { return };
    for options in ["", "--threads 2", "--target portable", "--no-optimise", "--outputs best"] {
        let stdout = scene.expect(0, &format!("verify dense {options}")).stdout;
        assert_mentions(&stdout, &["`best` i64[2]: exact", "`best` i64[5]", "3 passed, 0 failed"]);
    }
}

#[test]
fn only_an_input_that_a_shape_depends_on_is_bound() {
    let Some(scene) = Scene::new("reshape") else { return };
    assert_mentions(&scene.expect(0, "verify reshape").stdout, &["f32[2, 3]", "f32[3, 2]"]);
    let inputs = &scene.json("inspect reshape --json")["inputs"];
    assert_eq!(*inputs, serde_json::json!([{ "name": "x", "type": "f32", "shape": [6] }]));
}

#[test]
fn every_kind_of_wrong_output_fails_and_the_rest_still_run() {
    let Some(scene) = Scene::new("spoilt") else { return };
    let stdout = scene.expect(1, "verify value nan shape type integer dense").stdout;
    let failures: Vec<&str> = stdout.lines().filter(|line| line.starts_with("FAIL")).collect();
    let reasons = ["tolerance 1e-4", "expected NaN", "f32[1, 5, 3]", "f64[5, 3]", "5 wrong"];
    assert_eq!(failures.len(), reasons.len(), "{stdout}");
    for (failure, reason) in failures.iter().zip(reasons) {
        assert_mentions(failure, &["test_data_set_1", reason]);
    }
    assert_mentions(&stdout, &["13 passed, 5 failed, 0 could not be run"]);

    scene.expect(0, "verify value --tolerance 2e-3");
    let stdout = scene.expect(1, "verify nan shape type integer --tolerance 100").stdout;
    assert_mentions(&stdout, &["4 failed"]);
    let stdout = scene.expect(2, "verify missing value dense").stdout;
    assert_mentions(&stdout, &["ERROR missing", "5 passed, 1 failed, 1 could not be run"]);
}

#[test]
fn missing_data_is_never_a_pass() {
    let Some(scene) = Scene::new("dense") else { return };
    std::fs::remove_file(scene.path("dense/test_data_set_0/output_1.pb")).unwrap();
    std::fs::remove_file(scene.path("dense/test_data_set_2/input_0.pb")).unwrap();
    let outcome = scene.expect(2, "verify dense");
    assert_mentions(&outcome.stderr, &["stored for output `best`", "stored for input `x`"]);
    assert_mentions(&outcome.stdout, &["1 passed, 0 failed, 2 could not be run"]);
    assert_mentions(&scene.expect(2, "verify .").stderr, &["no data set"]);
}

/// Every way to round more than `f32` does. The ranges are in `net.ranges`.
const LOWERED: [&str; 7] = [
    "--precision f16",
    "--precision bf16",
    "--precision i8 --ranges net.ranges",
    "--precision fp8 --ranges net.ranges",
    "--precision i8_weights",
    "--precision i4_weights",
    "--fast-math",
];

#[test]
fn right_results_pass_at_every_precision_and_say_by_what_rule() {
    let Some(scene) = Scene::new("rounding.networks") else { return };
    for folder in ["scores", "labels", "choices", "touchy"] {
        scene.expect(0, &format!("calibrate {folder} --data {folder} --ranges net.ranges"));
        for options in LOWERED {
            let outcome = scene.expect(0, &format!("verify {folder} {options}"));
            assert!(!outcome.stderr.contains("is not known"), "{outcome:#?}");
        }
    }
    let report = |status, arguments| scene.expect(status, arguments).stdout;
    assert_mentions(&report(0, "verify scores"), &["tolerance 1e-4"]);
    let touchy = report(0, "verify touchy --precision bf16");
    assert_mentions(&touchy, &["; within rounding", "layer by layer: 8 values"]);
    let fixed = report(1, "verify touchy --precision bf16 --tolerance 2e-2");
    assert_mentions(&fixed, &["tolerance 2e-2"]);
    assert_mentions(&report(0, "verify choices --precision bf16"), &["differ; within rounding"]);
    report(1, "verify choices --precision bf16 --outputs codes --tolerance 1");
}

#[test]
fn a_small_fault_fails_however_much_the_precision_loses() {
    let Some(scene) = Scene::new("rounding.networks") else { return };
    for folder in ["scores", "labels"] {
        for fault in ["no_bias", "no_tail", "wrong_lane"] {
            let model = format!("{folder}/{fault}.onnx");
            scene.expect(0, &format!("calibrate {model} --data {folder} --ranges net.ranges"));
            for options in &LOWERED[..4] {
                scene.expect(1, &format!("verify {folder} --model {model} {options}"));
            }
        }
    }
}

#[test]
fn quantised_files_pass_and_their_faulty_twins_fail() {
    let Some(scene) = Scene::new("rounding.quantised") else { return };
    for folder in ["QDQ", "QOperator", "dynamic"] {
        scene.expect(0, &format!("verify {folder} --target portable"));
        for set in 1..3 {
            std::fs::remove_dir_all(scene.path(&format!("{folder}/test_data_set_{set}"))).unwrap();
        }
        let faults = ["wrong_zero", "wrong_lane", "no_bias"];
        for fault in &faults[..if folder == "dynamic" { 2 } else { 3 }] {
            scene.expect(1, &format!("verify {folder} --model {folder}/{fault}.onnx"));
        }
    }
}

#[test]
fn states_are_carried_through_a_sequence_and_never_between_independent_data_sets() {
    let Some(scene) = Scene::new("rounding.sequences") else { return };
    for (status, arguments, parts) in [
        (0, "row", &["as one sequence", "12 passed"][..]),
        (0, "row --carry-state --precision bf16", &["within rounding", "12 passed"]),
        (1, "row --reset-state", &["each from the first states", "1 passed, 11 failed"]),
        (0, "apart", &["each from the first states", "12 passed"]),
        (0, "apart --precision bf16", &["each from the first states", "12 passed"]),
        (1, "apart --carry-state", &["1 passed, 11 failed"]),
        (0, "row apart row", &["36 passed"]),
        (1, "swapped", &["as one sequence", "FAIL  swapped/test_data_set_9", "9 passed"]),
        (2, "resized --carry-state", &["10 passed, 0 failed, 2 could not be run"]),
    ] {
        let outcome = scene.expect(status, &format!("verify {arguments} --state old=new"));
        assert_mentions(&outcome.stdout, parts);
    }
    scene.expect(0, "verify row resized --carry-state");
}
