//! `hardwire inspect --html`: one page that needs nothing else.
//!
//! The page's script draws everything from one block of JSON, and only ever as text.

use std::path::Path;

use hardwire_compiler::plan::Buffer;
use hardwire_compiler::{Compiled, Instance, Result, files};
use serde_json::{Value, json};

use crate::model::Network;
use crate::tensors::Inputs;
use crate::{inspect, terminal};

/// Writes the page. If the model cannot run here, it has no times and says why.
pub fn write(path: &Path, network: &Network, compiled: &Compiled, inputs: Inputs) -> Result<()> {
    network.protect("--html", path)?;
    files::write_atomically(path, page(network, compiled, inputs).as_bytes())
}

fn page(network: &Network, compiled: &Compiled, inputs: Inputs) -> String {
    let (plan, mut data) =
        (&compiled.plans[network.plan(compiled)], inspect::report_json(network, compiled));
    let buffer = |Buffer { bytes, live, writers, readers, .. }: &Buffer| {
        let (bytes, live) = ([bytes.start, bytes.end], [live.start, live.end]);
        json!({ "bytes": bytes, "live": live, "writers": writers, "readers": readers })
    };
    data["buffers"] = plan.buffers.iter().map(buffer).collect();
    data["edges"] = json!(plan.edges);
    let blocks = [&plan.inputs, &plan.states, &plan.outputs].map(|ports| &ports.block);
    data["blocks"] = json!(blocks.map(|block| [block.start, block.end]));
    match measure(network, compiled, inputs) {
        Ok(times) => data["ms"] = times,
        Err(error) => {
            terminal::warn(&format!("the page has no times: {}", error.message()));
            data["not_timed"] = error.message().into();
        }
    }
    // Without a `<`, no name can end the script element or open a comment in it.
    let data = data.to_string().replace('<', "\\u003c");
    let (style, script) = (include_str!("style.css"), include_str!("script.js"));
    let page = include_str!("page.html").replacen("/* style */", style, 1);
    page.replacen("/* script */", script, 1).replacen("/* data */", &data, 1)
}

/// Each step's typical time in milliseconds, over about a second of runs.
fn measure(network: &Network, compiled: &Compiled, mut inputs: Inputs) -> Result<Value> {
    let mut instance = Instance::new(compiled)?;
    network.complete(&mut inputs);
    let arguments = network.arguments(&inputs)?;
    let arguments = network.lead_up(&mut instance, &arguments)?;
    instance.set_inputs(arguments)?;
    let runs = (1.0 / instance.time(2)?[1].as_secs_f64()) as usize;
    let times = instance.profile(runs.clamp(3, 200))?;
    Ok(times.iter().map(|time| time.as_secs_f64() * 1e3).collect())
}
