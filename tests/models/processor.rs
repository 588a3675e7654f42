//! What a model asks of the processor and of the operating system.
#![cfg(target_os = "linux")]

use std::io::Write;
use std::time::Duration;
use std::{env, fs, thread};

use hardwire::{ErrorKind, Idle, PoolOptions};

/// Its weights cover at least one whole huge page.
#[hardwire::model(weights = random(3), threads = 2)]
mod wide {
    fn forward(w: Weights, x: Tensor<f32, 8, 1024>) -> Tensor<f32, 8, 1100> {
        x.linear(w.fc, 1100)
    }
}

/// Says that a test cannot run. In CI, that is a failure.
fn skip(reason: &str) {
    assert!(env::var_os("CI").is_none(), "{reason}");
    _ = writeln!(std::io::stderr(), "skipped: {reason}");
}

/// Whether this is a process in which only the named test runs. If not, runs one to its end.
fn is_alone(test: &str, emulator: &[&str]) -> bool {
    const VARIABLE: &str = "HARDWIRE_TEST_ALONE";
    if env::var_os(VARIABLE).is_some() {
        return true;
    }
    let (program, test) = (env::current_exe().unwrap(), format!("processor::{test}"));
    let line = [emulator, &[program.to_str().unwrap(), "--exact", &test]].concat();
    match std::process::Command::new(line[0]).args(&line[1..]).env(VARIABLE, "1").output() {
        Ok(done) => {
            let report = String::from_utf8_lossy(&done.stdout);
            assert!(report.contains("1 passed"), "{}: {report}", done.status);
        }
        Err(error) => skip(&format!("{} cannot start: {error}", line[0])),
    }
    false
}

/// The files under `/proc` of the only worker.
fn worker(file: &str) -> String {
    let tasks = fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
    let mut workers = tasks.filter(|task| fs::read(task.join("comm")).unwrap() == b"hardwire\n");
    fs::read_to_string(workers.next().unwrap().join(file)).unwrap()
}

fn worker_status(field: &str) -> String {
    worker("status").lines().find_map(|line| line.strip_prefix(field)).unwrap().trim().to_owned()
}

#[test]
#[cfg(all(target_arch = "x86_64", not(target_feature = "avx2")))]
fn a_processor_without_avx2_gets_an_error_or_the_portable_build() {
    #[hardwire::model(weights = random(3), target = ["avx512", "avx2", "portable"])]
    mod anywhere {
        fn forward(w: Weights, x: Tensor<f32, 2, 8>) -> Tensor<f32, 2, 3> {
            x.linear(w.fc, 3).softmax()
        }
    }

    let test = "a_processor_without_avx2_gets_an_error_or_the_portable_build";
    if is_alone(test, &["qemu-x86_64", "-cpu", "Nehalem"]) {
        let error = wide::Model::try_boxed().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        let panic = std::panic::catch_unwind(|| drop(wide::Model::boxed())).unwrap_err();
        assert_eq!(panic.downcast_ref::<String>(), Some(&error.to_string()));

        let mut net = anywhere::Model::boxed();
        assert_eq!(net.target(), "portable");
        let total: f32 = net.run(&anywhere::Input::random(1)).as_slice().iter().sum();
        assert!((total - 2.0).abs() < 1e-5);
    }
}

#[test]
fn an_idle_worker_sleeps_unless_it_is_told_to_spin() {
    if is_alone("an_idle_worker_sleeps_unless_it_is_told_to_spin", &[]) {
        for (idle, state) in [(Idle::Sleep, "S"), (Idle::Spin, "R")] {
            let mut net = wide::Model::try_boxed_with(PoolOptions { idle, cores: &[] }).unwrap();
            net.run(&wide::Input::random(1));
            let settled = (0..200).any(|_| {
                let switches = worker_status("voluntary_ctxt_switches:");
                thread::sleep(Duration::from_millis(50));
                worker_status("State:").starts_with(state)
                    && switches == worker_status("voluntary_ctxt_switches:")
            });
            assert!(settled, "{idle:?}");
        }
    }
}

#[test]
fn a_worker_is_pinned_or_the_core_is_refused() {
    if is_alone("a_worker_is_pinned_or_the_core_is_refused", &[]) {
        let net = wide::Model::boxed();
        let allowed = worker_status("Cpus_allowed_list:");
        let last = allowed.rsplit(['-', ',']).next().unwrap();
        drop(net);
        let pinned_to =
            |core| wide::Model::try_boxed_with(PoolOptions { idle: Idle::Sleep, cores: &[core] });
        let net = pinned_to(last.parse().unwrap()).unwrap();
        assert_eq!(worker_status("Cpus_allowed_list:"), last);
        drop(net);
        let error = pinned_to(100_000).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Threads);
        assert!(error.to_string().contains("core 100000"));
    }
}

#[test]
fn huge_pages_change_no_answer() {
    let advised = || fs::read_to_string("/proc/self/smaps").unwrap().matches(" hg").count();
    let (mut net, x) = (wide::Model::boxed(), wide::Input::random(1));
    let (expected, before) = (net.run(&x).as_slice().to_vec(), advised());
    match net.use_huge_pages() {
        Ok(()) => assert!(advised() > before),
        Err(error) => assert_eq!(error.kind(), ErrorKind::HugePages),
    }
    assert_eq!(net.run(&x).as_slice(), expected);
    assert_eq!(wide::Model::boxed().run(&x).as_slice(), expected);
}

#[test]
fn a_run_leaves_the_callers_denormal_numbers_alone() {
    let (mut net, mut x) = (wide::Model::boxed(), wide::Input::random(1));
    x.as_mut_slice().fill(0.0);
    let biases = net.run(&x).as_slice().to_vec();
    x.as_mut_slice().fill(1e-40);
    assert!(net.run(&x).as_slice().iter().zip(biases).all(|(y, bias)| (y - bias).abs() < 1e-30));
    assert_ne!((std::hint::black_box(1e-40f32) * 2.0).to_bits(), 0);
}
