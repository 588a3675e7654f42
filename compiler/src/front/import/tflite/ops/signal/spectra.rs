//! The integer arithmetic before and after a Fourier transform.

use super::{Call, MOST};
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::formula::{Term, formula};
use crate::import::tflite::fixed::in_integers;
use crate::ir::DType::{I16, I32, U32, U64};
use crate::ir::{BinaryOp, Combine, Op, ReduceOp, Tensor, Value};

impl Term<'_> {
    /// The nearest `i16`.
    pub(super) fn saturated(self) -> Self {
        self.clamp(i16::MIN.into(), i16::MAX.into()).cast(I16)
    }

    /// The place of the first one in a `u32`, or 0, and the `bits` bits that follow it, as `i32`.
    fn split(self, bits: i32) -> [Self; 2] {
        let top = (31.0 - self.shr(1).cast(I32).leading_zeros() + 1.0).when(self.gt(1.0), 0.0);
        let rest = self.binary(BinaryOp::Shl, (31.0 - top).cast(U32)).shl(1).shr(32 - bits);
        [top, rest.cast(I32)]
    }

    /// This table at these places, as `i32`.
    fn at(self, places: Self) -> Self {
        self.with(places, |graph, table, at| graph.push(Op::Gather { axis: 0 }, &[table, at]))
            .cast(I32)
    }
}

pub fn window(call: &mut Call<'_>) -> Result<Value> {
    let (operands, shift) = (call.operands()?, call.named("shift", 0..=31)? as i32);
    in_integers(call.graph, operands, I16, |[x, weights]| (x * weights).shr(shift).saturated())
}

/// Gives the samples shifted up as far as they fit, and by how many bits.
pub fn auto_scale(call: &mut Call<'_>) -> Result<Vec<Value>> {
    let x = call.samples(0, &[I16])?.0;
    let sizes = in_integers(call.graph, [x], I32, |[x]| x.abs())?;
    let most = call.graph.reduce(ReduceOp::Max, sizes, &[-1], false)?;
    let bits = formula(call.graph, [most], |[it]| {
        (it.leading_zeros() - 17.0).max(0.0).when(it.gt(0.0), 0.0)
    })?;
    Ok(vec![
        in_integers(call.graph, [x, bits], I16, |[x, bits]| x.binary(BinaryOp::Shl, bits))?,
        bits,
    ])
}

pub fn energy(call: &mut Call<'_>) -> Result<Value> {
    let (x, length) = call.samples(0, &[I16])?;
    let end = call.named("end_index", 0..=length / 2)?;
    let (start, graph) = (call.named("start_index", 0..=end)?, &mut *call.graph);
    let [real, imaginary] = [0, 1].map(|part| graph.slice(x, -1, 2 * start + part, end - start, 2));
    let (y, zero) = (
        in_integers(graph, [real?, imaginary?], U32, |[a, b]| a * a + b * b)?,
        graph.scalar(U32, 0),
    );
    graph.pad_constant(y, -1, start, length / 2 - end, zero)
}

/// Each channel is the difference between two running sums of all the channels' terms.
pub fn filter_bank(call: &mut Call<'_>) -> Result<Value> {
    let ((x, length), channels) = (call.samples(0, &[U32])?, call.named("num_channels", 1..=MOST)?);
    let [rising, falling, bins, starts, widths] = [1, 2, 3, 4, 5].map(|at| call.integers(at));
    let (sides, bins, starts, widths) = ([falling?, rising?], bins?, starts?, widths?);
    let (mut terms, mut ends) = (vec![(0, 0)], vec![0]);
    for channel in 0..channels {
        for (band, weights) in (channel..).zip(&sides) {
            let [Some(&bin @ 0..=0x7fff), Some(&start @ 0..=0x7fff), Some(&width @ 0..=0x7fff)] =
                [&bins, &starts, &widths].map(|list| list.get(band))
            else {
                bail!("it has no band {band}");
            };
            let weights = weights.get(start as usize..(start + width) as usize);
            let Some(weights) = weights.filter(|_| (bin + width) as usize <= length) else {
                bail!("its band {band} lies outside its input or its weights");
            };
            terms.extend((bin..).zip(weights.iter().copied()).filter(|term| term.1 != 0));
            ensure!(terms.len() <= MOST << 4, "its bands are too wide");
        }
        ends.push(terms.len() as i64 - 1);
    }
    let (graph, (bins, weights)): (_, (Vec<_>, Vec<_>)) =
        (&mut *call.graph, terms.into_iter().unzip());
    let [bins, weights, ends] = [(I32, bins), (I16, weights), (I32, ends)]
        .map(|(dtype, list)| graph.constant(Tensor::from_scalars(dtype, &[list.len()], list)));
    let x = graph.flatten(x, 0)?;
    let x = graph.push(Op::Gather { axis: 0 }, &[x, bins])?;
    let terms = formula(graph, [x, weights], |[x, weights]| x.cast(U64) * weights.cast(U64))?;
    let sums = graph.push(Op::Scan(Combine::Add), &[terms])?;
    let sums = graph.push(Op::Gather { axis: 0 }, &[sums, ends])?;
    let [before, after] = [0, 1].map(|first| graph.narrow(sums, 0, first..first + channels));
    graph.sub(after?, before?)
}

pub fn square_root(call: &mut Call<'_>) -> Result<Value> {
    let operands = [call.samples(0, &[U64])?.0, call.input(1)?];
    formula(call.graph, operands, |[x, shift]| {
        let root = (0..32).rev().fold(x.number(0.0), |root, bit| {
            let more = root + 2f64.powi(bit);
            more.when((more * more).le(x), root)
        });
        let is_last = root.eq(f64::from(u16::MAX)) | root.eq(f64::from(u32::MAX));
        let rounded = root + (root.lt(x - root * root) & !is_last).cast(U64);
        rounded.cast(U32).binary(BinaryOp::Shr, shift.cast(U32))
    })
}

/// Gives the channels less their noise, and the estimate of that.
pub fn subtraction(call: &mut Call<'_>) -> Result<Vec<Value>> {
    let (x, channels) = call.samples(0, &[U32])?;
    let mut factors = |name: &str| {
        let pair =
            [call.named(name, 0..=MOST)?, call.named(&format!("alternate_{name}"), 0..=MOST)?];
        let each = (0..channels).map(|at| pair[at % 2] as i64);
        Ok::<_, crate::Error>(call.graph.constant(Tensor::from_scalars(U32, &[channels], each)))
    };
    let (new, old) = (factors("smoothing")?, factors("one_minus_smoothing")?);
    let [lift, bits] =
        ["smoothing_bits", "spectral_subtraction_bits"].map(|it| call.named(it, 0..=31));
    let (lift, bits, least) =
        (lift? as i32, bits? as i32, call.named("min_signal_remaining", 0..=MOST)?);
    let (clamps, past) =
        (call.named("clamping", 0..=1)? == 1, call.state("noise", U32, &[channels])?);
    let noise = formula(call.graph, [x, past, new, old], |[x, past, new, old]| {
        let sum = x.shl(lift).cast(U64) * new.cast(U64) + past.cast(U64) * old.cast(U64);
        let noise = sum.shr(bits).cast(U32);
        if clamps { noise.min(x.shl(lift)) } else { noise }
    })?;
    call.graph.set_state(past, noise)?;
    let y = formula(call.graph, [x, noise], |[x, noise]| {
        let floor = (x.cast(U64) * least as f64).shr(bits).cast(U32);
        (x.shl(lift) - noise.min(x.shl(lift))).shr(lift).max(floor)
    })?;
    Ok(vec![y, noise])
}

pub fn gain_control(call: &mut Call<'_>) -> Result<Value> {
    let [x, noise] = [0, 1].map(|at| call.samples(at, &[U32]));
    let ((table, length), shift) = (call.samples(2, &[I16])?, call.named("snr_shift", 0..=63)?);
    ensure!(length >= 125 && call.graph.rank(table) == 1, "its table of gains is too short");
    formula(call.graph, [x?.0, noise?.0, table], |[x, noise, table]| {
        // The table has a parabola for each power of two.
        let ([top, part], is_large) = (noise.split(10), noise.gt(2.0));
        let (first, part) =
            ((top * 4.0 - 2.0).when(is_large, noise.cast(I32)), part.when(is_large, 0.0));
        let [a, b, c] = [0.0, 1.0, 2.0].map(|at| table.at(first + at));
        let gain = a + (((c * part).shr(5) + b.shl(5)) * part + 16384.0).shr(15);
        let ratio = (x.cast(U64) * gain.cast(I16).cast(U32).cast(U64)).shr(shift as i32).cast(U32);
        (ratio * ratio).shr(20).when(ratio.lt(8192.0), ratio.shr(6) - 64.0)
    })
}

pub fn log(call: &mut Call<'_>) -> Result<Value> {
    const LOG_OF_TWO: f64 = 45_426.0;
    let (x, lift) = (call.samples(0, &[U32])?.0, call.named("input_correction_bits", 0..=31)?);
    let scale = call.named("output_scale", 0..=i32::MAX as usize)? as f64;
    let bulges = (0..=128)
        .map(|at| f64::from(at) / 128.0)
        .map(|x| (65536.0 * ((1.0 + x).log2() - x)).round());
    let table = call.graph.constant(Tensor::from_scalars(I16, &[129], bulges));
    formula(call.graph, [x, table], |[x, table]| {
        let [top, part] = x.shl(lift as i32).split(16);
        let [low, high] = [0.0, 1.0].map(|at| table.at(part.shr(9) + at));
        let binary = top.shl(16) + part + low + ((high - low) * (part & 511.0)).shr(16);
        let natural = (binary.cast(U64) * LOG_OF_TWO + 32768.0).shr(16).cast(U32);
        (natural * scale + 32768.0).shr(16).min(f64::from(i16::MAX)).cast(I16)
    })
}
