//! A program, between its words and the named fields of a manifest.
//!
//! Names outlast layouts: fields and variants can be added and reordered, and a field that a plan
//! lacks is zero.

use hardwire_kernels::cpu::Kernel;
use hardwire_kernels::words::{Address, Field, Form, Real, Wide, Words};
use hardwire_program::{Assembler, Contents, Program};
use serde_json::{Map, Value, json};

use crate::error::{Error, Result, error};

/// A program by name, with each kernel's parameters too.
pub(crate) fn name(program: Program<'_>) -> Value {
    let image = program.image();
    let ids = program.list(program.contents().kernels).iter();
    let kernels: Vec<&Kernel> = ids.filter_map(|&id| Kernel::find(id)).collect();
    let mut named = Names { table: image.words, text: image.text }.root(&Contents::FORM);
    named["kernels"] = kernels.iter().map(|kernel| kernel.to_string()).collect();
    for call in calls(&mut named) {
        let words = call["parameters"].as_array().into_iter().flatten();
        let words: Vec<isize> = words.filter_map(|word| Some(word.as_i64()? as isize)).collect();
        let form = kernels[call["kernel"].as_u64().unwrap_or(0) as usize].form;
        call["parameters"] = Names { table: &words, text: "" }.root(form);
    }
    named
}

/// The inverse of [`name`], in this release's layout. The result has yet to be verified.
pub(crate) fn lay_out(mut named: Value, known: &[Kernel]) -> Result<Assembler> {
    let mut kernels = Vec::new();
    for name in items(&mut named, "kernels") {
        let kernel = known.iter().find(|kernel| *name == kernel.to_string());
        let kernel = kernel.ok_or_else(|| Error::unknown(format_args!("the kernel {name}")))?;
        *name = kernels.push_mut(kernel).id.into();
    }
    for call in calls(&mut named) {
        let kernel = kernels.get(call["kernel"].as_u64().unwrap_or(0) as usize);
        let kernel = kernel.ok_or_else(|| error!(Damaged, "a step's kernel is not listed"))?;
        let table = root(kernel.form, &call["parameters"]).map_err(|error| error.at(kernel))?;
        call["parameters"] = table.words.into();
    }
    root(&Contents::FORM, &named)
}

fn items<'a>(value: &'a mut Value, key: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    value.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten()
}

fn calls(named: &mut Value) -> impl Iterator<Item = &mut Value> {
    let steps = items(named, "schedules").flat_map(|schedule| items(schedule, "steps"));
    steps.filter_map(|step| step.get_mut("Call").filter(|call| call.is_object()))
}

/// Verified words.
struct Names<'a> {
    table: &'a [isize],
    text: &'a str,
}

impl Names<'_> {
    fn root(&self, form: &Form) -> Value {
        self.of(form, &self.table[self.table.len() - form.words()..])
    }

    fn of(&self, form: &Form, words: &[isize]) -> Value {
        let items = |item: &Form, words: &[isize], count: usize| {
            words.chunks(item.words()).take(count).map(|words| self.of(item, words)).collect()
        };
        let first = words.first().map_or(0, |&word| word as usize);
        match *form {
            Form::Unsigned | Form::Signed => words[0].into(),
            Form::Optional => first.checked_sub(1).into(),
            Form::Address => match Address(words[0]) {
                address if address.is_none() => Value::Null,
                address if address.in_arena() => json!({ "arena": address.offset() }),
                address => json!({ "weights": address.offset() }),
            },
            // As text, since JSON has no infinity.
            Form::Real => format!("{:?}", Real(words[0]).get()).into(),
            Form::Wide => Wide([words[0], words[1]]).get().into(),
            Form::Text => self.text[first..][..words[1] as usize].into(),
            Form::Tag(names) => names[first].into(),
            Form::Array(item, length) => items(item, words, length),
            Form::List(item) => items(item, &self.table[first..], words[1] as usize),
            Form::One(item) => self.of(item, &self.table[first..][..item.words()]),
            Form::Variants(all) => json!({ all[first].0: self.of(&all[first].1, &words[1..]) }),
            Form::Struct(fields) => {
                let (mut named, mut rest) = (Map::new(), words);
                for Field { name, form, .. } in fields {
                    let own;
                    (own, rest) = rest.split_at(form.words());
                    if is_always_named(form) || own.iter().any(|&word| word != 0) {
                        named.insert((*name).to_owned(), self.of(form, own));
                    }
                }
                named.into()
            }
        }
    }
}

/// Whether zeros in this form could mean something else in another layout.
fn is_always_named(form: &Form) -> bool {
    match form {
        Form::Tag(_) | Form::Variants(_) | Form::One(_) => true,
        Form::Array(item, _) => is_always_named(item),
        Form::Struct(fields) => fields.iter().any(|field| is_always_named(&field.form)),
        _ => false,
    }
}

fn root(form: &Form, value: &Value) -> Result<Assembler> {
    let (mut rest, mut words) = (Assembler::default(), Vec::new());
    append(form, value, &mut words, &mut rest)?;
    rest.words.append(&mut words);
    Ok(rest)
}

/// Adds a value's own words to `to`, and its lists and texts to `rest`.
fn append(form: &Form, value: &Value, to: &mut Vec<isize>, rest: &mut Assembler) -> Result<()> {
    let faulty = || error!(Damaged, "it cannot be {value:.60}", value = value.to_string());
    let signed =
        |value: &Value| value.as_i64().and_then(|it| isize::try_from(it).ok()).ok_or_else(faulty);
    let unsigned = |value| {
        signed(value).and_then(|it| (0..isize::MAX).contains(&it).then_some(it).ok_or_else(faulty))
    };
    let mut elsewhere = |item: &Form, items: &[Value], rest: &mut Assembler| {
        let mut words = Vec::new();
        items.iter().try_for_each(|value| append(item, value, &mut words, rest))?;
        to.push(rest.words.len() as isize);
        rest.words.append(&mut words);
        Ok::<_, Error>(())
    };
    match (*form, value) {
        (Form::One(item), _) => elsewhere(item, std::slice::from_ref(value), rest)?,
        (Form::List(item), Value::Array(items)) => {
            elsewhere(item, items, rest)?;
            to.push(items.len() as isize);
        }
        (_, Value::Null) => to.resize(to.len() + form.words(), 0),
        (Form::Unsigned | Form::Signed, _) => to.push(signed(value)?),
        (Form::Optional, _) => to.push(unsigned(value)? + 1),
        (Form::Address, Value::Object(place)) if place.len() == 1 => {
            to.push(match place.get("arena") {
                Some(offset) => Address::arena(unsigned(offset)? as usize).0,
                None => Address::weights(unsigned(&value["weights"])? as usize).0,
            })
        }
        (Form::Real, Value::String(text)) => {
            to.push(Real::new(text.parse().map_err(|_| faulty())?).0)
        }
        (Form::Wide, _) => to.extend(Wide::new(value.as_i64().ok_or_else(faulty)?).0),
        (Form::Text, Value::String(text)) => {
            to.extend([rest.text(text).start as isize, text.len() as isize])
        }
        (Form::Tag(names), Value::String(name)) => {
            let index = names.iter().position(|known| known == name);
            to.push(index.ok_or_else(|| Error::unknown(value))? as isize);
        }
        (Form::Array(item, length), Value::Array(items)) if items.len() == length => {
            items.iter().try_for_each(|value| append(item, value, to, rest))?;
        }
        (Form::Variants(all), Value::Object(named)) if named.len() == 1 => {
            let index = all.iter().position(|(name, _)| named.contains_key(*name));
            let index = index.ok_or_else(|| {
                Error::unknown(named.keys().map(String::as_str).collect::<String>())
            })?;
            let end = to.len() + form.words();
            to.push(index as isize);
            append(&all[index].1, &value[all[index].0], to, rest)?;
            to.resize(end, 0);
        }
        (Form::Struct(fields), Value::Object(named)) => {
            if let Some(name) = named.keys().find(|name| fields.iter().all(|it| it.name != *name)) {
                return Err(Error::unknown(format_args!("the field {name:?}")));
            }
            for Field { name, form, .. } in fields {
                append(form, &value[name], to, rest).map_err(|error| error.at(name))?;
            }
        }
        _ => return Err(faulty()),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ErrorKind;

    const fn field(name: &'static str, form: Form) -> Field {
        Field { name, form, is_written: false }
    }

    fn name_fields(form: &Form, table: &[isize]) -> Value {
        Names { table, text: "" }.root(form)
    }

    const ITEMS: Form = Form::List(&Form::Signed);
    const OLD: Form = Form::Struct(&[
        field("op", Form::Tag(&["Add", "Mul"])),
        field("items", ITEMS),
        field("at", Form::Address),
        field("high", Form::Real),
    ]);
    /// The same struct in a later release, with another field and another variant.
    const NEW: Form = Form::Struct(&[
        field("high", Form::Real),
        field("added", Form::Unsigned),
        field("at", Form::Address),
        field("items", ITEMS),
        field("op", Form::Tag(&["Max", "Add", "Mul"])),
    ]);
    const INFINITY: isize = 0x7f80_0000;

    #[test]
    fn a_later_layout_takes_earlier_parameters() {
        let saved = name_fields(&OLD, &[-7, 8, 0, 0, 2, -65, INFINITY]);
        let named =
            json!({ "op": "Add", "items": [-7, 8], "at": { "weights": 64 }, "high": "inf" });
        assert_eq!(saved, named);
        assert_eq!(root(&NEW, &saved).unwrap().words, [-7, 8, INFINITY, 0, -65, 0, 2, 1]);
    }

    #[test]
    fn an_earlier_layout_refuses_only_what_it_lacks() {
        let saved = |added, op| name_fields(&NEW, &[0, added, 0, 0, 0, op]);
        assert_eq!(root(&OLD, &saved(0, 2)).unwrap().words, [1, 0, 0, 0, 0]);
        for later in [saved(1, 2), saved(0, 0)] {
            assert_eq!(root(&OLD, &later).unwrap_err().kind(), ErrorKind::Newer);
        }
    }
}
