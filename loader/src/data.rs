//! The tensors that go into a run and come out of it, whose types are checked as it runs.

use half::{bf16, f16};

use crate::error::{Result, ensure, error};
use crate::{DType, Port};

/// A type that a port can hold: a primitive number, `half`'s `f16` or `bf16`, or `bool`.
pub trait Element: sealed::Sealed + Copy {
    /// Its name in a plan.
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($type:ty = $dtype:ident),*) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements!(bool = Bool, u8 = U8, i8 = I8, u16 = U16, i16 = I16, u32 = U32, i32 = I32, u64 = U64);
elements!(i64 = I64, f16 = F16, bf16 = BF16, f32 = F32, f64 = F64);

/// The elements of one input, in row-major order. Make one from a slice with `into`.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    dtype: Option<DType>,
    bytes: &'a [u8],
}

impl<'a, T: Element> From<&'a [T]> for Input<'a> {
    fn from(elements: &'a [T]) -> Self {
        let (start, length) = (elements.as_ptr().cast(), size_of_val(elements));
        // SAFETY: no element type has padding.
        Self { dtype: Some(T::DTYPE), bytes: unsafe { std::slice::from_raw_parts(start, length) } }
    }
}

impl<'a> Input<'a> {
    /// Elements of whatever type the port has.
    pub fn from_bytes(bytes: &'a [u8]) -> Self {
        Self { dtype: None, bytes }
    }

    pub(crate) fn bytes_for(self, port: &Port) -> Result<&'a [u8]> {
        let Port { name, dtype, shape, .. } = port;
        let (given, needed, found) = (self.dtype.unwrap_or(*dtype), port.bytes(), self.bytes.len());
        ensure!(given == *dtype, Argument, "input {name:?} is {dtype}, not {given}");
        ensure!(
            found == needed,
            Argument,
            "input {name:?} is {dtype}{shape:?}, which takes {needed} bytes, not {found}"
        );
        ensure!(
            holds(*dtype, self.bytes),
            Argument,
            "input {name:?} has a bool that is not 0 or 1"
        );
        Ok(self.bytes)
    }
}

fn holds(dtype: DType, bytes: &[u8]) -> bool {
    dtype != DType::Bool || bytes.iter().all(|&byte| byte <= 1)
}

/// What a run gave, which lasts until the next.
#[derive(Clone, Copy, Debug)]
pub struct Outputs<'a> {
    pub(crate) ports: &'a [Port],
    pub(crate) block: &'a [u8],
}

impl<'a> Outputs<'a> {
    /// The elements of an output. A loop's stacked output is trimmed to its true length.
    pub fn get<T: Element>(&self, index: usize) -> Result<&'a [T]> {
        let (bytes, Port { name, dtype, .. }) = (self.bytes(index)?, &self.ports[index]);
        ensure!(T::DTYPE == *dtype, Argument, "output {name:?} is {dtype}, not {}", T::DTYPE);
        ensure!(holds(*dtype, bytes), Failed, "output {name:?} has a bool that is not 0 or 1");
        let count = bytes.len() / size_of::<T>();
        // SAFETY: ports were verified to be aligned, and the bytes are values of the type.
        Ok(unsafe { std::slice::from_raw_parts(bytes.as_ptr().cast(), count) })
    }

    /// The same as bytes, whatever the type.
    pub fn bytes(&self, index: usize) -> Result<&'a [u8]> {
        let missing = || error!(Argument, "the model has no output {index}");
        let port = self.ports.get(index).ok_or_else(missing)?;
        let bytes = &self.block[port.place.clone()];
        let length = self.ports.iter().find(|other| other.length_of == Some(index));
        let Some(length) = length.and_then(|port| self.block[port.place.clone()].first_chunk())
        else {
            return Ok(bytes);
        };
        let rows = i64::from_le_bytes(*length).clamp(0, port.shape[0] as i64) as usize;
        Ok(&bytes[..bytes.len() / port.shape[0].max(1) * rows])
    }
}
