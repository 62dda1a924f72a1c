//! Reads the calling thread's frames from CPython's own structures, without the GIL.
//!
//! Taking the GIL could deadlock: a framework allocates under a lock of its own, which the GIL's holder may be waiting
//! for. It is not needed either. Only a thread itself changes its chain of frames, each frame keeps its code alive,
//! and a code object's names and line table never change. `faulthandler` reads frames on the same grounds.

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int, c_void};

use once_cell::race::OnceBox;

type Object = *const u8;

/// Offsets in the 64-bit builds of one minor version, from its headers.
struct Layout {
    version: &'static str,
    /// The pointers that lead from a `PyThreadState` to its innermost frame.
    to_frame: &'static [usize],
    frame_code: usize,
    frame_caller: usize,
    frame_position: usize,
    /// Where a code object's bytecode starts, if a frame's position points into it. Otherwise that is an index.
    code_bytecode: Option<usize>,
    code_file: usize,
    code_name: usize,
    /// Where the characters of a compact ASCII string start.
    ascii_text: usize,
}

const V3_10: Layout = Layout {
    version: "3.10.",
    to_frame: &[24],
    frame_code: 32,
    frame_caller: 24,
    frame_position: 96,
    code_bytecode: None,
    code_file: 104,
    code_name: 112,
    ascii_text: 48,
};
const V3_11: Layout = Layout {
    version: "3.11.",
    to_frame: &[56, 8],
    frame_caller: 48,
    frame_position: 56,
    code_bytecode: Some(184),
    code_file: 112,
    code_name: 120,
    ..V3_10
};
const V3_12: Layout = Layout {
    version: "3.12.",
    to_frame: &[56, 0],
    frame_code: 0,
    frame_caller: 8,
    code_bytecode: Some(192),
    ascii_text: 40,
    ..V3_11
};
const V3_13: Layout = Layout { version: "3.13.", to_frame: &[72], code_bytecode: Some(200), ..V3_12 };
const V3_14: Layout = Layout { version: "3.14.", code_bytecode: Some(208), ..V3_13 };
static LAYOUTS: [Layout; 5] = [V3_10, V3_11, V3_12, V3_13, V3_14];

const OBJECT_TYPE: usize = 8;
const STRING_LENGTH: usize = 16;
const STRING_STATE: usize = 32;
const COMPACT_ASCII: u8 = 0x60;
/// From 3.14, the low bits of a frame's reference to its code are flags.
const REFERENCE_FLAGS: usize = 3;
const INSTRUCTION_BYTES: c_int = 2;
/// The code of the frame that 3.12 puts wherever C calls Python.
const SHIM: &str = "<shim>";

/// The texts are the interpreter's, and last until the call into the pool returns.
#[derive(Hash)]
pub struct Frame<'a> {
    pub function: Cow<'a, str>,
    pub file: Cow<'a, str>,
    pub line: c_int,
    /// Tells apart the calls on one line.
    pub instruction: c_int,
}

pub struct Interpreter {
    layout: &'static Layout,
    code_type: usize,
    is_initialized: unsafe extern "C" fn() -> c_int,
    thread_state: unsafe extern "C" fn() -> Object,
    line_at: unsafe extern "C" fn(Object, c_int) -> c_int,
    /// From 3.11. It reads only the line table, where `line_at` may read what a debugger on another thread is changing.
    location_at: Option<unsafe extern "C" fn(Object, c_int, *mut c_int, *mut c_int, *mut c_int, *mut c_int) -> c_int>,
    character_at: unsafe extern "C" fn(Object, isize) -> u32,
}

impl Interpreter {
    /// The process's CPython, if it is one whose layout is known.
    pub fn get() -> Option<&'static Self> {
        static FOUND: OnceBox<Option<Interpreter>> = OnceBox::new();
        FOUND.get_or_init(|| Box::new(Self::find())).as_ref()
    }

    fn find() -> Option<Self> {
        // SAFETY: each symbol is given the type that CPython documents for it.
        unsafe {
            let version = CStr::from_ptr(symbol::<unsafe extern "C" fn() -> *const c_char>(c"Py_GetVersion")?());
            let layout = LAYOUTS.iter().find(|layout| version.to_bytes().starts_with(layout.version.as_bytes()))?;
            let code_type: Object = symbol(c"PyCode_Type")?;
            // A free-threaded build, or one that traces references, has a longer object header.
            let has_usual_header = field::<Object>(code_type, OBJECT_TYPE) == symbol(c"PyType_Type")?;
            has_usual_header.then_some(Self {
                layout,
                code_type: code_type.addr(),
                is_initialized: symbol(c"Py_IsInitialized")?,
                thread_state: symbol(c"PyGILState_GetThisThreadState")?,
                line_at: symbol(c"PyCode_Addr2Line")?,
                location_at: symbol(c"PyCode_Addr2Location"),
                character_at: symbol(c"PyUnicode_ReadChar")?,
            })
        }
    }

    /// An address in the program or library that holds the interpreter.
    pub fn address(&self) -> usize {
        self.line_at as usize
    }

    /// Innermost first. A thread that is running no Python has none.
    pub fn frames(&self) -> impl Iterator<Item = Frame<'_>> {
        // SAFETY: neither call needs the GIL. An interpreter says that it is not initialised before it frees its
        // threads' states. The rest reads this thread's own frames, as the module's comment argues.
        unsafe {
            let follow = |from: Object, &offset: &usize| Some(field::<Object>(from, offset)).filter(|to| !to.is_null());
            let state = ((self.is_initialized)() != 0).then(|| (self.thread_state)()).filter(|it| !it.is_null());
            let innermost = state.and_then(|state| self.layout.to_frame.iter().try_fold(state, follow));
            std::iter::successors(innermost, move |&frame| follow(frame, &self.layout.frame_caller))
                .filter_map(|frame| self.read(frame))
        }
    }

    /// `None` for the frames that the interpreter makes for itself.
    unsafe fn read(&self, frame: Object) -> Option<Frame<'_>> {
        let layout = self.layout;
        // SAFETY: the caller passes a frame of this thread, and the code's type is checked before its fields are read.
        unsafe {
            let code = field::<Object>(frame, layout.frame_code).map_addr(|address| address & !REFERENCE_FLAGS);
            if code.is_null() || field::<usize>(code, OBJECT_TYPE) != self.code_type {
                return None;
            }
            let instruction = match layout.code_bytecode {
                Some(start) => field::<usize>(frame, layout.frame_position).wrapping_sub(code.addr() + start) as c_int,
                None => field::<c_int>(frame, layout.frame_position) * INSTRUCTION_BYTES,
            };
            let [function, file] = [layout.code_name, layout.code_file].map(|offset| self.text(field(code, offset)));
            let line = if function == SHIM { 0 } else { self.line(code, instruction) };
            (line > 0).then_some(Frame { function, file, line, instruction })
        }
    }

    unsafe fn line(&self, code: Object, instruction: c_int) -> c_int {
        // SAFETY: the caller passes a live code object, and a position that one of its frames has reached.
        unsafe {
            let Some(location_at) = self.location_at else { return (self.line_at)(code, instruction) };
            let [mut line, mut column, mut end_line, mut end_column] = [0; 4];
            location_at(code, instruction, &mut line, &mut column, &mut end_line, &mut end_column);
            line
        }
    }

    unsafe fn text(&self, string: Object) -> Cow<'_, str> {
        // SAFETY: the caller passes a live `str`. Reading a character that is in range touches no other state.
        unsafe {
            let length = field::<isize>(string, STRING_LENGTH);
            if field::<u8>(string, STRING_STATE) & COMPACT_ASCII == COMPACT_ASCII {
                let bytes = std::slice::from_raw_parts(string.add(self.layout.ascii_text), length as usize);
                return str::from_utf8_unchecked(bytes).into();
            }
            let character = |index| char::from_u32((self.character_at)(string, index));
            (0..length).map(|index| character(index).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
        }
    }
}

/// `T` must be a pointer of the symbol's type.
unsafe fn symbol<T: Copy>(name: &CStr) -> Option<T> {
    // SAFETY: the name ends in NUL, and the caller vouches for the type.
    unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        (!address.is_null()).then(|| std::mem::transmute_copy::<*mut c_void, T>(&address))
    }
}

unsafe fn field<T: Copy>(object: Object, offset: usize) -> T {
    // SAFETY: the caller names a field of a live object.
    unsafe { object.add(offset).cast::<T>().read() }
}
