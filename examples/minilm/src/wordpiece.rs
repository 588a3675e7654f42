//! The tokeniser of uncased BERT models.

use std::collections::HashMap;

use unicode_normalization::UnicodeNormalization;
use unicode_properties::{GeneralCategory, GeneralCategoryGroup, UnicodeGeneralCategory};

/// A longer word is unknown, whatever its pieces.
const LONGEST_WORD: usize = 100;

pub struct Vocabulary(HashMap<&'static str, i64>);

impl Vocabulary {
    /// From a piece on each line. A piece that continues a word starts with `##`.
    pub fn new(lines: &'static str) -> Self {
        Self(lines.lines().zip(0..).collect())
    }

    /// The tokens of a text between its start and end marks, cut to `most` in all.
    pub fn encode(&self, text: &str, most: usize) -> Vec<i64> {
        let text = normalised(text);
        let pieces = |word| self.pieces(word).unwrap_or_else(|| vec![self.0["[UNK]"]]);
        let tokens = text.split_whitespace().flat_map(pieces).take(most - 2);
        [self.0["[CLS]"]].into_iter().chain(tokens).chain([self.0["[SEP]"]]).collect()
    }

    /// Takes the longest known piece again and again.
    fn pieces(&self, mut word: &str) -> Option<Vec<i64>> {
        if word.chars().count() > LONGEST_WORD {
            return None;
        }
        let mut tokens = Vec::new();
        while !word.is_empty() {
            let prefix = if tokens.is_empty() { "" } else { "##" };
            let known = |end| Some((*self.0.get(&*format!("{prefix}{}", word.get(..end)?))?, end));
            let (token, end) = (1..=word.len()).rev().find_map(known)?;
            tokens.push(token);
            word = &word[end..];
        }
        Some(tokens)
    }
}

/// In lower case, without accents, and with spaces around each character that is a word by itself.
fn normalised(text: &str) -> String {
    let mut words = String::new();
    for c in text.nfd().flat_map(char::to_lowercase) {
        let is_ideograph = matches!(c, '\u{3400}'..='\u{4dbf}' | '\u{4e00}'..='\u{9fff}' | '\u{20000}'..='\u{2ceaf}');
        match c.general_category_group() {
            _ if c.is_whitespace() => words.push(' '),
            _ if c.general_category() == GeneralCategory::NonspacingMark => {}
            _ if c.is_ascii_punctuation() || is_ideograph => words.extend([' ', c, ' ']),
            GeneralCategoryGroup::Punctuation => words.extend([' ', c, ' ']),
            GeneralCategoryGroup::Other => {}
            _ => words.push(c),
        }
    }
    words
}
