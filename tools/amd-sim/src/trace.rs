//! Recording launches, for `replay.py` to repeat in an emulator that others wrote.
//!
//! With `AMD_SIM_TRACE=FOLDER`, the first launch of each kernel gets a folder there. It holds the
//! code object, `launch.json`, and each block that an argument points into, before and after a few
//! of the workgroups.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;

use crate::Result;
use crate::dispatch::Dispatch;
use crate::memory::Memory;

/// A launch that reaches more memory than this is not recorded.
const MOST_BYTES: usize = 16 << 20;

/// Records a launch if that is asked for, and leaves the memory as it was.
pub fn record(dispatch: &Dispatch, memory: &mut Memory) -> Result<()> {
    let Some(root) = std::env::var_os("AMD_SIM_TRACE") else { return Ok(()) };
    let (object, kernel) = (&dispatch.function.object, dispatch.function.kernel());
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((&object.file, &kernel.name));
    let folder = Path::new(&root).join(format!("{}-{hash:016x}", object.chip));
    let pointers = dispatch.arguments.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it));
    let before: BTreeMap<u64, Vec<u8>> = pointers.filter_map(|it| memory.contents(it)).collect();
    let ([width, 1, 1], [threads, 1, 1]) = (dispatch.grid, dispatch.block) else { return Ok(()) };
    if folder.exists() || before.values().map(Vec::len).sum::<usize>() > MOST_BYTES {
        return Ok(());
    }
    let (mut groups, mut instructions) = (vec![0, width / 2, width - 1], 0);
    groups.dedup();
    dispatch.run_groups(memory, &mut instructions, groups.iter().map(|&x| [x, 0, 0]))?;

    let arguments: String = dispatch.arguments.iter().map(|byte| format!("{byte:02x}")).collect();
    let launch = format!(
        r#"{{"chip": {:?}, "kernel": {:?}, "threads": {threads}, "groups": {groups:?}, "lds": {}, "instructions": {instructions}, "arguments": "{arguments}", "blocks": {:?}}}"#,
        object.chip,
        kernel.name,
        dispatch.lds_bytes(),
        Vec::from_iter(before.keys()),
    );
    let mut files = vec![("object.elf".to_owned(), object.file.clone())];
    for (start, bytes) in before {
        let (_, after) = memory.contents(start).expect("no kernel frees a block");
        memory.restore(start, &bytes);
        files.extend([(format!("{start}.before"), bytes), (format!("{start}.after"), after)]);
    }
    files.push(("launch.json".to_owned(), launch.into_bytes()));
    let write = |(name, bytes): (String, Vec<u8>)| std::fs::write(folder.join(name), bytes);
    let written =
        std::fs::create_dir_all(&folder).and_then(|()| files.into_iter().try_for_each(write));
    written.map_err(|error| format!("cannot write {}: {error}", folder.display()))
}
