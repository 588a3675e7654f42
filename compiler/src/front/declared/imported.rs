//! Model files in a declaration: whole, behind a signature, or as a call.

use syn::LitStr;

use super::interpreter::{Argument, At, Convert, Flow, Interpreter, literal};
use super::model_file::{Import, select_signature};
use super::module::{Function, Parameter, find};
use super::port_order::{Pairing, check_outputs};
use super::problems::{refusal, unknown};
use super::settings::syntax::word;
use super::settings::{Settings, bound};
use super::types::{TensorPattern, type_arguments, type_name};
use super::value::{Val, text};
use crate::Result;
use crate::graph::sizes::{is_length, length_name};
use crate::import::{DeclaredInput, Dim, FrontEnd, ImportOptions, Imported, PortFormat, no_caches};
use crate::ir::{DType, Graph, Output, Value};

impl<'a> Interpreter<'a> {
    fn open<'t>(
        &mut self,
        format: &'static FrontEnd,
        at: At<'t>,
        path: &str,
        signature: Option<String>,
    ) -> Flow<Import<'t>> {
        let entry = self.entry;
        let opened = self.sources.read(path, |path| {
            let mut reader = format.open(path)?;
            select_signature(&mut *reader, signature, entry).map(|()| reader)
        });
        let reader = self.check(at, opened)?;
        let (inputs, outputs) = (self.check(at, reader.inputs())?, reader.output_names());
        let mut options = ImportOptions { seed: self.settings.seed, ..ImportOptions::default() };
        let Settings { loop_capacity, max_loop_capacity, .. } = *self.settings;
        options.default_loop_capacity = loop_capacity.unwrap_or(options.default_loop_capacity);
        options.max_loop_capacity = max_loop_capacity
            .unwrap_or(options.max_loop_capacity.max(options.default_loop_capacity));
        options.capacity = self.settings.capacity;
        let path = path.to_owned();
        Ok(Import { reader, at, path, inputs, outputs, options, operands: Vec::new() })
    }

    /// Opens the attribute's file, with the attribute's options.
    fn open_main<'t>(&mut self, format: &'static FrontEnd, path: &'t LitStr) -> Flow<Import<'t>> {
        let settings = self.file_settings();
        let signature = settings.signature.as_ref().map(LitStr::value);
        let mut import = self.open(format, path, &path.value(), signature)?;
        let dims = import.inputs.iter().flat_map(|input| input.shape.iter().flatten());
        let named: Vec<&str> = dims
            .filter_map(|dim| if let Dim::Named(name) = dim { Some(&**name) } else { None })
            .collect();
        let same_name = self.sizes.iter().filter(|(name, _)| named.contains(&name.as_str()));
        import.options.dims.extend(same_name.cloned());
        self.sizes_read.extend(import.options.dims.keys().cloned());
        let bounded = import.options.dims.keys().filter(|name| self.is_bounded(name));
        import.options.bounded = bounded.cloned().collect();
        for entry in &settings.dims {
            if !named.contains(&entry.name.as_str()) {
                let message =
                    format!("no input of {} has a dimension `{}`", import.path, entry.name);
                return Err(self.fail(&entry.key, unknown(message, &entry.name, &named)));
            }
            let bound = bound(&entry.value).map_err(|error| self.report(error))?;
            let size = bound.map_or_else(|| self.evaluate_as(&entry.value), Ok)?;
            import.options.dims.insert(entry.name.clone(), size);
            import.options.bounded.extend(bound.map(|_| entry.name.clone()));
            if let Some(name) = word(&entry.value).ok().filter(|name| self.is_bounded(name)) {
                for input in &import.inputs {
                    let axes = input.shape.iter().flatten().enumerate();
                    let axes = axes.filter(|(_, dim)| **dim == Dim::Named(entry.name.clone()));
                    axes.for_each(|(axis, _)| bind_axis(&mut import.options, input, axis, &name));
                }
            }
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
        let function = self.module.functions.get(self.entry);
        if function.is_some_and(Function::only_sets_states) {
            import.options.outputs.get_or_insert_default();
        }
        let function = function.filter(|_| !settings.inputs.is_empty());
        let mut given = Vec::new();
        for parameter in function.iter().flat_map(|it| &it.parameters) {
            let name = self.text_attribute(parameter, "name")?.unwrap_or(parameter.name.clone());
            if let Some(next) = self.text_attribute(parameter, "next")? {
                import.options.stored.insert(parameter.name.clone(), next);
            }
            let dtype = self.tensor_pattern(&parameter.syntax.ty)?.dtype;
            let is_taken = settings.inputs.contains(&name) || !self.is_state(parameter);
            given.extend(is_taken.then_some((Some(name), dtype)));
        }
        let started = import.start_at(&settings.inputs, &given);
        let mut import =
            self.check(path, started.map_err(|error| self.sources.as_written(&error)))?;
        // They only said where it ends.
        import.options.stored.clear();
        if settings.cache && !import.options.pair_caches(&import.inputs, &import.outputs) {
            return Err(self.fail(path, no_caches()));
        }
        // A signature's states go through the file's ports too, and it states each port's type anyway.
        if self.module.functions.contains_key(self.entry) && settings.ports.floats.is_some() {
            let help = "write that type in the signature, as in `Tensor<f16, 1, 8>`";
            return Err(self.fail(path, refusal("with a signature, `ports` names each port", help)));
        }
        let reader = settings.ports.around(import.reader);
        Ok(Import { inputs: self.check(path, reader.inputs())?, reader, ..import })
    }

    fn is_bounded(&self, name: &str) -> bool {
        self.settings.dimensions.iter().any(|it| it.is_bounded && !it.is_fixed() && it.name == name)
    }

    /// A file with no signature: its ports are the model's.
    pub fn import_whole(&mut self, format: &'static FrontEnd, path: &LitStr) -> Flow<()> {
        let import = self.open_main(format, path)?;
        // With chosen outputs an open input may be unused, which only the importer can tell.
        let is_needed = |input: &&DeclaredInput| {
            import.options.outputs.is_none() && !import.supplies(&input.name)
        };
        for input in import.inputs.iter().filter(is_needed) {
            self.check(path, import.complete(input, TensorPattern::default()))?;
        }
        self.graph = self.read_graph(&import)?;
        Ok(())
    }

    /// A file whose ports are named and sized by the signature of an entry.
    pub fn import_as(
        &mut self,
        function: &'a Function,
        format: &'static FrontEnd,
        path: &LitStr,
    ) -> Flow<()> {
        let mut import = self.open_main(format, path)?;
        let inputs = self.inputs_of(function, &import)?;
        let mut feedback = Vec::new();
        for (parameter, input) in function.parameters.iter().zip(inputs) {
            let ty = &*parameter.syntax.ty;
            let Some(input) = input else {
                feedback.push(self.written_state(parameter, &import)?);
                continue;
            };
            let written = self.tensor_pattern(ty)?;
            let complete = self.check(ty, import.complete(&input, written))?;
            let value = self.add_port(parameter, complete.clone())?;
            let format = conversion(complete.dtype, input.dtype);
            let own = match format.filter(|_| !self.is_state(parameter)) {
                Some(format) => format.decode(&mut self.graph, value, input.dtype),
                None => Ok(value),
            };
            let own = self.check(ty, own)?;
            self.check(ty, import.feed(&input, own, self.graph.ty(own)))?;
            for (axis, size) in type_arguments(self.resolve(ty)).into_iter().skip(1).enumerate() {
                let syn::GenericArgument::Type(size) = size else { continue };
                if let Some(name) = type_name(size).filter(|name| self.is_bounded(name)) {
                    bind_axis(&mut import.options, &input, axis, &name);
                }
            }
            import.options.lasting.extend(self.is_state(parameter).then(|| input.name.clone()));
            match (self.is_state(parameter), self.text_attribute(parameter, "next")?) {
                (true, Some(output)) => feedback.push((value, output, ty)),
                (false, None) => {}
                (true, None) if function.entry.is_some() => {}
                _ => {
                    let help = "write `#[next = \"output\"] state: State<..>`";
                    let error = refusal("a `State` and `#[next]` go together", help);
                    return Err(self.fail(&parameter.syntax.pat, error));
                }
            }
        }
        let cached =
            Vec::from_iter(import.options.feedback.values().chain(import.options.stored.values()));
        let is_returned = |name: &String| {
            feedback.iter().all(|(_, next, _)| next != name) && !cached.contains(&name)
        };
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
            result = self.converted(ty, &values[..returned.len()])?;
            result = self.conform(ty, result, ty)?;
        }
        if let Some(attribute) = find(&function.attributes, "outputs") {
            let names = self.output_names(function, returned.len())?.unwrap_or_default();
            self.check(attribute, check_outputs(&names, &returned))?;
        }
        self.add_outputs(function, result, Some(returned))
    }

    /// A file's outputs, each in the element type that the signature gives it.
    fn converted(&mut self, ty: &'a syn::Type, values: &[Value]) -> Flow<Val> {
        let types = match self.resolve(ty) {
            syn::Type::Tuple(tuple) => Vec::from_iter(&tuple.elems),
            single => vec![single],
        };
        let mut ports = values.to_vec();
        for (port, ty) in ports.iter_mut().zip(types) {
            if type_name(self.resolve(ty)).is_some_and(|name| name == "Tensor")
                && let Some(dtype) = self.tensor_pattern(ty)?.dtype
                && let Some(format) = conversion(dtype, self.graph.dtype(*port))
            {
                let (length, encoded) =
                    (self.lengths.get(port).copied(), format.encode(&mut self.graph, *port));
                *port = self.check(ty, encoded)?;
                self.lengths.extend(length.map(|length| (*port, length)));
            }
        }
        Ok(Val::tensors(&ports))
    }

    /// Adds a state that is no input of the file. Gives it, the output that sets it, and its type.
    fn written_state(
        &mut self,
        parameter: &'a Parameter,
        import: &Import,
    ) -> Flow<(Value, String, &'a syn::Type)> {
        let Some(output) = self.text_attribute(parameter, "next")? else {
            let message = format!("{} has no input `{}`", import.path, parameter.name);
            let help = "`#[name = \"input\"]` reads a state, and `#[next = \"output\"]` sets it";
            return Err(self.fail(&parameter.syntax.pat, refusal(message, help)));
        };
        let ty = self.exact_type(&parameter.syntax.ty)?;
        Ok((self.add_port(parameter, ty)?, output, &parameter.syntax.ty))
    }

    /// The input that each parameter of a signature stands for. An `#[entry]` may only write a
    /// state, so there a state takes none by order.
    fn inputs_of(
        &mut self,
        function: &'a Function,
        import: &Import,
    ) -> Flow<Vec<Option<DeclaredInput>>> {
        let (mut parameters, mut names, mut inputs) = (Vec::new(), Vec::new(), Vec::new());
        for parameter in &function.parameters {
            let same = import.input(&parameter.name).ok().map(|input| input.name.clone());
            let name = self.text_attribute(parameter, "name")?.or(same);
            if name.is_some() || function.entry.is_none() || !self.is_state(parameter) {
                parameters.push(parameter);
                names.push(name);
            }
        }
        for (parameter, input) in parameters.iter().zip(import.assign(&names)) {
            let name = self.attribute(parameter, "name")?;
            inputs.push(self.check(name.map_or(&parameter.syntax.pat as At, |name| name), input)?);
        }
        let pair = |at: usize| Pairing {
            parameter: &parameters[at].name,
            input: &inputs[at],
            is_by_order: names[at].is_none(),
        };
        let pairings: Vec<Pairing> = (0..inputs.len()).map(pair).collect();
        let is_unbound = |input: &&DeclaredInput| !import.supplies(&input.name);
        let unbound: Vec<&DeclaredInput> = import.inputs.iter().filter(is_unbound).collect();
        for (parameter, pairing) in parameters.iter().zip(&pairings) {
            self.check(&parameter.syntax.pat, pairing.check(&pairings, &unbound))?;
        }
        let input = |own| parameters.iter().position(|&it| std::ptr::eq(it, own));
        Ok(function.parameters.iter().map(|own| Some(inputs[input(own)?].clone())).collect())
    }

    fn text_attribute(&mut self, parameter: &'a Parameter, name: &str) -> Flow<Option<String>> {
        let text = self.attribute(parameter, name)?.map(word).transpose();
        text.map_err(|error| self.report(error))
    }

    /// `onnx("file", x, name = y, inputs = ["a"], outputs = ["b"])`.
    pub fn import_call(
        &mut self,
        format: &'static FrontEnd,
        (at, path): (At, &str),
        mut arguments: Vec<Argument>,
    ) -> Flow<Val> {
        let signature =
            if format.has_signatures { self.take("signature", &mut arguments)? } else { None };
        let mut import = self.open(format, at, path, signature)?;
        import.options.outputs = self.take("outputs", &mut arguments)?;
        // A file may have an input of this name.
        if import.input("inputs").is_err() {
            let tensors: Vec<String> = self.take("inputs", &mut arguments)?.unwrap_or_default();
            let dtype = |value: &Val| {
                if let Val::Tensor(x) = *value { Some(self.graph.dtype(x)) } else { None }
            };
            let given =
                Vec::from_iter(arguments.iter().map(|it| (it.name.map(text), dtype(&it.value))));
            let started = import.start_at(&tensors, &given);
            import = self.check(at, started.map_err(|error| self.sources.as_written(&error)))?;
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
                let is_state = self.graph.states().iter().any(|state| state.value == value);
                import.options.lasting.extend(is_state.then(|| input.name.clone()));
                let fed = import.feed(&input, value, self.graph.ty(value));
                self.check(argument.expr, fed)?;
            }
        }
        self.inline(&import).map(|values| Val::tensors(&values))
    }

    /// Takes out an argument that is no input of the file.
    fn take<T: Convert>(&mut self, key: &str, arguments: &mut Vec<Argument>) -> Flow<Option<T>> {
        let position = arguments.iter().position(|it| it.name.is_some_and(|name| name == key));
        let argument = position.map(|position| arguments.remove(position));
        argument.map(|Argument { expr, value, .. }| self.convert(expr, value)).transpose()
    }

    fn read_graph(&mut self, import: &Import) -> Flow<Graph> {
        let imported = import.reader.import(&import.options, Some(&mut self.supplier(import.at)));
        let imported = imported.map_err(|error| self.sources.as_written(&error));
        let Imported { graph, files, .. } = self.check(import.at, imported)?;
        files.into_iter().for_each(|file| self.sources.track(file));
        Ok(graph)
    }

    /// Adds the file's network to the graph, and returns its outputs.
    fn inline(&mut self, import: &Import) -> Flow<Vec<Value>> {
        let is_given =
            |name: &String| import.options.shapes.contains_key(name) || import.supplies(name);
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
        let lengths = import.options.bounded.iter().filter(|name| self.is_bounded(name));
        let lengths = Vec::from_iter(lengths.map(|name| length_name(name)));
        let operand = |input: &crate::ir::Input| match import
            .operands
            .iter()
            .find(|(name, _)| *name == input.name)
        {
            Some(&(_, value)) => Ok(value),
            None if lengths.contains(&input.name) => {
                self.graph.input(&input.name, network.ty(input.value).clone())
            }
            None if is_length(&input.name) => Err(refusal(
                "only the dimension of a cache has its bound in `dims`",
                "declare one such as `TOKENS = ..=512`, and use it in the signature",
            )),
            None => Err(absent(&input.name)),
        };
        let operands = network.inputs().iter().map(operand).collect::<Result<Vec<_>>>();
        let operands = self.check(import.at, operands)?;
        let copies = self.graph.inline(&network, &operands);
        let copies = self.check(import.at, copies)?;
        let (copy, outputs) = (|value: Value| copies[value.index()], network.outputs().iter());
        let counted = |x: &Output| Some((copy(x.value), (copy(x.length?), x.axis)));
        self.lengths.extend(outputs.clone().filter_map(counted));
        Ok(outputs.map(|output| copy(output.value)).collect())
    }
}

/// How a port of a signature stands for a file's floats of another type, if it can.
fn conversion(port: DType, own: DType) -> Option<PortFormat> {
    PortFormat::new(port).ok().filter(|_| own.is_float() && port != own)
}

/// Makes an axis of an input a bounded dimension of the declaration.
fn bind_axis(options: &mut ImportOptions, input: &DeclaredInput, axis: usize, dimension: &str) {
    options.axis_names.insert((input.name.clone(), axis), dimension.to_owned());
    options.bounded.insert(dimension.to_owned());
}
