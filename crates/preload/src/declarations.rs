//! Checks the signature of each hook against cudarc's bindings. A new row in `exports` is checked without more ado.

use std::collections::HashMap;

use crate::abi::{Signature, assert_agrees};

/// What cudarc does not declare for CUDA 12.8, in this or a later version of the same signature.
const UNDECLARED: &[&str] = &[
    "cuGetProcAddress",
    "cuCtxSynchronize_v2",
    "cuLaunchHostFunc_v2",
    "cuMemSetMemPool",
    "cuStreamBeginCapture",
    "cuGraphInstantiate",
    "cuGraphInstantiate_v2",
    "cuStreamBeginRecaptureToGraph",
    "cuStreamBeginCaptureToCig",
    "cuStreamEndCaptureToCig",
];

pub struct Declaration {
    pub name: &'static str,
    pub ours: Signature,
    pub cudarc: Option<Signature>,
}

/// The [`Declaration`] of the hook of this name.
macro_rules! declaration {
    ($name:ident($($parameter:ident: $type:ty),*)) => {{
        use $crate::abi;
        // Where cudarc has this name, its function shadows the hook.
        #[allow(unused_imports)]
        use cudapool::cudarc::driver::sys::*;
        let is_declared = std::any::type_name_of_val(&$name).starts_with("cudarc");
        $crate::declarations::Declaration {
            name: stringify!($name),
            ours: abi::signature!(($($type),*) -> Status),
            cudarc: is_declared.then(|| abi::signature!($name, ($($type),*))),
        }
    }};
}
pub(crate) use declaration;

#[test]
fn the_hooks_have_cudarcs_signatures() {
    let hooks = crate::exports::declarations();
    let declared: HashMap<_, _> = hooks.iter().filter_map(|hook| Some((hook.name, hook.cudarc.as_ref()?))).collect();
    for Declaration { name, ours, .. } in &hooks {
        // A per-thread variant has the signature of the plain one, and most first versions that of the second.
        let plain = name.trim_end_matches("_ptsz").trim_end_matches("_ptds");
        if !UNDECLARED.contains(&plain) {
            let theirs = declared.get(plain).or_else(|| declared.get(&*format!("{plain}_v2")));
            assert_agrees(name, ours, theirs.unwrap_or_else(|| panic!("cudarc lacks {name}: list it in UNDECLARED")));
        }
    }
}
