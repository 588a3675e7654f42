//! Running a kernel over a grid: workgroups in order, and their waves in turn between barriers.

use std::sync::Arc;

use crate::Result;
use crate::chip::Family;
use crate::isa::SCRATCH_RESOURCE;
use crate::isa::text::Place;
use crate::isa::wave::{EXEC, Flow, Group, POISON, TTMP, Wave, join};
use crate::lds::Lds;
use crate::memory::{Kind, Memory};
use crate::object::{Kernel, Object};

/// A kernel of a loaded module.
#[derive(Clone)]
pub struct Function {
    pub object: Arc<Object>,
    pub kernel: usize,
    /// The address of the object's image on the device.
    pub image: u64,
}

impl Function {
    pub fn kernel(&self) -> &Kernel {
        &self.object.kernels[self.kernel]
    }
}

#[derive(Clone)]
pub struct Dispatch {
    pub function: Function,
    /// Workgroups, not threads.
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_lds_bytes: u32,
    /// The kernel's whole argument segment, with only the caller's own filled in.
    pub arguments: Vec<u8>,
}

/// The size of an HSA dispatch packet.
const PACKET_BYTES: usize = 64;

impl Dispatch {
    pub fn run(&self, memory: &mut Memory, clock: &mut u64) -> Result<()> {
        let [width, height, depth] = self.grid;
        let lines = (0..depth).flat_map(|z| (0..height).map(move |y| (z, y)));
        self.run_groups(memory, clock, lines.flat_map(|(z, y)| (0..width).map(move |x| [x, y, z])))
    }

    pub fn run_groups(
        &self,
        memory: &mut Memory,
        clock: &mut u64,
        ids: impl Iterator<Item = [u32; 3]>,
    ) -> Result<()> {
        if memory.kind_of(self.function.image, 1) != Some(Kind::Constant) {
            return Err("a kernel was launched after its module was unloaded".into());
        }
        let packet = memory.place(&[&self.packet(), self.all_arguments().as_slice()].concat())?;
        let lds = Lds::new(self.lds_bytes() as usize);
        let image = self.function.image;
        let mut group = Group { lds, memory, image, clock: *clock, workbench: Box::default() };
        let outcome = self.run_grid(&mut group, packet, ids);
        *clock = group.clock;
        memory.free(packet, Kind::Constant);
        outcome.map_err(|trap| format!("kernel `{}`, {trap}", self.function.kernel().name))
    }

    pub fn lds_bytes(&self) -> u32 {
        self.function.kernel().descriptor.lds_bytes().saturating_add(self.dynamic_lds_bytes)
    }

    fn threads(&self) -> usize {
        self.block.iter().product::<u32>() as usize
    }

    fn packet(&self) -> [u8; PACKET_BYTES] {
        let [x, y, z] = self.block;
        let threads = |axis: usize| self.grid[axis].wrapping_mul(self.block[axis]);
        let scratch = self.function.kernel().descriptor.scratch_bytes();
        let words = [
            3 << 16,
            x | y << 16,
            z,
            threads(0),
            threads(1),
            threads(2),
            scratch,
            self.lds_bytes(),
        ];
        let mut packet = [0; PACKET_BYTES];
        packet[..32].copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
        packet
    }

    fn all_arguments(&self) -> Vec<u8> {
        let mut bytes = self.arguments.clone();
        for argument in &self.function.kernel().arguments {
            let axis = |name| ["x", "y", "z"].iter().position(|&axis| axis == name).unwrap_or(0);
            let value = match argument.kind.rsplit_once('_') {
                Some(("hidden_block_count", name)) => self.grid[axis(name)],
                Some(("hidden_group_size", name)) => self.block[axis(name)],
                Some(("hidden_dynamic_lds", "size")) => self.dynamic_lds_bytes,
                _ => continue,
            };
            let field = &mut bytes[argument.offset..][..argument.bytes];
            field.copy_from_slice(&value.to_le_bytes()[..argument.bytes]);
        }
        // The segment is aligned to 16 bytes, and the compiler may load up to its end.
        bytes.resize(bytes.len().next_multiple_of(16), 0);
        bytes
    }

    fn run_grid(
        &self,
        group: &mut Group<'_>,
        packet: u64,
        ids: impl Iterator<Item = [u32; 3]>,
    ) -> Result<()> {
        let descriptor = &self.function.kernel().descriptor;
        let (lanes, scratch) = (descriptor.lanes(), descriptor.scratch_bytes() as usize);
        let count = self.threads().div_ceil(lanes) as u8;
        let mut waves: Vec<Wave> = (0..count).map(|at| Wave::new(at, lanes, scratch)).collect();
        for id in ids {
            waves.iter_mut().for_each(|wave| self.start(wave, id, packet));
            self.run_group(&mut waves, group)
                .map_err(|trap| format!("workgroup {id:?}, {trap}"))?;
        }
        Ok(())
    }

    /// A wave that has ended counts as having reached every barrier, as in the hardware.
    fn run_group(&self, waves: &mut [Wave], group: &mut Group<'_>) -> Result<()> {
        group.lds.forget();
        loop {
            for wave in waves.iter_mut().filter(|wave| wave.flow != Flow::End) {
                let outcome = self.function.object.program.run(wave, group);
                outcome.map_err(|trap| format!("wave {}, {trap}", wave.index))?;
            }
            if waves.iter().all(|wave| wave.flow == Flow::End) {
                return Ok(());
            }
            group.lds.pass_barrier();
        }
    }

    fn start(&self, wave: &mut Wave, id: [u32; 3], packet: u64) {
        let program = &self.function.object.program;
        wave.next = program.index_of(self.function.kernel().entry);
        wave.flow = Flow::Next;
        wave.scratch.fill(0xff);
        for used in &program.registers {
            wave.vectors[used.clone()].fill([POISON; 64]);
        }
        self.start_scalars(wave, id, packet);

        let first = usize::from(wave.index) * wave.lanes;
        let exec = u64::MAX >> (64 - wave.lanes.min(self.threads() - first));
        wave.write(Place::Scalar(EXEC), 2, exec);
        let [width, height, _] = self.block;
        wave.vectors[0] = std::array::from_fn(|lane| {
            let (x, line) = ((first + lane) as u32 % width, (first + lane) as u32 / width);
            x | (line % height) << 10 | (line / height) << 20
        });
    }

    fn start_scalars(&self, wave: &mut Wave, id: [u32; 3], packet: u64) {
        let descriptor = &self.function.kernel().descriptor;
        let pair = |value: u64| [value as u32, (value >> 32) as u32];
        let unusable = pair(join(POISON, POISON));
        // Scratch resource, packet, queue, arguments, dispatch id, flat scratch and scratch size.
        let user: [&[u32]; 7] = [
            &SCRATCH_RESOURCE,
            &pair(packet),
            &unusable,
            &pair(packet + PACKET_BYTES as u64),
            &[0, 0],
            &[0, 0],
            &[descriptor.scratch_bytes()],
        ];
        wave.scalars = [POISON; 128];
        let wanted = user.iter().enumerate().filter(|(at, _)| descriptor.wants_user_value(*at));
        let words = wanted.flat_map(|(_, words)| *words);
        wave.scalars.iter_mut().zip(words).for_each(|(register, word)| *register = *word);

        if self.function.object.program.family == Family::Rdna4 {
            wave.scalars[TTMP + 7] = id[1] | id[2] << 16;
            wave.scalars[TTMP + 8] = u32::from(wave.index) << 25;
            wave.scalars[TTMP + 9] = id[0];
            return;
        }
        let ids = (0..3).filter(|&axis| descriptor.wants_group_id(axis)).map(|axis| id[axis]);
        let system = ids.chain(descriptor.wants_scratch_offset().then_some(0));
        let registers = &mut wave.scalars[descriptor.user_registers()..];
        registers.iter_mut().zip(system).for_each(|(register, word)| *register = word);
    }
}
