//! The native frames between Python and the pool. Those of the program's own extensions are shown. A framework's say
//! less than the Python line above them, and its symbols take seconds to load.

use std::collections::HashMap;

use super::interpreter::Interpreter;
use crate::base::sync::RwLock;
use crate::base::{PerProcess, rank};
use crate::observe::symbols::locate;

const FRAMEWORK_FOLDERS: [&str; 9] = [
    "/torch/",
    "/cupy/",
    "/cupy_backends/",
    "/jaxlib/",
    "/jax_plugins/",
    "/tensorflow/",
    "/numba/",
    "/cuda/bindings/",
    "/lib-dynload/",
];
/// `torch-` starts the adapter's name, and `?` is code that was made at run time.
const FRAMEWORK_FILES: [&str; 9] =
    ["libcuda", "libcublas", "libcudnn", "libnccl", "libffi", "libc.so", "libstdc++", "torch-", "?"];

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Interpreter,
    Framework,
    Program,
}

static OWNERS: PerProcess<RwLock<HashMap<usize, Owner>, rank::Leaf>> = PerProcess::new();

/// Of a Python thread's return addresses, those in its innermost native call that are the program's own.
pub fn own_addresses(addresses: &[usize]) -> Vec<usize> {
    let owned = addresses.iter().map(|&address| (address, owner(address)));
    let below_python = owned.take_while(|&(_, owner)| owner != Owner::Interpreter);
    below_python.filter(|&(_, owner)| owner == Owner::Program).map(|(address, _)| address).collect()
}

fn owner(address: usize) -> Owner {
    let known = OWNERS.get().read().get(&address).copied();
    known.unwrap_or_else(|| {
        let place = locate(address);
        let owner = if Interpreter::get().is_some_and(|python| locate(python.address()).path == place.path) {
            Owner::Interpreter
        } else if FRAMEWORK_FOLDERS.iter().any(|folder| place.path.contains(folder))
            || FRAMEWORK_FILES.iter().any(|start| place.file().starts_with(start))
        {
            Owner::Framework
        } else {
            Owner::Program
        };
        OWNERS.get().write().insert(address, owner);
        owner
    })
}
