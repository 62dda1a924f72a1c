//! Gives the library a SONAME, and puts a link of that name where programs linked in the build tree will look.

use std::path::Path;

const SONAME: &str = "libcudapool.so.0";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Only this package's cdylib: `rustc-cdylib-link-arg` would also rename a dependent crate's.
    println!("cargo::rustc-link-arg=-Wl,-soname,{SONAME}");
    // Thread destructors and exit handlers point into the library, so it must outlive `dlclose`.
    println!("cargo::rustc-link-arg=-Wl,-z,nodelete");

    let out_dir = std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    if let Some(profile_dir) = Path::new(&out_dir).ancestors().nth(3) {
        match std::os::unix::fs::symlink("libcudapool.so", profile_dir.join(SONAME)) {
            Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => {
                println!("cargo::warning=cannot make the link {SONAME}: {error}");
            }
            _ => {}
        }
    }
}
