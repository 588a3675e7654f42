//! The program that runs a model on one of QEMU's boards, and counts its instructions.
//!
//! It reads each run's inputs from a file, and prints the outputs and its [`Record`], both by
//! semihosting. At the end it prints all of its RAM.

use hardwire_kernels::targets::{Core, Instructions};

use super::asm::*;
use crate::ir::DType;

/// A machine of QEMU's.
pub(crate) struct Board {
    pub program: &'static str,
    pub package: &'static str,
    pub arguments: &'static [&'static str],
    /// Where it starts, where the model lies, and its RAM.
    pub boot: u32,
    pub flash: u32,
    pub ram: u32,
    /// The bytes of each of the last two.
    pub room: usize,
    /// The address of a timer, unless the core counts instructions.
    counter: Option<u32>,
}

const MPS2: Board = Board {
    program: "qemu-system-arm",
    package: "qemu-system-arm",
    arguments: &["-M", "mps2-an386", "-icount", "shift=7"],
    boot: 0,
    flash: 0x2100_0000,
    ram: 0x2000_0000,
    room: 4 << 20,
    counter: Some(0x4002_8018),
};

const MPS3: Board = Board {
    arguments: &["-M", "mps3-an547", "-icount", "shift=7"],
    flash: 0x6000_0000,
    ram: 0x6200_0000,
    room: 32 << 20,
    counter: Some(0x5930_2018),
    ..MPS2
};

const VIRT: Board = Board {
    program: "qemu-system-riscv32",
    package: "qemu-system-misc",
    arguments: &["-M", "virt", "-bios", "none", "-icount", "shift=0"],
    boot: 0x8000_0000,
    flash: 0x8200_0000,
    ram: 0x8400_0000,
    room: 32 << 20,
    counter: None,
};

/// The indices of the words that the program prints after each run.
pub(crate) struct Record;

impl Record {
    const LAST_TIME: usize = 0;
    /// The ticks of a lap with nothing in it, and of one with [`Self::KNOWN_LENGTH`] instructions.
    pub const EMPTY: usize = 1;
    pub const KNOWN: usize = 2;
    /// The ticks that nobody asked for.
    const IDLE: usize = 3;
    /// Each step's ticks so far, and how often it has run, in turn.
    pub const STEPS: usize = 8;
    pub const KNOWN_LENGTH: usize = 200_000;

    /// The index of the first of a lap's two words.
    pub const fn word(lap: usize) -> usize {
        2 * lap
    }
}

/// What a run calls.
pub(crate) enum Model {
    /// The dispatcher, its bases and its code, and the calls of each step.
    Steps { entry: u32, bases: [u32; 4], code: u32, calls: Vec<u32> },
    /// A C function of the arena, and of a function that takes the index of each finished step.
    Function { address: u32, arena: u32 },
}

/// The addresses that the program works with. Each pair is a start and a length.
pub(crate) struct Session {
    pub model: Model,
    pub runs: usize,
    pub inputs: [u32; 2],
    pub outputs: [u32; 2],
    pub record: [u32; 2],
    /// The stack starts at its end.
    pub ram: [u32; 2],
}

/// The file that holds the inputs.
pub(crate) const INPUTS: &str = "inputs";
/// Where the names of the files and the small routines lie, after the table of vectors.
const NAMES: u32 = 0x40;
const FAULT: u32 = 0x80;
const LAP: u32 = 0xc0;
const START: u32 = 0x180;

impl Board {
    pub fn of(core: &Core) -> &'static Self {
        match core.instructions {
            Instructions::RiscV => &VIRT,
            _ if core.triple.starts_with("thumbv8m") => &MPS3,
            _ => &MPS2,
        }
    }

    /// The bytes that go at [`Self::boot`].
    pub fn program(&self, instructions: Instructions, session: &Session) -> Vec<u8> {
        let address = |offset: u32| self.boot + offset + Asm::mode_bit(instructions) as u32;
        let assembled = |body: &dyn Fn(&mut Asm)| {
            let mut asm = Asm::new(instructions, 0);
            body(&mut asm);
            asm.finish()
        };
        let stack = session.ram[0] + session.ram[1];
        let first = match instructions {
            Instructions::RiscV => assembled(&|asm| {
                asm.start_riscv(stack, address(FAULT));
                asm.set(R0, address(START) as i32);
                asm.jump_to(R0, false);
            }),
            _ => [stack, address(START)]
                .into_iter()
                .chain([address(FAULT); 14])
                .flat_map(u32::to_le_bytes)
                .collect(),
        };
        let mut image = Vec::new();
        for (offset, bytes) in [
            (0, first),
            (NAMES, format!(":tt\0{INPUTS}\0").into_bytes()),
            (FAULT, assembled(&|asm| exit(asm, false))),
            (LAP, assembled(&|asm| self.lap(asm, session.record[0]))),
            (START, assembled(&|asm| self.main(asm, session, address(LAP)))),
        ] {
            assert!(image.len() <= offset as usize, "the parts overlap");
            image.resize(offset as usize, 0);
            image.extend(bytes);
        }
        image
    }

    /// A C function that adds the time since the last lap to the step in its argument.
    fn lap(&self, asm: &mut Asm, record: u32) {
        let now = |asm: &mut Asm| match self.counter {
            Some(counter) => {
                asm.set(R1, counter as i32);
                asm.load(DType::I32, R1, R1, 0);
            }
            None => asm.instructions_retired(R1),
        };
        now(asm);
        asm.set(R2, record as i32);
        asm.load(DType::I32, R3, R2, 4 * Record::LAST_TIME);
        asm.apply(Op::Sub, R1, R3);
        asm.apply(Op::Left, R0, 3);
        asm.add(R0, R2);
        for (word, amount) in [(0, R1.into()), (1, Source::Number(1))] {
            asm.load(DType::I32, R3, R0, 4 * (Record::STEPS + word));
            asm.add(R3, amount);
            asm.store(DType::I32, R3, R0, 4 * (Record::STEPS + word));
        }
        now(asm);
        asm.store(DType::I32, R1, R2, 4 * Record::LAST_TIME);
        asm.jump_to(LINK, false);
    }

    fn main(&self, asm: &mut Asm, session: &Session, lap_address: u32) {
        const OPEN: i32 = 1;
        const WRITE: i32 = 5;
        const READ: i32 = 6;
        let [block, _, _, _, output, input, runs, lap_slot] = [0, 1, 2, 3, 4, 5, 6, 7].map(Slot);
        let request = |asm: &mut Asm, operation: i32, words: [i32; 2]| {
            asm.put(block, R0);
            (1..).zip(words).for_each(|(at, word)| asm.put(Slot(at), word));
            asm.set(R0, operation);
            asm.address_of(R1, block);
            asm.semihost();
        };
        let transfer = |asm: &mut Asm, operation, file: Slot, range: [u32; 2]| {
            asm.get(R0, file);
            request(asm, operation, range.map(|it| it as i32));
        };
        let lap = |asm: &mut Asm, step: i32| {
            asm.set(R0, step);
            asm.get(R1, lap_slot);
            asm.jump_to(R1, true);
        };
        let own_lap =
            |asm: &mut Asm, index: usize| lap(asm, index as i32 - (Record::STEPS / 2) as i32);

        prepare_core(asm);
        asm.enter(8);
        asm.put(lap_slot, lap_address as i32);
        for (file, name, mode, length) in
            [(output, NAMES, 5, 3), (input, NAMES + 4, 1, INPUTS.len())]
        {
            asm.set(R0, (self.boot + name) as i32);
            request(asm, OPEN, [mode, length as i32]);
            asm.put(file, R0);
        }
        asm.set(R4, Record::KNOWN_LENGTH / 2);
        [Record::IDLE, Record::EMPTY].into_iter().for_each(|it| own_lap(asm, it));
        let known = asm.here();
        asm.count_down(R4, known);
        own_lap(asm, Record::KNOWN);

        asm.repeat(runs, session.runs, [1, 1], |asm, _| {
            transfer(asm, READ, input, session.inputs);
            match session.model {
                Model::Steps { entry, bases, code, ref calls } => {
                    (0..).zip(bases).for_each(|(at, base)| asm.put(Slot(at), base as i32));
                    own_lap(asm, Record::IDLE);
                    for (step, &first) in (0..).zip(calls) {
                        asm.address_of(R0, block);
                        [(R1, first), (R2, code), (R3, entry)]
                            .into_iter()
                            .for_each(|(to, it)| asm.set(to, it as i32));
                        asm.jump_to(R3, true);
                        lap(asm, step);
                    }
                }
                Model::Function { address, arena } => {
                    own_lap(asm, Record::IDLE);
                    [(R0, arena), (R1, lap_address), (R3, address)]
                        .into_iter()
                        .for_each(|(to, it)| asm.set(to, it as i32));
                    asm.jump_to(R3, true);
                    asm.when(R0, Test::Unequal, 0, |asm| exit(asm, false));
                }
            }
            transfer(asm, WRITE, output, session.outputs);
            transfer(asm, WRITE, output, session.record);
        });
        transfer(asm, WRITE, output, session.ram);
        exit(asm, true);
    }

    /// The stack that the program takes for itself.
    pub fn own_stack(instructions: Instructions) -> usize {
        Asm::new(instructions, 0).enter(8)
    }
}

/// Turns on the registers of floats and vectors. ARMv6-M is to fault where it would on its own core.
fn prepare_core(asm: &mut Asm) {
    const COPROCESSOR_ACCESS: (u32, i32) = (0xe000_ed88, 0xf << 20);
    const TRAP_UNALIGNED: (u32, i32) = (0xe000_ed14, 0x208);
    if asm.is_riscv() {
        return;
    }
    let (register, value) = if asm.has_dsp() { COPROCESSOR_ACCESS } else { TRAP_UNALIGNED };
    asm.set(R0, register as i32);
    asm.set(R1, value);
    asm.store(DType::I32, R1, R0, 0);
}

fn exit(asm: &mut Asm, succeeds: bool) {
    const EXIT: i32 = 0x18;
    asm.set(R0, EXIT);
    asm.set(R1, if succeeds { 0x20026 } else { 0x20023 });
    asm.semihost();
}
