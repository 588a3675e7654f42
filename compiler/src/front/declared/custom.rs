//! Operators that the user implements: `#[custom(..)] fn name(..) -> ..;`.

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::{Attribute, Expr, GenericArgument, LitStr, ReturnType, Type};

use super::interpreter::{At, Flow, Interpreter};
use super::module::Function;
use super::problems::{refusal, spanned, unknown};
use super::settings::syntax::{self, Expressions, expected};
use super::types::{type_arguments, type_name};
use super::value::{Val, text};
use crate::import::CustomOperators;
use crate::ir::{Custom, CustomKernel, Graph, TensorType, Value};
use crate::{Error, Result};

const NAMES: &[&str] = &["cpu", "gpu", "stream", "blocks", "threads", "alias", "onnx"];

/// What `#[custom(..)]` says.
#[derive(Default)]
pub(super) struct CustomSettings {
    cpu: Option<TokenStream>,
    gpu: Option<LitStr>,
    stream: Option<TokenStream>,
    blocks: Option<Expr>,
    threads: Option<Expr>,
    alias: Option<syn::Ident>,
    /// The operator of a model file that it stands in for.
    onnx: Option<String>,
}

impl CustomSettings {
    pub fn parse(attribute: &Attribute) -> syn::Result<Self> {
        let path = |value: &Expr| match syntax::plain(value) {
            Expr::Path(path) => Ok(path.to_token_stream()),
            _ => Err(expected(value, "the path of a function, such as `crate::peaks`")),
        };
        let mut settings = Self::default();
        for entry in syntax::entries(&attribute.parse_args_with(Expressions::parse_terminated)?)? {
            match entry.name.as_str() {
                "cpu" => settings.cpu = Some(path(&entry.value)?),
                "gpu" => settings.gpu = Some(syntax::string(&entry.value)?),
                "stream" => settings.stream = Some(path(&entry.value)?),
                "blocks" => settings.blocks = Some(entry.value),
                "threads" => settings.threads = Some(entry.value),
                "alias" => settings.alias = Some(syntax::identifier(&entry.value)?),
                "onnx" => settings.onnx = Some(syntax::word(&entry.value)?),
                name => {
                    let message = format!("a custom operator has no option `{name}`");
                    return Err(spanned(&entry.key, &unknown(message, name, NAMES)));
                }
            }
        }
        if settings.gpu.is_some() && settings.stream.is_some() {
            return Err(expected(attribute, "`gpu` or `stream`, not both"));
        }
        if settings.paths().next().is_none() && settings.gpu.is_none() {
            return Err(expected(attribute, "`cpu = crate::function` or `gpu = \"kernel.hip\"`"));
        }
        Ok(settings)
    }

    pub fn paths(&self) -> impl Iterator<Item = TokenStream> {
        self.cpu.iter().chain(&self.stream).cloned()
    }
}

impl<'a> Interpreter<'a> {
    /// Adds a custom operator, whose parameters are defined, to the graph.
    pub fn custom(
        &mut self,
        at: At,
        function: &Function,
        settings: &CustomSettings,
        arguments: Vec<Val>,
    ) -> Flow<Val> {
        let name = text(&function.signature.ident);
        let mut operands = Vec::new();
        for (parameter, argument) in function.parameters.iter().zip(arguments) {
            let Val::Tensor(operand) = argument else {
                let help = "a number can be a tensor with no sizes: `Tensor<f32>`";
                let error = refusal("a custom operator takes only tensors", help);
                return Err(self.fail(&parameter.syntax.ty, error));
            };
            operands.push(operand);
        }
        let (results, fallible) = self.result_types(function)?;
        let mut custom = Custom::new(&name, results);
        custom.fallible = fallible;
        custom.function = settings.cpu.as_ref().map(ToString::to_string);
        custom.launcher = settings.stream.as_ref().map(ToString::to_string);
        custom.kernel = self.kernel(function, settings, &custom.results[0])?;
        if let Some(alias) = &settings.alias {
            let position = function.parameters.iter().position(|known| known.name == text(alias));
            let fits = |&at: &usize| *self.graph.ty(operands[at]) == custom.results[0];
            let message = format!("`{alias}` must be a parameter of the first result's type");
            custom.alias = position.filter(fits);
            custom.alias.ok_or_else(|| self.fail(alias, Error::new(message)))?;
        }
        self.name_layer(&name);
        let results = self.graph.custom(custom, &operands);
        self.check(at, results).map(|results| Val::tensors(&results))
    }

    /// The types that a signature returns, and whether they are inside a `Result`.
    fn result_types(&mut self, function: &Function) -> Flow<(Vec<TensorType>, bool)> {
        let nothing = || Error::new("a custom operator must return a tensor, or a tuple of them");
        let ReturnType::Type(_, ty) = &function.signature.output else {
            return Err(self.fail(&function.signature.ident, nothing()));
        };
        let ty = self.resolve(ty);
        let (ty, fallible) = match (type_name(ty).as_deref(), &type_arguments(ty)[..]) {
            (Some("Result"), [GenericArgument::Type(inner), ..]) => (self.resolve(inner), true),
            _ => (ty, false),
        };
        let types = match ty {
            Type::Tuple(tuple) if tuple.elems.is_empty() => return Err(self.fail(ty, nothing())),
            Type::Tuple(tuple) => tuple.elems.iter().collect(),
            single => vec![single],
        };
        let exact = |ty: &Type| {
            let help = "a size may use the operator's const parameters, as in `{ H / 2 }`";
            let exact = self.tensor_pattern(ty)?.exact();
            let exact = exact.ok_or_else(|| refusal("the type of a result must be complete", help));
            self.check(ty, exact.and_then(|exact| exact.check().map(|()| exact)))
        };
        Ok((types.into_iter().map(exact).collect::<Flow<_>>()?, fallible))
    }

    /// The HIP kernel. By default it has a thread for each element of the first result.
    fn kernel(
        &mut self,
        function: &Function,
        settings: &CustomSettings,
        result: &TensorType,
    ) -> Flow<Option<CustomKernel>> {
        let Some(file) = &settings.gpu else { return Ok(None) };
        let source = self.sources.read(&file.value(), crate::files::map);
        let (contents, mut source) = (self.check(file, source)?, String::new());
        for generic in function.signature.generics.const_params() {
            let size = self.lookup(&generic.ident)?.printed().unwrap_or_default();
            source += &format!("constexpr Count {} = {size};\n", generic.ident);
        }
        source +=
            &format!("#line 1 {:?}\n{}", file.value(), encoding_rs::UTF_8.decode(&contents).0);
        let mut count = |expr: &Option<Expr>, limit: usize| {
            let Some(expr) = expr else { return Ok(None) };
            let count = Some(self.evaluate_as(expr)?).filter(|count| (1..=limit).contains(count));
            count
                .map(Some)
                .ok_or_else(|| self.fail(expr, Error::new(format!("expected 1 to {limit}"))))
        };
        let threads = count(&settings.threads, 1024)?.unwrap_or(256);
        let blocks = count(&settings.blocks, i32::MAX as usize)?;
        let blocks = blocks.unwrap_or(result.elements().div_ceil(threads).max(1));
        Ok(Some(CustomKernel { source, blocks, threads }))
    }

    /// What answers an importer's questions about operators. Its errors are shown at `at`.
    pub fn supplier<'i>(&'i mut self, at: At<'i>) -> impl CustomOperators + use<'i, 'a> {
        Supplier { interpreter: self, at }
    }
}

struct Supplier<'i, 'a> {
    interpreter: &'i mut Interpreter<'a>,
    at: At<'i>,
}

impl<'a> Supplier<'_, 'a> {
    fn function(&self, operator: &str) -> Option<&'a Function> {
        let stands_in = |custom: &CustomSettings| custom.onnx.as_deref() == Some(operator);
        let mut functions = self.interpreter.module.functions.values();
        functions.find(|function| function.custom.as_ref().is_some_and(stands_in))
    }
}

impl<'a> CustomOperators for Supplier<'_, 'a> {
    fn supplies(&self, operator: &str) -> bool {
        self.function(operator).is_some()
    }

    fn lower(&mut self, graph: &mut Graph, operator: &str, inputs: &[Value]) -> Result<Vec<Value>> {
        let misfit = || Error::new(format!("the custom operator for `{operator}` does not fit it"));
        let function = self.function(operator).ok_or_else(misfit)?;
        let (name, needed, given) =
            (&function.signature.ident, function.parameters.len(), inputs.len());
        crate::error::ensure!(needed == given, "`{name}` takes {needed} inputs, not {given}");
        let located = |(parameter, &input): (&'a super::module::Parameter, _)| {
            (&parameter.syntax.ty as At, Val::Tensor(input))
        };
        let arguments = function.parameters.iter().zip(inputs).map(located).collect();
        std::mem::swap(&mut self.interpreter.graph, graph);
        let results = self.interpreter.invoke(self.at, function, arguments);
        let results = results.and_then(|results| self.interpreter.convert(self.at, results));
        std::mem::swap(&mut self.interpreter.graph, graph);
        results.map_err(|_| misfit())
    }
}
