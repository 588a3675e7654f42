//! Decoding the forms of a vector instruction: plain, SDWA, DPP, mixed, packed and dual.

use super::alu::{Alu, Flags};
use super::cross_lane::Shuffle;
use super::lane::{Operation, Type};
use super::operand::{Destination, Field, Source};
use super::{Action, float, integer, unknown};
use crate::Result;
use crate::chip::Family;
use crate::isa::text::{Operand, Place, Text};
use crate::isa::wave::{EXEC, VCC};

pub fn decode(text: &mut Text<'_>, family: Family) -> Result<Action> {
    let name = &text.name["v_".len()..];
    if let Some(name) = name.strip_prefix("pk_") {
        return packed(text, name);
    }
    let alu = match name.strip_prefix("cmpx_") {
        Some(_) if family == Family::Cdna => return unknown(),
        Some(rest) => {
            text.operands.insert(0, Place::Scalar(EXEC).into());
            plain(text, &format!("cmp_{rest}"), family)?
        }
        None if name.starts_with("fma_mix") => mixed(text, name)?,
        None => plain(text, name.trim_start_matches("s_"), family)?,
    };
    Alu::issue([alu])
}

pub fn decode_dual(halves: [&mut Text<'_>; 2], family: Family) -> Result<Action> {
    let [first, second] = halves.map(|text| plain(text, &text.name["v_dual_".len()..], family));
    Alu::issue([first?, second?])
}

/// A scalar comparison or floating-point instruction.
pub fn decode_uniform(text: &mut Text<'_>, family: Family) -> Result<Action> {
    let name = text.name["s_".len()..].replace("cmpk_", "cmp_");
    if !name.starts_with("cmp_") {
        return Alu::issue([plain(text, &name, family)?]);
    }
    text.operands.insert(0, Place::Nowhere.into());
    Alu::issue([Alu { flags: Flags::Scc, ..plain(text, &name, family)? }])
}

/// The operation, and whether its result must still be clamped.
fn operation(text: &mut Text<'_>, name: &str, clamp: bool) -> Result<(Operation, bool)> {
    let name = name.replace("_nc_", "_").replace("_num_", "_");
    let operation = match float::operation(&name) {
        Some(operation) if matches!(operation.result, Type::F16 | Type::F32 | Type::F64) => {
            return Ok((operation, clamp));
        }
        _ if clamp => integer::saturating(&name),
        None if name.starts_with("bitop3") => {
            integer::truth_table(&name, text.take_number("bitop3").unwrap_or(0) as u8)
        }
        other => other.or_else(|| integer::operation(&name)),
    };
    operation.map_or_else(unknown, |operation| Ok((operation, false)))
}

/// Gives each of the text's operands its part, before any modifier outside the operands.
fn assemble(text: &Text<'_>, (operation, clamp): (Operation, bool)) -> Result<Alu> {
    let mut operands = text.operands.iter().copied();
    let mut next_if = |wanted: bool| match wanted {
        true => operands.next().ok_or("too few operands"),
        false => Ok(Place::Nowhere.into()),
    };
    let result = next_if(operation.result != Type::Absent)?;
    let flags = Flags::Mask(next_if(operation.flagged)?.place);
    let mut sources: Vec<Operand> = operands.collect();
    if sources.len() + 1 == operation.arity() {
        // The encoding implies the last source: VCC, or the destination, which accumulates.
        let masked = operation.sources[sources.len()] == Type::Mask;
        sources.push(if masked { Place::Scalar(VCC).into() } else { result });
    }
    if sources.len() != operation.arity() {
        return Err("unknown operands".into());
    }
    sources.resize(4, Place::Nowhere.into());
    let sources = std::array::from_fn(|at| Source::new(sources[at], operation.sources[at]));
    let destination = Destination { clamp, ..Destination::whole(result.place, operation.result) };
    Ok(Alu { operation, sources, destination, flags })
}

fn plain(text: &mut Text<'_>, name: &str, family: Family) -> Result<Alu> {
    let clamp = text.take_flag("clamp");
    let operation = operation(text, name, clamp)?;
    let mut alu = assemble(text, operation)?;
    let (halves, arity) = (text.take_list("op_sel", 0), alu.operation.arity());
    for (source, _) in alu.sources[..arity].iter_mut().zip(halves).filter(|pair| pair.1 == 1) {
        source.field = Field::half(1);
    }
    if alu.operation.result.is_short() {
        alu.destination.field = Field::half(text.operands[0].half.unwrap_or(halves[arity]));
        // On CDNA, only the instructions that gfx9 added leave the other half alone.
        let new = arity == 3 && !name.contains("legacy") || ["add_i16", "sub_i16"].contains(&name);
        alu.destination.preserve = family != Family::Cdna || new;
    }
    select_fields(text, &mut alu)?;
    alu.sources[0].shuffle = Shuffle::take(text).map(Box::new);
    Ok(alu)
}

/// SDWA.
fn select_fields(text: &mut Text<'_>, alu: &mut Alu) -> Result<()> {
    let [first, second, ..] = &mut alu.sources;
    let fields = [
        ("src0_sel", &mut first.field),
        ("src1_sel", &mut second.field),
        ("dst_sel", &mut alu.destination.field),
    ];
    for (key, field) in fields {
        if let Some(name) = text.take(key) {
            *field = Field::parse(name).ok_or_else(|| format!("unknown selection `{name}`"))?;
        }
    }
    match text.take("dst_unused") {
        None | Some("UNUSED_PAD") => {}
        Some("UNUSED_PRESERVE") => alu.destination.preserve = true,
        Some(other) => return Err(format!("unknown modifier `{other}`")),
    }
    Ok(())
}

/// An `f32` operation in which each source may be either half of a register.
fn mixed(text: &mut Text<'_>, name: &str) -> Result<Alu> {
    let clamp = text.take_flag("clamp");
    let operation = operation(text, name, clamp)?;
    let mut alu = assemble(text, operation)?;
    let (halves, short) = (text.take_list("op_sel", 0), text.take_list("op_sel_hi", 0));
    for at in (0..3).filter(|&at| short[at] == 1) {
        let source = Source::new(text.operands[at + 1], Type::F16);
        alu.sources[at] =
            Source { kind: Type::F32, field: Field::half(halves[at]), widen: true, ..source };
    }
    if alu.operation.result.is_short() {
        alu.destination.field = Field::half(name.contains("mixhi").into());
        alu.destination.preserve = true;
    }
    Ok(alu)
}

/// One operation on each half of a register, or on each register of a pair.
fn packed(text: &mut Text<'_>, name: &str) -> Result<Action> {
    let clamp = text.take_flag("clamp");
    let choices = [text.take_list("op_sel", 0), text.take_list("op_sel_hi", 1)];
    let negations = [text.take_list("neg_lo", 0), text.take_list("neg_hi", 0)];
    if name == "mov_b32" {
        let half = |side: usize| {
            let operands = vec![text.operands[0], text.operands[1 + side]];
            let mut single = Text::parse("");
            single.operands = operands;
            let operation = operation(&mut single, name, false)?;
            Ok(one_side(assemble(&single, operation)?, side, [choices[0][side]; 4], [0; 4]))
        };
        let [low, high]: [Result<Alu>; 2] = [0, 1].map(half);
        return Alu::issue([low?, high?]);
    }
    let [low, high]: [Result<Alu>; 2] = [0, 1].map(|side| {
        let operation = operation(text, name, clamp)?;
        Ok(one_side(assemble(text, operation)?, side, choices[side], negations[side]))
    });
    Alu::issue([low?, high?])
}

fn one_side(mut alu: Alu, side: usize, choices: [u32; 4], negations: [u32; 4]) -> Alu {
    let short = alu.operation.result.is_short();
    for ((source, choice), negation) in alu.sources.iter_mut().zip(choices).zip(negations) {
        source.negate ^= negation == 1;
        match choice {
            0 => {}
            _ if short => source.field = Field::half(1),
            _ => source.place = second_word(source.place),
        }
    }
    if short {
        (alu.destination.field, alu.destination.preserve) = (Field::half(side as u32), true);
    } else if side == 1 {
        alu.destination.place = second_word(alu.destination.place);
    }
    alu
}

fn second_word(place: Place) -> Place {
    match place {
        Place::Vector(at) => Place::Vector(at + 1),
        Place::Scalar(at) => Place::Scalar(at + 1),
        Place::Integer(value) => Place::Integer(value >> 32),
        Place::Float(_) | Place::Literal(_) | Place::Nowhere => Place::Nowhere,
    }
}
