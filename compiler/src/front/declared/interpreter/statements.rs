//! Blocks, variables and control flow.

use syn::{Block, Expr, ExprForLoop, ExprIf, ExprMatch, ExprWhile, Local, Pat, Stmt};

use super::{At, Flow, Interpreter, Stop};
use crate::Error;
use crate::declared::module::check_attributes;
use crate::declared::problems::refusal;
use crate::declared::settings::syntax::{Expressions, as_identifier, plain};
use crate::declared::value::{Val, text};

/// A result whose plain failure is only the lack of a value.
fn recovered<T>(result: Flow<T>) -> Flow<Option<T>> {
    match result {
        Err(Stop::Failed) => Ok(None),
        other => other.map(Some),
    }
}

/// Without a condition or a list to run over, nobody knows what the variables now hold.
fn decisive<T>(result: Flow<T>) -> Flow<T> {
    recovered(result)?.ok_or(Stop::Abandoned)
}

impl<'a> Interpreter<'a> {
    pub fn block(&mut self, block: &Block) -> Flow<Val> {
        self.scoped(|this| {
            let mut last = Some(Val::unit());
            for statement in &block.stmts {
                last = recovered(this.statement(statement))?;
            }
            last.ok_or(Stop::Failed)
        })
    }

    fn scoped<T>(&mut self, body: impl FnOnce(&mut Self) -> Flow<T>) -> Flow<T> {
        let known = self.frame().variables.len();
        let result = body(self);
        self.frame().variables.truncate(known);
        self.frame().counters.retain(|&index| index < known);
        result
    }

    fn statement(&mut self, statement: &Stmt) -> Flow<Val> {
        match statement {
            Stmt::Local(local) => self.local(local)?,
            Stmt::Expr(expr, None) => return self.evaluate(expr),
            Stmt::Expr(expr, Some(_)) => {
                if let (Val::Tensor(_), Expr::MethodCall(_)) = (self.evaluate(expr)?, expr) {
                    let help = "nothing works in place: write `x = x.relu();`, or drop the `;`";
                    return Err(self.fail(expr, refusal("this tensor is thrown away", help)));
                }
            }
            Stmt::Macro(call) => drop(self.macro_call(&call.mac)?),
            Stmt::Item(item) => {
                let help = "move it out of the function, into the model's module";
                self.fail(item, refusal("an item cannot be defined here", help));
                return Err(Stop::Abandoned);
            }
        }
        Ok(Val::unit())
    }

    fn local(&mut self, local: &Local) -> Flow<()> {
        decisive(check_attributes(&local.attrs, &[]).map_err(|error| self.report(error)))?;
        let value = match &local.init {
            Some(init) if init.diverge.is_none() => self.evaluate(&init.expr),
            _ => {
                Err(self.fail(local, Error::new("a `let` must have the form `let name = value;`")))
            }
        };
        self.bind(&local.pat, recovered(value)?)
    }

    /// Defines the variables of a pattern. They have no values if `value` is missing or unfit.
    pub fn bind(&mut self, pattern: &Pat, value: Option<Val>) -> Flow<()> {
        let parts = match pattern {
            Pat::Ident(name) if name.subpat.is_none() => {
                self.define(text(&name.ident), value);
                return Ok(());
            }
            Pat::Wild(_) => return Ok(()),
            Pat::Paren(inner) => return self.bind(&inner.pat, value),
            Pat::Reference(inner) => return self.bind(&inner.pat, value),
            Pat::Type(typed) => {
                let value = value.map(|value| self.conform(&typed.ty, value, &typed.ty));
                return self.bind(&typed.pat, recovered(value.transpose())?.flatten());
            }
            Pat::Tuple(tuple) => &tuple.elems,
            Pat::Slice(slice) => &slice.elems,
            _ => {
                self.fail(pattern, Error::new("a pattern here is a name, a tuple or an array"));
                return Err(Stop::Abandoned);
            }
        };
        let items = value.map(|value| self.unpack(pattern, value, parts.len()));
        let items = recovered(items.transpose())?.flatten();
        let item = |at: usize| items.as_ref().map(|items| items[at].clone());
        parts.iter().enumerate().try_for_each(|(at, part)| self.bind(part, item(at)))
    }

    /// The items of a list that must have `count` of them.
    pub fn unpack(&mut self, at: At, value: Val, count: usize) -> Flow<Vec<Val>> {
        match value {
            Val::List(items) if items.len() == count => Ok(items.to_vec()),
            other => Err(self.mismatch(at, &format!("{count} values"), &other)),
        }
    }

    /// Stores the outcome of an expression in a variable, or in a tuple of them.
    pub(super) fn assign(&mut self, target: &Expr, value: Flow<Val>) -> Flow<Val> {
        self.store(target, recovered(value)?).map(|()| Val::unit())
    }

    fn store(&mut self, target: &Expr, value: Option<Val>) -> Flow<()> {
        if let Some(name) = as_identifier(target).map(text) {
            let variables = &mut self.frame().variables;
            let Some(variable) = variables.iter_mut().rfind(|(known, _)| *known == name) else {
                let error = refusal(format!("there is no variable `{name}`"), "add `let`");
                self.define(name, None);
                return Err(self.fail(target, error));
            };
            variable.1 = value;
            return Ok(());
        }
        match plain(target) {
            Expr::Infer(_) => Ok(()),
            Expr::Tuple(tuple) => self.store_each(target, &tuple.elems, value),
            Expr::Array(array) => self.store_each(target, &array.elems, value),
            _ => {
                let help = "build a new tensor with `concat` or `select`";
                Err(self.fail(target, refusal("only a whole variable can be assigned to", help)))
            }
        }
    }

    fn store_each(&mut self, at: At, targets: &Expressions, value: Option<Val>) -> Flow<()> {
        let items = value.map(|value| self.unpack(at, value, targets.len()));
        let items = recovered(items.transpose())?.flatten();
        let item = |at: usize| items.as_ref().map(|items| items[at].clone());
        targets.iter().enumerate().try_for_each(|(at, target)| self.store(target, item(at)))
    }

    /// `list.push(item)`.
    pub(super) fn push(&mut self, list: &Expr, item: &Expr) -> Flow<Val> {
        let longer = self.evaluate(item).and_then(|item| {
            let items = self.evaluate(list).and_then(|value| self.items(list, value))?;
            // Each push copies the list.
            self.unrolled += items.len() / 128;
            Ok(Val::list(items.into_iter().chain([item])))
        });
        self.assign(list, longer)
    }

    /// The value of a condition, which must be known at compile time.
    pub(super) fn condition(&mut self, keyword: &str, expr: &Expr) -> Flow<bool> {
        match self.evaluate(expr)? {
            Val::Bool(holds) => Ok(holds),
            Val::Tensor(_) => {
                let message = format!("this `{keyword}` depends on a tensor");
                Err(self.fail(expr, refusal(message, "use `select(condition, a, b)`")))
            }
            other => Err(self.mismatch(expr, "`true` or `false`", &other)),
        }
    }

    pub(super) fn if_else(&mut self, expr: &ExprIf) -> Flow<Val> {
        match (decisive(self.condition("if", &expr.cond))?, &expr.else_branch) {
            (true, _) => self.block(&expr.then_branch),
            (false, Some((_, otherwise))) => self.evaluate(otherwise),
            (false, None) => Ok(Val::unit()),
        }
    }

    pub(super) fn match_arms(&mut self, expr: &ExprMatch) -> Flow<Val> {
        let value = decisive(self.evaluate(&expr.expr))?;
        for arm in &expr.arms {
            let taken = self.scoped(|this| {
                let fits = decisive(this.fits(&arm.pat, &value))?;
                fits.then(|| this.evaluate(&arm.body)).transpose()
            })?;
            if let Some(result) = taken {
                return Ok(result);
            }
        }
        let message = format!("no arm matches {}", value.describe(&self.graph));
        decisive(Err(self.fail(&expr.expr, Error::new(message))))
    }

    /// Whether a value matches the pattern of an arm, whose variables this defines.
    fn fits(&mut self, pattern: &Pat, value: &Val) -> Flow<bool> {
        let is_constant = |name: &str| name.starts_with(char::is_uppercase);
        match (pattern, value) {
            (Pat::Lit(_) | Pat::Range(_), Val::Tensor(_)) => {
                let help = "use `select(condition, a, b)`";
                Err(self.fail(pattern, refusal("this `match` depends on a tensor", help)))
            }
            (Pat::Lit(literal), _) => Ok(self.literal(&literal.lit)? == *value),
            (Pat::Ident(name), _) if is_constant(&text(&name.ident)) => {
                Ok(self.lookup(&name.ident)? == *value)
            }
            (Pat::Range(range), &Val::Int(number)) => {
                let range = self.range(range)?;
                let (start, end) = (range.start.unwrap_or(i64::MIN), range.end.unwrap_or(i64::MAX));
                Ok((start..end).contains(&number))
            }
            (Pat::Or(cases), _) => (cases.cases.iter())
                .try_fold(false, |found, case| Ok(found || self.fits(case, value)?)),
            (Pat::Guard(guarded), _) => {
                Ok(self.fits(&guarded.pat, value)? && self.condition("if", &guarded.guard)?)
            }
            (Pat::Tuple(tuple), Val::List(items)) if tuple.elems.len() == items.len() => {
                let mut pairs = tuple.elems.iter().zip(items.iter());
                pairs.try_fold(true, |all, (part, item)| Ok(all && self.fits(part, item)?))
            }
            _ => self.bind(pattern, Some(value.clone())).map(|()| true),
        }
    }

    pub(super) fn for_loop(&mut self, expr: &ExprForLoop) -> Flow<Val> {
        let items = self.evaluate(&expr.expr).and_then(|value| self.items(&expr.expr, value));
        let (items, outer) = (decisive(items)?, self.repeats);
        // Nested loops are refused before they run, not when they reach the limit.
        self.check_unrolling(&expr.expr, outer.saturating_mul(items.len()))?;
        self.repeats = outer * items.len();
        let result = items.into_iter().try_for_each(|item| {
            self.pass(&expr.expr, |this| {
                let first = this.frame().variables.len();
                this.bind(&expr.pat, Some(item))?;
                let frame = this.frame();
                frame.counters.extend(first..frame.variables.len());
                this.block(&expr.body)
            })
        });
        self.repeats = outer;
        after_loop(result)
    }

    pub(super) fn while_loop(&mut self, expr: &ExprWhile) -> Flow<Val> {
        let mut run = || {
            while decisive(self.condition("while", &expr.cond))? {
                self.pass(&expr.cond, |this| this.block(&expr.body))?;
            }
            Ok(())
        };
        after_loop(run())
    }

    /// One pass of a loop.
    fn pass(&mut self, at: At, body: impl FnOnce(&mut Self) -> Flow<Val>) -> Flow<()> {
        self.unroll(at)?;
        match self.scoped(body) {
            Ok(_) | Err(Stop::Continue | Stop::Failed) => Ok(()),
            Err(stop) => Err(stop),
        }
    }
}

fn after_loop(result: Flow<()>) -> Flow<Val> {
    match result {
        Ok(()) | Err(Stop::Break) => Ok(Val::unit()),
        Err(stop) => Err(stop),
    }
}
