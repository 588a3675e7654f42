//! Runs steps with each of their buffers in memory of its own.
//!
//! For each step, each stretch of the arena and of the weights in its footprint is copied, and the
//! step's addresses are pointed there. So a kernel that strays is caught even where it would have
//! landed in a neighbour.

use std::any::Any;
use std::ops::Range;
use std::ptr::{null, null_mut};

use hardwire_kernels::cpu::{Context, Kernel};
use hardwire_kernels::words::{Form, Inspection, Table};
use hardwire_program::{Program, Step};

/// Arranges a step so that its faults show.
pub trait Watch {
    /// The start of a copy of these bytes, and what keeps it alive.
    fn place(&self, bytes: &[u8]) -> (*mut u8, Box<dyn Any>);

    /// Runs each part once.
    fn share(&self, parts: usize, run: impl Fn(usize) + Sync) {
        (0..parts).for_each(run);
    }
}

/// A copy between the red zones of valgrind or AddressSanitizer.
pub fn on_heap(bytes: &[u8]) -> (*mut u8, Box<dyn Any>) {
    let mut copy = bytes.to_vec();
    (copy.as_mut_ptr(), Box::new(copy))
}

/// A stretch of the arena or the weights, and its copy.
struct Island {
    in_arena: bool,
    bytes: Range<usize>,
    start: *mut u8,
    _memory: Box<dyn Any>,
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
pub fn run(program: Program<'_>, arena: &mut [u8], watch: &impl Watch) {
    for step in program.list(program.schedules()[0].steps) {
        let &Step::Call { kernel, parts, parameters } = step else { continue };
        let kernel = Kernel::find(program.list(program.contents().kernels)[kernel]).unwrap();
        call(kernel, parts, program.list(parameters), arena, program.image().weights, watch);
    }
}

fn call(
    kernel: &Kernel,
    parts: usize,
    words: &[isize],
    arena: &mut [u8],
    weights: &[u8],
    watch: &impl Watch,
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
    let island = |(in_arena, first, end)| {
        let (start, _memory) = watch.place(&source(in_arena)[first..end]);
        Island { in_arena, bytes: first..end, start, _memory }
    };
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
    let function = kernel.function.unwrap();
    // SAFETY: the verifier accepted these words, and only their addresses have changed: each leads
    // to a live copy of its whole tensor.
    unsafe {
        let table = Table::new(&moved);
        watch.share(parts, |part| {
            function(&Context {
                arena: null_mut(),
                weights: null(),
                table,
                part,
                parts,
                claims: None,
            });
        });
        for Island { bytes, start, .. } in islands.iter().filter(|island| island.in_arena) {
            arena[bytes.clone()].copy_from_slice(std::slice::from_raw_parts(*start, bytes.len()));
        }
    }
}
