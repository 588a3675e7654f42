//! Instructions that move values between lanes, or that depend on a lane's number.

use super::{Action, action, unknown};
use crate::Result;
use crate::chip::Family;
use crate::isa::text::{Place, Text};
use crate::isa::wave::{Row, Wave, join, lanes_of};

/// DPP: the lane from which each lane takes its first source.
pub struct Shuffle {
    from: [Option<u8>; 64],
    /// The lanes of the rows and banks that take part.
    enabled: u64,
    /// Whether a lane without a source reads zero. Otherwise it writes nothing.
    zero_fill: bool,
}

type Pattern = fn(lane: usize, amount: usize) -> Option<usize>;

impl Shuffle {
    const PATTERNS: [(&str, Pattern); 9] = [
        ("row_shl", |lane, by| (lane % 16 + by < 16).then_some(lane + by)),
        ("row_shr", |lane, by| (lane % 16 >= by).then(|| lane - by)),
        ("row_ror", |lane, by| Some(lane & !15 | ((lane + 16 - by) % 16))),
        ("row_xmask", |lane, mask| Some(lane ^ mask)),
        ("row_share", |lane, which| Some(lane & !15 | which)),
        ("row_newbcast", |lane, which| Some(lane & !15 | which)),
        ("row_bcast", |lane, last| (lane & !last).checked_sub(1)),
        ("row_mirror", |lane, _| Some(lane ^ 15)),
        ("row_half_mirror", |lane, _| Some(lane ^ 7)),
    ];

    pub fn take(text: &mut Text<'_>) -> Option<Self> {
        let (rows, banks) = (text.take_number("row_mask")?, text.take_number("bank_mask")?);
        let quad = text.take_list("quad_perm", 0);
        let named = Self::PATTERNS.iter().find_map(|&(name, pattern)| {
            text.take(name).map(|amount| (pattern, amount.parse().unwrap_or(0)))
        });
        let from = std::array::from_fn(|lane| match named {
            Some((pattern, amount)) => pattern(lane, amount).map(|from| from as u8),
            None => Some(lane as u8 & !3 | quad[lane % 4] as u8),
        });
        let takes_part = |lane: &i64| rows >> (lane / 16) & banks >> (lane / 4 % 4) & 1 != 0;
        let enabled = (0..64).filter(takes_part).map(|lane| 1 << lane).sum();
        Some(Self { from, enabled, zero_fill: text.take_flag("bound_ctrl") })
    }

    fn active_source(&self, lane: usize, exec: u64) -> Option<usize> {
        self.from[lane].filter(|from| exec >> from & 1 != 0).map(usize::from)
    }

    pub fn apply(&self, row: &mut Row, exec: u64) {
        *row = std::array::from_fn(|lane| self.active_source(lane, exec).map_or(0, |at| row[at]));
    }

    /// The lanes that write their result.
    pub fn writes(&self, exec: u64) -> u64 {
        let served = |&lane: &usize| self.zero_fill || self.active_source(lane, exec).is_some();
        lanes_of(exec & self.enabled).filter(served).map(|lane| 1 << lane).sum()
    }
}

pub fn is_cross_lane(name: &str) -> bool {
    ["lane", "v_mbcnt", "v_swap", "ds_bpermute"].iter().any(|part| name.contains(part))
}

pub fn decode(text: &mut Text<'_>, family: Family) -> Result<Action> {
    let (to, a) = (text.place(0)?, text.place(1)?);
    let b = text.place(2).unwrap_or(Place::Nowhere);
    let chosen = move |wave: &Wave| wave.read(b, 1) as usize % wave.lanes;
    match text.name {
        "v_readlane_b32" => action(move |wave| wave.write(to, 1, wave.row(a)[chosen(wave)].into())),
        "v_readfirstlane_b32" => action(move |wave| {
            let lane = lanes_of(wave.exec()).next().unwrap_or(0);
            wave.write(to, 1, wave.row(a)[lane].into());
        }),
        "v_writelane_b32" => {
            let to = text.vector(0)?;
            action(move |wave| wave.put(to, &wave.row(a), 1 << chosen(wave)))
        }
        "v_swap_b32" => swap(text, u32::MAX),
        "v_swap_b16" => swap(text, 0xffff),
        "v_mbcnt_lo_u32_b32" => count_below(text.vector(0)?, a, b, 0),
        "v_mbcnt_hi_u32_b32" => count_below(text.vector(0)?, a, b, 32),
        "v_permlane16_b32" => permute_rows(text, 0),
        "v_permlanex16_b32" => permute_rows(text, 16),
        "ds_bpermute_b32" => pull(text, if family == Family::Cdna { 64 } else { 32 }),
        _ => unknown(),
    }
}

fn swap(text: &Text<'_>, bits: u32) -> Result<Action> {
    let (a, b) = (text.vector(0)?, text.vector(1)?);
    let [a_at, b_at] = [0, 1].map(|at| 16 * text.operands[at].half.unwrap_or(0));
    action(move |wave| {
        for lane in lanes_of(wave.exec()) {
            let difference = (wave.vectors[a][lane] >> a_at ^ wave.vectors[b][lane] >> b_at) & bits;
            wave.vectors[a][lane] ^= difference << a_at;
            wave.vectors[b][lane] ^= difference << b_at;
        }
    })
}

fn count_below(to: usize, mask: Place, start: Place, first_lane: u32) -> Result<Action> {
    action(move |wave| {
        let (mask, start) = (wave.row(mask), wave.row(start));
        let counts = std::array::from_fn(|lane| {
            let below = (((1u64 << lane) - 1) >> first_lane) as u32;
            start[lane].wrapping_add((mask[lane] & below).count_ones())
        });
        wave.put(to, &counts, wave.exec());
    })
}

/// Each lane picks from its own row of 16, or from the row that is `across` lanes away.
fn permute_rows(text: &mut Text<'_>, across: usize) -> Result<Action> {
    let (to, from, low, high) = (text.vector(0)?, text.vector(1)?, text.place(2)?, text.place(3)?);
    let [read_inactive, zero_fill, ..] = text.take_list("op_sel", 0).map(|bit| bit == 1);
    action(move |wave| {
        let choices = join(wave.read(low, 1) as u32, wave.read(high, 1) as u32);
        let from_lane =
            |lane: usize| (lane & !15 ^ across) as u8 | (choices >> (lane % 16 * 4)) as u8 & 15;
        let from_lanes = std::array::from_fn(|lane| Some(from_lane(lane)));
        let shuffle = Shuffle { from: from_lanes, enabled: wave.exec(), zero_fill };
        let readable = if read_inactive { u64::MAX } else { wave.exec() };
        let mut row = wave.vectors[from];
        shuffle.apply(&mut row, readable);
        wave.put(to, &row, shuffle.writes(readable));
    })
}

/// Each lane names the byte address of another, among the `reach` around it.
fn pull(text: &mut Text<'_>, reach: usize) -> Result<Action> {
    let (to, addresses, from) = (text.vector(0)?, text.vector(1)?, text.vector(2)?);
    let offset = text.take_number("offset").unwrap_or(0) as usize;
    action(move |wave| {
        let (exec, addresses, values) =
            (wave.exec(), &wave.vectors[addresses], &wave.vectors[from]);
        let row = std::array::from_fn(|lane| {
            let at = (addresses[lane] as usize + offset) / 4;
            let from = lane & !(reach - 1) | at & (reach - 1);
            if exec >> from & 1 != 0 { values[from] } else { 0 }
        });
        wave.put(to, &row, exec);
    })
}
