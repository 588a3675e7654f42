//! `hardwire devices`.

use hardwire_compiler::{Error, Result};
use hardwire_runtime::gpu::{self, ErrorKind, Gpu, Wait};
use serde_json::{Value, json};

use crate::Status;
use crate::terminal::{self, table};

/// The command's arguments.
#[derive(clap::Args)]
pub struct Args {
    /// Print one line of JSON: a list with an object for each GPU
    #[arg(long)]
    json: bool,
}

/// A GPU's attributes by name, in the order in which they are shown.
type Facts = Vec<(&'static str, Value)>;

/// Describes each GPU. Having none is not a failure.
pub fn devices(args: &Args) -> Result<Status> {
    let plain = |error: gpu::Error| Error::new(error.to_string());
    let count = match Gpu::count() {
        Err(error) if matches!(error.kind(), ErrorKind::NoDriver | ErrorKind::NoDevice) => {
            terminal::note(&error.to_string());
            0
        }
        count => count.map_err(plain)?,
    };
    let gpus = (0..count).map(|index| facts(index).map_err(plain)).collect::<Result<Vec<_>>>()?;
    if args.json {
        let objects: Value = gpus.into_iter().map(Value::from_iter).collect();
        terminal::print(&objects.to_string())?;
    } else if !gpus.is_empty() {
        terminal::print(&gpus.iter().map(report).collect::<Vec<_>>().join("\n"))?;
    }
    Ok(Status::Success)
}

fn report(facts: &Facts) -> String {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    table(b"<<", facts.iter().map(|(name, value)| [name.replace('_', " "), text(value)]))
}

fn facts(index: usize) -> std::result::Result<Facts, gpu::Error> {
    let gpu = Gpu::open(index, Wait::Auto)?;
    let attributes = gpu.attributes()?;
    let lower_case = |value: &dyn std::fmt::Debug| json!(format!("{value:?}").to_lowercase());
    let ([major, minor], [domain, bus, device]) = (attributes.compute_capability, attributes.pci);
    let mut facts = vec![
        ("index", json!(index)),
        ("name", json!(gpu.name())),
        ("vendor", lower_case(&gpu.vendor())),
        ("architecture", json!(gpu.architecture())),
        ("supported", json!(gpu.target().is_some())),
        ("target", json!(gpu.target())),
        ("compute_capability", json!(format!("{major}.{minor}"))),
        ("compute_mode", lower_case(&attributes.compute_mode)),
        ("pci", json!(format!("{domain:04x}:{bus:02x}:{device:02x}"))),
        ("heap_bytes", json!(gpu.heap_bytes()?)),
    ];
    macro_rules! add {
        ($($field:ident)*) => {
            facts.extend([$((stringify!($field), json!(attributes.$field))),*])
        };
    }
    add! {
        memory_bytes memory_clock_khz memory_bus_bits l2_bytes constant_bytes
        multiprocessors clock_khz threads_per_multiprocessor shared_bytes_per_multiprocessor
        warp_size max_threads_per_block max_block_size max_grid_size
        shared_bytes_per_block registers_per_block
        concurrent_kernels cooperative_launch cooperative_multi_device_launch
        integrated multi_gpu_board
    }
    Ok(facts)
}
