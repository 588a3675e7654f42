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
