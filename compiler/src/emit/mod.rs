//! Prints a compiled declaration as the Rust module that replaces it.

mod blob;
mod block;
mod build_script;
mod cpu;
mod custom;
mod either;
mod firmware;
mod generate;
mod gpu;
mod links;
mod methods;
mod platform;
mod ports;
mod program;
mod running;
mod summary;

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::ItemMod;

pub use self::build_script::build_script;
pub use self::firmware::firmware_build;
pub use self::generate::generate;
use self::platform::Platform;
pub use self::platform::facade;
use self::ports::Ports;
use crate::declared::{Declaration, Declared, spanned};
use crate::{Compiled, Error, Isa, Target, compile_after};

/// Expands the facade's call: its path, the facts of the build, the arguments and the module.
pub fn expand(input: TokenStream) -> TokenStream {
    let (platform, arguments, item) = match Platform::parse_call(input) {
        Ok(call) => call,
        Err(error) => return error.to_compile_error(),
    };
    let module: ItemMod = match syn::parse2(item.clone()) {
        Ok(module) => module,
        Err(_) => {
            let error = Error::new("`#[hardwire::model]` goes on a module")
                .with_help("write `mod name { fn forward(..) -> .. { .. } }`");
            let error = spanned(&item.into_iter().next(), &error);
            return error.to_compile_error();
        }
    };
    // rustc passes over every use of a module that holds an error, so nothing follows from one.
    let items = Declaration::parse(arguments.clone(), &module)
        .and_then(|declaration| Model::compile(&platform, &arguments, &declaration)?.items())
        .unwrap_or_else(syn::Error::into_compile_error);
    let links = links::to_vocabulary(&platform.root, &module);
    wrap(&module, quote!(#items #links))
}

/// The user's module, with other contents.
fn wrap(ItemMod { attrs, vis, ident, .. }: &ItemMod, items: TokenStream) -> TokenStream {
    let (outer, inner): (Vec<_>, Vec<_>) =
        attrs.iter().partition(|attribute| matches!(attribute.style, syn::AttrStyle::Outer));
    quote! {
        #(#outer)*
        #[allow(dead_code, unused_imports, unused_unsafe, clippy::all, clippy::pedantic)]
        #vis mod #ident { #(#inner)* #items }
    }
}

/// A declaration, compiled for each of its targets.
struct Model<'a> {
    platform: &'a Platform,
    arguments: &'a TokenStream,
    declaration: &'a Declaration,
    declared: Declared,
    /// The fastest first.
    cpus: Vec<Compiled>,
    gpus: Vec<Compiled>,
}

impl<'a> Model<'a> {
    fn compile(
        platform: &'a Platform,
        arguments: &'a TokenStream,
        declaration: &'a Declaration,
    ) -> syn::Result<Self> {
        let targets = platform.targets(declaration)?;
        let mut declared = declaration.run(&platform.crate_root, targets[0].clone())?;
        declared.options.fellows.retain(|&isa| targets.contains(&Target::Cpu(isa)));
        let (mut cpus, mut gpus) = (Vec::<Compiled>::new(), Vec::new());
        for target in targets {
            let is_unasked = target.core().is_some() && declaration.settings.targets.is_empty();
            let earlier = cpus.last().filter(|it| it.target.core().is_none());
            let mut compiled = compile_for(&declared, target, earlier);
            // A core that nobody named must bring machine code, and must not break a budget.
            if is_unasked && !compiled.as_ref().is_ok_and(|it| it.machine_code().is_some()) {
                let portable = compile_for(&declared, Target::Cpu(Isa::named("portable")), None);
                compiled = portable.or(compiled);
            }
            let compiled = compiled.map_err(|error| declaration.locate(&error))?;
            match compiled.target {
                Target::Cpu(_) => cpus.push(platform.runnable(compiled)),
                Target::Gpu(_) => gpus.push(compiled),
            }
        }
        Ok(Self { platform, arguments, declaration, declared, cpus, gpus })
    }

    fn builds(&self) -> impl Iterator<Item = &Compiled> {
        self.gpus.iter().chain(&self.cpus)
    }

    /// The build that the constants and the documentation describe.
    fn first(&self) -> &Compiled {
        self.builds().next().expect("a model has a target")
    }

    /// The build whose weights start with this one's, and so hold them for both.
    fn owner_of_weights<'b>(&'b self, build: &'b Compiled) -> &'b Compiled {
        let holds = |other: &&Compiled| match (build.target.gpu(), other.target.gpu()) {
            _ if other.target == build.target => true,
            (None, None) => other.weights.starts_with(&build.weights),
            _ => other.weights == build.weights,
        };
        let holders = self.builds().filter(holds);
        holders.min_by_key(|other| std::cmp::Reverse(other.weights.len())).unwrap_or(build)
    }

    fn error(&self, error: &Error) -> syn::Error {
        spanned(&self.declaration.module.name, error)
    }

    /// Everything inside the module.
    fn items(&self) -> syn::Result<TokenStream> {
        let ports = (0..self.declared.entries.len()).map(|entry| Ports::new(self, entry));
        let ports = ports.collect::<crate::Result<Vec<_>>>().map_err(|error| self.error(&error))?;
        methods::check(&ports)?;
        let models = match (&self.cpus[..], &self.gpus[..]) {
            (_, []) => cpu::model(self, &ports, quote!(Model))?,
            ([], _) => gpu::model(self, &ports, quote!(Model))?,
            _ => either::model(self, &ports)?,
        };
        let (root, types, constants) =
            (&self.platform.root, ports.iter().map(Ports::items), summary::constants(self));
        let (exported, steps) =
            (self.declaration.module.exported_constants(), summary::steps(self));
        let (tracking, warnings) = (self.tracking(), self.warnings());
        Ok(quote! {
            use #root::__private as hw;
            use hw::Engine as _;
            #(#exported)*
            #(#types)*
            #constants
            #models
            #steps
            #tracking
            #warnings
        })
    }

    /// Cargo watches the files that rustc reads, but not those that a macro does. In a function
    /// that nothing calls they cost a read, and are neither evaluated nor stored.
    fn tracking(&self) -> TokenStream {
        let files = self.declared.files.iter().map(|file| file.to_string_lossy());
        let variables = &self.declared.variables;
        quote! {
            fn __track_files() {
                #(let _ = ::core::option_env!(#variables);)*
                #(let _ = ::core::include_bytes!(#files);)*
            }
        }
    }

    /// A macro has no stable way to warn, but the use of a deprecated item does.
    fn warnings(&self) -> TokenStream {
        let mut warnings: Vec<&String> = self.builds().flat_map(|build| &build.warnings).collect();
        warnings.dedup();
        let usage = quote_spanned!(self.declaration.module.name.span()=> hardwire);
        quote! {#(
            const _: () = {
                #[deprecated(note = #warnings)]
                #[allow(non_upper_case_globals)]
                const hardwire: () = ();
                #usage
            };
        )*}
    }
}

/// The macro and the build script must plan alike.
fn compile_for(
    declared: &Declared,
    target: Target,
    earlier: Option<&Compiled>,
) -> crate::Result<Compiled> {
    let mut options = declared.options.clone();
    if let Target::Gpu(_) = target {
        options.threads = 1;
    }
    options.target = target;
    compile_after(earlier, &declared.graphs, &declared.entries, &options)
}
