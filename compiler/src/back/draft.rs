//! The program that the back ends write, and the steps that they have in common.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use hardwire_program::{Assembler, Step};

use crate::back::micro::{MachineCode, Native};
use crate::back::weights::Weights;
use crate::ir::{Custom, TensorType};
use crate::schedule::memory::Placement;
use crate::schedule::records::StepInfo;
use crate::schedule::{Control, Kind, Operand, Schedule, Task, View};

/// What all the schedules of a model share.
pub(crate) struct Draft {
    pub weights: Weights,
    pub assembler: Assembler,
    /// The id of each CPU kernel in use.
    pub kernels: Vec<usize>,
    pub code: Code,
    /// The products that have had few rows on a GPU. Those of later schedules keep to their weights.
    pub thin_layers: Layers,
}

/// Products by their names and the shapes of their weights.
pub(crate) type Layers = HashSet<(Arc<str>, Vec<usize>)>;

/// What a program must be linked to, besides its CPU kernels.
#[derive(Debug, Default)]
pub(crate) struct Code {
    pub custom_calls: Vec<CustomCall>,
    /// That of a microcontroller. Its twin has none.
    pub machine: Option<MachineCode>,
    /// The whole HIP source of each GPU kernel, by its key.
    pub sources: BTreeMap<u64, String>,
}

/// A back end's answer to a schedule.
pub(crate) struct Selection {
    pub steps: Vec<(Step, StepInfo)>,
    pub placement: Placement,
}

/// One use of a custom operator. Each tensor is dense, at a byte offset in the arena.
#[derive(Clone, Debug)]
pub(crate) struct CustomCall {
    pub op: Arc<Custom>,
    pub inputs: Vec<(usize, TensorType)>,
    pub results: Vec<(usize, TensorType)>,
    /// The machine code that it is, in place of the user's own.
    pub native: Option<Native>,
}

impl CustomCall {
    pub fn new(task: &Task, op: &Arc<Custom>, results: &[View], placement: &Placement) -> Self {
        let place = |view: &View| (placement.address(view), view.ty());
        let inputs = task.inputs.iter().filter_map(Operand::as_view).map(place).collect();
        Self { op: op.clone(), inputs, results: results.iter().map(place).collect(), native: None }
    }

    pub fn of_machine_code(op: &Arc<Custom>, native: Native) -> Self {
        Self { op: op.clone(), inputs: Vec::new(), results: Vec::new(), native: Some(native) }
    }
}

impl Draft {
    /// A draft whose weights will each start at a multiple of `align`.
    pub fn new(align: usize) -> Self {
        let (assembler, kernels, code, thin_layers) = Default::default();
        Self { weights: Weights::new(align), assembler, kernels, code, thin_layers }
    }

    /// The step in which the host makes this call.
    pub fn custom(&mut self, call: CustomCall) -> Step {
        self.code.custom_calls.push(call);
        Step::Custom { call: self.code.custom_calls.len() - 1 }
    }
}

/// The step of each label.
pub(crate) struct Labels(HashMap<usize, usize>);

impl Labels {
    pub fn of(schedule: &Schedule) -> Self {
        let label = |(index, task): (usize, &Task)| match task.kind {
            Kind::Control(Control::Label(label)) => Some((label, index)),
            _ => None,
        };
        Self(schedule.tasks.iter().enumerate().filter_map(label).collect())
    }

    /// The step of a task that only directs the run.
    pub fn step(&self, control: Control, task: &Task, placement: &Placement) -> Step {
        let flag = || placement.address(task.inputs[0].as_view().expect("a flag is in a buffer"));
        match control {
            Control::Label(_) => Step::Label,
            Control::Jump(label) => Step::Jump { to: self.0[&label] },
            Control::JumpUnless(label) => Step::JumpUnless { flag: flag(), to: self.0[&label] },
            Control::FailIf(failure) => Step::FailIf { flag: flag(), failure },
        }
    }
}
