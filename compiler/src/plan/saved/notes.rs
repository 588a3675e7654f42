//! What a saved plan says for people. Nothing that runs depends on it, so a note that is missing or
//! makes no sense is left out.

use hardwire_program::{Block, Program, Schedule};
use serde_json::{Value, json};

use crate::ir::{DType, TensorType};
use crate::schedule::records::{Buffer, Choice, Port, Ports, StepInfo};
use crate::{Config, Options, Plan, Result};

pub(super) fn write(plans: &[Plan], options: &Options) -> Value {
    json!({
        "release": env!("CARGO_PKG_VERSION"),
        "precision": options.precision.name(),
        "schedules": plans.iter().map(describe).collect::<Value>(),
    })
}

fn describe(plan: &Plan) -> Value {
    let state = |Port { name, ty, offset, .. }: &Port| json!({ "name": name, "type": ty.dtype.name(), "shape": ty.shape, "offset": offset });
    let step = |step: &StepInfo| {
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
        "peak_live_bytes": plan.peak_live_bytes,
        "states": plan.states.ports.iter().map(state).collect::<Value>(),
        "steps": plan.steps.iter().map(step).collect::<Value>(),
        "edges": plan.edges,
        "buffers": plan.buffers.iter().map(buffer).collect::<Value>(),
    })
}

/// The plan of each schedule.
pub(super) fn read(program: Program<'_>, notes: &Value) -> Result<Vec<Plan>> {
    let plan = |(index, schedule): (usize, &Schedule)| {
        let (notes, count) = (&notes["schedules"][index], program.list(schedule.steps).len());
        let edges = items(&notes["edges"]).map(|edge| (number(&edge[0]), number(&edge[1])));
        let states = items(&notes["states"]).map(state).collect();
        Ok(Plan {
            inputs: ports(program, &schedule.inputs)?,
            outputs: ports(program, &schedule.outputs)?,
            states: Ports { block: 0..program.contents().state_bytes, ports: states },
            arena_bytes: program.contents().arena_bytes,
            peak_live_bytes: number(&notes["peak_live_bytes"]),
            failures: program
                .list(schedule.failures)
                .iter()
                .map(|&it| program.text(it).into())
                .collect(),
            steps: (0..count).map(|index| step(&notes["steps"][index])).collect(),
            buffers: items(&notes["buffers"]).map(|note| buffer(note, count)).collect(),
            edges: edges.filter(|&(from, to)| from < to && to < count).collect(),
        })
    };
    program.schedules().iter().enumerate().map(plan).collect()
}

fn ports(program: Program<'_>, block: &Block) -> Result<Ports> {
    let port = |port: &hardwire_program::Port| {
        let (name, ty) = (
            program.text(port.name).into(),
            TensorType::new(port.dtype.get(), program.list(port.shape)),
        );
        ty.check().map(|()| Port {
            name,
            ty,
            offset: port.offset,
            length_of: port.length_of.get(),
            length_axis: port.length_axis,
        })
    };
    let ports = program.list(block.ports).iter().map(port).collect::<Result<_>>()?;
    Ok(Ports { block: block.range(), ports })
}

fn state(note: &Value) -> Port {
    let (name, offset) = (text(&note["name"]), number(&note["offset"]));
    Port { name, ty: tensor_type(note), offset, length_of: None, length_axis: 0 }
}

fn step(note: &Value) -> StepInfo {
    let settings = note["config"].as_object().into_iter().flatten();
    let config = settings.fold(Config::default(), |all, (key, to)| all.with(key, text(to)));
    StepInfo {
        name: text(&note["name"]),
        kernel: text(&note["kernel"]),
        operation: text(&note["operation"]),
        output: tensor_type(note),
        choice: Choice { id: text(&note["id"]), candidates: vec![config], chosen: 0 },
        macs: number(&note["macs"]) as u64,
        bytes: number(&note["bytes"]) as u64,
        constant_bytes: number(&note["constant_bytes"]) as u64,
    }
}

fn buffer(note: &Value, count: usize) -> Buffer {
    let range = |pair: &Value| number(&pair[0])..number(&pair[1]);
    let steps = |list| items(list).map(number).filter(|&at| at < count).collect();
    Buffer {
        bytes: range(&note["bytes"]),
        live: range(&note["live"]),
        writers: steps(&note["writers"]),
        readers: steps(&note["readers"]),
    }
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
