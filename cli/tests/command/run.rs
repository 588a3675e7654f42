use std::fs;

use crate::Scene;

#[test]
fn outputs_match_onnx_runtime_in_both_formats() {
    let Some(scene) = Scene::new("dense") else { return };
    scene.expect(0, "run dense/model.onnx --input x.npy --input shift.npy --output-dir npy");
    let inputs = "--input shift=shift.npy --input dense/test_data_set_1/input_0.pb";
    scene.expect(0, &format!("run dense {inputs} --output-dir pb --format pb --threads 2"));
    scene.python("check_dense");
}

#[test]
fn every_type_byte_order_and_layout_of_npy_comes_back_equal() {
    let Some(scene) = Scene::new("identity") else { return };
    let files = (0..).map(|index| format!("{index}.npy"));
    let files: Vec<String> = files.take_while(|file| scene.path(file).exists()).collect();
    scene.expect(0, &format!("run identity.onnx --input {} --output-dir out", files.join(" ")));
    scene.python("check_identity");
}

#[test]
fn a_bound_input_takes_no_file() {
    let Some(scene) = Scene::new("dense") else { return };
    scene.expect(0, "run dense --bind shift=shift.npy --input x.npy --output-dir npy");
    fs::rename(scene.path("shift.npy"), scene.path("a=b.npy")).unwrap();
    scene.expect(0, "run dense --bind x=x.npy --input a=b.npy --output-dir pb --format pb");
    scene.python("check_dense");
}

#[test]
fn a_failed_run_leaves_earlier_outputs_alone() {
    let Some(scene) = Scene::new("dense") else { return };
    scene.expect(0, "run dense --output-dir out");
    let before = fs::read(scene.path("out/output_0.npy")).unwrap();
    scene.expect(2, "run dense --input wide.npy shift.npy --output-dir out");
    assert_eq!(fs::read(scene.path("out/output_0.npy")).unwrap(), before);
    assert_eq!(scene.path("out").read_dir().unwrap().count(), 2);
}
