use std::fs;

use crate::{Scene, assert_mentions};

#[track_caller]
fn assert_refused(scene: &Scene, cases: &[(&str, &[&str])]) {
    for (arguments, mentions) in cases {
        let outcome = scene.expect(2, arguments);
        assert_eq!(outcome.stdout, "", "{arguments}");
        assert_mentions(&outcome.stderr, mentions);
    }
}

#[test]
fn a_bad_model_is_named() {
    let Some(scene) = Scene::new("unknown") else { return };
    let model = fs::read(scene.path("unknown/model.onnx")).unwrap();
    fs::write(scene.path("cut.onnx"), &model[..model.len() / 2]).unwrap();
    fs::write(scene.path("empty.onnx"), "").unwrap();
    fs::write(scene.path("lfs.onnx"), "version https://git-lfs.github.com/spec/v1\n").unwrap();
    assert_refused(
        &scene,
        &[
            ("inspect missing.onnx", &["missing.onnx"]),
            ("inspect cut.onnx", &["cut.onnx"]),
            ("inspect empty.onnx", &["empty.onnx"]),
            ("inspect lfs.onnx", &["lfs.onnx", "git lfs pull"]),
            ("inspect .", &["no model.onnx"]),
            ("bench unknown", &["model.onnx", "Frobnicate"]),
        ],
    );
}

#[test]
fn a_bad_tensor_is_named() {
    let Some(scene) = Scene::new("dense") else { return };
    let array = fs::read(scene.path("x.npy")).unwrap();
    fs::write(scene.path("cut.npy"), &array[..array.len() - 1]).unwrap();
    assert_refused(
        &scene,
        &[
            ("run dense --output-dir out --input x.npy", &["`shift` is not given"]),
            ("run dense --output-dir out --input x.npy x.npy wide.npy", &["left for wide.npy"]),
            ("run dense --output-dir out --input y=x.npy", &["no input `y`", "`x`, `shift`"]),
            ("run dense --output-dir out --input x=x.npy x=x.npy", &["given twice"]),
            ("run dense --output-dir out --input wide.npy shift.npy", &["`x`", "[5, 6]"]),
            ("run dense --output-dir out --input doubles.npy shift.npy", &["`x`", "f32", "f64"]),
            ("run dense --output-dir out --input text.npy shift.npy", &["text.npy", "<U1"]),
            ("run dense --output-dir out --input cut.npy shift.npy", &["cut.npy", "80 bytes"]),
            ("run dense/model.onnx --output-dir out --dim N=1", &["`x`", "--input"]),
            ("run dense --output-dir x.npy", &["cannot create x.npy"]),
        ],
    );
    assert!(!scene.path("out").exists());
}

#[test]
fn a_bad_option_is_named() {
    let Some(scene) = Scene::new("dense") else { return };
    assert_refused(
        &scene,
        &[
            ("", &["Usage"]),
            ("inspect dense/model.onnx", &["`x`", "open"]),
            ("inspect dense --target z80", &["z80", "portable"]),
            ("inspect dense --precision f8", &["f8", "f16"]),
            ("inspect dense --threads 0", &["--threads"]),
            ("inspect dense --shape x=2xfour", &["1x3x224x224"]),
            ("inspect dense --shape z=2x4", &["`z`"]),
            ("inspect dense --bind z=1", &["`z`"]),
            ("inspect dense --bind shift=one", &["--bind shift", "one"]),
            ("inspect dense --outputs scoers", &["scoers"]),
            ("inspect dense --json --rust", &["--json"]),
            ("verify dense --tolerance nan", &["--tolerance"]),
            ("bench dense --runs 0", &["--runs"]),
        ],
    );
}
