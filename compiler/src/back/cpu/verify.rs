//! Holds each step to its own buffers. The program's verifier sees only the arena as a whole.

use hardwire_kernels::words::{Access, Form, Inspection};

use crate::Result;
use crate::error::refusal;
use crate::schedule::memory::Placement;
use crate::schedule::{BufferId, Schedule, Task};

/// Checks that a step's parameters read only the weights and its task's buffers, and write only its
/// output and its scratch space. Placement keeps those buffers apart.
pub(super) fn verify(
    task: &Task,
    (form, words): (&Form, &[isize]),
    schedule: &Schedule,
    placement: &Placement,
) -> Result<()> {
    let access = &mut |Access { in_arena, bytes, writes }| {
        let holds = |buffer: BufferId| {
            let start = placement.start(buffer);
            start as isize <= bytes.start
                && bytes.end <= (start + schedule.buffers[buffer.0]) as isize
        };
        let is_own = match writes {
            true => holds(task.output.buffer) || task.scratch.iter().copied().any(holds),
            false => task.buffers().any(holds),
        };
        (is_own || !in_arena).then_some(()).ok_or("its tensors lie in its own buffers")
    };
    Inspection { words, text: "", access }.run(form).map_err(|rule| {
        let message = format!("`{task}` breaks a rule: {rule}");
        refusal(message, "this is a fault in Hardwire; please report it").at(&task.name)
    })
}

#[cfg(test)]
mod tests {
    use hardwire_kernels::params::{self, Address, Scan};
    use hardwire_kernels::words::Words;
    use hardwire_program::Assembler;

    use super::*;
    use crate::ir::{Combine, DType, TensorType};
    use crate::schedule::Elementwise;
    use crate::schedule::memory::{Rules, place};

    #[test]
    fn a_step_is_held_to_its_own_buffers() {
        let mut schedule = Schedule { buffers: vec![0; 3], ..Schedule::default() };
        let [from, to] = [(); 2].map(|()| schedule.buffer(&TensorType::new(DType::F32, [4])));
        let task = Task::map(
            "copy".into(),
            Elementwise::copy(from.clone().into(), DType::F32),
            to.clone(),
        );
        schedule.tasks.push(task.clone());
        let placement = place(&schedule, Rules { align: 64, keep_inputs: false });
        let [from, to] = [from, to].map(|view| placement.address(&view));
        let row = |(start, length)| params::View {
            address: Address::arena(start),
            dtype: DType::F32.into(),
            shape: [1, length],
            strides: [0, 1],
        };
        for (x, output, allowed) in [
            ((from, 4), (to, 4), true),
            ((from, 4), (from, 4), false),
            ((from, 4), (to, 5), false),
            ((from + 4, 4), (to, 4), false),
        ] {
            let mut table = Assembler::default();
            table.one(Scan { x: row(x), output: row(output), op: Combine::Add.into() });
            let verdict = verify(&task, (&Scan::FORM, &table.words), &schedule, &placement);
            assert_eq!(verdict.is_ok(), allowed, "{x:?} to {output:?}");
        }
    }
}
