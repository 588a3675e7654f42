//! Every way to run a model: from the host or the device, blocking or not, on any stream.

use std::array::from_fn;

use hardwire_compiler::{Compiled, Graph, Precision, Target, compile, saved};
use hardwire_runtime::Engine;
use hardwire_runtime::gpu::{Build, DeviceBuffer, Error, Gpu, Network, Stream, Wait};

use crate::harness::{device, options};
use crate::support::{floats, input};

const WIDTH: usize = 64;
pub type Row = [f32; WIDTH];

/// Small whole numbers, so that every sum is exact.
fn weight(row: usize, column: usize) -> f32 {
    ((3 * row + column * column) % 7) as f32 - 3.0
}

pub fn row(seed: f32) -> Row {
    from_fn(|at| seed + (at % 5) as f32)
}

/// A model that gives the running total of its inputs times a matrix.
pub fn totals(target: &Target) -> Compiled {
    let mut graph = Graph::new();
    let x = input(&mut graph, "x", &[1, WIDTH]);
    let weights: [Row; WIDTH] = from_fn(|row| from_fn(|column| weight(row, column)));
    let weights = graph.constant(floats(&[WIDTH, WIDTH], weights.as_flattened()));
    let total = graph.state("total", floats(&[1, WIDTH], &[0.0; WIDTH])).unwrap();
    let product = graph.matmul(x, weights).unwrap();
    let sum = graph.add(product, total).unwrap();
    graph.set_state(total, sum).unwrap();
    graph.output("sum", sum);
    compile(&graph, &options(target, Precision::F32)).unwrap()
}

/// What that model should give.
#[derive(Default)]
pub struct Totals(Vec<Row>);

impl Totals {
    pub fn after(&mut self, seed: f32) -> Row {
        self.0.push(row(seed));
        let terms = || self.0.iter().flat_map(|row| row.iter().enumerate());
        from_fn(|column| terms().map(|(at, x)| x * weight(at, column)).sum())
    }
}

/// Links a model for the rest of the process.
pub fn link(compiled: Compiled) -> Build {
    let code = saved::bundles(&compiled).unwrap().map(|bundle| &*Vec::from(bundle).leak());
    // SAFETY: the compiler made both, which are never freed.
    unsafe { Build::new(Box::leak(Box::new(compiled)).program(), code, &[]) }
}

pub fn on_device(test: impl FnOnce(&Gpu, &Build) -> Result<(), Error>) {
    let target = device();
    test(&Gpu::open(0, Wait::Auto).unwrap(), &link(totals(&target))).unwrap();
}

fn on_network(test: impl FnOnce(&Gpu, Network) -> Result<(), Error>) {
    on_device(|gpu, model| test(gpu, Network::load(gpu, model)?));
}

fn fill(network: &mut Network, seed: f32) {
    network.inputs(0).copy_from_slice(row(seed).map(f32::to_ne_bytes).as_flattened());
}

pub fn run(network: &mut Network, seed: f32) -> Result<Row, Error> {
    fill(network, seed);
    network.execute(0, None)?;
    let words = network.outputs(0).as_chunks().0;
    Ok(from_fn(|at| f32::from_ne_bytes(words[at])))
}

pub fn contents(buffer: &DeviceBuffer<Row>) -> Result<Row, Error> {
    let mut values = [f32::NAN; WIDTH];
    buffer.download(&mut values).map(|()| values)
}

#[test]
#[ignore = "needs a GPU"]
fn from_the_host_blocking_and_submitted() {
    on_network(|_, mut network| {
        let mut totals = Totals::default();
        assert_eq!(run(&mut network, 1.0)?, totals.after(1.0));
        fill(&mut network, 2.0);
        // SAFETY: the output is a `Row`.
        let pending = unsafe { network.submit::<Row>(0) }?;
        while !pending.is_done()? {}
        assert_eq!(*pending.wait()?, totals.after(2.0));
        network.reset()?;
        assert_eq!(run(&mut network, 3.0)?, Totals::default().after(3.0));
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn on_device_buffers_that_are_owned_or_borrowed() {
    on_network(|gpu, mut network| {
        let mut totals = Totals::default();
        let (mut x, mut y) = (DeviceBuffer::new(gpu, &row(1.0))?, DeviceBuffer::<Row>::zeros(gpu)?);
        assert_eq!(contents(&y)?, [0.0; WIDTH]);
        // SAFETY: both ports are a `Row`.
        unsafe { network.submit_on_device(0, &x, &mut y) }?.wait()?;
        assert_eq!((contents(&x)?, contents(&y)?), (row(1.0), totals.after(1.0)));

        x.upload(&row(2.0))?;
        // SAFETY: `y` outlives this, and is not used meanwhile.
        let mut borrowed = unsafe { DeviceBuffer::<Row>::from_raw(gpu, y.address()) };
        // SAFETY: both ports are a `Row`.
        drop(unsafe { network.submit_on_device(0, &x, &mut borrowed) }?);
        drop(borrowed);
        assert_eq!(contents(&y)?, totals.after(2.0));
        assert_eq!(run(&mut network, 3.0)?, totals.after(3.0));
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn on_a_stream_that_is_owned_borrowed_or_the_default() {
    on_network(|gpu, mut network| {
        let (own, mut totals) = (Stream::new(gpu)?, Totals::default());
        // SAFETY: both streams outlive the network.
        let borrow = |raw| unsafe { Stream::from_raw(gpu, raw) };
        for stream in [own.clone(), borrow(own.as_raw()), borrow(std::ptr::null_mut())] {
            network.set_stream(&stream)?;
            assert_eq!(network.stream().as_raw(), stream.as_raw());
            fill(&mut network, 4.0);
            // SAFETY: the output is a `Row`.
            let pending = unsafe { network.submit::<Row>(0) }?;
            stream.wait()?;
            assert!(pending.is_done()?);
            assert_eq!(*pending.wait()?, totals.after(4.0));
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_forgotten_run_keeps_its_buffers_and_its_inputs() {
    on_network(|gpu, mut network| {
        let mut totals = Totals::default();
        let (x, mut y) = (DeviceBuffer::new(gpu, &row(1.0))?, DeviceBuffer::<Row>::zeros(gpu)?);
        // SAFETY: both ports are a `Row`.
        std::mem::forget(unsafe { network.submit_on_device(0, &x, &mut y) }?);
        drop((x, y));
        fill(&mut network, 2.0);
        // SAFETY: the output is a `Row`.
        std::mem::forget(unsafe { network.submit::<Row>(0) }?);
        _ = [totals.after(1.0), totals.after(2.0)];
        assert_eq!(run(&mut network, 3.0)?, totals.after(3.0));
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn instances_share_weights_but_not_states_on_any_thread() {
    on_device(|gpu, model| {
        let first = Network::load(gpu, model)?;
        let others = [first.another()?, first.another()?];
        drop(first);
        std::thread::scope(|scope| {
            for (seed, mut network) in [1.0, -5.0].into_iter().zip(others) {
                scope.spawn(move || {
                    let mut totals = Totals::default();
                    for _ in 0..20 {
                        assert_eq!(run(&mut network, seed).unwrap(), totals.after(seed));
                    }
                });
            }
        });
        Ok(())
    });
}
