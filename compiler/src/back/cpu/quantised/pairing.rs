//! Arranges weights so that AVX2 can add their products with bytes in 16 bits, and never overflow.

use hardwire_kernels::params::Pairing;

use super::packing::{Columns, first_sum, spread};

const WIDTH: usize = 16;
/// A position in a row must fit `u16`.
const DEEPEST: usize = 1 << 16;
const GROUP_BYTES: usize = 4 * WIDTH;
/// 255 times this fits `i16`, with either sign.
const ROOM: i16 = 128;

/// The panels of a product, in the layout that the paired kernel describes.
pub(super) struct Paired {
    pub bytes: Vec<u8>,
    pub pairings: Vec<Pairing>,
}

/// Four weights of each column.
struct Group {
    weights: [u8; GROUP_BYTES],
    position: u16,
    /// For each 16-bit lane, the sum of its positive weights, and then the size of its negative ones.
    loads: [i16; GROUP_BYTES],
}

impl Group {
    fn new(weights: [u8; GROUP_BYTES], position: u16) -> Self {
        let (mut loads, mut at) = ([0; GROUP_BYTES], 0);
        while at < GROUP_BYTES {
            let weight = weights[at] as i8 as i16;
            loads[at & !1 | (weight < 0) as usize] += if weight < 0 { -weight } else { weight };
            at += 1;
        }
        Self { weights, position, loads }
    }

    fn fits_with(&self, loads: &[i16; GROUP_BYTES]) -> bool {
        let mut at = 0;
        while at < GROUP_BYTES && self.loads[at] + loads[at] <= ROOM {
            at += 1;
        }
        at == GROUP_BYTES
    }

    /// Two groups that add up to this one, and that each fit.
    fn halves(&self) -> [Self; 2] {
        let half = self.weights.map(|weight| (weight as i8 / 2) as u8);
        let rest = std::array::from_fn(|at| self.weights[at].wrapping_sub(half[at]));
        [half, rest].map(|weights| Self::new(weights, self.position))
    }
}

impl Paired {
    /// The pairs, if on this many rows they beat the nine instructions that a group takes in 16 bits.
    pub fn if_better(columns: &Columns, zeros: [i32; 2], rows: usize) -> Option<Self> {
        /// With fewer rows, reading the weights takes longer than multiplying them.
        const FEWEST_ROWS: usize = 4;
        let depth = columns.shape[2];
        let paired =
            (rows >= FEWEST_ROWS && depth <= DEEPEST).then(|| Self::new(columns, zeros))?;
        let groups = paired.pairings.len() * depth.div_ceil(4);
        let stored = paired.bytes.len() / GROUP_BYTES - paired.pairings.len();
        // Split groups take room, which pays only as far as many rows use them.
        let is_compact = stored as f64 / groups as f64 <= 1.14 + rows as f64 / 1000.0;
        (is_compact && paired.instructions() < 9 * groups).then_some(paired)
    }

    fn new(columns: &Columns, zeros: [i32; 2]) -> Self {
        let (mut bytes, mut pairings) = (Vec::new(), Vec::new());
        for panel in columns.panels(WIDTH) {
            let start = bytes.len();
            bytes.resize(start + GROUP_BYTES, 0);
            let mut groups = vec![0; columns.shape[2].div_ceil(4) * GROUP_BYTES];
            for (index, column) in panel.enumerate() {
                bytes[start + 4 * index..][..4]
                    .copy_from_slice(&first_sum(column, zeros).to_le_bytes());
                spread(column, &mut groups[4 * index..], 4, WIDTH);
            }
            let (paired, single) = pair_up(&groups);
            let all = || paired.iter().chain(&single);
            all().for_each(|group| bytes.extend_from_slice(&group.weights));
            all().for_each(|group| bytes.extend_from_slice(&group.position.to_le_bytes()));
            bytes.resize(bytes.len().next_multiple_of(32), 0);
            pairings.push(Pairing { start, pairs: paired.len() / 2, singles: single.len() });
        }
        Self { bytes, pairings }
    }

    /// The vector instructions for one row.
    pub fn instructions(&self) -> usize {
        self.pairings.iter().map(|pairing| 10 * pairing.pairs + 6 * pairing.singles).sum()
    }
}

/// The groups that found a partner, two by two, and the others.
fn pair_up(groups: &[u8]) -> (Vec<Group>, Vec<Group>) {
    /// The latest groups without a partner that are tried, which bounds the time.
    const TRIED: usize = 32;
    let (mut paired, mut single) = (Vec::new(), Vec::<Group>::new());
    let mut place = |group: Group| {
        // The oldest have been refused most often, so they come first.
        let tried = single.len().saturating_sub(TRIED)..single.len();
        match tried.into_iter().find(|&at| group.fits_with(&single[at].loads)) {
            Some(at) => paired.extend([single.remove(at), group]),
            None => single.push(group),
        }
    };
    for (weights, position) in groups.as_chunks().0.iter().zip((0..=u16::MAX).step_by(4)) {
        match Group::new(*weights, position) {
            group if group.weights == [0; GROUP_BYTES] => {}
            group if group.fits_with(&[0; GROUP_BYTES]) => place(group),
            group => group.halves().into_iter().for_each(&mut place),
        }
    }
    (paired, single)
}
