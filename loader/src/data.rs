//! The tensors that go into a run and come out of it, whose types are checked as it runs.

use half::{bf16, f16};
use hardwire_kernels::DType;
use hardwire_program::Port;
use hardwire_runtime::{Engine, Layout};

use crate::error::{Error, Result, ensure, error};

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
        Self { dtype: Some(T::DTYPE), bytes: unsafe { core::slice::from_raw_parts(start, length) } }
    }
}

impl<'a> Input<'a> {
    /// Elements of whatever type the port has.
    pub fn from_bytes(bytes: &'a [u8]) -> Self {
        Self { dtype: None, bytes }
    }

    fn bytes_for(self, layout: &Layout<'_>, port: &Port) -> Result<&'a [u8]> {
        let (name, dtype, needed) = (layout.name(port), port.dtype.get(), layout.bytes(port));
        let (given, found) = (self.dtype.unwrap_or(dtype), self.bytes.len());
        ensure!(given == dtype, Argument, "input `{name}` is {dtype}, not {given}");
        ensure!(found == needed, Argument, "input `{name}` takes {needed} bytes, not {found}");
        ensure!(holds(dtype, self.bytes), Argument, "input `{name}` has a bool that is not 0 or 1");
        Ok(self.bytes)
    }
}

pub(crate) fn holds(dtype: DType, bytes: &[u8]) -> bool {
    dtype != DType::Bool || bytes.iter().all(|&byte| byte <= 1)
}

/// Runs once on a slice for each input.
pub(crate) fn run<'a, E: Engine<Error: Into<Error>>>(
    engine: &mut E,
    layout: &Layout<'_>,
    inputs: impl ExactSizeIterator<Item = Input<'a>>,
) -> Result<()> {
    let (needed, given) = (layout.inputs().len(), inputs.len());
    ensure!(needed == given, Argument, "the model takes {needed} inputs, not {given}");
    for (index, (port, input)) in layout.inputs().iter().zip(inputs).enumerate() {
        engine.write(layout, index, input.bytes_for(layout, port)?).map_err(Into::into)?;
    }
    engine.run(layout, None).map_err(Into::into)
}

/// Runs the test that `--self-test` stored.
pub(crate) fn self_test(engine: &mut impl Engine) -> Result<()> {
    let has_one = !engine.program().contents().self_test.is_empty();
    ensure!(has_one, Argument, "the plan has no self-test; build it with `--self-test`");
    engine.self_test().map_err(|error| error!(SelfTest, "{error}"))
}

/// What a run gave, which lasts until the next.
#[derive(Clone, Copy, Debug)]
pub struct Outputs<'a> {
    pub(crate) layout: Layout<'a>,
    pub(crate) block: &'a [u8],
}

impl<'a> Outputs<'a> {
    /// The elements of an output. A loop's stacked output is trimmed to its true length.
    pub fn get<T: Element>(&self, index: usize) -> Result<&'a [T]> {
        let (bytes, port) = (self.bytes(index)?, self.port(index)?);
        let (name, dtype) = (self.layout.name(port), port.dtype.get());
        ensure!(T::DTYPE == dtype, Argument, "output `{name}` is {dtype}, not {}", T::DTYPE);
        ensure!(holds(dtype, bytes), Failed, "output `{name}` has a bool that is not 0 or 1");
        let count = bytes.len() / size_of::<T>();
        // SAFETY: the verifier found each port aligned, and the bytes are values of the type.
        Ok(unsafe { core::slice::from_raw_parts(bytes.as_ptr().cast(), count) })
    }

    /// The same as bytes, whatever the type.
    pub fn bytes(&self, index: usize) -> Result<&'a [u8]> {
        self.port(index).map(|_| self.true_bytes(index))
    }

    /// The size of each dimension of what [`Self::get`] gives, outermost first.
    pub fn shape(&self, index: usize) -> Result<impl Iterator<Item = usize> + use<'a>> {
        self.port(index).map(|_| self.true_shape(index))
    }

    pub(crate) fn true_bytes(&self, index: usize) -> &'a [u8] {
        let size = self.layout.outputs()[index].dtype.get().size();
        &self.layout.read(self.block, index)[..size * self.true_shape(index).product::<usize>()]
    }

    fn true_shape(&self, index: usize) -> impl Iterator<Item = usize> + use<'a> {
        let shape = self.layout.shape(&self.layout.outputs()[index]);
        let mut ports = self.layout.outputs().iter().enumerate();
        let counted =
            ports.find(|(_, it)| it.length_of.get() == Some(index)).and_then(|(at, it)| {
                let length = i64::from_le_bytes(*self.layout.read(self.block, at).first_chunk()?);
                Some((it.length_axis, usize::try_from(length).unwrap_or(0)))
            });
        let most = move |axis| counted.filter(|it| it.0 == axis).map_or(usize::MAX, |it| it.1);
        shape.enumerate().map(move |(axis, size)| size.min(most(axis)))
    }

    fn port(&self, index: usize) -> Result<&'a Port> {
        let missing = || error!(Argument, "the model has no output {index}");
        self.layout.outputs().get(index).ok_or_else(missing)
    }
}
