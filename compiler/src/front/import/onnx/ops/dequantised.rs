//! A constant of codes as a weight that keeps its codes.

use crate::ir::{DType, Grid, Tensor, TensorType};

/// `(codes - zeros) * scales` as a quantised weight, if the codes have 8 bits. The rest broadcast.
pub(super) fn dequantised(
    codes: &Tensor,
    zeros: Option<&Tensor>,
    scales: &Tensor,
) -> Option<Tensor> {
    let dtype = codes.dtype();
    let offset = |zeros: &&Tensor| zeros.unbroadcast().scalars().any(|zero| zero.to_f64() != 0.0);
    let zeros = zeros.filter(offset);
    match dtype {
        _ if !(Grid { dtype, scale: 1.0, zero: 0 }).is_valid() => return None,
        DType::U8 => {}
        _ if zeros.is_none() => return Some(codes.scaled(scales)),
        DType::I8 => {}
        _ => return None,
    }
    let zeros = zeros.cloned().unwrap_or_else(|| Tensor::splat(codes.dtype(), &[], 0));
    let widen =
        |byte: u8| if codes.dtype().is_signed() { (byte as i8).into() } else { byte.into() };
    let (bytes, zeros) = (codes.to_bytes(), zeros.broadcast(codes.shape()).to_bytes());
    let mut centred = Vec::with_capacity(2 * bytes.len());
    for (&code, &zero) in bytes.iter().zip(&zeros) {
        let (code, zero): (i16, i16) = (widen(code), widen(zero));
        centred.extend_from_slice(&(code - zero).to_le_bytes());
    }
    let centred = Tensor::from_bytes(TensorType::new(DType::I16, codes.shape()), centred);
    centred.ok().map(|centred| centred.scaled(scales))
}
