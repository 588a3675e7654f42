//! NumPy's `.npy` format: a Python dictionary as text, then the elements.

use bytes::Bytes;
use hardwire_compiler::{DType, Error, Result, Tensor, TensorType};

/// What every such file starts with.
pub const MAGIC: &[u8] = b"\x93NUMPY";

/// Reads an array of either byte order, in C or Fortran order.
pub fn decode(file: &Bytes) -> Result<Tensor> {
    let broken = || Error::new("the .npy header is cut off or corrupt");
    let (header, start) = split_header(file).ok_or_else(broken)?;
    let (description, fortran_order, mut shape) = fields(header).ok_or_else(broken)?;
    let code = description.trim_start_matches(['<', '>', '|', '=']);
    let dtype =
        DType::ALL.iter().copied().find(|&dtype| !dtype.is_narrow() && type_code(dtype) == code);
    let dtype = dtype.ok_or_else(|| {
        Error::new(format!("elements of type `{description}` are not supported"))
            .with_help("save a plain array of bools, integers or floats")
    })?;

    let mut elements = file.slice(start..);
    if description.starts_with('>') {
        let swapped = elements.chunks(dtype.size()).flat_map(|element| element.iter().rev());
        elements = swapped.copied().collect();
    }
    if !fortran_order {
        return Tensor::from_bytes(TensorType::new(dtype, shape), elements);
    }
    shape.reverse();
    let reversed: Vec<usize> = (0..shape.len()).rev().collect();
    Ok(Tensor::from_bytes(TensorType::new(dtype, shape), elements)?.transposed(&reversed))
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

/// The dictionary, and where the elements start.
fn split_header(file: &[u8]) -> Option<(&str, usize)> {
    let (length, rest) = match file.strip_prefix(MAGIC)? {
        [1, _, a, b, rest @ ..] => (u16::from_le_bytes([*a, *b]).into(), rest),
        [2 | 3, _, a, b, c, d, rest @ ..] => (u32::from_le_bytes([*a, *b, *c, *d]) as usize, rest),
        _ => return None,
    };
    Some((str::from_utf8(rest.get(..length)?).ok()?, file.len() - rest.len() + length))
}

/// The values of `descr`, `fortran_order` and `shape`.
fn fields(header: &str) -> Option<(&str, bool, Vec<usize>)> {
    const QUOTES: [char; 2] = ['\'', '"'];
    let after = |key: &str| {
        let rest = header.rsplit_once(key)?.1.strip_prefix(QUOTES)?;
        Some(rest.trim_start().strip_prefix(':')?.trim_start())
    };
    let description = match after("descr")?.strip_prefix(QUOTES) {
        Some(text) => text.split_once(QUOTES)?.0,
        None => "record",
    };
    let fortran_order = match after("fortran_order")? {
        text if text.starts_with("True") => true,
        text if text.starts_with("False") => false,
        _ => return None,
    };
    let sizes = after("shape")?.strip_prefix('(')?.split_once(')')?.0;
    let sizes = sizes.trim().split_terminator(',').map(|size| size.trim().parse().ok());
    Some((description, fortran_order, sizes.collect::<Option<_>>()?))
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
