//! Branches, calls, barriers and the clock.

use super::{Action, action, checked, unknown};
use crate::Result;
use crate::isa::text::{Place, Text};
use crate::isa::wave::{Flow, VCC, Wave};

/// Waits, hints and cache control. Here every instruction completes before the next starts.
pub fn does_nothing(name: &str) -> bool {
    const PREFIXES: &[&str] = &[
        "s_wait",
        "s_nop",
        "s_delay_alu",
        "s_clause",
        "s_setprio",
        "s_set_inst_prefetch",
        "s_barrier_signal",
        "buffer_gl",
        "buffer_inv",
        "buffer_wb",
        "global_inv",
        "global_wb",
    ];
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

pub fn is_control(name: &str) -> bool {
    ["branch", "pc_b64", "barrier", "endpgm", "sendmsg", "realtime", "trap"]
        .iter()
        .any(|part| name.contains(part))
}

pub fn decode(text: &mut Text<'_>, address: u64, tick: u64) -> Result<Action> {
    // Each of the instructions that use its own address is one word long.
    let next = address + 4;
    let name = text.name;
    match name {
        "s_endpgm" => action(|wave| wave.flow = Flow::End),
        "s_barrier" | "s_barrier_wait" => action(|wave| wave.flow = Flow::Barrier),
        "s_trap" => Err("the kernel trapped".into()),
        "s_sendmsg" if text.take_flag("sendmsg(MSG_DEALLOC_VGPRS)") => action(|_| {}),
        "s_sendmsg_rtn_b64" if text.take_flag("sendmsg(MSG_RTN_GET_REALTIME)") => clock(text, tick),
        "s_memrealtime" => clock(text, tick),
        "s_getpc_b64" => call(text.place(0)?, None, next),
        "s_setpc_b64" => call(Place::Nowhere, Some(text.place(0)?), next),
        "s_swappc_b64" => call(text.place(0)?, Some(text.place(1)?), next),
        _ => branch(text, next),
    }
}

fn clock(text: &Text<'_>, tick: u64) -> Result<Action> {
    let to = text.place(0)?;
    checked(move |wave, group| {
        wave.write(to, 2, group.clock / tick);
        Ok(())
    })
}

fn call(link: Place, target: Option<Place>, next: u64) -> Result<Action> {
    checked(move |wave, group| {
        if let Some(target) = target {
            wave.flow = Flow::Jump(wave.read(target, 2).wrapping_sub(group.image));
        }
        wave.write(link, 2, group.image + next);
        Ok(())
    })
}

fn branch(text: &Text<'_>, next: u64) -> Result<Action> {
    let taken: fn(&Wave) -> bool = match text.name {
        "s_branch" => |_| true,
        "s_cbranch_scc0" => |wave| !wave.scc,
        "s_cbranch_scc1" => |wave| wave.scc,
        "s_cbranch_vccz" => |wave| wave.mask(Place::Scalar(VCC)) == 0,
        "s_cbranch_vccnz" => |wave| wave.mask(Place::Scalar(VCC)) != 0,
        "s_cbranch_execz" => |wave| wave.exec() == 0,
        "s_cbranch_execnz" => |wave| wave.exec() != 0,
        _ => return unknown(),
    };
    let Place::Integer(words) = text.place(0)? else { return unknown() };
    let target = next.wrapping_add_signed(4 * i64::from(words as i16));
    action(move |wave| {
        if taken(wave) {
            wave.flow = Flow::Jump(target);
        }
    })
}
