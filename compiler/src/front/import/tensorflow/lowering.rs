//! The walk over the nodes that the outputs need.

use std::collections::BTreeMap;

use super::call::Call;
use super::checks::Assertion;
use super::edges::Source;
use super::operators::Operator;
use super::proto::NodeDef;
use super::{FREEZE, Model, tensor};
use crate::error::{bail, ensure};
use crate::import::CustomOperators;
use crate::import::faults::{self, CUT_OR_REPLACE};
use crate::import::ports::{self, Needs, quoted};
use crate::ir::{Graph, Output, Value};
use crate::{Error, Result};

/// What became of a node.
#[derive(Clone)]
enum Outcome {
    /// Its results. One that is `None` leads to a branch that is not taken.
    Results(Vec<Option<Value>>),
    /// It lies in a branch that is not taken.
    Untaken,
    /// It, or a node that it reads, could not be lowered.
    Failed,
}

/// The lowering of one model to one set of outputs.
pub struct Lowering<'a> {
    model: &'a Model,
    custom: Option<&'a mut dyn CustomOperators>,
    names: Vec<String>,
    roots: Vec<Source>,
    order: Vec<usize>,
    /// What the nodes that the outputs wait for assert, by position.
    assertions: BTreeMap<usize, Assertion>,
    outcomes: Vec<Outcome>,
    fill_budget: usize,
}

impl<'a> Lowering<'a> {
    pub fn new(
        model: &'a Model,
        names: Vec<String>,
        custom: Option<&'a mut dyn CustomOperators>,
    ) -> Result<Self> {
        let find = |name: &String| {
            let known = model.nodes.iter().map(|node| node.name.as_str());
            model.edges.find(name).ok_or_else(|| ports::unknown_name("tensor", name, known))
        };
        let roots = names.iter().map(find).collect::<Result<Vec<_>>>()?;
        if roots.is_empty() {
            // A cycle may be why no node is left unread.
            let all: Vec<_> =
                (0..model.nodes.len()).map(|node| Source { node, result: 0 }).collect();
            model.edges.sorted(&all, &model.nodes)?;
        }
        let order = model.edges.sorted(&roots, &model.nodes)?;
        let mut assertions = BTreeMap::new();
        for &position in &order {
            let assertion = model.assertion(position);
            let assertion = assertion.map_err(|error| describe(&model.nodes[position], error))?;
            assertions.extend(assertion.map(|assertion| (position, assertion)));
        }
        let outcomes = Vec::new();
        Ok(Self { model, custom, names, roots, order, assertions, outcomes, fill_budget: 0 })
    }

    /// Lowers the nodes, given the value of each placeholder by its position.
    pub fn run(
        &mut self,
        graph: &mut Graph,
        needs: &mut Needs,
        inputs: impl Iterator<Item = (usize, Value)>,
    ) -> Result<Vec<Output>> {
        self.fill_budget = tensor::FILL_BUDGET;
        self.outcomes = vec![Outcome::Failed; self.model.nodes.len()];
        inputs.for_each(|(node, value)| self.outcomes[node] = Outcome::Results(vec![Some(value)]));

        // A node that is only waited for, and that no check needs, is lowered just to learn whether
        // it lies in a branch that is taken. Its faults do not count.
        let is_check = |&&node: &&usize| {
            matches!(self.model.nodes[node].op.as_str(), "CheckNumerics" | "EnsureShape")
        };
        let checks = self.order.iter().filter(is_check).map(|&node| Source { node, result: 0 });
        let conditions = self.assertions.values().map(|assertion| assertion.condition);
        let needed: Vec<_> = self.roots.iter().copied().chain(checks).chain(conditions).collect();
        let feeds = self.model.edges.feeding(&needed, &self.order);
        let mut faults = Vec::new();
        for position in self.order.clone() {
            let (node, mut unneeded) = (&self.model.nodes[position], Needs::default());
            graph.set_name(node.name.as_str());
            match self.node(graph, if feeds[position] { needs } else { &mut unneeded }, position) {
                Ok(outcome) => self.outcomes[position] = outcome,
                Err(error) if feeds[position] || self.assertions.contains_key(&position) => {
                    faults.push(describe(node, error))
                }
                Err(_) => {}
            }
        }
        if !faults.is_empty() {
            return Err(faults::report(faults));
        }
        let output = |(name, &root): (&String, _)| match self.value(root)? {
            Some(value) => Ok(Output::new(name, value)),
            None => bail!("{} lies in a branch that is not taken", quoted(name)),
        };
        self.names.iter().zip(&self.roots).map(output).collect()
    }

    /// A result of a node that did not fail, unless it lies in a branch that is not taken.
    fn value(&self, Source { node, result }: Source) -> Result<Option<Value>> {
        let Outcome::Results(results) = &self.outcomes[node] else { return Ok(None) };
        let name = &self.model.nodes[node].name;
        let missing =
            || Error::new(format!("result {result} of {} is not available", quoted(name)));
        results.get(result).copied().ok_or_else(missing)
    }

    fn node(&mut self, graph: &mut Graph, needs: &mut Needs, position: usize) -> Result<Outcome> {
        let (node, edges) = (&self.model.nodes[position], &self.model.edges.of[position]);
        let waits_in_vain =
            edges.control.iter().any(|&it| matches!(self.outcomes[it], Outcome::Untaken));
        if let Some(Assertion { condition, message }) = self.assertions.get(&position) {
            let (inputs, fill_budget) = (&[], &mut self.fill_budget);
            Call { node, inputs, needs, fill_budget, read: Default::default() }.check_all_read()?;
            return match (&self.outcomes[condition.node], self.value(*condition)?) {
                (Outcome::Failed, _) => Ok(Outcome::Failed),
                (_, Some(holds)) if !waits_in_vain => {
                    // Such a one lies in a branch that the data chooses, or the model cannot run.
                    let never =
                        graph.constant_of(holds).is_some_and(|it| it.to_i64s().contains(&0));
                    ensure!(!never, "{message}, whatever the inputs are");
                    graph.require(holds, message).map(|()| Outcome::Results(Vec::new()))
                }
                _ => Ok(Outcome::Untaken),
            };
        }
        let operands = edges.data.iter().map(|&source| self.value(source));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        let inputs: Vec<Value> = operands.into_iter().flatten().collect();
        let failed = edges
            .data
            .iter()
            .filter(|it| matches!(self.outcomes[it.node], Outcome::Failed))
            .count();
        if node.op != "Merge" && (waits_in_vain || inputs.len() + failed < edges.data.len()) {
            return Ok(Outcome::Untaken);
        }

        let custom = self.custom.as_mut().filter(|custom| custom.supplies(&node.op));
        let fill_budget = &mut self.fill_budget;
        let mut call = Call { node, inputs: &inputs, needs, fill_budget, read: Default::default() };
        let taken = |results: Vec<Value>| Outcome::Results(results.into_iter().map(Some).collect());
        let outcome = match (node.op.as_str(), custom, Operator::named(&node.op)) {
            ("Placeholder", ..) => match &self.outcomes[position] {
                Outcome::Failed => self.model.placeholder(node).map(|_| Outcome::Failed)?,
                given => given.clone(),
            },
            ("NoOp", ..) => taken(Vec::new()),
            ("Merge", ..) if failed == 0 => merge(&inputs)?,
            ("Switch", ..) if failed == 0 => switch(graph, &mut call)?,
            // The user's operator takes the place of the whole node, with its settings.
            (op, Some(custom), _) if failed == 0 => {
                return custom.lower(graph, op, &inputs).map(taken);
            }
            (_, _, Some(operator)) if failed == 0 => taken(operator.lower(graph, &mut call)?),
            (op, None, None) if !matches!(op, "Merge" | "Switch") => return Err(unsupported(op)),
            _ => return Ok(Outcome::Failed),
        };
        call.check_all_read().map(|()| outcome)
    }
}

/// Sends a value to its second result if a known condition holds, and to its first otherwise.
fn switch(graph: &Graph, call: &mut Call) -> Result<Outcome> {
    let [value, condition] = call.operands()?;
    let holds = call.known(graph, condition)?.to_i64s() == [1];
    Ok(Outcome::Results(vec![(!holds).then_some(value), holds.then_some(value)]))
}

/// Passes on the value of the one branch that is taken.
fn merge(taken: &[Value]) -> Result<Outcome> {
    match taken {
        [] => Ok(Outcome::Untaken),
        [value] => Ok(Outcome::Results(vec![Some(*value)])),
        _ => bail!("which of its inputs arrives is only known at run time"),
    }
}

fn unsupported(operator: &str) -> Error {
    if operator.contains("Variable") || operator == "VarHandleOp" || operator == "ResourceGather" {
        Error::new("it uses a variable, so the graph is not frozen").with_help(FREEZE)
    } else if operator.contains("Random") {
        Error::new("its result is random").with_help("export the model with `training=False`")
    } else if matches!(operator, "Where" | "Unique") || operator.starts_with("NonMaxSuppression") {
        Error::new("the size of its result depends on the data").with_help(CUT_OR_REPLACE)
    } else {
        Error::new("this operator is not supported").with_help(CUT_OR_REPLACE)
    }
}

fn describe(node: &NodeDef, error: Error) -> Error {
    error.at(format_args!("node {} ({})", quoted(&node.name), node.op.escape_debug()))
}
