//! Finds the files that ship with the command, in a build folder or an installation.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};

pub fn preload() -> Result<PathBuf> {
    find(&["libcudapool_preload.so"])
}

/// Its SONAME is libcuda.so.1, so once it is loaded it answers every later request for the driver.
pub fn simulated_driver() -> Result<PathBuf> {
    find(&["libcudapool_sim.so", "cudapool/sim/libcuda.so.1"])
}

/// The folder of the Python package's `sitecustomize`. In that package, the command is `native/bin/cudapool`.
pub fn python_startup() -> Result<PathBuf> {
    let command = this_command()?;
    let folder = command.ancestors().nth(3).map(|package| package.join("_startup"));
    folder.filter(|folder| folder.join("sitecustomize.py").is_file()).with_context(|| {
        format!(
            "--plug-ins needs cudapool's Python package, and {} is not part of one; \
             install the package with pip, and run the `cudapool` command that comes with it",
            command.display()
        )
    })
}

fn this_command() -> Result<PathBuf> {
    env::current_exe().context("cannot tell where the cudapool command is")
}

/// The first of `names` that exists beside the command or in a library folder of its prefix.
fn find(names: &[&str]) -> Result<PathBuf> {
    let command = this_command()?;
    let beside = command.parent().context("the cudapool command is in no folder")?;
    let prefix = beside.parent().unwrap_or(beside);
    let multiarch = format!("lib/{}-linux-gnu", env::consts::ARCH);
    let folders = [beside.to_owned(), prefix.join("lib"), prefix.join("lib64"), prefix.join(multiarch)];
    let mut paths = folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
    paths.find(|path| path.is_file()).with_context(|| {
        format!(
            "cannot find {} in {} or in the lib folder beside it; \
             in a checkout, `cargo build --release --workspace` builds it",
            names.join(" or "),
            beside.display()
        )
    })
}
