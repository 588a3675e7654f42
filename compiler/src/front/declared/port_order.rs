//! Whether order alone can say which port of a model file a name in a signature stands for.

use super::identifier;
use super::problems::{listed, refusal};
use crate::Result;
use crate::import::{DeclaredInput, Dim};
use crate::names::{quoted, slip};

/// A parameter of a signature, and the input that it was given.
pub(super) struct Pairing<'a> {
    pub parameter: &'a str,
    pub input: &'a DeclaredInput,
    /// Whether it took the next input in order, for want of a name that the file has.
    pub is_by_order: bool,
}

impl Pairing<'_> {
    /// Refuses an input that was taken in order, where the user may have meant another.
    ///
    /// `all` are the signature's pairings, and `inputs` those of the file that are not bound.
    pub fn check(&self, all: &[Self], inputs: &[&DeclaredInput]) -> Result<()> {
        if !self.is_by_order || inputs.len() < 2 {
            return Ok(());
        }
        let is_named = |input| all.iter().any(|it| !it.is_by_order && it.input == input);
        let is_rival = |input| !is_named(input) && could_share_a_type(input, self.input);
        let rivals = inputs.iter().filter(|&&input| is_rival(input));
        let rivals: Vec<&str> = rivals.map(|input| input.name.as_str()).collect();
        let (written, own) = (self.parameter, self.input.name.as_str());
        let is_misspelt = identifier(own, &[]) == own && typo(written, own).is_some();
        let follows_file =
            || all.iter().zip(inputs).all(|(pairing, &input)| pairing.input == input);
        let help = match likeliest(written, &rivals) {
            Some(meant) if meant != own || is_misspelt => {
                format!("did you mean {}? Write that, or `#[name = {meant:?}]`", quoted(meant))
            }
            None if rivals.len() > 1 && !follows_file() => {
                format!("it could be any of {}; `#[name = \"..\"]` says which", listed(&rivals))
            }
            _ => return Ok(()),
        };
        Err(refusal(format!("the file has no input `{written}`"), help))
    }
}

/// Refuses names for a file's outputs, which go by order, if they read as another order.
pub(super) fn check_outputs(written: &[String], outputs: &[String]) -> Result<()> {
    let names: Vec<&str> = outputs.iter().map(String::as_str).collect();
    for (name, own) in written.iter().zip(outputs) {
        if let Some(meant) = likeliest(name, &names).filter(|meant| meant != own) {
            let (own, meant) = (quoted(own), quoted(meant));
            let message = format!("`{name}` would be the file's output {own}, and not {meant}");
            let help = format!("the order is {}; `outputs = [..]` changes it", listed(outputs));
            return Err(refusal(message, help));
        }
    }
    Ok(())
}

/// The one port that `written` spells otherwise, shortens, lengthens or misspells.
fn likeliest<'a>(written: &str, ports: &[&'a str]) -> Option<&'a str> {
    let words = |name| identifier(name, &[]).split('_').map(String::from).collect::<Vec<_>>();
    let own = words(written);
    let distance = |&port: &&'a str| {
        let words = words(port);
        let distance = match () {
            () if port == written => 0,
            () if words.concat() == own.concat() => 1,
            () if shortens(&own, &words) || shortens(&words, &own) => 2,
            () => 2 + typo(written, port)?,
        };
        Some((distance, port))
    };
    let mut ranked: Vec<_> = ports.iter().filter_map(distance).collect();
    ranked.sort_unstable();
    match ranked[..] {
        [(least, _), (next, _), ..] if least == next => None,
        _ => ranked.first().map(|&(_, port)| port),
    }
}

/// Whether each word of one name is a word of the other, or the start of one.
fn shortens(short: &[String], long: &[String]) -> bool {
    let starts =
        |word: &String, whole: &String| word == whole || word.len() > 2 && whole.starts_with(word);
    short.iter().all(|word| long.iter().any(|whole| starts(word, whole)))
}

/// Names as short as `x` and `y` differ on purpose, and so do those that are numbered otherwise.
fn typo(written: &str, port: &str) -> Option<usize> {
    let digits = |name: &str| name.replace(|c: char| !c.is_ascii_digit(), "");
    slip(written, port).filter(|_| written.len() > 2 && digits(written) == digits(port))
}

fn could_share_a_type(a: &DeclaredInput, b: &DeclaredInput) -> bool {
    let agree = |(a, b): (&Dim, &Dim)| !matches!((a, b), (Dim::Fixed(a), Dim::Fixed(b)) if a != b);
    let shapes = a.shape.as_ref().zip(b.shape.as_ref());
    a.dtype == b.dtype
        && shapes.is_none_or(|(a, b)| a.len() == b.len() && a.iter().zip(b).all(agree))
}
