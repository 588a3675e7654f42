//! Finding a clang for an AMD GPU. An old ROCm's may not know the GPU, where a later one does.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;

use super::search;

/// That of ROCm 5.7.
const OLDEST: u32 = 17;

/// The first that builds for this target, and the line that gives its version.
pub(super) fn find(target: &str) -> Option<(PathBuf, String)> {
    static ANSWERS: Mutex<BTreeMap<PathBuf, Option<String>>> = Mutex::new(BTreeMap::new());
    let mut answers = ANSWERS.lock().expect("asking does not panic");
    search::clangs().into_iter().find_map(|clang| {
        let answer = answers.entry(clang.clone()).or_insert_with(|| ask(&clang));
        Some((clang, version_if_able(answer.as_deref()?, target)?.to_owned()))
    })
}

/// Its version, and the GPUs that it knows.
fn ask(clang: &Path) -> Option<String> {
    let arguments = ["--target=amdgcn-amd-amdhsa", "-nogpulib", "--print-supported-cpus"];
    let output = Command::new(clang).args(arguments).stdin(Stdio::null()).output().ok()?;
    Some(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}

fn version_if_able<'a>(answer: &'a str, target: &str) -> Option<&'a str> {
    let major = |line: &str| line.split_once("clang version ")?.1.split('.').next()?.parse().ok();
    let knows = answer.lines().any(|line| line.trim() == target);
    answer.lines().find(|line| knows && major(line) >= Some(OLDEST))
}

#[cfg(test)]
mod tests {
    use super::version_if_able;

    #[test]
    fn a_clang_must_be_recent_and_know_the_target() {
        let version = "AMD clang version 18.0.0git (roc-6.3.0)";
        let answer = format!("{version}\nAvailable CPUs for this target:\n\n\tgfx90a\n\tgfx942\n");
        assert_eq!(version_if_able(&answer, "gfx942"), Some(version));
        assert_eq!(version_if_able(&answer, "gfx950"), None);
        assert_eq!(version_if_able(&answer.replace("18.", "16."), "gfx90a"), None);
    }
}
