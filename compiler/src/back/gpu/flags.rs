//! The flags of the portable product kernel, in the manner of Composable Kernel's.

use super::machine::{Machine, Vendor};
use crate::{Config, Error, Result};

/// Each flag and its values, the usual one first.
const FLAGS: [(&str, &[&str]); 6] = [
    ("addressing", &["buffer", "pointer", "buffer_asm"]),
    ("cores", &["intrinsic", "off", "asm"]),
    ("fma", &["plain", "asm"]),
    ("offsets", &["computed", "advanced"]),
    ("pipeline", &["true", "false"]),
    ("unroll", &["true", "false"]),
];

/// Not a flag of its own: it says whether any of the others asks for assembly.
const ASM: (&str, &[&str]) = ("asm", &["true", "false"]);

/// Each flag that `asm` switches, with its value without assembly and with it.
const SPELLINGS: [(&str, &str, &str); 3] = [
    ("addressing", "buffer", "buffer_asm"),
    ("cores", "intrinsic", "asm"),
    ("fma", "plain", "asm"),
];

/// NVIDIA's kernels have no buffers, and are written in assembly throughout.
const AMD_ONLY: [&str; 4] = ["addressing", "asm", "cores", "fma"];

type Setting = (&'static str, &'static str);

/// A setting, and one that it needs. A rolled copy can keep neither a tile nor its offsets.
const NEEDS: [(Setting, Setting); 11] = [
    (("fma", "asm"), ("cores", "off")),
    (("cores", "intrinsic"), ("fma", "plain")),
    (("cores", "asm"), ("fma", "plain")),
    (("unroll", "false"), ("pipeline", "false")),
    (("unroll", "false"), ("offsets", "computed")),
    (("pipeline", "true"), ("unroll", "true")),
    (("offsets", "advanced"), ("unroll", "true")),
    (("stages", "3"), ("pipeline", "true")),
    (("stages", "3"), ("unroll", "true")),
    (("stages", "4"), ("pipeline", "true")),
    (("stages", "4"), ("unroll", "true")),
];

/// What one product allows.
#[derive(Clone, Copy)]
pub(super) struct Abilities {
    pub vendor: Vendor,
    /// Whether a buffer resource can cover each factor.
    pub buffers: bool,
    /// Whether the matrix cores take its type.
    pub cores: bool,
    pub sums_in_f32: bool,
}

impl Abilities {
    fn allow(self, setting: (&str, &str)) -> bool {
        match setting {
            ("addressing", "buffer" | "buffer_asm") => self.buffers,
            ("cores", "intrinsic" | "asm") => self.cores,
            ("fma", "asm") => self.sums_in_f32,
            _ => true,
        }
    }
}

/// A value for each flag.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Flags([Setting; FLAGS.len()]);

impl Flags {
    pub fn usual(abilities: Abilities) -> Self {
        Self(FLAGS.map(|(key, values)| {
            let allowed = values.iter().find(|value| abilities.allow((key, value)));
            (key, *allowed.expect("each flag has a value that needs nothing"))
        }))
    }

    /// These flags, with all that `config` asks for and the product allows.
    pub fn with_config(mut self, config: &Config, abilities: Abilities) -> Self {
        let given = |flags: Self| {
            let asked = settings().filter(|&(key, value)| config.get(key) == Some(value));
            asked.fold(flags, |flags, asked| flags.with(asked, abilities))
        };
        self = given(self);
        for (key, plain, assembly) in SPELLINGS {
            // The lanes multiply only where the cores do not.
            let idle = key == "fma" && !self.has("cores", "off");
            self = match config.get("asm") {
                Some("true") if self.has(key, plain) && !idle => {
                    self.with((key, assembly), abilities)
                }
                Some("false") if self.has(key, assembly) => self.with((key, plain), abilities),
                _ => self,
            };
        }
        given(self)
    }

    fn with(mut self, setting: Setting, abilities: Abilities) -> Self {
        let needed = NEEDS.into_iter().filter(|need| need.0 == setting).map(|need| need.1);
        for new in needed.chain([setting]).filter(|_| abilities.allow(setting)) {
            self.0.iter_mut().filter(|old| old.0 == new.0).for_each(|old| *old = new);
        }
        self
    }

    /// These flags, and for the tuner to try on AMD, each with one of them changed.
    pub fn variations(self, abilities: Abilities) -> Vec<Self> {
        let changed = settings().map(|setting| self.with(setting, abilities));
        let changed = changed.filter(|&flags| flags != self && abilities.vendor == Vendor::Amd);
        [self].into_iter().chain(changed).collect()
    }

    /// The stages that go with these flags. Those past two are tiles that the pipeline fetches early.
    pub fn stages(self) -> &'static [usize] {
        if self.has("pipeline", "true") { &[2, 1, 3, 4] } else { &[2, 1] }
    }

    pub fn has(self, key: &str, value: &str) -> bool {
        self.0.contains(&(key, value))
    }

    /// Where they differ from `usual`, as the end of an id.
    pub fn id(self, usual: Self) -> String {
        let unusual = self.0.into_iter().filter(|setting| !usual.0.contains(setting));
        unusual.map(|(key, value)| format!(" {key}={value}")).collect()
    }

    pub fn config(self, vendor: Vendor) -> Config {
        let assembly = self.0.iter().any(|(_, value)| value.ends_with("asm"));
        let all = self.0.into_iter().chain([(ASM.0, if assembly { "true" } else { "false" })]);
        let own = all.filter(|(key, _)| vendor == Vendor::Amd || !AMD_ONLY.contains(key));
        own.fold(Config::default(), |config, (key, value)| config.with(key, value))
    }
}

/// Lets `cores` choose between kernels that have no other flag.
pub(super) fn note_cores(config: &mut Config, used: bool, machine: &Machine) {
    if machine.vendor == Vendor::Amd {
        *config = config.clone().with("cores", if used { "intrinsic" } else { "off" });
    }
}

/// The settings of a kernel for few rows or few queries. On AMD, it has no cores and no assembly.
pub(super) fn thin_config(machine: &Machine) -> Config {
    let config = Config::default().with("algorithm", "thin");
    match machine.vendor {
        Vendor::Amd => config.with("cores", "off").with("asm", "false"),
        Vendor::Nvidia => config,
    }
}

/// Whether these settings ask for nothing that only the general kernels have.
pub(super) fn allows_thin(config: &Config, machine: &Machine) -> bool {
    let (own, flags) = (thin_config(machine), FLAGS.iter().chain([&ASM]).map(|flag| flag.0));
    let mut keys = flags.chain(["algorithm", "tile", "split", "stages", "taps"]);
    keys.all(|key| config.get(key).is_none_or(|value| own.get(key) == Some(value)))
}

fn settings() -> impl Iterator<Item = Setting> {
    FLAGS.into_iter().flat_map(|(key, values)| values.iter().map(move |&value| (key, value)))
}

/// Refuses flags that no step on this machine could have. `model` may be `config` itself.
pub(super) fn check(config: &Config, model: &Config, machine: &Machine) -> Result<()> {
    for (key, value) in config.iter() {
        let values = FLAGS.iter().chain([&ASM]).find(|flag| flag.0 == key).map(|flag| flag.1);
        let refuse = |why: String, help: &str| {
            Err(Error::new(format!("`{key} = {value}` {why}")).with_help(help))
        };
        let unmet = NEEDS.iter().find(|(setting, (other, needed))| {
            *setting == (key, value) && config.get(other).is_some_and(|given| given != *needed)
        });
        let banned = [config, model].iter().any(|config| config.get("asm") == Some("false"));
        if machine.vendor != Vendor::Amd && AMD_ONLY.contains(&key) {
            let why = format!("is a flag that {} lacks", machine.name);
            return refuse(why, "only AMD targets have it");
        } else if let Some(values) = values.filter(|values| !values.contains(&value)) {
            return refuse("is unknown".into(), &format!("`{key}` can be {}", values.join(", ")));
        } else if let Some((_, (other, needed))) = unmet {
            return refuse(format!("needs `{other} = {needed}`"), "leave one of them out");
        } else if banned && (value.ends_with("asm") || (key, value) == ("asm", "true")) {
            return refuse("is assembly, which `asm = false` bans".into(), "leave one of them out");
        }
    }
    Ok(())
}
