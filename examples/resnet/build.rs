fn main() {
    #[cfg(feature = "gpu")]
    hardwire_compiler::build_script();
}
