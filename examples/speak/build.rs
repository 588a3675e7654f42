//! Finds the voice `SPEAK_VOICE`, and leaves the path of its network in that variable.

use std::process::ExitCode;

fn main() -> ExitCode {
    println!("cargo::rerun-if-env-changed=SPEAK_VOICE");
    let voice = std::env::var("SPEAK_VOICE").ok().filter(|voice| !voice.is_empty());
    let voice = voice.unwrap_or("en_US-ljspeech-medium".into());
    // Piper files a voice under the parts of its name.
    let (file, parts) = (format!("{voice}.onnx"), voice.replace('-', "/"));
    let filed = format!("{}/{parts}/{file}", voice.split('_').next().unwrap_or_default());
    let folder =
        hub::fetch("SPEAK_MODEL", "rhasspy/piper-voices", &[&filed, &format!("{filed}.json")]);
    let Some(path) = [filed, file].map(|it| folder.join(it)).into_iter().find(|it| it.is_file())
    else {
        eprintln!("error: {} has no {voice}.onnx", folder.display());
        eprintln!("help: set SPEAK_VOICE to the name of a voice that it has, without `.onnx`");
        return ExitCode::FAILURE;
    };
    println!("cargo::rustc-env=SPEAK_VOICE={}", path.display());
    ExitCode::SUCCESS
}
