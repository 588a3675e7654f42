fn main() {
    let files = [
        "config.json",
        "generation_config.json",
        "tokenizer.json",
        "onnx/encoder_model.onnx",
        "onnx/decoder_model_merged.onnx",
    ];
    hub::fetch("TRANSCRIBE_MODEL", "Xenova/whisper-tiny", &files);
}
