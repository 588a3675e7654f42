//! Links a static library of Rust into one object, which keeps its symbols to itself.
//!
//! Rust's archive defines a panic handler, `memcpy`, `sinf` and the compiler's helpers. Those would
//! clash with a second model's, or take the place of the firmware's own. No linker is sure to be at
//! hand that could hide them.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::io::Cursor;

use ar_archive_writer::{
    ArchiveKind, DEFAULT_OBJECT_READER, NewArchiveMember, write_archive_to_stream,
};
use object::elf::{SHF_ALLOC, SHF_EXECINSTR, SHF_WRITE, STB_GLOBAL, STB_LOCAL};
use object::read::archive::ArchiveFile;
use object::read::elf::{ElfFile32, SectionHeader};
use object::write::{self, SymbolSection};
use object::{
    BinaryFormat, LittleEndian as Little, Object, ObjectSection, ObjectSymbol, RelocationTarget,
    SectionFlags, SectionIndex, SectionKind, SymbolFlags, SymbolIndex, SymbolKind, SymbolScope,
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;
/// A member of the archive, and the index of a section or a symbol in it.
type Item = (usize, usize);

/// An archive of one object, with what the `exports` need and no other global symbol.
pub(super) fn seal(archive: &[u8], name: &str, exports: &[String]) -> Result<Vec<u8>> {
    let members = Members::read(archive)?;
    let find = |name: &String| members.globals.get(name.as_bytes()).copied();
    let exports =
        exports.iter().map(find).collect::<Option<Vec<_>>>().ok_or("it lacks a function")?;
    let object = members.link(&exports)?;
    let member = NewArchiveMember::new(object, &DEFAULT_OBJECT_READER, format!("{name}.o"));
    let mut sealed = Cursor::new(Vec::new());
    write_archive_to_stream(&mut sealed, &[member], ArchiveKind::Gnu, false, None)?;
    Ok(sealed.into_inner())
}

struct Members<'a> {
    files: Vec<ElfFile32<'a, Little>>,
    /// The first definition of each.
    globals: BTreeMap<&'a [u8], Item>,
}

impl<'a> Members<'a> {
    fn read(archive: &'a [u8]) -> Result<Self> {
        let (mut files, mut globals) = (Vec::new(), BTreeMap::new());
        for member in ArchiveFile::parse(archive)?.members() {
            let file = ElfFile32::parse(member?.data(archive)?)?;
            for symbol in file.symbols().filter(|it| it.is_global() && !it.is_undefined()) {
                globals.entry(symbol.name_bytes()?).or_insert((files.len(), symbol.index().0));
            }
            files.push(file);
        }
        Ok(Self { files, globals })
    }

    /// The definition that a relocation in a member leads to.
    fn target(&self, member: usize, target: RelocationTarget) -> Result<Item> {
        let RelocationTarget::Symbol(index) = target else { Err("a relocation has no symbol")? };
        let symbol = self.files[member].symbol_by_index(index)?;
        if symbol.is_local() {
            return Ok((member, index.0));
        }
        let missing = || format!("nothing defines {}", symbol.name().unwrap_or_default());
        Ok(*self.globals.get(symbol.name_bytes()?).ok_or_else(missing)?)
    }

    /// The sections that these symbols lead to.
    fn reached(&self, mut symbols: Vec<Item>) -> Result<BTreeSet<Item>> {
        let mut sections = BTreeSet::new();
        while let Some((member, symbol)) = symbols.pop() {
            let file = &self.files[member];
            let index = file.symbol_by_index(SymbolIndex(symbol))?.section_index();
            let index = index.ok_or("a symbol has no section")?;
            if sections.insert((member, index.0)) {
                for (_, relocation) in file.section_by_index(index)?.relocations() {
                    symbols.push(self.target(member, relocation.target())?);
                }
            }
        }
        Ok(sections)
    }

    fn link(&self, exports: &[Item]) -> Result<Vec<u8>> {
        let (own, first) = (exports[0].0, &self.files[exports[0].0]);
        let mut linked =
            write::Object::new(BinaryFormat::Elf, first.architecture(), first.endianness());
        linked.flags = first.flags();
        // A linker compares these with the firmware's.
        let attributes =
            [".ARM.attributes", ".riscv.attributes"].map(|it| first.section_by_name(it));
        let attributes = attributes.iter().flatten().map(|it| (own, it.index().0));
        let mut sections = BTreeMap::new();
        for (member, index) in self.reached(exports.to_vec())?.into_iter().chain(attributes) {
            let old = self.files[member].section_by_index(SectionIndex(index))?;
            let (header, is_empty) = (old.elf_section_header(), old.kind().is_bss());
            let kind = if is_empty { old.kind() } else { SectionKind::Elf(header.sh_type(Little)) };
            let id = linked.add_section(Vec::new(), old.name_bytes()?.to_vec(), kind);
            let new = linked.section_mut(id);
            let flags = header.sh_flags(Little) & (SHF_ALLOC | SHF_WRITE | SHF_EXECINSTR);
            new.flags = SectionFlags::Elf { sh_flags: flags.into() };
            match is_empty {
                true => _ = new.append_bss(old.size(), old.align().max(1)),
                false => new.set_data(old.data()?, old.align().max(1)),
            }
            sections.insert((member, index), id);
        }
        let mut symbols = BTreeMap::new();
        for (member, file) in self.files.iter().enumerate() {
            for old in file.symbols() {
                let section = old.section_index().and_then(|it| sections.get(&(member, it.0)));
                let (Some(&section), item) = (section, (member, old.index().0)) else { continue };
                let (scope, binding) = match exports.contains(&item) {
                    true => (SymbolScope::Dynamic, STB_GLOBAL),
                    false => (SymbolScope::Compilation, STB_LOCAL),
                };
                let st_info = binding << 4 | old.elf_symbol().st_type();
                let new = write::Symbol {
                    name: old.name_bytes()?.to_vec(),
                    value: old.elf_symbol().st_value.get(Little).into(),
                    size: old.size(),
                    kind: if old.kind() == SymbolKind::Section {
                        old.kind()
                    } else {
                        SymbolKind::Label
                    },
                    scope,
                    weak: false,
                    section: SymbolSection::Section(section),
                    flags: SymbolFlags::Elf { st_info, st_other: 0 },
                };
                symbols.insert(item, linked.add_symbol(new));
            }
        }
        for (&(member, index), &id) in &sections {
            for (offset, old) in
                self.files[member].section_by_index(SectionIndex(index))?.relocations()
            {
                let (symbol, addend) = (symbols[&self.target(member, old.target())?], old.addend());
                linked.add_relocation(
                    id,
                    write::Relocation { offset, symbol, addend, flags: old.flags() },
                )?;
            }
        }
        Ok(linked.write()?)
    }
}
