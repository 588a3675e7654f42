//! Notes where this command's sources came from, so that the crates it generates use the same.

use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let Some(own) = std::env::var_os("CARGO_MANIFEST_DIR") else { return };
    // A package from a registry has no workspace around it.
    let is_workspace = |root: &&Path| root.join("loader/Cargo.toml").is_file();
    let Some(root) = Path::new(&own).parent().filter(is_workspace) else { return };
    // Cargo keeps this path whole, so it runs the script again once the checkout has moved.
    println!("cargo::rerun-if-changed={}", root.join("loader/Cargo.toml").display());
    match git_origin(root) {
        Some((url, commit)) => {
            println!("cargo::rustc-env=HARDWIRE_ORIGIN_GIT={url}");
            println!("cargo::rustc-env=HARDWIRE_ORIGIN_COMMIT={commit}");
        }
        None => println!("cargo::rustc-env=HARDWIRE_ORIGIN_PATH={}", root.display()),
    }
}

/// The URL and the commit, if cargo itself made this checkout: `git/checkouts/NAME/COMMIT`, a
/// clone of `git/db/NAME`, whose last fetch names the URL.
fn git_origin(root: &Path) -> Option<(String, String)> {
    let repository = root.parent()?;
    let checkouts = repository.parent().filter(|folder| folder.ends_with("git/checkouts"))?;
    let database = checkouts.with_file_name("db").join(repository.file_name()?);
    let fetched = std::fs::read_to_string(database.join("FETCH_HEAD")).ok()?;
    let source = fetched.lines().next()?.rsplit('\t').next()?;
    let url = source.rsplit_once("' of ").map_or(source, |(_, url)| url);
    let head = Command::new("git").args(["rev-parse", "HEAD"]).current_dir(root).output().ok();
    let head = head.filter(|head| head.status.success()).map(|head| head.stdout);
    let short = root.file_name()?.to_str()?;
    let commit = head.and_then(|head| String::from_utf8(head).ok()).unwrap_or(short.to_owned());
    Some((url.to_owned(), commit.trim().to_owned()))
}
