//! Inputs, data sets and samples, as people save them.

use std::fs;

use crate::{Scene, assert_mentions};

#[test]
fn an_input_gives_the_same_answer_however_it_was_saved() {
    let Some(scene) = Scene::new("as_saved.tensors") else { return };
    let run = |inputs: &str| {
        let stderr = scene.expect(0, &format!("run net --output-dir out {inputs}")).stderr;
        (fs::read(scene.path("out/output_0.npy")).unwrap(), stderr)
    };
    scene.expect(0, "verify net upper archived");
    let (expected, _) = run("");
    for (inputs, warning) in [
        ("named.npz", ""),
        ("packed.npz", ""),
        ("nameless.npz", ""),
        ("mixed.npz", ""),
        ("alone.npz right.npy", ""),
        ("right=packed.npz left=alone.npz", ""),
        ("left.npy --bind right=named.npz", ""),
        ("doubles.npy shorts.npy", ""),
        ("python2.npy right.npy", ""),
        ("longer.npy right.npy", "the 5 bytes after it"),
        ("extra.npz", "no input takes `notes`"),
    ] {
        let (found, stderr) = run(&format!("--input {inputs}"));
        assert_eq!(
            (&found, stderr.is_empty()),
            (&expected, warning.is_empty()),
            "{inputs}: {stderr}"
        );
        assert_mentions(&stderr, &[warning]);
    }
    scene.expect(0, "bench net --input packed.npz --runs 1");
    scene.expect(0, "run net --output-dir out --input left=right.npy right=left.npy");
    scene.expect(0, "run net --output-dir out --input left.npy left.npy");
}

#[test]
fn a_tensor_is_never_rounded_or_given_to_a_port_by_guess() {
    let Some(scene) = Scene::new("as_saved.tensors") else { return };
    for (inputs, mentions) in [
        ("inexact.npy right.npy", &["input `left`", "0.1", "element 4 of f64[2, 3]"][..]),
        ("right.npy left.npy", &["right.npy is named after input `right`", "place of `left`"]),
        ("misspelt.npz", &["no input takes `rigth`", "`right` is not given"]),
        ("left.npy right=misspelt.npz", &["no array `right`", "`left`, `rigth`"]),
        ("named.npz left=left.npy", &["`left` is given twice"]),
        ("cut.npz", &["cut.npz", "cannot be unpacked"]),
    ] {
        let stderr = scene.expect(2, &format!("run net --output-dir out --input {inputs}")).stderr;
        assert_mentions(&stderr, mentions);
    }
    let stderr = scene.expect(2, "run half --output-dir out").stderr;
    assert_mentions(&stderr, &["input_0.pb is named after input `right`"]);
    assert!(!scene.path("out").exists());
    fs::create_dir(scene.path("net/test_data_set_1 copy")).unwrap();
    assert_mentions(&scene.expect(0, "verify net").stderr, &["test_data_set_1 copy is not read"]);
}

#[test]
fn no_sample_is_skipped() {
    let Some(scene) = Scene::new("as_saved.sample_folders") else { return };
    let calibrate = |status, data: &str| {
        let outcome = scene.expect(status, &format!("calibrate net --data {data} --ranges r"));
        (fs::read_to_string(scene.path("r")).unwrap(), outcome.stderr)
    };
    let expected = calibrate(0, "files");
    for data in ["upper", "archives", "doubled", "stack/0.npy"] {
        assert_eq!(calibrate(0, data), expected, "{data}");
    }
    let (found, stderr) = calibrate(0, "littered");
    assert_eq!(found, expected.0);
    assert_mentions(&stderr, &["not read as samples: `4.txt`, `README.txt`, `labels.csv`\n"]);
    assert_mentions(&calibrate(2, "lost").1, &["12.csv", "CSV", "numpy.loadtxt"]);
    assert_mentions(&calibrate(2, "images").1, &["no samples", "cat.png", "an image (PNG)"]);
}

#[test]
fn an_archive_holds_the_samples_of_several_inputs() {
    let Some(scene) = Scene::new("as_saved.sample_pairs") else { return };
    let accuracy = "accuracy net --precision f16 --data";
    assert_mentions(&scene.expect(0, &format!("{accuracy} pairs")).stdout, &["3 samples"]);
    assert_mentions(&scene.expect(2, &format!("{accuracy} lacking")).stderr, &["`right` is not"]);
}
