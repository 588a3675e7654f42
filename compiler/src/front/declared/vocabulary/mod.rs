//! The operations that a declaration can call, with PyTorch's names, defaults and weight layouts.

mod attention;
mod elementwise;
mod layers;
mod making;
mod recurrent;
mod reductions;
mod resize;
mod shapes;
mod windows;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::LazyLock;

use syn::Ident;

use super::interpreter::{Argument, At, Convert, Flow, Interpreter, Stop};
use super::problems::refusal;
use super::value::{Val, join};
use super::weights::Spread;
use crate::import::FRONT_ENDS;
use crate::ir::{DType, Graph, Value};
use crate::{Error, Result};

/// An operation's names, its parameters and its code. Other names follow a `|`, and a parameter
/// list that ends in `..` takes any further arguments.
pub(super) struct Operation(&'static str, &'static str, fn(&mut Call) -> Flow<Val>);

static BY_NAME: LazyLock<BTreeMap<&str, &Operation>> = LazyLock::new(|| {
    let tables = [
        attention::OPERATIONS,
        elementwise::OPERATIONS,
        layers::OPERATIONS,
        making::OPERATIONS,
        recurrent::OPERATIONS,
        reductions::OPERATIONS,
        resize::OPERATIONS,
        shapes::OPERATIONS,
        windows::OPERATIONS,
        Vec::from_iter(FRONT_ENDS.iter().map(|it| Operation(it.key, "file ..", making::import)))
            .leak(),
    ];
    let named =
        |operation: &'static Operation| operation.0.split('|').zip(std::iter::repeat(operation));
    tables.into_iter().flatten().flat_map(named).collect()
});

pub(super) fn find(name: &str) -> Option<&'static Operation> {
    BY_NAME.get(name).copied()
}

pub(crate) fn is_operation(name: &str) -> bool {
    find(name).is_some()
}

/// Every name of every operation.
pub(super) fn names() -> Vec<&'static str> {
    BY_NAME.keys().copied().collect()
}

/// The names of each operation that a declaration can call, its usual name first.
pub fn operations() -> Vec<Vec<&'static str>> {
    let all =
        BY_NAME.iter().map(|(name, operation)| (name, operation.0.split('|').collect::<Vec<_>>()));
    all.filter(|(name, names)| **name == names[0]).map(|(_, names)| names).collect()
}

impl Operation {
    pub fn call(
        &self,
        interpreter: &mut Interpreter,
        callee: &Ident,
        mut arguments: Vec<Argument>,
    ) -> Flow<Val> {
        let &Self(_, parameters, run) = self;
        let mut parameters: Vec<&str> = parameters.split(' ').collect();
        let mut rest = Vec::new();
        if parameters.pop_if(|last| *last == "..").is_some() {
            rest = arguments.split_off(parameters.len().min(arguments.len()));
        }
        let arguments = interpreter.match_arguments(callee, &parameters, arguments)?;
        interpreter.name_layer(&callee.to_string());
        let known = interpreter.graph.values().len();
        let result = run(&mut Call { interpreter, callee, parameters, arguments, rest })?;
        if let Some(last) = interpreter.graph.values().skip(known).next_back() {
            let name = interpreter.graph.node(last).name.to_string();
            interpreter.sources.layers.entry(name).or_insert(callee.span());
        }
        Ok(result)
    }
}

/// One call of an operation.
struct Call<'i, 'a, 'e> {
    interpreter: &'i mut Interpreter<'a>,
    callee: &'e Ident,
    parameters: Vec<&'static str>,
    arguments: Vec<Option<Argument<'e>>>,
    rest: Vec<Argument<'e>>,
}

/// The weights of one layer, and the input that they must fit.
struct Layer {
    prefix: Rc<str>,
    input: Value,
    /// The element type that its weights are given.
    dtype: DType,
}

impl<'e> Call<'_, '_, 'e> {
    /// The argument of the parameter whose first name this is.
    fn argument(&self, name: &str) -> Option<&Argument<'e>> {
        let is_named = |names: &&str| {
            names.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('|'))
        };
        self.arguments[self.parameters.iter().position(is_named)?].as_ref()
    }

    /// Where an argument is written, or else the call.
    fn at(&self, name: &str) -> At<'e> {
        self.argument(name).map_or(self.callee as At, |argument| argument.expr)
    }

    fn optional<T: Convert>(&mut self, name: &str) -> Flow<Option<T>> {
        let Some(Argument { expr, value, .. }) = self.argument(name).cloned() else {
            return Ok(None);
        };
        self.interpreter.convert(expr, value).map(Some)
    }

    fn get<T: Convert>(&mut self, name: &str) -> Flow<T> {
        self.optional(name)?.ok_or_else(|| self.interpreter.missing_argument(self.callee, name))
    }

    fn or<T: Convert>(&mut self, name: &str, default: T) -> Flow<T> {
        Ok(self.optional(name)?.unwrap_or(default))
    }

    /// An argument, with its place.
    fn located(&mut self, name: &str) -> Flow<(At<'e>, Val)> {
        Ok((self.at(name), self.get(name)?))
    }

    /// The tensor that the operation applies to.
    fn x(&mut self) -> Flow<Value> {
        self.get("x")
    }

    /// An argument as a tensor. Numbers and weights take the element type of `like`.
    fn like(&mut self, name: &str, like: Value) -> Flow<Value> {
        let ((at, value), dtype) = (self.located(name)?, self.graph().dtype(like));
        self.interpreter.tensor(at, value, Some(dtype))
    }

    fn graph(&mut self) -> &mut Graph {
        &mut self.interpreter.graph
    }

    fn shape(&self, value: Value) -> Vec<usize> {
        self.interpreter.graph.shape(value).to_vec()
    }

    fn size(&mut self, x: Value, axis: isize) -> Flow<usize> {
        self.build(|graph| Ok(graph.shape(x)[graph.axis(x, axis)?]))
    }

    /// Adds to the graph. An error is shown at the operation's name.
    fn build<T>(&mut self, build: impl FnOnce(&mut Graph) -> Result<T>) -> Flow<T> {
        let result = build(self.graph());
        self.interpreter.check(self.callee, result)
    }

    /// [`Self::build`], for an operation whose result is one tensor.
    fn give(&mut self, build: impl FnOnce(&mut Graph) -> Result<Value>) -> Flow<Val> {
        self.build(build).map(Val::Tensor)
    }

    /// [`Self::give`], for an operation on `x`.
    fn map(&mut self, build: impl FnOnce(&mut Graph, Value) -> Result<Value>) -> Flow<Val> {
        let x = self.x()?;
        self.give(|graph| build(graph, x))
    }

    /// [`Self::map`], for an operation whose constants an integer type would round.
    fn map_floats(&mut self, build: impl FnOnce(&mut Graph, Value) -> Result<Value>) -> Flow<Val> {
        let x = self.x()?;
        self.float_type(x)?;
        self.give(|graph| build(graph, x))
    }

    fn float_type(&mut self, x: Value) -> Flow<DType> {
        let dtype = self.graph().dtype(x);
        if dtype.is_float() {
            return Ok(dtype);
        }
        let message = format!("`{}` needs floats, but its input is {dtype}", self.callee);
        Err(self.interpreter.fail(self.callee, refusal(message, "convert it with `x as f32`")))
    }

    /// Reports an error at an argument.
    fn reject(&mut self, name: &str, error: Error) -> Stop {
        self.interpreter.fail(self.at(name), error)
    }

    /// The layer whose weights are the argument `w`, in the element type of its input.
    fn layer(&mut self, input: Value) -> Flow<Layer> {
        let dtype = self.float_type(input)?;
        self.layer_of(dtype, input)
    }

    /// The layer whose weights are the argument `w`. Its steps take their name.
    fn layer_of(&mut self, dtype: DType, input: Value) -> Flow<Layer> {
        match self.get("w")? {
            Val::Weights(prefix) => {
                self.graph().set_name(&*prefix);
                Ok(Layer { prefix, input, dtype })
            }
            other => {
                Err(self.interpreter.mismatch(self.at("w"), "weights, such as `w.fc`", &other))
            }
        }
    }

    /// Whether a layer has a member. The argument `bias` can insist on one, or on none.
    fn has(&mut self, layer: &Layer, member: &str) -> Flow<bool> {
        let stated = if member.starts_with("bias") { self.optional("bias")? } else { None };
        let weights = self.interpreter.weights(self.callee)?;
        Ok(stated.unwrap_or_else(|| weights.has(&join(&layer.prefix, member))))
    }

    /// The shape of a layer's `weight` in the file, for the sizes that the call leaves out.
    fn stored_shape(&mut self, layer: &Layer, rank: usize) -> Flow<Vec<usize>> {
        let name = join(&layer.prefix, "weight");
        let shape = self.interpreter.weight(self.at("w"), &name, None)?.shape().to_vec();
        if shape.len() == rank {
            return Ok(shape);
        }
        let message = format!("{} needs {rank} dimensions", self.misfit(layer, &name, &shape));
        Err(self.reject("w", Error::new(message)))
    }

    /// A member of a layer, which must have this shape.
    fn member(
        &mut self,
        layer: &Layer,
        member: &str,
        shape: &[usize],
        spread: Spread,
    ) -> Flow<Value> {
        let name = join(&layer.prefix, member);
        let weight = self.interpreter.weight(self.at("w"), &name, Some((shape, spread)))?;
        let (message, help) = if weight.shape() != shape {
            let help = match shape.len() == 2 && weight.shape().iter().rev().eq(shape) {
                true => "if it is stored transposed, use it as it is: `x.matmul(w.layer.weight)`",
                false => {
                    "the call and its input must have the sizes that the layer was trained with"
                }
            };
            (format!("{} needs {shape:?}", self.misfit(layer, &name, weight.shape())), help)
        } else if !weight.dtype().is_float() {
            let message =
                format!("`{name}` holds {}, but a layer's weights are floats", weight.dtype());
            (message, "save the weights as they were before they were quantised")
        } else {
            return Ok(self.graph().constant(weight.cast(layer.dtype)));
        };
        Err(self.reject("w", refusal(message, help)))
    }

    /// [`Self::member`], if the layer has it.
    fn member_if_any(
        &mut self,
        layer: &Layer,
        member: &str,
        shape: &[usize],
        spread: Spread,
    ) -> Flow<Option<Value>> {
        self.has(layer, member)?.then(|| self.member(layer, member, shape, spread)).transpose()
    }

    /// Such as "`fc.weight` is [1000, 512], but `linear(w.fc, 10)` on [1, 512]".
    fn misfit(&self, layer: &Layer, name: &str, stored: &[usize]) -> String {
        let written = |argument: &Argument| {
            let value = match &argument.value {
                Val::List(items) => {
                    let items: Vec<String> = items.iter().filter_map(Val::printed).collect();
                    format!("[{}]", items.join(", "))
                }
                Val::Weights(path) => join("w", path),
                other => other.printed().unwrap_or_else(|| "..".to_owned()),
            };
            argument.name.map_or(value.clone(), |name| format!("{name} = {value}"))
        };
        let arguments: Vec<String> = self.arguments[1..].iter().flatten().map(written).collect();
        let (callee, input) = (self.callee, self.shape(layer.input));
        format!("`{name}` is {stored:?}, but `{callee}({})` on {input:?}", arguments.join(", "))
    }
}
