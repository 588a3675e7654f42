//! Checks every way to run a model on whichever GPU there is, against the processor.

mod counting;

use std::ffi::c_void;
use std::sync::LazyLock;

use counting::ON_THREAD;
use hardwire::gpu::{DeviceBuffer, Error, ErrorKind, OnDevice, Stream, Vendor};
use hardwire::{Gpu, Tensor, Wait};

#[hardwire::model(weights = random(1), target = ["sm_90", "gfx942", "portable"], N = [1, 4])]
mod net {
    fn forward(
        w: Weights,
        x: Tensor<f32, N, 64>,
        #[initial = 1] runs: State<f32>,
    ) -> Tensor<f32, N, 8> {
        runs.set(runs + 1.0);
        x.linear(w.fc, 8).tanh() * runs
    }
}

#[hardwire::model(target = ["sm_90", "gfx942"])]
mod custom {
    #[custom(gpu = "kernels.hip")]
    fn mirror<const N: usize>(x: Tensor<f32, N>) -> (Tensor<f32, N>, Tensor<i32>);

    #[custom(cpu = crate::add_to_first, alias = x)]
    fn add_to_first(x: Tensor<f32, 4>, term: Tensor<i32>) -> Result<Tensor<f32, 4>>;

    #[custom(stream = crate::first_half)]
    fn first_half(x: Tensor<f32, 4>) -> Result<Tensor<f32, 4>>;

    fn forward(x: Tensor<f32, 4>) -> Tensor<f32, 4> {
        let (mirrored, positive) = mirror(x * 2.0);
        first_half(add_to_first(mirrored, positive)) + mirrored * 100.0
    }
}

#[hardwire::model(target = ["sm_90", "gfx942"])]
mod lookup {
    fn forward(table: Tensor<f32, 4>, at: Tensor<i32, 1>) -> Tensor<f32, 1> {
        table[at]
    }
}

#[hardwire::model(target = ["sm_90", "gfx942", "portable"], N = [1, 2])]
mod pair {
    #[entry]
    fn store(x: Tensor<f32, 4>, kept: State<f32, 4>) {
        kept.set(x * 2.0);
    }

    #[entry]
    fn add(x: Tensor<f32, N, 4>, kept: State<f32, 4>) -> Tensor<f32, N, 4> {
        x + kept
    }
}

/// Its input is large enough to be sent from where it lies.
#[hardwire::model(target = ["sm_90", "gfx942"])]
mod large {
    fn forward(x: Tensor<f32, 2, 131072>) -> Tensor<f32, 131072> {
        x[0] - x[1]
    }
}

type Row = Tensor<f32, 4>;

fn add_to_first(x: &mut Row, term: &Tensor<i32>) -> Result<(), &'static str> {
    x[0] += term[0] as f32;
    if term[0] > 0 { Ok(()) } else { Err("nothing is positive") }
}

type CopyOnStream = unsafe extern "C" fn(u64, u64, usize, *mut c_void) -> i32;

/// Stands for a function of a vendor's library.
static COPY: LazyLock<CopyOnStream> = LazyLock::new(|| {
    let (library, name) = match Gpu::open(0, Wait::Auto).unwrap().vendor() {
        Vendor::Amd => ("libamdhip64.so", "hipMemcpyDtoDAsync"),
        _ => ("libcuda.so.1", "cuMemcpyDtoDAsync_v2"),
    };
    // SAFETY: the driver is already loaded and stays so, and the signature is its own.
    unsafe { *libloading::Library::new(library).unwrap().get(name).unwrap() }
});

fn first_half(stream: &Stream, x: OnDevice<Row>, y: OnDevice<Row>) -> Result<(), i32> {
    // SAFETY: both tensors are over 8 bytes.
    let code = unsafe { COPY(y.address(), x.address(), 8, stream.as_raw()) };
    if code == 0 { Ok(()) } else { Err(code) }
}

#[track_caller]
fn assert_close(found: &[f32], expected: &[f32]) {
    let is_close = found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-4);
    assert!(is_close && found.len() == expected.len(), "{found:?} is not {expected:?}");
}

fn ways_to_run(gpu: &Gpu) -> Result<(), Error> {
    let (mut cpu, mut net) = (net::CpuModel::boxed(), net::GpuModel::load(gpu)?);
    let (one, three, four) =
        (net::Input::<1>::random(1), net::Input::<3>::random(2), net::Input::<4>::random(3));
    assert_close(net.run(&one)?.as_slice(), cpu.run(&one).as_slice());
    assert_close(net.run(&three)?.as_slice(), cpu.run(&three).as_slice());
    assert_close(net.run_slices([3], three.as_slice())?, cpu.run(&three).as_slice());
    assert_close(net.submit(&four)?.wait()?.as_slice(), cpu.run(&four).as_slice());
    assert_eq!(net.submit(&three).unwrap_err().kind(), ErrorKind::Size);

    let (input, mut output) = (DeviceBuffer::new(gpu, &four)?, DeviceBuffer::zeros(gpu)?);
    let mut found = net::Output::<4>::zeros();
    net.set_stream(&Stream::new(gpu)?)?;
    net.run_on_device(&input, &mut output)?;
    output.download(&mut found)?;
    assert_close(found.as_slice(), cpu.run(&four).as_slice());

    cpu.reset();
    let first = cpu.run(&one);
    assert_close(net.another()?.run(&one)?.as_slice(), first.as_slice());
    net.reset()?;
    assert_close(net.run_with(|input| *input = one.clone())?.as_slice(), first.as_slice());
    net.reset()?;
    assert_close(net.run_in_place(|input| *input = one.clone())?.as_slice(), first.as_slice());
    Ok(())
}

fn large_inputs(gpu: &Gpu) -> Result<(), Error> {
    let (mut net, mut x) = (large::Model::load(gpu)?, large::Input::boxed());
    x[[0, 5]] = 3.0;
    assert_eq!(net.run(&x)?[5], 3.0);
    assert_eq!(net.run_with(|x| x[[1, 5]] = 2.0)?[5], -2.0);
    assert_eq!(net.submit(&x)?.wait()?[5], 3.0);
    Ok(())
}

fn custom_operators(gpu: &Gpu) -> Result<(), Error> {
    const EXPECTED: [f32; 4] = [406.0, 202.0, 0.0, -200.0];
    let (mut net, x) = (custom::Model::load(gpu)?, Row::from_fn(|at| at as f32 - 1.0));
    LazyLock::force(&COPY);
    for _ in 0..2 {
        let before = ON_THREAD.get();
        assert_eq!(net.run(&x)?.as_slice(), EXPECTED);
        assert_eq!(ON_THREAD.get(), before);
        let mut steps = Vec::new();
        assert_eq!(net.run_observed(&x, |step| steps.push(step))?.as_slice(), EXPECTED);
        assert!(steps.iter().map(|step| step.index).eq(0..custom::STEPS));
        assert_eq!(steps.iter().filter(|step| step.kernel == "host").count(), 2);
        let error = net.run(&Row::zeros()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Custom);
        assert_eq!(
            error.to_string(),
            "the custom operator `add_to_first` failed: nothing is positive"
        );
    }
    Ok(())
}

fn several_entries(gpu: &Gpu) -> Result<(), Error> {
    let (mut net, ones) = (pair::GpuModel::load(gpu)?, pair::add::Input::<2>::splat(1.0));
    let before = ON_THREAD.get();
    net.store(&Row::splat(3.0))?;
    assert_eq!(net.add(&ones)?.as_slice(), [7.0; 8]);
    net.submit_store(&Row::splat(4.0))?.wait()?;
    assert_eq!(net.add_slices([1], &[0.0; 4])?, [8.0; 4]);
    assert_eq!(ON_THREAD.get(), before);
    Ok(())
}

fn an_index_out_of_range(gpu: &Gpu) -> Result<(), Error> {
    let mut net = lookup::Model::load(gpu)?;
    let input = |at| lookup::Input { table: Row::from_fn(|at| at as f32), at: Tensor::splat(at) };
    let before = ON_THREAD.get();
    let pending = net.submit(&input(4))?;
    while !pending.is_done()? {}
    let error = pending.wait().unwrap_err();
    assert_eq!(net.run(&input(-1))?.as_slice(), [3.0]);
    assert_eq!(ON_THREAD.get(), before);
    assert_eq!(error.kind(), ErrorKind::Index);
    assert!(error.to_string().ends_with("an index must be from -4 to 3, but is 4"), "{error}");
    Ok(())
}

fn main() -> Result<(), Error> {
    let (mut anywhere, input) = (net::Model::open(Wait::Auto)?, net::Input::<2>::random(1));
    assert_close(anywhere.run(&input)?.as_slice(), net::CpuModel::boxed().run(&input).as_slice());
    match &anywhere {
        net::Model::Cpu(_) => println!("there is no GPU"),
        net::Model::Gpu(model) => {
            ways_to_run(model.gpu())?;
            several_entries(model.gpu())?;
            large_inputs(model.gpu())?;
            custom_operators(model.gpu())?;
            an_index_out_of_range(model.gpu())?;
            println!("passed on {}", anywhere.target());
        }
    }
    Ok(())
}
