//! What a file is taken for, and what is said of one in a format that is not read.

use std::fs;

use crate::{Scene, assert_mentions};

#[test]
fn a_sound_file_in_another_format_is_named_and_never_called_corrupt() {
    let Some(scene) = Scene::new("as_saved.foreign") else { return };
    let refused = |arguments: &str, file: &str, mentions: &[&str]| {
        let stderr = scene.expect(2, arguments).stderr;
        assert_mentions(&stderr, &[&[file], mentions].concat());
        assert!(!stderr.contains("corrupt") && !stderr.contains("again"), "{stderr}");
    };
    let declared = |option: &str, file: &str, mentions: &[&str]| {
        let source = format!("#[hardwire::model({option} = {file:?})] mod net {{}}");
        fs::write(scene.path("net.rs"), source).unwrap();
        refused("inspect net.rs", file, mentions);
    };
    for (file, name, remedy) in [
        ("model.ort", "ORT format", ".onnx file"),
        ("renamed.onnx", "ORT format", ".onnx file"),
        ("model.pt", "PyTorch", "torch.onnx.export"),
        ("old.bin", "PyTorch", "torch.onnx.export"),
        ("model.pkl", "pickle", "ONNX"),
        ("model.onnx.gz", "gzip", "unpack"),
        ("model.zip", "ZIP", "unpack"),
        ("model.tar", "(tar)", "unpack"),
        ("model.tar.bz2", "bzip2", "unpack"),
        ("model.tar.xz", "(xz)", "unpack"),
        ("model.onnxtxt", "ONNX model in text", "onnx.save"),
        ("model.textproto", "ONNX model in text", "onnx.save"),
        ("model.json", "ONNX model in text", "onnx.save"),
        ("model.pbtxt", "GraphDef in text", "as_text=False"),
        ("model.gguf", "GGUF", "optimum-cli"),
        ("model.h5", "HDF5", "load_model"),
        ("model.keras", "Keras", "load_model"),
        ("exported", "SavedModel", "freeze"),
        ("checkpoint", "safetensors", "weights = "),
        ("checkpoint/model.safetensors", "safetensors", "weights = "),
        ("page.onnx", "web page", "link"),
        ("left.npy", "NumPy", "--input"),
        ("net/test_data_set_0/input_0.pb", "ONNX tensor", "--input"),
    ] {
        refused(&format!("inspect {file}"), file, &[name, remedy]);
        ["onnx", "tf"].iter().for_each(|option| declared(option, file, &[name, remedy]));
    }
    declared("onnx", "model.tflite", &["a TensorFlow Lite model", "`tflite`"]);
    declared("tf", "net/model.onnx", &["an ONNX model", "`onnx`"]);
    declared("weights", "net/model.onnx", &["an ONNX model", "`onnx = "]);
    declared("weights", "model.pt", &["PyTorch", "save_file"]);
    for (file, name, remedy) in [
        ("x.csv", "CSV", "numpy.loadtxt"),
        ("x.bin", "raw", "numpy.fromfile"),
        ("x.jpg", "JPEG", "numpy.save"),
        ("model.pt", "PyTorch", "torch.load"),
        ("checkpoint/model.safetensors", "safetensors", "numpy.savez"),
        ("net/model.onnx", "ONNX model", ".npy"),
    ] {
        refused(&format!("bench net --input {file} right.npy"), file, &[name, remedy]);
    }
}

#[test]
fn an_extension_means_the_same_in_capitals() {
    let Some(scene) = Scene::new("wide") else { return };
    scene.expect(0, "build wide --out PLAN.JSON");
    assert!(fs::read(scene.path("PLAN.JSON")).unwrap().starts_with(b"{"));
    let source = r#"#[hardwire::model(onnx = "wide/model.onnx")] mod net {}"#;
    fs::write(scene.path("D.RS"), source).unwrap();
    for model in ["PLAN.JSON", "D.RS", "D.RS::net"] {
        scene.expect(0, &format!("verify wide --model {model}"));
    }
}

#[test]
fn a_byte_order_mark_is_read_past_or_named() {
    let Some(scene) = Scene::new("samples") else { return };
    scene.expect(0, "calibrate net --data files --ranges net.ranges");
    scene.expect(0, "build net --out plan.json");
    for file in ["net.ranges", "plan.json"] {
        let text = format!("\u{feff}{}", fs::read_to_string(scene.path(file)).unwrap());
        let wide: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        fs::write(scene.path(file), wide).unwrap();
    }
    scene.expect(0, "inspect net --precision i8 --ranges net.ranges");
    assert_mentions(&scene.expect(2, "inspect plan.json").stderr, &["byte-order mark"]);
}

#[test]
fn no_file_that_a_model_is_read_from_is_written_over() {
    let Some(scene) = Scene::new("external") else { return };
    fs::write(scene.path("net.rs"), r#"#[hardwire::model(onnx = "net.onnx")] mod net {}"#).unwrap();
    for (command, file) in [
        ("build dense --out", "dense/model.onnx"),
        ("build net.onnx --out", "data/weights.bin"),
        ("build net.rs::net --out", "net.rs"),
        ("inspect net.rs --html", "net.onnx"),
        ("calibrate net.onnx --data dense/test_data_set_0/input_0.pb --ranges", "net.onnx"),
    ] {
        let before = fs::read(scene.path(file)).unwrap();
        assert_mentions(
            &scene.expect(2, &format!("{command} {file}")).stderr,
            &["would overwrite"],
        );
        assert_eq!(fs::read(scene.path(file)).unwrap(), before);
    }
}
