//! Names the conditions that the kernels are built under.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let has = |name: &str, value| var(name).is_ok_and(|all| all.split(',').any(|it| it == value));
    let is = |architecture, feature| {
        has("CARGO_CFG_TARGET_ARCH", architecture) && has("CARGO_CFG_TARGET_FEATURE", feature)
    };
    for (name, holds) in [
        ("x86", is("x86_64", "sse2")),
        ("arm", is("aarch64", "neon")),
        // Such a build gives every inlined copy of a function its own stack slots, and a kernel with
        // all its arithmetic inlined then needs hundreds of kilobytes. So there it stays in calls.
        ("unoptimised", has("OPT_LEVEL", "0")),
    ] {
        println!("cargo::rustc-check-cfg=cfg({name})");
        if holds {
            println!("cargo::rustc-cfg={name}");
        }
    }
}
