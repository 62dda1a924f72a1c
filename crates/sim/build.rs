//! Links the library so that it can stand in for the driver.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // -Bsymbolic: cuGetProcAddress must answer with our own functions, even when a preload exports the same names.
    // nodelete: our threads and exit handler may outlive a dlclose.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcuda.so.1,-Bsymbolic,-z,nodelete");
}
