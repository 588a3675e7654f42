//! The walk over the operators that the outputs need.

use std::collections::BTreeMap;

use super::call::Call;
use super::flat::{Reader, damaged};
use super::schema::{File, Operator, Subgraph, TensorInfo};
use super::{control, ops};
use crate::error::{bail, ensure, refusal};
use crate::import::CustomOperators;
use crate::import::faults::{self, CUT_OR_REPLACE};
use crate::import::ports::{Needs, quoted};
use crate::ir::{DType, Graph, Tensor, Value};
use crate::limits::{MAX_NESTING, MAX_NODES};
use crate::{Error, Result};

/// What a tensor of the file has become.
#[derive(Clone, PartialEq)]
pub enum Slot {
    Tensor(Value),
    /// The name of a variable.
    Handle(String),
    /// Its operator could not be lowered, which has been noted.
    Failed,
}

impl Slot {
    pub fn tensor(&self) -> Result<Value> {
        match self {
            Self::Tensor(value) => Ok(*value),
            _ => bail!("the handle of a variable is no tensor"),
        }
    }
}

/// The graph that operators are added to.
pub struct Site<'a> {
    pub graph: &'a mut Graph,
    pub needs: &'a mut Needs,
    /// What each variable holds by now.
    pub variables: BTreeMap<String, Value>,
    /// How many subgraphs enclose the operators.
    pub depth: usize,
    /// Whether the graph can have states, as the body of a branch or a loop cannot.
    pub has_states: bool,
}

impl Site<'_> {
    /// What a variable holds. One that is new becomes a state, which starts as `initial` says.
    pub fn variable(
        &mut self,
        name: &str,
        initial: impl FnOnce() -> Result<Tensor>,
    ) -> Result<Value> {
        if let Some(&value) = self.variables.get(name) {
            return Ok(value);
        }
        ensure!(
            self.has_states,
            "the variable {} is first used in a branch or a loop",
            quoted(name)
        );
        let is_taken = self.graph.states().iter().any(|state| state.name == name);
        ensure!(!is_taken, "a variable and an input are both named {}", quoted(name));
        let state = self.graph.state(name, initial()?)?;
        self.variables.insert(name.into(), state);
        Ok(state)
    }
}

pub struct Lowering<'a> {
    pub file: &'a File,
    custom: Option<&'a mut dyn CustomOperators>,
    /// Subgraphs may call each other many times over, so all that is lowered counts.
    steps: usize,
}

/// Which operators the `roots` and the variables need once the `given` tensors are known, and
/// which tensors are read.
pub fn needed(
    file: &File,
    subgraph: &Subgraph,
    given: &[usize],
    roots: &[usize],
) -> (Vec<bool>, Vec<bool>) {
    let [mut is_read, mut is_given] = [(); 2].map(|()| vec![false; subgraph.tensors.len()]);
    roots.iter().for_each(|&root| is_read[root] = true);
    given.iter().for_each(|&tensor| is_given[tensor] = true);
    let mut runs = vec![false; subgraph.operators.len()];
    for (at, operator) in subgraph.operators.iter().enumerate().rev() {
        runs[at] = control::has_effects(file, operator)
            || operator.outputs.iter().any(|&output| is_read[output] && !is_given[output]);
        operator.inputs.iter().flatten().for_each(|&input| is_read[input] |= runs[at]);
    }
    (runs, is_read)
}

impl<'a> Lowering<'a> {
    pub fn new(file: &'a File, custom: Option<&'a mut dyn CustomOperators>) -> Self {
        Self { file, custom, steps: 0 }
    }

    /// Lowers the subgraph of a signature, and sets the states that its variables have become.
    pub fn entry(
        mut self,
        graph: &mut Graph,
        needs: &mut Needs,
        subgraph: usize,
        given: impl Iterator<Item = (usize, Value)>,
        roots: &[usize],
    ) -> Result<Vec<Value>> {
        let mut site =
            Site { graph, needs, variables: BTreeMap::new(), depth: 0, has_states: true };
        let given = given.map(|(tensor, value)| (tensor, Slot::Tensor(value))).collect();
        let results = self.run(&mut site, subgraph, given, roots)?;
        for (name, next) in site.variables {
            let state = site.graph.states().iter().find(|it| it.name == name).map(|it| it.value);
            let set = site.graph.set_state(state.expect("each variable is a state"), next);
            set.map_err(|error| error.at(format_args!("variable {}", quoted(&name))))?;
        }
        results.iter().map(Slot::tensor).collect()
    }

    /// Adds the operators of a subgraph that lead from the `given` tensors to the `roots`.
    pub fn run(
        &mut self,
        site: &mut Site<'_>,
        index: usize,
        given: Vec<(usize, Slot)>,
        roots: &[usize],
    ) -> Result<Vec<Slot>> {
        let (file, subgraph) = (self.file, &self.file.subgraphs[index]);
        self.steps += 1 + subgraph.operators.len() + subgraph.tensors.len() / 8;
        ensure!(
            site.depth <= MAX_NESTING,
            "graphs are nested deeper than the limit of {MAX_NESTING}"
        );
        ensure!(self.steps <= MAX_NODES, "the model is over the limit of {MAX_NODES} nodes");
        let starts = Vec::from_iter(given.iter().map(|(tensor, _)| *tensor));
        let (runs, _) = needed(file, subgraph, &starts, roots);
        let (mut slots, mut faults) = (vec![None; subgraph.tensors.len()], Vec::new());
        given.into_iter().for_each(|(tensor, slot)| slots[tensor] = Some(slot));
        for (at, operator) in subgraph.operators.iter().enumerate().filter(|(at, _)| runs[*at]) {
            let own =
                operator.outputs.first().map(|&output| subgraph.tensors[output].name.as_str());
            let kind = &file.kinds[operator.kind].0;
            // The converter joins the names of all that it merged.
            let name = own.and_then(|name| name.split(';').find(|part| !part.is_empty()));
            let name = name.map_or_else(|| format!("{}_{at}", kind.to_lowercase()), str::to_owned);
            site.graph.set_name(name.as_str());
            let results = self.operator(site, index, operator, &slots).unwrap_or_else(|error| {
                faults.push(error.at(format_args!(
                    "node {} ({})",
                    quoted(&name),
                    kind.escape_debug()
                )));
                Vec::new()
            });
            for (at, &output) in operator.outputs.iter().enumerate() {
                slots[output].get_or_insert(results.get(at).cloned().unwrap_or(Slot::Failed));
            }
            // One fault inside a subgraph is enough, and it may be that the subgraph calls itself.
            if !faults.is_empty() && site.depth > 0 {
                break;
            }
        }
        if !faults.is_empty() {
            return Err(faults::report(faults));
        }
        roots.iter().map(|&root| self.read(site, index, root, &slots)).collect()
    }

    fn read(
        &self,
        site: &mut Site<'_>,
        subgraph: usize,
        tensor: usize,
        slots: &[Option<Slot>],
    ) -> Result<Slot> {
        let info = &self.file.subgraphs[subgraph].tensors[tensor];
        let value = match &slots[tensor] {
            Some(slot) => return Ok(slot.clone()),
            None if info.is_variable => {
                site.variable(&state_name(info, subgraph, tensor), || cleared(info))
            }
            None => self.file.constant(info).and_then(|constant| {
                Ok(site
                    .graph
                    .constant(constant.ok_or_else(|| damaged("nothing gives it a value"))?))
            }),
        };
        value
            .map(Slot::Tensor)
            .map_err(|error| error.at(format_args!("tensor {}", quoted(&info.name))))
    }

    /// The results of one operator, or none if an operand failed.
    fn operator(
        &mut self,
        site: &mut Site<'_>,
        subgraph: usize,
        operator: &Operator,
        slots: &[Option<Slot>],
    ) -> Result<Vec<Slot>> {
        let (file, (kind, is_custom)) = (self.file, &self.file.kinds[operator.kind]);
        let is_supplied = self.custom.as_ref().is_some_and(|custom| custom.supplies(kind));
        let is_control = !is_custom && control::OPERATORS.contains(&kind.as_str());
        let lower = ops::all().find(|(name, _)| name == kind).map(|(_, lower)| lower);
        if !is_supplied && !is_control && lower.is_none() {
            return Err(unsupported(kind, *is_custom));
        }
        let read = |input: &Option<usize>| {
            input.map(|it| self.read(site, subgraph, it, slots)).transpose()
        };
        let operands = operator.inputs.iter().map(read).collect::<Result<Vec<_>>>()?;
        if operands.contains(&Some(Slot::Failed)) {
            return Ok(Vec::new());
        }
        let (reader, tensors) = (Reader::new(&file.bytes), &file.subgraphs[subgraph].tensors);
        let options = operator.options.map(|at| reader.table(at));
        let results = if is_control && !is_supplied {
            let operands = operands.into_iter().flatten().collect();
            let result = operator.outputs.first().map(|&output| &tensors[output]);
            self.control(site, kind, options, operands, result)?
        } else {
            let operands = operands.iter().map(|slot| slot.as_ref().map(Slot::tensor).transpose());
            let inputs = operands.collect::<Result<Vec<_>>>()?;
            let (graph, needs, custom_options) =
                (&mut *site.graph, &mut *site.needs, &file.bytes[operator.custom_options.clone()]);
            let first = operator.outputs.first().filter(|_| site.has_states);
            let mut call = Call {
                graph,
                needs,
                operator,
                tensors,
                options,
                custom_options,
                inputs,
                updates: Vec::new(),
                owner: first.map(|&output| state_name(&tensors[output], subgraph, output)),
            };
            let results = match (lower, self.custom.as_mut().filter(|_| is_supplied)) {
                (_, Some(custom)) => custom.lower(
                    call.graph,
                    kind,
                    &Vec::from_iter(call.inputs.iter().flatten().copied()),
                )?,
                (lower, None) => lower.expect("it is supported").lower(&mut call)?,
            };
            for (input, next) in call.updates {
                let tensor = operator.inputs[input]
                    .filter(|&it| tensors[it].is_variable && slots[it].is_none());
                let tensor = tensor
                    .ok_or_else(|| Error::new(format!("its input {input} must be a variable")))?;
                site.variables.insert(state_name(&tensors[tensor], subgraph, tensor), next);
            }
            results.into_iter().map(Slot::Tensor).collect()
        };
        let (made, stated) = (results.len(), operator.outputs.len());
        ensure!(made == stated, "it has {made} results, and the file says {stated}");
        for (result, &output) in results.iter().zip(&operator.outputs) {
            let Slot::Tensor(value) = *result else { continue };
            let (made, stated) = (site.graph.dtype(value), tensors[output].dtype()?);
            ensure!(made == stated, "it gives {made}, and the file says {stated}");
        }
        Ok(results)
    }
}

/// Several variables of a file may have one name, or none.
fn state_name(info: &TensorInfo, subgraph: usize, tensor: usize) -> String {
    format!("{}_{subgraph}_{tensor}", if info.name.is_empty() { "variable" } else { &info.name })
}

/// A variable as LiteRT resets it.
fn cleared(info: &TensorInfo) -> Result<Tensor> {
    let ty = info.ty()?;
    Ok(Tensor::splat(ty.dtype, &ty.shape, if ty.dtype == DType::I8 { info.zero()? } else { 0 }))
}

fn unsupported(kind: &str, is_custom: bool) -> Error {
    match (kind, is_custom) {
        (_, true) if kind.starts_with("Flex") => refusal(
            "this is a Flex operator, which only TensorFlow itself runs",
            "convert the model again without `SELECT_TF_OPS`, or supply a custom operator",
        ),
        ("ethos-u" | "edgetpu-custom-op", true) => refusal(
            "this custom operator holds commands for an accelerator",
            "use the file from before that accelerator's compiler",
        ),
        (_, true) => refusal("this is a custom operator", CUT_OR_REPLACE),
        ("WHERE" | "UNIQUE", _) => {
            refusal("the size of its result depends on the data", CUT_OR_REPLACE)
        }
        _ => refusal("this operator is not supported", CUT_OR_REPLACE),
    }
}
