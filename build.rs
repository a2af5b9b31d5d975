fn main() {
    // The page is compiled in, and Cargo would not notice a new file.
    println!("cargo::rerun-if-changed=ui");
}
