//! `--plug-ins`: has each Python that the command starts run the package's `sitecustomize`.

use std::process::Command;

use anyhow::{Result, ensure};

use super::{joined, variable};
use crate::installed;

/// Ours goes first, and passes on to the `sitecustomize` that it would hide.
pub fn turn_on(command: &mut Command) -> Result<()> {
    let folder = installed::python_startup()?;
    let text = folder.to_string_lossy();
    ensure!(!text.contains(':'), "--plug-ins cannot put {text} on PYTHONPATH: its path has a colon");
    let search_path = joined([Some(folder.into()), variable(command, "PYTHONPATH")]);
    command.env("PYTHONPATH", search_path);
    Ok(())
}
