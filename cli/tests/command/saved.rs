use std::fs;

use crate::{Scene, assert_mentions};

#[test]
fn a_saved_plan_stands_for_its_model_in_every_command() {
    let Some(scene) = Scene::new("dense") else { return };
    let mut original = scene.json("inspect dense --dim N=5 --input x.npy shift.npy --json");
    fs::remove_dir_all(scene.path("dense/test_data_set_0")).unwrap();
    for file in ["net.plan", "net.json"] {
        scene.expect(0, &format!("build dense --out {file}"));
        scene.expect(0, &format!("verify dense --model {file}"));
        scene.expect(0, &format!("run {file} --input x.npy shift.npy --output-dir npy"));
        scene.expect(0, &format!("run {file} --input x.npy shift.npy --output-dir pb --format pb"));
        scene.python("check_dense");
        assert_eq!(scene.json(&format!("bench {file} --json --runs 3"))["runs"], 3);
        original["model"] = file.into();
        assert_eq!(scene.json(&format!("inspect {file} --json")), original);
    }
    scene.expect(0, "build dense --self-test --out tested.plan");
    assert_mentions(&scene.expect(0, "verify tested.plan").stdout, &["self-test", "1 passed"]);
    scene.expect(0, "build net.json --out again.plan");
    scene.expect(0, "build again.plan --out again.json");
    assert!(
        fs::read(scene.path("again.json")).unwrap() == fs::read(scene.path("net.json")).unwrap()
    );
}

#[test]
fn a_plan_that_is_spoilt_or_misused_is_refused() {
    let Some(scene) = Scene::new("dense") else { return };
    scene.expect(0, "build dense --dim N=5 --input x.npy shift.npy --out net.plan");
    let plan = fs::read(scene.path("net.plan")).unwrap();
    let changed = |at: usize| [&plan[..at], &[plan[at] ^ 1], &plan[at + 1..]].concat();
    fs::write(scene.path("cut.plan"), &plan[..plan.len() - 1]).unwrap();
    fs::write(scene.path("flipped.plan"), changed(plan.len() - 70)).unwrap();
    fs::write(scene.path("later.plan"), changed(8)).unwrap();
    let other = if cfg!(target_arch = "aarch64") { "avx2" } else { "neon" };
    scene.expect(0, &format!("build dense --target {other} --out other.plan"));
    assert_eq!(scene.json("inspect other.plan --json")["target"], other);

    for (arguments, parts) in [
        ("bench cut.plan", &["cut.plan", "cut off"][..]),
        ("bench flipped.plan", &["flipped.plan", "checksum"]),
        ("bench later.plan", &["version 3", "update the loader"]),
        ("bench other.plan", &[other, "lacks"]),
        ("bench net.plan --target gfx942", &["not gfx942", "already compiled"]),
        ("verify net.plan", &["--self-test"]),
        ("bench net.plan --threads 2", &["already compiled"]),
        ("tune net.plan --tuning table.toml", &["already compiled"]),
        ("run net.plan --input wide.npy shift.npy --output-dir out", &["f32[5, 4]", "f32[5, 6]"]),
        ("build dense/model.onnx --dim N=1 --out dense/model.onnx", &["overwrite the model"]),
        ("build dense --out nowhere/net.plan", &["nowhere/net.plan"]),
        ("build dense --out net.plan --name net", &["--emit c"]),
    ] {
        assert_mentions(&scene.expect(2, arguments).stderr, parts);
    }
    assert!(fs::read(scene.path("net.plan")).unwrap() == plan);
}

#[test]
fn builds_that_race_or_are_killed_leave_a_whole_plan() {
    let Some(scene) = Scene::new("wide") else { return };
    let arguments = ["build wide --out net.plan", "build wide --out net.plan --self-test"];
    let whole = arguments.map(|arguments| {
        scene.expect(0, arguments);
        fs::read(scene.path("net.plan")).unwrap()
    });
    for round in 0..12 {
        let quiet =
            |arguments| scene.command(arguments).stdout(std::process::Stdio::null()).spawn();
        let [mut victim, mut rival] =
            [round % 2, 1 - round % 2].map(|at| quiet(arguments[at]).unwrap());
        for _ in 0..round * 40 {
            assert!(whole.contains(&fs::read(scene.path("net.plan")).unwrap()));
        }
        victim.kill().and_then(|()| victim.wait()).unwrap();
        assert!(rival.wait().unwrap().success());
        assert!(whole.contains(&fs::read(scene.path("net.plan")).unwrap()));
    }
}

#[test]
fn a_lowered_plan_is_judged_by_the_model_in_the_folder() {
    let Some(scene) = Scene::new("rounding.networks") else { return };
    scene.expect(0, "build touchy --precision bf16 --out net.plan");
    assert_mentions(
        &scene.expect(0, "verify touchy --model net.plan").stdout,
        &["within rounding"],
    );
    fs::remove_file(scene.path("touchy/model.onnx")).unwrap();
    let outcome = scene.expect(1, "verify touchy --model net.plan");
    assert_mentions(&(outcome.stdout + &outcome.stderr), &["tolerance 2e-2", "has no graph"]);

    scene.expect(0, "calibrate labels --data labels --ranges net.ranges");
    for (status, model) in [(0, "labels"), (1, "labels/wrong_lane.onnx")] {
        scene.expect(0, &format!("calibrate {model} --data labels --ranges own.ranges"));
        scene
            .expect(0, &format!("build {model} --precision i8 --ranges own.ranges --out net.plan"));
        scene.expect(status, "verify labels --model net.plan --ranges net.ranges");
    }
}

#[test]
fn one_plan_takes_every_size_up_to_its_greatest() {
    let Some(scene) = Scene::new("dense") else { return };
    scene.expect(0, "build dense/model.onnx --dim N=1,8 --out net.plan");
    // The data sets have 2 and 5 rows, so they run padded.
    assert_mentions(&scene.expect(0, "verify dense --model net.plan").stdout, &["3 passed"]);
    scene.expect(0, "build dense/model.onnx --dim N=1,4 --out small.plan");
    let refusal = scene.expect(2, "run small.plan --input x.npy shift.npy --output-dir out").stderr;
    assert_mentions(&refusal, &["`N`", "5"]);
}
