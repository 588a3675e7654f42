//! How a declaration's names find a checkpoint's weights and a model file's ports.

use std::fs;

use crate::{Outcome, Scene, assert_mentions};

/// Checks a declaration against a folder's stored answers.
#[track_caller]
fn verify(scene: &Scene, status: i32, folder: &str, options: &str, items: &str) -> Outcome {
    let source = format!("#[hardwire::model({options})] mod net {{ {items} }}");
    fs::write(scene.path("net.rs"), source).unwrap();
    scene.expect(status, &format!("verify {folder} --model net.rs"))
}

const LAYER: &str = "fn forward(w: Weights, x: Tensor<f32, 2, 4>) -> Tensor { x.linear(w.fc) }";

#[test]
fn a_sharded_checkpoint_is_read_and_tracked_whole_by_any_of_its_names() {
    let Some(scene) = Scene::new("as_saved.checkpoints") else { return };
    for path in [
        "indexed",
        "indexed/model.safetensors.index.json",
        "indexed/model-00001-of-00002.safetensors",
        "bare/",
        "bare/model-00001-of-00002.safetensors",
        "./bare/model-00002-of-00002.safetensors",
        "lettered/a.safetensors",
    ] {
        verify(&scene, 0, "net", &format!("weights = {path:?}"), LAYER);
        let mut tracked =
            hardwire_compiler::declared::load(&scene.path("net.rs"), None).unwrap().files;
        tracked.sort();
        let folder = scene.path(path.trim_start_matches("./").split('/').next().unwrap());
        assert_eq!(tracked, hardwire_compiler::files::entries(&folder).unwrap());
    }
    for (path, complaint) in [
        ("partial/model-00001-of-00002.safetensors", "00002-of-00002.safetensors is missing"),
        ("partial", "00002-of-00002.safetensors is missing"),
        ("stale/a.safetensors", "stale/b.safetensors: it lacks `fc.bias`"),
        ("several", "several checkpoints"),
    ] {
        let stderr = verify(&scene, 2, "net", &format!("weights = {path:?}"), LAYER).stderr;
        assert_mentions(&stderr, &[complaint]);
    }
    // This file is whole, and its layer has no bias.
    verify(&scene, 1, "net", r#"weights = "several/other.safetensors""#, LAYER);
}

#[test]
fn weights_can_be_8_bit_floats_and_a_wildcard_does_not_drop_their_scale() {
    let Some(scene) = Scene::new("as_saved.checkpoints") else { return };
    for kind in ["E4M3", "E4M3FNUZ", "E5M2", "E5M2FNUZ", "E8M0"] {
        verify(&scene, 0, "net", &format!("weights = \"F8_{kind}.safetensors\""), LAYER);
    }
    let ignoring = |pattern| format!("weights = \"scaled.safetensors\", ignore = [{pattern:?}]");
    for pattern in ["*", "fc.*"] {
        let stderr = verify(&scene, 2, "net", &ignoring(pattern), LAYER).stderr;
        assert_mentions(&stderr, &["never uses `fc.weight_scale`", "`fc.weight` may be wrong"]);
    }
    verify(&scene, 1, "net", &ignoring("*_scale"), LAYER);
    let scaled =
        LAYER.replace("linear(w.fc)", "matmul((w.fc.weight * w.fc.weight_scale).t()) + w.fc.bias");
    verify(&scene, 0, "net", &ignoring("*"), &scaled);
}

#[test]
fn a_parameter_goes_by_order_only_where_no_name_says_otherwise() {
    let Some(scene) = Scene::new("as_saved.signatures") else { return };
    for (folder, parameters, complaint) in [
        ("net", "a b", ""),
        ("net", "left other", ""),
        ("net", "left_image right_image", ""),
        ("traced", "input mask scale", ""),
        ("traced", "input_1 input_2 input_3", "did you mean `input.3`?"),
        ("traced", "input_1 input_3 rest", ""),
        ("words", "input mask types", ""),
        ("words", "a attention_mask b", ""),
        ("net", "rigth lfet", "no input `rigth`\nhelp: did you mean `right`?"),
        ("net", "Right other", "did you mean `right`?"),
        ("net", "left rihgt", "did you mean `right`?"),
        ("words", "mask input types", "did you mean `attention_mask`?"),
        ("words", "attention_mask a b", "any of `input_ids` and `token_type_ids`"),
    ] {
        let parameters = parameters.split(' ').map(|name| format!("{name}: Tensor,"));
        let signature = format!("fn forward({});", parameters.collect::<String>());
        let (status, options) =
            (2 * i32::from(!complaint.is_empty()), format!("onnx = \"{folder}/model.onnx\""));
        assert_mentions(&verify(&scene, status, folder, &options, &signature).stderr, &[complaint]);
    }
    let naming = |names| format!("#[outputs({names})] fn forward(left: Tensor, right: Tensor);");
    verify(&scene, 0, "net", r#"onnx = "net/model.onnx""#, &naming("gap, sum"));
    let stderr =
        verify(&scene, 2, "net", r#"onnx = "net/model.onnx""#, &naming("total, gap")).stderr;
    assert_mentions(&stderr, &["`total` would be the file's output `gap`"]);
}
