//! What a compiled GPU kernel takes of the chip, from the records in its object.

use elf::ElfBytes;
use elf::endian::LittleEndian;
use elf::note::Note;

type Elf<'a> = ElfBytes<'a, LittleEndian>;

/// A kernel's registers and memory.
#[derive(Clone, Copy)]
pub struct Usage {
    /// The 32-bit registers of each thread, with CDNA's accumulators.
    pub registers: u64,
    /// AMD's registers for a whole wave.
    pub scalar_registers: Option<u64>,
    /// The registers that AMD's compiler had to move out to memory.
    pub spilled_registers: Option<u64>,
    /// A workgroup's shared memory, which AMD calls LDS.
    pub shared_bytes: u64,
    /// Each thread's own memory, for spills and for arrays that registers cannot hold.
    pub scratch_bytes: u64,
}

impl Usage {
    /// Of the one kernel in an AMD code object or a cubin.
    pub fn of(object: &[u8]) -> Option<Self> {
        let elf = Elf::minimal_parse(object).ok()?;
        if elf.ehdr.e_machine == elf::abi::EM_AMDGPU { amd(&elf) } else { nvidia(&elf) }
    }
}

/// LLVM's AMDGPU guide describes the note.
fn amd(elf: &Elf<'_>) -> Option<Usage> {
    const NT_AMDGPU_METADATA: u64 = 32;
    let section = elf.section_header_by_name(".note").ok()??;
    let metadata = elf.section_data_as_notes(&section).ok()?.find_map(|note| match note {
        Note::Unknown(mut note) if note.n_type == NT_AMDGPU_METADATA => {
            rmpv::decode::read_value(&mut note.desc).ok()
        }
        _ => None,
    })?;
    let field = |name: &str| metadata["amdhsa.kernels"][0][name].as_u64();
    Some(Usage {
        registers: field(".vgpr_count")?,
        scalar_registers: field(".sgpr_count"),
        spilled_registers: Some(field(".vgpr_spill_count")? + field(".sgpr_spill_count")?),
        shared_bytes: field(".group_segment_fixed_size")?,
        scratch_bytes: field(".private_segment_fixed_size")?,
    })
}

fn nvidia(elf: &Elf<'_>) -> Option<Usage> {
    const FRAME_SIZE: u8 = 0x11;
    const REGISTER_COUNT: u8 = 0x2f;
    let section = |name| elf.section_header_by_name(name).ok().flatten();
    let (records, _) = elf.section_data(&section(".nv.info")?).ok()?;
    Some(Usage {
        registers: greatest(records, REGISTER_COUNT)?,
        scalar_registers: None,
        spilled_registers: None,
        shared_bytes: section(".nv.shared.hardwire").map_or(0, |shared| shared.sh_size),
        scratch_bytes: greatest(records, FRAME_SIZE)?,
    })
}

/// An attribute over all functions. Its record is a head, a function's symbol and the value.
fn greatest(mut records: &[u8], wanted: u8) -> Option<u64> {
    /// The only format in which the head's last two bytes are the length of a body.
    const SIZED: u8 = 4;
    let mut found = None;
    while let Some((&[format, attribute, low, high], rest)) = records.split_first_chunk() {
        let length = if format == SIZED { u16::from_le_bytes([low, high]).into() } else { 0 };
        let (body, rest) = rest.split_at_checked(length)?;
        if attribute == wanted {
            found = found.max(Some(u32::from_le_bytes(*body.last_chunk()?).into()));
        }
        records = rest;
    }
    found
}
