//! Where the crates that this command generates get Hardwire from.

use std::path::{Path, PathBuf};

use hardwire_compiler::{Error, Result};

/// The options that override the command's own origin.
#[derive(clap::Args, Default, PartialEq)]
pub struct OriginArgs {
    /// Depend on the checkout of Hardwire in this folder [default: where this command came from]
    #[arg(long, value_name = "DIR", conflicts_with = "hardwire_git")]
    hardwire_path: Option<PathBuf>,
    /// Depend on Hardwire at this git URL
    #[arg(long, value_name = "URL")]
    hardwire_git: Option<String>,
}

/// A source of Hardwire's crates.
pub enum Origin {
    Checkout(PathBuf),
    Git { url: String, commit: Option<String> },
    Registry,
}

impl OriginArgs {
    /// What the options say, or else what the build script found out.
    pub fn find(&self) -> Result<Origin> {
        let own_git = option_env!("HARDWIRE_ORIGIN_GIT").map(|url| Origin::Git {
            url: url.to_owned(),
            commit: option_env!("HARDWIRE_ORIGIN_COMMIT").map(str::to_owned),
        });
        let path = self.hardwire_path.as_deref();
        match (&self.hardwire_git, path.or(option_env!("HARDWIRE_ORIGIN_PATH").map(Path::new))) {
            (Some(url), _) => Ok(Origin::Git { url: url.clone(), commit: None }),
            (None, None) => Ok(own_git.unwrap_or(Origin::Registry)),
            (None, Some(path)) => match path.canonicalize() {
                Ok(path) if path.join("loader/Cargo.toml").is_file() => Ok(Origin::Checkout(path)),
                _ => Err(Error::new(format!("{} is no checkout of Hardwire", path.display()))
                    .with_help("name one with --hardwire-path DIR or --hardwire-git URL")),
            },
        }
    }
}

impl Origin {
    /// The TOML that depends on the crate in this folder of the repository.
    pub fn dependency(&self, folder: &str) -> Result<String> {
        self.source(folder).map(|table| table.to_string())
    }

    /// The same as a table.
    pub fn source(&self, folder: &str) -> Result<toml_edit::InlineTable> {
        let mut table = toml_edit::InlineTable::new();
        let mut set = |key, value: &str| table.insert(key, value.into());
        match self {
            Self::Checkout(root) => {
                let path: PathBuf = root.join(folder).components().collect();
                let refusal = || Error::new("cargo needs a path in UTF-8").at(path.display());
                set("path", path.to_str().ok_or_else(refusal)?);
            }
            Self::Git { url, commit } => {
                set("git", url);
                commit.iter().for_each(|commit| _ = set("rev", commit));
            }
            Self::Registry => _ = set("version", concat!("=", env!("CARGO_PKG_VERSION"))),
        }
        Ok(table)
    }
}
