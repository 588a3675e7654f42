//! The operators that run subgraphs, and those that use variables.

use std::collections::BTreeMap;

use super::flat::Table;
use super::lowering::{Lowering, Site, Slot};
use super::schema::{File, Operator, TensorInfo, index};
use crate::error::{bail, ensure};
use crate::import::ports::{Needs, quoted};
use crate::ir::{DType, Graph, Loop, Tensor, TensorType, Value};
use crate::{Error, Result};

pub const OPERATORS: [&str; 7] = [
    "ASSIGN_VARIABLE",
    "CALL_ONCE",
    "IF",
    "READ_VARIABLE",
    "STABLEHLO_COMPOSITE",
    "VAR_HANDLE",
    "WHILE",
];

/// A loop stacks nothing, so its capacity costs no memory. It only ends a run that never would.
const LOOP_CAPACITY: usize = 1 << 24;

/// Whether an operator may set a variable.
pub fn has_effects(file: &File, operator: &Operator) -> bool {
    match file.kinds[operator.kind].0.as_str() {
        "ASSIGN_VARIABLE" | "CALL_ONCE" => true,
        "IF" | "WHILE" => file.kinds.iter().any(|(kind, _)| kind == "ASSIGN_VARIABLE"),
        _ => false,
    }
}

impl Lowering<'_> {
    pub fn control(
        &mut self,
        site: &mut Site<'_>,
        kind: &str,
        options: Option<Table<'_>>,
        operands: Vec<Slot>,
        result: Option<&TensorInfo>,
    ) -> Result<Vec<Slot>> {
        let count = self.file.subgraphs.len();
        let options = || options.ok_or_else(|| Error::new("it has no options"));
        let subgraph = |field| index(options()?.number(field, 0i32)?.into(), count, "subgraph");
        match (kind, &operands[..]) {
            ("VAR_HANDLE", []) => {
                let (container, name) = (options()?.text(0)?, options()?.text(1)?);
                let name = if container.is_empty() { name } else { format!("{container}/{name}") };
                Ok(vec![Slot::Handle(name)])
            }
            ("READ_VARIABLE", [Slot::Handle(name)]) => {
                let ty = result.ok_or_else(|| Error::new("it has no result"))?.ty();
                let value = site.variable(name, || ty.map(|ty| zeros(&ty)))?;
                Ok(vec![Slot::Tensor(value)])
            }
            ("ASSIGN_VARIABLE", [Slot::Handle(name), Slot::Tensor(value)]) => {
                let ty = site.graph.ty(*value).clone();
                site.variable(name, || Ok(zeros(&ty)))?;
                site.variables.insert(name.clone(), *value);
                Ok(Vec::new())
            }
            ("CALL_ONCE", []) => self.initialise(site, subgraph(0)?).map(|()| Vec::new()),
            ("STABLEHLO_COMPOSITE", _) => self.inline(site, subgraph(1)?, &operands),
            ("IF", [Slot::Tensor(condition), rest @ ..]) => {
                self.branch(site, *condition, [subgraph(0)?, subgraph(1)?], rest)
            }
            ("WHILE", _) => self.repeat(site, [subgraph(0)?, subgraph(1)?], &operands),
            _ => bail!("it cannot take these {} inputs", operands.len()),
        }
    }

    /// Gives the variables that a subgraph sets those values as their first.
    fn initialise(&mut self, site: &mut Site<'_>, subgraph: usize) -> Result<()> {
        let (graph, needs) = (&mut Graph::new(), &mut Needs::default());
        let mut once =
            Site { graph, needs, variables: BTreeMap::new(), depth: site.depth, has_states: true };
        self.inline(&mut once, subgraph, &[])?;
        for (name, value) in once.variables {
            let unknown =
                || Error::new(format!("the first value of {} is not constant", quoted(&name)));
            site.variable(&name, || once.graph.constant_of(value).cloned().ok_or_else(unknown))?;
        }
        Ok(())
    }

    fn inline(
        &mut self,
        site: &mut Site<'_>,
        index: usize,
        operands: &[Slot],
    ) -> Result<Vec<Slot>> {
        let subgraph = &self.file.subgraphs[index];
        let (takes, given) = (subgraph.inputs.len(), operands.len());
        ensure!(takes == given, "its subgraph takes {takes} inputs, but is given {given}");
        let given = subgraph.inputs.iter().copied().zip(operands.iter().cloned()).collect();
        site.depth += 1;
        let results = self.run(site, index, given, &subgraph.outputs);
        site.depth -= 1;
        results
    }

    /// Adds inputs to a graph for the operands that are not constants and for the variables. Then
    /// `lower` gives its results, which the variables follow.
    fn body(
        &mut self,
        outer: &Site<'_>,
        graph: &mut Graph,
        operands: &[(Slot, bool)],
        lower: impl FnOnce(&mut Self, &mut Site<'_>, Vec<Slot>) -> Result<Vec<Value>>,
    ) -> Result<()> {
        let mut inner = Vec::new();
        for (slot, is_passed) in operands {
            inner.push(match (slot, is_passed) {
                (&Slot::Tensor(x), true) => {
                    Slot::Tensor(graph.input("", outer.graph.ty(x).clone())?)
                }
                (&Slot::Tensor(x), false) => Slot::Tensor(
                    graph.constant(outer.graph.constant_of(x).expect("it is known").clone()),
                ),
                _ => slot.clone(),
            });
        }
        let mut variables = outer.variables.clone();
        for value in variables.values_mut() {
            *value = graph.input("", outer.graph.ty(*value).clone())?;
        }
        let mut site = Site {
            graph,
            needs: &mut Needs::default(),
            variables,
            depth: outer.depth,
            has_states: false,
        };
        let results = lower(self, &mut site, inner)?;
        results
            .into_iter()
            .chain(site.variables.into_values())
            .for_each(|it| site.graph.output("", it));
        Ok(())
    }

    fn branch(
        &mut self,
        site: &mut Site<'_>,
        condition: Value,
        subgraphs: [usize; 2],
        operands: &[Slot],
    ) -> Result<Vec<Slot>> {
        let condition = site.graph.reshape(condition, &[])?;
        if let Some(holds) = site.graph.as_number(condition) {
            return self.inline(site, subgraphs[usize::from(holds == 0.0)], operands);
        }
        let operands = passed(site, operands, |_| false);
        let mut branches = [Graph::new(), Graph::new()];
        for (graph, subgraph) in branches.iter_mut().zip(subgraphs) {
            self.body(site, graph, &operands, |lowering, site, inner| {
                lowering.inline(site, subgraph, &inner)?.iter().map(Slot::tensor).collect()
            })?;
        }
        let ([then, otherwise], captures) = (branches, captures(site, &operands));
        let results = site.graph.branch(condition, &captures, then, otherwise)?;
        Ok(take_variables(site, results).into_iter().map(Slot::Tensor).collect())
    }

    fn repeat(
        &mut self,
        site: &mut Site<'_>,
        [test, body]: [usize; 2],
        operands: &[Slot],
    ) -> Result<Vec<Slot>> {
        let holds = |lowering: &mut Self, site: &mut Site<'_>, operands: &[Slot]| match &lowering
            .inline(site, test, operands)?[..]
        {
            [Slot::Tensor(flag)] => site.graph.reshape(*flag, &[]),
            _ => bail!("its condition must give one flag"),
        };
        let (going, own) = (holds(self, site, operands)?, &self.file.subgraphs[body]);
        ensure!(own.outputs.len() == operands.len(), "its body must give as much as it takes");
        let operands = passed(site, operands, |at| own.inputs.get(at) != own.outputs.get(at));
        let mut graph = Graph::new();
        graph.input("", TensorType::new(DType::I64, []))?;
        graph.input("", TensorType::new(DType::Bool, []))?;
        self.body(site, &mut graph, &operands, |lowering, site, inner| {
            let next = lowering.inline(site, body, &inner)?;
            let going = holds(lowering, site, &next)?;
            let carried = next.iter().zip(&operands).filter(|(_, (_, is_passed))| *is_passed);
            std::iter::once(Ok(going)).chain(carried.map(|(slot, _)| slot.tensor())).collect()
        })?;
        let (carried, trips) = (captures(site, &operands), site.graph.scalar(DType::I64, i64::MAX));
        let repeat = Loop { body: graph, carried: carried.len(), capacity: LOOP_CAPACITY };
        let mut results = site.graph.repeat(repeat, &[&[trips, going], &carried[..]].concat())?;
        results.truncate(carried.len());
        let mut results = take_variables(site, results).into_iter().map(Slot::Tensor);
        let last =
            |(slot, is_passed): (Slot, bool)| if is_passed { results.next() } else { Some(slot) };
        Ok(operands.into_iter().filter_map(last).collect())
    }
}

fn zeros(ty: &TensorType) -> Tensor {
    Tensor::splat(ty.dtype, &ty.shape, 0)
}

/// Each operand, and whether it is an input of a body. Handles and constants that stay are not.
fn passed(
    site: &Site<'_>,
    operands: &[Slot],
    changes: impl Fn(usize) -> bool,
) -> Vec<(Slot, bool)> {
    let is_passed = |at, slot: &Slot| matches!(*slot, Slot::Tensor(x) if changes(at) || site.graph.constant_of(x).is_none());
    operands.iter().enumerate().map(|(at, slot)| (slot.clone(), is_passed(at, slot))).collect()
}

/// The values for the inputs that [`Lowering::body`] adds.
fn captures(site: &Site<'_>, operands: &[(Slot, bool)]) -> Vec<Value> {
    let passed = operands.iter().filter(|it| it.1).filter_map(|it| it.0.tensor().ok());
    passed.chain(site.variables.values().copied()).collect()
}

/// Sets the variables from the last results of a body, and gives the others.
fn take_variables(site: &mut Site<'_>, mut results: Vec<Value>) -> Vec<Value> {
    let last = results.split_off(results.len() - site.variables.len());
    site.variables.values_mut().zip(last).for_each(|(value, next)| *value = next);
    results
}
