//! The first instructions of every hook.
//!
//! UCX learns of allocations by overwriting the start of the functions that `dlsym` gives it, which are the hooks. It
//! has to move the instructions there, and knows only the few with which the driver's functions begin. What the
//! compiler emits may be none of them, so a hook begins with loads of a spare register, 15 or 16 bytes in all.
//!
//! Only the first load counts towards the symbol's size; the rest follows it in a subsection. Where a program copies a
//! library's variable of this name, the loader warns if the first definition that it finds is larger than a pointer.

/// The body of a naked function that goes on to `$target`.
macro_rules! patchable_jump {
    ($target:path) => {
        #[cfg(target_arch = "x86_64")]
        std::arch::naked_asm!(
            "mov eax, 0", ".subsection 1", "mov eax, 0", "mov eax, 0", "jmp {}", ".subsection 0", sym $target
        );
        #[cfg(target_arch = "aarch64")]
        std::arch::naked_asm!(
            "mov x9, #0", ".subsection 1", "mov x9, #0", "mov x9, #0", "mov x9, #0", "b {}", ".subsection 0", sym $target
        );
    };
}
pub(crate) use patchable_jump;
