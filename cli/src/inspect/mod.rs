//! `hardwire inspect`.

mod kernels;
mod report;
mod usage;

use std::path::PathBuf;

use hardwire_compiler::plan::{Port, Ports, StepInfo};
use hardwire_compiler::{Compiled, Plan, Result};
use serde_json::{Value, json};

use crate::Status;
use crate::args::{CompileArgs, ModelArgs};
use crate::inputs::InputArgs;
use crate::inspect::kernels::Kernels;
use crate::model::{Model, Network};
use crate::terminal::{self, bytes, table};

/// The command's arguments.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// Print one line of JSON
    #[arg(long, group = "view")]
    json: bool,
    /// Print the declaration that imports the file
    #[arg(long, group = "view")]
    rust: bool,
    /// Print the optimised graph
    #[arg(long, group = "view")]
    graph: bool,
    /// Write a page with the graph, a map of the arena and each step's measured time
    #[arg(long, value_name = "FILE", group = "view")]
    html: Option<PathBuf>,
    /// Also write each step's compiled GPU kernel to this folder
    #[arg(long, value_name = "DIR", conflicts_with_all = ["graph", "rust"])]
    kernels: Option<PathBuf>,
    #[command(flatten)]
    inputs: InputArgs,
    #[command(flatten)]
    compile: CompileArgs,
}

/// Describes the model as it compiles for the target, without running it.
pub fn inspect(args: &Args) -> Result<Status> {
    let model = Model::open_whole(&args.model.paths, &args.model.entry, &args.compile.import)?;
    let inputs = args.inputs.read(&model, &args.compile.import)?;
    let text = if args.rust {
        crate::model::declaration::importing(&model, &args.model.paths[0], &args.compile, &inputs)?
    } else {
        let network = model.runnable(&args.compile, &inputs)?;
        if args.graph {
            model.network(&args.compile, &inputs)?.graph.optimised()?.to_string()
        } else {
            let compiled = network.compile()?;
            let plan = network.plan(&compiled);
            let kernels = Kernels::of(&compiled, plan, args.kernels.as_deref())?;
            if let Some(path) = &args.html {
                crate::inspect::report::write(path, &network, &compiled, inputs)?;
                path.display().to_string()
            } else if args.json {
                let mut report = report_json(&network, &compiled);
                kernels.add_to(&mut report["steps"]);
                report.to_string()
            } else if args.model.entry.names.is_empty() && args.kernels.is_none() {
                let mut reports = vec![report(&network, &compiled, [0, plan], &kernels)];
                for (index, entry) in compiled.program().entries().enumerate().skip(1) {
                    let plan = entry.schedules[0];
                    let kernels = Kernels::of(&compiled, plan, None)?;
                    reports.push(report(&network, &compiled, [index, plan], &kernels));
                }
                reports.join("\n")
            } else {
                report(&network, &compiled, [network.entry(), plan], &kernels)
            }
        }
    };
    terminal::print(&text)?;
    Ok(Status::Success)
}

fn report(
    network: &Network,
    compiled: &Compiled,
    [entry, plan]: [usize; 2],
    kernels: &Kernels,
) -> String {
    let plan = &compiled.plans[plan];
    let kinds = [("input", &plan.inputs), ("state", &plan.states), ("output", &plan.outputs)];
    let ports = kinds.into_iter().flat_map(|(kind, block)| {
        block.ports.iter().map(move |port| {
            let scale =
                network.scale_of(entry, kind == "input", &port.name).filter(|_| kind != "state");
            let scale = scale.map(|(scale, zero)| format!(", scale {scale}, zero point {zero}"));
            [kind.into(), port.name.clone(), format!("{}{}", port.ty, scale.unwrap_or_default())]
        })
    });
    let (arena, live) = (bytes(plan.arena_bytes as u64), bytes(plan.peak_live_bytes as u64));
    let totals = [
        ["steps".into(), plan.steps.len().to_string()],
        ["MACs".into(), terminal::count(plan.macs())],
        ["weights".into(), bytes(compiled.weights.len() as u64)],
        ["arena".into(), format!("{arena} (at most {live} in use at once)")],
    ];
    let on_core = compiled.stack_bytes().into_iter().flat_map(|stack| {
        let sizes = [
            ("stack", stack),
            ("fast RAM", compiled.fast_ram_bytes()),
            ("flash", compiled.flash_bytes()),
        ];
        sizes
            .into_iter()
            .filter(|it| it.1 > 0)
            .map(|(name, size)| [name.into(), bytes(size as u64)])
    });
    let failures = plan.failures.iter().map(|failure| ["can fail".into(), failure.clone()]);
    let program = compiled.program();
    let open = program.dimensions(program.entry(entry)).iter().map(|dimension| {
        ["open".into(), program.text(dimension.refusal).split(", but").next().unwrap_or("").into()]
    });
    let totals = table(b"<<", totals.into_iter().chain(on_core).chain(open).chain(failures));
    let steps = schedule(plan) + &kernels.report(plan);
    [network.title_of(entry) + "\n", table(b"<<<", ports), steps, totals].join("\n")
}

fn schedule(plan: &Plan) -> String {
    let head = ["step", "name", "kernel", "output", "MACs", "traffic", "config", "operation"];
    let rows = plan.steps.iter().enumerate().map(|(index, step)| {
        [
            index.to_string(),
            step.name.clone(),
            step.kernel.clone(),
            step.output.to_string(),
            if step.macs > 0 { terminal::count(step.macs) } else { String::new() },
            bytes(step.bytes),
            step.choice.config().to_string(),
            step.operation.clone(),
        ]
    });
    table(b"><<<>><<", std::iter::once(head.map(String::from)).chain(rows))
}

/// The ports, the steps and the totals.
pub fn report_json(network: &Network, compiled: &Compiled) -> Value {
    let plan = &compiled.plans[network.plan(compiled)];
    let ports = |block: &Ports| block.ports.iter().map(port_json).collect();
    let mut report = summary_json(network, compiled);
    report["inputs"] = ports(&plan.inputs);
    report["states"] = ports(&plan.states);
    report["outputs"] = ports(&plan.outputs);
    for (side, block) in [("inputs", &plan.inputs), ("outputs", &plan.outputs)] {
        for (at, port) in block.ports.iter().enumerate() {
            if let Some((scale, zero)) =
                network.scale_of(network.entry(), side == "inputs", &port.name)
            {
                (report[side][at]["scale"], report[side][at]["zero_point"]) =
                    (scale.into(), zero.into());
            }
        }
    }
    report["failures"] = plan.failures.clone().into();
    report["steps"] = plan.steps.iter().map(step_json).collect();
    report
}

/// What was compiled, for what, and its totals.
pub fn summary_json(network: &Network, compiled: &Compiled) -> Value {
    json!({
        "model": network.name,
        "entry": network.entry_names[network.entry()],
        "entries": network.entry_names,
        "target": compiled.target.to_string(),
        "threads": network.options.threads,
        "precision": network.precision(),
        "arena_bytes": compiled.arena_bytes(),
        "peak_live_bytes": compiled.plans[network.plan(compiled)].peak_live_bytes,
        "weight_bytes": compiled.weights.len(),
        "macs": compiled.plans[network.plan(compiled)].macs(),
    })
}

fn port_json(port: &Port) -> Value {
    json!({ "name": port.name, "type": port.ty.dtype.name(), "shape": port.ty.shape })
}

/// What a step computes, and with which kernel.
pub fn step_json(step: &StepInfo) -> Value {
    json!({
        "name": step.name,
        "kernel": step.kernel,
        "id": step.choice.id,
        "config": step.choice.config().iter().collect::<Value>(),
        "operation": step.operation,
        "type": step.output.dtype.name(),
        "shape": step.output.shape,
        "macs": step.macs,
        "bytes": step.bytes,
    })
}
