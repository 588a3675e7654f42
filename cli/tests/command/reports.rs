use serde_json::json;

use crate::{Scene, assert_mentions};

#[test]
fn inspect_gives_ports_steps_and_memory() {
    let Some(scene) = Scene::new("dense") else { return };
    let report = scene.json("inspect dense --json");
    assert_eq!(report["inputs"][0], json!({ "name": "x", "type": "f32", "shape": [2, 4] }));
    assert_eq!(report["outputs"][1], json!({ "name": "best", "type": "i64", "shape": [2] }));
    assert_eq!(report["macs"], 2 * 4 * 3);
    assert!(report["weight_bytes"].as_u64().unwrap() >= 4 * 3 * 4);
    assert!(report["arena_bytes"].as_u64().unwrap() >= report["peak_live_bytes"].as_u64().unwrap());

    let text = scene.expect(0, "inspect dense").stdout;
    assert_mentions(&text, &["f32[2, 4]", "arena", report["steps"][0]["kernel"].as_str().unwrap()]);
    assert_mentions(&scene.expect(0, "inspect dense --graph").stdout, &["matmul"]);
}

#[test]
fn each_way_of_fixing_a_dimension_works() {
    let Some(scene) = Scene::new("dense") else { return };
    for options in ["--dim N=5", "--shape x=5x4", "--default-dim 5", "--input x.npy shift.npy"] {
        let report = scene.json(&format!("inspect dense/model.onnx --json {options}"));
        assert_eq!(report["outputs"][0]["shape"], json!([5, 3]), "{options}");
    }
    let report = scene.json("inspect dense --json --bind shift=1,2,3 --outputs product");
    assert_eq!(report["outputs"], json!([{ "name": "product", "type": "f32", "shape": [2, 3] }]));
}

#[test]
fn bench_gives_ordered_times_and_a_share_for_each_step() {
    let Some(scene) = Scene::new("dense") else { return };
    let report = scene.json("bench dense/model.onnx --dim N=3 --json --profile --runs 25");
    let times = ["min_ms", "median_ms", "p99_ms"].map(|key| report[key].as_f64().unwrap());
    assert!(times[0] > 0.0 && times.is_sorted(), "{report}");
    assert_eq!(report["runs"], 25);
    let steps = report["steps"].as_array().unwrap();
    let total: f64 = steps.iter().map(|step| step["share"].as_f64().unwrap()).sum();
    assert!((total - 1.0).abs() < 1e-9, "{report}");
    let text = scene.expect(0, "bench dense --profile --seconds 0").stdout;
    assert_mentions(&text, &["share", "median", "10 runs"]);
}

#[test]
fn a_closed_pipe_changes_no_exit_status() {
    let Some(scene) = Scene::new("spoilt") else { return };
    for (arguments, status) in [("inspect dense", 0), ("verify nan", 1), ("inspect missing", 2)] {
        let (_, closed) = std::io::pipe().unwrap();
        let mut command = scene.command(arguments);
        command.stdout(closed.try_clone().unwrap()).stderr(closed);
        assert_eq!(command.status().unwrap().code(), Some(status), "{arguments}");
    }
}
