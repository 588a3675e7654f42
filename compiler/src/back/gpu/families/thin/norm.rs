//! A norm that has no step, because the products of few rows that read it compute it.

use crate::back::gpu::families::float;
use crate::back::gpu::finish::Finish;
use crate::back::gpu::instance::Instance;
use crate::back::gpu::output::Output;
use crate::ir::{DType, NormKind, Tensor};
use crate::schedule::{Kind, Operand, Task};

/// A norm that a product applies to its rows as it loads them.
#[derive(Clone)]
pub(in crate::back::gpu) struct RowNorm {
    task: Task,
    centred: bool,
    epsilon: f32,
    /// Each only if it changes anything.
    scale: Option<Tensor>,
    bias: Option<Tensor>,
}

impl RowNorm {
    /// If the task is a norm that reads only constants besides its rows, the same for each row.
    pub fn of(task: &Task) -> Option<Self> {
        let (&Kind::Norm { kind, epsilon }, [x, scale, bias]) = (&task.kind, &task.inputs[..])
        else {
            return None;
        };
        let unless = |weights: &Tensor, idle: f64| {
            let is_idle = weights.as_splat().is_some_and(|all| all.to_f64() == idle);
            (!is_idle).then(|| weights.cast(DType::F32))
        };
        let (scale, bias) = (unless(scale.as_constant()?, 1.0), unless(bias.as_constant()?, 0.0));
        let fits = x.dtype() != DType::F64 && Finish::of(task).read_bytes == 0;
        let centred = kind == NormKind::Layer;
        fits.then(|| Self { task: task.clone(), centred, epsilon, scale, bias })
    }

    /// The bytes of each column's weights.
    pub(super) fn bytes(&self) -> usize {
        4 * self.scale.iter().chain(&self.bias).count() + Finish::of(&self.task).constant_bytes
    }

    pub(super) fn add_to(&self, instance: &mut Instance<'_>) {
        instance.flags(&[("CENTRED", self.centred)]);
        instance.flags(&[("SCALED", self.scale.is_some()), ("BIASED", self.bias.is_some())]);
        instance.constants("f32", &[("EPSILON", float(self.epsilon))]);
        for (name, weights) in [("scale", &self.scale), ("bias", &self.bias)] {
            weights.iter().for_each(|it| instance.matrix(name, &Operand::Constant(it.clone())));
        }
        Output::of(&self.task, instance).add_program(instance, &self.task, "AfterNorm");
        instance.member("after_norm;");
    }
}
