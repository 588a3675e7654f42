//! The custom operators of TensorFlow Lite Micro, which turn a stream of audio into features.

mod fourier;
mod spectra;
mod streams;

use std::ops::RangeInclusive;

use super::{Call, Multiple, Single};
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::tflite::flex;
use crate::ir::{DType, Value};

pub const OPERATORS: &[(&str, Single)] = &[
    ("CIRCULAR_BUFFER", streams::circular_buffer),
    ("SignalDelay", streams::delay),
    ("SignalEnergy", spectra::energy),
    ("SignalFilterBank", spectra::filter_bank),
    ("SignalFilterBankLog", spectra::log),
    ("SignalFilterBankSquareRoot", spectra::square_root),
    ("SignalIrfft", |call| fourier::transform(call, true)),
    ("SignalOverlapAdd", streams::overlap_add),
    ("SignalPCAN", spectra::gain_control),
    ("SignalRfft", |call| fourier::transform(call, false)),
    ("SignalWindow", spectra::window),
];

pub const PAIRS: &[(&str, Multiple)] = &[
    ("SignalFftAutoScale", spectra::auto_scale),
    ("SignalFilterBankSpectralSubtraction", spectra::subtraction),
    ("SignalFramer", streams::framer),
    ("SignalStacker", streams::stacker),
];

/// The most that a size among their options can be.
const MOST: usize = 1 << 16;

impl Call<'_> {
    /// An option of a custom operator.
    fn named(&self, name: &str, range: RangeInclusive<usize>) -> Result<usize> {
        match flex::numbers(self.custom_options)?.get(name) {
            Some(&value) if value >= 0.0 && range.contains(&(value as usize)) => Ok(value as usize),
            Some(value) => bail!("its option `{name}` is {value}"),
            None => bail!("its option `{name}` is missing"),
        }
    }

    /// An input of this type, with the length of its last axis.
    fn samples(&self, at: usize, dtypes: &[DType]) -> Result<(Value, usize)> {
        let ty = self.graph.ty(self.input(at)?);
        let suits = dtypes.contains(&ty.dtype) && ty.elements() > 0 && !ty.shape.is_empty();
        ensure!(suits, "its input {at} cannot be {ty}");
        Ok((self.input(at)?, ty.shape[ty.shape.len() - 1]))
    }
}
