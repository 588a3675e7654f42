//! What a `.tflite` file holds. Each index in it has been checked.

use std::ops::Range;

use bytes::Bytes;

use super::flat::{Reader, Table, damaged};
use super::names;
use crate::Result;
use crate::error::ensure;
use crate::limits::MAX_NODES;

pub const IDENTIFIER: &[u8] = b"TFL3";

pub struct File {
    pub bytes: Bytes,
    /// There is at least one.
    pub subgraphs: Vec<Subgraph>,
    pub signatures: Vec<Signature>,
    /// The name of each kind of operator, and whether it is a custom one.
    pub kinds: Vec<(String, bool)>,
}

/// Its operators stand in the order that they run.
pub struct Subgraph {
    pub tensors: Vec<TensorInfo>,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    pub operators: Vec<Operator>,
}

pub struct TensorInfo {
    pub name: String,
    /// Its number in `TensorType`.
    pub dtype: i8,
    pub shape: Vec<i32>,
    /// The shape with -1 for each size that may change, if there are any.
    pub open_shape: Vec<i32>,
    /// Where the contents of a constant lie.
    pub data: Range<usize>,
    pub is_variable: bool,
    pub is_external: bool,
    pub quantisation: Quantisation,
    /// The position of its `SparsityParameters`.
    pub sparsity: Option<usize>,
}

#[derive(Default)]
pub struct Quantisation {
    /// None, one, or one for each position along `axis`.
    pub scales: Vec<f32>,
    pub zeros: Vec<i64>,
    pub axis: i32,
    /// Whether it has some other scheme, such as scales for blocks.
    pub is_other: bool,
}

pub struct Operator {
    pub kind: usize,
    /// An optional one may be left out.
    pub inputs: Vec<Option<usize>>,
    pub outputs: Vec<usize>,
    pub intermediates: Vec<usize>,
    /// The position of its table of options.
    pub options: Option<usize>,
    pub custom_options: Range<usize>,
}

pub struct Signature {
    pub name: String,
    pub subgraph: usize,
    /// Its name for each tensor that is an input, and for each that is an output.
    pub ports: [Vec<(String, usize)>; 2],
}

impl File {
    pub fn read(bytes: Bytes) -> Result<Self> {
        if bytes.get(4..8) != Some(IDENTIFIER) {
            return Err(damaged("it lacks the mark `TFL3`"));
        }
        let reader = Reader::new(&bytes);
        let model = reader.root()?;
        let version = model.number(0, 0u32)?;
        ensure!(version == 3, "the file has version {version} of the schema, and only 3 is known");
        let kinds = model.each(1, kind)?;
        let buffers = model.each(4, |buffer| match buffer.number(1, 0u64)? {
            // A file of over 2 GiB has its weights after the tables.
            offset @ 2.. => reader.range(offset as usize, buffer.number(2, 0u64)? as usize),
            _ => buffer.span(0, 1),
        })?;
        let subgraphs = model.each(2, |table| Subgraph::read(table, &buffers, kinds.len()))?;
        index(0, subgraphs.len(), "subgraph")?;
        let operators: usize = subgraphs.iter().map(|it| it.operators.len()).sum();
        ensure!(operators <= MAX_NODES, "the file is over the limit of {MAX_NODES} nodes");
        let signatures = model.each(7, |table| Signature::read(table, &subgraphs))?;
        Ok(Self { subgraphs, signatures, kinds, bytes })
    }
}

fn kind(table: Table<'_>) -> Result<(String, bool)> {
    // Old files have only the first field, which ran out of numbers.
    match names::builtin(table.number(3, 0i32)?.max(table.number(0, 0i8)?.into())) {
        name if name == "CUSTOM" => Ok((table.text(1)?, true)),
        name => Ok((name, false)),
    }
}

pub fn index(index: i64, count: usize, what: &str) -> Result<usize> {
    let missing = || damaged(&format!("it refers to {what} {index}, but has {count} of them"));
    usize::try_from(index).ok().filter(|&index| index < count).ok_or_else(missing)
}

fn tensors(table: Table<'_>, field: u16, count: usize) -> Result<Vec<usize>> {
    table.numbers(field)?.into_iter().map(|at: i32| index(at.into(), count, "tensor")).collect()
}

impl Subgraph {
    fn read(table: Table<'_>, buffers: &[Range<usize>], kinds: usize) -> Result<Self> {
        let all = table.each(0, |tensor| TensorInfo::read(tensor, buffers))?;
        let operator = |table: Table<'_>| {
            let input = |at: i32| (at != -1).then(|| index(at.into(), all.len(), "tensor"));
            // Each of the two unions is a tag and then a table.
            let union = if table.number(3, 0u8)? == 0 { 11 } else { 3 };
            let options = table.table(union + 1)?.map(Table::position);
            let has_options = table.number(union, 0u8)? != 0;
            Ok(Operator {
                kind: index(table.number(0, 0u32)?.into(), kinds, "kind of operator")?,
                inputs: table
                    .numbers(1)?
                    .into_iter()
                    .map(|at| input(at).transpose())
                    .collect::<Result<_>>()?,
                outputs: tensors(table, 2, all.len())?,
                intermediates: tensors(table, 8, all.len())?,
                options: options.filter(|_| has_options),
                custom_options: table.span(5, 1)?,
            })
        };
        let (inputs, outputs) = (tensors(table, 1, all.len())?, tensors(table, 2, all.len())?);
        Ok(Self { inputs, outputs, operators: table.each(3, operator)?, tensors: all })
    }
}

impl TensorInfo {
    fn read(table: Table<'_>, buffers: &[Range<usize>]) -> Result<Self> {
        let quantisation = |table: Table<'_>| {
            Ok::<_, crate::Error>(Quantisation {
                scales: table.numbers(2)?,
                zeros: table.numbers(3)?,
                is_other: table.number(4, 0u8)? != 0,
                axis: table.number(6, 0)?,
            })
        };
        Ok(Self {
            shape: table.numbers(0)?,
            dtype: table.number(1, 0)?,
            data: match table.number(2, 0u32)? {
                0 => 0..0,
                buffer => buffers[index(buffer.into(), buffers.len(), "buffer")?].clone(),
            },
            name: table.text(3)?,
            quantisation: table.table(4)?.map(quantisation).transpose()?.unwrap_or_default(),
            is_variable: table.number(5, 0u8)? != 0,
            sparsity: table.table(6)?.map(Table::position),
            open_shape: table.numbers(7)?,
            is_external: table.number(10, 0u32)? != 0,
        })
    }
}

impl Signature {
    fn read(table: Table<'_>, subgraphs: &[Subgraph]) -> Result<Self> {
        let subgraph = index(table.number(4, 0u32)?.into(), subgraphs.len(), "subgraph")?;
        let port = |port: Table<'_>| {
            let count = subgraphs[subgraph].tensors.len();
            Ok((port.text(0)?, index(port.number(1, 0u32)?.into(), count, "tensor")?))
        };
        Ok(Self {
            name: table.text(2)?,
            subgraph,
            ports: [table.each(0, port)?, table.each(1, port)?],
        })
    }
}
