//! Several files, a declaration and a saved plan as the entries of one model.

use crate::{Scene, amd, assert_mentions};

const WIRES: &str = "--state memory=hidden --state total=next --dim T=20 --dim N=1";
const BOTH: &str = "--entry encode,decode --carry-state";

#[test]
fn what_one_file_writes_another_reads() {
    let Some(scene) = Scene::new("entries.translator") else { return };
    scene.expect(0, &format!("build encode decode {WIRES} --self-test --out net.plan"));
    scene.expect(0, "build net.rs --out net.json");
    let files = format!("encode --model decode {WIRES}");
    let rounded = format!("{files} --precision f16");
    for model in [&files, &rounded, "net.plan", "net.rs", "net.json"] {
        let outcome = scene.expect(0, &format!("verify data --model {model} {BOTH}"));
        assert_mentions(&outcome.stdout, &["2 passed"]);
    }
    scene.expect(0, "verify net.plan");
    let inputs = "--input data/test_data_set_0/inputs.npz";
    let outcome =
        scene.expect(0, &format!("run net.plan --entry encode,decode {inputs} --output-dir out"));
    assert_mentions(&outcome.stdout, &["output_0.npy", "f32[1, 64]"]);
    assert_eq!(scene.json("bench net.plan --entry decode --runs 2 --json")["macs"], 64 * 64);

    let report = scene.json(&format!("inspect encode decode {WIRES} --entry encode --json"));
    assert_eq!(report["entries"], serde_json::json!(["encode", "decode"]));
    assert!(report["weight_bytes"].as_u64() < Some(4 * 64 * 80), "one copy: {report}");
    assert_eq!(report["outputs"][0]["name"], "product");
    for model in [&format!("encode decode {WIRES} --outputs y"), "net.rs"] {
        assert_eq!(
            scene.json(&format!("inspect {model} --json"))["outputs"],
            serde_json::json!([])
        );
    }
    assert_mentions(&scene.expect(0, "inspect net.plan").stdout, &["`encode` of", "`decode` of"]);
}

#[test]
fn one_file_can_be_two_entries_with_their_own_sizes() {
    let Some(scene) = Scene::new("entries.translator") else { return };
    let files = "many=decode one=decode --state total=next --dim S=2 --dim N=1 --dim many:N=4,8";
    scene.expect(0, &format!("build {files} --out two.plan"));
    assert_mentions(
        &scene.expect(0, "inspect two.plan --entry many").stdout,
        &["`N` can be 1 to 8"],
    );
    let macs =
        |rest| scene.json(&format!("inspect two.plan --json --entry {rest}"))["macs"].clone();
    assert_eq!([macs("many --dim N=8"), macs("one")], [8 * 64 * 64, 64 * 64]);
}

#[test]
fn a_gpu_keeps_the_states_between_entries() {
    let Some(scene) = amd::scene("entries.translator") else { return };
    let arguments = format!("verify data --model net.rs {BOTH} --target gfx942");
    let outcome = amd::simulated(&scene, "gfx942", &arguments, &[]);
    assert!(outcome.status == Some(0) && outcome.stdout.contains("2 passed"), "{outcome:#?}");
}

#[test]
fn mistakes_are_named() {
    let Some(scene) = Scene::new("entries.translator") else { return };
    for (arguments, parts) in [
        ("bench net.rs", &["`encode`", "`decode`", "--entry NAME"][..]),
        ("bench net.rs --entry decoed", &["did you mean `decode`"]),
        ("inspect encode/model.onnx decode/model.onnx", &["two entries are named `model`"]),
        ("inspect encode net.rs", &["net.rs", "by itself"]),
        ("inspect encode decode --state memory=hiden", &["no file has the output `hiden`"]),
        (
            &format!("inspect encode decode {WIRES} --dim S=3"),
            &["`memory` is f32[20, 64] in `encode`, but f32[3, 64] in `decode`"],
        ),
    ] {
        assert_mentions(&scene.expect(2, arguments).stderr, parts);
    }
}
