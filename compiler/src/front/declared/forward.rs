//! The ports of `forward` or of another entry, and its run.

use std::collections::{BTreeMap, BTreeSet};

use syn::{Expr, ReturnType};

use super::interpreter::{At, Flow, Interpreter, literal};
use super::module::{Function, Parameter, find};
use super::problems::refusal;
use super::settings::Settings;
use super::settings::syntax::{Expressions, word};
use super::types::type_name;
use super::value::Val;
use super::weights::Spread;
use crate::Error;
use crate::graph::entries::FORWARD;
use crate::ir::{Graph, Output, Tensor, TensorType, Value};

/// What an entry gave at one set of sizes.
pub(super) struct Run {
    pub graph: Graph,
    /// What pads each input that is not padded with zeros.
    pub fills: BTreeMap<String, Tensor>,
    /// The dimensions that it depends on.
    pub sizes_read: BTreeSet<String>,
}

impl<'a> Interpreter<'a> {
    pub fn forward(mut self) -> syn::Result<Run> {
        let mut fills = BTreeMap::new();
        let finished = self.run_forward(&mut fills).is_ok();
        self.problems.finish()?;
        if !finished {
            let message = "a `return`, `break` or `continue` is outside a function";
            return Err(syn::Error::new_spanned(&self.module.name, message));
        }
        Ok(Run { graph: self.graph, fills, sizes_read: self.sizes_read })
    }

    fn run_forward(&mut self, fills: &mut BTreeMap<String, Tensor>) -> Flow<()> {
        let (module, entry) = (self.module, self.entry);
        match (module.functions.get(entry), &self.file_settings().file) {
            (Some(function @ Function { body: Some(_), .. }), None) => self.declared(function)?,
            (None, Some((format, path))) => self.import_whole(format, path)?,
            (Some(function @ Function { body: None, .. }), Some((format, path))) => {
                self.import_as(function, format, path)?;
            }
            (Some(_), Some((_, path))) => {
                let help = format!(
                    "end `{entry}` with `;`, or call the file in its body: `onnx({:?}, x)`",
                    path.value()
                );
                return Err(
                    self.fail(path, refusal("a model has a file or a body, not both", help))
                );
            }
            (Some(function @ Function { entry: Some(_), .. }), None) => {
                let help = "give it a body, or name a file with `#[entry(onnx = \"..\")]`";
                let error = refusal(format!("the entry `{entry}` is empty"), help);
                return Err(self.fail(&function.signature.ident, error));
            }
            (_, None) => {
                let help =
                    "write `fn forward(..) -> .. { .. }`, or name a file with `onnx = \"..\"`";
                return Err(self.fail(&module.name, refusal("this model is empty", help)));
            }
        }
        for parameter in module.functions.get(entry).iter().flat_map(|f| &f.parameters) {
            let input = self.graph.inputs().iter().find(|input| input.name == parameter.name);
            let dtype = input.map(|input| self.graph.dtype(input.value));
            if let Some(expr) = self.attribute(parameter, "fill")? {
                let value = self.evaluate(expr)?;
                if dtype.is_none() || value.as_number().is_none() {
                    return Err(self.mismatch(expr, "a number to pad an input with", &value));
                }
                fills.insert(parameter.name.clone(), self.check(expr, literal(&value, dtype))?);
            }
        }
        Ok(())
    }

    /// The attribute that can name this entry's file: its own, or else the module's.
    pub fn file_settings(&self) -> &'a Settings {
        let own = self.module.functions.get(self.entry).and_then(|it| it.entry.as_ref());
        let is_signature =
            self.module.implied.get().is_some_and(|all| all.iter().any(|it| it == self.entry));
        own.filter(|own| own.file.is_some() || self.entry != FORWARD && !is_signature)
            .unwrap_or(self.settings)
    }

    fn declared(&mut self, function: &'a Function) -> Flow<()> {
        for parameter in &function.parameters {
            for name in ["name", "next"] {
                if let Some(expr) = self.attribute(parameter, name)? {
                    let message = format!("`#[{name}]` is for a model that is read from a file");
                    let help =
                        "with a body, ports have their parameters' names and `set` sets a state";
                    return Err(self.fail(expr, refusal(message, help)));
                }
            }
            let value = self.parameter(parameter).ok();
            self.bind(&parameter.syntax.pat, value)?;
        }
        let result = self.run_body(function)?;
        let mut read = self.graph.values().flat_map(|value| &self.graph.node(value).inputs);
        if read.any(|input| self.lengths.contains_key(input)) {
            let message = "a file's output has a size that is known only at run time";
            let error = refusal(message, "return it as it is");
            return Err(self.fail(&function.signature.ident, error));
        }
        self.add_outputs(function, result, None)
    }

    fn parameter(&mut self, parameter: &'a Parameter) -> Flow<Val> {
        let ty = &*parameter.syntax.ty;
        if type_name(self.resolve(ty)).is_some_and(|name| name == "Weights") {
            self.weights(ty)?;
            return Ok(Val::Weights("".into()));
        }
        let exact = self.exact_type(ty)?;
        self.add_port(parameter, exact).map(Val::Tensor)
    }

    pub fn exact_type(&mut self, ty: &syn::Type) -> Flow<TensorType> {
        self.tensor_pattern(ty)?.exact().ok_or_else(|| {
            let help = "write its element type and every size: `Tensor<f32, 1, 3, 224, 224>`";
            self.fail(ty, refusal("the type of a port must be complete", help))
        })
    }

    pub fn is_state(&self, parameter: &Parameter) -> bool {
        type_name(self.resolve(&parameter.syntax.ty)).is_some_and(|name| name == "State")
    }

    /// Adds the input or the state that a parameter declares.
    pub fn add_port(&mut self, parameter: &'a Parameter, ty: TensorType) -> Flow<Value> {
        let (name, pattern) = (&parameter.name, &parameter.syntax.pat);
        self.check(&parameter.syntax.ty, ty.check())?;
        let is_taken = self.graph.inputs().iter().any(|input| input.name == *name)
            || self.graph.states().iter().any(|state| state.name == *name);
        if name.is_empty() || is_taken {
            return Err(self.fail(pattern, Error::new("each port needs a name of its own")));
        }
        self.graph.set_name(name.as_str());
        let port = match (self.is_state(parameter), self.attribute(parameter, "initial")?) {
            (false, None) => self.graph.input(name, ty),
            (false, Some(expr)) => {
                return Err(self.fail(expr, Error::new("only a `State` has an initial value")));
            }
            (true, None) => self.graph.state(name, Tensor::splat(ty.dtype, &ty.shape, 0)),
            (true, Some(expr)) => {
                let initial = self.initial(expr, &ty)?;
                self.graph.state(name, initial)
            }
        };
        self.check(pattern, port)
    }

    fn initial(&mut self, expr: &Expr, ty: &TensorType) -> Flow<Tensor> {
        let value = self.evaluate(expr)?;
        if let Val::Weights(name) = &value {
            self.weight(expr, name, Some((&ty.shape, Spread::SMALL)))?;
        }
        let value = self.tensor(expr, value, Some(ty.dtype))?;
        let value = self.graph.broadcast(value, &ty.shape);
        let value = self.check(expr, value)?;
        let known = self.graph.constant_of(value).map(|tensor| tensor.cast(ty.dtype));
        known.ok_or_else(|| {
            self.fail(expr, Error::new("an initial value cannot depend on an input"))
        })
    }

    /// The value of `#[name = value]` on a parameter.
    pub fn attribute(&mut self, parameter: &'a Parameter, name: &str) -> Flow<Option<&'a Expr>> {
        let pair = find(&parameter.syntax.attrs, name).map(|found| found.meta.require_name_value());
        Ok(pair.transpose().map_err(|error| self.report(error))?.map(|pair| &pair.value))
    }

    /// Makes what the entry returned the outputs. `#[outputs(..)]` comes before `default_names`.
    pub fn add_outputs(
        &mut self,
        function: &Function,
        result: Val,
        default_names: Option<Vec<String>>,
    ) -> Flow<()> {
        let at: At = match &function.signature.output {
            ReturnType::Type(_, ty) => ty,
            ReturnType::Default => &function.signature.ident,
        };
        let values: Vec<Value> = self.convert(at, result)?;
        // Another entry can read the states that this one writes.
        let is_useful = !self.module.entries.is_empty()
            && self.graph.states().iter().any(|it| it.next != it.value);
        if values.is_empty() && !is_useful {
            let help = "end it with a tensor, and no `;`";
            return Err(self.fail(at, refusal(format!("`{}` returns nothing", self.entry), help)));
        }
        let numbered = || match values.len() {
            1 => vec!["output".to_owned()],
            count => (0..count).map(|index| format!("output_{index}")).collect(),
        };
        let names = self.output_names(function, values.len())?;
        for (name, value) in
            names.or(default_names).unwrap_or_else(numbered).into_iter().zip(&values)
        {
            let (length, axis) = self.lengths.get(value).copied().unzip();
            self.graph.add_output(Output { name, value: *value, length, axis: axis.unwrap_or(0) });
        }
        Ok(())
    }

    pub fn output_names(&mut self, function: &Function, count: usize) -> Flow<Option<Vec<String>>> {
        let Some(attribute) = find(&function.attributes, "outputs") else { return Ok(None) };
        let names = attribute.parse_args_with(Expressions::parse_terminated);
        let names = names.and_then(|names| names.iter().map(word).collect::<syn::Result<Vec<_>>>());
        let names = names.map_err(|error| self.report(error))?;
        let repeats = (1..names.len()).any(|at| names[..at].contains(&names[at]));
        if names.len() != count || repeats {
            let message =
                format!("`{}` has {count} outputs, and each needs its own name", self.entry);
            return Err(self.fail(attribute, Error::new(message)));
        }
        Ok(Some(names))
    }
}
