//! The facts of a build that a macro cannot see, which the facade's build script passes on.

use std::path::PathBuf;

use hardwire_kernels::targets::Architecture;
use proc_macro_crate::{FoundCrate, crate_name};
use proc_macro2::{Group, TokenStream};
use syn::LitStr;
use syn::parse::{ParseStream, Parser};

use crate::declared::{Declaration, refusal, spanned};
use crate::{Compiled, Error, Isa, Target};

/// The path of the `hardwire` crate, under the name that the user's Cargo.toml gives it.
pub fn facade() -> TokenStream {
    let name = match crate_name("hardwire") {
        Ok(FoundCrate::Name(name)) => name,
        // Its own tests know it by that name, as does a crate that Cargo does not build.
        Ok(FoundCrate::Itself) | Err(_) => "hardwire".to_owned(),
    };
    let name = quote::format_ident!("{name}");
    quote::quote!(::#name)
}

/// What the user's crate is being built for.
pub(super) struct Platform {
    /// The path of the `hardwire` crate.
    pub root: TokenStream,
    /// Such as `target_arch=x86_64`, `target_feature=avx2` and `feature=std`.
    facts: Vec<String>,
    /// Where weights wait for the assembler.
    pub scratch: PathBuf,
    /// The folder of the user's `Cargo.toml`.
    pub crate_root: PathBuf,
}

impl Platform {
    /// Reads `[path] "facts" "folder" (arguments) item`.
    pub fn parse_call(input: TokenStream) -> syn::Result<(Self, TokenStream, TokenStream)> {
        let parser = |input: ParseStream| {
            let root = input.parse::<Group>()?.stream();
            let facts = input.parse::<LitStr>()?.value().split(' ').map(String::from).collect();
            let scratch = input.parse::<LitStr>()?.value().into();
            let crate_root = std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or(".".into());
            let crate_root = std::path::absolute(&crate_root).unwrap_or(crate_root.into());
            let platform = Self { root, facts, scratch, crate_root };
            Ok((platform, input.parse::<Group>()?.stream(), input.parse()?))
        };
        parser.parse2(input)
    }

    /// What Cargo tells a build script, which is all but the facade's features.
    pub fn of_build_script() -> crate::Result<Self> {
        let folder = |name| {
            let outside = || Error::new(format!("{name} is not set: call this from build.rs"));
            std::env::var_os(name).map(PathBuf::from).ok_or_else(outside)
        };
        let mut facts = Vec::new();
        for (variable, values) in std::env::vars_os() {
            if let Some(name) = variable.to_string_lossy().strip_prefix("CARGO_CFG_") {
                let fact = |value| format!("{}={value}", name.to_lowercase());
                facts.extend(values.to_string_lossy().split(',').map(fact).collect::<Vec<_>>());
            }
        }
        facts.extend(std::env::var("TARGET").map(|triple| format!("triple={triple}")));
        let (scratch, crate_root) = (folder("OUT_DIR")?, folder("CARGO_MANIFEST_DIR")?);
        Ok(Self { root: facade(), facts, scratch, crate_root })
    }

    /// Whether a `cfg` of the target, or a feature of the `hardwire` crate, has this value.
    pub fn has(&self, name: &str, value: &str) -> bool {
        self.facts.iter().any(|fact| fact.split_once('=') == Some((name, value)))
    }

    /// The targets to compile for. Processors come last, and the fastest of them first.
    pub fn targets(&self, declaration: &Declaration) -> syn::Result<Vec<Target>> {
        let (settings, name) = (&declaration.settings, &declaration.module.name);
        if self.has("target_endian", "big") {
            return Err(spanned(name, &Error::new("models run only on little-endian processors")));
        }
        let is_gpu = |target: &Target| matches!(target, Target::Gpu(_));
        let gpus: Vec<_> = settings.targets.iter().filter(|(target, _)| is_gpu(target)).collect();
        if let Some((target, at)) = gpus.first().filter(|_| !self.has("feature", "gpu")) {
            let help = "in Cargo.toml, write `hardwire = { .., features = [\"gpu\"] }`";
            return Err(spanned(at, &refusal(format!("{target} needs the `gpu` feature"), help)));
        }
        let is_listed = |isa: Isa| settings.targets.iter().any(|(x, _)| *x == Target::Cpu(isa));
        let mut cpus: Vec<Isa> = Isa::all().rev().filter(|&x| is_listed(x)).collect();
        cpus.retain(|&isa| self.can_have(isa));
        let cores = Isa::microcontrollers().filter(|&x| is_listed(x) && self.can_have(x));
        // Firmware cannot probe its core, so it takes the first that it need not be told about.
        let named = cores.clone().find(|&x| self.holds_code_of(x) && !self.promises(x));
        match named.or(cores.clone().rfind(|&x| self.holds_code_of(x))) {
            Some(core) => cpus = vec![core],
            None => cpus.extend(cores.take(1)),
        }
        if settings.targets.is_empty() {
            let hosted =
                || Isa::default_for(self.architecture(), |name| self.has("target_feature", name));
            cpus.push(Isa::microcontrollers().rfind(|&x| self.promises(x)).unwrap_or_else(hosted));
        }
        if let Some((target, at)) = settings.targets.iter().find(|(target, _)| !is_gpu(target))
            && cpus.is_empty()
        {
            let message = format!("the crate is being built for a processor that has no {target}");
            let mut help =
                format!("list one that it has too: `target = [\"{target}\", \"portable\"]`");
            help.extend(target.core().map(|core| format!(", or build for {}", core.triple)));
            return Err(spanned(at, &refusal(message, help)));
        }
        match &settings.threads {
            Some(at) if cpus.is_empty() => {
                let help = "remove it, or list a processor in `target` too";
                return Err(spanned(at, &refusal("`threads` has no effect on a GPU", help)));
            }
            Some(at) if settings.options.threads > 1 && !self.has("feature", "std") => {
                let help = "remove it, or turn on the `std` feature of `hardwire`";
                return Err(spanned(at, &refusal("threads need the standard library", help)));
            }
            _ => {}
        }
        let gpus = gpus.into_iter().map(|(target, _)| target.clone());
        Ok(gpus.chain(cpus.into_iter().map(Target::Cpu)).collect())
    }

    /// Whether the kernels of an instruction set exist on this architecture.
    pub fn can_have(&self, isa: Isa) -> bool {
        let is_firmware = self.has("target_os", "none");
        isa.builds_for(self.architecture())
            && (isa.core.is_none() || !is_firmware || self.holds_code_of(isa))
    }

    /// The build, or its twin if the crate is not for its core.
    pub fn runnable(&self, compiled: Compiled) -> Compiled {
        match compiled {
            Compiled { twin: Some(twin), target: Target::Cpu(isa), .. }
                if !self.holds_code_of(isa) =>
            {
                *twin
            }
            compiled => compiled,
        }
    }

    fn triple(&self) -> &str {
        self.facts.iter().find_map(|fact| fact.strip_prefix("triple=")).unwrap_or_default()
    }

    fn holds_code_of(&self, isa: Isa) -> bool {
        isa.core.is_some_and(|core| core.suits(self.triple()))
    }

    /// Whether every processor that the crate can run on has this core's instructions.
    fn promises(&self, isa: Isa) -> bool {
        isa.core.is_some_and(|core| core.default_for.iter().any(|it| self.triple().starts_with(it)))
    }

    fn architecture(&self) -> Architecture {
        let is =
            |name, feature| self.has("target_arch", name) && self.has("target_feature", feature);
        match (is("x86_64", "sse2"), is("aarch64", "neon")) {
            (true, _) => Architecture::X86,
            (_, true) => Architecture::Arm,
            _ => Architecture::Other,
        }
    }
}
