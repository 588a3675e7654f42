//! A kernel's parameters, between the words that it reads and the named fields that are saved.
//!
//! Names outlast layouts: fields and enum variants can be added and reordered, and a field that a
//! plan lacks is zero. The loader lays the words out itself, so no list or tag can be out of range.

use hardwire_kernels::DType;
use hardwire_kernels::params::{Address, Form, Real, Words};
use serde_json::{Map, Value, json};

use crate::Error;
use crate::error::{Result, ensure, error};

/// No size, stride or offset is greater, so that sums of a few cannot overflow.
pub(crate) const LIMIT: isize = if isize::BITS < 64 { isize::MAX } else { 1 << (isize::BITS - 24) };

/// Names the fields of a step's words, which are its lists and then a struct of this form.
pub(crate) fn name_fields(form: &Form, table: &[isize]) -> Option<Value> {
    name(form, &table[table.len().checked_sub(form.words())?..], table)
}

fn name(form: &Form, words: &[isize], table: &[isize]) -> Option<Value> {
    let items = |item: &Form, words: &[isize]| {
        words.chunks(item.words()).map(|words| name(item, words, table)).collect::<Option<_>>()
    };
    Some(match *form {
        Form::Unsigned | Form::Signed => words[0].into(),
        Form::Address => match words[0] {
            0 => Value::Null,
            word @ 1.. => json!({ "arena": word - 1 }),
            word => json!({ "weights": -(word + 1) }),
        },
        // As text, since JSON has no infinity.
        Form::Real => format!("{:?}", f32::from_bits(words[0] as u32)).into(),
        Form::Tag(names) => (*names.get(words[0] as usize)?).into(),
        Form::Array(item, _) => items(item, words)?,
        Form::List(item) => {
            let length = (words[1] as usize).checked_mul(item.words())?;
            items(item, table.get(words[0] as usize..)?.get(..length)?)?
        }
        Form::Struct(fields) => {
            let (mut named, mut rest) = (Map::new(), words);
            for (field, form) in fields {
                let words = rest.split_off(..form.words())?;
                // A tag is always named, since its variants may be numbered anew.
                if has_tag(form) || words.iter().any(|&word| word != 0) {
                    named.insert((*field).to_owned(), name(form, words, table)?);
                }
            }
            named.into()
        }
    })
}

fn has_tag(form: &Form) -> bool {
    match form {
        Form::Tag(_) => true,
        Form::Array(item, _) => has_tag(item),
        Form::Struct(fields) => fields.iter().any(|(_, field)| has_tag(field)),
        _ => false,
    }
}

/// The inverse of [`name_fields`], for this release's layout of the struct.
pub(crate) fn lay_out(form: &Form, value: &Value) -> Result<Vec<isize>> {
    let (mut lists, mut words) = (Vec::new(), Vec::new());
    append(form, value, &mut words, &mut lists)?;
    lists.append(&mut words);
    Ok(lists)
}

fn append(form: &Form, value: &Value, to: &mut Vec<isize>, lists: &mut Vec<isize>) -> Result<()> {
    let faulty = || error!(Damaged, "it cannot be {value}");
    let within = |value: &Value, least: isize| {
        let word = value.as_i64().and_then(|number| isize::try_from(number).ok());
        word.filter(|word| (least..LIMIT).contains(word)).ok_or_else(faulty)
    };
    match (*form, value) {
        (_, Value::Null) => to.resize(to.len() + form.words(), 0),
        (Form::Unsigned, _) => to.push(within(value, 0)?),
        (Form::Signed, _) => to.push(within(value, -LIMIT)?),
        (Form::Address, Value::Object(place)) if place.len() == 1 => {
            let address = match place.get("arena") {
                Some(offset) => Address::arena(within(offset, 0)? as usize),
                None => Address::weights(within(&value["weights"], 0)? as usize),
            };
            to.extend(address.words());
        }
        (Form::Real, Value::String(text)) => {
            to.extend(Real::new(text.parse().map_err(|_| faulty())?).words());
        }
        (Form::Tag(names), Value::String(name)) => {
            let index = names.iter().position(|known| known == name);
            to.push(index.ok_or_else(|| Error::unknown(value))? as isize);
        }
        (Form::Array(item, length), Value::Array(items)) if items.len() == length => {
            items.iter().try_for_each(|value| append(item, value, to, lists))?;
        }
        (Form::List(item), Value::Array(items)) => {
            let mut words = Vec::new();
            items.iter().try_for_each(|value| append(item, value, &mut words, lists))?;
            to.extend([lists.len() as isize, items.len() as isize]);
            lists.append(&mut words);
        }
        (Form::Struct(fields), Value::Object(named)) => {
            if let Some(name) = named.keys().find(|name| fields.iter().all(|it| it.0 != *name)) {
                return Err(Error::unknown(format_args!("the parameter {name:?}")));
            }
            for (field, form) in fields {
                append(form, &value[field], to, lists).map_err(|error| error.at(field))?;
            }
            check_alignment(value)?;
        }
        _ => return Err(faulty()),
    }
    Ok(())
}

/// A struct with an `address` and a `dtype` is a tensor, which starts on a whole element.
fn check_alignment(tensor: &Value) -> Result<()> {
    let offset = tensor["address"].as_object().and_then(|place| place.values().next()?.as_u64());
    let named = |dtype: &&DType| tensor["dtype"] == format!("{dtype:?}");
    if let Some(offset) = offset
        && let Some(dtype) = DType::ALL.iter().find(named)
    {
        let aligned = offset.is_multiple_of(dtype.size() as u64);
        ensure!(aligned, Damaged, "no {dtype} can start at byte {offset}");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    const ITEMS: Form = Form::List(&Form::Signed);
    const OLD: Form = Form::Struct(&[
        ("op", Form::Tag(&["Add", "Mul"])),
        ("items", ITEMS),
        ("at", Form::Address),
        ("high", Form::Real),
    ]);
    /// The same struct in a later release, with another field and another variant.
    const NEW: Form = Form::Struct(&[
        ("high", Form::Real),
        ("added", Form::Unsigned),
        ("at", Form::Address),
        ("items", ITEMS),
        ("op", Form::Tag(&["Max", "Add", "Mul"])),
    ]);
    const INFINITY: isize = 0x7f80_0000;

    #[test]
    fn a_later_layout_takes_earlier_parameters() {
        let saved = name_fields(&OLD, &[-7, 8, 0, 0, 2, -65, INFINITY]).unwrap();
        let named =
            json!({ "op": "Add", "items": [-7, 8], "at": { "weights": 64 }, "high": "inf" });
        assert_eq!(saved, named);
        assert_eq!(lay_out(&NEW, &saved).unwrap(), [-7, 8, INFINITY, 0, -65, 0, 2, 1]);
    }

    #[test]
    fn an_earlier_layout_refuses_only_what_it_lacks() {
        let saved = |added, op| name_fields(&NEW, &[0, added, 0, 0, 0, op]).unwrap();
        assert_eq!(lay_out(&OLD, &saved(0, 2)).unwrap(), [1, 0, 0, 0, 0]);
        for later in [saved(1, 2), saved(0, 0)] {
            assert_eq!(lay_out(&OLD, &later).unwrap_err().kind(), ErrorKind::Newer);
        }
    }
}
