//! New tensors, states, and networks from files.

use super::{Call, Operation};
use crate::Error;
use crate::declared::interpreter::{Flow, literal};
use crate::declared::problems::refusal;
use crate::declared::value::Val;
use crate::declared::value::text;
use crate::error::ensure;
use crate::import::FrontEnd;
use crate::ir::{BinaryOp, DType, Tensor, TensorType};
use crate::names::quoted;

pub(super) const OPERATIONS: &[Operation] = &[
    Operation("tensor", "values dtype", |call| {
        let ((at, values), dtype) = (call.located("values")?, call.optional("dtype")?);
        let x = call.interpreter.tensor(at, values, dtype)?;
        call.give(|graph| dtype.map_or(Ok(x), |dtype| graph.cast(x, dtype)))
    }),
    Operation("zeros", "shape dtype", |call| full(call, Val::Int(0))),
    Operation("ones", "shape dtype", |call| full(call, Val::Int(1))),
    Operation("full", "shape value dtype", |call| {
        let value = call.get("value")?;
        full(call, value)
    }),
    Operation("arange", "start end step dtype", arange),
    Operation("tril", "x diagonal", |call| triangle(call, true)),
    Operation("triu", "x diagonal", |call| triangle(call, false)),
    Operation("state", "name shape dtype", state),
    Operation("set", "x value", set),
    Operation("json", "file key default", json),
    Operation("exists", "w", exists),
];

fn full(call: &mut Call, value: Val) -> Flow<Val> {
    let (shape, dtype): (Vec<usize>, _) = (call.get("shape")?, call.or("dtype", DType::F32)?);
    if value.as_number().is_none() {
        return Err(call.interpreter.mismatch(call.at("value"), "a number", &value));
    }
    call.give(|graph| {
        let value = graph.constant(literal(&value, Some(dtype))?);
        graph.broadcast(value, &shape)
    })
}

fn arange(call: &mut Call) -> Flow<Val> {
    let (start, end) = match (call.get::<f64>("start")?, call.optional("end")?) {
        (end, None) => (0.0, end),
        (start, Some(end)) => (start, end),
    };
    let step = call.or("step", 1.0)?;
    let has_float =
        call.arguments.iter().flatten().any(|given| matches!(given.value, Val::Float(_)));
    let dtype = call.or("dtype", if has_float { DType::F32 } else { DType::I64 })?;
    call.give(|graph| {
        let count = ((end - start) / step).ceil();
        ensure!(
            count.is_finite() && count >= 0.0,
            "steps of {step} never lead from {start} to {end}"
        );
        let counts = graph.iota(&[count as usize], 0)?;
        let counts = graph.cast(counts, DType::F64)?;
        let values = graph.affine(counts, step, start)?;
        graph.cast(values, dtype)
    })
}

/// Zeros on one side of a diagonal of the last two axes.
fn triangle(call: &mut Call, lower: bool) -> Flow<Val> {
    let (x, diagonal) = (call.x()?, call.or("diagonal", 0i64)?);
    let (rows, columns) = (call.size(x, -2)?, call.size(x, -1)?);
    call.give(|graph| {
        let (row, column) = (graph.iota(&[rows, 1], 0)?, graph.iota(&[1, columns], 1)?);
        let edge = graph.binary_scalar(BinaryOp::Add, row, diagonal)?;
        let (less, more) = if lower { (column, edge) } else { (edge, column) };
        let (kept, zero) = (graph.less_or_equal(less, more)?, graph.scalar_like(x, 0));
        graph.select(kept, x, zero)
    })
}

/// The state of this name, which starts as zeros if it is new.
fn state(call: &mut Call) -> Flow<Val> {
    let (name, shape): (String, Vec<usize>) = (call.get("name")?, call.get("shape")?);
    let ty = TensorType::new(call.or("dtype", DType::F32)?, shape);
    call.give(|graph| {
        let is_input = graph.inputs().iter().any(|input| input.name == name);
        ensure!(!name.is_empty() && !is_input, "each port needs a name of its own");
        let Some(known) = graph.states().iter().find(|known| known.name == name) else {
            ty.check()?;
            return graph.state(name, Tensor::splat(ty.dtype, &ty.shape, 0));
        };
        let held = graph.ty(known.value);
        ensure!(*held == ty, "the state {} is {held}, not {ty}", quoted(&name));
        Ok(known.value)
    })
}

/// A member of a JSON file, such as a size in a checkpoint's `config.json`.
fn json(call: &mut Call) -> Flow<Val> {
    use serde_json::Value as Json;
    fn convert(member: &Json) -> Option<Val> {
        Some(match member {
            Json::Bool(flag) => Val::Bool(*flag),
            Json::Number(number) => number.as_i64().map_or(Val::Float(number.as_f64()?), Val::Int),
            Json::String(text) => Val::Text(text.as_str().into()),
            Json::Array(items) => Val::List(items.iter().map(convert).collect::<Option<_>>()?),
            Json::Null | Json::Object(_) => return None,
        })
    }
    let (file, key): (String, String) = (call.get("file")?, call.get("key")?);
    let document = call.interpreter.sources.read(&file, |path| {
        let bytes = crate::files::map(path)?;
        let parsed =
            serde_json::from_slice::<Json>(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes));
        parsed.map_err(|error| Error::new(format!("it is not JSON: {error}")).at(path.display()))
    });
    let document = document.map_err(|error| call.reject("file", error))?;
    let member = key.split('.').fold(&document, |outer, name| &outer[name]);
    let default = call.optional("default")?.filter(|_| member.is_null());
    convert(member).or(default).ok_or_else(|| {
        let message = format!("{file} has no number, flag, text or list at {}", quoted(&key));
        let help = "name a member as `outer.inner`, or give a `default` for one that is absent";
        call.reject("key", refusal(message, help))
    })
}

/// Gives a state its value for the next run.
fn set(call: &mut Call) -> Flow<Val> {
    let state = call.x()?;
    let next = call.like("value", state)?;
    let Some(known) = call.graph().states().iter().find(|known| known.value == state) else {
        let help = "declare it as a parameter of `forward`, such as `h: State<f32, 1, 64>`";
        return Err(call.reject("x", refusal("only a state can be set", help)));
    };
    if known.next != state {
        let message = format!("`{}` is set twice", known.name);
        let help = "a state reads the same until the run ends; keep the steps between in a `let`";
        return Err(call.interpreter.fail(call.callee, refusal(message, help)));
    }
    call.build(|graph| graph.set_state(state, next)).map(|()| Val::unit())
}

/// Whether the file has a weight or a layer.
fn exists(call: &mut Call) -> Flow<Val> {
    let prefix = match call.get("w")? {
        Val::Weights(prefix) => prefix,
        other => return Err(call.interpreter.mismatch(call.at("w"), "weights", &other)),
    };
    let exists = call.interpreter.weights(call.callee)?.has_prefix(&prefix);
    let error = || Error::new("`exists` needs a file of weights, and these are random");
    exists.map(Val::Bool).ok_or_else(|| call.reject("w", error()))
}

/// The call of a model file, which is named for its format.
pub(super) fn import(call: &mut Call) -> Flow<Val> {
    let format = FrontEnd::named(&text(call.callee)).expect("only a key names this operation");
    let (at, path) = (call.at("file"), call.get::<String>("file")?);
    call.interpreter.import_call(format, (at, &path), std::mem::take(&mut call.rest))
}
