//! Seeded mutations of a weight file and of a declaration. Each may be refused, but none may panic.
//!
//! `HARDWIRE_FUZZ_ROUNDS` multiplies the number of mutations.

use std::ops::Range;
use std::panic::catch_unwind;

use hardwire_compiler::import::safetensors::Safetensors;
use hardwire_compiler::{DType, compile, declared};

const WEIGHTS: &[u8] = include_bytes!("fixtures/layers.safetensors");
const NUMBERS: &str = "0 1 2 3 7 -1 -3 2147483648 4294967296 4611686018427387904 \
    9223372036854775807 -9223372036854775807 18446744073709551615 0.5 1e300 true [] [0] [1,0] \"\"";

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) as usize % bound
    }

    /// Replaces one of the words of `text` that `is_wanted` accepts by one of `choices`.
    fn replace(&mut self, text: &str, is_wanted: fn(&str) -> bool, choices: &str) -> String {
        let words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        let place = |word: &str| {
            let start = word.as_ptr().addr() - text.as_ptr().addr();
            start..start + word.len()
        };
        let places: Vec<Range<usize>> = words.filter(|word| is_wanted(word)).map(place).collect();
        let (mut text, choices) = (text.to_owned(), Vec::from_iter(choices.split(' ')));
        if !places.is_empty() {
            let place = places[self.below(places.len())].clone();
            text.replace_range(place, choices[self.below(choices.len())]);
        }
        text
    }
}

fn is_number(word: &str) -> bool {
    word.parse::<u64>().is_ok()
}

fn rounds(usual: usize) -> usize {
    usual * std::env::var("HARDWIRE_FUZZ_ROUNDS").map_or(1, |times| times.parse().unwrap())
}

fn mutated_weights(random: &mut Random) -> Vec<u8> {
    let (length, rest) = WEIGHTS.split_first_chunk().unwrap();
    let (header, data) = rest.split_at(u64::from_le_bytes(*length) as usize);
    let header = str::from_utf8(header).unwrap();
    let header = match random.below(4) {
        0 => {
            random.replace(header, |word| word == "F32", "BOOL U8 I32 U32 F16 F64 F4 F8_E4M3 C64 X")
        }
        1 | 2 => random.replace(header, is_number, NUMBERS),
        _ => header.to_owned(),
    };
    let mut file = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat();
    match (random.below(6), random.below(file.len()), random.below(256) as u8) {
        (0, at, _) => file.truncate(at),
        (1, at, byte) => file[at] = byte,
        (2, at, byte) => file[at % 8] = byte,
        _ => {}
    }
    file
}

#[test]
fn no_weight_file_panics() {
    let (mut random, mut outcomes) = (Random(1), [0; 2]);
    for round in 0..rounds(1000) {
        let file = mutated_weights(&mut random);
        let read = || {
            let tensors = Safetensors::from_bytes(file).ok()?;
            let widen = |name| Some(tensors.tensor(name).ok()?.cast(DType::F64).to_bytes().len());
            tensors.names().map(widen).sum::<Option<usize>>()
        };
        let outcome = catch_unwind(read).unwrap_or_else(|_| panic!("round {round}"));
        outcomes[usize::from(outcome.is_some())] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 50), "{outcomes:?}");
}

#[test]
fn no_declaration_panics() {
    let (folder, source) = (tempfile::tempdir().unwrap(), include_str!("fixtures/vocabulary.rs"));
    let file = folder.path().join("model.rs");
    std::fs::write(folder.path().join("layers.safetensors"), WEIGHTS).unwrap();
    let forward =
        &source[source.find("mod vocabulary").unwrap()..source.find("        [\n").unwrap()];
    let calls: Vec<&str> =
        source.lines().filter_map(|line| Some(line.split_once(", // ")?.0)).collect();
    let is_tensor = |word: &str| ["image", "x", "row", "h", "ids"].contains(&word);
    let tensors =
        "image x row h ids (x>0.0) x.sum() x[..0] image[(..,..,..0)] w.fc w.fc.bias 1 [1.0]";
    let (mut random, mut outcomes, mut panics) = (Random(1), [0; 2], Vec::new());
    for round in 0..rounds(600) {
        let call = calls[round % calls.len()].trim();
        let call = match random.below(3) {
            0 => random.replace(call, is_tensor, tensors),
            _ => random.replace(call, is_number, NUMBERS),
        };
        let weights = ["\"layers.safetensors\", ignore = [\"*\"]", "random(1)"][random.below(2)];
        std::fs::write(&file, format!("#[model(weights = {weights})] {forward} {call} }} }}"))
            .unwrap();
        let build = || {
            let model = declared::load(&file, None).ok()?;
            compile(&model.graphs[0], &model.options).ok()
        };
        match catch_unwind(build) {
            Ok(outcome) => outcomes[usize::from(outcome.is_some())] += 1,
            Err(_) => panics.push(call),
        }
    }
    assert!(panics.is_empty(), "{panics:#?}");
    assert!(outcomes.iter().all(|&count| count > 50), "{outcomes:?}");
}
