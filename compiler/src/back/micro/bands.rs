//! The calls of one step, which may take several layers a band of rows at a time.
//!
//! A tensor between those layers then never exists as a whole. Its *line* is the part of the
//! scratch space that holds the rows still to be read, which move to its start before more are made.

use std::collections::BTreeMap;
use std::ops::Range;

use super::layer::{Argument, Layer};
use super::routines::{BLOCK, Needs};
use crate::schedule::BufferId;

/// A layer, and what its routine needs.
pub(super) struct Member {
    pub layer: Layer,
    pub needs: Needs,
    /// Its routine's place in the code, and those of its constants in the weights.
    pub routine: usize,
    pub constants: Vec<usize>,
}

pub(super) enum Call {
    /// The routine of the member with this index.
    Layer(usize, Vec<Argument>),
    /// Moves whole blocks of the scratch space down.
    Slide { from: usize, to: usize, bytes: usize },
}

pub(super) struct Bands {
    pub calls: Vec<Call>,
    pub scratch: usize,
    /// Each input, and how far ahead of it the output must start to take its place, if it can.
    pub inputs: BTreeMap<BufferId, Option<usize>>,
}

/// A tensor between two members.
#[derive(Default)]
struct Line {
    /// The bytes of the tensor that it holds.
    held: Range<usize>,
    size: usize,
    /// Its place in the scratch space.
    start: usize,
}

enum Piece {
    /// With the first byte that each line then holds.
    Rows(usize, Range<usize>, BTreeMap<BufferId, usize>),
    Slide(BufferId, Range<usize>),
}

impl Bands {
    /// Every member but the last fills a dense buffer that only later ones read.
    pub fn new(members: &[&Member], count: usize) -> Self {
        let layers = Vec::from_iter(members.iter().map(|member| &member.layer));
        let inner = layers[..layers.len() - 1].iter().map(|it| (it.output().0, Line::default()));
        let mut lines = BTreeMap::from_iter(inner);
        let pieces = pieces(&layers, count, &mut lines);

        let mut scratch = members.iter().map(|it| it.needs.scratch).max().unwrap_or(0);
        let overrun = members.iter().map(|it| it.needs.overrun).max().unwrap_or(0);
        for line in lines.values_mut() {
            line.start = scratch.next_multiple_of(BLOCK);
            scratch = line.start + (line.size + overrun).next_multiple_of(BLOCK);
        }
        let mut inputs = leads(members, &pieces);
        inputs.retain(|buffer, _| !lines.contains_key(buffer));
        let mut calls = Vec::new();
        for piece in pieces {
            match piece {
                Piece::Slide(buffer, bytes) => {
                    let to = lines[&buffer].start;
                    calls.push(Call::Slide { from: to + bytes.start, to, bytes: bytes.len() });
                }
                Piece::Rows(member, rows, firsts) => {
                    let place = |argument| match argument {
                        Argument::In(buffer, at) if lines.contains_key(&buffer) => {
                            Argument::Scratch(
                                lines[&buffer].start as isize + at - firsts[&buffer] as isize,
                            )
                        }
                        other => other,
                    };
                    let own = layers[member].calls(rows).into_iter();
                    calls.extend(
                        own.map(|call| Call::Layer(member, call.into_iter().map(place).collect())),
                    );
                }
            }
        }
        Self { calls, scratch, inputs }
    }
}

/// Has each layer in turn make the rows that the next band of the last needs.
fn pieces(layers: &[&Layer], count: usize, lines: &mut BTreeMap<BufferId, Line>) -> Vec<Piece> {
    let (last, mut done, mut pieces) = (layers.len() - 1, vec![0; layers.len()], Vec::new());
    let outputs = Vec::from_iter(layers.iter().map(|layer| layer.output()));
    let reads = |at: usize, rows: Range<usize>| {
        if rows.is_empty() { Vec::new() } else { layers[at].reads(&rows) }
    };
    for band in 1..=count {
        let mut ends = done.clone();
        ends[last] = layers[last].rows() * band / count;
        for at in (0..=last).rev() {
            for (buffer, bytes) in reads(at, 0..ends[at]) {
                if let Some(source) = outputs[..at].iter().position(|it| it.0 == buffer) {
                    let row = outputs[source].1.len() / layers[source].rows();
                    ends[source] = ends[source].max(bytes.end.div_ceil(row));
                }
            }
        }
        for at in (0..=last).filter(|&at| ends[at] > done[at]).collect::<Vec<_>>() {
            let (rows, buffer) = (done[at]..ends[at], outputs[at].0);
            if let Some(line) = lines.get_mut(&buffer) {
                let unread = (at + 1..=last).flat_map(|it| reads(it, done[it]..layers[it].rows()));
                let first = unread
                    .filter(|it| it.0 == buffer)
                    .map(|it| it.1.start)
                    .fold(line.held.end, usize::min);
                let first = first / BLOCK * BLOCK;
                if line.held.start < first && first < line.held.end {
                    pieces.push(Piece::Slide(
                        buffer,
                        first - line.held.start..line.held.end - line.held.start,
                    ));
                }
                line.held = first..layers[at].writes(&rows).1.end;
                line.size = line.size.max(line.held.len());
            }
            pieces.push(Piece::Rows(
                at,
                rows,
                lines.iter().map(|(&it, line)| (it, line.held.start)).collect(),
            ));
            done[at] = ends[at];
        }
    }
    pieces
}

/// See [`Bands::inputs`].
fn leads(members: &[&Member], pieces: &[Piece]) -> BTreeMap<BufferId, Option<usize>> {
    let last = members.len() - 1;
    let parts: Vec<(usize, Range<usize>)> = match (members, members[0].layer.as_filter()) {
        ([only], Some(filter)) => {
            let lead =
                (filter.groups == 1).then(|| filter.lead(only.needs.copies_windows) as usize);
            return BTreeMap::from([(filter.input.buffer, lead)]);
        }
        // One call still takes its rows in order.
        ([only], None) => (0..only.layer.rows()).map(|row| (0, row..row + 1)).collect(),
        _ => {
            let rows = |piece: &Piece| {
                if let Piece::Rows(at, rows, _) = piece { Some((*at, rows.clone())) } else { None }
            };
            pieces.iter().filter_map(rows).collect()
        }
    };
    // The first byte that is yet to be read of each input, and its lead so far.
    let mut inputs: BTreeMap<BufferId, (usize, usize)> = BTreeMap::new();
    for (at, rows) in parts.into_iter().rev() {
        for (buffer, bytes) in members[at].layer.reads(&rows) {
            let (first, _) = inputs.entry(buffer).or_insert((usize::MAX, 0));
            *first = bytes.start.min(*first);
        }
        let written = if at == last { members[at].layer.writes(&rows).1.end } else { 0 };
        inputs
            .values_mut()
            .for_each(|(first, lead)| *lead = written.saturating_sub(*first).max(*lead));
    }
    inputs.into_iter().map(|(buffer, (_, lead))| (buffer, Some(lead))).collect()
}
