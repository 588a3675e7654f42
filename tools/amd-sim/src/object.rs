//! Loading a code object: its image, its instructions and its kernels' descriptors.

use std::io::Write;
use std::process::{Command, Stdio};

use elf::ElfBytes;
use elf::endian::LittleEndian;
use elf::note::Note;
use rmpv::Value;

use crate::Result;
use crate::chip::Chip;
use crate::isa::Program;

type Elf<'a> = ElfBytes<'a, LittleEndian>;

pub struct Object {
    pub file: Vec<u8>,
    pub chip: &'static str,
    /// The loaded segments, each at its address.
    pub image: Vec<u8>,
    pub program: Program,
    pub kernels: Vec<Kernel>,
}

pub struct Kernel {
    pub name: String,
    /// The offset of its first instruction in the image.
    pub entry: u64,
    pub descriptor: Descriptor,
    pub arguments: Vec<Argument>,
    pub most_threads: u64,
}

pub struct Argument {
    pub offset: usize,
    pub bytes: usize,
    /// Such as `global_buffer`. The runtime supplies those that start with `hidden_`.
    pub kind: String,
}

/// The 64 bytes from which the hardware sets up a wave, as LLVM's AMDGPU guide lays them out.
pub struct Descriptor([u32; 16]);

impl Descriptor {
    pub fn lds_bytes(&self) -> u32 {
        self.0[0]
    }

    pub fn scratch_bytes(&self) -> u32 {
        self.0[1]
    }

    pub fn argument_bytes(&self) -> u32 {
        self.0[2]
    }

    /// Whether it asks for the `at`th of the values that can start in the first scalar registers.
    pub fn wants_user_value(&self, at: usize) -> bool {
        self.0[14] >> at & 1 != 0
    }

    pub fn user_registers(&self) -> usize {
        (self.0[13] >> 1 & 31) as usize
    }

    pub fn wants_group_id(&self, axis: usize) -> bool {
        self.0[13] >> (7 + axis) & 1 != 0
    }

    pub fn wants_scratch_offset(&self) -> bool {
        self.0[13] & 1 != 0
    }

    pub fn lanes(&self) -> usize {
        if self.0[14] >> 10 & 1 != 0 { 32 } else { 64 }
    }

    fn check(&self) -> Result<()> {
        const NEAREST_WITH_DENORMALS: u32 = 0xf0;
        let refusals = [
            (self.0[12] >> 12 & 0xff != NEAREST_WITH_DENORMALS, "another floating-point mode"),
            (self.0[13] >> 10 & 1 != 0, "the workgroup information register"),
            (self.0[14] >> 11 & 1 != 0, "a dynamic stack"),
            (self.0[14] >> 16 != 0, "preloaded arguments"),
        ];
        let refusal = refusals.iter().find(|refusal| refusal.0);
        refusal.map_or(Ok(()), |(_, what)| Err(format!("the simulator lacks {what}")))
    }
}

impl Object {
    pub fn load(bytes: &[u8], chip: &Chip) -> Result<Self> {
        let elf = Elf::minimal_parse(bytes).map_err(|error| error.to_string())?;
        let image = image(&elf).ok_or("its segments are corrupt")?;
        let metadata = metadata(&elf).ok_or("it has no AMDGPU metadata")?;
        let kernels = metadata["amdhsa.kernels"].as_array().into_iter().flatten();
        let kernels = kernels.map(|entry| kernel(&elf, &image, entry)).collect::<Option<Vec<_>>>();
        let kernels = kernels.ok_or("a kernel's metadata is corrupt")?;
        kernels.iter().try_for_each(|kernel| kernel.descriptor.check())?;
        let program = Program::decode(&disassemble(bytes)?, chip);
        Ok(Self { file: bytes.to_vec(), chip: chip.name, image, program, kernels })
    }
}

fn image(elf: &Elf<'_>) -> Option<Vec<u8>> {
    let mut image = Vec::new();
    for segment in elf.segments()?.iter().filter(|segment| segment.p_type == elf::abi::PT_LOAD) {
        let (start, data) = (segment.p_vaddr as usize, elf.segment_data(&segment).ok()?);
        image.resize(image.len().max(start + segment.p_memsz as usize), 0);
        image.get_mut(start..start + data.len())?.copy_from_slice(data);
    }
    Some(image)
}

fn metadata(elf: &Elf<'_>) -> Option<Value> {
    const NT_AMDGPU_METADATA: u64 = 32;
    let section = elf.section_header_by_name(".note").ok()??;
    elf.section_data_as_notes(&section).ok()?.find_map(|note| match note {
        Note::Unknown(mut note) if note.n_type == NT_AMDGPU_METADATA => {
            rmpv::decode::read_value(&mut note.desc).ok()
        }
        _ => None,
    })
}

fn kernel(elf: &Elf<'_>, image: &[u8], metadata: &Value) -> Option<Kernel> {
    let (symbols, names) = elf.dynamic_symbol_table().ok()??;
    let wanted = metadata[".symbol"].as_str();
    let symbol = symbols.iter().find(|symbol| names.get(symbol.st_name as usize).ok() == wanted)?;
    let words = image.get(symbol.st_value as usize..)?.first_chunk::<64>()?.as_chunks().0;
    let descriptor = Descriptor(std::array::from_fn(|at| u32::from_le_bytes(words[at])));
    let argument = |entry: &Value| {
        Some(Argument {
            offset: entry[".offset"].as_u64()? as usize,
            bytes: entry[".size"].as_u64()? as usize,
            kind: entry[".value_kind"].as_str()?.to_owned(),
        })
    };
    let arguments = metadata[".args"].as_array().into_iter().flatten();
    Some(Kernel {
        name: metadata[".name"].as_str()?.to_owned(),
        entry: symbol
            .st_value
            .wrapping_add(crate::isa::wave::join(descriptor.0[4], descriptor.0[5])),
        descriptor,
        arguments: arguments.map(argument).collect::<Option<_>>()?,
        most_threads: metadata[".max_flat_workgroup_size"].as_u64()?,
    })
}

fn disassemble(object: &[u8]) -> Result<String> {
    let program = std::env::var("AMD_SIM_OBJDUMP").unwrap_or_else(|_| "llvm-objdump-22".into());
    let failed = |error| format!("{program}: {error}; install LLVM 22, or set AMD_SIM_OBJDUMP");
    let mut command = Command::new(&program);
    command.args(["--disassemble", "-"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().map_err(failed)?;
    // It reads all of its input before it writes, so one thread can serve both pipes.
    let sent = child.stdin.take().expect("the input is a pipe").write_all(object);
    let output = child.wait_with_output().map_err(failed)?;
    if sent.is_err() || !output.status.success() {
        return Err(format!("{program} could not disassemble it"));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
