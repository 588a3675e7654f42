//! Running a microcontroller's model in QEMU, and counting its instructions.

use std::process::{Command, Stdio};

use hardwire_kernels::targets::Core;
use hardwire_program::{ALIGN, Step};

use crate::back::micro::board::{Board, INPUTS, Model, Record, Session};
use crate::error::{ensure, refusal};
use crate::files::write_atomically;
use crate::{Compiled, Error, Result, Tensor};

/// What RAM holds until the model writes it.
const PAINT: u8 = 0xa5;
/// The bytes on each side of the arena, which must stay painted.
const GUARD: usize = 256;
const STACK: usize = 32 << 10;
/// The room for the statics of Rust, besides the fast RAM.
const STATICS: usize = 256;

/// One plan of a model, on the board that has its core.
pub struct Emulator<'a> {
    compiled: &'a Compiled,
    plan: usize,
    core: Core,
    board: &'static Board,
}

/// What some runs gave, and took.
#[derive(Debug)]
pub struct Emulated {
    /// Those of each run.
    pub outputs: Vec<Vec<Tensor>>,
    /// Those of each step in the first run. They are not cycles.
    pub instructions: Vec<u64>,
    /// The bytes of the image: the weights, the schedule and all the code that ran.
    pub flash_bytes: usize,
    /// The deepest that the stack went.
    pub stack_bytes: usize,
}

impl<'a> Emulator<'a> {
    /// The model must be compiled for a microcontroller.
    pub fn new(compiled: &'a Compiled, plan: usize) -> Result<Self> {
        let core = compiled.target.core();
        let core =
            core.ok_or_else(|| Error::new(format!("{} is no microcontroller", compiled.target)))?;
        Ok(Self { compiled, plan, core, board: Board::of(&core) })
    }

    /// The calls of each step, if all are machine code.
    fn calls(&self) -> Option<Vec<usize>> {
        let program = self.compiled.program();
        let of_step = |step: &Step| match *step {
            Step::Custom { call } => Some(self.compiled.code.custom_calls[call].native?.calls),
            _ => None,
        };
        program.list(program.schedules()[self.plan].steps).iter().map(of_step).collect()
    }

    /// If some steps are Rust's: the `main.rs` and the linker script of the flat image that
    /// [`Self::run`] then needs. The crate has the dependencies of [`crate::emit::firmware_build`].
    pub fn rust_sources(
        &self,
        build: impl FnOnce() -> Result<String>,
    ) -> Result<Option<[String; 2]>> {
        if self.calls().is_some() {
            return Ok(None);
        }
        let (arena, plan, Board { flash, ram, .. }) =
            (self.compiled.arena_bytes(), self.plan, self.board);
        let main = format!(
            "#![no_std]\n#![no_main]\nuse hardwire_runtime::{{Engine, cpu}};\n{}
            #[unsafe(no_mangle)]
            #[unsafe(link_section = \".start\")]
            unsafe extern \"C\" fn _start(arena: *mut u8, lap: extern \"C\" fn(usize)) -> u32 {{
                let (arena, mut alone) = (unsafe {{ core::slice::from_raw_parts_mut(arena, {arena}) }}, cpu::Alone);
                let Some(mut machine) = cpu::Machine::new(&BUILD, arena, &mut alone) else {{ return 1 }};
                machine.execute({plan}, Some(&mut |step| lap(step))).is_err().into()
            }}
            #[panic_handler]
            fn panic(_: &core::panic::PanicInfo) -> ! {{
                loop {{ unsafe {{ core::ptr::read_volatile(0x0fff_fff0 as *const u32) }}; }}
            }}",
            build()?
        );
        let script = format!(
            "SECTIONS {{
                .text {flash:#x} : {{ KEEP(*(.start)) *(.text .text.*) *(.rodata .rodata.* .srodata .srodata.*) }}
                .bss {ram:#x} (NOLOAD) : {{ *(.sbss .sbss.* .bss .bss.*) }}
                /DISCARD/ : {{ *(.ARM.exidx .ARM.exidx.* .eh_frame) }}
            }}"
        );
        Ok(Some([main, script]))
    }

    /// Runs the plan on each set of inputs in turn, from the first states.
    pub fn run(&self, image: Option<&[u8]>, runs: &[Vec<Tensor>]) -> Result<Emulated> {
        let (compiled, &Board { flash, ram, room, .. }) = (self.compiled, self.board);
        let (plan, contents) = (&compiled.plans[self.plan], compiled.program().contents());
        let record = STATICS + compiled.fast_ram_bytes();
        let record = record..record + 4 * (Record::STEPS + 2 * plan.steps.len());
        let arena = (record.end + GUARD).next_multiple_of(ALIGN);
        let arena = arena..arena + compiled.arena_bytes();
        let mut memory = vec![PAINT; (arena.end + GUARD + STACK).next_multiple_of(ALIGN)];
        memory[..record.end].fill(0);
        let states = &mut memory[arena.start..][..contents.state_bytes];
        match contents.initial_state.get() {
            Some(offset) => states.copy_from_slice(&compiled.weights[offset..][..states.len()]),
            None => states.fill(0),
        }
        let in_ram = |start: usize, length: usize| [ram + start as u32, length as u32];
        let (image, model, flash_bytes) = self.model(image, ram + arena.start as u32)?;
        ensure!(
            image.len().max(memory.len()) <= room,
            "the model does not fit the emulated board's {room} bytes"
        );
        let [inputs, outputs] = [&plan.inputs, &plan.outputs]
            .map(|it| in_ram(arena.start + it.block.start, it.block.len()));
        let (record, whole) = (in_ram(record.start, record.len()), in_ram(0, memory.len()));
        let session = Session { model, runs: runs.len(), inputs, outputs, record, ram: whole };
        let boot = self.board.program(self.core.instructions, &session);
        let files = [(self.board.boot, &boot[..]), (flash, &image), (ram, &memory)];
        let printed = self.emulate(files, &self.blocks(runs)?)?;

        let each = (outputs[1] + record[1]) as usize;
        ensure!(
            printed.len() == runs.len() * each + memory.len(),
            "QEMU printed {} bytes",
            printed.len()
        );
        let (reports, memory) = printed.split_at(runs.len() * each);
        let mut guards =
            memory[arena.start - GUARD..arena.start].iter().chain(&memory[arena.end..][..GUARD]);
        ensure!(
            guards.all(|&byte| byte == PAINT),
            "the model wrote outside its arena, or overflowed the stack"
        );
        let untouched =
            memory[arena.end..].iter().take_while(|&&byte| byte == PAINT).count() / 4 * 4;
        let stack_bytes =
            memory.len() - arena.end - untouched - Board::own_stack(self.core.instructions);
        let tensors = |report: &[u8]| {
            let bytes =
                |port: &crate::plan::Port| report[port.offset..][..port.ty.bytes()].to_vec();
            plan.outputs
                .ports
                .iter()
                .map(|port| Tensor::from_bytes(port.ty.clone(), bytes(port)))
                .collect()
        };
        let instructions =
            reports.get(outputs[1] as usize..each).map(instructions).unwrap_or_default();
        let outputs = reports.chunks(each).map(tensors).collect::<Result<_>>()?;
        Ok(Emulated { outputs, instructions, flash_bytes, stack_bytes })
    }

    /// The image, how a run calls it, and the flash that it stands for.
    fn model(&self, image: Option<&[u8]>, arena: u32) -> Result<(Vec<u8>, Model, usize)> {
        let (compiled, &Board { flash, ram, .. }) = (self.compiled, self.board);
        let Some(calls) = self.calls() else {
            let image = image.ok_or_else(|| {
                Error::new("some of the model's steps need an image built by Rust")
            })?;
            let address = flash + u32::from(self.core.triple.starts_with("thumb"));
            return Ok((image.to_vec(), Model::Function { address, arena }, image.len()));
        };
        let mut image = compiled.weights.to_vec();
        image.resize(image.len().next_multiple_of(4), 0);
        let (code, machine) = (flash + image.len() as u32, compiled.machine_code());
        image.extend(machine.iter().flat_map(|it| it.bytes()));
        let (entry, bases) =
            (code + machine.map_or(0, |it| it.entry() as u32), [0, arena, flash, ram]);
        let calls = calls.into_iter().map(|at| flash + at as u32).collect();
        Ok((image, Model::Steps { entry, bases, code, calls }, compiled.flash_bytes()))
    }

    /// The block of inputs of each run.
    fn blocks(&self, runs: &[Vec<Tensor>]) -> Result<Vec<u8>> {
        let (ports, mut bytes) = (&self.compiled.plans[self.plan].inputs, Vec::new());
        for inputs in runs {
            let suit = inputs.iter().map(Tensor::ty).eq(ports.ports.iter().map(|it| it.ty.clone()));
            ensure!(suit, "the inputs must have exactly the sizes of one of the model's schedules");
            let mut block = vec![0; ports.block.len()];
            for (port, input) in ports.ports.iter().zip(inputs) {
                block[port.offset..][..port.ty.bytes()].copy_from_slice(&input.to_bytes());
            }
            bytes.append(&mut block);
        }
        Ok(bytes)
    }

    /// What QEMU prints, with these bytes at these addresses.
    fn emulate(&self, memories: [(u32, &[u8]); 3], inputs: &[u8]) -> Result<Vec<u8>> {
        let Board { program, package, arguments, .. } = *self.board;
        let folder = tempfile::tempdir()
            .map_err(|error| Error::new(format!("cannot make a folder: {error}")))?;
        let write = |name: &str, bytes| write_atomically(&folder.path().join(name), bytes);
        let mut qemu = Command::new(program);
        qemu.args(arguments).args([
            "-display",
            "none",
            "-nic",
            "none",
            "-serial",
            "none",
            "-monitor",
            "none",
            "-semihosting",
        ]);
        for (address, bytes) in memories.into_iter().filter(|it| !it.1.is_empty()) {
            write(&address.to_string(), bytes)?;
            qemu.args(["-device", &format!("loader,file={address},addr={address},force-raw=on")]);
        }
        write(INPUTS, inputs)?;
        let output =
            qemu.current_dir(folder.path()).stdin(Stdio::null()).output().map_err(|error| {
                refusal(
                    format!("cannot run {program}: {error}"),
                    format!("install QEMU 7.2 or later: apt install {package}"),
                )
            })?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "the run failed in {program}. {}", complaint.trim());
        Ok(output.stdout)
    }
}

/// Those of each step, from a record of ticks.
fn instructions(record: &[u8]) -> Vec<u64> {
    let words = Vec::from_iter(
        record.as_chunks().0.iter().map(|&word| f64::from(u32::from_le_bytes(word))),
    );
    let [empty, known] = [Record::EMPTY, Record::KNOWN].map(|lap| words[Record::word(lap)]);
    // Each board's rate has two decimals at most.
    let rate = ((known - empty) / Record::KNOWN_LENGTH as f64 * 100.0).round() / 100.0;
    let of_step = |lap: &[f64]| ((lap[0] / rate).round() - lap[1] * (empty / rate).round()) as u64;
    words[Record::STEPS..].chunks(2).map(of_step).collect()
}
