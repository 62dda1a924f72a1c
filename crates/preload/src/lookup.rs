//! `dlsym` and `cuGetProcAddress`. The real resolver answers first, and a hook takes the place of its answer only
//! where that is the very function that the hook wraps. Versions and per-thread variants thus come out right, and
//! another library's function of the same name is left alone.

use std::arch::naked_asm;
use std::ffi::{CStr, c_char};

use crate::cuda::{Ptr, SUCCESS, Status};
use crate::exports::{HOOKS, Hook};
use crate::loader::{Dlsym, real_dlsym};

/// Jumps to the function that [`route`] picks. glibc finds the scope of `RTLD_NEXT` and `RTLD_DEFAULT` from the
/// return address, so that must remain the caller's.
///
/// # Safety
/// As for glibc's `dlsym`.
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dlsym(handle: Ptr, name: *const c_char) -> Ptr {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        ".cfi_startproc",
        "endbr64",
        "sub rsp, 24",
        ".cfi_adjust_cfa_offset 24",
        "mov [rsp], rdi",
        "mov [rsp + 8], rsi",
        "call {route}",
        "mov rdi, [rsp]",
        "mov rsi, [rsp + 8]",
        "add rsp, 24",
        ".cfi_adjust_cfa_offset -24",
        "jmp rax",
        ".cfi_endproc",
        route = sym route,
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        "hint #34", // bti c
        "stp x29, x30, [sp, #-32]!",
        "mov x29, sp",
        "stp x0, x1, [sp, #16]",
        "bl {route}",
        "mov x16, x0",
        "ldp x0, x1, [sp, #16]",
        "ldp x29, x30, [sp], #32",
        "br x16",
        route = sym route,
    );
}

/// `RTLD_NEXT` always goes to glibc: it is how an interposer finds the function below it.
unsafe extern "C" fn route(handle: Ptr, name: *const c_char) -> Dlsym {
    // SAFETY: `dlsym` takes a terminated string.
    if handle != libc::RTLD_NEXT && unsafe { hook_named(name) }.is_some() { dlsym_of_wrapped } else { real_dlsym() }
}

/// # Safety
/// `name` is a terminated string.
unsafe fn hook_named(name: *const c_char) -> Option<&'static Hook> {
    // SAFETY: the second byte is read only if the first is not the terminator. The prefix is checked by hand since
    // a sanitizer looks up `strlen` itself before its own can be called.
    let name = unsafe { (*name as u8 == b'c' && *name.add(1) as u8 == b'u').then(|| CStr::from_ptr(name)) }?;
    HOOKS.iter().find(|hook| hook.real.name == name)
}

unsafe extern "C" fn dlsym_of_wrapped(handle: Ptr, name: *const c_char) -> Ptr {
    // SAFETY: the arguments are those of the program's `dlsym`.
    let (hook, look_up) = (unsafe { hook_named(name) }, |scope| unsafe { real_dlsym()(scope, name) });
    let Some(hook) = hook else { return look_up(handle) };
    // The program's own lookup comes last, so that `dlerror` speaks of that one.
    let real = hook.real.address();
    let answer = look_up(handle);
    match real {
        Some(real) if answer == real.as_ptr() => hook.entry,
        // A program that probes for the driver must not mistake our export for it.
        // As a tail call, this would search on from the program, and find our export again.
        None if answer == hook.entry => std::hint::black_box(look_up(libc::RTLD_NEXT)),
        _ => answer,
    }
}

/// Both versions of `cuGetProcAddress`.
///
/// # Safety
/// `name` and `function` are the arguments that `driver` passes on.
pub unsafe fn proc_address(driver: impl Fn() -> Status, name: *const c_char, function: *mut Ptr) -> Status {
    let status = driver();
    if status != SUCCESS || name.is_null() || function.is_null() {
        return status;
    }
    // SAFETY: the driver has just read the one and written the other.
    let (name, function) = unsafe { (CStr::from_ptr(name).to_bytes(), &mut *function) };
    // The name comes without the suffix of its version or variant.
    let mut candidates = HOOKS.iter().filter(|hook| hook.real.name.to_bytes().starts_with(name));
    if let Some(hook) = candidates.find(|hook| hook.real.address().is_some_and(|real| real.as_ptr() == *function)) {
        *function = hook.entry;
    }
    status
}
