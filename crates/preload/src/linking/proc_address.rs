//! `cuGetProcAddress`. The driver answers first, and a hook takes the place of its answer only where that is the very
//! function that the hook wraps, in the same version and with the same default stream.

use std::ffi::{CStr, CString, c_char, c_int};

use crate::cuda::{self, Ptr, SUCCESS, Status};
use crate::driver;
use crate::exports::{HOOKS, Hook};

/// The functions that have several signatures, and the CUDA versions that brought each, as in `cudaTypedefs.h`.
/// The first is exported under the plain name, the second with `_v2`, and so on.
const VERSIONS: &[(&str, &[c_int])] = &[
    ("cuArray3DCreate", &[2000, 3020]),
    ("cuArrayCreate", &[2000, 3020]),
    ("cuCtxCreate", &[2000, 3020, 11040, 12050]),
    ("cuCtxDestroy", &[2000, 4000]),
    ("cuCtxPopCurrent", &[2000, 4000]),
    ("cuCtxPushCurrent", &[2000, 4000]),
    ("cuCtxSynchronize", &[2000, 13000]),
    ("cuDevicePrimaryCtxRelease", &[7000, 11000]),
    ("cuDevicePrimaryCtxReset", &[7000, 11000]),
    ("cuDeviceTotalMem", &[2000, 3020]),
    ("cuEventDestroy", &[2000, 4000]),
    ("cuGetProcAddress", &[11030, 12000]),
    ("cuGraphInstantiate", &[10000, 11000]),
    ("cuIpcOpenMemHandle", &[4010, 11000]),
    ("cuLaunchHostFunc", &[10000, 13020]),
    ("cuMemAdvise", &[8000, 12020]),
    ("cuMemAlloc", &[2000, 3020]),
    ("cuMemAllocHost", &[2000, 3020]),
    ("cuMemAllocPitch", &[2000, 3020]),
    ("cuMemFree", &[2000, 3020]),
    ("cuMemGetAddressRange", &[2000, 3020]),
    ("cuMemGetInfo", &[2000, 3020]),
    ("cuMemHostGetDevicePointer", &[2020, 3020]),
    ("cuMemHostRegister", &[4000, 6050]),
    ("cuMemPrefetchAsync", &[8000, 12020]),
    ("cuModuleGetGlobal", &[2000, 3020]),
    ("cuStreamBatchMemOp", &[8000, 11070]),
    ("cuStreamBeginCapture", &[10000, 10010]),
    ("cuStreamDestroy", &[2000, 4000]),
    ("cuStreamWaitValue32", &[8000, 11070]),
    ("cuStreamWaitValue64", &[9000, 11070]),
];

/// Both versions of `cuGetProcAddress`.
///
/// # Safety
/// The arguments are those that `driver` passes on.
pub unsafe fn get(
    driver: impl Fn() -> Status,
    name: *const c_char,
    out: *mut Ptr,
    version: c_int,
    flags: u64,
) -> Status {
    let status = driver();
    if status != SUCCESS || name.is_null() || out.is_null() {
        return status;
    }
    // SAFETY: the driver has just read the one and written the other.
    let (name, out) = unsafe { (CStr::from_ptr(name), &mut *out) };
    let answer = Answer { name, version, flags, function: *out };
    if let Some(hook) = answer.hook() {
        *out = hook.entry;
    }
    status
}

struct Answer<'a> {
    /// It comes without the suffix of a version or a variant.
    name: &'a CStr,
    version: c_int,
    flags: u64,
    function: Ptr,
}

impl Answer<'_> {
    fn hook(&self) -> Option<&'static Hook> {
        let mut candidates = HOOKS.iter().filter(|hook| hook.real.name.to_bytes().starts_with(self.name.to_bytes()));
        if self.function.is_null() || candidates.clone().next().is_none() {
            return None;
        }
        let by_address = candidates.find(|hook| hook.real.address().is_some_and(|real| real.as_ptr() == self.function));
        by_address.or_else(|| Hook::named(&self.export()?).filter(|hook| hook.real.address().is_some()))
    }

    /// The export that stands for this function. Where `libcuda.so.1` is a thin loader, as on WSL, its exports only
    /// lead to the functions that `cuGetProcAddress` gives, so their addresses say nothing.
    fn export(&self) -> Option<CString> {
        let name = self.name.to_str().ok()?;
        let is_exported = |symbol: &CString| driver::export(symbol).is_some();
        let versioned = match VERSIONS.iter().find(|(listed, _)| *listed == name) {
            Some((_, versions)) => {
                let newest = versions.iter().rposition(|&since| since <= self.version)?;
                // A newer driver may have a signature that the list lacks, and then answers differently.
                driver::proc_address(self.name, versions[newest], self.flags).filter(|&it| it == self.function)?;
                if newest == 0 { name.to_owned() } else { format!("{name}_v{}", newest + 1) }
            }
            None if is_exported(&CString::new(format!("{name}_v2")).ok()?) => return None,
            None => name.to_owned(),
        };
        let variants =
            if self.flags & cuda::PER_THREAD_DEFAULT_STREAM == 0 { &[""][..] } else { &["_ptsz", "_ptds", ""] };
        variants.iter().filter_map(|suffix| CString::new(format!("{versioned}{suffix}")).ok()).find(is_exported)
    }
}

#[test]
fn each_later_version_that_has_a_hook_is_listed() {
    for name in HOOKS.iter().map(|hook| hook.real.name.to_str().unwrap()) {
        if let Some((plain, suffixes)) = name.split_once("_v") {
            let number: usize = suffixes.split('_').next().unwrap().parse().unwrap();
            let is_listed = VERSIONS.iter().any(|&(listed, versions)| listed == plain && versions.len() >= number);
            assert!(is_listed, "add {name} to VERSIONS");
        }
    }
}
