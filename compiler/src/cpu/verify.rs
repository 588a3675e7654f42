//! The check that makes a schedule safe to run.

use hardwire_kernels::params::Access;

use crate::memory::Placement;
use crate::schedule::{BufferId, Schedule, Task};
use crate::{Error, Result};

/// Checks that a step reads only the weights and its task's buffers, and writes only its output
/// and its scratch space. Placement keeps those buffers apart and inside the arena.
pub(super) fn verify(
    task: &Task,
    accesses: &[Access],
    schedule: &Schedule,
    placement: &Placement,
    weight_bytes: usize,
) -> Result<()> {
    let allowed = |Access { in_arena, bytes, writes }: &Access| {
        let within = |start: usize, length: usize| {
            start as isize <= bytes.start && bytes.end <= (start + length) as isize
        };
        let holds = |buffer: BufferId| within(placement.start(buffer), schedule.buffers[buffer.0]);
        match (in_arena, writes) {
            (false, _) => !writes && within(0, weight_bytes),
            (true, false) => task.buffers().any(holds),
            (true, true) => holds(task.output.buffer) || task.scratch.iter().copied().any(holds),
        }
    };
    match accesses.iter().find(|access| !allowed(access)) {
        None => Ok(()),
        Some(access) => {
            Err(Error::new(format!("`{task}` would stray from its memory: {access:?}"))
                .with_help("this is a fault in Hardwire; please report it")
                .at(&task.name))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::{DType, TensorType};
    use crate::memory::{Rules, place};
    use crate::schedule::Program;

    #[test]
    fn a_step_is_held_to_its_own_buffers() {
        let mut schedule = Schedule { buffers: vec![0; 3], ..Schedule::default() };
        let [from, to] = [(); 2].map(|()| schedule.buffer(&TensorType::new(DType::F32, [4])));
        let task =
            Task::map("copy".into(), Program::copy(from.clone().into(), DType::F32), to.clone());
        schedule.tasks.push(task.clone());
        let placement = place(&schedule, Rules { align: 64, keep_inputs: false });
        let [from, to] = [from, to].map(|view| placement.address(&view) as isize);
        for (in_arena, bytes, writes, allowed) in [
            (true, from..from + 16, false, true),
            (true, to..to + 16, true, true),
            (false, 0..8, false, true),
            (true, from..from + 16, true, false),
            (true, to..to + 17, true, false),
            (true, from - 1..from + 4, false, false),
            (false, 0..9, false, false),
            (false, 0..8, true, false),
        ] {
            let accesses = [Access { in_arena, bytes, writes }];
            let verdict = verify(&task, &accesses, &schedule, &placement, 8);
            assert_eq!(verdict.is_ok(), allowed, "{accesses:?}");
        }
    }
}
