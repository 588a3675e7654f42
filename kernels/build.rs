//! Tells the kernels when they are built without optimisation.
//!
//! Such a build gives every inlined copy of a function its own stack slots, and a kernel with all
//! its arithmetic inlined then needs hundreds of kilobytes. So there the arithmetic stays in calls.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(unoptimised)");
    if std::env::var_os("OPT_LEVEL").is_some_and(|level| level == "0") {
        println!("cargo::rustc-cfg=unoptimised");
    }
}
