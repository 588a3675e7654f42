//! The names that tensors had in a Hugging Face checkpoint, so that one declaration takes both.

use super::header::Header;

/// Those that llama.cpp's converter only renames, or whose rows it reorders. Others have their
/// values changed too, as Gemma's norms do.
const ARCHITECTURES: [&str; 3] = ["llama", "qwen2", "qwen3"];

const OUTER: [(&str, &str); 3] =
    [("token_embd", "model.embed_tokens"), ("output_norm", "model.norm"), ("output", "lm_head")];

const IN_A_BLOCK: [(&str, &str); 11] = [
    ("attn_norm", "input_layernorm"),
    ("attn_q", "self_attn.q_proj"),
    ("attn_k", "self_attn.k_proj"),
    ("attn_v", "self_attn.v_proj"),
    ("attn_q_norm", "self_attn.q_norm"),
    ("attn_k_norm", "self_attn.k_norm"),
    ("attn_output", "self_attn.o_proj"),
    ("ffn_norm", "post_attention_layernorm"),
    ("ffn_gate", "mlp.gate_proj"),
    ("ffn_up", "mlp.up_proj"),
    ("ffn_down", "mlp.down_proj"),
];

/// The tensor that an old name stands for.
#[derive(Clone, Debug)]
pub(super) struct Alias {
    pub stored: String,
    /// The number of heads, if the two halves of each one's rows were interleaved. It is 0 if the
    /// file does not say.
    pub interleaved: Option<usize>,
}

/// The old name of a tensor, if it is known.
pub(super) fn of(stored: &str, header: &Header) -> Option<(String, Alias)> {
    let (layer, member) = stored.rsplit_once('.')?;
    ARCHITECTURES.iter().find(|known| **known == header.architecture)?;
    let old = |table: &[(&str, &'static str)], own| Some(table.iter().find(|it| it.0 == own)?.1);
    let (name, own) = match layer.strip_prefix("blk.").and_then(|rest| rest.split_once('.')) {
        Some((index, own)) => (format!("model.layers.{index}.{}", old(&IN_A_BLOCK, own)?), own),
        None => (old(&OUTER, layer)?.to_owned(), layer),
    };
    let count = |key| header.numbers.get(&format!("llama.attention.{key}")).map(|&it| it as usize);
    let interleaved = match (header.architecture.as_str(), own) {
        ("llama", "attn_q") => Some(count("head_count").unwrap_or(0)),
        ("llama", "attn_k") => Some(count("head_count_kv").or(count("head_count")).unwrap_or(0)),
        _ => None,
    };
    Some((format!("{name}.{member}"), Alias { stored: stored.to_owned(), interleaved }))
}

/// Where each of the original rows is stored, if they make that many heads of two halves.
pub(super) fn original_order(rows: usize, heads: usize) -> Option<Vec<usize>> {
    let size = rows.checked_div(heads).filter(|size| size % 2 == 0 && size * heads == rows)?;
    let stored = |row: usize| row - row % size + row % (size / 2) * 2 + row % size / (size / 2);
    Some((0..rows).map(stored).collect())
}
