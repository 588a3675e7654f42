//! Rust names and doc text for the names in a model file, which can be any text.

/// A snake-case identifier that resembles `name`, and is not among `taken`.
pub(crate) fn identifier(name: &str, taken: &[String]) -> String {
    let (mut base, mut previous) = (String::new(), '_');
    for letter in name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }) {
        if letter.is_ascii_uppercase() && previous.is_ascii_lowercase() {
            base.push('_');
        }
        if letter != '_' || previous != '_' {
            base.push(letter.to_ascii_lowercase());
        }
        previous = letter;
    }
    base.truncate(base.trim_end_matches('_').len());
    if !base.starts_with(|first: char| first.is_ascii_alphabetic()) {
        base.insert_str(0, if base.is_empty() { "tensor" } else { "tensor_" });
    }
    if base == "gen" || syn::parse_str::<syn::Ident>(&base).is_err() {
        base.push('_');
    }
    let numbered = (2..).map(|number| format!("{}_{number}", base.trim_end_matches('_')));
    let mut candidates = std::iter::once(base.clone()).chain(numbered);
    candidates.find(|candidate| !taken.contains(candidate)).expect("the numbers never end")
}

/// Text that stays text in rustdoc: on one line, with no markup, links or HTML.
pub(crate) fn documented(text: &str) -> String {
    let escape = |letter: char| match letter {
        _ if letter.is_ascii_punctuation() => format!("\\{letter}"),
        _ if letter.is_ascii_graphic() || letter.is_alphanumeric() => letter.to_string(),
        _ => " ".to_owned(),
    };
    text.chars().map(escape).collect()
}

/// What a `Model` has on some target, whatever its entries, and the names that its module uses.
pub(crate) const TAKEN: &str = "new boxed try_boxed try_boxed_with use_huge_pages reset self_test target \
    load open another gpu stream set_stream default hw Model CpuModel GpuModel Input Output AnyInput";

/// The name of the entry for each signature of a file.
pub(super) fn entry_names(signatures: &[String]) -> Vec<String> {
    let mut taken = Vec::from_iter(TAKEN.split_whitespace().chain(["run"]).map(String::from));
    let first = taken.len();
    signatures.iter().for_each(|signature| taken.push(identifier(signature, &taken)));
    taken.split_off(first)
}

#[cfg(test)]
mod tests {
    use super::{documented, identifier};

    #[test]
    fn any_text_becomes_a_distinct_identifier() {
        let names = ["input.1", "input:1", "stateN", "type", "0", "", "é", "a\"); panic!(", "self"];
        let mut taken = Vec::new();
        names.iter().for_each(|name| taken.push(identifier(name, &taken)));
        let expected = "input_1 input_1_2 state_n type_ tensor_0 tensor tensor_2 a_panic self_";
        assert_eq!(taken.join(" "), expected);
    }

    #[test]
    fn a_name_cannot_start_a_doctest_or_a_tag() {
        assert_eq!(documented("\n```<b>"), r" \`\`\`\<b\>");
    }
}
