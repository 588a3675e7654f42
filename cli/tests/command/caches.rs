//! Exported decoders, whose caches `--cache` makes states.

use crate::{Scene, assert_mentions};

const SIZES: &str = "--cache --dim sequence_length=1 --dim total_sequence_length=12 --dim past=12";

#[test]
fn a_cache_is_written_in_place_and_gives_what_a_growing_one_gives() {
    let Some(scene) = Scene::new("caches.decoders") else { return };
    let files = [format!("grouped.onnx {SIZES}"), format!("plain.onnx {SIZES} --dim size=16")];
    let declared = ["net.rs::bare", "net.rs::signed", "net.rs::listed"];
    for model in files.iter().map(String::as_str).chain(declared) {
        let outcome = scene.expect(0, &format!("verify data --model {model} --carry-state"));
        assert_mentions(&outcome.stdout, &["12 passed"]);
        let report = scene.json(&format!("inspect {model} --json"));
        assert_eq!(report["states"].as_array().map(Vec::len), Some(2), "{report}");
        for step in report["steps"].as_array().unwrap() {
            let sizes = step["shape"].as_array().unwrap().iter().flat_map(|size| size.as_u64());
            let is_cache = sizes.product::<u64>() == 2 * 12 * 16;
            assert_eq!(is_cache, step["operation"] == "write", "{model}: {step}");
        }
    }
    let signature = scene.expect(0, &format!("inspect {} --rust", files[0])).stdout;
    assert_mentions(&signature, &["#[next = \"present.0.key\"]", "State<f32, 1, 2, 12, 16>"]);
}

#[test]
fn bounded_chunks_fill_a_bounded_cache() {
    let Some(scene) = Scene::new("caches.decoders") else { return };
    let model = "grouped.onnx --cache --dim sequence_length=..7 --bind attention_mask=1";
    scene.expect(0, &format!("build {model} --dim past=..12 --out net.plan"));
    let outcome = scene.expect(0, "verify chunks --model net.plan --carry-state");
    assert_mentions(&outcome.stdout, &["4 passed"]);
    let arguments = format!("verify chunks --model {model} --dim past=..11 --carry-state");
    let output = scene.command(&arguments).output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert_mentions(&said, &["the cache is full", "11"]);
}

#[test]
fn a_model_without_a_cache_is_refused() {
    let Some(scene) = Scene::new("dense") else { return };
    let outcome = scene.expect(2, "inspect dense --cache --dim N=1");
    assert_mentions(&outcome.stderr, &["no port is named like a cache", "--state"]);
}
