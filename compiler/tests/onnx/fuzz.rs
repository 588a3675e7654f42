//! Seeded mutations of the test suite's models. Each may be refused or compiled, but none may
//! panic. `HARDWIRE_FUZZ_ROUNDS` sets the number of mutations of each model.

use std::panic::catch_unwind;
use std::path::Path;

use hardwire_compiler::import::ImportOptions;
use hardwire_compiler::import::onnx::{Model, read_tensor};
use hardwire_compiler::{Options, Result, Tensor, compile};

use crate::python;
use crate::writer::Message;

const EDGES: [i64; 16] =
    [0, 0, 1, 1, 2, 3, -1, -2, 7, 17, 1 << 27, (1 << 32) - 1, 1 << 33, 1 << 62, i64::MAX, i64::MIN];

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }

    fn edge(&mut self) -> i64 {
        EDGES[self.below(EDGES.len())]
    }
}

#[derive(Clone)]
enum Field<'a> {
    Int(u64, i64),
    Bytes(u64, &'a [u8]),
    Float(&'a [u8]),
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let end = bytes.iter().take(10).position(|&byte| byte < 0x80)?;
    let digits = bytes.split_off(..=end)?.iter().rev();
    Some(digits.fold(0, |value, &byte| value << 7 | u64::from(byte & 0x7f)))
}

/// The fields of a message, unless the bytes are something else.
fn fields(mut bytes: &[u8]) -> Option<Vec<Field<'_>>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let (start, key) = (bytes, varint(&mut bytes)?);
        fields.push(match key & 7 {
            0 => Field::Int(key >> 3, varint(&mut bytes)? as i64),
            2 => Field::Bytes(
                key >> 3,
                varint(&mut bytes).and_then(|n| bytes.split_off(..n as usize))?,
            ),
            5 => bytes.split_off(..4).map(|_| Field::Float(&start[..start.len() - bytes.len()]))?,
            _ => return None,
        });
    }
    Some(fields).filter(|fields| !fields.is_empty())
}

/// Changes one field, at any depth, and keeps the lengths around it right.
fn mutated(bytes: &[u8], random: &mut Random) -> Vec<u8> {
    let Some(fields) = fields(bytes).filter(|_| random.below(60) > 0) else {
        let mut bytes = bytes.to_vec();
        let at = random.below(bytes.len() + 1);
        match bytes.get_mut(at) {
            Some(byte) if random.below(4) > 0 => *byte = random.below(256) as u8,
            _ => bytes.truncate(at),
        }
        return bytes;
    };
    // Longer fields hold more to change.
    let weight = |field: &Field| {
        if let Field::Bytes(_, inner) = field { 2 + inner.len().min(400) } else { 12 }
    };
    let mut ticket = random.below(fields.iter().map(weight).sum()) as isize;
    let mut message = Message::default();
    for field in &fields {
        let is_chosen = (0..weight(field) as isize).contains(&ticket);
        ticket -= weight(field) as isize;
        let copies = if is_chosen { [0, 2].get(random.below(24)).copied() } else { Some(1) };
        for _ in 0..copies.unwrap_or(1) {
            message = match (field, copies) {
                (&Field::Int(number, _), None) => message.int(number, random.edge()),
                (&Field::Int(number, value), _) => message.int(number, value),
                (&Field::Bytes(number, inner), None) => {
                    message.bytes(number, mutated(inner, random))
                }
                (&Field::Bytes(number, inner), _) => message.bytes(number, inner),
                (&Field::Float(whole), None) => {
                    let value =
                        [f32::NAN, f32::INFINITY, 1e-30, random.edge() as f32][random.below(4)];
                    Message([&message.0, &whole[..whole.len() - 4], &value.to_le_bytes()].concat())
                }
                (&Field::Float(whole), _) => Message([&message.0, whole].concat()),
            };
        }
    }
    message.0
}

/// A sample with one element changed, since shapes, pads and scales come from those.
fn mutated_sample(sample: &Tensor, random: &mut Random) -> Tensor {
    let (chosen, edge) = (random.below(sample.elements().max(1)), random.edge());
    let values = sample
        .scalars()
        .enumerate()
        .map(|(at, value)| if at == chosen { edge.into() } else { value });
    Tensor::from_scalars(sample.dtype(), sample.shape(), values)
}

fn import_and_compile(file: Vec<u8>, samples: Vec<Tensor>) -> Result<()> {
    let (model, mut options) = (Model::from_bytes(file)?, ImportOptions::default());
    options.default_dim = Some(2);
    options.samples = model.inputs()?.into_iter().map(|input| input.name).zip(samples).collect();
    let graph = model.import(&options)?.graph;
    // A valid model may still be too large to compile in a test.
    if graph.values().all(|value| graph.ty(value).bytes() < 1 << 20) {
        compile(&graph, &Options::default())?;
    }
    Ok(())
}

#[test]
fn no_mutation_of_a_model_panics() {
    let Some(listing) = python::run("suite.py", &[]) else { return };
    let rounds = std::env::var("HARDWIRE_FUZZ_ROUNDS").map_or(2, |rounds| rounds.parse().unwrap());
    let (mut panics, mut compiled, mut refused) = (Vec::new(), 0, 0);
    for (index, line) in listing.lines().enumerate() {
        let folder = Path::new(line.rsplit('\t').next().unwrap());
        let original = std::fs::read(folder.join("model.onnx")).unwrap();
        let stored = |at| std::fs::read(folder.join(format!("test_data_set_0/input_{at}.pb"))).ok();
        let stored: Vec<Tensor> =
            (0..).map_while(|at| Some(read_tensor(stored(at)?).ok()?.1)).collect();
        for round in 0..rounds {
            let mut random =
                Random(((index as u64) << 32 | round).wrapping_mul(0x9e37_79b9_7f4a_7c15));
            let (mut file, mut samples) = (original.clone(), stored.clone());
            for _ in 0..=random.below(2) {
                match samples.get_mut(random.below(3 * stored.len() + 1)) {
                    Some(sample) if sample.elements() <= 16 => {
                        *sample = mutated_sample(sample, &mut random)
                    }
                    _ => file = mutated(&file, &mut random),
                }
            }
            let started = std::time::Instant::now();
            if std::env::var_os("TRACE").is_some() {
                std::fs::write("/tmp/onnx-fuzz-last", format!("{} {round}", folder.display()))
                    .unwrap();
            }
            match catch_unwind(std::panic::AssertUnwindSafe(|| import_and_compile(file, samples))) {
                Ok(Ok(())) => compiled += 1,
                Ok(Err(_)) => refused += 1,
                Err(_) => panics.push(format!("round {round} of {}", folder.display())),
            }
            if started.elapsed().as_secs_f64() > 1.5 {
                eprintln!("SLOW {:?} {} {round}", started.elapsed(), folder.display());
            }
        }
    }
    assert!(panics.is_empty(), "{panics:#?}");
    assert!(
        compiled > refused / 20,
        "only {compiled} mutations got past the importer, and {refused} did not"
    );
}
