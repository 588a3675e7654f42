#[path = "../../../tests/counting/mod.rs"]
mod counting;

use std::io::sink;

use super::*;

#[test]
fn a_greedy_conversation_has_the_tokens_of_transformers() {
    let mut chat = Chat::new(None).unwrap();
    for turn in include_str!("../expected.jsonl").lines() {
        let turn: Value = turn.parse().unwrap();
        let answer = chat.answer(turn["question"].as_str().unwrap(), 48, &mut sink()).unwrap();
        assert_eq!(json!(answer.prompt_ids), turn["prompt_ids"]);
        assert_eq!(json!(answer.ids), turn["ids"]);
        // What is refused leaves no trace in the turn that follows.
        let error = chat.answer(&"word ".repeat(CONTEXT), 1, &mut sink()).err().unwrap();
        assert!(error.to_string().ends_with(&format!("the limit is {CONTEXT}")), "{error}");
    }
}

#[test]
fn generating_allocates_nothing() {
    let mut generator = Generator::new(Some(1)).unwrap();
    let before = counting::ON_THREAD.get();
    let (token, _) = generator.after_all(&[1, 4093, 198]).unwrap();
    generator.after(token).unwrap();
    assert_eq!(counting::ON_THREAD.get(), before);
}
