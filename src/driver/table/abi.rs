//! Compares C declarations that are written by hand with generated ones. The preload's tests compile this file too.
//!
//! The two sides spell their types differently, such as a number for an enum, so a type is reduced to its [`Shape`].

use std::any::type_name;
use std::marker::PhantomData;

/// What two declarations of one parameter or result have to agree on.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    name: &'static str,
    size: usize,
    /// For a pointer, the size of its target; 0 where that is opaque.
    target: Option<usize>,
}

impl Shape {
    fn of<T>(target: Option<usize>) -> Self {
        Self { name: type_name::<T>(), size: size_of::<T>(), target }
    }

    fn pointer_to<Pointer, T>() -> Self {
        Self::of::<Pointer>(Some(if type_name::<T>() == type_name::<std::ffi::c_void>() { 0 } else { size_of::<T>() }))
    }

    fn is_stream(self) -> bool {
        self.target.unwrap_or(0) == 0 && ["::CUstream_st", "::Stream"].iter().any(|name| self.name.ends_with(name))
    }

    /// A number or an opaque pointer may stand for any pointer that is only passed on, but not for a stream.
    fn stands_for(self, declared: Self) -> bool {
        let takes_any = declared.name == type_name::<*mut std::ffi::c_void>();
        let target_agrees = takes_any || self.target.unwrap_or(0) == 0 || self.target == declared.target;
        self.size == declared.size && target_agrees && self.is_stream() == declared.is_stream()
    }
}

/// The parameters, and then the result.
pub type Signature = Vec<Shape>;

pub fn assert_agrees(function: &str, ours: &Signature, declared: &Signature) {
    assert_eq!(ours.len(), declared.len(), "{function} has another number of parameters");
    for (ours, declared) in ours.iter().zip(declared) {
        assert!(ours.stands_for(*declared), "{function} has {ours:?} in place of {declared:?}");
    }
}

/// Stands for a type. `shape` is its own method where that is a pointer, and [`Value`]'s otherwise.
pub struct Probe<T>(pub PhantomData<T>);

impl<T> Probe<T> {
    pub fn produce(&self) -> T {
        unreachable!("only its type is wanted")
    }

    pub fn consume(&self, _: T) {}
}

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        #[allow(dead_code, reason = "each crate's declarations use only some of these")]
        impl<T> Probe<$pointer> {
            pub fn shape(&self) -> Shape {
                Shape::pointer_to::<$pointer, T>()
            }
        }
    )*};
}
pointers!(*const T, *mut T, &T, &mut T);

pub trait Value {
    fn shape(&self) -> Shape;
}

impl<T> Value for Probe<T> {
    fn shape(&self) -> Shape {
        Shape::of::<T>(None)
    }
}

/// The [`Signature`] of these types. With a function before them, that of the function, which must have as many
/// parameters to compile. The caller has this module in scope as `abi`.
macro_rules! signature {
    (($($parameter:ty),*) -> $result:ty) => {
        abi::signature!(@shapes $(abi::Probe::<$parameter>(Default::default()),)* abi::Probe::<$result>(Default::default()),)
    };
    ($function:path, ($($parameter:ty),*)) => { abi::signature!(@infer $function, [] $($parameter,)*) };
    (@infer $function:path, [$($probes:ident)*] $first:ty, $($rest:ty,)*) => {{
        let probe = abi::Probe(Default::default());
        abi::signature!(@infer $function, [$($probes)* probe] $($rest,)*)
    }};
    (@infer $function:path, [$($probes:ident)*]) => {{
        let result = abi::Probe(Default::default());
        #[allow(unused_unsafe)]
        // SAFETY: the closure is never called; it only has the compiler infer the probes' types.
        let _ = || result.consume(unsafe { $function($($probes.produce()),*) });
        abi::signature!(@shapes $($probes,)* result,)
    }};
    (@shapes $($probe:expr,)*) => {{
        #[allow(unused_imports)]
        use abi::Value;
        vec![$($probe.shape()),*]
    }};
}
pub(crate) use signature;

/// Panics unless `$function` may be called with these types.
macro_rules! assert_declared {
    ($function:path, $parameters:tt -> $result:ty) => {
        let (ours, declared) = (abi::signature!($parameters -> $result), abi::signature!($function, $parameters));
        abi::assert_agrees(stringify!($function), &ours, &declared);
    };
}
pub(crate) use assert_declared;

/// Fails to compile unless each pair of structs has one size and alignment, and each pair of fields one place and size.
macro_rules! same_layout {
    ($($ours:ty = $theirs:path { $($field:ident = $their_field:ident),* })*) => {
        const _: () = {
            const fn field_size<Struct, Field>(_: fn(&Struct) -> &Field) -> usize {
                size_of::<Field>()
            }
            $(
                assert!(size_of::<$ours>() == size_of::<$theirs>() && align_of::<$ours>() == align_of::<$theirs>());
                $(
                    assert!(std::mem::offset_of!($ours, $field) == std::mem::offset_of!($theirs, $their_field));
                    assert!(field_size(|it: &$ours| &it.$field) == field_size(|it: &$theirs| &it.$their_field));
                )*
            )*
        };
    };
}
pub(crate) use same_layout;

#[test]
fn shapes_that_differ_are_told_apart() {
    use super::abi;
    use std::ffi::c_void;
    enum Stream {}
    fn declared(_: *mut u64, _: u32, _: *mut Stream) -> i32 {
        0
    }
    let declared = signature!(declared, ((), (), ()));
    let agrees = |ours: Signature| ours.iter().zip(&declared).all(|(ours, declared)| ours.stands_for(*declared));
    assert!(agrees(signature!((&mut usize, i32, *mut Stream) -> u32)));
    assert!(agrees(signature!((*mut c_void, u32, *mut Stream) -> i32)));
    assert!(!agrees(signature!((*mut u32, u32, *mut Stream) -> i32)));
    assert!(!agrees(signature!((*mut u64, u64, *mut Stream) -> i32)));
    assert!(!agrees(signature!((*mut u64, u32, *mut c_void) -> i32)));
    assert!(!agrees(signature!((*mut u64, u32, *mut Stream) -> ())));
}
