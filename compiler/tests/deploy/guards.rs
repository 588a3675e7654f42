//! Every kernel with guard space around each buffer that it says it touches.

use std::any::Any;
use std::collections::BTreeSet;
use std::io::Write;
use std::process::Command;

use hardwire_compiler::{Isa, Tensor};
use hardwire_kernels::cpu::KERNELS;
use hardwire_kernels::targets::Processor;
use hardwire_loader::Plan;
use memmap2::MmapMut;

use crate::gallery::{rooms, stateful};
use crate::islands::{self, Watch};
use crate::support::options;
use crate::{file, instance, run};

/// What catches a stray access.
#[derive(Clone, Copy, PartialEq)]
pub enum Guard {
    PageBefore,
    PageAfter,
    /// The red zones of valgrind's heap.
    Heap,
}

impl Watch for Guard {
    fn place(&self, bytes: &[u8]) -> (*mut u8, Box<dyn Any>) {
        /// A multiple of any size of page.
        const PAGE: usize = 64 << 10;
        if *self == Self::Heap {
            return islands::on_heap(bytes);
        }
        let room = bytes.len().next_multiple_of(PAGE);
        let mut pages = MmapMut::map_anon(room + 2 * PAGE).unwrap();
        let at = PAGE + if *self == Self::PageAfter { room - bytes.len() } else { 0 };
        pages[at..][..bytes.len()].copy_from_slice(bytes);
        for page in [0, PAGE + room] {
            let start = pages[page..].as_mut_ptr().cast();
            // SAFETY: the pages are this mapping's, and nothing but a faulty kernel touches them.
            assert_eq!(unsafe { libc::mprotect(start, PAGE, libc::PROT_NONE) }, 0);
        }
        (pages.as_mut_ptr().wrapping_add(at), Box::new(pages))
    }
}

/// Runs a plan that has no control flow on islands, and compares it with the executor.
fn check(file: &[u8], inputs: &[Tensor], guard: Guard) {
    let plan = Plan::from_bytes(file).unwrap();
    let program = plan.document().program.get();
    let (schedule, mut arena) = (&program.schedules()[0], vec![0; plan.arena_bytes()]);
    for (port, input) in program.list(schedule.inputs.ports).iter().zip(inputs) {
        let bytes = input.to_bytes();
        arena[schedule.inputs.offset + port.offset..][..bytes.len()].copy_from_slice(&bytes);
    }
    islands::run(program, &mut arena, &guard);
    let expected = run(&mut instance(file), inputs);
    for (port, expected) in program.list(schedule.outputs.ports).iter().zip(expected) {
        assert!(arena[schedule.outputs.offset + port.offset..].starts_with(&expected), "{plan:?}");
    }
}

fn isas() -> impl Iterator<Item = Isa> {
    Isa::all().chain([Isa::named("portable16")]).filter(|isa| isa.is_present())
}

/// Each model's file and inputs: on one thread, and with every step divided between three.
fn models(isas: impl Iterator<Item = Isa>) -> impl Iterator<Item = (Vec<u8>, Vec<Tensor>)> {
    isas.flat_map(rooms).flat_map(|room| {
        let model = |options| (file(&room.graph, &options), room.inputs.clone());
        [room.options.clone(), room.divided(3)].map(model)
    })
}

#[test]
fn no_kernel_touches_a_guard_page() {
    for (file, inputs) in models(isas()) {
        check(&file, &inputs, Guard::PageBefore);
        check(&file, &inputs, Guard::PageAfter);
    }
}

/// Compiling is slow under valgrind, so this test saves the plans and then runs itself on them.
#[test]
fn the_kernels_and_the_executor_pass_valgrind() {
    const FOLDER: &str = "HARDWIRE_GUARDED_PLANS";
    if let Some(folder) = std::env::var_os(FOLDER) {
        for entry in std::fs::read_dir(folder).unwrap() {
            let file = std::fs::read(entry.unwrap().path()).unwrap();
            let plan = Plan::from_bytes(&file).unwrap();
            let ones = |port: &hardwire_loader::Port| Tensor::splat(port.dtype, &port.shape, 1);
            check(&file, &Vec::from_iter(plan.inputs().iter().map(ones)), Guard::Heap);
        }
        return;
    }
    if Command::new("valgrind").arg("--version").output().is_err() {
        assert!(std::env::var_os("CI").is_none(), "valgrind is not installed");
        _ = writeln!(std::io::stderr(), "skipped: valgrind is not installed");
        return;
    }
    // Valgrind has no AVX-512, but the same kernels run on sixteen lanes of plain Rust.
    let emulated = isas().filter(|isa| {
        [Isa::named("portable"), Isa::named("portable16"), Isa::named("avx2"), Isa::named("neon")]
            .contains(isa)
    });
    let folder = tempfile::tempdir().unwrap();
    for (index, (file, _)) in models(emulated).enumerate() {
        std::fs::write(folder.path().join(index.to_string()), file).unwrap();
    }
    let mut valgrind = Command::new("valgrind");
    valgrind.args(["--quiet", "--error-exitcode=9", "--redzone-size=512", "--partial-loads-ok=no"]);
    valgrind.args(["--fair-sched=yes", "--leak-check=full", "--errors-for-leak-kinds=definite"]);
    valgrind.arg(std::env::current_exe().unwrap()).arg("pass_valgrind").env(FOLDER, folder.path());
    let output = valgrind.output().unwrap();
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success() && stdout.contains("1 passed"), "{stdout}{stderr}");
}

/// Saves a plan for each kernel that this processor can run, and gives them to each build of the
/// loader's `sanitized` example.
#[test]
#[ignore = ".ci/sanitize builds the programs that it needs"]
fn the_kernels_and_the_runtime_pass_the_sanitizers() {
    let programs = std::env::var_os("HARDWIRE_SANITIZED").expect(".ci/sanitize sets it");
    let present = Processor::ALL.iter().filter(|it| Isa::named(it.name).is_present());
    let mut looping = options(Isa::named("portable"), 2);
    looping.self_test = true;
    let inputs = vec![Tensor::new(&[2], &[1f32, 2.0]), Tensor::new(&[], &[3i64])];
    let models = models(present.clone().map(|it| Isa::named(it.name)));

    let (folder, mut called) = (tempfile::tempdir().unwrap(), BTreeSet::new());
    let mut paths = Vec::new();
    for (file, inputs) in models.chain([(file(&stateful(), &looping), inputs)]) {
        let plan = Plan::from_bytes(&file).unwrap();
        let program = plan.document().program.get();
        called.extend(program.list(program.contents().kernels).iter().copied());
        let path = folder.path().join(paths.len().to_string());
        for (index, input) in inputs.iter().enumerate() {
            std::fs::write(path.with_extension(index.to_string()), input.to_bytes()).unwrap();
        }
        std::fs::write(&path, file).unwrap();
        paths.push(path);
    }
    for kernel in KERNELS.iter().filter(|kernel| present.clone().any(|it| it.has(kernel.set))) {
        assert!(called.contains(&kernel.id), "no plan calls {kernel}");
    }

    let start = |program| (Command::new(&program).args(&paths).spawn().unwrap(), program);
    let running = Vec::from_iter(std::env::split_paths(&programs).map(start));
    let ends = running.into_iter().map(|(mut child, program)| (child.wait().unwrap(), program));
    let ends = Vec::from_iter(ends);
    assert!(ends.iter().all(|(status, _)| status.success()), "{ends:?}");
    println!("{} plans with {} kernels passed", paths.len(), called.len());
}
