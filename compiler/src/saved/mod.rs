//! A compiled model as a saved plan, and back. `hardwire-loader` defines the format.

mod notes;

use std::borrow::Cow;

use hardwire_loader::format::{self, Manifest};
use hardwire_loader::internal::{Document, Steps};

use crate::error::ensure;
use crate::ir::TensorType;
use crate::plan::{Code, Port, Ports};
use crate::{Compiled, Error, Options, Plan, Result, Target, cpu, gpu};

/// The contents of a plan's file. For a GPU this compiles the kernels. `options` are only noted.
pub fn document<'a>(compiled: &'a Compiled, options: &Options) -> Result<Document<'a>> {
    let [plan] = &compiled.plans[..] else {
        return Err(Error::new("a saved plan holds a model at one size").with_help("add --dim"));
    };
    let (steps, [objects, support]) = match &plan.code {
        Code::Cpu(code) => (cpu::saved::save(code)?, Default::default()),
        Code::Gpu(code) => gpu::saved::save(compiled, plan, code)?,
    };
    let self_test = compiled.self_test.as_ref().map(|test| format::SelfTest {
        checksum: test.checksum,
        input: test.input,
        bounds: test.bounds,
        elements: test.outputs.iter().map(|&(_, _, elements)| elements).collect(),
        scores: Some(test.scores).filter(|&[_, count]| count > 0),
    });
    let manifest = Manifest {
        target: compiled.target.to_string(),
        arena_bytes: plan.arena_bytes,
        inputs: save_ports(&plan.inputs),
        outputs: save_ports(&plan.outputs),
        state_bytes: plan.states.block.len(),
        initial_state: plan.initial_state,
        failures: plan.failures.clone(),
        steps,
        self_test,
        notes: notes::write(plan, options),
    };
    let blobs = [Cow::from(&compiled.weights), objects.into(), support.into()];
    Ok(Document { manifest, blobs })
}

/// A verified plan as if it had just been compiled.
pub fn restore(saved: &hardwire_loader::Plan) -> Result<Compiled> {
    let (manifest, steps, [weights, objects, support]) = saved.parts();
    let target: Target = manifest.target.parse()?;
    let code = match (steps, &target) {
        (Steps::Cpu(actions), &Target::Cpu(isa)) => Code::Cpu(cpu::saved::restore(isa, actions)),
        (Steps::Gpu(steps, arguments), _) => {
            Code::Gpu(gpu::saved::restore(steps, arguments, [objects, support]))
        }
        _ => return Err(Error::new(format!("the plan's steps are not for {target}"))),
    };
    let plan = Plan {
        inputs: restore_ports(&manifest.inputs, saved.inputs())?,
        outputs: restore_ports(&manifest.outputs, saved.outputs())?,
        states: Ports { block: 0..manifest.state_bytes, ports: notes::states(manifest) },
        initial_state: manifest.initial_state,
        arena_bytes: manifest.arena_bytes,
        peak_live_bytes: notes::peak_live_bytes(manifest),
        failures: manifest.failures.clone(),
        steps: notes::steps(manifest),
        buffers: notes::buffers(manifest),
        edges: notes::edges(manifest),
        code,
        seal: 0,
    };
    let self_test = saved.self_test().map(|test| crate::self_test::SelfTest {
        checksum: test.checksum,
        input: test.input,
        bounds: test.bounds,
        outputs: test.outputs.to_vec(),
        scores: test.scores,
    });
    let (weights, plans) = (weights.to_vec(), vec![plan]);
    Ok(Compiled { target, weights, plans, warnings: Vec::new(), self_test }.sealed())
}

/// The target, the threads and the precision that a plan was compiled with.
pub fn options(saved: &hardwire_loader::Plan) -> Result<Options> {
    Ok(Options { target: saved.target().parse()?, ..notes::options(saved.parts().0) })
}

fn save_ports(ports: &Ports) -> format::Block {
    let save = |port: &Port| format::Port {
        name: port.name.clone(),
        dtype: port.ty.dtype.to_string(),
        shape: port.ty.shape.clone(),
        offset: port.offset,
        length_of: port.length_of,
    };
    let (offset, bytes) = (ports.block.start, ports.block.len());
    format::Block { offset, bytes, ports: ports.ports.iter().map(save).collect() }
}

fn restore_ports(block: &format::Block, verified: &[hardwire_loader::Port]) -> Result<Ports> {
    let mut ports: Vec<Port> = Vec::new();
    for (saved, port) in block.ports.iter().zip(verified) {
        let (ty, length_of) = (TensorType::new(port.dtype, &port.shape[..]), port.length_of);
        let in_order = length_of.is_some() || ports.iter().all(|port| port.length_of.is_none());
        ensure!(in_order, "the port `{}` follows a length", port.name);
        ty.check()?;
        ports.push(Port { name: port.name.clone(), ty, offset: saved.offset, length_of });
    }
    Ok(Ports { block: block.offset..block.offset + block.bytes, ports })
}

/// The loader's error as the compiler's.
pub fn plain(error: hardwire_loader::Error) -> Error {
    Error::new(error.to_string())
}
