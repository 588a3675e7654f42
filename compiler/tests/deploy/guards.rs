//! Every kernel with guard space around each buffer that it says it touches.
//!
//! For each step, each stretch of the arena and of the weights in its footprint is copied to memory
//! of its own, and the step's addresses are pointed there. So a kernel that strays is caught even
//! where it would have landed in a neighbour.

use std::io::Write;
use std::ops::Range;
use std::process::Command;

use hardwire_compiler::{Isa, Tensor};
use hardwire_kernels::cpu::{Context, Kernel};
use hardwire_kernels::words::{Form, Inspection, Table};
use hardwire_loader::Plan;
use hardwire_program::{Program, Step};
use memmap2::MmapMut;

use crate::gallery::rooms;
use crate::{file, instance, run};

/// What catches a stray access.
#[derive(Clone, Copy, PartialEq)]
pub enum Guard {
    PageBefore,
    PageAfter,
    /// The red zones of valgrind's heap.
    Heap,
}

/// A stretch of the arena or the weights, moved to guarded memory.
struct Island {
    in_arena: bool,
    bytes: Range<usize>,
    start: *mut u8,
    _memory: Box<dyn std::any::Any>,
}

impl Island {
    fn new(in_arena: bool, bytes: Range<usize>, from: &[u8], guard: Guard) -> Self {
        /// A multiple of any size of page.
        const PAGE: usize = 64 << 10;
        let contents = &from[bytes.clone()];
        if guard == Guard::Heap {
            let mut copy = contents.to_vec();
            return Self { in_arena, bytes, start: copy.as_mut_ptr(), _memory: Box::new(copy) };
        }
        let room = contents.len().next_multiple_of(PAGE);
        let mut pages = MmapMut::map_anon(room + 2 * PAGE).unwrap();
        let at = PAGE + if guard == Guard::PageAfter { room - contents.len() } else { 0 };
        pages[at..][..contents.len()].copy_from_slice(contents);
        for page in [0, PAGE + room] {
            let start = pages[page..].as_mut_ptr().cast();
            // SAFETY: the pages are this mapping's, and nothing but a faulty kernel touches them.
            assert_eq!(unsafe { libc::mprotect(start, PAGE, libc::PROT_NONE) }, 0);
        }
        Self {
            in_arena,
            bytes,
            start: pages.as_mut_ptr().wrapping_add(at),
            _memory: Box::new(pages),
        }
    }
}

/// The index of each address among the words of a value at `at`.
fn addresses(form: &Form, mut at: usize, words: &[isize], found: &mut Vec<usize>) {
    let fields: Vec<&Form> = match *form {
        Form::Address if words[at] != 0 => return found.push(at),
        Form::Array(item, length) => vec![item; length],
        Form::List(item) => vec![item; words[at + 1] as usize],
        Form::Struct(fields) => fields.iter().map(|field| &field.form).collect(),
        _ => return,
    };
    if let Form::List(_) = form {
        at = words[at] as usize;
    }
    for field in fields {
        addresses(field, at, words, found);
        at += field.words();
    }
}

/// Runs each call of a program on islands, and copies what it wrote back to the arena.
pub fn run_guarded(program: Program<'_>, arena: &mut [u8], guard: Guard) {
    for step in program.list(program.schedules()[0].steps) {
        let &Step::Call { kernel, parts, parameters } = step else { continue };
        let kernel = Kernel::find(program.list(program.contents().kernels)[kernel]).unwrap();
        call(kernel, parts, program.list(parameters), arena, program.image().weights, guard);
    }
}

fn call(
    kernel: &Kernel,
    parts: usize,
    words: &[isize],
    arena: &mut [u8],
    weights: &[u8],
    guard: Guard,
) {
    let mut spans = Vec::new();
    let access = &mut |access: hardwire_kernels::words::Access| {
        spans.push((access.in_arena, access.bytes.start as usize, access.bytes.end as usize));
        Ok(())
    };
    Inspection { words, text: "", access }.run(kernel.form).unwrap();
    spans.sort_unstable();
    spans.dedup_by(|next, last| {
        let overlaps = next.0 == last.0 && next.1 < last.2;
        last.2 = if overlaps { last.2.max(next.2) } else { last.2 };
        overlaps
    });
    let source = |in_arena| if in_arena { &*arena } else { weights };
    let island =
        |(in_arena, start, end)| Island::new(in_arena, start..end, source(in_arena), guard);
    let islands: Vec<Island> = spans.into_iter().map(island).collect();

    // Both bases are null, so an offset is an address.
    let (mut moved, mut found) = (words.to_vec(), Vec::new());
    addresses(kernel.form, words.len() - kernel.form.words(), words, &mut found);
    for at in found {
        let (in_arena, offset) = (words[at] > 0, words[at].unsigned_abs() - 1);
        let holds = |it: &&Island| it.in_arena == in_arena && it.bytes.contains(&offset);
        let address = |it: &Island| it.start.expose_provenance() + offset - it.bytes.start;
        moved[at] =
            words[at].signum() * (islands.iter().find(holds).map_or(0, address) as isize + 1);
    }
    let (function, null) = (kernel.function.unwrap(), std::ptr::null_mut());
    // SAFETY: the addresses lead to copies of all that the kernel reports.
    unsafe {
        let table = Table::new(&moved);
        for part in 0..parts {
            function(&Context { arena: null, weights: null, table, part, parts });
        }
        for Island { bytes, start, .. } in islands.iter().filter(|island| island.in_arena) {
            arena[bytes.clone()].copy_from_slice(std::slice::from_raw_parts(*start, bytes.len()));
        }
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
    run_guarded(program, &mut arena, guard);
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
