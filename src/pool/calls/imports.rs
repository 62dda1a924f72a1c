//! The blocks of other processes that are open here.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::process::start;
use crate::base::sync::Mutex;
use crate::base::{Addr, Address, Code, Error, Kind, PerProcess, Result, Size, SpinLock, invalid, rank};
use crate::driver::{IpcHandle, OrCount, driver};
use crate::pool::contexts::binding::current_pool;
use crate::pool::contexts::waits::wait_for_others;
use crate::pool::live::details::Attributes;
use crate::pool::order::context::Context;
use crate::pool::registry::pool::Pool;
use crate::sharing::Mapping;
use crate::source::Source;

/// A handle is open at most once on each device.
type Opened = (IpcHandle, Option<i32>);

/// The start of an import's mapping, its own, and a serial number. Blocks of one segment share a mapping.
type Key = (Addr, Addr, u64);

struct Import {
    source: Opened,
    pool: &'static Pool,
    context: Arc<Context>,
    mapping: Mapping,
    /// The address that each open returned.
    opens: Vec<Addr>,
    attributes: Attributes,
}

/// What to open.
pub struct Wanted {
    pub handle: IpcHandle,
    /// The driver's handle of the segment, if `handle` is not that.
    pub segment: Option<IpcHandle>,
    /// From the start of the segment if there is one, or else of the block.
    pub offset: Size,
}

impl Import {
    fn open(&mut self, wanted: &Wanted) -> Result<Address> {
        let Mapping { base, span, start, .. } = self.mapping;
        let from = if wanted.segment.is_some() { base } else { start };
        if wanted.offset >= base + span - from {
            return Err(invalid("the handle's offset lies outside its memory"));
        }
        self.opens.push(from + wanted.offset);
        Ok((from + wanted.offset).0)
    }

    /// A segment goes with its context, but pages do not.
    fn unmap(&mut self) -> Result<()> {
        if self.mapping.is_pages() {
            let _relaxed = self.context.driver.relax()?;
            wait_for_others(self.pool, Some(&self.context), Source::Pages, self.mapping.base)?;
            return self.pool.progress.wait().and_then(|()| self.mapping.unmap());
        }
        self.context.enter()?.map_or(Ok(()), |_entered| self.mapping.unmap())
    }
}

#[derive(Default)]
struct Imports {
    by_address: BTreeMap<Key, Import>,
    by_source: HashMap<Opened, Key>,
    /// Every context that has opened a block, until it is seen to have ended.
    contexts: Vec<Arc<Context>>,
    serial: u64,
}

impl Imports {
    fn add(&mut self, import: Import) {
        self.serial += 1;
        let key = (import.mapping.base, import.mapping.start, self.serial);
        if !self.contexts.iter().any(|known| known.id == import.context.id) {
            self.contexts.push(import.context.clone());
        }
        self.by_source.insert(import.source, key);
        self.by_address.insert(key, import);
    }

    fn remove(&mut self, key: Key) -> Option<Import> {
        let import = self.by_address.remove(&key)?;
        if self.by_source.get(&import.source) == Some(&key) {
            self.by_source.remove(&import.source);
        }
        Some(import)
    }

    /// The imports whose mapping covers `address`. Those that start at or below it come first, the nearest first.
    fn around(&self, address: Addr) -> impl Iterator<Item = (&Key, &Import)> {
        let last = |base| (base, Addr(u64::MAX), u64::MAX);
        let nearest = self.by_address.range(..=last(address)).next_back();
        let covering = nearest.filter(|(_, it)| address.is_within(it.mapping.base, it.mapping.span));
        covering.into_iter().flat_map(move |(&(base, ..), _)| {
            let here = (base, address, u64::MAX);
            self.by_address.range((base, base, 0)..here).rev().chain(self.by_address.range(here..=last(base)))
        })
    }

    fn holding(&self, address: Addr) -> Option<(&Key, &Import)> {
        self.around(address).find(|(_, it)| address.is_within(it.mapping.start, it.mapping.size))
    }
}

static IMPORTS: PerProcess<SpinLock<Imports, rank::Leaf>> = PerProcess::new();
/// So that two threads that open one handle get one address.
static OPENING: PerProcess<Mutex<(), rank::Opening>> = PerProcess::new();

/// Maps a block into the current context, or counts one more open of it.
pub fn open(wanted: &Wanted) -> Result<Address> {
    start();
    let (pool, context) = current_pool()?;
    let source = (wanted.handle, pool.device.map(|device| device.0));
    let _opening = OPENING.get().lock();
    forget_dead()?;
    let mut imports = IMPORTS.get().lock();
    if let Some(import) = imports.by_source.get(&source).copied().and_then(|key| imports.by_address.get_mut(&key)) {
        if import.context.id != context.id {
            return Err(Error::new(Code::INVALID_HANDLE, "the handle is open in another context of this device"));
        }
        return import.open(wanted);
    }
    drop(imports);
    let devices = pool.budget(Kind::Device).users();
    let mapping = Mapping::open(context.driver, wanted.handle, wanted.segment, devices)?;
    let mut import = Import { source, pool, context, mapping, opens: Vec::new(), attributes: Attributes::default() };
    let address = import.open(wanted).inspect_err(|_| _ = import.unmap().or_count())?;
    IMPORTS.get().lock().add(import);
    Ok(address)
}

/// Undoes one open. As the driver's does, every close waits for the context.
pub fn ipc_close(address: Address) -> Result<()> {
    let address = Addr(address);
    let mut imports = IMPORTS.get().lock();
    let found =
        imports.around(address).find_map(|(&key, it)| Some((key, it.opens.iter().position(|&at| at == address)?)));
    let (key, at) = found.ok_or_else(|| invalid(format!("{address} is not an open IPC block")))?;
    if let Some(import) = imports.by_address.get_mut(&key).filter(|import| import.opens.len() > 1) {
        import.opens.swap_remove(at);
        let progress = import.pool.progress;
        drop(imports);
        let reopen = |_: &Error| _ = IMPORTS.get().lock().by_address.get_mut(&key).map(|it| it.opens.push(address));
        return progress.wait().inspect_err(reopen);
    }
    let mut import = imports.remove(key).expect("it has just been found");
    drop(imports);
    import.unmap().inspect_err(|_| IMPORTS.get().lock().add(import))
}

/// Opens the imported pages of `pool` to all devices that may use its own.
pub fn grant_all(pool: &Pool) -> Result<()> {
    let _opening = OPENING.get().lock();
    let pages = || {
        let imports = IMPORTS.get().lock();
        let pages = imports.by_address.values().filter(|it| it.pool == pool && it.mapping.is_pages());
        pages.map(|it| (it.mapping.base, it.mapping.span)).collect::<Vec<_>>()
    };
    pages().into_iter().try_for_each(|(base, span)| {
        let granted = driver()?.grant(base, span, pool.budget(Kind::Device).users());
        // Another thread may have closed it meanwhile.
        granted.or_else(|error| if pages().contains(&(base, span)) { Err(error) } else { Ok(()) })
    })
}

/// An open block.
pub struct Imported {
    pub context: Arc<Context>,
    pub start: Addr,
    pub size: Size,
    pub is_pages: bool,
    pub is_spilled: bool,
    pub attributes: Attributes,
}

/// `None` if no other process's memory is mapped at `address`; `Some(None)` if it is, but beside the open blocks.
pub fn find(address: Addr) -> Option<Option<Imported>> {
    let imports = IMPORTS.get().lock();
    imports.around(address).next()?;
    Some(imports.holding(address).map(|(_, Import { context, mapping, attributes, .. })| Imported {
        context: context.clone(),
        start: mapping.start,
        size: mapping.size,
        is_pages: mapping.is_pages(),
        is_spilled: mapping.is_spilled,
        attributes: *attributes,
    }))
}

/// Changes the attributes of the open block at `address`, if there is one.
pub fn update<T>(address: Addr, change: impl FnOnce(&mut Attributes) -> T) -> Option<T> {
    let mut imports = IMPORTS.get().lock();
    let key = *imports.holding(address)?.0;
    imports.by_address.get_mut(&key).map(|import| change(&mut import.attributes))
}

/// Closes what was open in contexts that have ended.
pub fn forget_dead() -> Result<()> {
    let contexts = IMPORTS.get().lock().contexts.clone();
    for context in contexts {
        if !context.is_alive()? {
            let mut imports = IMPORTS.get().lock();
            imports.contexts.retain(|known| known.id != context.id);
            let keys = imports.by_address.iter().filter(|(_, it)| it.context.id == context.id).map(|(&key, _)| key);
            let dead: Vec<_> = keys.collect::<Vec<_>>().into_iter().filter_map(|key| imports.remove(key)).collect();
            drop(imports);
            dead.into_iter().filter(|it| it.mapping.is_pages()).for_each(|mut it| _ = it.mapping.unmap().or_count());
        }
    }
    Ok(())
}
