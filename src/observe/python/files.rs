//! A Python file's name in a frame: its path from its package's top, which is short and still says whose it is.

use std::collections::HashMap;
use std::path::Path;

use crate::base::sync::RwLock;
use crate::base::{PerProcess, rank};

static SHOWN: PerProcess<RwLock<HashMap<String, String>, rank::Leaf>> = PerProcess::new();

pub fn shown(file: &str) -> String {
    let known = SHOWN.get().read().get(file).cloned();
    known.unwrap_or_else(|| {
        let short = from_package(file);
        SHOWN.get().write().insert(file.into(), short.into());
        short.into()
    })
}

fn from_package(file: &str) -> &str {
    const STANDARD_LIBRARY: &str = "/python3.";
    let installed = ["/site-packages/", "/dist-packages/"].iter().find_map(|folder| file.rsplit_once(folder));
    if let Some((_, within)) = installed {
        return within;
    }
    if let Some(at) = file.rfind(STANDARD_LIBRARY).filter(|&at| file[..at].trim_end_matches("64").ends_with("/lib")) {
        return &file[at + 1..];
    }
    // A package may have folders without an `__init__.py`, so the outermost with one decides.
    let folders = Path::new(file).ancestors().skip(1);
    let top = folders.filter(|folder| folder.join("__init__.py").exists()).last().unwrap_or(Path::new(file));
    let outside = top.parent().and_then(Path::to_str).unwrap_or_default();
    file.strip_prefix(outside).unwrap_or(file).trim_start_matches('/')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_named_from_its_package() {
        assert_eq!(from_package("/v/lib/python3.12/site-packages/torch/nn/init.py"), "torch/nn/init.py");
        assert_eq!(from_package("/usr/lib64/python3.12/json/decoder.py"), "python3.12/json/decoder.py");
        assert_eq!(from_package("/home/me/python3.x/train.py"), "train.py");
        assert_eq!(from_package("<string>"), "<string>");

        let checkout = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(checkout.path().join("net/layers")).unwrap();
        std::fs::write(checkout.path().join("net/__init__.py"), "").unwrap();
        assert_eq!(from_package(checkout.path().join("net/layers/conv.py").to_str().unwrap()), "net/layers/conv.py");
    }
}
