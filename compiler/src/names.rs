//! Matching what a user wrote against the names in a model.

use crate::Error;

/// Whether `name` is `pattern`, in which `*` stands for any text.
pub(crate) fn matches(pattern: &str, name: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = name.strip_prefix(first).and_then(|name| name.strip_suffix(last));
    let past = |text: &'_ str, part: &str| Some(text.find(part)? + part.len());
    inner.is_some_and(|inner| {
        middle.split('*').try_fold(0, |at, part| Some(at + past(&inner[at..], part)?)).is_some()
    })
}

/// Whether `pattern` matches a layer, or a block that holds it: `layer1` selects `layer1.0.conv`
/// and `/layer1/0/Conv`.
pub(crate) fn selects(pattern: &str, name: &str) -> bool {
    let [pattern, name] = [pattern, name].map(|text| text.trim_start_matches('/'));
    let blocks = name.match_indices(['.', '/']).map(|(end, _)| &name[..end]);
    blocks.chain([name]).any(|block| matches(pattern, block))
}

/// The edits between two names, in any letter case, if they are few enough to be a slip.
pub(crate) fn slip(written: &str, name: &str) -> Option<usize> {
    let most = (written.len() / 3).clamp(1, 4);
    // A model can have millions of names, and lengths rule most of them out.
    let is_close = written.len().abs_diff(name.len()) <= most;
    let edits = || strsim::osa_distance(&written.to_lowercase(), &name.to_lowercase());
    is_close.then(edits).filter(|&edits| edits <= most)
}

/// The name that `written` is most likely a slip for.
pub(crate) fn nearest<'a>(
    written: &str,
    names: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let scored = names.into_iter().filter_map(|name| Some((slip(written, name)?, name)));
    scored.min().map(|(_, name)| name)
}

/// The help that offers that name.
pub(crate) fn suggestion<'a>(
    written: &str,
    names: impl IntoIterator<Item = &'a str>,
) -> Option<String> {
    nearest(written, names).map(|name| format!("did you mean {}?", quoted(name)))
}

/// An error for a name that is not among `known`, with the nearest one or else all of them.
pub(crate) fn unknown(message: String, name: &str, known: &[&str]) -> Error {
    let error = Error::new(message);
    match suggestion(name, known.iter().copied()) {
        Some(help) => error.with_help(help),
        None if known.is_empty() => error,
        None => error.with_help(format!("the choices are {}", listed(known))),
    }
}

/// A name from a file, as it appears in a message.
pub(crate) fn quoted(name: &str) -> String {
    let visible = |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.into() };
    format!("`{}`", name.chars().map(visible).collect::<String>())
}

/// The first few names, quoted.
pub(crate) fn listed(names: &[impl AsRef<str>]) -> String {
    const MOST_SHOWN: usize = 24;
    let shown = names.iter().take(MOST_SHOWN).map(|name| quoted(name.as_ref()));
    let rest = (names.len() > MOST_SHOWN).then(|| format!("{} more", names.len() - MOST_SHOWN));
    let mut parts: Vec<String> = shown.chain(rest).collect();
    match parts.pop() {
        Some(last) if parts.is_empty() => last,
        Some(last) => format!("{} and {last}", parts.join(", ")),
        None => "none".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_selects_its_own_layers_only() {
        assert!(selects("layer1", "layer1.0.conv") && selects("layer1", "/layer1/0/Conv"));
        assert!(!selects("layer1", "layer10.conv") && !selects("conv", "layer1.conv"));
        assert!(selects("*.conv", "layer1.0.conv") && selects("l*1*v", "layer1.0.conv"));
        assert!(!matches("a*a", "a") && !matches("a*b*b*c", "abc"));
    }
}
