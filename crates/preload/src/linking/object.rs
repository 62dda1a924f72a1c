//! Reads the dynamic section of a loaded program or library. Unlike `dlopen` and `dlsym`, this runs no constructor,
//! leaves `dlerror` alone, and can ask about one object without its dependencies.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::{ControlFlow, Range};
use std::slice;

use libc::{Elf64_Phdr, Elf64_Rela, Elf64_Sym};

const DT_NEEDED: i64 = 1;
const DT_PLTRELSZ: i64 = 2;
const DT_HASH: i64 = 4;
const DT_STRTAB: i64 = 5;
const DT_SYMTAB: i64 = 6;
const DT_RELA: i64 = 7;
const DT_RELASZ: i64 = 8;
const DT_SONAME: i64 = 14;
const DT_JMPREL: i64 = 23;
const DT_GNU_HASH: i64 = 0x6fff_fef5;
const SHN_UNDEF: u16 = 0;
const STB_LOCAL: u8 = 0;
const STB_WEAK: u8 = 2;
const STT_FUNC: u8 = 2;

/// `Elf64_Dyn`.
#[repr(C)]
struct Entry {
    tag: i64,
    value: usize,
}

/// A program or a library, for as long as it cannot be unloaded.
#[derive(Clone, Copy)]
pub struct Object<'a> {
    /// What the loader added to the addresses in the file.
    pub base: usize,
    path: &'a CStr,
    headers: &'a [Elf64_Phdr],
    dynamic: &'a [Entry],
}

/// An entry of an object's symbol table: a definition, or a reference to another object's.
#[derive(Clone, Copy)]
pub struct Symbol<'a> {
    pub name: &'a CStr,
    base: usize,
    entry: &'a Elf64_Sym,
}

impl Symbol<'_> {
    fn is_defined(self) -> bool {
        self.entry.st_shndx != SHN_UNDEF && self.entry.st_info >> 4 != STB_LOCAL
    }

    /// A reference that is null where nobody defines the name.
    pub fn is_optional(self) -> bool {
        self.entry.st_shndx == SHN_UNDEF && self.entry.st_info >> 4 == STB_WEAK
    }

    /// `None` for thread-local variables and indirect functions, whose address only the loader can work out.
    pub fn address(self) -> Option<usize> {
        (self.entry.st_info & 0xf <= STT_FUNC).then(|| self.base.wrapping_add(self.entry.st_value as usize))
    }

    pub fn size(self) -> usize {
        self.entry.st_size as usize
    }
}

/// Shows each object, in the order of loading, and how many the process has loaded in all. It allocates nothing.
///
/// # Safety
/// `visit` does not call the loader, and keeps an object only while nothing can unload it.
pub unsafe fn for_each<'a, F: FnMut(Object<'a>, u64) -> ControlFlow<()>>(mut visit: F) {
    unsafe extern "C" fn show<'a, F: FnMut(Object<'a>, u64) -> ControlFlow<()>>(
        info: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes an object that is mapped, and `visit` is the closure passed below.
        unsafe { (*visit.cast::<F>())(Object::new(&*info), (*info).dlpi_adds).is_break().into() }
    }
    // SAFETY: the closure outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(show::<F>), (&raw mut visit).cast()) };
}

impl<'a> Object<'a> {
    /// # Safety
    /// `info` describes an object that stays mapped for `'a`.
    unsafe fn new(info: &libc::dl_phdr_info) -> Self {
        let base = info.dlpi_addr as usize;
        // SAFETY: the loader has used these very tables, and the dynamic section ends with a tag of 0.
        unsafe {
            let headers = slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            let dynamic = headers.iter().find(|header| header.p_type == libc::PT_DYNAMIC).map(|header| {
                let first = base.wrapping_add(header.p_vaddr as usize) as *const Entry;
                slice::from_raw_parts(first, (0..).take_while(|&index| (*first.add(index)).tag != 0).count())
            });
            let path = if info.dlpi_name.is_null() { c"" } else { CStr::from_ptr(info.dlpi_name) };
            Self { base, path, headers, dynamic: dynamic.unwrap_or_default() }
        }
    }

    fn values(self, tag: i64) -> impl Iterator<Item = usize> {
        self.dynamic.iter().filter(move |entry| entry.tag == tag).map(|entry| entry.value)
    }

    /// The loader makes these addresses absolute, except in a read-only section such as the vDSO's.
    fn table<T>(self, tag: i64) -> Option<*const T> {
        let address = self.values(tag).next()?;
        Some(if self.holds(address) { address } else { self.base.wrapping_add(address) } as *const T)
    }

    fn string(self, offset: usize) -> &'a CStr {
        // SAFETY: offsets come from the object's own tables.
        self.table::<c_char>(DT_STRTAB).map_or(c"", |strings| unsafe { CStr::from_ptr(strings.add(offset)) })
    }

    fn symbol(self, index: u32) -> Option<Symbol<'a>> {
        // SAFETY: indices come from the object's own tables.
        let entry = unsafe { &*self.table::<Elf64_Sym>(DT_SYMTAB)?.add(index as usize) };
        Some(Symbol { name: self.string(entry.st_name as usize), base: self.base, entry })
    }

    /// The ranges of the program headers of this type, with their flags.
    pub fn segments(self, kind: u32) -> impl Iterator<Item = (Range<usize>, u32)> {
        self.headers.iter().filter(move |header| header.p_type == kind).map(move |header| {
            let start = self.base.wrapping_add(header.p_vaddr as usize);
            (start..start.wrapping_add(header.p_memsz as usize), header.p_flags)
        })
    }

    pub fn holds(self, address: usize) -> bool {
        self.segments(libc::PT_LOAD).any(|(range, _)| range.contains(&address))
    }

    /// Whether a dependency of this name is satisfied by this object.
    pub fn is_called(self, name: &CStr) -> bool {
        let file_name = |path: &CStr| path.to_bytes().iter().rposition(|&byte| byte == b'/').map_or(0, |at| at + 1);
        self.path.to_bytes()[file_name(self.path)..] == name.to_bytes()[file_name(name)..]
            || self.values(DT_SONAME).any(|soname| self.string(soname) == name)
    }

    pub fn dependencies(self) -> impl Iterator<Item = &'a CStr> {
        self.values(DT_NEEDED).map(move |name| self.string(name))
    }

    /// The symbols that the GNU hash table leaves out, which are the references; without that table, all of them.
    pub fn unhashed_symbols(self) -> impl Iterator<Item = Symbol<'a>> {
        let table = self.table::<u32>(DT_GNU_HASH).or_else(|| self.table(DT_HASH));
        // SAFETY: the count is the second word of either table.
        let count = table.map_or(0, |table| unsafe { *table.add(1) });
        (1..count).filter_map(move |index| self.symbol(index))
    }

    /// The object's own export of this name.
    pub fn definition(self, name: &CStr) -> Option<Symbol<'a>> {
        let is_wanted = |symbol: &Symbol| symbol.is_defined() && symbol.name == name;
        let Some(table) = self.table::<u32>(DT_GNU_HASH) else { return self.unhashed_symbols().find(is_wanted) };
        let hash = name.to_bytes().iter().fold(5381u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
        // SAFETY: the table is four words, a filter of 64-bit words, the buckets, and then a hash for each symbol
        // from `first` on. The lowest bit of that hash marks the end of a bucket's symbols.
        unsafe {
            let [bucket_count, first, filter_words, _] = *table.cast::<[u32; 4]>();
            let buckets = table.add(4 + 2 * filter_words as usize);
            let mut index = Some(*buckets.add(hash.checked_rem(bucket_count)? as usize)).filter(|&index| index != 0)?;
            loop {
                let listed = *buckets.add((bucket_count + index.checked_sub(first)?) as usize);
                let found = if listed | 1 == hash | 1 { self.symbol(index).filter(is_wanted) } else { None };
                if found.is_some() || listed & 1 != 0 {
                    return found;
                }
                index += 1;
            }
        }
    }

    /// The relocations that name a symbol.
    pub fn relocations(self) -> impl Iterator<Item = (&'a Elf64_Rela, Symbol<'a>)> {
        let list = move |(start, size)| {
            let count = self.values(size).next()? / size_of::<Elf64_Rela>();
            // SAFETY: the loader has applied this very table.
            Some(unsafe { slice::from_raw_parts(self.table::<Elf64_Rela>(start)?, count) })
        };
        let all = [(DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)].into_iter().filter_map(list).flatten();
        all.filter_map(move |relocation| match (relocation.r_info >> 32) as u32 {
            0 => None,
            index => Some((relocation, self.symbol(index)?)),
        })
    }
}
