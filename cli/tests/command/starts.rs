//! Models that start at an inner tensor.

use crate::{Scene, assert_mentions};

#[test]
fn a_model_starts_at_an_inner_tensor_of_a_stated_inferred_or_given_type() {
    let Some(scene) = Scene::new("entries.halves") else { return };
    let pasted = scene.expect(0, "inspect whole --inputs hidden --dim N=5 --rust").stdout;
    std::fs::write(scene.path("pasted.rs"), pasted).unwrap();
    for model in [
        "typed.onnx --inputs hidden",
        "whole --inputs hidden",
        "whole --inputs hidden --dim N=2,8",
        "whole --inputs hidden,shift --shape x=5x4",
        "odd --inputs hidden=f32",
        "tail=whole --inputs tail:hidden",
        "net.rs::bare",
        "net.rs::signed",
        "net.rs::called",
        "pasted.rs",
    ] {
        scene.expect(0, &format!("verify data --model {model}"));
    }
    // The other half of the split still needs the first inputs.
    let report = scene.json("inspect whole --inputs hidden --outputs y,rest --dim N=2 --json");
    let names =
        report["inputs"].as_array().unwrap().iter().map(|port| port["name"].as_str().unwrap());
    assert_eq!(Vec::from_iter(names), ["hidden", "x", "shift", "gain"]);

    for (arguments, part) in [
        ("whole --inputs hiden", "did you mean `hidden`"),
        ("whole --inputs hidden,scaled", "no output needs `scaled`"),
        ("odd --inputs hidden", "--inputs NAME=f32"),
    ] {
        assert_mentions(&scene.expect(2, &format!("inspect {arguments}")).stderr, &[part]);
    }
}
