//! What only the simulator can show of the runtime: failing calls, leaks, and a second GPU.

use std::ffi::{CString, c_char};

use hardwire_compiler::{Graph, Precision, compile};
use hardwire_runtime::Engine;
use hardwire_runtime::gpu::{
    Build, DeviceBuffer, Error, ErrorKind, Gpu, Network, Settings, Stream, Wait,
};
use libloading::Library;

use crate::harness::options;
use crate::support::input;
use crate::transfers::Chain;
use crate::ways::{Row, Totals, contents, link, row, run, totals};

/// The functions that the stand-in has beyond HIP's.
struct Controls(Library);

impl Controls {
    fn open() -> Self {
        // SAFETY: it is the stand-in, which has no initialisers.
        Self(unsafe { Library::new("libamdhip64.so.7") }.unwrap())
    }

    /// Makes a call fail, and says whether the last such failure struck.
    fn fail(&self, setting: &str) -> bool {
        let setting = CString::new(setting).unwrap();
        type Fail = unsafe extern "C" fn(*const c_char) -> bool;
        // SAFETY: this is the function's type, and it only reads the string.
        unsafe { self.0.get::<Fail>("amd_sim_fail").unwrap()(setting.as_ptr()) }
    }

    fn count(&self, function: &str) -> usize {
        // SAFETY: this is the type of both functions that count.
        unsafe { self.0.get::<extern "C" fn() -> usize>(function) }.unwrap()()
    }
}

fn with_model(test: impl FnOnce(&Build, Controls)) {
    test(&link(totals(&"gfx942".parse().unwrap())), Controls::open());
}

fn load(index: usize, model: &Build) -> Result<Network, Error> {
    Network::load(&Gpu::open(index, Wait::Auto)?, model)
}

/// Uses all of the interface, and checks each result that it is given.
fn whole_life(model: &Build) -> Result<(), Error> {
    let gpu = Gpu::open(0, Settings { heap_bytes: Some(1 << 20), ..Settings::default() })?;
    gpu.attributes()?;
    let (mut first, mut totals) = (load(0, model)?, Totals::default());
    assert_eq!(run(&mut first, 1.0)?, totals.after(1.0));
    let (x, mut y) = (DeviceBuffer::new(&gpu, &row(2.0))?, DeviceBuffer::<Row>::zeros(&gpu)?);
    // SAFETY: both ports are a `Row`.
    unsafe { first.submit_on_device(0, &x, &mut y) }?.wait()?;
    assert_eq!(contents(&y)?, totals.after(2.0));
    let mut second = first.another()?;
    second.set_stream(&Stream::new(&gpu)?)?;
    assert_eq!(run(&mut second, 3.0)?, Totals::default().after(3.0));
    second.time(0, 1)?;
    second.profile(0, 1).map(drop)
}

#[test]
#[ignore = "`simulator::a_driver_that_fails` runs it"]
fn each_call_that_fails_is_an_error_with_its_code_and_leaks_nothing() {
    with_model(|model, controls| {
        for call in 1.. {
            controls.fail(&format!("any:{call}"));
            let outcome = whole_life(model);
            assert_eq!(controls.count("amd_sim_held"), 0, "call {call}: {outcome:?}");
            if !controls.fail("none") {
                assert!(outcome.is_ok() && call > 100, "call {call}: {outcome:?}");
                break;
            }
            let error = outcome.expect_err("a failure was swallowed");
            let (code, message) = (error.code().unwrap(), error.to_string());
            let words = match code {
                2 => "Malloc: out of memory (2)",
                719 => ": unspecified launch failure (719)",
                _ => ": unknown error (999)",
            };
            assert!(message.contains("hip") && message.ends_with(words), "{message}");
            assert!([ErrorKind::Driver(code), ErrorKind::BrokenDriver].contains(&error.kind()));
        }
    });
}

#[test]
#[ignore = "`simulator::a_driver_that_fails` runs it"]
fn a_model_runs_again_after_a_launch_was_refused() {
    with_model(|model, controls| {
        let mut network = load(0, model).unwrap();
        controls.fail("hipGraphLaunch");
        assert_eq!(run(&mut network, 1.0).unwrap_err().kind(), ErrorKind::Driver(719));
        assert_eq!(run(&mut network, 2.0), Ok(Totals::default().after(2.0)));
    });
}

#[test]
#[ignore = "`simulator::a_driver_that_fails` runs it"]
fn another_instance_allocates_only_its_arena() {
    with_model(|model, controls| {
        let first = load(0, model).unwrap();
        let weights = first.program().image().weights.len();
        let arena = first.program().contents().arena_bytes.next_multiple_of(256) + 256;
        assert_eq!(controls.count("amd_sim_allocated"), weights + arena);
        let _second = first.another().unwrap();
        assert_eq!(controls.count("amd_sim_allocated"), weights + 2 * arena);
    });
}

#[test]
#[ignore = "`simulator::a_driver_that_fails` runs it"]
fn two_gpus_take_turns_on_one_thread_and_refuse_what_is_the_others() {
    with_model(|model, _| {
        let [mut first, mut second] = [0, 1].map(|index| load(index, model).unwrap());
        let mut totals = Totals::default();
        for seed in [1.0, 2.0] {
            let expected = Ok(totals.after(seed));
            assert_eq!(
                [run(&mut first, seed), run(&mut second, seed)],
                [expected.clone(), expected]
            );
        }
        assert_eq!(first.set_stream(second.stream()).unwrap_err().kind(), ErrorKind::WrongDevice);
        let [x, mut y] = [&first, &second].map(|it| DeviceBuffer::<Row>::zeros(it.gpu()).unwrap());
        // SAFETY: both ports are a `Row`.
        let error = unsafe { first.submit_on_device(0, &x, &mut y) }.unwrap_err();
        assert_eq!(error.to_string(), "the model is on GPU 0, but the output is on GPU 1");
    });
}

#[test]
#[ignore = "`simulator::a_driver_that_fails` runs it"]
fn large_ports_take_a_second_stream_whose_failures_leave_nothing_in_flight() {
    let (chain, controls) = (Chain::new(&"gfx942".parse().unwrap()), Controls::open());
    let gpu = Gpu::open(0, Settings { graphs: Some(false), ..Settings::default() }).unwrap();
    let mut network = Network::load(&gpu, &chain.build).unwrap();
    // One input and one output each leave the first stream, and join it again.
    for call in 1..=4 {
        controls.fail(&format!("hipStreamWaitEvent:{call}"));
        assert_eq!(chain.check(&mut network, 0, false).unwrap_err().kind(), ErrorKind::Driver(999));
    }
    controls.fail("hipStreamWaitEvent:5");
    chain.check(&mut network, 1, false).unwrap();
    assert!(!controls.fail("none"));
}

#[test]
#[ignore = "`simulator::a_driver_that_fails` runs it"]
fn a_small_output_is_not_copied_nor_any_port_of_a_gpu_that_shares_the_hosts_memory() {
    let controls = Controls::open();
    let launches_only = |index, model: &Build, copies: usize| {
        let gpu = Gpu::open(index, Settings { graphs: Some(false), ..Settings::default() });
        let mut network = Network::load(&gpu.unwrap(), model).unwrap();
        let program = network.program();
        let steps = program.list(program.schedules()[0].steps).len();
        let launch = format!("hipModuleLaunchKernel:{}", steps + copies + 1);
        ["hipMemcpyHtoDAsync", "hipMemcpyDtoHAsync", &launch].into_iter().all(|call| {
            controls.fail(call);
            _ = network.execute(0, None);
            !controls.fail("none")
        })
    };
    let mut graph = Graph::new();
    let x = input(&mut graph, "x", &[2, 8]);
    let shares = graph.softmax(x, 1).unwrap();
    graph.output("shares", shares);
    let small = compile(&graph, &options(&"gfx942".parse().unwrap(), Precision::F32)).unwrap();
    assert!(launches_only(0, &link(small), 1));
    assert!(launches_only(2, &Chain::build(&"gfx1151".parse().unwrap()), 0));
}
