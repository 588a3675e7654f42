//! Changes a kernel's parameters behind the checksum, and runs whatever the loader still accepts.
//!
//! `HARDWIRE_FUZZ_ROUNDS` sets how many changes each step gets.

use std::panic::{AssertUnwindSafe, catch_unwind};

use hardwire_compiler::Isa;
use hardwire_loader::Plan;
use libc::{_exit, SIGALRM, alarm, fork, waitpid};
use serde_json::{Value, json};

use crate::damage::mutate;
use crate::gallery::rooms;
use crate::guards::Guard;
use crate::opened::Opened;
use crate::{draw, islands};

/// Whether `work` neither faults nor panics, in a process of its own. It may run out of time.
fn survives(work: impl FnOnce()) -> bool {
    let mut status = 0;
    // SAFETY: the child takes no lock but the allocator's, which `fork` leaves free.
    unsafe {
        let child = fork();
        if child == 0 {
            alarm(1);
            _exit(catch_unwind(AssertUnwindSafe(work)).is_err().into());
        }
        assert!(child > 0 && waitpid(child, &mut status, 0) == child);
    }
    status == 0 || status == SIGALRM
}

/// The JSON pointer of each number, word and list.
fn places(value: &Value, path: String, all: &mut Vec<String>) {
    match value {
        Value::Object(fields) => {
            return fields
                .iter()
                .for_each(|(key, field)| places(field, format!("{path}/{key}"), all));
        }
        Value::Array(items) => {
            items.iter().zip(0..).for_each(|(item, at)| places(item, format!("{path}/{at}"), all));
        }
        _ => {}
    }
    all.push(path);
}

#[test]
fn no_changed_step_that_is_accepted_strays_or_panics() {
    let rounds = std::env::var("HARDWIRE_FUZZ_ROUNDS").map_or(20, |text| text.parse().unwrap());
    let (mut seed, mut accepted, mut faults) = (1, 0, Vec::new());
    let isas = [Isa::named("portable"), Isa::named("avx2"), Isa::host()]
        .into_iter()
        .filter(|isa| isa.is_present());
    for room in isas.flat_map(rooms) {
        let mut saved = Opened::of(&room.graph, &room.divided(1 + draw(&mut seed, 2)));
        let steps = saved.program["schedules"][0]["steps"].take();
        saved.program["self_test"] = Value::Null;
        for step in steps.as_array().unwrap() {
            let mut all = Vec::new();
            places(step, String::new(), &mut all);
            for _ in 0..rounds {
                let (mut changed, place) = (step.clone(), &all[draw(&mut seed, all.len())]);
                mutate(changed.pointer_mut(place).unwrap(), &mut seed);
                let [old, new] =
                    [step, &changed].map(|step| step.pointer(place).unwrap().to_string());
                saved.program["schedules"] = json!([{ "steps": [changed] }]);
                let plan = Plan::from_bytes(&saved.file());
                let Some(plan) = plan.ok().filter(|plan| plan.check().is_ok()) else { continue };
                let program = plan.document().program.get();
                let run = |guard| islands::run(program, &mut vec![1; plan.arena_bytes()], &guard);
                if !survives(|| _ = [Guard::PageBefore, Guard::PageAfter].map(run)) {
                    faults.push(format!("{}: {place}: {old} to {new}", room.name));
                }
                accepted += 1;
            }
        }
    }
    assert!(faults.is_empty(), "of {accepted} accepted:\n{}", faults.join("\n"));
    assert!(accepted > 10 * rounds, "{accepted}");
    println!("{accepted} changed steps were accepted and ran");
}
