//! `ports = f16` and `ports(image = u8(scale = 1 / 255, channels_last))`.

use std::str::FromStr;

use syn::{BinOp, Expr, Lit, UnOp};

use super::syntax::{Entry, call, entries, expected, flag, identifier, list, plain};
use crate::declared::problems::{refusal, spanned, unknown};
use crate::import::{PortFormat, PortFormats};
use crate::{DType, Error};

const SETTINGS: [&str; 5] = ["scale", "shift", "mean", "std", "channels_last"];

pub(super) fn formats(entry: &Entry) -> syn::Result<PortFormats> {
    let mut formats = PortFormats::default();
    let items = match call(&entry.value).filter(|(name, _)| *name == "ports") {
        Some((_, items)) => Vec::from_iter(items),
        None => vec![&entry.value],
    };
    for item in items {
        let named =
            matches!(plain(item), Expr::Assign(_)).then(|| Entry::parse(item)).transpose()?;
        let format = format(named.as_ref().map_or(item, |it| &it.value))?;
        let outcome = formats.set(named.as_ref().map(|it| &*it.name), format);
        outcome.map_err(|error| spanned(item, &error))?;
    }
    Ok(formats)
}

fn format(expr: &Expr) -> syn::Result<PortFormat> {
    let (name, settings) = match call(expr) {
        Some((name, settings)) => (name.clone(), entries(settings)?),
        None => (identifier(expr)?, Vec::new()),
    };
    let text = name.to_string();
    let types = PortFormat::TYPES.map(DType::name);
    let dtype = DType::from_name(&text);
    let dtype = dtype.ok_or_else(|| unknown(format!("there is no type `{text}`"), &text, &types));
    let mut format = dtype.and_then(PortFormat::new).map_err(|error| spanned(&name, &error))?;
    let (mut mean, mut deviation) = (vec![0.0], vec![1.0]);
    for Entry { name, key, value } in &settings {
        match name.as_str() {
            "scale" => format.scale = list(value, number)?,
            "shift" => format.shift = list(value, number)?,
            "mean" => mean = list(value, number)?,
            "std" => deviation = list(value, number)?,
            "channels_last" => format.channels_last = flag(value)?,
            _ => {
                let error = unknown(format!("a port has no setting `{name}`"), name, &SETTINGS);
                return Err(spanned(key, &error));
            }
        }
    }
    let lengths = [&format.scale, &format.shift, &mean, &deviation].map(Vec::len);
    let channels = lengths.into_iter().max().unwrap_or(1);
    if lengths.iter().any(|&length| length != 1 && length != channels) {
        let error =
            refusal("these lists differ in length", "give one number, or one for each channel");
        return Err(spanned(expr, &error));
    }
    let at = |numbers: &[f64], channel: usize| numbers[channel % numbers.len()];
    let scale = (0..channels).map(|c| at(&format.scale, c) / at(&deviation, c));
    let shift = (0..channels).map(|c| (at(&format.shift, c) - at(&mean, c)) / at(&deviation, c));
    (format.scale, format.shift) = (scale.collect(), shift.collect());
    let is_sound = format.scale.iter().all(|&it| (it as f32).is_normal())
        && format.shift.iter().all(|&it| (it as f32).is_finite());
    match is_sound {
        true => Ok(format),
        false => Err(expected(expr, "finite numbers, with no `scale` or `std` of zero")),
    }
}

/// A literal, or a quotient such as `1 / 255`, which is never rounded to a whole number.
fn number(expr: &Expr) -> syn::Result<f64> {
    match plain(expr) {
        Expr::Lit(syn::ExprLit { lit: Lit::Int(number), .. }) => number.base10_parse(),
        Expr::Lit(syn::ExprLit { lit: Lit::Float(number), .. }) => number.base10_parse(),
        Expr::Unary(it) if matches!(it.op, UnOp::Neg(_)) => number(&it.expr).map(|x| -x),
        Expr::Binary(it) if matches!(it.op, BinOp::Div(_)) => {
            Ok(number(&it.left)? / number(&it.right)?)
        }
        _ => Err(expected(expr, "a number, such as `0.5` or `1 / 255`")),
    }
}

/// As a declaration writes it, such as `u8(scale = 1 / 255)`.
impl FromStr for PortFormat {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        /// The parser recurses into brackets and signs.
        const MOST_MARKS: usize = 64;
        let help =
            "write a port's format like f16, or u8(scale=1/255,mean=[0.5,0.4,0.4],channels_last)";
        let nests =
            |part: &str| part.matches(|c: char| c.is_ascii_punctuation()).count() > MOST_MARKS;
        let is_deep =
            text.matches(['(', '[', '{']).count() > MOST_MARKS || text.split(',').any(nests);
        let expr = Some(text).filter(|_| !is_deep).and_then(|text| syn::parse_str(text).ok());
        let expr = expr.ok_or_else(|| refusal("this is no format of a port", help))?;
        format(&expr).map_err(|error| Error::new(error.to_string()))
    }
}
