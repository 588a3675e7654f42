//! ONNX and TensorFlow files in a declaration: whole, behind a signature, or as a call.

use std::path::Path;

use syn::LitStr;

use super::interpreter::{Argument, At, Flow, Interpreter, literal};
use super::module::{Function, Parameter};
use super::problems::{listed, refusal, unknown};
use super::settings::syntax::word;
use super::settings::{Format, Settings};
use super::types::TensorPattern;
use super::value::{Val, text};
use crate::import::{
    CustomOperators, DeclaredInput, Dim, ImportOptions, Imported, onnx, tensorflow,
};
use crate::ir::{Graph, TensorType, Value};
use crate::{Error, Result};

enum Reader {
    Onnx(onnx::Model),
    TensorFlow(tensorflow::Model),
}

impl Reader {
    fn open(format: Format, path: &Path) -> Result<(Self, Vec<DeclaredInput>, Vec<String>)> {
        Ok(match format {
            Format::Onnx => {
                let model = onnx::Model::open(path)?;
                let (inputs, outputs) = (model.inputs()?, model.output_names());
                (Self::Onnx(model), inputs, outputs)
            }
            Format::TensorFlow => {
                let model = tensorflow::Model::open(path)?;
                let (inputs, outputs) = (model.inputs()?, model.output_names());
                (Self::TensorFlow(model), inputs, outputs)
            }
        })
    }

    fn import(
        &self,
        options: &ImportOptions,
        custom: &mut dyn CustomOperators,
    ) -> Result<Imported> {
        match self {
            Self::Onnx(model) => model.import_with(options, custom),
            Self::TensorFlow(model) => model.import_with(options, custom),
        }
    }
}

/// A file on its way into the graph.
struct Import<'t> {
    reader: Reader,
    at: At<'t>,
    path: String,
    inputs: Vec<DeclaredInput>,
    outputs: Vec<String>,
    options: ImportOptions,
    /// The inputs that have been given values of the graph.
    operands: Vec<(String, Value)>,
}

impl Import<'_> {
    /// The input of this name.
    fn input(&self, name: &str) -> Result<&DeclaredInput> {
        self.inputs.iter().find(|input| input.name == name).ok_or_else(|| {
            let names: Vec<&str> = self.inputs.iter().map(|input| input.name.as_str()).collect();
            unknown(format!("{} has no input `{name}`", self.path), name, &names)
        })
    }

    /// The input that each name stands for. Those without one take the rest, in order.
    fn assign(&self, names: &[Option<String>]) -> Vec<Result<DeclaredInput>> {
        let is_taken = |name: &String| {
            self.options.bindings.contains_key(name) || names.iter().flatten().any(|n| n == name)
        };
        let mut free = self.inputs.iter().filter(|input| !is_taken(&input.name));
        let none_left = || {
            let names: Vec<&String> = self.inputs.iter().map(|input| &input.name).collect();
            let message = format!("{} has no input left for this", self.path);
            refusal(message, format!("its inputs are {}", listed(&names)))
        };
        let assign = |(at, name): (usize, &Option<String>)| match name {
            None => free.next().cloned().ok_or_else(none_left),
            Some(text)
                if names[..at].contains(name) || self.options.bindings.contains_key(text) =>
            {
                Err(Error::new(format!("the input `{text}` is given twice")))
            }
            Some(name) => self.input(name).cloned(),
        };
        names.iter().enumerate().map(assign).collect()
    }

    /// The type of an input, from a parameter's and, where that has `_`, from the file's.
    fn complete(&self, input: &DeclaredInput, pattern: TensorPattern) -> Result<TensorType> {
        let known = |axis: usize| {
            let size = match input.shape.as_ref()?.get(axis)? {
                Dim::Fixed(size) => Some(*size),
                Dim::Named(name) => self.options.dims.get(name).copied(),
                Dim::Unknown => None,
            };
            size.or(self.options.default_dim)
        };
        let sizes = pattern.shape.or_else(|| Some(vec![None; input.shape.as_ref()?.len()]));
        let size = |(axis, size): (usize, Option<usize>)| size.or_else(|| known(axis));
        let shape: Option<Vec<usize>> =
            sizes.and_then(|sizes| sizes.into_iter().enumerate().map(size).collect());
        let shape = shape.ok_or_else(|| self.open_shape(input))?;
        Ok(TensorType::new(pattern.dtype.unwrap_or(input.dtype), shape))
    }

    fn open_shape(&self, input: &DeclaredInput) -> Error {
        let size = |dim: &Dim| match dim {
            Dim::Fixed(size) => (size.to_string(), format!(", {size}")),
            Dim::Named(name) => (name.clone(), ", _".to_owned()),
            Dim::Unknown => ("?".to_owned(), ", _".to_owned()),
        };
        let unranked = || (vec!["..".to_owned()], ", ..".to_owned());
        let (shown, written): (Vec<String>, String) =
            input.shape.as_ref().map_or_else(unranked, |shape| shape.iter().map(size).unzip());
        let (name, dtype) = (&input.name, input.dtype);
        let parameter = crate::emit::identifier(name, &[]);
        refusal(
            format!("{}: input `{name}` has the open shape [{}]", self.path, shown.join(", ")),
            format!(
                "declare it with a size for each `_`: `fn forward({parameter}: \
                 Tensor<{dtype}{written}>) -> ..;`, or add `default_dim = 1`"
            ),
        )
    }

    fn feed(&mut self, input: &DeclaredInput, value: Value, ty: &TensorType) -> Result<()> {
        if ty.dtype != input.dtype {
            let (name, dtype) = (&input.name, input.dtype);
            let message = format!("input `{name}` of {} is {dtype}, not {}", self.path, ty.dtype);
            return Err(refusal(
                message,
                "to convert it, call the file from a body: `onnx(\"..\", x as f32)`",
            ));
        }
        self.options.shapes.insert(input.name.clone(), ty.shape.clone());
        self.operands.push((input.name.clone(), value));
        Ok(())
    }
}

impl<'a> Interpreter<'a> {
    fn open<'t>(&mut self, format: Format, at: At<'t>, path: &str) -> Flow<Import<'t>> {
        let opened = self.sources.read(path, |path| Reader::open(format, path));
        let (reader, inputs, outputs) = self.check(at, opened)?;
        let mut options = ImportOptions::default();
        let Settings { loop_capacity, max_loop_capacity, .. } = *self.settings;
        options.default_loop_capacity = loop_capacity.unwrap_or(options.default_loop_capacity);
        options.max_loop_capacity = max_loop_capacity
            .unwrap_or(options.max_loop_capacity.max(options.default_loop_capacity));
        let path = path.to_owned();
        Ok(Import { reader, at, path, inputs, outputs, options, operands: Vec::new() })
    }

    /// Opens the attribute's file, with the attribute's options.
    fn open_main<'t>(&mut self, format: Format, path: &'t LitStr) -> Flow<Import<'t>> {
        let (mut import, settings) = (self.open(format, path, &path.value())?, self.settings);
        let dims = import.inputs.iter().flat_map(|input| input.shape.iter().flatten());
        let named: Vec<&str> = dims
            .filter_map(|dim| if let Dim::Named(name) = dim { Some(&**name) } else { None })
            .collect();
        let same_name = self.sizes.iter().filter(|(name, _)| named.contains(&name.as_str()));
        import.options.dims.extend(same_name.cloned());
        for entry in &settings.dims {
            if !named.contains(&entry.name.as_str()) {
                let message =
                    format!("no input of {} has a dimension `{}`", import.path, entry.name);
                return Err(self.fail(&entry.key, unknown(message, &entry.name, &named)));
            }
            import.options.dims.insert(entry.name.clone(), self.evaluate_as(&entry.value)?);
        }
        for entry in &settings.bind {
            let dtype = self.check(&entry.key, import.input(&entry.name))?.dtype;
            let value = self.evaluate(&entry.value)?;
            let value = self.check(&entry.value, literal(&value, Some(dtype)))?;
            import.options.bindings.insert(entry.name.clone(), value);
        }
        import.options.default_dim =
            settings.default_dim.as_ref().map(|size| self.evaluate_as(size)).transpose()?;
        import.options.outputs = settings.outputs.clone();
        Ok(import)
    }

    /// A file with no signature: its ports are the model's.
    pub fn import_whole(&mut self, format: Format, path: &LitStr) -> Flow<()> {
        let import = self.open_main(format, path)?;
        // With chosen outputs an open input may be unused, which only the importer can tell.
        let is_needed = |input: &&DeclaredInput| {
            import.options.outputs.is_none() && !import.options.bindings.contains_key(&input.name)
        };
        for input in import.inputs.iter().filter(is_needed) {
            self.check(path, import.complete(input, TensorPattern::default()))?;
        }
        self.graph = self.read_graph(&import)?;
        Ok(())
    }

    /// A file whose ports are named and sized by the signature of `forward`.
    pub fn import_as(&mut self, function: &'a Function, format: Format, path: &LitStr) -> Flow<()> {
        let mut import = self.open_main(format, path)?;
        let mut names = Vec::new();
        for parameter in &function.parameters {
            let same = import.input(&parameter.name).ok().map(|input| input.name.clone());
            names.push(self.text_attribute(parameter, "name")?.or(same));
        }
        let mut feedback = Vec::new();
        for (parameter, input) in function.parameters.iter().zip(import.assign(&names)) {
            let (pattern, ty) = (&parameter.syntax.pat, &parameter.syntax.ty);
            let at = self.attribute(parameter, "name")?.map_or(pattern as At, |name| name);
            let (input, written) = (self.check(at, input)?, self.tensor_pattern(ty)?);
            let complete = self.check(ty, import.complete(&input, written))?;
            let value = self.add_port(parameter, complete.clone())?;
            self.check(ty, import.feed(&input, value, &complete))?;
            match (self.is_state(parameter), self.text_attribute(parameter, "next")?) {
                (true, Some(output)) => feedback.push((value, output, ty)),
                (false, None) => {}
                _ => {
                    let help = "write `#[next = \"output\"] state: State<..>`";
                    let error = refusal("a `State` and `#[next]` go together", help);
                    return Err(self.fail(&parameter.syntax.pat, error));
                }
            }
        }
        let is_returned = |name: &String| feedback.iter().all(|(_, next, _)| next != name);
        let own = || import.outputs.iter().filter(|name| is_returned(name)).cloned().collect();
        let returned: Vec<String> = import.options.outputs.clone().unwrap_or_else(own);
        let mut wanted = returned.clone();
        for (_, next, _) in &feedback {
            wanted.extend((!wanted.contains(next)).then(|| next.clone()));
        }
        import.options.outputs = Some(wanted.clone());
        let values = self.inline(&import)?;
        for (state, next, ty) in &feedback {
            let at = wanted.iter().position(|name| name == next).unwrap_or_default();
            let result = self.graph.set_state(*state, values[at]);
            self.check(ty, result)?;
        }
        let mut result = Val::tensors(&values[..returned.len()]);
        if let syn::ReturnType::Type(_, ty) = &function.signature.output {
            result = self.conform(ty, result, ty)?;
        }
        self.add_outputs(function, result, Some(returned))
    }

    fn text_attribute(&mut self, parameter: &'a Parameter, name: &str) -> Flow<Option<String>> {
        let text = self.attribute(parameter, name)?.map(word).transpose();
        text.map_err(|error| self.report(error))
    }

    /// `onnx("file", x, name = y, outputs = ["a"])`.
    pub fn import_call(
        &mut self,
        format: Format,
        (at, path): (At, &str),
        mut arguments: Vec<Argument>,
    ) -> Flow<Val> {
        let mut import = self.open(format, at, path)?;
        let names_outputs =
            |argument: &Argument| argument.name.is_some_and(|name| name == "outputs");
        if let Some(position) = arguments.iter().position(names_outputs) {
            let Argument { expr, value, .. } = arguments.remove(position);
            import.options.outputs = Some(self.convert(expr, value)?);
        }
        let names: Vec<Option<String>> =
            arguments.iter().map(|given| given.name.map(text)).collect();
        for (argument, input) in arguments.into_iter().zip(import.assign(&names)) {
            let input =
                self.check(argument.name.map_or(argument.expr as At, |name| name), input)?;
            let value = self.tensor(argument.expr, argument.value, Some(input.dtype))?;
            if let Some(known) = self.graph.constant_of(value) {
                import.options.bindings.insert(input.name, known.clone());
            } else {
                let fed = import.feed(&input, value, self.graph.ty(value));
                self.check(argument.expr, fed)?;
            }
        }
        self.inline(&import).map(|values| Val::tensors(&values))
    }

    fn read_graph(&mut self, import: &Import) -> Flow<Graph> {
        let imported = import.reader.import(&import.options, &mut self.supplier(import.at));
        let imported = imported.map_err(|error| self.sources.as_written(&error));
        let Imported { graph, files, .. } = self.check(import.at, imported)?;
        files.into_iter().for_each(|file| self.sources.track(file));
        Ok(graph)
    }

    /// Adds the file's network to the graph, and returns its outputs.
    fn inline(&mut self, import: &Import) -> Flow<Vec<Value>> {
        let is_given = |name: &String| {
            import.options.shapes.contains_key(name) || import.options.bindings.contains_key(name)
        };
        let absent = |name: &str| {
            let help = format!("pass it a tensor, or bind it to a value with `{name} = ..`");
            refusal(format!("nothing feeds the input `{name}` of {}", import.path), help)
        };
        let ends_early =
            import.options.outputs.iter().flatten().any(|n| !import.outputs.contains(n));
        if let Some(input) =
            import.inputs.iter().find(|input| !ends_early && !is_given(&input.name))
            && import.complete(input, TensorPattern::default()).is_err()
        {
            return Err(self.fail(import.at, absent(&input.name)));
        }
        let network = self.read_graph(import)?;
        let operand = |input: &crate::ir::Input| {
            let found = import.operands.iter().find(|(name, _)| *name == input.name);
            found.map(|&(_, value)| value).ok_or_else(|| absent(&input.name))
        };
        let operands = network.inputs().iter().map(operand).collect::<Result<Vec<_>>>();
        let operands = self.check(import.at, operands)?;
        let copies = self.graph.inline(&network, &operands);
        let copies = self.check(import.at, copies)?;
        let (copy, outputs) = (|value: Value| copies[value.index()], network.outputs().iter());
        self.lengths.extend(outputs.clone().filter_map(|x| Some((copy(x.value), copy(x.length?)))));
        Ok(outputs.map(|output| copy(output.value)).collect())
    }
}
