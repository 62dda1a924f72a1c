//! `dlsym`. A hook takes the place of the loader's answer only where that is the very function that the hook wraps,
//! and one of our exports gives way to whatever else it stands in front of.

use std::arch::naked_asm;
use std::ffi::{CStr, c_char};

use super::scope::{Displaced, Objects, Owner, with_objects};
use crate::cuda::Ptr;
use crate::exports::Hook;
use crate::loader::{Library, real_dlsym};

/// `dlsym`, with the address that it was called from.
type Lookup = unsafe extern "C" fn(Ptr, *const c_char, usize) -> Ptr;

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
        "mov rdx, [rsp + 24]",
        "call {route}",
        "mov rdi, [rsp]",
        "mov rsi, [rsp + 8]",
        "mov rdx, [rsp + 24]",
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
        "mov x2, x30",
        "bl {route}",
        "mov x16, x0",
        "ldp x0, x1, [sp, #16]",
        "ldp x29, x30, [sp], #32",
        "mov x2, x30",
        "br x16",
        route = sym route,
    );
}

/// The address of a [`Lookup`], or of glibc's `dlsym`, which ignores the third argument.
unsafe extern "C" fn route(handle: Ptr, name: *const c_char, caller: usize) -> Ptr {
    // SAFETY: `dlsym` takes a terminated string.
    let ours: Option<Lookup> = unsafe { hook_named(name) }.and_then(|hook| match handle {
        // glibc would search behind us and not behind the caller, so its answer has to be known beforehand.
        libc::RTLD_NEXT => match next_owner(caller, hook.real.name)? {
            Owner::Driver => Some(give_hook as Lookup),
            Owner::Preload => Some(look_past_export as Lookup),
            Owner::Other => None,
        },
        _ => Some(look_in_handle as Lookup),
    });
    ours.map_or(real_dlsym() as Ptr, |lookup| lookup as Ptr)
}

/// # Safety
/// `name` is a terminated string.
unsafe fn hook_named(name: *const c_char) -> Option<&'static Hook> {
    // SAFETY: the second byte is read only if the first is not the terminator. The prefix is checked by hand since
    // a sanitizer looks up `strlen` itself before its own can be called.
    Hook::named(unsafe { (*name as u8 == b'c' && *name.add(1) as u8 == b'u').then(|| CStr::from_ptr(name)) }?)
}

/// Whose definition `RTLD_NEXT` finds for this caller.
fn next_owner(caller: usize, name: &CStr) -> Option<Owner> {
    // The global scope grows with `RTLD_GLOBAL`, which shows in a function of the driver's that has no hook.
    let global_driver = Library::NEXT.symbol(c"cuGetErrorName").map_or(0, |address| address.addr().get());
    with_objects(|objects| {
        let caller = objects.holding(caller)?;
        let mut scope = objects.scope_of(caller);
        if scope.first() == Some(&0) {
            scope.extend(objects.holding(global_driver).filter(|driver| !scope.contains(driver)));
        }
        let (next, _) = objects.search(scope.into_iter().skip_while(|&index| index != caller).skip(1), name)?;
        Some(objects.owner(next))
    })
}

unsafe extern "C" fn give_hook(_: Ptr, name: *const c_char, _: usize) -> Ptr {
    // SAFETY: the name is the program's, and `route` has found its hook.
    unsafe {
        // A lookup that succeeds clears the last error.
        libc::dlerror();
        hook_named(name).map_or(std::ptr::null_mut(), |hook| hook.entry)
    }
}

unsafe extern "C" fn look_in_handle(handle: Ptr, name: *const c_char, caller: usize) -> Ptr {
    // SAFETY: the arguments are those of the program's `dlsym`.
    unsafe {
        let Some(hook) = hook_named(name) else { return real_dlsym()(handle, name) };
        // The program's own lookup comes last, so that `dlerror` speaks of that one.
        let real = hook.real.address();
        match real_dlsym()(handle, name) {
            answer if answer == hook.entry => {
                look_past_export(handle, name, if handle == libc::RTLD_DEFAULT { caller } else { 0 })
            }
            answer if real.is_some_and(|real| real.as_ptr() == answer) => hook.entry,
            answer => answer,
        }
    }
}

/// The search has come to our own export. A `caller` of 0 has no local scope.
unsafe extern "C" fn look_past_export(handle: Ptr, name: *const c_char, caller: usize) -> Ptr {
    // SAFETY: the arguments are those of the program's `dlsym`.
    unsafe {
        let Some(hook) = hook_named(name) else { return std::ptr::null_mut() };
        let has_driver = hook.real.address().is_some();
        let global = real_dlsym()(libc::RTLD_NEXT, name);
        let from = |objects: &Objects| objects.holding(caller).unwrap_or(0);
        match with_objects(|objects| Some(objects.displaced(from(objects), hook.real.name, global.addr()))) {
            Some(Displaced::Other(address)) => {
                libc::dlerror();
                address as Ptr
            }
            // A program that probes for the driver must not mistake our export for it. The last lookup's error stands.
            Some(Displaced::Nothing) if !has_driver => std::ptr::null_mut(),
            _ => give_hook(handle, name, caller),
        }
    }
}
