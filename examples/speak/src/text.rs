//! Cuts text into sentences and their clauses.

/// Words that are said in one breath.
#[derive(Debug, PartialEq)]
pub struct Clause {
    pub words: String,
    /// The punctuation that ends it, which the voice takes as a phoneme.
    pub mark: Option<char>,
}

const MARKS: [char; 7] = [',', ';', ':', '.', '!', '?', '…'];
const BRACKETS: [char; 12] = ['"', '\'', '(', ')', '[', ']', '“', '”', '‘', '’', '«', '»'];

/// A sentence ends at its mark, or at an empty line.
pub fn sentences(text: &str) -> Vec<Vec<Clause>> {
    let lines = Vec::from_iter(text.trim_start_matches('\u{feff}').lines());
    let mut sentences = Vec::new();
    for paragraph in lines.split(|line| line.trim().is_empty()) {
        let is_gap = |letter: char| letter.is_whitespace() || letter.is_control();
        let words = paragraph.iter().flat_map(|line| line.split(is_gap));
        let mut words = words.filter(|word| !word.is_empty()).peekable();
        let (mut sentence, mut clause) = (Vec::new(), Vec::new());
        while let Some(word) = words.next() {
            clause.push(word);
            let (mark, is_last) = (ending(word, words.peek().copied()), words.peek().is_none());
            if mark.is_some() || is_last {
                sentence.push(Clause { words: std::mem::take(&mut clause).join(" "), mark });
            }
            if matches!(mark, Some('.' | '!' | '?')) || is_last {
                sentences.push(std::mem::take(&mut sentence));
            }
        }
    }
    sentences
}

/// The mark with which a word ends its clause, if it does.
fn ending(word: &str, next: Option<&str>) -> Option<char> {
    const TITLES: [&str; 6] = ["Mr", "Mrs", "Ms", "Dr", "Prof", "St"];
    let word = word.trim_matches(BRACKETS);
    let mark = word.chars().next_back().filter(|last| MARKS.contains(last))?;
    let stem = word.trim_end_matches(mark);
    let is_initial = stem.len() == 1 && stem != "I" && stem.starts_with(char::is_uppercase);
    let goes_on =
        |next: &str| next.starts_with(char::is_lowercase) || is_initial || TITLES.contains(&stem);
    match mark {
        '.' if next.is_some_and(goes_on) => None,
        '…' => Some('.'),
        _ => Some(mark),
    }
}

#[test]
fn sentences_end_at_marks_and_empty_lines_but_not_in_numbers_or_names() {
    let text =
        "\u{feff}Title\r\n \r\nDr. J. Smith paid $3.50, e.g. in\ncoins. \"Why?\" Wait…\u{1}no";
    let shown = |clause: &Clause| format!("{}|{}", clause.words, clause.mark.unwrap_or('-'));
    let found =
        Vec::from_iter(sentences(text).iter().map(|it| Vec::from_iter(it.iter().map(shown))));
    let paid = ["Dr. J. Smith paid $3.50,|,", "e.g. in coins.|."];
    assert_eq!(found, [&["Title|-"][..], &paid, &["\"Why?\"|?"], &["Wait…|."], &["no|-"]]);
    assert!(sentences(" \n").is_empty());
}
