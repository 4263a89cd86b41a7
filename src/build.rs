//! Tests that read real bundles show as ignored unless `BUNDLES_DIR` is set.

fn main() {
    println!("cargo::rerun-if-env-changed=BUNDLES_DIR");
    println!("cargo::rustc-check-cfg=cfg(bundles)");
    if std::env::var_os("BUNDLES_DIR").is_some_and(|dir| !dir.is_empty()) {
        println!("cargo::rustc-cfg=bundles");
    }
}
