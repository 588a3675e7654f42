//! Finds an example's model while it is built: on the Hugging Face Hub by name, or in a folder.

use std::path::{Path, PathBuf};

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFResult};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

/// For a build script: the folder of the model that the environment `variable` names, or else of
/// `default`. Of a model on the Hub, these `files` are fetched into the usual cache, once.
///
/// While the crate compiles, `variable` holds that folder. So a declaration reads
/// `"$VARIABLE/model.onnx"`, and other code `env!("VARIABLE")`. A failure ends the build.
pub fn fetch(variable: &str, default: &str, files: &[&str]) -> PathBuf {
    println!("cargo::rerun-if-env-changed={variable}");
    let given = std::env::var_os(variable).filter(|given| !given.is_empty());
    let model = given.map_or(default.into(), PathBuf::from);
    let folder = find(&model, files).unwrap_or_else(|problem| {
        eprintln!("error: {}: {problem}", model.display());
        eprintln!(
            "help: set {variable} to a name such as {default}, or to the full path of a folder"
        );
        std::process::exit(1)
    });
    println!("cargo::rustc-env={variable}={}", folder.display());
    folder
}

fn find(model: &Path, files: &[&str]) -> Result<PathBuf, String> {
    // A file that is only fetched now would look changed to the next build.
    let watched = |folder: PathBuf| {
        let paths = files.iter().map(|file| folder.join(file)).filter(|path| path.exists());
        paths.for_each(|path| println!("cargo::rerun-if-changed={}", path.display()));
        folder
    };
    if model.is_dir() {
        return std::path::absolute(model).map(watched).map_err(|error| error.to_string());
    }
    let is_word = |word: &str| word.starts_with(char::is_alphanumeric) && !word.contains('/');
    let name = model.to_str().and_then(|name| name.split_once('/'));
    let name = name.filter(|(owner, name)| is_word(owner) && is_word(name));
    let name = name.ok_or("there is no such folder")?;
    let cached = download(name, files, true).map(watched);
    cached.or_else(|_| download(name, files, false)).map_err(|error| error.to_string())
}

/// The folder that holds all the files.
fn download((owner, name): (&str, &str), files: &[&str], offline: bool) -> HFResult<PathBuf> {
    let (repository, mut folder) = (HFClientSync::new()?.model(owner, name), PathBuf::new());
    for &file in files {
        let bar = (!offline).then(|| Bar::new(file));
        let request = repository.download_file().filename(file).local_files_only(offline);
        folder = request.maybe_progress(bar).send()?;
        Path::new(file).components().for_each(|_| _ = folder.pop());
    }
    Ok(folder)
}

struct Bar(ProgressBar);

impl Bar {
    fn new(file: &str) -> Self {
        let style = ProgressStyle::with_template("{msg} [{wide_bar}] {bytes}/{total_bytes} {eta}");
        let style = style.expect("the template is sound").progress_chars("=> ");
        let bar = ProgressBar::with_draw_target(None, terminal()).with_style(style);
        Self(bar.with_message(file.to_owned()))
    }
}

/// Cargo hides what a build script prints, so the bar is drawn on the terminal itself.
fn terminal() -> ProgressDrawTarget {
    #[cfg(unix)]
    let open = || std::fs::File::options().read(true).write(true).open("/dev/tty");
    #[cfg(unix)]
    if let (Ok(read), Ok(write)) = (open(), open()) {
        return ProgressDrawTarget::term(console::Term::read_write_pair(read, write), 10);
    }
    ProgressDrawTarget::hidden()
}

impl ProgressHandler for Bar {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        match event {
            DownloadEvent::Start { total_bytes, .. } => self.0.set_length(*total_bytes),
            DownloadEvent::Progress { files } => {
                files.iter().for_each(|file| self.0.set_position(file.bytes_completed));
            }
            DownloadEvent::AggregateProgress { bytes_completed, .. } => {
                self.0.set_position(*bytes_completed);
            }
            DownloadEvent::Complete => self.0.finish_and_clear(),
        }
    }
}
