//! Finds the activations that have a kernel of their own, however a model spells them.

use hardwire_kernels::params::{Activation, Curve, Real, View};

use super::map;
use crate::ir::{BinaryOp, DType, UnaryOp, terms};
use crate::schedule::{Elementwise, Expr, Instruction};

/// `scale * curve(x) + shift`. See [`Curve`].
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Found {
    curve: Curve,
    slope: f32,
    offset: f32,
    low: f32,
    high: f32,
    scale: f32,
    shift: f32,
    /// The operand that has a leaky ReLU's slope for each column.
    pub slopes: Option<usize>,
}

/// What an instruction is, as a function of the computed value `x`.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Number(f32),
    /// `slope * x + offset`.
    Line(f32, f32),
    /// `x < 0`.
    Negative,
    /// A multiple of `expm1(x)`.
    Expm1(f32),
    /// An operand that is known, and the same in every row.
    Row(usize),
    /// `x` times such an operand.
    Sloped(usize),
    /// So many of [`BEND`], applied to `x`.
    Bend(usize),
    Softplus,
    /// The tanh of that.
    MishGate,
    Curve(Found),
}

/// What a softplus adds to a ReLU.
const BEND: [UnaryOp; 4] = [UnaryOp::Abs, UnaryOp::Neg, UnaryOp::Exp, UnaryOp::Log1p];

impl Found {
    /// Minus zero is what leaves every sum as it was.
    fn new(curve: Curve, slope: f32) -> Self {
        let (low, high) = (f32::NEG_INFINITY, f32::INFINITY);
        Self { curve, slope, offset: -0.0, low, high, scale: 1.0, shift: -0.0, slopes: None }
    }

    /// Its slope, if it is a leaky ReLU and no more.
    pub fn leak(self) -> Option<f32> {
        (self == Self::new(Curve::Leaky, self.slope)).then_some(self.slope)
    }

    pub fn encode(self, fast_math: bool, slopes: View<1>) -> Activation {
        let Self { slope, offset, low, high, scale, shift, .. } = self;
        let [slope, offset, low, high, scale, shift] =
            [slope, offset, low, high, scale, shift].map(Real::new);
        let (curve, fast_math) = (self.curve.into(), fast_math.into());
        Activation { curve, fast_math, slope, offset, low, high, scale, shift, slopes }
    }
}

/// The longest activation that the program applies to the instruction `computed`, and where it ends.
pub(super) fn find(program: &Elementwise, computed: usize) -> Option<(Found, usize)> {
    let mut forms: Vec<Option<Form>> = Vec::new();
    for (at, &Instruction { expr, dtype }) in program.instructions.iter().enumerate() {
        let typed = matches!(dtype, DType::F16 | DType::BF16 | DType::F32 | DType::Bool);
        forms.push(if at == computed {
            Some(Form::Line(1.0, -0.0))
        } else {
            form(program, expr, &forms).filter(|_| typed)
        });
    }
    (computed + 1..forms.len()).rev().find_map(|at| {
        let found = match forms[at]? {
            Form::Curve(found) => found,
            Form::Line(slope, offset) => Found { offset, ..Found::new(Curve::Ramp, slope) },
            _ => return None,
        };
        // The activation overwrites `x`, so nothing after it may need that.
        let mut rest = program.clone();
        rest.instructions[at].expr = Expr::Computed;
        let uses = map::last_uses(&rest);
        (uses[computed].is_none() && uses[at].is_some()).then_some((found, at))
    })
}

fn form(program: &Elementwise, expr: Expr, forms: &[Option<Form>]) -> Option<Form> {
    use Form::{Expm1, Line, Negative, Number};
    let curve = |curve, slope| Some(Form::Curve(Found::new(curve, slope)));
    match expr {
        Expr::Literal(value) => {
            // Products of such numbers neither overflow nor vanish.
            let value = value.to_f64() as f32;
            (value == 0.0 || (1e-9..1e9).contains(&value.abs())).then_some(Number(value))
        }
        Expr::Load(index) => {
            let operand = &program.operands[index];
            (operand.as_constant().is_some() && operand.has_one_row()).then_some(Form::Row(index))
        }
        Expr::Unary(op, x) => match (op, forms[x]?) {
            (UnaryOp::Abs, Line(1.0, 0.0)) => Some(Form::Bend(1)),
            (_, Form::Bend(done)) if BEND.get(done) == Some(&op) => Some(Form::Bend(done + 1)),
            (UnaryOp::Tanh, Form::Softplus) => Some(Form::MishGate),
            (UnaryOp::Sigmoid, Line(slope, 0.0)) => curve(Curve::Sigmoid, slope),
            (UnaryOp::Tanh, Line(1.0, 0.0)) => curve(Curve::Tanh, 1.0),
            (UnaryOp::Gelu, Line(1.0, 0.0)) => curve(Curve::Gelu, 1.0),
            (UnaryOp::GeluTanh, Line(1.0, 0.0)) => curve(Curve::GeluTanh, 1.0),
            (UnaryOp::Expm1, Line(1.0, 0.0)) => Some(Expm1(1.0)),
            _ => None,
        },
        Expr::Binary(op, a, b) => binary(op, forms[a]?, forms[b]?)
            .or_else(|| binary(op, forms[b]?, forms[a]?).filter(|_| op.is_commutative())),
        Expr::Select(condition, a, b) => match [forms[condition]?, forms[a]?, forms[b]?] {
            [Negative, Line(slope, 0.0), Line(1.0, 0.0)] => curve(Curve::Leaky, slope),
            [Negative, Form::Sloped(row), Line(1.0, 0.0)] => {
                Some(Form::Curve(Found { slopes: Some(row), ..Found::new(Curve::Leaky, 1.0) }))
            }
            [Negative, Expm1(slope), Line(1.0, 0.0)] => curve(Curve::Elu, slope),
            _ => None,
        },
        _ => None,
    }
}

/// Two additions are never joined: that would undo tricks such as rounding by a large addend.
fn binary(op: BinaryOp, a: Form, b: Form) -> Option<Form> {
    use BinaryOp::{Add, Div, Lt, Max, Min, Mul, Sub};
    use Form::{Expm1, Line, Negative, Number};
    Some(match (op, a, b) {
        (Mul | Div, _, Number(0.0)) => return None,
        (Div, _, Number(divisor)) => return binary(Mul, a, Number(1.0 / divisor)),
        (Sub, _, Number(number)) => return binary(Add, a, Number(-number)),
        // A large offset may cancel `x` exactly, which it would not once both were scaled.
        (Mul, Line(1.0, offset), Number(factor)) if terms::is_modest(offset.abs().into()) => {
            Line(factor, if offset == 0.0 { offset } else { offset * factor })
        }
        (Add, Line(slope, 0.0), Number(offset)) => Line(slope, offset),
        (Mul, Line(1.0, 0.0), Form::Row(row)) => Form::Sloped(row),
        (Add, Form::Bend(done), Form::Curve(relu))
            if done == BEND.len() && relu == Found { low: 0.0, ..Found::new(Curve::Ramp, 1.0) } =>
        {
            Form::Softplus
        }
        (Mul, Line(1.0, 0.0), Form::MishGate) => Form::Curve(Found::new(Curve::Mish, 1.0)),
        (Lt, Line(1.0, 0.0), Number(0.0)) => Negative,
        (Mul, Expm1(1.0), Number(factor)) => Expm1(factor),
        (Max, Line(1.0, 0.0), Line(slope, 0.0)) if slope > 0.0 && slope < 1.0 => {
            Form::Curve(Found::new(Curve::Leaky, slope))
        }
        (Max | Min, Line(slope, offset), Number(_)) => {
            return binary(op, Form::Curve(Found { offset, ..Found::new(Curve::Ramp, slope) }), b);
        }
        (_, Form::Curve(found @ Found { shift: 0.0, curve, scale, .. }), _) => {
            let bare_ramp = curve == Curve::Ramp && scale == 1.0;
            Form::Curve(match (op, b, curve) {
                (Max, Number(low), _) if bare_ramp && low <= found.high => {
                    Found { low: low.max(found.low), ..found }
                }
                (Min, Number(high), _) if bare_ramp => {
                    Found { high: high.min(found.high), ..found }
                }
                (Mul, Number(factor), _) if (1e-9..1e9).contains(&scale.abs()) => {
                    Found { scale: scale * factor, ..found }
                }
                (Add, Number(shift), _) => Found { shift, ..found },
                (Mul, Line(factor, 0.0), Curve::Ramp) => {
                    Found { curve: Curve::Gate, scale: scale * factor, ..found }
                }
                (Mul, Line(factor, 0.0), Curve::Sigmoid) => {
                    Found { curve: Curve::Swish, scale: scale * factor, ..found }
                }
                _ => return None,
            })
        }
        _ => return None,
    })
}
