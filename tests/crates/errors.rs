//! Each file in `errors/` is a program with a mistake, beside all that rustc must say about it.
//!
//! `HARDWIRE_BLESS=1` writes the `.stderr` files afresh.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use hardwire_compiler::{DType, Tensor};
use serde_json::Value;

use crate::user::{CHECKOUT, UserCrate, safetensors};

/// The files that the programs name.
fn add_files(user: &UserCrate) {
    let ones = |shape: &[usize]| Tensor::splat(DType::F32, shape, 1);
    let weights = safetensors(&[
        ("layer1.conv1.weight", ones(&[4, 1, 3, 3])),
        ("fc.weight", ones(&[10, 4])),
        ("fc.bias", ones(&[10])),
    ]);
    user.write("net.safetensors", &weights);
    user.write("cut.safetensors", &weights[..weights.len() - 10]);
    user.write("pointer.safetensors", "version https://git-lfs.github.com/spec/v1\noid sha256:0\n");
    user.write("net-00001-of-00002.safetensors", &weights);
    user.write("net.ort", b"\x14\0\0\0ORTM");
    for name in ["open.onnx", "vendor.onnx"] {
        user.copy(&format!("tests/models/fixtures/{name}"), name);
    }
    user.write("cut.onnx", &fs::read(user.path("open.onnx")).unwrap()[..60]);
}

/// Builds the programs whose names `chosen` accepts, and compares what rustc says.
fn check(user: &UserCrate, chosen: fn(&str) -> bool) {
    let folder = Path::new(CHECKOUT).join("tests/crates/errors");
    let mut said = BTreeMap::new();
    for file in fs::read_dir(&folder).unwrap() {
        let file = file.unwrap().file_name().into_string().unwrap();
        if let Some(name) = file.strip_suffix(".rs").filter(|name| chosen(name)) {
            user.copy(&format!("tests/crates/errors/{file}"), &format!("src/bin/{file}"));
            said.insert(name.to_owned(), String::new());
        }
    }
    let output = user.cargo("build --bins --keep-going --message-format json").output().unwrap();
    for line in String::from_utf8(output.stdout).unwrap().lines() {
        let line: Value = serde_json::from_str(line).unwrap();
        let said = line["target"]["name"].as_str().and_then(|name| said.get_mut(name));
        if let (Some(said), Some(text)) = (said, line["message"]["rendered"].as_str())
            && line["message"]["level"] != "failure-note"
        {
            *said += text;
        }
    }
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(!said.is_empty() && !said.values().any(String::is_empty), "{said:#?}\n{log}");
    for (name, said) in said {
        let (snapshot, said) = (folder.join(name + ".stderr"), said.trim_end().to_owned() + "\n");
        if std::env::var_os("HARDWIRE_BLESS").is_some() {
            fs::write(&snapshot, &said).unwrap();
        }
        let is_same = fs::read_to_string(&snapshot).is_ok_and(|expected| expected == said);
        assert!(is_same, "{} differs from:\n{said}", snapshot.display());
    }
}

#[test]
fn mistakes_are_reported_at_the_users_tokens_and_nothing_follows() {
    let user = UserCrate::new("mistakes");
    add_files(&user);
    check(&user, |name| !name.starts_with("scripted_"));
}

#[test]
fn what_the_build_script_cannot_compile_is_reported_by_the_macro() {
    let user = UserCrate::new("scripted");
    let script = r#"fn main() {
        // SAFETY: there is no other thread yet.
        unsafe { std::env::set_var("HARDWIRE_CLANG", "/absent/clang") };
        hardwire_compiler::build_script();
    }"#;
    user.write("build.rs", script);
    check(&user, |name| name.starts_with("scripted_"));
}
