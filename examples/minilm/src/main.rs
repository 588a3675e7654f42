//! Ranks sentences by how near they are in meaning to a query, with all-MiniLM-L6-v2.
//!
//! The arguments are the query and then the sentences. Without any, sentences.txt supplies them.

mod wordpiece;

use std::process::ExitCode;
use std::time::Instant;

use wordpiece::Vocabulary;

/// A BERT encoder of six layers, then the mean over the tokens, scaled to a length of 1.
#[hardwire::model(
    weights = "downloads/minilm.safetensors",
    ignore = ["pooler.*", "embeddings.position_ids"],
    TOKENS = [32, 256]
)]
mod minilm {
    const WIDTH: usize = 384;

    fn forward(
        w: Weights,
        tokens: Tensor<i64, 1, TOKENS>,
        mask: Tensor<bool, 1, TOKENS>,
    ) -> Tensor<f32, 1, WIDTH> {
        let e = w.embeddings;
        let mut x = tokens.embedding(e.word_embeddings);
        x = x + e.token_type_embeddings.weight[..1] + e.position_embeddings.weight[..TOKENS];
        x = x.layer_norm(e.LayerNorm, eps = 1e-12);
        for i in 0..6 {
            x = encoder(w.encoder.layer[i], x, mask);
        }
        let sum = (x * (mask as f32).unsqueeze(2)).sum(1);
        sum / (sum * sum).sum(1).sqrt()
    }

    fn encoder(w: Weights, x: Tensor, mask: Tensor) -> Tensor {
        let a = w.attention["self"];
        let (q, k, v) =
            (x.linear(a.query, WIDTH), x.linear(a.key, WIDTH), x.linear(a.value, WIDTH));
        let y = attention(q, k, v, heads = 12, mask).linear(w.attention.output.dense, WIDTH);
        let x = (x + y).layer_norm(w.attention.output.LayerNorm, eps = 1e-12);
        let y = x.linear(w.intermediate.dense, 4 * WIDTH).gelu().linear(w.output.dense, WIDTH);
        (x + y).layer_norm(w.output.LayerNorm, eps = 1e-12)
    }
}

const SAMPLE: &str = include_str!("../sentences.txt");

struct Encoder {
    net: Box<minilm::Model>,
    vocabulary: Vocabulary,
}

impl Encoder {
    fn new() -> Self {
        let vocabulary = Vocabulary::new(include_str!("../downloads/vocab.txt"));
        Self { net: minilm::Model::boxed(), vocabulary }
    }

    /// A short text takes the short schedule. The two share their weights and one arena.
    fn embed(&mut self, text: &str) -> Vec<f32> {
        let embedding = match self.vocabulary.encode(text, 256) {
            tokens if tokens.len() <= 32 => self.net.run(&padded::<32>(&tokens)),
            tokens => self.net.run(&padded::<256>(&tokens)),
        };
        embedding.expect("the vocabulary is the model's own").as_slice().to_vec()
    }
}

fn padded<const TOKENS: usize>(tokens: &[i64]) -> minilm::Input<TOKENS> {
    minilm::Input {
        tokens: hardwire::Tensor::from_fn(|at| tokens.get(at).copied().unwrap_or(0)),
        mask: hardwire::Tensor::from_fn(|at| at < tokens.len()),
    }
}

fn main() -> ExitCode {
    let mut texts: Vec<String> =
        std::env::args_os().skip(1).map(|it| it.to_string_lossy().into()).collect();
    if texts.is_empty() {
        texts.extend(SAMPLE.lines().map(String::from));
    }
    if texts.len() < 2 {
        eprintln!("usage: minilm QUERY SENTENCE...");
        return ExitCode::FAILURE;
    }
    let mut encoder = Encoder::new();
    let started = Instant::now();
    let embeddings: Vec<Vec<f32>> = texts.iter().map(|text| encoder.embed(text)).collect();
    let time = started.elapsed() / texts.len() as u32;

    let cosine = |other: &Vec<f32>| embeddings[0].iter().zip(other).map(|(a, b)| a * b).sum();
    let mut ranked: Vec<(f32, &String)> =
        embeddings.iter().map(cosine).zip(&texts).skip(1).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    println!("{}", texts[0]);
    ranked.iter().for_each(|(similarity, text)| println!("{similarity:7.3}  {text}"));
    println!("{time:.1?} for a sentence");
    ExitCode::SUCCESS
}

#[test]
fn embeddings_match_sentence_transformers() {
    let long = SAMPLE.replace('\n', " ").repeat(4);
    let mut encoder = Encoder::new();
    let found: Vec<f32> =
        SAMPLE.lines().chain([&*long]).flat_map(|text| encoder.embed(text)).collect();
    let (expected, _) = include_bytes!("../expected.bin").as_chunks();
    assert_eq!(found.len(), expected.len());
    for (at, (found, &expected)) in found.iter().zip(expected).enumerate() {
        let expected = f32::from_le_bytes(expected);
        assert!((found - expected).abs() < 1e-5, "text {}: {found} is not {expected}", at / 384);
    }
}
