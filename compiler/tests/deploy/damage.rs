//! Plans that are cut off, changed, or meant for something else.

use hardwire_compiler::{Isa, saved};
use hardwire_loader::internal::Document;
use hardwire_loader::{ErrorKind, Instance, Plan};
use serde_json::{Value, json};

use crate::gallery::stateful;
use crate::support::options;
use crate::{document, draw};

fn small() -> Document<'static> {
    let mut options = options(Isa::Portable, 1);
    options.self_test = true;
    let mut saved = document(&stateful(), &options);
    saved.manifest.notes = Value::Null;
    saved
}

/// A file with a right checksum around any manifest, laid out as the manual says.
pub fn sealed(manifest: &Value, blobs: &[impl AsRef<[u8]>; 3]) -> Vec<u8> {
    let manifest = manifest.to_string();
    let sections = [manifest.as_ref(), blobs[0].as_ref(), blobs[1].as_ref(), blobs[2].as_ref()];
    let mut file = b"\x89HWPLAN\n\x01\0\0\0crc!".to_vec();
    file.extend(sections.iter().flat_map(|section| (section.len() as u64).to_le_bytes()));
    for section in sections {
        file.resize(file.len().next_multiple_of(64), 0);
        file.extend(section);
    }
    let checksum = crc32fast::hash(&file[16..]);
    file[12..16].copy_from_slice(&checksum.to_le_bytes());
    file
}

#[test]
fn every_cut_and_every_flipped_bit_of_a_binary_plan_is_refused() {
    let mut file = small().to_binary();
    for length in 0..file.len() {
        assert!(Plan::from_bytes(&file[..length]).unwrap_err().to_string().contains("cut off"));
    }
    for bit in 0..8 * file.len() {
        file[bit / 8] ^= 1 << (bit % 8);
        assert!(Plan::from_bytes(&file).is_err(), "bit {bit}");
        file[bit / 8] ^= 1 << (bit % 8);
    }
    assert!(Plan::from_bytes(&file).is_ok());
    file.push(0);
    assert_eq!(Plan::from_bytes(&file).unwrap_err().kind(), ErrorKind::Damaged);
}

#[test]
fn json_may_be_reformatted_but_not_changed() {
    let compact = serde_json::from_str::<Value>(&small().to_json()).unwrap().to_string();
    assert!(Plan::from_bytes(compact.as_bytes()).is_ok());
    assert!(Plan::from_bytes(small().to_json().replace('\n', "\r\n").as_bytes()).is_ok());
    for at in (0..compact.len()).step_by(29) {
        let mut file = compact.clone().into_bytes();
        file[at] ^= 1 << (at % 8);
        assert!(Plan::from_bytes(&file).is_err() && Plan::from_bytes(&file[..at]).is_err(), "{at}");
    }
}

#[test]
fn each_check_behind_the_checksum_refuses_what_it_should() {
    use ErrorKind::{Damaged, Newer, WrongTarget};
    let (saved, call) = (small(), "/steps/0/call");
    let (manifest, output) = (json!(saved.manifest), format!("{call}/parameters/output"));
    let jump = manifest["steps"].as_array().unwrap().iter().position(|it| it.get("jump").is_some());
    for (pointer, value, kind, message) in [
        ("/arena_bytes".into(), json!(16), Damaged, "outside the arena"),
        ("/state_bytes".into(), json!(1 << 20), Damaged, "the arena cannot"),
        ("/initial_state".into(), json!(1 << 20), Damaged, "the first state"),
        ("/inputs/ports/0/shape".into(), json!([1u64 << 62, 4]), Damaged, "does not fit"),
        ("/outputs/ports/0/offset".into(), json!(1), Damaged, "does not fit"),
        ("/outputs/ports/2/length_of".into(), json!(2), Damaged, "not a length"),
        ("/self_test/elements/0".into(), json!(3), Damaged, "the self-test"),
        ("/failures".into(), json!([]), Damaged, "there is no failure"),
        (format!("/steps/{}/jump/to", jump.unwrap()), json!(0), Damaged, "no label"),
        (format!("{call}/parts"), json!(0), Damaged, "0 parts"),
        (format!("{output}/address"), json!({ "weights": 0 }), Damaged, "write to the weights"),
        (format!("{output}/address"), json!({ "arena": 1 << 20 }), Damaged, "would touch"),
        (format!("{output}/address"), json!({ "arena": 2 }), Damaged, "can start at byte 2"),
        (format!("{output}/dtype"), json!("F128"), Newer, "\"F128\""),
        (output.clone(), json!({ "tiling": 1 }), Newer, "\"tiling\""),
        (format!("{call}/kernel"), json!("fourier"), Newer, "fourier"),
        ("/steps/0".into(), json!({ "fork": {} }), Newer, "`fork`"),
        ("/target".into(), json!("rvv"), WrongTarget, "\"rvv\""),
        ("/target".into(), json!("gfx942"), Damaged, "a GPU cannot run"),
    ] {
        let mut changed = manifest.clone();
        *changed.pointer_mut(&pointer).unwrap_or_else(|| panic!("{pointer} in {manifest}")) = value;
        let plan = Plan::from_bytes(&sealed(&changed, &saved.blobs));
        // SAFETY: it is refused before anything runs.
        let error = plan.and_then(|plan| unsafe { Instance::new(&plan) }).unwrap_err();
        assert!(
            error.kind() == kind && error.to_string().contains(message),
            "{pointer}: {error:?}"
        );
    }
}

/// Changes one value somewhere in the tree, and mostly a number.
pub fn mutate(value: &mut Value, seed: &mut u64) {
    let children: Vec<&mut Value> = match value {
        _ if draw(seed, 40) == 0 => Vec::new(),
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => Vec::new(),
    };
    if !children.is_empty() {
        let at = draw(seed, children.len());
        return mutate(children.into_iter().nth(at).unwrap(), seed);
    }
    let words = ["F64", "U8", "I64", "Bool", "Load", "Select", "Max", "true", "nan", "", "map"];
    *value = match (value.take(), draw(seed, 12)) {
        (_, 0) => Value::Null,
        (Value::Number(number), choice) => {
            let (n, far) = (number.as_i64().unwrap_or(1), 1i64 << draw(seed, 63));
            let near = [n.wrapping_add(1), n.wrapping_sub(1), n.wrapping_mul(2), n / 2];
            let others = [n.wrapping_neg(), 0, 1, far, far - 1, n ^ far, n.wrapping_add(64)];
            [&near[..], &others].concat()[choice - 1].into()
        }
        (Value::Array(mut items), choice) if !items.is_empty() => {
            let item = items.remove(draw(seed, items.len()));
            items.extend(vec![item; choice % 3]);
            items.into()
        }
        (Value::String(_), _) => words[draw(seed, words.len())].into(),
        (_, choice) => [json!([]), json!({}), json!(7)][choice % 3].clone(),
    };
}

#[test]
fn mutated_manifests_never_make_the_loader_panic() {
    let (mut seed, mut verdicts) = (1, [0, 0]);
    for saved in [document(&stateful(), &options(Isa::Portable, 1)), small()] {
        let manifest = json!(saved.manifest);
        for _ in 0..500 {
            let mut changed = manifest.clone();
            (0..=draw(&mut seed, 2)).for_each(|_| mutate(&mut changed, &mut seed));
            let plan = Plan::from_bytes(&sealed(&changed, &saved.blobs));
            verdicts[usize::from(plan.is_ok())] += 1;
            _ = plan.map(|plan| (plan.check(), saved::restore(&plan)));
        }
    }
    assert!(verdicts.iter().all(|&count| count > 30), "{verdicts:?}");
}
