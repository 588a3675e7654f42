//! Whisper's two files, as three entries over one set of states.

pub use model::*;

/// The bound on the decoder's cache.
pub const POSITIONS: usize = 448;

#[hardwire::model]
mod model {
    const WIDTH: usize = json("$TRANSCRIBE_MODEL/config.json", "d_model");

    #[entry(onnx = "$TRANSCRIBE_MODEL/onnx/encoder_model.onnx")]
    fn encode(
        input_features: Tensor<f32, 1, 80, 3000>,
        #[next = "last_hidden_state"] encoder_hidden_states: State<f32, 1, 1500, WIDTH>,
    );

    /// The file's first branch fills the cache of the audio, and starts that of the text afresh.
    #[entry(
        onnx = "$TRANSCRIBE_MODEL/onnx/decoder_model_merged.onnx",
        bind(use_cache_branch = false),
        cache,
        dims(batch_size = 1, past_decoder_sequence_length = ..=448, encoder_sequence_length_out = 1500),
        outputs = ["logits"]
    )]
    fn start(
        input_ids: Tensor<i64, 1, 1>,
        encoder_hidden_states: State<f32, 1, 1500, WIDTH>,
    ) -> Tensor;

    #[entry(
        onnx = "$TRANSCRIBE_MODEL/onnx/decoder_model_merged.onnx",
        bind(use_cache_branch = true),
        cache,
        dims(batch_size = 1, past_decoder_sequence_length = ..=448, encoder_sequence_length_out = 1500),
        outputs = ["logits"]
    )]
    fn step(
        input_ids: Tensor<i64, 1, 1>,
        encoder_hidden_states: State<f32, 1, 1500, WIDTH>,
    ) -> Tensor;
}
