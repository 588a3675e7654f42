//! The types of a file's tensors, and the contents of its constants.

use super::flat::{Reader, Table, damaged};
use super::scales::Scaling;
use super::schema::{File, TensorInfo};
use crate::Result;
use crate::error::{bail, ensure, refusal};
use crate::ir::{DType, Scalar, Tensor, TensorType};

/// The number of a variable's handle in `TensorType`.
pub const RESOURCE: i8 = 13;

/// The element type with this number, and the bits that each takes in a file. Codes of fewer than 8
/// bits are read as bytes.
pub fn element(code: i8) -> Result<(DType, usize)> {
    let dtype = match code {
        0 => DType::F32,
        1 => DType::F16,
        2 => DType::I32,
        3 => DType::U8,
        4 => DType::I64,
        6 => DType::Bool,
        7 => DType::I16,
        9 => DType::I8,
        10 => DType::F64,
        12 => DType::U64,
        15 => DType::U32,
        16 => DType::U16,
        17 => return Ok((DType::I8, 4)),
        18 => DType::BF16,
        19 => return Ok((DType::I8, 2)),
        5 => bail!("strings are not supported"),
        8 | 11 => bail!("complex numbers are not supported"),
        RESOURCE => bail!("the handle of a variable is no tensor"),
        _ => bail!("element type {code} is not supported"),
    };
    Ok((dtype, 8 * dtype.size()))
}

impl TensorInfo {
    pub fn dtype(&self) -> Result<DType> {
        element(self.dtype).map(|(dtype, _)| dtype)
    }

    /// Its type, with the sizes that the file has for those that may change.
    pub fn ty(&self) -> Result<TensorType> {
        let shape: Option<Vec<usize>> = self.shape.iter().map(|&it| it.try_into().ok()).collect();
        let shape = shape.ok_or_else(|| damaged(&format!("a shape is {:?}", self.shape)))?;
        let ty = TensorType::new(self.dtype()?, shape);
        ty.check().map(|()| ty)
    }

    /// Whether its integers stand for real numbers.
    pub fn is_quantised(&self) -> bool {
        let is_codes = matches!(self.dtype(), Ok(DType::U8 | DType::I8 | DType::I16));
        is_codes && (!self.quantisation.scales.is_empty() || self.quantisation.is_other)
    }

    /// Its scales, which are one or one for each position along an axis.
    pub fn scales(&self) -> Result<&[f32]> {
        let scales = &self.quantisation.scales;
        ensure!(
            !self.quantisation.is_other,
            "scales for blocks or for several axes are not supported"
        );
        ensure!(!scales.is_empty(), "a tensor of {} has no scale", self.dtype()?);
        let faulty = scales.iter().find(|scale| !(scale.is_finite() && **scale >= 0.0));
        faulty.map_or(Ok(scales), |scale| Err(damaged(&format!("a scale is {scale}"))))
    }

    /// Its first code of 0.
    pub fn zero(&self) -> Result<i32> {
        let (zero, dtype) = (self.quantisation.zeros.first().copied().unwrap_or(0), self.dtype()?);
        match i32::try_from(zero) {
            Ok(fits) if Scalar::from(zero).cast(dtype).to_i64() == zero => Ok(fits),
            _ => Err(damaged(&format!("a tensor of {dtype} has the zero point {zero}"))),
        }
    }

    /// The one scale of an activation.
    pub fn scaling(&self) -> Result<Scaling> {
        let (dtype, scales) = (self.dtype()?, self.scales()?);
        ensure!(scales.len() == 1, "only weights can have a scale for each channel");
        ensure!(scales[0] > 0.0, "the scale of a tensor is 0");
        let is_codes = matches!(dtype, DType::U8 | DType::I8 | DType::I16 | DType::I32);
        ensure!(is_codes, "a tensor of {dtype} cannot be quantised");
        Ok(Scaling { dtype, scale: scales[0], zero: self.zero()? })
    }
}

impl File {
    /// The contents of a tensor, if the file has them. Those of whole bytes are not copied.
    pub fn constant(&self, info: &TensorInfo) -> Result<Option<Tensor>> {
        if info.is_external {
            let help = "convert the model again, with its weights inside";
            return Err(refusal("its weights are in another file", help));
        }
        let (ty, bits) = (info.ty()?, element(info.dtype)?.1);
        if info.data.is_empty() && info.sparsity.is_none() {
            return Ok((ty.elements() == 0).then(|| Tensor::splat(ty.dtype, &ty.shape, 0)));
        }
        let mut bytes = self.bytes.slice(info.data.clone());
        if bits < 8 {
            let codes = |byte: &u8| {
                let byte = *byte;
                (0..8 / bits)
                    .map(move |at| (((byte << (8 - bits * (at + 1))) as i8) >> (8 - bits)) as u8)
            };
            bytes = bytes.iter().flat_map(codes).collect();
        }
        if let Some(at) = info.sparsity {
            bytes = densify(Reader::new(&self.bytes).table(at), &ty, &bytes)?.into();
        }
        if bytes.len() < ty.bytes() {
            return Err(damaged(&format!("a constant of {ty} has only {} bytes", info.data.len())));
        }
        bytes.truncate(ty.bytes());
        Tensor::from_bytes(ty, bytes).map(Some)
    }
}

/// One level of a sparse tensor's tree.
struct Level {
    /// The elements that one step along it moves by.
    stride: usize,
    size: usize,
    /// Unless it is dense: where each parent's children start, and each child's position.
    lists: Option<[Vec<usize>; 2]>,
}

/// The dense bytes of a tensor that is stored as `SparsityParameters` says.
fn densify(table: Table<'_>, ty: &TensorType, stored: &[u8]) -> Result<Vec<u8>> {
    /// Pruned weights are not sparser, and a few bytes must not ask for gigabytes.
    const SPARSEST: usize = 1000;
    let faulty = || damaged(&format!("the indices of a sparse {ty} do not fit it"));
    let (order, blocked) = (table.numbers::<i32>(0)?, table.numbers::<i32>(1)?);
    let mut levels = table.each(2, level)?;
    let (rank, size) = (ty.rank(), ty.dtype.size());
    let fits = order.len() == levels.len()
        && levels.len() == rank + blocked.len()
        && blocked.len() <= rank;
    if !fits || ty.bytes() > (SPARSEST * stored.len()).max(1 << 24) {
        return Err(faulty());
    }
    // An axis with blocks has two levels, of which the second is the position within a block.
    let axis_of = |level: i32| match usize::try_from(level).ok()?.checked_sub(rank) {
        None => Some((level as usize, false)),
        Some(block) => {
            Some((usize::try_from(*blocked.get(block)?).ok().filter(|&it| it < rank)?, true))
        }
    };
    let axes: Vec<_> =
        order.iter().map(|&it| axis_of(it)).collect::<Option<_>>().ok_or_else(faulty)?;
    for (at, &(axis, is_inner)) in axes.iter().enumerate() {
        let inner = axes.iter().position(|&other| other == (axis, true)).filter(|_| !is_inner);
        let below: usize = ty.shape[axis + 1..].iter().product();
        levels[at].stride = below.saturating_mul(inner.map_or(1, |inner| levels[inner].size));
    }
    let mut places = vec![0usize];
    for Level { stride, size, lists } in &levels {
        let mut children = Vec::new();
        for (parent, place) in places.into_iter().enumerate() {
            let positions = match lists {
                None => (0..ty.elements().min(*size)).collect(),
                Some([starts, positions]) => {
                    let own =
                        starts.get(parent + 1).and_then(|&end| positions.get(starts[parent]..end));
                    own.ok_or_else(faulty)?.to_vec()
                }
            };
            children.extend(
                positions.iter().map(|at| at.saturating_mul(*stride).saturating_add(place)),
            );
            if children.len() > ty.elements() {
                return Err(faulty());
            }
        }
        places = children;
    }
    if places.len() * size > stored.len() || places.iter().any(|&place| place >= ty.elements()) {
        return Err(faulty());
    }
    let mut dense = vec![0; ty.bytes()];
    for (place, element) in places.into_iter().zip(stored.chunks(size)) {
        dense[place * size..][..size].copy_from_slice(element);
    }
    Ok(dense)
}

fn level(table: Table<'_>) -> Result<Level> {
    let list = |field: u16| -> Result<Vec<usize>> {
        Ok(match (table.number(field, 0u8)?, table.table(field + 1)?) {
            (1, Some(list)) => list.numbers::<u32>(0)?.into_iter().map(|it| it as usize).collect(),
            (2, Some(list)) => list.numbers::<u16>(0)?.into_iter().map(usize::from).collect(),
            (3, Some(list)) => list.numbers::<u8>(0)?.into_iter().map(usize::from).collect(),
            _ => Vec::new(),
        })
    };
    let lists = if table.number(0, 0u8)? == 0 { None } else { Some([list(2)?, list(4)?]) };
    Ok(Level { stride: 0, size: table.number(1, 0u32)? as usize, lists })
}
