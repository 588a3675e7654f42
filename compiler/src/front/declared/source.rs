//! Finds the declarations in a Rust source file, without rustc.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use proc_macro2::TokenStream;
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{ItemMod, Meta, Token};

use super::problems::{listed, refusal, unknown};
use super::settings::syntax::string;
use super::{Declaration, Declared};
use crate::{Error, Isa, Result, Target, files};

/// Reads and runs the declaration in a Rust file. `name` chooses among several.
///
/// Its paths start from the nearest folder above the file that holds a package. Without a
/// `target`, it is for the one that a plain `cargo build` would choose here. With several, it is
/// for the fastest that this processor has.
pub fn load(file: &Path, name: Option<&str>) -> Result<Declared> {
    load_with(file, name, &BTreeMap::new())
}

/// [`load`], with one size for each of the dimensions that `dims` names.
pub fn load_with(
    file: &Path,
    name: Option<&str>,
    dims: &BTreeMap<String, usize>,
) -> Result<Declared> {
    let bytes = files::map(file)?;
    let text = files::text(&bytes).map_err(|error| error.at(file.display()))?;
    let located = |errors| in_file(file, errors);
    let found = declarations(&text, Conditions::Plain).map_err(located)?;
    let (arguments, module) = choose(&found, name).map_err(|error| error.at(file.display()))?;
    let mut declaration = Declaration::parse(arguments.clone(), module).map_err(located)?;
    declaration.pin(dims).map_err(|error| error.at(file.display()))?;
    let mut declared =
        declaration.run(&crate_root(file), Target::Cpu(Isa::default())).map_err(located)?;
    let all = Isa::microcontrollers().rev().chain(Isa::all());
    let present = all.rev().filter(|isa| isa.is_present()).map(Target::Cpu);
    let is_listed = |target: &Target| declaration.settings.targets.iter().any(|(x, _)| x == target);
    declared.options.target =
        present.into_iter().find(is_listed).unwrap_or(declared.options.target);
    Ok(declared)
}

/// The arguments of an attribute, and the module that it is on.
pub(crate) type Found = (TokenStream, ItemMod);

/// How to decide a `cfg`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Conditions {
    /// As Cargo tells a build script. What it does not know may hold or not.
    OfBuild,
    /// For this machine, with no feature on.
    Plain,
}

/// Every module with a `model` attribute that may be in force, at any depth.
pub(crate) fn declarations(source: &str, conditions: Conditions) -> syn::Result<Vec<Found>> {
    struct Finder(Vec<Found>, Conditions);

    impl Visit<'_> for Finder {
        fn visit_item_mod(&mut self, module: &ItemMod) {
            let metas = || module.attrs.iter().map(|attribute| &attribute.meta);
            let conditions = metas().filter(|meta| meta.path().is_ident("cfg")).flat_map(nested);
            let is_off = conditions.into_iter().any(|meta| self.1.decide(&meta) == Some(false));
            if is_off && self.1 == Conditions::OfBuild {
                return;
            }
            let found = metas().flat_map(|meta| self.1.model_arguments(meta));
            self.0.extend(found.map(|arguments| (arguments, module.clone())).collect::<Vec<_>>());
            visit::visit_item_mod(self, module);
        }
    }

    let mut finder = Finder(Vec::new(), conditions);
    finder.visit_file(&syn::parse_file(source)?);
    Ok(finder.0)
}

impl Conditions {
    fn model_arguments(self, meta: &Meta) -> Vec<TokenStream> {
        let name = meta.path().segments.last().map(|last| last.ident.to_string());
        match (name.as_deref(), meta) {
            (Some("model"), Meta::List(list)) => vec![list.tokens.clone()],
            (Some("model"), _) => vec![TokenStream::new()],
            (Some("cfg_attr"), _) => match &nested(meta)[..] {
                [condition, rest @ ..] if self.decide(condition) != Some(false) => {
                    rest.iter().flat_map(|meta| self.model_arguments(meta)).collect()
                }
                _ => Vec::new(),
            },
            _ => Vec::new(),
        }
    }

    /// Whether a condition holds, if that is known.
    fn decide(self, condition: &Meta) -> Option<bool> {
        let name = condition.path().get_ident()?.to_string();
        let parts: Vec<_> = nested(condition).iter().map(|part| self.decide(part)).collect();
        let any_is = |value| match parts.contains(&Some(value)) {
            true => Some(true),
            false => parts.iter().all(Option::is_some).then_some(false),
        };
        match (name.as_str(), condition) {
            ("not", _) => parts.first()?.map(|holds| !holds),
            ("any", _) => any_is(true),
            ("all", _) => any_is(false).map(|fails| !fails),
            _ if self == Self::Plain => Some(holds_here(&name, condition)),
            (_, Meta::NameValue(pair)) => {
                let value = string(&pair.value).ok()?.value();
                let values = std::env::var(format!("CARGO_CFG_{}", name.to_uppercase())).ok()?;
                Some(values.split(',').any(|known| known == value))
            }
            _ => None,
        }
    }
}

/// Whether a condition names this machine's processor or system.
fn holds_here(name: &str, condition: &Meta) -> bool {
    use std::env::consts::{ARCH, FAMILY, OS};
    let Meta::NameValue(pair) = condition else { return name == FAMILY };
    let value = string(&pair.value).map(|value| value.value()).unwrap_or_default();
    [("target_arch", ARCH), ("target_os", OS), ("target_family", FAMILY)].contains(&(name, &value))
}

/// What stands between the parentheses of an attribute.
fn nested(meta: &Meta) -> Vec<Meta> {
    let parser = Punctuated::<Meta, Token![,]>::parse_terminated;
    let items = meta.require_list().and_then(|list| list.parse_args_with(parser));
    items.map(Vec::from_iter).unwrap_or_default()
}

fn choose<'a>(found: &'a [Found], name: Option<&str>) -> Result<&'a Found> {
    let names: Vec<String> = found.iter().map(|(_, module)| module.ident.to_string()).collect();
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    let is_wanted = |(_, module): &&Found| name.is_none_or(|name| module.ident == name);
    match (&found.iter().filter(is_wanted).collect::<Vec<_>>()[..], name) {
        ([only], _) => Ok(only),
        ([], None) => Err(Error::new("there is no `#[hardwire::model]` module")),
        ([], Some(name)) => Err(unknown(format!("there is no model `{name}`"), name, &names)),
        (_, Some(name)) => {
            Err(refusal(format!("several models are called `{name}`"), "rename one"))
        }
        (_, None) => Err(refusal(
            format!("there are several models: {}", listed(&names)),
            format!("add `::{}` to the file's name to choose one", names[0]),
        )),
    }
}

/// Whether a folder has a package's manifest, and not just a workspace's.
pub(crate) fn is_package(folder: &Path) -> bool {
    let manifest = std::fs::read_to_string(folder.join("Cargo.toml")).unwrap_or_default();
    manifest.parse::<toml_edit::DocumentMut>().is_ok_and(|tables| tables.contains_key("package"))
}

fn crate_root(file: &Path) -> PathBuf {
    let file = std::path::absolute(file).unwrap_or_else(|_| file.to_owned());
    let mut folders = file.ancestors().skip(1);
    let root = folders.find(|folder| is_package(folder)).or(file.parent());
    root.unwrap_or(Path::new(".")).to_owned()
}

/// Every error, each after its `file:line:column`.
fn in_file(file: &Path, errors: syn::Error) -> Error {
    let located = errors.into_iter().map(|error| {
        let start = error.span().start();
        format!("{}:{}:{}: {error}", file.display(), start.line, start.column + 1)
    });
    Error::new(located.collect::<Vec<_>>().join("\n"))
}
