//! The order in which the loader searches for a name, which glibc tells only to the object that asks.
//!
//! An object searches the global scope: what was loaded at start-up, and later with `RTLD_GLOBAL`. It then searches its
//! local scope: the library whose `dlopen` brought it in, and that one's dependencies, breadth first.

use std::ffi::CStr;
use std::ops::ControlFlow::{Break, Continue};

use super::object::{self, Object, Symbol};
use crate::{driver, fork, loader};

/// Every object of the process, in the order of loading.
pub struct Objects<'a>(pub Vec<Object<'a>>);

/// Whose definition a search comes to.
#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    Driver,
    Preload,
    Other,
}

pub fn is_preload(object: Object) -> bool {
    object.holds(is_preload as *const () as usize)
}

/// Whether the program's calls and lookups come to the preload before the driver and glibc's `dlsym`. They do not where
/// it is only another library's dependency, or was loaded by `dlopen`, though that library's own calls may.
pub fn is_preload_in_front() -> bool {
    let dlsym = loader::real_dlsym() as usize;
    let is_in_front = |objects: &Objects| {
        let preload = objects.scope_of(0).into_iter().find(|&index| is_preload(objects.0[index]))?;
        Some([objects.holding(dlsym), objects.called(driver::SONAME)].into_iter().flatten().all(|it| preload < it))
    };
    with_objects(is_in_front) == Some(true)
}

/// Runs `read`, which must not call the loader, while no thread can unload anything.
pub fn with_objects<T>(read: impl Fn(&Objects) -> Option<T>) -> Option<T> {
    let mut result = None;
    // SAFETY: the loader holds its list of objects still during the outer visit, and lets that thread list them again.
    fork::while_none_starts(|| unsafe {
        object::for_each(|_, _| {
            result = read(&Objects::list());
            Break(())
        });
    });
    result
}

impl<'a> Objects<'a> {
    /// # Safety
    /// Nothing is unloaded during `'a`.
    pub unsafe fn list() -> Self {
        let mut objects = Vec::new();
        // SAFETY: passed on from the caller.
        unsafe {
            object::for_each(|object, _| {
                objects.push(object);
                Continue(())
            });
        }
        Self(objects)
    }

    pub fn holding(&self, address: usize) -> Option<usize> {
        self.0.iter().position(|object| object.holds(address))
    }

    fn called(&self, name: &CStr) -> Option<usize> {
        self.0.iter().position(|object| object.is_called(name))
    }

    /// Only the first library of the driver's name is the driver: a thin loader may have another behind it.
    pub fn owner(&self, index: usize) -> Owner {
        match index {
            _ if is_preload(self.0[index]) => Owner::Preload,
            _ if Some(index) == self.called(driver::SONAME) => Owner::Driver,
            _ => Owner::Other,
        }
    }

    /// Adds the dependencies of these objects, breadth first.
    fn with_dependencies(&self, mut scope: Vec<usize>) -> Vec<usize> {
        let mut visited = 0;
        while let Some(&index) = scope.get(visited) {
            for dependency in self.0[index].dependencies().filter_map(|name| self.called(name)) {
                if !scope.contains(&dependency) {
                    scope.push(dependency);
                }
            }
            visited += 1;
        }
        scope
    }

    /// The end of the objects that were loaded together with `first`: they follow it, and need none beyond them.
    /// Preloaded libraries lie between the program and its dependencies, so they count as loaded with it.
    fn end_of_batch(&self, first: usize) -> usize {
        let (mut index, mut end) = (first, first + 1);
        while index < end {
            let dependencies = self.0[index].dependencies().filter_map(|name| self.called(name));
            end = dependencies.fold(end, |end, dependency| end.max(dependency + 1));
            index += 1;
        }
        end
    }

    /// The local scope of an object, in order. For one that was loaded at start-up, that is all those that were.
    pub fn scope_of(&self, index: usize) -> Vec<usize> {
        let mut batch = 0..self.end_of_batch(0);
        while !batch.contains(&index) {
            batch = batch.end..self.end_of_batch(batch.end);
        }
        if batch.start == 0 { batch.collect() } else { self.with_dependencies(vec![batch.start]) }
    }

    /// The first of these objects that defines the name, and its definition.
    pub fn search(&self, scope: impl IntoIterator<Item = usize>, name: &CStr) -> Option<(usize, Symbol<'a>)> {
        scope.into_iter().find_map(|index| Some((index, self.0[index].definition(name)?)))
    }

    /// What a reference of the object `from` would be bound to without the preload. `global` is the loader's own
    /// answer for the global scope behind the preload, or 0.
    pub fn displaced(&self, from: usize, name: &CStr, global: usize) -> Displaced {
        let local = || {
            let scope = self.scope_of(from);
            // Whatever comes before the preload has had its turn.
            let behind = scope.rsplit(|&index| is_preload(self.0[index])).next()?;
            self.search(behind.iter().copied(), name).map(|(index, symbol)| (index, symbol.address()))
        };
        match self.holding(global).map(|index| (index, Some(global))).or_else(local) {
            None => Displaced::Nothing,
            // A tool with a `dlsym` of its own finds the driver past ours, and would hand it the pool's blocks.
            Some((index, _)) if self.0[index].definition(c"dlsym").is_some() => Displaced::Driver,
            Some((index, Some(address))) if self.owner(index) == Owner::Other => Displaced::Other(address),
            Some(_) => Displaced::Driver,
        }
    }
}

/// What one of the preload's exports stands in front of.
#[derive(Clone, Copy)]
pub enum Displaced {
    /// The hook belongs here.
    Driver,
    /// Another library's function or variable, at this address.
    Other(usize),
    Nothing,
}
