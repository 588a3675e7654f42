//! Finds the model, and what its folder says about a conversation.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

use serde_json::Value;

fn main() -> Result<(), Box<dyn Error>> {
    let files = ["config.json", "tokenizer_config.json", "tokenizer.json", "model.safetensors"];
    let folder = hub::fetch("CHAT_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct", &files);
    let read = |name: &str| {
        let path = folder.join(name);
        fs::read_to_string(&path).map_err(|error| format!("{}: {error}", path.display()))
    };
    let mut settings: Value = serde_json::from_str(&read("tokenizer_config.json")?)?;
    if let Ok(template) = read("chat_template.jinja") {
        settings["chat_template"] = template.into();
    }
    if !settings["chat_template"].is_string() || !settings["eos_token"].is_string() {
        return Err("this model has no chat template or no last token; take an Instruct one".into());
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("settings.json"), settings.to_string())?)
}
