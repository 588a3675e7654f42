//! The one home of flags that work around a compiler's faults on some targets.

/// The start of the targets' names, and the flags.
const WORKAROUNDS: &[(&str, &str)] = &[
    // Clang 22 moves WMMA instructions, and the loads of their factors, into the branch that
    // guards a ragged tile's stores. The lanes that skip the branch then supply no factors.
    ("gfx1", "-mllvm -disable-machine-sink"),
];

pub(super) fn flags(target: &str) -> String {
    let needed = WORKAROUNDS.iter().filter(|(start, _)| target.starts_with(start));
    needed.map(|(_, flags)| format!(" {flags}")).collect()
}
