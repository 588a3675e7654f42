//! The one loop that touches every weight.
//!
//! Cargo builds macros without optimisation, where each slice index or iterator step is a call.
//! The hot rows therefore use `while` and plain addresses, which is about sixty times as fast.

use bytes::Bytes;
use half::{bf16, f16};

use super::{DType, Layout, Scalar};

/// Bytes, and the elements of them that are in use.
#[derive(Clone)]
pub(super) struct Strided {
    pub bytes: Bytes,
    pub layout: Layout,
}

impl Strided {
    pub fn with(&self, layout: Layout) -> Self {
        Self { bytes: self.bytes.clone(), layout }
    }
}

/// The element at `position`.
pub(super) fn read(dtype: DType, bytes: &[u8], position: usize) -> Scalar {
    let mut bits = [0; 8];
    bits[..dtype.size()].copy_from_slice(&bytes[position * dtype.size()..][..dtype.size()]);
    Scalar::from_bits(dtype, u64::from_le_bytes(bits))
}

/// Writes `source * scale`, cast to `to`, into `destination`.
pub(super) fn copy(
    from: DType,
    source: &Strided,
    scale: Option<&Strided>,
    to: DType,
    destination: &mut [u8],
    layout: &Layout,
) {
    assert_eq!(source.layout.shape, layout.shape, "a copy cannot change the shape");
    if layout.elements() == 0 {
        return;
    }
    let one = ones(&layout.shape);
    let factors = scale.unwrap_or(&one);
    let [a, b, c] = Layout::coalesce([&source.layout, &factors.layout, layout]);
    let length = c.shape.last().copied().unwrap_or(1);
    let sources = rows(&a, from, source.bytes.as_ptr() as usize, source.bytes.len());
    let factors = rows(&b, DType::F32, factors.bytes.as_ptr() as usize, factors.bytes.len());
    let targets = rows(&c, to, destination.as_mut_ptr() as usize, destination.len());
    let moves_bits = from == to && scale.is_none();
    for ((source, factor), target) in sources.zip(factors).zip(targets) {
        // SAFETY: `rows` checked that every element lies in its slice, and `destination` is
        // borrowed mutably, so it overlaps neither of the others.
        unsafe {
            match (from, to) {
                _ if moves_bits => move_row(source, target, length, to.size()),
                (DType::F32, DType::F32 | DType::F16 | DType::BF16) => {
                    scale_row(source, factor, target, length, to);
                }
                _ => cast_row(from, source, scale.map(|_| factor), to, target, length),
            }
        }
    }
}

/// Whether `holds` for each element of `source * scale`, which are `f32`. It stops at the first no.
pub(super) fn all(
    source: &Strided,
    scale: Option<&Strided>,
    mut holds: impl FnMut(f32) -> bool,
) -> bool {
    if source.layout.elements() == 0 {
        return true;
    }
    let one = ones(&source.layout.shape);
    let factors = scale.unwrap_or(&one);
    let order = source.layout.order_by_stride();
    let [a, b] = [source, factors].map(|it| it.layout.transposed(&order));
    let [a, b] = Layout::coalesce([&a, &b]);
    let sources = rows(&a, DType::F32, source.bytes.as_ptr() as usize, source.bytes.len());
    let factors = rows(&b, DType::F32, factors.bytes.as_ptr() as usize, factors.bytes.len());
    for (mut from, mut factor) in sources.zip(factors) {
        let mut length = a.shape.last().copied().unwrap_or(1);
        while length > 0 {
            // SAFETY: `rows` checked that every element lies in its slice.
            let value = unsafe {
                (*(from.address as *const Unaligned<f32>)).0
                    * (*(factor.address as *const Unaligned<f32>)).0
            };
            if !holds(value) {
                return false;
            }
            from.address += from.step;
            factor.address += factor.step;
            length -= 1;
        }
    }
    true
}

fn ones(shape: &[usize]) -> Strided {
    Strided { bytes: Bytes::from_static(&ONE), layout: Layout::dense(&[]).broadcast(shape) }
}

static ONE: [u8; 4] = 1f32.to_le_bytes();

/// The address of a row's first element, and the bytes from one element to the next.
#[derive(Clone, Copy)]
struct Row {
    address: isize,
    step: isize,
}

#[repr(C, packed)]
struct Unaligned<T>(T);

/// The rows along the last dimension, once they are known to lie within `bytes` of `base`.
fn rows(layout: &Layout, dtype: DType, base: usize, bytes: usize) -> impl Iterator<Item = Row> {
    let (size, span) = (dtype.size(), layout.span());
    assert!(span.start < span.end && span.end <= bytes / size, "a view outruns its storage");
    let mut outer = layout.clone();
    outer.shape.pop();
    let step = outer.strides.pop().unwrap_or(1) * size as isize;
    outer.positions().map(move |start| Row { address: (base + start * size) as isize, step })
}

/// # Safety
/// Both rows hold `length` elements of `size` bytes, and do not overlap.
unsafe fn move_row(mut from: Row, mut to: Row, mut length: usize, mut size: usize) {
    if from.step == size as isize && to.step == size as isize {
        (length, size) = (1, length * size);
    }
    while length > 0 {
        // SAFETY: by the contract both rows have another `size` bytes here, which do not overlap.
        unsafe {
            if size == 4 {
                (*(to.address as *mut Unaligned<u32>)).0 =
                    (*(from.address as *const Unaligned<u32>)).0;
            } else if size == 1 {
                *(to.address as *mut u8) = *(from.address as *const u8);
            } else {
                (to.address as *mut u8).copy_from_nonoverlapping(from.address as *const u8, size);
            }
        }
        from.address += from.step;
        to.address += to.step;
        length -= 1;
    }
}

/// # Safety
/// Each row holds `length` elements: `f32`, but in `to` a float of type `stored`.
unsafe fn scale_row(mut from: Row, mut factor: Row, mut to: Row, mut length: usize, stored: DType) {
    while length > 0 {
        // SAFETY: by the contract each row has another element here, and none need be aligned.
        unsafe {
            let value = (*(from.address as *const Unaligned<f32>)).0
                * (*(factor.address as *const Unaligned<f32>)).0;
            match stored {
                DType::F16 => (*(to.address as *mut Unaligned<f16>)).0 = f16::from_f32_const(value),
                DType::BF16 => {
                    (*(to.address as *mut Unaligned<bf16>)).0 = bf16::from_f32_const(value)
                }
                _ => (*(to.address as *mut Unaligned<f32>)).0 = value,
            }
        }
        from.address += from.step;
        factor.address += factor.step;
        to.address += to.step;
        length -= 1;
    }
}

/// # Safety
/// Each row holds `length` elements of its type, and `target` overlaps neither of the others.
unsafe fn cast_row(
    from: DType,
    source: Row,
    factor: Option<Row>,
    to: DType,
    target: Row,
    length: usize,
) {
    for at in 0..length as isize {
        let element = |row: Row| (row.address + at * row.step) as *mut u8;
        // SAFETY: `at` is less than `length`, so by the contract the row has that element.
        let load = |dtype: DType, row| unsafe {
            read(dtype, std::slice::from_raw_parts(element(row), dtype.size()), 0)
        };
        let mut value = load(from, source);
        if let Some(factor) = factor {
            value = (value.to_f64() as f32 * load(DType::F32, factor).to_f64() as f32).into();
        }
        let bits = value.to_bits(to).to_le_bytes();
        // SAFETY: the target has that element too, and no element is wider than `bits`.
        unsafe { element(target).copy_from_nonoverlapping(bits.as_ptr(), to.size()) };
    }
}
