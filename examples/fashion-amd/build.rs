fn main() {
    hardwire_compiler::build_script();
}
