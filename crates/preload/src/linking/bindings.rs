//! Gives back the references that the loader bound to a hook, though they meant something other than the driver.
//!
//! That has to happen after a library is relocated and before its constructors run. The loader offers one such moment:
//! the start-up code that the compiler links into every library begins by calling `__gmon_start__`, if anyone defines
//! it. Libraries are initialised one thread at a time, and nothing is unloaded meanwhile.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use libc::Elf64_Rela;

use super::object::{self, Object, Symbol};
use super::scope::{Displaced, Objects, Owner, is_preload};
use crate::driver;
use crate::exports::{HOOKS, Hook};
use crate::loader::Library;

/// The types of relocation that put a symbol's address, or its contents, into an object.
const ABSOLUTE: u32 = if cfg!(target_arch = "x86_64") { 1 } else { 257 };
const COPY: u32 = if cfg!(target_arch = "x86_64") { 5 } else { 1024 };
const GLOBAL_DATA: u32 = COPY + 1;
const JUMP_SLOT: u32 = COPY + 2;

/// How many objects the process had loaded, in all, at the last look.
static SEEN: AtomicU64 = AtomicU64::new(0);

#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    // SAFETY: `errno` is this thread's, and the loader is initialising a library.
    unsafe {
        let errno = *libc::__errno_location();
        give_back_in_new_objects();
        *libc::__errno_location() = errno;
    }
}

/// # Safety
/// Nothing is unloaded meanwhile, and all that is loaded has been relocated.
unsafe fn give_back_in_new_objects() {
    // SAFETY: passed on from the caller.
    unsafe {
        let is_start_up = SEEN.load(Relaxed) == 0;
        let Some(first) = first_new_object().filter(|&first| is_any_name_contested(first)) else { return };
        let objects = Objects::list();
        for index in (first..objects.0.len()).filter(|&index| !is_preload(objects.0[index])) {
            for (relocation, symbol) in objects.0[index].relocations() {
                // An object may be looked at again, and by then the program has changed its copy of a variable.
                if let Some(hook) = Hook::named(symbol.name)
                    && (is_start_up || relocation.r_info as u32 != COPY)
                {
                    Reference { objects: &objects, from: index, relocation, symbol, hook }.give_back();
                }
            }
        }
    }
}

/// Where the objects that have not been looked at begin; earlier, if some of them have gone again.
fn first_new_object() -> Option<usize> {
    let (mut count, mut loaded) = (0usize, 0);
    // SAFETY: no object is kept.
    unsafe {
        object::for_each(|_, total| {
            (count, loaded) = (count + 1, total);
            if total == SEEN.load(Relaxed) { Break(()) } else { Continue(()) }
        });
    }
    let new = loaded - SEEN.swap(loaded, Relaxed);
    (new > 0).then(|| count.saturating_sub(new as usize))
}

/// Whether anyone but the driver defines a hook's name, or can do without it. In most processes nobody does, and
/// they are spared the rest. This may run before a replacement of `malloc` is ready, so it allocates nothing.
fn is_any_name_contested(first_new: usize) -> bool {
    static IS_DEFINED_ELSEWHERE: AtomicBool = AtomicBool::new(false);
    let (mut index, mut is_past_driver, mut is_optional) = (0, false, false);
    let look_at = |object: Object, _| {
        let is_driver = !is_past_driver && object.is_called(driver::SONAME);
        if index >= first_new && !is_driver && !is_preload(object) {
            IS_DEFINED_ELSEWHERE
                .fetch_or(HOOKS.iter().any(|hook| object.definition(hook.real.name).is_some()), Relaxed);
            is_optional |= object.unhashed_symbols().any(|it| it.is_optional() && Hook::named(it.name).is_some());
        }
        (index, is_past_driver) = (index + 1, is_past_driver || is_driver);
        Continue(())
    };
    // SAFETY: no object is kept.
    unsafe { object::for_each(look_at) };
    is_optional || IS_DEFINED_ELSEWHERE.load(Relaxed)
}

/// A place where the object `from` names something that has a hook's name.
struct Reference<'a> {
    objects: &'a Objects<'a>,
    from: usize,
    relocation: &'a Elf64_Rela,
    symbol: Symbol<'a>,
    hook: &'static Hook,
}

impl Reference<'_> {
    /// # Safety
    /// The object has been relocated, and none of its code is changing the place.
    unsafe fn give_back(&self) {
        let object = self.objects.0[self.from];
        let place = object.base.wrapping_add(self.relocation.r_offset as usize);
        let addend = self.relocation.r_addend as usize;
        let kind = self.relocation.r_info as u32;
        // SAFETY: these types of relocation have filled a word there.
        let bound = || unsafe { (place as *const usize).read_unaligned() };
        let is_ours = match kind {
            ABSOLUTE | GLOBAL_DATA | JUMP_SLOT if bound() == (self.hook.entry as usize).wrapping_add(addend) => true,
            // Until a lazy reference is first used, it points into its own object.
            JUMP_SLOT => object.holds(bound()) && self.preload_comes_first(0),
            COPY => self.preload_comes_first(self.from + 1),
            _ => false,
        };
        if !is_ours {
            return;
        }
        let global = Library::NEXT.symbol(self.symbol.name).map_or(0, |address| address.addr().get());
        let word = |address: usize| address.wrapping_add(addend).to_ne_bytes();
        // SAFETY: the place is the loader's to fill. A program's copy of a variable is as large as the variable.
        unsafe {
            match (self.objects.displaced(self.from, self.symbol.name, global), kind) {
                (Displaced::Other(address), COPY) => {
                    overwrite(object, place, std::slice::from_raw_parts(address as *const u8, self.symbol.size()));
                }
                (Displaced::Other(address), _) => overwrite(object, place, &word(address)),
                (Displaced::Nothing, ABSOLUTE | GLOBAL_DATA) if self.symbol.is_optional() => {
                    overwrite(object, place, &word(0));
                }
                _ => {}
            }
        }
    }

    /// Whether a search of the start-up objects, from this one on, ends at the preload.
    fn preload_comes_first(&self, first: usize) -> bool {
        let found = self.objects.search(self.objects.scope_of(0).into_iter().skip(first), self.symbol.name);
        found.is_some_and(|(index, _)| self.objects.owner(index) == Owner::Preload)
    }
}

/// Writes to an object's data, also to the part that the loader made read-only once it had relocated it.
///
/// # Safety
/// Nobody else is using the place.
unsafe fn overwrite(object: Object, place: usize, bytes: &[u8]) {
    let end = place + bytes.len();
    if !object.segments(libc::PT_LOAD).any(|(range, flags)| flags & libc::PF_W != 0 && range.contains(&place)) {
        return;
    }
    // SAFETY: it has no preconditions.
    let page_size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let page_of = |address: usize| address & !(page_size - 1);
    let sealed = object.segments(libc::PT_GNU_RELRO).map(|(range, _)| page_of(range.start)..page_of(range.end));
    let sealed = sealed.into_iter().find(|pages| pages.start < end && place < pages.end);
    // SAFETY: the pages are the object's data, and get back the protection that they had.
    unsafe {
        let protect = |access| sealed.as_ref().is_none_or(|it| libc::mprotect(it.start as _, it.len(), access) == 0);
        if protect(libc::PROT_READ | libc::PROT_WRITE) {
            std::ptr::copy(bytes.as_ptr(), place as *mut u8, bytes.len());
            protect(libc::PROT_READ);
        }
    }
}
