//! Linker flags that an interposer needs.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libcudapool_preload.so");
    // The address of a hook must be our own function, even where an earlier library exports the same name.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-Bsymbolic-functions");
    // Programs keep the addresses of hooks for good.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
