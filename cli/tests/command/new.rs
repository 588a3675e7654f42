use std::fs;

use crate::{Scene, assert_mentions};

// .ci/package builds and runs such a crate.
#[test]
fn a_new_crate_holds_the_model_and_depends_on_this_checkout() {
    let Some(scene) = Scene::new("external") else { return };
    scene.expect(0, "new 1st/my.app --model net.onnx --threads 2 --self-test --max-ram 1KiB");
    let read = |path| fs::read_to_string(scene.path(path)).unwrap();
    let checkout = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let dependency = format!("hardwire = {{ path = {:?} }}", checkout.canonicalize().unwrap());
    assert_mentions(&read("1st/my.app/Cargo.toml"), &["name = \"my-app\"", &dependency]);
    assert_mentions(&read("1st/my.app/src/main.rs"), &["max_ram = 1024", "model.self_test()?"]);
    for original in ["net.onnx", "data/weights.bin"] {
        fs::remove_file(scene.path(original)).unwrap();
    }
    scene.expect(0, "verify dense --model 1st/my.app/src/main.rs");

    fs::create_dir(scene.path("gpu")).unwrap();
    let options = "--target gfx942 --hardwire-git file:///a\"b";
    scene.expect(0, &format!("new gpu --model dense/model.onnx {options}"));
    let manifest: toml_edit::DocumentMut = read("gpu/Cargo.toml").parse().unwrap();
    assert_eq!(manifest["dependencies"]["hardwire"]["features"][0].as_str(), Some("gpu"));
    let compiler = &manifest["build-dependencies"]["hardwire-compiler"];
    assert_eq!(compiler["git"].as_str(), Some("file:///a\"b"));
}

#[test]
fn nothing_is_written_over_or_left_half_made() {
    let Some(scene) = Scene::new("dense") else { return };
    scene.python("unknown");
    for (arguments, message) in [
        ("new dense --model dense/model.onnx", "not an empty folder"),
        ("new app --model unknown/model.onnx", "Frobnicate"),
        ("new app --model missing.onnx", "missing.onnx"),
        ("new app --model dense/model.onnx --hardwire-path dense", "no checkout"),
        ("new app --model dense/model.onnx --max-ram 10", "peak at step"),
    ] {
        assert_mentions(&scene.expect(2, arguments).stderr, &[message]);
        assert!(!scene.path("app").exists() && !scene.path("dense/Cargo.toml").exists());
    }
}
