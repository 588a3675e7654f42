//! The items of a declaration.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::parse::{ParseStream, Parser};
use syn::{Attribute, Block, FnArg, Ident, Item, ItemConst, Pat, PatType, Signature, Type};

use super::Settings;
use super::custom::CustomSettings;
use super::problems::{Problems, refusal, spanned};
use crate::Error;
use crate::graph::entries::FORWARD;

/// A module's functions, constants and type aliases, by name.
pub(crate) struct Module {
    pub name: Ident,
    pub(super) functions: BTreeMap<String, Function>,
    /// The functions that are marked `#[entry]`, in their order.
    pub(super) entries: Vec<String>,
    /// The entries that are not written, since they are signatures of the file.
    pub(super) implied: OnceCell<Vec<Ident>>,
    pub(super) constants: BTreeMap<String, ItemConst>,
    pub(super) aliases: BTreeMap<String, Type>,
    /// They serve only the paths of custom operators.
    pub imports: Vec<syn::ItemUse>,
}

/// `forward`, an entry, a helper or a custom operator.
pub(super) struct Function {
    pub attributes: Vec<Attribute>,
    pub signature: Signature,
    pub parameters: Vec<Parameter>,
    pub body: Option<Block>,
    pub custom: Option<CustomSettings>,
    /// What its `#[entry(..)]` says.
    pub entry: Option<Settings>,
}

impl Function {
    /// Whether it is an `#[entry]` with a `#[next]` and no result.
    pub fn only_sets_states(&self) -> bool {
        let sets = |parameter: &Parameter| find(&parameter.syntax.attrs, "next").is_some();
        self.entry.is_some()
            && matches!(self.signature.output, syn::ReturnType::Default)
            && self.parameters.iter().any(sets)
    }
}

pub(super) struct Parameter {
    /// Empty if the parameter is a pattern.
    pub name: String,
    pub syntax: PatType,
}

impl Module {
    pub fn parse(item: &syn::ItemMod) -> syn::Result<Self> {
        let Some((_, items)) = &item.content else {
            let error = refusal("a model's items must be written inline", "end it with `{ .. }`");
            return Err(spanned(&item.ident, &error));
        };
        let mut module = Self {
            name: item.ident.clone(),
            functions: BTreeMap::new(),
            entries: Vec::new(),
            implied: OnceCell::new(),
            constants: BTreeMap::new(),
            aliases: BTreeMap::new(),
            imports: Vec::new(),
        };
        let mut problems = Problems::default();
        for item in items {
            problems.check(module.add(item));
        }
        problems.finish().map(|()| module)
    }

    fn add(&mut self, item: &Item) -> syn::Result<()> {
        let foreign = || {
            let help = "it cannot see items outside itself; move this one out, or its contents in";
            spanned(
                item,
                &refusal("a model holds only functions, constants and type aliases", help),
            )
        };
        match item {
            Item::Fn(function) => {
                let body = Some((*function.block).clone());
                self.add_function(function.attrs.clone(), function.sig.clone(), body)
            }
            Item::Verbatim(tokens) => {
                let (attributes, signature) =
                    bodiless.parse2(tokens.clone()).map_err(|_| foreign())?;
                self.add_function(attributes, signature, None)
            }
            Item::Const(constant) => {
                check_attributes(&constant.attrs, &[])?;
                insert(&mut self.constants, &constant.ident, constant.clone())
            }
            Item::Type(alias) => insert(&mut self.aliases, &alias.ident, (*alias.ty).clone()),
            Item::Use(import) => {
                self.imports.push(import.clone());
                Ok(())
            }
            _ => Err(foreign()),
        }
    }

    fn add_function(
        &mut self,
        attributes: Vec<Attribute>,
        signature: Signature,
        body: Option<Block>,
    ) -> syn::Result<()> {
        let name = signature.ident.clone();
        let entry = find(&attributes, "entry").map(Settings::of_entry).transpose()?;
        let is_entry = name == FORWARD || entry.is_some();
        check_attributes(&attributes, &["entry", if is_entry { "outputs" } else { "custom" }])?;
        self.entries.extend(entry.as_ref().map(|_| super::value::text(&name)));
        let custom = find(&attributes, "custom").map(CustomSettings::parse).transpose()?;
        if !is_entry && custom.is_some() == body.is_some() {
            let help = "a helper has a body; a custom operator has `#[custom(..)]` and ends in `;`";
            return Err(spanned(
                &name,
                &refusal(format!("`{name}` must have one definition"), help),
            ));
        }
        let allowed: &[&str] = if is_entry { &["name", "next", "initial", "fill"] } else { &[] };
        let parameter = |argument: &FnArg| match argument {
            FnArg::Receiver(receiver) => {
                Err(spanned(receiver, &refusal("there is no `self` here", "take `w: Weights`")))
            }
            FnArg::Typed(syntax) => {
                check_attributes(&syntax.attrs, allowed)?;
                let name = match &*syntax.pat {
                    Pat::Ident(pattern) => super::value::text(&pattern.ident),
                    _ => String::new(),
                };
                Ok(Parameter { name, syntax: syntax.clone() })
            }
        };
        let parameters = signature.inputs.iter().map(parameter).collect::<syn::Result<_>>()?;
        let function = Function { attributes, signature, parameters, body, custom, entry };
        insert(&mut self.functions, &name, function)
    }

    /// The Rust paths of the custom operators, by their text, with the user's spans.
    pub fn custom_paths(&self) -> BTreeMap<String, TokenStream> {
        let settings = self.functions.values().filter_map(|function| function.custom.as_ref());
        settings.flat_map(CustomSettings::paths).map(|path| (path.to_string(), path)).collect()
    }

    /// An error at the name of a function, or else at the module's.
    pub fn error_at(&self, function: &str, error: &Error) -> syn::Error {
        spanned(self.functions.get(function).map_or(&self.name, |x| &x.signature.ident), error)
    }

    /// The name of a function as it is written, and its documentation.
    pub fn heading(&self, function: &str) -> Option<(&Ident, Vec<&Attribute>)> {
        let Some(Function { attributes, signature, .. }) = self.functions.get(function) else {
            return Some((self.implied.get()?.iter().find(|it| *it == function)?, Vec::new()));
        };
        Some((&signature.ident, attributes.iter().filter(|it| it.path().is_ident("doc")).collect()))
    }

    /// The `pub` constants and those that they mention, for the generated module to keep.
    pub fn exported_constants(&self) -> Vec<&ItemConst> {
        let is_public = |constant: &&ItemConst| !matches!(constant.vis, syn::Visibility::Inherited);
        let mut kept: Vec<&ItemConst> = self.constants.values().filter(is_public).collect();
        let mut pending: Vec<TokenTree> = kept.iter().flat_map(ToTokens::to_token_stream).collect();
        while let Some(token) = pending.pop() {
            if let TokenTree::Group(group) = &token {
                pending.extend(group.stream());
            } else if let Some(constant) = self.constants.get(&token.to_string())
                && !kept.iter().any(|known| known.ident == constant.ident)
            {
                kept.push(constant);
                pending.extend(constant.to_token_stream());
            }
        }
        kept
    }
}

/// The attribute of this name.
pub(super) fn find<'a>(attributes: &'a [Attribute], name: &str) -> Option<&'a Attribute> {
    attributes.iter().find(|attribute| attribute.path().is_ident(name))
}

/// Refuses attributes that would otherwise be dropped unnoticed, such as `cfg`.
pub(super) fn check_attributes(attributes: &[Attribute], allowed: &[&str]) -> syn::Result<()> {
    const HARMLESS: &[&str] = &["doc", "allow", "expect", "inline", "rustfmt"];
    for attribute in attributes {
        let name = attribute.path().segments[0].ident.to_string();
        if !HARMLESS.contains(&name.as_str()) && !allowed.contains(&name.as_str()) {
            let message = format!("`#[{name}]` has no meaning here");
            return Err(spanned(
                attribute.path(),
                &super::problems::unknown(message, &name, allowed),
            ));
        }
    }
    Ok(())
}

fn bodiless(input: ParseStream) -> syn::Result<(Vec<Attribute>, Signature)> {
    let attributes = input.call(Attribute::parse_outer)?;
    input.parse::<syn::Visibility>()?;
    let signature = input.parse()?;
    input.parse::<syn::Token![;]>()?;
    Ok((attributes, signature))
}

fn insert<T>(items: &mut BTreeMap<String, T>, name: &Ident, item: T) -> syn::Result<()> {
    match items.insert(super::value::text(name), item) {
        None => Ok(()),
        Some(_) => Err(spanned(name, &Error::new(format!("`{name}` is defined twice")))),
    }
}
