//! A decoder of the Llama family. Its sizes come from the checkpoint.

#[cfg_attr(
    not(any(feature = "int8", feature = "int4")),
    // The weights are published in `bf16`, and a processor multiplies them in `f32`.
    hardwire::model(weights = "$CHAT_MODEL", threads = 4, precision = bf16, TOKENS = [16, 64])
)]
#[cfg_attr(
    all(feature = "int8", not(feature = "int4")),
    hardwire::model(weights = "$CHAT_MODEL", threads = 4, precision = i8_dynamic, TOKENS = [16, 64])
)]
#[cfg_attr(
    feature = "int4",
    hardwire::model(weights = "$CHAT_MODEL", threads = 4, precision = i4_dynamic, TOKENS = [16, 64])
)]
pub mod llama {
    /// The most tokens of a conversation. It costs memory, and no time.
    pub const CONTEXT: usize = 4096;
    const CONFIG: &str = "$CHAT_MODEL/config.json";
    const HEADS: usize = json(CONFIG, "num_attention_heads");
    const HEAD: usize = json(CONFIG, "head_dim", default = json(CONFIG, "hidden_size") / HEADS);
    const THETA: f32 = json(CONFIG, "rope_theta", json(CONFIG, "rope_parameters.rope_theta", 1e4));
    const EPS: f32 = json(CONFIG, "rms_norm_eps");

    /// Reads the first `count` tokens, which follow `start` others. Gives the next one's logits.
    #[entry]
    fn prompt(
        w: Weights,
        tokens: Tensor<i64, TOKENS>,
        start: Tensor<i64>,
        count: Tensor<i64>,
    ) -> _ {
        logits(w, layers(w.model, tokens, start, count)[count - 1])
    }

    #[entry]
    fn decode(w: Weights, token: Tensor<i64, 1>, start: Tensor<i64>) -> _ {
        logits(w, layers(w.model, token, start, tensor(1))[0])
    }

    fn logits(w: Weights, x: Tensor) -> Tensor {
        let head = if exists(w.lm_head) { w.lm_head } else { w.model.embed_tokens };
        x.rms_norm(w.model.norm, eps = EPS).linear(head)
    }

    fn layers(w: Weights, tokens: Tensor, start: Tensor, count: Tensor) -> Tensor {
        let rope = json(CONFIG, "rope_parameters.rope_type", "default");
        assert!(json(CONFIG, "rope_scaling.rope_type", rope) == "default", "scaled positions");
        let mut x = tokens.embedding(w.embed_tokens);
        for i in 0..json(CONFIG, "num_hidden_layers") {
            let (w, a) = (w.layers[i], w.layers[i].self_attn);
            let y = x.rms_norm(w.input_layernorm, eps = EPS);
            let q = heads(y.linear(a.q_proj)).rotary(start, theta = THETA);
            let k = heads(y.linear(a.k_proj)).rotary(start, theta = THETA);
            let k = cached("keys.{i}", k, start, count);
            let v = cached("values.{i}", heads(y.linear(a.v_proj)), start, count);
            let y = attention(q, k, v, causal = true, offset = start, length = start + count);
            x = x + y[0].transpose(0, 1).flatten().linear(a.o_proj);
            let y = x.rms_norm(w.post_attention_layernorm, eps = EPS);
            let gated = y.linear(w.mlp.gate_proj).silu() * y.linear(w.mlp.up_proj);
            x = x + gated.linear(w.mlp.down_proj);
        }
        x
    }

    /// `[position, features]` as `[1, head, position, feature]`.
    fn heads(x: Tensor) -> Tensor {
        x.reshape([1, x.shape(0), -1, HEAD]).transpose(1, 2)
    }

    /// The cache of this name, once it has the new rows.
    fn cached(name: &str, rows: Tensor, start: Tensor, count: Tensor) -> Tensor {
        let cache = state(name, [1, rows.shape(1), CONTEXT, HEAD]);
        let all = cache.write(rows, start, axis = 2, count);
        cache.set(all);
        all
    }
}
