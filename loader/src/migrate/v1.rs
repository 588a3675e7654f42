//! Version 1 held one size, named each step's kernel in the step, and spelt its tags in lower case.

use hardwire_kernels::DType;
use serde_json::{Value, json};

use crate::error::{Result, error};

pub(super) fn migrate(old: &Value) -> Result<Value> {
    let mut kernels = Vec::new();
    let steps = items(&old["steps"]).map(|it| step(it, &mut kernels)).collect::<Result<Value>>()?;
    let parts = items(&old["steps"]).filter_map(|step| step["call"]["parts"].as_u64());
    let program = json!({
        "target": old["target"],
        "threads": parts.max().unwrap_or(1),
        "arena_bytes": old["arena_bytes"],
        "state_bytes": old["state_bytes"],
        "initial_state": old["initial_state"],
        "kernels": kernels,
        "schedules": [{
            "inputs": block(&old["inputs"]),
            "outputs": block(&old["outputs"]),
            "steps": steps,
            "failures": old["failures"],
        }],
        "self_test": Vec::from_iter(old["self_test"].as_object()),
    });
    let notes = &old["notes"];
    let notes = json!({
        "release": notes["release"],
        "precision": notes["precision"],
        "schedules": [notes],
    });
    Ok(json!({ "program": program, "notes": notes }))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn block(old: &Value) -> Value {
    let port = |old: &Value| {
        let dtype = old["type"].as_str().and_then(DType::from_name);
        json!({
            "name": old["name"],
            "dtype": dtype.map_or(old["type"].to_string(), |dtype| format!("{dtype:?}")),
            "shape": old["shape"],
            "offset": old["offset"],
            "length_of": old["length_of"],
        })
    };
    let ports: Value = items(&old["ports"]).map(port).collect();
    json!({ "offset": old["offset"], "bytes": old["bytes"], "ports": ports })
}

/// The name and the fields of a variant, which is a string if it has none.
fn variant(value: &Value) -> (&str, &Value) {
    let named = value.as_object().and_then(|members| members.iter().next());
    named
        .map_or((value.as_str().unwrap_or_default(), &Value::Null), |(name, fields)| (name, fields))
}

fn step(old: &Value, kernels: &mut Vec<String>) -> Result<Value> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    Ok(match variant(old) {
        ("call", call) => {
            let name = format!("{}::{}", text(&call["module"]), text(&call["kernel"]));
            let known = kernels.iter().position(|known| *known == name);
            let kernel = known.unwrap_or(kernels.len());
            kernels.extend(known.is_none().then_some(name));
            json!({ "Call": { "kernel": kernel, "parts": call["parts"], "parameters": call["parameters"] } })
        }
        ("launch", launch) => {
            let key = u64::from_str_radix(&text(&launch["kernel"]), 16);
            let launch = json!({
                "kernel": key.map_err(|_| error!(Damaged, "a GPU kernel has no key"))? as i64,
                "blocks": launch["blocks"],
                "threads": launch["threads"],
                "cluster": launch["cluster"],
                "shared_bytes": launch["shared_bytes"],
                "arguments": items(&launch["arguments"]).map(argument).collect::<Result<Value>>()?,
            });
            json!({ "Launch": { "launch": launch } })
        }
        ("label", _) => json!({ "Label": {} }),
        ("jump", fields) => json!({ "Jump": fields }),
        ("jump_unless", fields) => json!({ "JumpUnless": fields }),
        ("fail_if", fields) => json!({ "FailIf": fields }),
        (other, _) => return Err(error!(Damaged, "version 1 has no step {other:?}")),
    })
}

fn argument(old: &Value) -> Result<Value> {
    Ok(match variant(old) {
        ("arena", offset) => json!({ "Arena": { "offset": offset } }),
        ("weights", offset) => json!({ "Weights": { "offset": offset } }),
        ("tiles", old) => {
            let window = &old["window"];
            let tiles = json!({
                "offset": old["offset"],
                "sizes": old["sizes"],
                "strides": old["strides"],
                "rows": old["rows"],
                "sweep": { "start": window[0], "end": window[1], "stride": window[2] },
            });
            json!({ "Tiles": { "tiles": tiles } })
        }
        (other, _) => return Err(error!(Damaged, "version 1 has no argument {other:?}")),
    })
}
