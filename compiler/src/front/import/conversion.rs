//! Giving a user's tensor the element type of the input that it is for.

use crate::ir::{DType, Scalar, Tensor};
use crate::{Error, Result};

/// `tensor` as `dtype`, if that changes no element's value.
pub fn convert_exactly(tensor: &Tensor, dtype: DType) -> Result<Tensor> {
    convert(tensor, dtype, is_same)
}

/// [`convert_exactly`], but a float type may round a number within its range, as it does a literal.
pub(super) fn convert_rounding(tensor: &Tensor, dtype: DType) -> Result<Tensor> {
    let is_rounded = |after: Scalar| dtype.is_float() && after.to_f64().is_finite();
    convert(tensor, dtype, |before, after| {
        is_same(before, after) || before.to_f64().is_finite() && is_rounded(after)
    })
}

fn convert(
    tensor: &Tensor,
    dtype: DType,
    allows: impl Fn(Scalar, Scalar) -> bool,
) -> Result<Tensor> {
    if tensor.dtype() == dtype {
        return Ok(tensor.clone());
    }
    let converted = tensor.cast(dtype);
    let mut pairs = tensor.scalars().zip(converted.scalars()).enumerate();
    let Some((at, (value, _))) = pairs.find(|&(_, (before, after))| !allows(before, after)) else {
        return Ok(converted);
    };
    let (given, place) = (tensor.ty(), index(at, tensor.shape()));
    let message = format!("{dtype} cannot hold the value {value}");
    let error = match place.is_empty() {
        true => Error::new(message),
        false => Error::new(format!("{message}, which is element {at} of {given}, at {place:?}")),
    };
    Err(error.with_help(format!(
        "if it may change, convert it to {dtype} first, as with NumPy's `astype`"
    )))
}

fn is_same(a: Scalar, b: Scalar) -> bool {
    match (a, b) {
        (Scalar::Int(a), Scalar::Int(b)) => a == b,
        (Scalar::Float(a), Scalar::Float(b)) => a == b || a.is_nan() && b.is_nan(),
        (Scalar::Int(whole), Scalar::Float(real)) | (Scalar::Float(real), Scalar::Int(whole)) => {
            real.fract() == 0.0 && real as i128 == whole
        }
    }
}

/// The coordinates of the element at this position in row-major order.
fn index(mut position: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = shape.to_vec();
    for size in index.iter_mut().rev() {
        (*size, position) = (position % *size, position / *size);
    }
    index
}

#[cfg(test)]
mod tests {
    use super::*;
    use DType::*;

    #[test]
    fn a_value_converts_only_if_it_stays_the_same() {
        let (int, float) = (Scalar::Int, Scalar::Float);
        for (from, value, holds, loses) in [
            (F64, float(0.1), F64, F32),
            (F64, float(f64::NAN), F16, I32),
            (F64, float(f64::INFINITY), BF16, U64),
            (F32, float(65536.0), BF16, F16),
            (F32, float(-0.0), U8, F8E8M0),
            (F32, float(2.5), F16, I64),
            (F64, float(9_223_372_036_854_775_808.0), U64, I64),
            (I64, int((1 << 24) + 1), F64, F32),
            (I64, int((1 << 53) + 1), U64, F64),
            (I64, int(i64::MAX.into()), U64, F32),
            (I32, int(-1), I8, U64),
            (U8, int(2), I4, Bool),
        ] {
            let tensor = Tensor::splat(from, &[2], value);
            assert_eq!(convert_exactly(&tensor, holds).unwrap().dtype(), holds);
            assert!(convert_exactly(&tensor, loses).is_err(), "{value} as {loses}");
        }
    }

    #[test]
    fn the_first_element_that_would_change_is_named() {
        let tensor = Tensor::new(&[2, 3], &[0, 1, 2, 3, 256, -1]);
        let expected = "u8 cannot hold the value 256, which is element 4 of i32[2, 3], at [1, 1]";
        assert_eq!(convert_exactly(&tensor, U8).unwrap_err().message(), expected);
    }

    #[test]
    fn a_binding_is_rounded_but_never_overflows() {
        let scalar = |value: f64| Tensor::new(&[], &[value]);
        assert_eq!(convert_rounding(&scalar(0.1), F32), Ok(Tensor::new(&[], &[0.1f32])));
        assert!(convert_rounding(&scalar(f64::NEG_INFINITY), F16).is_ok());
        assert!(convert_rounding(&scalar(70000.0), F16).is_err());
        assert!(convert_rounding(&scalar(0.5), I64).is_err());
    }
}
