//! Calls of helpers and operations, and how arguments meet parameters.

use syn::{Expr, ExprCall, ExprMethodCall, Ident, ReturnType};

use super::{At, Flow, Interpreter, Stop};
use crate::declared::module::Function;
use crate::declared::problems::{refusal, suggestion, unknown};
use crate::declared::settings::syntax::{self, Entry, as_identifier, plain};
use crate::declared::value::{Val, text};
use crate::declared::{settings, vocabulary};
use crate::{Config, Error};

/// One evaluated argument.
#[derive(Clone)]
pub struct Argument<'e> {
    pub name: Option<&'e Ident>,
    pub expr: &'e Expr,
    pub value: Val,
}

impl<'a> Interpreter<'a> {
    pub(super) fn call(&mut self, call: &ExprCall) -> Flow<Val> {
        let Some(name) = as_identifier(&call.func) else {
            let is_new_list = matches!(plain(&call.func), Expr::Path(function)
                if function.path.segments.iter().map(|part| &part.ident).eq(["Vec", "new"]));
            let help = "define the function inside the module, or declare it with `#[custom(..)]`";
            let error = refusal("a model cannot see items outside its module", help);
            return if is_new_list { Ok(Val::unit()) } else { Err(self.fail(&call.func, error)) };
        };
        self.dispatch(name, None, &call.args)
    }

    /// `x.f(a)` is `f(x, a)`.
    pub(super) fn method_call(&mut self, call: &ExprMethodCall) -> Flow<Val> {
        if call.method == "push" && call.args.len() == 1 {
            return self.push(&call.receiver, &call.args[0]);
        }
        if let Some(turbofish) = call.turbofish.as_ref().filter(|_| call.method != "collect") {
            let help = "pass it as an argument, as in `x.to(f32)`";
            return Err(self.fail(turbofish, refusal("no operation takes a type here", help)));
        }
        self.dispatch(&call.method, Some(&call.receiver), &call.args)
    }

    fn dispatch(
        &mut self,
        callee: &Ident,
        receiver: Option<&Expr>,
        written: &syntax::Expressions,
    ) -> Flow<Val> {
        let (arguments, config) = self.arguments(receiver.into_iter().chain(written))?;
        if receiver.is_some()
            && let Some(value) = self.known_method(callee, &arguments)?
        {
            return Ok(value);
        }
        let (name, module) = (text(callee), self.module);
        // A helper may take an operation's name, and still use that operation as a method.
        let operation = vocabulary::find(&name);
        let helper =
            module.functions.get(&name).filter(|_| receiver.is_none() || operation.is_none());
        let outer = config.map(|config| self.configure(config));
        let result = match (helper, operation) {
            (Some(function), _) => self.call_function(callee, function, arguments),
            (None, Some(operation)) => operation.call(self, callee, arguments),
            (None, None) => Err(self.unknown_operation(callee, &name)),
        };
        outer.into_iter().for_each(|outer| drop(self.configure(outer)));
        result
    }

    /// Sets the kernel choices of the nodes that follow, and returns those that held before.
    fn configure(&mut self, config: Config) -> Config {
        self.graph.set_config(config.clone());
        std::mem::replace(&mut self.config, config)
    }

    fn unknown_operation(&mut self, callee: &Ident, name: &str) -> Stop {
        let known = vocabulary::names()
            .into_iter()
            .map(|name| name as &str)
            .chain(self.module.functions.keys().map(String::as_str));
        let help = match suggestion(name, known.collect::<Vec<_>>()) {
            Some(help) => help,
            None => format!(
                "write it as a helper function in the module, or supply it with `#[custom(..)] fn \
                 {name}(..) -> ..;`"
            ),
        };
        self.fail(callee, refusal(format!("there is no operation `{name}`"), help))
    }

    /// Evaluates arguments, and takes out `config(..)`.
    fn arguments<'e>(
        &mut self,
        written: impl Iterator<Item = &'e Expr>,
    ) -> Flow<(Vec<Argument<'e>>, Option<Config>)> {
        let (mut arguments, mut config) = (Vec::<Argument>::new(), None);
        for expr in written {
            if syntax::call(expr).is_some_and(|(name, _)| name == "config") {
                let parsed = Entry::parse(expr).and_then(|entry| settings::config(&entry));
                config = Some(parsed.map_err(|error| self.report(error))?);
                continue;
            }
            let follows_named = arguments.last().is_some_and(|last| last.name.is_some());
            let (name, expr) = match plain(expr) {
                Expr::Assign(named) => (as_identifier(&named.left), &*named.right),
                _ => (as_identifier(expr).filter(|_| follows_named), expr),
            };
            if follows_named && name.is_none() {
                let message = "this argument follows a named one, so it needs a name too";
                return Err(self.fail(expr, Error::new(message)));
            }
            arguments.push(Argument { name, expr, value: self.evaluate(expr)? });
        }
        Ok((arguments, config))
    }

    /// The argument for each parameter. A parameter may have several names, separated by `|`.
    pub fn match_arguments<'e>(
        &mut self,
        callee: &Ident,
        parameters: &[&str],
        arguments: Vec<Argument<'e>>,
    ) -> Flow<Vec<Option<Argument<'e>>>> {
        let mut matched = vec![None; parameters.len()];
        for (position, argument) in arguments.into_iter().enumerate() {
            let position = match argument.name {
                Some(name) => self.parameter_named(callee, parameters, name)?,
                None if position < parameters.len() => position,
                None => {
                    let message = format!("`{callee}` has no use for this argument");
                    return Err(self.fail(argument.expr, Error::new(message)));
                }
            };
            if let (Some(name), Some(_)) = (argument.name, matched[position].replace(argument)) {
                return Err(self.fail(name, Error::new(format!("`{name}` is given twice"))));
            }
        }
        Ok(matched)
    }

    fn parameter_named(
        &mut self,
        callee: &Ident,
        parameters: &[&str],
        name: &Ident,
    ) -> Flow<usize> {
        let wanted = text(name);
        let found = parameters.iter().position(|names| names.split('|').any(|name| name == wanted));
        found.ok_or_else(|| {
            let known: Vec<&str> = parameters.iter().flat_map(|names| names.split('|')).collect();
            self.fail(
                name,
                unknown(format!("`{callee}` has no parameter `{name}`"), &wanted, &known),
            )
        })
    }

    /// Reports an argument that a call lacks.
    pub fn missing_argument(&mut self, callee: &Ident, parameter: &str) -> Stop {
        self.fail(callee, Error::new(format!("`{callee}` needs the argument `{parameter}`")))
    }

    fn call_function(
        &mut self,
        callee: &Ident,
        function: &'a Function,
        arguments: Vec<Argument>,
    ) -> Flow<Val> {
        let names: Vec<&str> =
            function.parameters.iter().map(|known| known.name.as_str()).collect();
        let matched = self.match_arguments(callee, &names, arguments)?;
        if let Some(missing) = matched.iter().position(Option::is_none) {
            return Err(self.missing_argument(callee, names[missing]));
        }
        let arguments: Vec<(At, Val)> =
            matched.into_iter().flatten().map(|given| (given.expr as At, given.value)).collect();
        self.invoke(callee, function, arguments)
    }

    /// Runs a helper, or adds a custom operator to the graph.
    pub fn invoke(
        &mut self,
        at: At,
        function: &'a Function,
        arguments: Vec<(At, Val)>,
    ) -> Flow<Val> {
        let weights = arguments.iter().find_map(|(_, value)| match value {
            Val::Weights(path) if !path.is_empty() => Some(path.clone()),
            _ => None,
        });
        self.in_frame(at, &text(&function.signature.ident), weights.as_deref(), |this| {
            this.infer_generics(function, &arguments)?;
            let mut values = Vec::new();
            for (parameter, (at, value)) in function.parameters.iter().zip(arguments) {
                let value = this.conform(&parameter.syntax.ty, value, at)?;
                this.bind(&parameter.syntax.pat, Some(value.clone()))?;
                values.push(value);
            }
            match &function.custom {
                Some(settings) => this.custom(at, function, settings, values),
                None => this.run_body(function),
            }
        })
    }

    /// Runs a function whose parameters are defined, and checks what it returns.
    pub fn run_body(&mut self, function: &Function) -> Flow<Val> {
        let name = &function.signature.ident;
        let Some(body) = &function.body else {
            return Err(self.fail(name, Error::new(format!("`{name}` has no body to call"))));
        };
        let value = match self.block(body) {
            Ok(value) | Err(Stop::Return(value)) => value,
            Err(Stop::Break | Stop::Continue) => {
                return Err(
                    self.fail(name, Error::new("a `break` or `continue` is outside a loop"))
                );
            }
            Err(Stop::Failed | Stop::Abandoned) => return Err(Stop::Failed),
            Err(Stop::Exhausted) => return Err(Stop::Exhausted),
        };
        match &function.signature.output {
            ReturnType::Type(_, ty) => self.conform(ty, value, ty),
            ReturnType::Default => Ok(value),
        }
    }
}
