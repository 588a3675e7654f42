//! Centres a block of rows, takes out their outliers, and measures the rest.

use core::arch::x86_64::*;
use core::mem::transmute;

use super::super::lanes::read_few;
use super::measures::{greatest, half_squares};
use super::{Block, CHUNK, Lanes, Measures, Outlier, PIECE, STEP, STRIP, Ymm};
use crate::params::BoundedProduct;

/// Rows of codes.
pub(super) struct Source {
    pub start: *const u8,
    pub stride: isize,
    pub length: usize,
    /// The address where their memory ends.
    pub end: usize,
}

impl Source {
    /// A chunk of each row from its byte `at`, with `fill` after the row's end.
    ///
    /// # Safety
    /// The rows exist, and have that byte.
    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn chunks<const ROWS: usize>(
        &self,
        rows: &[*const u8; ROWS],
        at: usize,
        fill: __m256i,
    ) -> [__m256i; ROWS] {
        static EDGE: [[u8; CHUNK]; 2] = [[255; CHUNK], [0; CHUNK]];
        let (mut chunks, left) = ([fill; ROWS], self.length - at);
        // SAFETY: a whole chunk is read only if it stops by `end`. No row lies after the last.
        unsafe {
            if left < CHUNK && rows[ROWS - 1].addr() + at + CHUNK > self.end {
                let few = rows.map(|row| read_few::<CHUNK>(row.add(at), left));
                chunks = few.as_ptr().cast::<[__m256i; ROWS]>().read_unaligned();
            } else {
                for (chunk, row) in chunks.iter_mut().zip(rows) {
                    *chunk = _mm256_loadu_si256(row.add(at).cast());
                }
            }
            if left < CHUNK {
                let kept = _mm256_loadu_si256(EDGE.as_ptr().cast::<u8>().add(CHUNK - left).cast());
                for chunk in &mut chunks {
                    *chunk = _mm256_blendv_epi8(fill, *chunk, kept);
                }
            }
        }
        chunks
    }

    /// Where these rows start.
    #[inline(always)]
    fn rows<const ROWS: usize>(&self, index: impl Fn(usize) -> usize) -> [*const u8; ROWS] {
        core::array::from_fn(|at| self.start.wrapping_offset(index(at) as isize * self.stride))
    }

    /// Chooses the block's floor and levels, from the mean of a few rows.
    ///
    /// # Safety
    /// These are the block's rows.
    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn centre(&self, block: &mut Block) {
        /// The codes that are kept below the mean. A pair can then be 96 above it.
        const BELOW: u64 = 80;
        const SAMPLES: usize = 16;
        let rows = self.rows::<SAMPLES>(|at| (2 * at + 1) * block.count / (2 * SAMPLES));
        // SAFETY: each of those rows is the block's, whose levels have whole chunks.
        unsafe {
            let (zero, levels) = (_mm256_setzero_si256(), block.levels.cast::<__m256i>());
            let (mut sums, mut squares, chunks) = (zero, zero, self.length.div_ceil(CHUNK));
            for chunk in 0..chunks {
                let mut means = self.chunks(&rows, chunk * CHUNK, zero);
                for half in [8, 4, 2, 1] {
                    for at in 0..half {
                        means[at] = _mm256_avg_epu8(means[at], means[at + half]);
                    }
                }
                levels.add(chunk).write_unaligned(means[0]);
                sums = _mm256_add_epi64(sums, _mm256_sad_epu8(means[0], zero));
                let signed = _mm256_min_epu8(means[0], _mm256_set1_epi8(127));
                let fours =
                    _mm256_madd_epi16(_mm256_maddubs_epi16(signed, signed), _mm256_set1_epi16(1));
                squares = _mm256_add_epi64(squares, _mm256_unpacklo_epi32(fours, zero));
                squares = _mm256_add_epi64(squares, _mm256_unpackhi_epi32(fours, zero));
            }
            let total = |sums| transmute::<__m256i, [u64; 4]>(sums).iter().sum::<u64>();
            let length = self.length as u64;
            // Under this mean square, centring costs more than these columns gain by it.
            let least = 450 + 25_000 / block.columns.max(1) as u64;
            block.is_centred = total(squares) >= least * length;
            block.floor = 0;
            if block.is_centred {
                block.floor = (total(sums) / length).saturating_sub(BELOW).min(127) as u8;
                let floor = _mm256_set1_epi8(block.floor as i8);
                for level in (0..chunks).map(|chunk| levels.add(chunk)) {
                    let above = _mm256_subs_epu8(level.read_unaligned(), floor);
                    level.write_unaligned(_mm256_min_epu8(above, _mm256_set1_epi8(127)));
                }
            }
        }
    }
}

/// Fills the block, for tiles of `ROWS`. A last tile repeats the last row.
///
/// # Safety
/// The source has the block's rows, in rising order and with as many chunks as the block's depth.
#[inline(always)]
pub(super) unsafe fn prepare<const ROWS: usize>(block: &mut Block, source: &Source) {
    <Ymm>::outline(
        #[inline(always)]
        // SAFETY: the block has room for whole tiles, and the rest is the contract.
        move || unsafe {
            source.centre(block);
            block.outlier_count = 0;
            let (mut measures, chunks) = (block.measures, block.depth.div_ceil(CHUNK));
            for first in (0..block.count).step_by(ROWS) {
                let rows = source.rows::<ROWS>(|at| (first + at).min(block.count - 1));
                let tile = Tile { source, rows, first, measures: measures.add(1) };
                let is_calm = match block.is_centred {
                    false => tile.measure::<false>(block),
                    true => tile.measure::<true>(block),
                };
                measures.write_unaligned((!is_calm).into());
                if !is_calm {
                    tile.split(block);
                }
                measures = measures.add(1 + chunks);
            }
        },
    )
}

struct Tile<'a, const ROWS: usize> {
    source: &'a Source,
    rows: [*const u8; ROWS],
    first: usize,
    measures: *mut Measures,
}

impl<const ROWS: usize> Tile<'_, ROWS> {
    /// Writes the tile's rows, outliers and measures, unless the outliers are too many.
    ///
    /// # Safety
    /// As for [`prepare`]. `CENTRED` says whether the block is.
    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn measure<const CENTRED: bool>(&self, block: &mut Block) -> bool {
        let (&Block { floor, levels, outliers, .. }, length) = (&*block, self.source.length);
        let mut count = block.outlier_count;
        let most = count + ROWS * length.div_ceil(CHUNK) * BoundedProduct::OUTLIERS_IN_CHUNK;
        // SAFETY: the levels and a row of a plane have whole chunks, and the list room for `most`
        // outliers. A byte past the end of a row is never read alone.
        unsafe {
            let (to, zero) = (block.planes[0], _mm256_setzero_si256());
            let (floors, ones) = (_mm256_set1_epi8(floor as i8), _mm256_set1_epi8(1));
            // A lone large code shortens its tile's runs, which costs many columns more than an outlier.
            let largest = _mm256_set1_epi16(if CENTRED || block.columns < 64 { 255 } else { 176 });
            let mut before = zero;
            for (chunk, at) in (0..length).step_by(CHUNK).enumerate() {
                let level = if CENTRED { _mm256_loadu_si256(levels.add(at).cast()) } else { zero };
                let chunks = self.source.chunks(&self.rows, at, _mm256_add_epi8(floors, level));
                let (mut squares, mut wild) = ([zero; 6], [0u32; 3]);
                for (row, &raw) in chunks.iter().enumerate() {
                    let (mut codes, mut sizes, mut larger) = (raw, raw, raw);
                    if CENTRED {
                        codes = _mm256_subs_epu8(raw, floors);
                        let above = _mm256_subs_epu8(codes, level);
                        sizes = _mm256_or_si256(above, _mm256_subs_epu8(level, codes));
                        larger = _mm256_max_epu8(codes, sizes);
                    }
                    // 255 times any weight fits 16 bits, so a step is safe with or without its levels.
                    let pairs = _mm256_maddubs_epi16(larger, ones);
                    let mut is_wild = _mm256_cmpgt_epi16(pairs, largest);
                    if CENTRED {
                        // The floor is at most 127, so that these words are not negative.
                        let is_under = _mm256_cmpgt_epi16(_mm256_subs_epu8(floors, raw), zero);
                        is_wild = _mm256_or_si256(is_wild, is_under);
                    }
                    let sizes = _mm256_andnot_si256(is_wild, sizes);
                    let codes =
                        if CENTRED { _mm256_blendv_epi8(codes, level, is_wild) } else { sizes };
                    self.store(to, [row, at], codes);
                    squares[row] = half_squares(sizes);
                    wild[row / 2] |=
                        _mm256_movemask_epi8(is_wild) as u32 & 0x5555_5555 << (row % 2);
                }
                self.add_up(squares, chunk, &mut before);
                let mut wild =
                    u128::from(wild[0]) | u128::from(wild[1]) << 32 | u128::from(wild[2]) << 64;
                while wild != 0 {
                    if count == most {
                        return false;
                    }
                    let bit = wild.trailing_zeros() as usize;
                    let (row, at) = (bit / 32 * 2 + bit % 2, at + (bit & 30));
                    let from = *self.rows.get_unchecked(row);
                    let centre = |at: usize| if CENTRED { floor + *levels.add(at) } else { 0 };
                    let value = |at: usize| {
                        i16::from(*from.add(at.min(length - 1))) - i16::from(centre(at))
                    };
                    *outliers.add(count) = Outlier {
                        weights: (at / 4 * STEP) as u32,
                        sums: ((self.first + row) * size_of::<[Ymm; STRIP]>()) as u16,
                        half: (at / 2 % 2) as u16,
                        values: [value(at), value(at + 1)],
                    };
                    (count, wild) = (count + 1, wild & (wild - 1));
                }
            }
        }
        block.outlier_count = count;
        true
    }

    /// # Safety
    /// The plane is the block's, and the tile has this row and a chunk at this byte.
    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn store(&self, plane: *mut u8, [row, at]: [usize; 2], chunk: __m256i) {
        let tile = self.first * self.source.length.next_multiple_of(CHUNK);
        // SAFETY: a plane has whole tiles of whole chunks.
        unsafe {
            let to = plane.add(tile + at * ROWS + row * PIECE);
            _mm256_storeu2_m128i(to.add(ROWS * PIECE).cast(), to.cast(), chunk);
        }
    }

    /// Writes a chunk's measures. `before` carries the sums of an even chunk to the next.
    ///
    /// # Safety
    /// The tile has this chunk.
    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn add_up(&self, squares: [__m256i; 6], chunk: usize, before: &mut __m256i) {
        // SAFETY: the measures have each chunk. Sums saturate beyond every limit.
        unsafe {
            /// Adds the neighbouring steps of two vectors, within each half of them.
            macro_rules! fold {
                ($a:expr, $b:expr) => {{
                    let (a, b) = (_mm256_castsi256_ps($a), _mm256_castsi256_ps($b));
                    let even = _mm256_castps_si256(_mm256_shuffle_ps::<0x88>(a, b));
                    _mm256_adds_epi16(even, _mm256_castps_si256(_mm256_shuffle_ps::<0xdd>(a, b)))
                }};
            }
            let [a, b, c, d, e, f] = squares;
            let twos = [fold!(a, b), fold!(c, d), fold!(e, f)];
            let fours = [fold!(twos[0], twos[1]), fold!(twos[2], twos[2])];
            let eights = _mm256_adds_epi16(
                _mm256_permute2x128_si256::<0x20>(fours[0], fours[1]),
                _mm256_permute2x128_si256::<0x31>(fours[0], fours[1]),
            );
            let sixteens = _mm256_adds_epi16(eights, *before);
            *before = if chunk.is_multiple_of(2) { eights } else { _mm256_setzero_si256() };
            let twos = _mm256_min_epi16(_mm256_min_epi16(twos[0], twos[1]), twos[2]);
            let fours = _mm256_min_epi16(fours[0], fours[1]);
            let all = greatest([twos, fours, eights, sixteens]);
            self.measures.add(chunk).write_unaligned(all);
            self.measures.add(chunk & !1).cast::<u16>().add(3).write_unaligned((all >> 48) as u16);
        }
    }

    /// Writes the low and the high nibbles of the tile's rows.
    ///
    /// # Safety
    /// As for [`prepare`].
    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn split(&self, block: &Block) {
        // SAFETY: a row of a plane has whole chunks.
        unsafe {
            let nibble = _mm256_set1_epi8(15);
            for (chunk, at) in (0..self.source.length).step_by(CHUNK).enumerate() {
                for (row, raw) in self.source.chunks(&self.rows, at, nibble).into_iter().enumerate()
                {
                    for (plane, bits) in block.planes.iter().zip([raw, _mm256_srli_epi16::<4>(raw)])
                    {
                        self.store(*plane, [row, at], _mm256_and_si256(bits, nibble));
                    }
                }
                // Sixteen terms of 15 times 128 always fit 16 bits.
                self.measures.add(chunk).write_unaligned((32 * 15 * 15 / 2) << 48);
            }
        }
    }
}
