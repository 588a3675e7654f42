//! A crate that depends on `hardwire`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

use hardwire_compiler::Tensor;
use serde_json::{Value, json};

pub const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
/// The checkout's own target folder, where most dependencies are already built.
pub const TARGET: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/..");

/// Where `hardwire` comes from. CI uses Git, as users do; a path rebuilds faster after an edit.
static SOURCE: LazyLock<(String, String)> = LazyLock::new(|| match std::env::var_os("CI") {
    None => {
        (format!("path = {CHECKOUT:?}"), format!("path = {:?}", format!("{CHECKOUT}/compiler")))
    }
    Some(_) => {
        let source = format!("git = {:?}", format!("file://{}", snapshot().display()));
        (source.clone(), source)
    }
});

/// A repository whose one commit is the working tree.
fn snapshot() -> PathBuf {
    let repository = Path::new(env!("CARGO_TARGET_TMPDIR")).join("hardwire.git");
    _ = fs::remove_dir_all(&repository);
    let identity = "-c user.name=test -c user.email=test@example.com -c commit.gpgsign=false";
    for arguments in ["init --quiet", "add --all", "commit --quiet --no-verify --message=Snapshot"]
    {
        let mut git = Command::new("git");
        git.current_dir(CHECKOUT).env("GIT_DIR", &repository).env("GIT_WORK_TREE", CHECKOUT);
        succeed(git.args(identity.split(' ')).args(arguments.split(' ')));
    }
    repository
}

pub struct UserCrate(tempfile::TempDir);

impl UserCrate {
    pub fn new(name: &str) -> Self {
        let (user, (facade, compiler)) = (Self(tempfile::tempdir().unwrap()), &*SOURCE);
        let manifest = format!(
            "[package]\nname = {name:?}\nedition = \"2024\"\n\
             [dependencies]\nhardwire = {{ {facade}, features = [\"gpu\"] }}\nlibloading = \"0.9\"\n\
             [build-dependencies]\nhardwire-compiler = {{ {compiler} }}\n\
             [profile.dev]\ndebug = false\n"
        );
        user.write("Cargo.toml", manifest);
        user.copy("Cargo.lock", "Cargo.lock");
        user
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    /// Copies a file of the checkout.
    pub fn copy(&self, from: &str, to: &str) {
        self.write(to, fs::read(Path::new(CHECKOUT).join(from)).unwrap());
    }

    pub fn add_build_script(&self) {
        self.write("build.rs", "fn main() { hardwire_compiler::build_script(); }");
    }

    pub fn cargo(&self, arguments: &str) -> Command {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(arguments.split(' ')).current_dir(&self.0).env("CARGO_TARGET_DIR", TARGET);
        // Cargo gives a test its crate's `OUT_DIR`, which would look like a build script's.
        cargo.env_remove("OUT_DIR").env("CARGO_TERM_COLOR", "never");
        cargo
    }

    /// Builds and runs the crate, and gives what it prints.
    pub fn run(&self) -> String {
        String::from_utf8(succeed(&mut self.cargo("run --quiet")).stdout).unwrap()
    }
}

#[track_caller]
pub fn succeed(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|x| String::from_utf8_lossy(x));
    assert!(output.status.success(), "{command:?}: {}\n{stdout}\n{stderr}", output.status);
    output
}

/// The contents of a safetensors file with these `f32` tensors.
pub fn safetensors(tensors: &[(&str, Tensor)]) -> Vec<u8> {
    let (mut header, mut data) = (Value::Null, Vec::new());
    for (name, tensor) in tensors {
        let start = data.len();
        data.extend_from_slice(&tensor.to_bytes());
        header[name] =
            json!({ "dtype": "F32", "shape": tensor.shape(), "data_offsets": [start, data.len()] });
    }
    let header = header.to_string();
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat()
}
