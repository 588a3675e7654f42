//! Tables of a FlatBuffer. Every offset is checked as it is followed.

use std::cell::Cell;
use std::ops::Range;

use flatbuffers::{InvalidFlatbuffer, Verifier, VerifierOptions, field_index_to_field_offset};

use crate::{Error, Result};

/// A number as a file stores it.
pub trait Number: Copy {
    fn read(bytes: &[u8]) -> Self;
}

macro_rules! numbers {
    ($($type:ty)*) => {$(
        impl Number for $type {
            fn read(bytes: &[u8]) -> Self {
                Self::from_le_bytes(bytes.try_into().expect("it was given its size"))
            }
        }
    )*};
}

numbers!(u8 i8 u16 i32 u32 i64 u64 f32);

/// The bytes of a file, and how much more may be read from them.
pub struct Reader<'a> {
    bytes: &'a [u8],
    options: VerifierOptions,
    /// Tables may share their parts, so a small file could otherwise stand for any amount.
    allowance: Cell<usize>,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let options = VerifierOptions { max_apparent_size: usize::MAX, ..Default::default() };
        Self { bytes, options, allowance: Cell::new(bytes.len().saturating_mul(4) + 4096) }
    }

    pub fn root(&self) -> Result<Table<'_>> {
        self.follow(0).map(|at| self.table(at))
    }

    /// The table at a position that [`Table::position`] gave.
    pub fn table(&self, at: usize) -> Table<'_> {
        Table { reader: self, at }
    }

    fn verifier(&self) -> Verifier<'_, 'a> {
        Verifier::new(&self.options, self.bytes)
    }

    /// These bytes, if the file has them.
    pub fn range(&self, start: usize, size: usize) -> Result<Range<usize>> {
        self.verifier().range_in_buffer(start, size).map_err(|fault| self.describe(&fault))?;
        Ok(start..start + size)
    }

    fn number<T: Number>(&self, at: usize) -> Result<T> {
        Ok(T::read(&self.bytes[self.range(at, size_of::<T>())?]))
    }

    fn follow(&self, at: usize) -> Result<usize> {
        let offset = self.verifier().get_uoffset(at).map_err(|fault| self.describe(&fault))?;
        Ok(at.saturating_add(offset as usize))
    }

    fn spend(&self, bytes: usize) -> Result<()> {
        let left = self.allowance.get().checked_sub(bytes);
        self.allowance.set(left.ok_or_else(|| damaged("its tables repeat far beyond its size"))?);
        Ok(())
    }

    fn describe(&self, fault: &InvalidFlatbuffer) -> Error {
        let size = self.bytes.len();
        damaged(&match fault {
            InvalidFlatbuffer::RangeOutOfBounds { range, .. } => {
                format!("bytes {range:?} lie outside its {size} bytes")
            }
            InvalidFlatbuffer::SignedOffsetOutOfBounds { position, .. } => {
                format!("the offset at byte {position} leads outside its {size} bytes")
            }
            InvalidFlatbuffer::Unaligned { position, .. } => {
                format!("an offset leads to byte {position}, where nothing can start")
            }
            other => other.to_string(),
        })
    }
}

pub fn damaged(detail: &str) -> Error {
    Error::new(format!("the file is cut off or damaged: {detail}"))
        .with_help("download or convert it again")
}

/// A table, whose fields are numbered in the order of its schema. One that is absent has its default.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    reader: &'a Reader<'a>,
    at: usize,
}

impl Table<'_> {
    pub fn position(self) -> usize {
        self.at
    }

    fn field(self, field: u16) -> Result<Option<usize>> {
        let mut verifier = self.reader.verifier();
        let table = verifier.visit_table(self.at);
        let found = table.and_then(|mut table| table.deref(field_index_to_field_offset(field)));
        found.map_err(|fault| self.reader.describe(&fault))
    }

    pub fn number<T: Number>(self, field: u16, default: T) -> Result<T> {
        self.field(field)?.map_or(Ok(default), |at| self.reader.number(at))
    }

    pub fn table(self, field: u16) -> Result<Option<Self>> {
        let found = self.field(field)?.map(|at| self.reader.follow(at)).transpose()?;
        Ok(found.map(|at| Self { at, ..self }))
    }

    /// Where the elements of a vector lie, each of this size.
    pub fn span(self, field: u16, size: usize) -> Result<Range<usize>> {
        let Some(Self { at, reader }) = self.table(field)? else { return Ok(0..0) };
        let count = reader.number::<u32>(at)? as usize;
        reader.range(at + 4, count.saturating_mul(size))
    }

    pub fn numbers<T: Number>(self, field: u16) -> Result<Vec<T>> {
        let span = self.span(field, size_of::<T>())?;
        self.reader.spend(span.len())?;
        Ok(self.reader.bytes[span].chunks_exact(size_of::<T>()).map(T::read).collect())
    }

    pub fn text(self, field: u16) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.numbers(field)?).into_owned())
    }

    /// What `read` makes of each table of a vector.
    pub fn each<T>(self, field: u16, mut read: impl FnMut(Self) -> Result<T>) -> Result<Vec<T>> {
        let span = self.span(field, 4)?;
        self.reader.spend(2 * span.len())?;
        span.step_by(4).map(|at| read(Self { at: self.reader.follow(at)?, ..self })).collect()
    }
}
