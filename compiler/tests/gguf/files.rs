//! Reading files, sound and damaged, and naming their tensors in a declaration.

use std::fs;
use std::path::Path;

use hardwire_compiler::import::gguf::Gguf;
use hardwire_compiler::{Result, Tensor, declared, evaluate};

use crate::{PACKED, TYPES, types};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/gguf");
const PARTS: [&str; 2] = ["llama-00001-of-00002.gguf", "llama-00002-of-00002.gguf"];

#[test]
fn every_type_has_the_values_that_its_makers_give_it() {
    for name in PACKED.into_iter().chain(["F16", "BF16"]) {
        let [found, expected] =
            [name, &format!("{name}.answer")].map(|name| types().tensor(name).unwrap());
        assert_eq!(found.shape(), expected.shape());
        assert!(found.to_f64s() == expected.to_f64s(), "{name}");
    }
    let refusal = types().tensor("unread").unwrap_err().to_string();
    assert!(refusal.contains("`unread`") && refusal.contains("IQ2_XXS"), "{refusal}");
}

/// What a declaration with this body gives, in a folder that has its weights.
fn declare(folder: &Path, settings: &str, body: &str) -> Result<Tensor> {
    let function =
        format!("fn forward(w: Weights, x: Tensor<f32, 1, 32>) -> Tensor<f32, 1, 18> {{ {body} }}");
    let file = folder.join("net.rs");
    fs::write(folder.join("Cargo.toml"), "[package]").unwrap();
    fs::write(&file, format!("#[hardwire::model({settings})] mod net {{ {function} }}")).unwrap();
    let graph = declared::load(&file, None)?.graphs.remove(0);
    Ok(evaluate(&graph, &[llama().tensor("x")?])?.remove(0))
}

fn llama() -> Gguf {
    Gguf::open(&Path::new(FOLDER).join(PARTS[0])).unwrap()
}

fn with_parts(parts: &[&str]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for part in parts {
        fs::copy(Path::new(FOLDER).join(part), folder.path().join(part)).unwrap();
    }
    folder
}

const AS_PUBLISHED: &str = "let a = w.model.layers[0].self_attn; \
    concat([x.linear(a.q_proj), x.linear(a.k_proj)], 1)";

#[test]
fn a_declaration_names_tensors_as_the_file_does_or_as_their_checkpoint_did() {
    let (folder, expected) = (with_parts(&PARTS), llama().tensor("y").unwrap().to_f64s());
    let as_stored = "concat([x.linear(w.blk[0].attn_q), x.linear(w.blk[0].attn_k)], 1)";
    let interleaved = (0..18).map(|at| expected[at / 6 * 6 + at % 2 * 3 + at % 6 / 2]).collect();
    for (part, body, expected) in
        [(PARTS[0], as_stored, &interleaved), (PARTS[1], AS_PUBLISHED, &expected)]
    {
        let settings = format!(r#"weights = "{part}", ignore = ["x", "y"]"#);
        let found = declare(folder.path(), &settings, body).unwrap().to_f64s();
        assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-4), "{found:?}");
    }
    let body =
        "let q = x.linear(w.model.layers[0].self_attn.q_proj); concat([q, q.narrow(1, 0, 6)], 1)";
    let settings = format!(r#"weights = "{}", ignore = ["x", "y"]"#, PARTS[0]);
    let refusal = declare(folder.path(), &settings, body).unwrap_err().to_string();
    assert!(refusal.contains("never uses `model.layers.0.self_attn.k_proj.weight`"), "{refusal}");
}

#[test]
fn a_damaged_file_is_refused_with_its_name_and_the_cause() {
    let folder = with_parts(&PARTS[..1]);
    let refused = |name: &str, words: &str| {
        let refusal = declare(folder.path(), &format!("weights = {name:?}"), AS_PUBLISHED);
        let refusal = refusal.unwrap_err().to_string();
        assert!(refusal.contains(name) && refusal.contains(words), "{refusal}");
    };
    refused(PARTS[0], "llama-00002-of-00002.gguf is missing");
    fs::rename(folder.path().join(PARTS[0]), folder.path().join("alone.GGUF")).unwrap();
    refused("alone.GGUF", "one of 2 parts");

    let changed =
        |at: usize, bytes: &[u8]| [&TYPES[..at], bytes, &TYPES[at + bytes.len()..]].concat();
    // A listing is a name, a rank, two sizes, a type and an offset.
    let listing = TYPES.windows(4).position(|name| name == b"Q4_1").unwrap();
    for (contents, words) in [
        (Vec::new(), "cut off"),
        (TYPES[..300].to_vec(), "cut off"),
        (TYPES[..5000].to_vec(), "`Q4_0.answer` ends at byte"),
        (changed(0, b"\x01\x02"), "not a GGUF file"),
        (changed(4, &[1]), "version 1"),
        (changed(4, &[0, 0, 0, 3]), "big-endian"),
        (changed(listing, b"Q4_0"), "`Q4_0` is listed twice"),
        (changed(listing + 4, &[200]), "200 dimensions"),
        (changed(listing + 8, &[1]), "blocks of 32, and a row has 513"),
        (changed(listing + 16, &[255; 8]), "`Q4_1`"),
        (changed(listing + 28, &[32, 0, 0]), "`Q4_1` cannot start at 32"),
        (b"<!DOCTYPE html><html>".to_vec(), "a web page"),
    ] {
        fs::write(folder.path().join("bad.gguf"), contents).unwrap();
        refused("bad.gguf", words);
    }
}

#[test]
fn no_change_to_a_header_makes_the_reader_panic() {
    let parts = PARTS.map(|part| fs::read(Path::new(FOLDER).join(part)).unwrap());
    let (mut whole, mut outcomes) = (parts[0].clone(), [0, 0]);
    // Without these settings, the first part is a file of its own.
    for at in 0..whole.len() - 6 {
        if whole[at..].starts_with(b"split.") {
            whole[at] = b'_';
        }
    }
    for (at, byte) in (0..whole.len().min(520)).flat_map(|at| [0, 3, 64, 255].map(|it| (at, it))) {
        let mut file = whole.clone();
        file[at] = byte;
        let read = Gguf::from_bytes(file).and_then(|file| {
            let mut names = file.names().chain(file.aliases().map(|(old, _)| old));
            names.try_for_each(|name| file.tensor(name).map(|it| drop(it.to_bytes())))
        });
        outcomes[usize::from(read.is_ok())] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 200), "{outcomes:?}");
}
