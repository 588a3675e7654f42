//! Plans that are cut off, changed, or meant for something else.

use hardwire_compiler::{Isa, saved};
use hardwire_loader::document::Document;
use hardwire_loader::{ErrorKind, Instance, Plan};
use serde_json::{Value, json};

use crate::gallery::stateful;
use crate::opened::{Opened, seal};
use crate::support::options;
use crate::{document, draw};

fn tested() -> hardwire_compiler::Options {
    let mut options = options(Isa::named("portable"), 1);
    options.self_test = true;
    options
}

fn small() -> Document {
    let Document { program, code, .. } = document(&stateful(), &tested());
    Document::new(program, code, Value::Null)
}

#[test]
fn every_cut_and_every_flipped_bit_of_a_binary_plan_is_refused() {
    let mut file = small().to_binary().concat();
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
    use ErrorKind::{Damaged, Newer};
    let (saved, first) = (Opened::of(&stateful(), &tested()), "/schedules/0");
    let steps = saved.program["schedules"][0]["steps"].as_array().unwrap();
    let jump = steps.iter().position(|step| step.get("Jump").is_some()).unwrap();
    let call = format!("{first}/steps/0/Call");
    let output = format!("{call}/parameters/output");
    for (pointer, value, kind, message) in [
        ("/arena_bytes".into(), json!(16), Damaged, "the ports lie in the arena"),
        ("/state_bytes".into(), json!(1 << 20), Damaged, "the states lie in the arena"),
        ("/initial_state".into(), json!(1 << 20), Damaged, "the first state"),
        ("/entries".into(), json!([{ "schedules": [0, 2] }]), Damaged, "the entries divide"),
        ("/threads".into(), json!(1000), Damaged, "MAX_THREADS"),
        (format!("{first}/inputs/ports/0/shape"), json!([1u64 << 39, 1 << 30]), Damaged, "fits"),
        (format!("{first}/outputs/ports/1/offset"), json!(9), Damaged, "each port fits"),
        (format!("{first}/outputs/ports/2/length_of"), json!(2), Damaged, "a length is"),
        ("/self_test/0/elements/0".into(), json!(3), Damaged, "the self-test"),
        (format!("{first}/failures"), json!([]), Damaged, "each failure has a message"),
        (format!("{first}/steps/{jump}/Jump/to"), json!(0), Damaged, "goes to a label"),
        (format!("{call}/parts"), json!(0), Damaged, "contains(&parts)"),
        (format!("{output}/address"), json!({ "weights": 0 }), Damaged, "not write the weights"),
        (format!("{output}/address"), json!({ "arena": 1 << 20 }), Damaged, "its tensors lie in"),
        (format!("{output}/address"), json!({ "arena": 2 }), Damaged, "is_multiple_of"),
        (format!("{output}/dtype"), json!("F128"), Newer, "\"F128\""),
        (output.clone(), json!({ "tiling": 1 }), Newer, "\"tiling\""),
        ("/kernels/0".into(), json!("general::fourier"), Newer, "fourier"),
        (format!("{first}/steps/0"), json!({ "Fork": {} }), Newer, "Fork"),
        ("/target".into(), json!("rvv"), Newer, "target"),
        ("/target".into(), json!("gfx942"), Damaged, "belongs to the target"),
    ] {
        let mut changed = saved.clone();
        let place = changed.program.pointer_mut(&pointer);
        *place.unwrap_or_else(|| panic!("{pointer} in {}", saved.program)) = value;
        let plan = Plan::from_bytes(&changed.file());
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
    let saved = Opened::of(&stateful(), &tested());
    for _ in 0..1000 {
        let mut changed = saved.clone();
        (0..=draw(&mut seed, 2)).for_each(|_| mutate(&mut changed.program, &mut seed));
        let plan = Plan::from_bytes(&changed.file());
        verdicts[usize::from(plan.is_ok())] += 1;
        _ = plan.map(|plan| (plan.check(), saved::restore(&plan)));
    }
    assert!(verdicts.iter().all(|&count| count > 30), "{verdicts:?}");
}

#[test]
fn mutated_words_never_make_the_loader_panic() {
    let (file, mut seed, mut verdicts) = (small().to_binary().concat(), 1, [0, 0]);
    let length = |section: usize| u64::from_le_bytes(file.as_chunks().0[2 + section]) as usize;
    let start = (0..4).fold(64, |at, section| at + length(section).next_multiple_of(64));
    for _ in 0..3000 {
        let (mut changed, at) = (file.clone(), start + 4 * draw(&mut seed, length(4) / 4));
        let word = &mut changed.as_chunks_mut().0[at / 4];
        let mut value = json!(i32::from_le_bytes(*word));
        mutate(&mut value, &mut seed);
        *word = (value.as_i64().unwrap_or(-1) as i32).to_le_bytes();
        seal(&mut changed);
        let plan = Plan::from_bytes(&changed);
        verdicts[usize::from(plan.is_ok())] += 1;
        _ = plan.map(|plan| (plan.check(), saved::restore(&plan), plan.document().to_json()));
    }
    assert!(verdicts.iter().all(|&count| count > 100), "{verdicts:?}");
}
