//! Sizes that only a run knows: bounded dimensions, counts of the data's, and caches that grow.

use crate::{Scene, amd, assert_mentions};

const CACHE: &str =
    "decoder --state past_key_values.0.key=present.0.key --dim sequence_length=..6 --bind mask=0";

fn names(scene: &Scene) -> String {
    std::fs::read_to_string(scene.path("names")).unwrap()
}

#[test]
fn a_saved_plan_takes_any_length_up_to_its_bound() {
    let Some(scene) = Scene::new("bounded.lengths") else { return };
    for name in names(&scene).split(' ') {
        scene.expect(0, &format!("build {name} --dim B=..3 --dim T=..7 --out {name}.plan"));
        let outcome = scene.expect(0, &format!("verify {name} --model {name}.plan"));
        assert_mentions(&outcome.stdout, &["5 passed"]);
    }
    let outcome = scene.expect(2, "run mean.plan --input long.npy --output-dir out");
    assert_mentions(&outcome.stderr, &["`T` can be 1 to 7", "8"]);
    scene.expect(0, "build attention --dim B=2 --dim T=..7 --self-test --out tested.plan");
    scene.expect(0, "verify tested.plan");
}

#[test]
fn work_follows_the_length() {
    let Some(scene) = Scene::new("bounded.lengths") else { return };
    scene.expect(0, "build norms --dim B=1 --dim T=..4096 --out net.plan");
    let macs =
        |length| scene.json(&format!("inspect net.plan --dim T={length} --json"))["macs"].clone();
    assert_eq!([1, 64, 65, 4096].map(macs), [1, 64, 96, 4096].map(|rows| rows * 36));
}

#[test]
fn the_data_can_decide_a_size() {
    let Some(scene) = Scene::new("bounded.data") else { return };
    let outcome = scene.expect(0, &format!("verify {} --capacity 200", names(&scene)));
    assert_mentions(&outcome.stdout, &["30 passed"]);
    scene.expect(0, "build found --self-test --out found.plan");
    scene.expect(0, "verify found.plan");
    scene.expect(0, "verify found --model found.plan");

    assert_mentions(
        &scene.expect(2, "inspect voice/model.onnx").stderr,
        &["(Range)", "`capacity`"],
    );
    let outcome = scene.expect(2, "run voice --capacity 200 --input loud.npy --output-dir out");
    assert_mentions(&outcome.stderr, &["`capacity`", "from 0 to 200"]);
}

#[test]
fn a_cache_grows_in_place_until_it_is_full() {
    let Some(scene) = Scene::new("bounded.decoder") else { return };
    let verify = |status, bound| {
        let bound = format!("--dim past_sequence_length=..{bound}");
        scene.expect(status, &format!("verify {CACHE} {bound} --carry-state"))
    };
    assert_mentions(&verify(0, 12).stdout, &["6 passed"]);
    let outcome = verify(2, 11);
    assert_mentions(&(outcome.stdout + &outcome.stderr), &["5 passed", "has the bound 11"]);
    let timed =
        scene.json(&format!("bench {CACHE} --dim past_sequence_length=..20 --runs 9 --json"));
    assert_eq!(timed["runs"], 9);

    let steps =
        scene.expect(0, &format!("inspect {CACHE} --dim past_sequence_length=..4096")).stdout;
    let whole = steps.lines().filter(|line| line.contains("::") && line.contains("4096"));
    assert!(matches!(Vec::from_iter(whole)[..], [only] if only.contains("::write")), "{steps}");
}

#[test]
fn one_file_starts_a_cache_that_another_grows() {
    let Some(scene) = Scene::new("bounded.prompted") else { return };
    let sizes = "--dim count=..4 --dim past_sequence_length=..9";
    let command =
        format!("verify data --model prompt --model {CACHE} {sizes} --entry prompt,decoder");
    assert_mentions(&scene.expect(0, &command).stdout, &["1 passed"]);
}

#[test]
fn they_run_on_a_gpu() {
    let Some(scene) = amd::scene("bounded.data") else { return };
    scene.python("bounded.lengths");
    scene.python("bounded.decoder");
    for (arguments, summary) in [
        ("assigned suppressed voice --capacity 24000", "9 passed"),
        ("attention --dim B=..3 --dim T=..7", "5 passed"),
    ] {
        let arguments = format!("verify {arguments} --target gfx942");
        let outcome = amd::simulated(&scene, "gfx942", &arguments, &[]);
        assert!(outcome.status == Some(0) && outcome.stdout.contains(summary), "{outcome:#?}");
    }
}
