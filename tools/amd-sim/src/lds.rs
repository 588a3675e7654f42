//! A workgroup's shared memory, which remembers who touched each byte since the last barrier.
//!
//! Waves run one after another here, so a race would otherwise never show.

use crate::Result;

const UNWRITTEN: u8 = 0;
/// Written before the last barrier, and not touched since.
const SETTLED: u8 = 1;
const READ_BY_SEVERAL: u8 = 2;
/// This and the next are joined with the index of a wave.
const READ_BY: u8 = 0x40;
const WRITTEN_BY: u8 = 0x80;

pub struct Lds {
    bytes: Vec<u8>,
    history: Vec<u8>,
}

impl Lds {
    pub fn new(bytes: usize) -> Self {
        Self { bytes: vec![0; bytes], history: vec![UNWRITTEN; bytes] }
    }

    /// Prepares for the next workgroup.
    pub fn forget(&mut self) {
        self.history.fill(UNWRITTEN);
    }

    pub fn pass_barrier(&mut self) {
        self.history.iter_mut().for_each(|state| *state = SETTLED.min(*state));
    }

    #[inline(always)]
    pub fn read<const N: usize>(&mut self, wave: u8, address: usize) -> Result<[u8; N]> {
        let history = self.history_of::<N>(address)?;
        let forbidden =
            |state| (state == UNWRITTEN) | (state >= WRITTEN_BY) & (state != WRITTEN_BY | wave);
        if history.iter().fold(false, |any, &state| any | forbidden(state)) {
            return Err(conflict("reads", address, history, forbidden));
        }
        for state in history {
            let own = (*state == READ_BY | wave) | (*state >= WRITTEN_BY);
            let shared = if own { *state } else { READ_BY_SEVERAL };
            *state = if *state == SETTLED { READ_BY | wave } else { shared };
        }
        Ok(*self.bytes[address..].first_chunk().expect("the history is as long"))
    }

    #[inline(always)]
    pub fn write<const N: usize>(&mut self, wave: u8, address: usize, data: [u8; N]) -> Result<()> {
        let history = self.history_of::<N>(address)?;
        let forbidden =
            |state| (state > SETTLED) & (state != READ_BY | wave) & (state != WRITTEN_BY | wave);
        if history.iter().fold(false, |any, &state| any | forbidden(state)) {
            return Err(conflict("writes", address, history, forbidden));
        }
        *history = [WRITTEN_BY | wave; N];
        self.bytes[address..][..N].copy_from_slice(&data);
        Ok(())
    }

    #[inline(always)]
    fn history_of<const N: usize>(&mut self, address: usize) -> Result<&mut [u8; N]> {
        let size = self.bytes.len();
        let history = self.history.get_mut(address..).and_then(<[u8]>::first_chunk_mut);
        history.ok_or_else(|| format!("out of bounds: {N} bytes at {address} in {size} of LDS"))
    }
}

#[cold]
fn conflict(verb: &str, address: usize, history: &[u8], forbidden: impl Fn(u8) -> bool) -> String {
    let at = history.iter().position(|&state| forbidden(state)).unwrap_or(0);
    let (byte, wave) = (address + at, history[at] & !(READ_BY | WRITTEN_BY));
    match history[at] {
        UNWRITTEN => format!("uninitialised LDS: it reads byte {byte}, which no wave has written"),
        READ_BY_SEVERAL => format!("missing barrier: it {verb} LDS byte {byte} as others read it"),
        WRITTEN_BY.. => {
            format!("missing barrier: it {verb} LDS byte {byte} as wave {wave} writes it")
        }
        _ => format!("missing barrier: it {verb} LDS byte {byte} as wave {wave} reads it"),
    }
}
