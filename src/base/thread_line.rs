//! One cache line for each thread, zero at first, that is quicker to reach than a `thread_local!`.
//!
//! In a shared library Rust finds a thread-local through `__tls_get_addr`, a tenth of the instructions of a hit. A TLS
//! descriptor takes two where the library was loaded at start, and unlike the initial-exec model it survives `dlopen`.

use std::ptr::NonNull;

#[repr(align(64))]
pub struct Line(#[allow(dead_code)] [u64; 8]);

/// Lends the line its mangled name, so that two versions of the crate can be linked together.
#[cfg(target_arch = "x86_64")]
static NAME: u8 = 0;

#[cfg(target_arch = "x86_64")]
std::arch::global_asm!(
    ".pushsection .tbss, \"awT\", @nobits",
    ".balign 64",
    ".globl {name}.line",
    ".hidden {name}.line",
    "{name}.line: .zero 64",
    ".popsection",
    name = sym NAME,
);

/// It lasts as long as the thread.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub fn get() -> NonNull<Line> {
    let line;
    // SAFETY: this is the ABI's sequence for a descriptor. Some loaders spoil registers in it, so it counts as a call.
    unsafe {
        std::arch::asm!(
            "leaq {name}.line@TLSDESC(%rip), %rax",
            "call *{name}.line@TLSCALL(%rax)",
            "addq %fs:0, %rax",
            name = sym NAME,
            lateout("rax") line,
            clobber_abi("C"),
            options(att_syntax, pure, nomem),
        );
        NonNull::new_unchecked(line)
    }
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
pub fn get() -> NonNull<Line> {
    use std::cell::UnsafeCell;
    thread_local!(static LINE: UnsafeCell<Line> = const { UnsafeCell::new(Line([0; 8])) });
    LINE.with(|line| NonNull::from(line).cast())
}
