//! `calibrate` and `accuracy`.

use crate::Scene;

#[test]
fn ranges_from_any_layout_of_samples_give_a_close_model() {
    let Some(scene) = Scene::new("samples") else { return };
    let read = |name: &str| std::fs::read_to_string(scene.path(name)).unwrap();
    for data in ["files", "stack", "folders"] {
        let wrote = scene.expect(0, &format!("calibrate net --data {data} --ranges {data}.ranges"));
        assert_eq!(wrote.stdout, format!("wrote 2 ranges from 12 samples to {data}.ranges\n"));
        assert_eq!(read(&format!("{data}.ranges")), read("files.ranges"));
    }
    scene.expect(0, "calibrate net --data files --ranges exact.ranges --method min-max");
    scene.python("check_ranges");
    scene.expect(0, "verify net --precision i8 --ranges exact.ranges --tolerance 0.02");
    scene.expect(1, "verify net --precision i8 --ranges exact.ranges --tolerance 0.0001");
    scene.expect(0, "bench net --precision i8 --ranges exact.ranges --profile --runs 1");

    let accuracy = "accuracy net --data files --precision i8 --ranges files.ranges";
    let report = scene.expect(0, &format!("{accuracy} --bound 0.00001")).stdout;
    assert_eq!(report.lines().filter(|line| line.contains(" matmul ")).count(), 2, "{report}");
    assert!(report.contains("keep 2 layers:\nkeep = [\""), "{report}");
    assert!(scene.expect(0, &format!("{accuracy} --bound 0.5")).stdout.contains("as it is"));
    scene.expect(0, "accuracy net --data files --precision i4_weights");
}

#[test]
fn bad_samples_and_ranges_are_named_and_no_file_is_lost() {
    let Some(scene) = Scene::new("samples") else { return };
    scene.expect(0, "calibrate other --data files --ranges other.ranges");
    let earlier = std::fs::read(scene.path("other.ranges")).unwrap();
    for (arguments, complaint) in [
        ("calibrate net --data empty --ranges other.ranges", "empty: this folder has no samples"),
        ("calibrate net --data absent --ranges other.ranges", "cannot read absent"),
        (
            "calibrate net --data wide --ranges other.ranges",
            "1.npy: input `x`: the model takes f32[1, 8], not f32[1, 9]",
        ),
        ("calibrate net --data doubles --ranges other.ranges", "input `x`: f32 cannot hold"),
        ("calibrate net --data nan --ranges other.ranges", "1.npy: input `x`: element 3 is NaN"),
        (
            "calibrate net --data files --ranges other.ranges --method percentile=9",
            "from 50 to 100",
        ),
        ("calibrate net --data files", "add --ranges FILE"),
        ("inspect net --precision i8", "needs the ranges"),
        (
            "inspect net --precision fp8 --ranges other.ranges",
            "other.ranges: these ranges were taken from another model",
        ),
        ("inspect net --precision i8 --ranges net/model.onnx", "not a file of ranges"),
        ("accuracy net --data files", "add --precision"),
    ] {
        let stderr = scene.expect(2, arguments).stderr;
        assert!(stderr.contains(complaint), "{arguments}: {stderr}");
    }
    assert_eq!(std::fs::read(scene.path("other.ranges")).unwrap(), earlier);
}

#[test]
fn a_declaration_is_calibrated_before_its_ranges_exist() {
    let Some(scene) = Scene::new("samples") else { return };
    let source = r#"#[hardwire::model(onnx = "net/model.onnx", precision = i8, ranges = "net.ranges")] mod net {}"#;
    std::fs::write(scene.path("Cargo.toml"), "").unwrap();
    std::fs::write(scene.path("main.rs"), source).unwrap();
    assert!(scene.expect(2, "inspect main.rs").stderr.contains("there is no file net.ranges"));
    scene.expect(0, "calibrate main.rs --data stack --ranges net.ranges");
    assert!(scene.expect(0, "inspect main.rs").stdout.contains("::code_product"));
}
