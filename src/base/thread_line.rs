//! One cache line of thread-local memory, zero at first, which is quicker to reach than a `thread_local!`.
//!
//! In a shared library for x86-64, Rust reaches thread-locals through `__tls_get_addr`, which takes a twentieth of a hit.
//! A TLS descriptor, as on AArch64, takes two instructions where the loader has room, and still works where it has none.
//! The initial-exec model is as quick, but `dlopen` then fails for lack of that room.

use std::cell::UnsafeCell;

#[repr(C, align(64))]
pub struct Line(UnsafeCell<[u8; 64]>);

#[cfg(target_arch = "x86_64")]
std::arch::global_asm!(
    ".pushsection .tbss.cudapool_thread_line, \"awT\", @nobits",
    ".globl cudapool_thread_line",
    ".hidden cudapool_thread_line",
    ".type cudapool_thread_line, @object",
    ".size cudapool_thread_line, {size}",
    ".balign {alignment}",
    "cudapool_thread_line: .zero {size}",
    ".popsection",
    size = const size_of::<Line>(),
    alignment = const align_of::<Line>(),
    options(att_syntax),
);

/// The calling thread's line, which lasts as long as that thread.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub fn thread_line() -> *const Line {
    let line;
    // SAFETY: this is the psABI's sequence. It should preserve all other registers, but glibc before 2.40 does not when it
    // allocates a thread's block, so it counts as an ordinary call.
    unsafe {
        std::arch::asm!(
            "leaq cudapool_thread_line@tlsdesc(%rip), %rax",
            "call *cudapool_thread_line@tlscall(%rax)",
            "addq %fs:0, %rax",
            out("rax") line,
            clobber_abi("C"),
            options(att_syntax),
        );
    }
    line
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
pub fn thread_line() -> *const Line {
    thread_local!(static LINE: Line = const { Line(UnsafeCell::new([0; 64])) });
    LINE.with(std::ptr::from_ref)
}

#[test]
fn each_thread_has_an_aligned_line_of_zeros() {
    // SAFETY: the line is this thread's, and nothing else in it uses the line meanwhile.
    let replace = |bytes| unsafe { (*thread_line()).0.get().replace(bytes) };
    let use_line = || {
        assert!(thread_line().is_aligned());
        assert_eq!([replace([7; 64]), replace([9; 64])], [[0; 64], [7; 64]]);
    };
    std::thread::scope(|threads| {
        threads.spawn(|| {
            use_line();
            std::thread::scope(|threads| _ = threads.spawn(use_line));
            assert_eq!(replace([0; 64]), [9; 64]);
        });
    });
}
