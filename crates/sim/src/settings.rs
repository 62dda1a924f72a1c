//! The `CUDAPOOL_SIM_*` environment, read at the first call.

// Shared as a file: depending on the library would make the simulator export its functions.
#[path = "../../../src/options/size.rs"]
mod size;

use std::sync::LazyLock;

use crate::faults::Fault;
use crate::violation::print;

pub const MAX_DEVICES: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum OnViolation {
    Fail,
    Abort,
    Print,
}

pub struct Settings {
    pub devices: usize,
    /// The name under which processes share their devices' capacity.
    pub card: Option<String>,
    /// Each device's number on the shared machine.
    pub visible: Vec<usize>,
    pub memory: u64,
    pub pinned_memory: u64,
    pub version: i32,
    pub virtual_memory: bool,
    pub rdma: bool,
    pub dlsym_in_init: bool,
    pub on_violation: OnViolation,
    /// False if a setting could not be read. `cuInit` then fails, rather than simulate another machine.
    pub understood: bool,
}

pub static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    let mut reader = Reader { understood: true };
    let faults = reader.read("FAIL", "function:nth:code[:times], with commas between", |text| {
        text.split(',').map(Fault::parse).collect::<Option<Vec<_>>>()
    });
    faults.into_iter().flatten().for_each(Fault::plan);
    let devices = |text: &str| text.parse().ok().filter(|count| *count <= MAX_DEVICES);
    let version = |text: &str| text.parse().ok().filter(|version| *version >= 11000);
    let devices = reader.read("DEVICES", "a number from 0 to 16", devices).unwrap_or(1);
    let card = reader.read("CARD", "a name of up to 200 bytes", |text| (text.len() <= 200).then(|| text.to_owned()));
    // A simulator that is on its own may run beside real cards, which the variable is then meant for.
    let chosen = std::env::var("CUDA_VISIBLE_DEVICES").ok().filter(|_| card.is_some());
    let visible: Vec<_> = match chosen {
        Some(list) => {
            list.split(',').map_while(|it| it.trim().parse().ok().filter(|&it| it < devices)).take(devices).collect()
        }
        None => (0..devices).collect(),
    };
    Settings {
        devices: visible.len(),
        card,
        visible,
        memory: reader.size("MEMORY").unwrap_or(80 << 30),
        pinned_memory: reader.size("PINNED_MEMORY").unwrap_or(128 << 30),
        version: reader.read("VERSION", "a version from 11000 up, such as 12040", version).unwrap_or(13000),
        virtual_memory: reader.switch("VIRTUAL_MEMORY").unwrap_or(true),
        rdma: reader.switch("RDMA").unwrap_or(true),
        dlsym_in_init: reader.switch("DLSYM_IN_INIT").unwrap_or(false),
        on_violation: reader.read("ON_VIOLATION", "fail, abort or print", on_violation).unwrap_or(OnViolation::Fail),
        understood: reader.understood,
    }
});

struct Reader {
    understood: bool,
}

impl Reader {
    fn read<T>(&mut self, name: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        let text = std::env::var_os(format!("CUDAPOOL_SIM_{name}")).filter(|text| !text.is_empty())?;
        let value = text.to_str().and_then(|text| parse(text.trim()));
        if value.is_none() {
            print(&format!("CUDAPOOL_SIM_{name} is {text:?}; expected {expected}"));
            self.understood = false;
        }
        value
    }

    fn size(&mut self, name: &str) -> Option<u64> {
        self.read(name, "a size such as 24GiB", size::parse_size)
    }

    fn switch(&mut self, name: &str) -> Option<bool> {
        self.read(name, "0 or 1", |text| matches!(text, "0" | "1").then_some(text == "1"))
    }
}

fn on_violation(text: &str) -> Option<OnViolation> {
    match text {
        "fail" => Some(OnViolation::Fail),
        "abort" => Some(OnViolation::Abort),
        "print" => Some(OnViolation::Print),
        _ => None,
    }
}
