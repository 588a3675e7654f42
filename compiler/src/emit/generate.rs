//! A model from a graph that a build script made.

use proc_macro2::TokenStream;
use quote::quote;
use syn::ItemMod;

use super::platform::Platform;
use super::{Model, build_script, compile_for, wrap};
use crate::declared::{Declaration, Declared, refusal};
use crate::files::write_atomically;
use crate::{Error, Graph, Options, Result, Target};

/// Compiles a graph in a build script, and writes the module `name` to `$OUT_DIR/NAME.rs`.
///
/// The module has all that `#[hardwire::model]` generates. The crate takes it in with
/// `include!(concat!(env!("OUT_DIR"), "/NAME.rs"));`. Set the target in `options`: their default
/// suits the machine that the script runs on.
pub fn generate(name: &str, graph: &Graph, options: &Options) -> Result<()> {
    let platform = Platform::of_build_script()?;
    let module: ItemMod = syn::parse_str(&format!("pub mod {name} {{}}"))
        .map_err(|_| Error::new(format!("{name:?} cannot be the name of a module")))?;
    let target = options.target.clone();
    if let Target::Cpu(isa) = target
        && !platform.can_have(isa)
    {
        let message = format!("the crate is being built for a processor that has no {target}");
        return Err(refusal(message, "set `options.target`"));
    }
    let declared = Declared::of_graph(name, graph, options);
    let compiled = compile_for(&declared, target, None)?;
    let (cpus, gpus) = match compiled.target {
        Target::Cpu(_) => (vec![platform.runnable(compiled)], Vec::new()),
        Target::Gpu(_) => {
            build_script::build_now(&compiled)?;
            (Vec::new(), vec![compiled])
        }
    };
    let plain = |error: syn::Error| Error::new(error.to_string());
    let arguments = &TokenStream::new();
    let declaration = &Declaration::parse(quote!(), &module).map_err(plain)?;
    let model = Model { platform: &platform, arguments, declaration, declared, cpus, gpus };
    let source = wrap(&module, model.items().map_err(plain)?).to_string();
    write_atomically(&platform.scratch.join(format!("{name}.rs")), source.as_bytes())
}
