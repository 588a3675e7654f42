//! Matching what a user wrote against the names in a model.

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

/// The name that `written` is most likely a slip for.
pub(crate) fn nearest<'a>(written: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let scored = names.map(|name| (strsim::osa_distance(written, name), name));
    scored.min().filter(|(edits, _)| *edits <= written.len().div_ceil(3)).map(|(_, name)| name)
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
