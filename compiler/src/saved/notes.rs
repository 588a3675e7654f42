//! What a saved plan says for people. Nothing that runs depends on it, so a note that is missing or
//! makes no sense is left out.

use hardwire_loader::format::Manifest;
use serde_json::{Value, json};

use crate::ir::{DType, TensorType};
use crate::limits::MAX_THREADS;
use crate::plan::{Buffer, Choice, Port, Step};
use crate::{Config, Options, Plan};

pub(super) fn write(plan: &Plan, options: &Options) -> Value {
    let state = |Port { name, ty, offset, .. }: &Port| json!({ "name": name, "type": ty.dtype.name(), "shape": ty.shape, "offset": offset });
    let step = |step: &Step| {
        json!({
            "name": step.name,
            "kernel": step.kernel,
            "operation": step.operation,
            "type": step.output.dtype.name(),
            "shape": step.output.shape,
            "id": step.choice.id,
            "config": step.choice.config().iter().collect::<Value>(),
            "macs": step.macs,
            "bytes": step.bytes,
            "constant_bytes": step.constant_bytes,
        })
    };
    let buffer = |Buffer { bytes, live, writers, readers }: &Buffer| {
        let (bytes, live) = ([bytes.start, bytes.end], [live.start, live.end]);
        json!({ "bytes": bytes, "live": live, "writers": writers, "readers": readers })
    };
    json!({
        "release": env!("CARGO_PKG_VERSION"),
        "threads": options.threads,
        "precision": options.precision.name(),
        "peak_live_bytes": plan.peak_live_bytes,
        "states": plan.states.ports.iter().map(state).collect::<Value>(),
        "steps": plan.steps.iter().map(step).collect::<Value>(),
        "edges": plan.edges,
        "buffers": plan.buffers.iter().map(buffer).collect::<Value>(),
    })
}

pub(super) fn options(Manifest { notes, .. }: &Manifest) -> Options {
    Options {
        threads: number(&notes["threads"]).clamp(1, MAX_THREADS),
        precision: text(&notes["precision"]).parse().unwrap_or_default(),
        ..Options::default()
    }
}

pub(super) fn peak_live_bytes(manifest: &Manifest) -> usize {
    number(&manifest.notes["peak_live_bytes"])
}

pub(super) fn states(manifest: &Manifest) -> Vec<Port> {
    let state = |note: &Value| {
        let (name, offset) = (text(&note["name"]), number(&note["offset"]));
        Port { name, ty: tensor_type(note), offset, length_of: None }
    };
    items(&manifest.notes["states"]).map(state).collect()
}

pub(super) fn steps(manifest: &Manifest) -> Vec<Step> {
    let step = |index: usize| {
        let note = &manifest.notes["steps"][index];
        let settings = note["config"].as_object().into_iter().flatten();
        let config = settings.fold(Config::default(), |all, (key, to)| all.with(key, text(to)));
        Step {
            name: text(&note["name"]),
            kernel: text(&note["kernel"]),
            operation: text(&note["operation"]),
            output: tensor_type(note),
            choice: Choice { id: text(&note["id"]), candidates: vec![config], chosen: 0 },
            macs: number(&note["macs"]) as u64,
            bytes: number(&note["bytes"]) as u64,
            constant_bytes: number(&note["constant_bytes"]) as u64,
        }
    };
    (0..manifest.steps.len()).map(step).collect()
}

pub(super) fn buffers(manifest: &Manifest) -> Vec<Buffer> {
    let range = |pair: &Value| number(&pair[0])..number(&pair[1]);
    let steps = |list| items(list).map(number).filter(|&at| at < manifest.steps.len()).collect();
    let notes = items(&manifest.notes["buffers"]);
    let buffers = notes.map(|note| Buffer {
        bytes: range(&note["bytes"]),
        live: range(&note["live"]),
        writers: steps(&note["writers"]),
        readers: steps(&note["readers"]),
    });
    buffers.collect()
}

pub(super) fn edges(manifest: &Manifest) -> Vec<(usize, usize)> {
    let edges = items(&manifest.notes["edges"]).map(|edge| (number(&edge[0]), number(&edge[1])));
    edges.filter(|&(from, to)| from < to && to < manifest.steps.len()).collect()
}

fn tensor_type(note: &Value) -> TensorType {
    let dtype = DType::from_name(&text(&note["type"])).unwrap_or(DType::U8);
    let ty = TensorType::new(dtype, Vec::from_iter(items(&note["shape"]).map(number)));
    if ty.check().is_ok() { ty } else { TensorType::new(dtype, [0]) }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// Small enough for sums over all the steps not to overflow.
fn number(value: &Value) -> usize {
    value.as_u64().filter(|&number| number < 1 << 44).unwrap_or(0) as usize
}
