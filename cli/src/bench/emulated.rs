//! `hardwire bench` for a microcontroller, which it runs in QEMU.

use std::fs::{self, File};
use std::process::Command;

use hardwire_compiler::emit::firmware_build;
use hardwire_compiler::ir::Scalar;
use hardwire_compiler::{Compiled, Emulated, Emulator, Error, Instance, Result, Tensor, files};
use serde_json::{Value, json};

use super::{Args, merge};
use crate::model::Network;
use crate::origin::Origin;
use crate::{Status, inspect, terminal};

/// Counts the instructions of the first run, and compares the outputs of all with the host's.
pub(super) fn bench(
    args: &Args,
    network: &Network,
    compiled: &Compiled,
    first: Vec<Tensor>,
) -> Result<Status> {
    if network.stages.len() > 1 {
        return Err(
            Error::new("an emulated run starts from the first states").with_help("name one entry")
        );
    }
    let index = network.plan(compiled);
    let (emulator, plan) = (Emulator::new(compiled, index)?, &compiled.plans[index]);
    let sources = emulator.rust_sources(|| firmware_build(compiled))?;
    let image =
        sources.map(|sources| build(compiled, sources, &args.origin.find()?)).transpose()?;
    let mut seed = 0;
    let others =
        (1..args.runs.unwrap_or(1)).map(|_| first.iter().map(|it| noise(it, &mut seed)).collect());
    let runs = Vec::from_iter([first.clone()].into_iter().chain(others));
    let Emulated { outputs, instructions, flash_bytes, stack_bytes } =
        emulator.run(image.as_deref(), &runs)?;

    let (mut host, mut mismatches) = (Instance::of_plan(compiled, index)?, 0);
    for (inputs, found) in runs.iter().zip(&outputs) {
        let is_same =
            |(host, core): (&Tensor, &Tensor)| core.to_bytes().starts_with(&host.to_bytes());
        mismatches += usize::from(!host.run(inputs)?.iter().zip(found).all(is_same));
    }
    let (total, bound) = (instructions.iter().sum::<u64>(), compiled.stack_bytes().unwrap_or(0));
    let steps = plan.steps.iter().zip(instructions);
    if args.json {
        let mut report = inspect::summary_json(network, compiled);
        let steps = steps.map(|(step, count)| {
            let mut step = inspect::step_json(step);
            step["instructions"] = count.into();
            step
        });
        let more = json!({
            "instructions": total,
            "flash_bytes": flash_bytes,
            "fast_ram_bytes": compiled.fast_ram_bytes(),
            "stack_bytes": stack_bytes,
            "stack_bound": bound,
            "runs": runs.len(),
            "mismatches": mismatches,
            "steps": steps.collect::<Value>(),
        });
        merge(&mut report, more);
        terminal::print(&report.to_string())?;
    } else {
        let head =
            ["step", "instructions", "share", "per MAC", "kernel", "output", "operation", "name"];
        let rows = steps.enumerate().map(|(at, (step, count))| {
            let each = (step.macs > 0).then(|| format!("{:.2}", count as f64 / step.macs as f64));
            let share = format!("{:.1}%", 100.0 * count as f64 / total.max(1) as f64);
            let [name, kernel, operation] =
                [&step.name, &step.kernel, &step.operation].map(String::clone);
            [
                at.to_string(),
                count.to_string(),
                share,
                each.unwrap_or_default(),
                kernel,
                step.output.to_string(),
                operation,
                name,
            ]
        });
        let table = terminal::table(b">>>><<<<", [head.map(String::from)].into_iter().chain(rows));
        let fast = Some(compiled.fast_ram_bytes()).filter(|&bytes| bytes > 0);
        let fast = fast.map(|bytes| format!(", fast RAM {bytes}")).unwrap_or_default();
        terminal::print(&format!(
            "{table}{}\n{total} instructions in QEMU, which are not cycles\n\
             flash {flash_bytes} bytes, arena {}{fast}, stack {stack_bytes} of at most {bound}\n\
             the host gives the same bits in {} of {}",
            network.title(),
            compiled.arena_bytes(),
            runs.len() - mismatches,
            terminal::plural(runs.len(), "run"),
        ))?;
    }
    Ok(if mismatches > 0 { Status::Mismatch } else { Status::Success })
}

/// Seeded codes or floats in place of a tensor's own. Wider integers may be indices, and stay.
fn noise(like: &Tensor, state: &mut u64) -> Tensor {
    let dtype = like.dtype();
    let element = |_| {
        *state =
            state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        let bits = *state >> 32;
        if dtype.is_float() {
            Scalar::Float(f64::from(bits as i32) / f64::from(i32::MAX))
        } else {
            Scalar::from_bits(dtype, bits)
        }
    };
    match dtype.is_float() || dtype.is_integer() && dtype.size() <= 2 {
        true => Tensor::from_scalars(dtype, like.shape(), (0..like.elements()).map(element)),
        false => like.clone(),
    }
}

/// Has cargo build a flat image. Its dependencies are kept in the cache for the next time.
fn build(compiled: &Compiled, [main, script]: [String; 2], origin: &Origin) -> Result<Vec<u8>> {
    let triple = compiled.target.core().expect("it is a microcontroller").triple;
    let scratch = tempfile::tempdir().map_err(|error| Error::new(error.to_string()))?;
    let root = files::cache_folder().map_or(scratch.path().to_owned(), |cache| cache.join("bench"));
    let failed = |error| Error::new(format!("cannot build in {}: {error}", root.display()));
    fs::create_dir_all(&root).map_err(failed)?;
    let lock = File::create(root.join("lock")).map_err(failed)?;
    lock.lock().map_err(failed)?;

    let mut manifest = "[package]\nname = \"image\"\nedition = \"2024\"\n\n[[bin]]\nname = \"image\"\npath = \"main.rs\"\n\n\
        [profile.release]\nopt-level = \"s\"\nlto = true\ncodegen-units = 1\npanic = \"abort\"\n\n[workspace]\n\n[dependencies]\n"
        .to_owned();
    for folder in ["kernels", "program", "runtime"] {
        manifest += &format!("hardwire-{folder} = {}\n", origin.dependency(folder)?);
    }
    for (file, contents) in [("Cargo.toml", manifest), ("main.rs", main), ("image.x", script)] {
        files::write_atomically(&root.join(file), contents.as_bytes())?;
    }
    if let Origin::Checkout(checkout) = origin {
        _ = fs::copy(checkout.join("Cargo.lock"), root.join("Cargo.lock"));
    }
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args([
        "rustc",
        "--quiet",
        "--release",
        "--target",
        triple,
        "--target-dir",
        "target",
        "--",
    ]);
    cargo.args(["-Clink-arg=-Timage.x", "-Clink-arg=--oformat=binary"]).current_dir(&root);
    if !cargo.status().is_ok_and(|status| status.success()) {
        let error = Error::new(
            "some steps of the model run on Rust's kernels, which cargo could not build",
        );
        return Err(error.with_help(format!("install Rust, and then: rustup target add {triple}")));
    }
    fs::read(root.join("target").join(triple).join("release/image")).map_err(failed)
}
