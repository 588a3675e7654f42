//! NumPy's `.npy` format: a Python dictionary as text, then the elements.

use bytes::Bytes;
use hardwire_compiler::{DType, Error, Result, Tensor, TensorType};
use npyz::{NpyHeader, Order};

/// What every such file starts with.
pub const MAGIC: &[u8] = b"\x93NUMPY";

/// Reads the array that a file starts with, of either byte order, in C or Fortran order. The count
/// of the bytes that follow it comes second.
pub fn decode(file: &Bytes) -> Result<(Tensor, usize)> {
    let (header, start) = header(file)
        .map_err(|error| Error::new(format!("the .npy header is cut off or corrupt: {error}")))?;
    let description = match header.dtype() {
        npyz::DType::Plain(plain) => plain.to_string(),
        _ => "record".to_owned(),
    };
    let is_meant = |dtype: &DType| !dtype.is_narrow() && type_code(*dtype) == description[1..];
    let dtype = DType::ALL.iter().copied().find(is_meant).ok_or_else(|| {
        Error::new(format!("elements of type `{description}` are not supported"))
            .with_help("save a plain array of bools, integers or floats")
    })?;
    let sizes = header.shape().iter().map(|&size| size.try_into().unwrap_or(usize::MAX));
    let ty = TensorType::new(dtype, sizes.collect::<Vec<_>>());
    ty.check()?;

    let end = file.len().min(start + ty.bytes());
    let mut elements = file.slice(start..end);
    if description.starts_with('>') {
        let swapped = elements.chunks(dtype.size()).flat_map(|element| element.iter().rev());
        elements = swapped.copied().collect();
    }
    let mut tensor = Tensor::from_bytes(ty.clone(), elements)?;
    if header.order() == Order::Fortran {
        let (axes, sizes): (Vec<usize>, Vec<usize>) =
            ty.shape.into_iter().enumerate().rev().unzip();
        tensor = tensor.reshaped(&sizes).transposed(&axes);
    }
    Ok((tensor, file.len() - end))
}

/// The header, and where the elements start.
fn header(file: &[u8]) -> std::io::Result<(NpyHeader, usize)> {
    /// NumPy reads no longer one.
    const MAX_HEADER_BYTES: usize = 10_240;
    const BEFORE_TEXT: usize = 12;
    let mut start = file[..file.len().min(MAX_HEADER_BYTES)].to_vec();
    // Python 2 wrote sizes as `2L`, which is a literal no longer.
    for at in BEFORE_TEXT..start.len() {
        if start[at] == b'L' && start[at - 1].is_ascii_digit() {
            start[at] = b' ';
        }
    }
    let mut rest = &start[..];
    Ok((NpyHeader::from_reader(&mut rest)?, start.len() - rest.len()))
}

/// Writes an array. A type that NumPy lacks is widened, which loses nothing.
pub fn encode(tensor: &Tensor) -> Vec<u8> {
    const ALIGN: usize = 64;
    if tensor.dtype() == DType::BF16 {
        return encode(&tensor.cast(DType::F32));
    } else if tensor.dtype().is_narrow() {
        return encode(&tensor.cast(tensor.dtype().widened()));
    }
    let sizes: String = tensor.shape().iter().map(|size| format!("{size},")).collect();
    let code = type_code(tensor.dtype());
    let header = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({sizes}), }}");
    let before = MAGIC.len() + 4;
    let length = (before + header.len() + 1).next_multiple_of(ALIGN) - before;
    let header = format!("{header:width$}\n", width = length - 1);
    [MAGIC, &[1, 0], &(length as u16).to_le_bytes(), header.as_bytes(), &tensor.to_bytes()].concat()
}

fn type_code(dtype: DType) -> String {
    let kind = match dtype {
        DType::Bool => 'b',
        // The ml_dtypes package saves its bfloat16 as two opaque bytes.
        DType::BF16 => 'V',
        _ if dtype.is_float() => 'f',
        _ if dtype.is_signed() => 'i',
        _ => 'u',
    };
    format!("{kind}{}", dtype.size())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_cut_at_any_byte_is_refused() {
        let file = Bytes::from(encode(&Tensor::new(&[2, 2], &[1i16, 2, 3, 4])));
        assert!(decode(&file).is_ok());
        assert!((0..file.len()).all(|length| decode(&file.slice(..length)).is_err()));
    }

    #[test]
    fn sizes_that_overflow_are_refused() {
        let header = "{'descr':'<f4','fortran_order':False,'shape':(4294967296,4294967296)}";
        let file = [MAGIC, &[1, 0, header.len() as u8, 0], header.as_bytes()].concat();
        assert!(decode(&file.into()).unwrap_err().message().contains("over the limit"));
    }
}
