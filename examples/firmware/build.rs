//! Gives the linker the board's memory map.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=link");
    if var("CARGO_CFG_TARGET_OS").as_deref() == Ok("none") {
        let (root, arch) = (var("CARGO_MANIFEST_DIR"), var("CARGO_CFG_TARGET_ARCH"));
        println!("cargo::rustc-link-search={}/link/{}", root.unwrap(), arch.unwrap());
        println!("cargo::rustc-link-arg=-Tlink.x");
    }
}
