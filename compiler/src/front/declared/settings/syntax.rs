//! The small grammar of attributes: `name = value`, `name(..)` and `name`.

use quote::ToTokens;
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::{Expr, ExprLit, Ident, Lit, LitStr, Token};

use crate::Error;
use crate::declared::spanned;

pub type Expressions = Punctuated<Expr, Token![,]>;

/// One argument of an attribute.
#[derive(Clone)]
pub struct Entry {
    pub name: String,
    /// The name as written: an identifier or a string.
    pub key: Expr,
    /// What follows `=`, the whole of a call, or `true` for a bare name.
    pub value: Expr,
}

impl Entry {
    pub fn parse(item: &Expr) -> syn::Result<Self> {
        let (key, value) = match plain(item) {
            Expr::Assign(assign) => (&*assign.left, (*assign.right).clone()),
            Expr::Call(call) => (&*call.func, item.clone()),
            Expr::Path(_) => (item, syn::parse_quote_spanned!(identifier(item)?.span()=> true)),
            _ => return Err(expected(item, "`name = value`")),
        };
        Ok(Self { name: word(key)?, key: key.clone(), value })
    }

    /// The entries inside `name(..)`.
    pub fn nested(&self) -> syn::Result<Vec<Entry>> {
        let form = || expected(&self.key, &format!("`{}(name = value, ..)`", self.name));
        entries(call(&self.value).ok_or_else(form)?.1)
    }
}

/// Parses entries, of which no two may have one name.
pub fn entries(items: &Expressions) -> syn::Result<Vec<Entry>> {
    let mut entries: Vec<Entry> = Vec::new();
    for item in items {
        let entry = Entry::parse(item)?;
        if entries.iter().any(|known| known.name == entry.name) {
            return Err(spanned(
                &entry.key,
                &Error::new(format!("`{}` is given twice", entry.name)),
            ));
        }
        entries.push(entry);
    }
    Ok(entries)
}

pub fn expected(found: &dyn ToTokens, wanted: &str) -> syn::Error {
    spanned(found, &Error::new(format!("expected {wanted}")))
}

/// An expression without its parentheses, or the invisible ones that `macro_rules!` adds.
pub fn plain(expr: &Expr) -> &Expr {
    match expr {
        Expr::Group(group) => plain(&group.expr),
        Expr::Paren(paren) => plain(&paren.expr),
        _ => expr,
    }
}

/// The identifier that is the whole of an expression.
pub fn as_identifier(expr: &Expr) -> Option<&Ident> {
    match plain(expr) {
        Expr::Path(path) => path.path.get_ident(),
        _ => None,
    }
}

/// The name and the arguments of `name(..)`.
pub fn call(expr: &Expr) -> Option<(&Ident, &Expressions)> {
    match plain(expr) {
        Expr::Call(call) => Some((as_identifier(&call.func)?, &call.args)),
        _ => None,
    }
}

pub fn identifier(expr: &Expr) -> syn::Result<Ident> {
    as_identifier(expr).cloned().ok_or_else(|| expected(expr, "a name"))
}

pub fn string(expr: &Expr) -> syn::Result<LitStr> {
    match plain(expr) {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => Ok(text.clone()),
        _ => Err(expected(expr, "text in quotes")),
    }
}

/// A name, with or without quotes.
pub fn word(expr: &Expr) -> syn::Result<String> {
    match as_identifier(expr) {
        Some(name) => Ok(name.unraw().to_string()),
        None => string(expr).map(|text| text.value()),
    }
}

pub fn flag(expr: &Expr) -> syn::Result<bool> {
    match plain(expr) {
        Expr::Lit(ExprLit { lit: Lit::Bool(flag), .. }) => Ok(flag.value),
        _ => Err(expected(expr, "`true` or `false`")),
    }
}

pub fn integer<T: std::str::FromStr<Err: std::fmt::Display>>(expr: &Expr) -> syn::Result<T> {
    match plain(expr) {
        Expr::Lit(ExprLit { lit: Lit::Int(number), .. }) => number.base10_parse(),
        _ => Err(expected(expr, "a whole number")),
    }
}

/// `[a, b]`, or one item by itself.
pub fn list<T>(expr: &Expr, item: fn(&Expr) -> syn::Result<T>) -> syn::Result<Vec<T>> {
    match plain(expr) {
        Expr::Array(array) => array.elems.iter().map(item).collect(),
        single => Ok(vec![item(single)?]),
    }
}
