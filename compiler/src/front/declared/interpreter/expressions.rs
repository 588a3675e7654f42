//! Literals, names and the dispatch over every kind of expression.

use quote::ToTokens;
use syn::{Expr, ExprRange, Ident, Lit, LitStr, Macro, RangeLimits};

use super::{Flow, Interpreter, Stop};
use crate::Error;
use crate::declared::problems::{refusal, suggestion};
use crate::declared::settings::syntax::Expressions;
use crate::declared::value::{Range, Val, text};
use crate::ir::DType;

/// The longest text that interpolation may make.
const MAX_TEXT_BYTES: usize = 4096;

impl<'a> Interpreter<'a> {
    pub fn evaluate(&mut self, expr: &Expr) -> Flow<Val> {
        match expr {
            Expr::Lit(literal) => self.literal(&literal.lit),
            Expr::Path(path) => self.path(&path.path),
            Expr::Paren(inner) => self.evaluate(&inner.expr),
            Expr::Group(inner) => self.evaluate(&inner.expr),
            Expr::Reference(inner) => self.evaluate(&inner.expr),
            Expr::Array(array) => self.list(&array.elems),
            Expr::Tuple(tuple) => self.list(&tuple.elems),
            Expr::Repeat(repeat) => self.repeat(&repeat.expr, &repeat.len),
            Expr::Range(range) => self.range(range).map(Val::Range),
            Expr::Field(field) => self.field(field),
            Expr::Index(index) => self.index(index),
            Expr::Unary(unary) => self.unary(unary),
            Expr::Binary(binary) => self.binary(binary),
            Expr::Cast(cast) => self.cast(cast),
            Expr::Call(call) => self.call(call),
            Expr::MethodCall(call) => self.method_call(call),
            Expr::Macro(call) => self.macro_call(&call.mac),
            Expr::Assign(assign) => {
                let value = self.evaluate(&assign.right);
                self.assign(&assign.left, value)
            }
            Expr::Block(block) if block.label.is_none() => self.block(&block.block),
            Expr::If(branch) => self.if_else(branch),
            Expr::Match(arms) => self.match_arms(arms),
            Expr::ForLoop(repeat) => self.for_loop(repeat),
            Expr::While(repeat) => self.while_loop(repeat),
            Expr::Break(leave) if leave.label.is_none() && leave.expr.is_none() => Err(Stop::Break),
            Expr::Continue(skip) if skip.label.is_none() => Err(Stop::Continue),
            Expr::Return(leave) => self.leave(leave.expr.as_deref()),
            _ => Err(self.unsupported(expr)),
        }
    }

    fn leave(&mut self, value: Option<&Expr>) -> Flow<Val> {
        match value.map_or(Ok(Val::unit()), |value| self.evaluate(value)) {
            Ok(value) => Err(Stop::Return(value)),
            Err(Stop::Failed) => Err(Stop::Abandoned),
            Err(stop) => Err(stop),
        }
    }

    pub(super) fn unsupported(&mut self, tokens: &dyn ToTokens) -> Stop {
        let help = "a model has numbers, lists, tensors, `let`, `if`, `match`, `for`, `while` \
                    and calls of its own functions";
        self.fail(tokens, refusal("this cannot be run at compile time", help))
    }

    pub(super) fn literal(&mut self, literal: &Lit) -> Flow<Val> {
        let value = match literal {
            Lit::Int(number) if number.suffix().starts_with('f') => {
                number.base10_parse().map(Val::Float)
            }
            Lit::Int(number) => number.base10_parse().map(Val::Int),
            Lit::Float(number) => number.base10_parse().map(Val::Float),
            Lit::Bool(flag) => Ok(Val::Bool(flag.value)),
            Lit::Str(text) => return self.interpolate(text),
            _ => return Err(self.unsupported(literal)),
        };
        value.map_err(|error| self.report(error))
    }

    /// A string with each `{name}` replaced by its value.
    fn interpolate(&mut self, literal: &LitStr) -> Flow<Val> {
        let (template, mut result) = (literal.value(), String::new());
        let mut rest = template.as_str();
        while let Some((before, after)) = rest.split_once('{') {
            result += &before.replace("}}", "}");
            if let Some(escaped) = after.strip_prefix('{') {
                result.push('{');
                rest = escaped;
                continue;
            }
            let name = after.split_once('}').and_then(|(name, after)| {
                rest = after;
                syn::parse_str::<Ident>(name).ok()
            });
            let Some(mut name) = name else {
                let help = "compute the value in a `let`, and write its name: \"layer{i}\"";
                return Err(self.fail(literal, refusal("only a name can stand in braces", help)));
            };
            name.set_span(literal.span());
            let value = self.lookup(&name)?;
            result += &value.printed().ok_or_else(|| self.mismatch(literal, "a number", &value))?;
        }
        result += &rest.replace("}}", "}");
        if result.len() > MAX_TEXT_BYTES {
            let message = format!("this text is over the limit of {MAX_TEXT_BYTES} bytes");
            return Err(self.fail(literal, Error::new(message)));
        }
        Ok(Val::Text(result.into()))
    }

    pub fn path(&mut self, path: &syn::Path) -> Flow<Val> {
        if let Some(name) = path.get_ident() {
            return self.lookup(name);
        }
        let names: Vec<String> = path.segments.iter().map(|part| text(&part.ident)).collect();
        let names: Vec<&str> = names.iter().map(String::as_str).collect();
        float_constant(&names).map(Val::Float).ok_or_else(|| {
            let message = "a model cannot see items outside its module";
            self.fail(path, refusal(message, "define this inside the module"))
        })
    }

    /// A variable, a dimension, a constant or an element type.
    pub fn lookup(&mut self, identifier: &Ident) -> Flow<Val> {
        let name = text(identifier);
        if let Some((_, value)) = self.frame().variables.iter().rfind(|(known, _)| *known == name) {
            return value.clone().ok_or(Stop::Failed);
        }
        if let Some(&(_, size)) = self.sizes.iter().find(|(known, _)| *known == name) {
            self.sizes_read.insert(name);
            return Ok(Val::size(size));
        }
        if let Some(value) = self.constants.get(&name) {
            return value.clone().ok_or(Stop::Failed);
        }
        let module = self.module;
        if let Some(constant) = module.constants.get(&name) {
            let value = self.in_frame(identifier, &name, None, |this| {
                let value = this.evaluate(&constant.expr)?;
                this.conform(&constant.ty, value, &constant.expr)
            });
            self.constants.insert(name, value.as_ref().ok().cloned());
            return value;
        }
        DType::from_name(&name).map(Val::Type).ok_or_else(|| self.undefined(identifier, &name))
    }

    fn undefined(&mut self, identifier: &Ident, name: &str) -> Stop {
        let variables = self.frames.last().into_iter().flat_map(|frame| &frame.variables);
        let known = (variables.map(|(name, _)| name))
            .chain(self.module.constants.keys())
            .chain(self.sizes.iter().map(|(name, _)| name));
        let help = match suggestion(name, known.map(String::as_str)).filter(|_| name.len() > 1) {
            Some(help) => help,
            None if name.starts_with(char::is_uppercase) => format!(
                "a model cannot see items outside its module; add `const {name}: usize = ..;` \
                 inside it, or `{name} = ..` to the attribute"
            ),
            None => "define it with `let`, or pass it as a parameter".to_owned(),
        };
        self.fail(identifier, refusal(format!("cannot find `{name}`"), help))
    }

    fn list(&mut self, items: &Expressions) -> Flow<Val> {
        items.iter().map(|item| self.evaluate(item)).collect::<Flow<_>>().map(Val::List)
    }

    fn repeat(&mut self, item: &Expr, count: &Expr) -> Flow<Val> {
        let (item, length) = (self.evaluate(item)?, self.evaluate_as(count)?);
        self.check_unrolling(count, length)?;
        Ok(Val::list(std::iter::repeat_n(item, length)))
    }

    pub(super) fn range(&mut self, range: &ExprRange) -> Flow<Range> {
        let mut bound = |expr: &Option<Box<Expr>>| {
            expr.as_deref().map(|expr| self.evaluate_as::<i64>(expr)).transpose()
        };
        let (start, mut end) = (bound(&range.start)?, bound(&range.end)?);
        if let RangeLimits::Closed(_) = range.limits {
            // `..=-1` takes in the last element of an axis, which no end after it could say.
            end = end.filter(|&end| end != -1).map(|end| end.saturating_add(1));
        }
        Ok(Range { start, end, step: 1 })
    }

    /// `vec![..]`, `format!("..")`, `assert!(..)` and `assert_eq!(..)`.
    pub(super) fn macro_call(&mut self, call: &Macro) -> Flow<Val> {
        let arguments = call.parse_body_with(Expressions::parse_terminated).unwrap_or_default();
        let arguments: Vec<&Expr> = arguments.iter().collect();
        let name = call.path.get_ident().map(text).unwrap_or_default();
        let (failure, reason) = match (name.as_str(), &arguments[..]) {
            ("vec", _) => {
                let items = &call.tokens;
                let array = syn::parse2(quote::quote!([#items])).map_err(|e| self.report(e))?;
                return self.evaluate(&array);
            }
            ("format", [template]) => return self.evaluate(template),
            ("assert", [condition, reason @ ..]) if reason.len() < 2 => {
                let holds = self.condition("assert!", condition)?;
                ((!holds).then(|| "this assertion fails".to_owned()), reason.first())
            }
            ("assert_eq", [left, right, reason @ ..]) if reason.len() < 2 => {
                let (left, right) = (self.evaluate(left)?, self.evaluate(right)?);
                let differ = || format!("{} is not {}", self.show(&left), self.show(&right));
                ((left != right).then(differ), reason.first())
            }
            _ => return Err(self.unsupported(call)),
        };
        let Some(failure) = failure else { return Ok(Val::unit()) };
        let message = reason.map_or(Ok(failure), |reason| self.evaluate_as(reason))?;
        self.fail(call, Error::new(message));
        Err(Stop::Abandoned)
    }

    fn show(&self, value: &Val) -> String {
        let short = |value: &Val| value.printed().unwrap_or_else(|| value.describe(&self.graph));
        match value {
            Val::List(items) => {
                format!("[{}]", items.iter().map(short).collect::<Vec<_>>().join(", "))
            }
            other => short(other),
        }
    }
}

/// Such as `f32::NEG_INFINITY` or `std::f32::consts::PI`.
fn float_constant(path: &[&str]) -> Option<f64> {
    use std::f64::consts::{E, LN_2, LN_10, PI, SQRT_2, TAU};
    let path = if let ["std" | "core", rest @ ..] = path { rest } else { path };
    Some(match path {
        ["f32" | "f64", "INFINITY"] => f64::INFINITY,
        ["f32" | "f64", "NEG_INFINITY"] => f64::NEG_INFINITY,
        ["f32" | "f64", "NAN"] => f64::NAN,
        ["f32", "MAX"] => f32::MAX.into(),
        ["f32", "MIN"] => f32::MIN.into(),
        ["f32", "EPSILON"] => f32::EPSILON.into(),
        ["f32" | "f64", "consts", name] => {
            let names = ["E", "LN_2", "LN_10", "PI", "SQRT_2", "TAU"];
            [E, LN_2, LN_10, PI, SQRT_2, TAU][names.iter().position(|known| known == name)?]
        }
        _ => return None,
    })
}
