//! The phonemes of a sentence, from the program `espeak-ng`.

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use unicode_normalization::UnicodeNormalization;

use crate::text::Clause;

/// Spells a sentence as Piper's voices learnt it: in IPA, with its punctuation.
pub fn of(sentence: &[Clause], language: &str) -> Result<Vec<char>> {
    let mut clauses = Vec::new();
    for Clause { words, mark } in sentence {
        let spelt = espeak(words, language)?;
        // A foreign word stands between two names of languages, in brackets.
        let spelt: String = spelt.split(['(', ')']).step_by(2).collect();
        let mut clause = Vec::from_iter(spelt.split_whitespace()).join(" ");
        if !clause.is_empty() {
            clause.extend(*mark);
            clauses.push(clause);
        }
    }
    Ok(clauses.join(" ").nfd().collect())
}

fn espeak(words: &str, language: &str) -> Result<String> {
    let mut command = Command::new("espeak-ng");
    command.args(["-q", "--ipa", "-b", "1", "--stdin", "-v", language]);
    let started =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child =
        started.context("cannot run espeak-ng (`sudo apt install espeak-ng` installs it)")?;
    // It would take what follows `[[` for phonemes.
    let (line, mut input) =
        (words.replace('[', "[ ") + "\n", child.stdin.take().expect("it is piped"));
    let (written, output) = std::thread::scope(|scope| {
        let writer = scope.spawn(move || input.write_all(line.as_bytes()));
        let output = child.wait_with_output();
        (writer.join().expect("it does not panic"), output)
    });
    let output = output?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success() && written.is_ok(), "espeak-ng failed: {}", complaint.trim());
    Ok(String::from_utf8(output.stdout)?)
}

/// Cuts phonemes into pieces of at most `most`: after a clause if it can, or else after a word.
pub fn pieces(mut phonemes: &[char], most: usize) -> impl Iterator<Item = &[char]> {
    std::iter::from_fn(move || {
        let after = |ends: &[char]| phonemes[..most].iter().rposition(|it| ends.contains(it));
        let end = match phonemes.len() {
            length if length <= most => length,
            _ => after(&[',', ';', ':']).or_else(|| after(&[' '])).map_or(most, |at| at + 1),
        };
        let piece = &phonemes[..end];
        phonemes = phonemes[end..].strip_prefix(&[' ']).unwrap_or(&phonemes[end..]);
        Some(piece).filter(|piece| !piece.is_empty())
    })
}

#[test]
fn a_long_sentence_is_cut_at_its_weakest_joints() {
    let phonemes = Vec::from_iter("ab, cd ef gh ijklmnopqr.".chars());
    let found = Vec::from_iter(pieces(&phonemes, 8).map(String::from_iter));
    assert_eq!(found, ["ab,", "cd ef ", "gh ", "ijklmnop", "qr."]);
}

#[test]
fn text_is_never_taken_for_options_or_phonemes() {
    let said = |text| of(&crate::text::sentences(text)[0], "en").unwrap();
    assert_eq!(said("--version"), said("version"));
    assert_eq!(said("[[hello]]"), said("hello"));
}
