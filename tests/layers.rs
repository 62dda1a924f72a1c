//! Reads the library's source, and holds the rules of its layout that docs/architecture.md gives.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use syn::{Fields, ImplItem, Item, Type, Visibility};

/// From the bottom up.
const LAYERS: [&str; 11] =
    ["base", "options", "ranges", "driver", "sharing", "control", "source", "observe", "pool", "api", "capi"];
const POOL_LAYERS: [&str; 9] =
    ["order", "store", "registry", "thread", "live", "contexts", "backing", "policy", "calls"];

type Module = Vec<String>;

/// A source file, up to its unit tests.
struct Source {
    module: Module,
    text: String,
}

impl Source {
    fn new(path: &str, text: &str) -> Self {
        let module = path.trim_end_matches(".rs").split('/').filter(|&part| part != "mod").map(String::from).collect();
        let end = text.find("\n#[cfg(test)]\nmod tests {").or_else(|| text.find("\n#[cfg(all(test,"));
        Self { module, text: text[..end.unwrap_or(text.len())].into() }
    }

    fn name(&self) -> String {
        self.module.join("::")
    }

    fn is_in(&self, folder: &[&str]) -> bool {
        self.module.len() >= folder.len() && self.module.iter().zip(folder).all(|(own, other)| own == other)
    }

    fn items(&self) -> Vec<Item> {
        syn::parse_file(&self.text).unwrap().items
    }

    /// Every path that it names from `crate` or `super`, in imports, code and macros alike, from the crate's root.
    fn paths(&self) -> Vec<Module> {
        let mut found = Vec::new();
        find_paths(self.text.parse().unwrap(), &mut found);
        let absolute = |path: Module| {
            let ups = path.iter().take_while(|part| *part == "super").count();
            if ups == 0 { path[1..].to_vec() } else { [&self.module[..self.module.len() - ups], &path[ups..]].concat() }
        };
        found.into_iter().filter(|path| path.len() > 1).map(absolute).collect()
    }
}

fn find_paths(tokens: TokenStream, found: &mut Vec<Module>) {
    let tokens: Vec<_> = tokens.into_iter().collect();
    for (at, token) in tokens.iter().enumerate() {
        let continues_a_path = at > 1 && tokens[at - 2..at].iter().all(|token| token.to_string() == ":");
        match token {
            TokenTree::Group(group) => find_paths(group.stream(), found),
            TokenTree::Ident(word) if (word == "crate" || word == "super") && !continues_a_path => {
                found.extend(expand(&tokens[at..]));
            }
            _ => {}
        }
    }
}

/// The paths that `a::b::{c, d::e}` stands for.
fn expand(tokens: &[TokenTree]) -> Vec<Module> {
    match tokens {
        [TokenTree::Ident(word), TokenTree::Punct(a), TokenTree::Punct(b), rest @ ..]
            if [a.as_char(), b.as_char()] == [':', ':'] =>
        {
            expand(rest).into_iter().map(|tail| [vec![word.to_string()], tail].concat()).collect()
        }
        [TokenTree::Ident(word), ..] => vec![vec![word.to_string()]],
        [TokenTree::Group(group), ..] if group.delimiter() == Delimiter::Brace => {
            let inner: Vec<_> = group.stream().into_iter().collect();
            inner.split(|token| token.to_string() == ",").filter(|part| !part.is_empty()).flat_map(expand).collect()
        }
        _ => vec![Vec::new()],
    }
}

fn library() -> Vec<Source> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut folders, mut sources) = (vec![root.clone()], Vec::new());
    while let Some(folder) = folders.pop() {
        for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            if path.file_stem().is_some_and(|stem| stem == "tests" || stem == "lib") {
                continue;
            } else if path.is_dir() {
                folders.push(path);
            } else {
                let name = path.strip_prefix(&root).unwrap().to_str().unwrap();
                sources.push(Source::new(name, &std::fs::read_to_string(&path).unwrap()));
            }
        }
    }
    sources
}

/// The imports that go upwards among the `layers` inside `folder`, or past them through the folder's own `mod.rs`.
fn upward_imports(sources: &[Source], folder: &[&str], layers: &[&str]) -> Vec<String> {
    let level =
        |module: &Module| layers.iter().position(|&layer| module.get(folder.len()).is_some_and(|it| it == layer));
    let mut faults = Vec::new();
    for source in sources.iter().filter(|source| source.is_in(folder) && source.module.len() > folder.len()) {
        let own = level(&source.module).unwrap_or_else(|| panic!("{} is in no layer", source.name()));
        let inside = source.paths().into_iter().filter(|path| path.iter().zip(folder).all(|(a, b)| a == b));
        let upward = inside.filter(|path| level(path).is_none_or(|other| other > own));
        faults.extend(upward.map(|path| format!("{} imports {}", source.name(), path.join("::"))));
    }
    faults
}

/// The files that lie on a circle of imports, or that import one which does.
fn circles(sources: &[Source]) -> Vec<String> {
    let file_of = |path: Module| {
        sources.iter().filter(|it| path.starts_with(&it.module)).max_by_key(|it| it.module.len()).map(Source::name)
    };
    let imports =
        |source: &Source| source.paths().into_iter().filter_map(file_of).filter(|it| *it != source.name()).collect();
    let mut left: BTreeMap<_, BTreeSet<_>> = sources.iter().map(|source| (source.name(), imports(source))).collect();
    while let Some(leaf) = left.iter().find(|(_, imports)| !imports.iter().any(|it| left.contains_key(it))) {
        left.remove(&leaf.0.clone());
    }
    left.into_keys().collect()
}

/// The blocks of methods for a type that another file defines.
fn stray_methods(sources: &[Source]) -> Vec<String> {
    let mut faults = Vec::new();
    for source in sources {
        // By its words and not its items, since a macro may define the type.
        let words: Vec<_> = source.text.split(|letter: char| !letter.is_alphanumeric()).collect();
        let defines = |name: &str| words.windows(2).any(|pair| matches!(pair[0], "struct" | "enum") && pair[1] == name);
        for item in &source.items() {
            if let Item::Impl(block) = item
                && let (None, Type::Path(path)) = (&block.trait_, &*block.self_ty)
                && block.items.iter().any(|item| matches!(item, ImplItem::Fn(_)))
                && let Some(name) = path.path.segments.last().map(|last| last.ident.to_string())
                && !defines(&name)
            {
                faults.push(format!("{} has methods of {name}", source.name()));
            }
        }
    }
    faults
}

fn pool() -> Vec<Source> {
    library().into_iter().filter(|source| source.is_in(&["pool"])).collect()
}

const NONE: [&str; 0] = [];

#[test]
fn imports_go_only_downwards() {
    assert_eq!(upward_imports(&library(), &[], &LAYERS), NONE);
    assert_eq!(upward_imports(&library(), &["pool"], &POOL_LAYERS), NONE);
}

#[test]
fn no_files_of_the_pool_import_each_other_in_a_circle() {
    assert_eq!(circles(&pool()), NONE);
}

/// `Driver` is the exception: each of its files wraps one family of CUDA's calls.
#[test]
fn a_types_methods_stand_in_its_own_file() {
    let below_the_interfaces = |source: &Source| !["driver", "api", "capi"].contains(&&*source.module[0]);
    assert_eq!(stray_methods(&library().into_iter().filter(below_the_interfaces).collect::<Vec<_>>()), NONE);
}

#[test]
fn the_states_fields_are_private() {
    let items = pool().into_iter().find(|source| source.name() == "pool::store::state").unwrap().items();
    let fields = items.into_iter().find_map(|item| match item {
        Item::Struct(state) if state.ident == "State" => Some(state.fields),
        _ => None,
    });
    let Some(Fields::Named(fields)) = fields else { panic!("there is no struct State") };
    assert!(fields.named.iter().all(|field| matches!(field.vis, Visibility::Inherited)));
}

/// The files of the pool that contain any of these words.
fn users_of(words: &[&str]) -> Vec<String> {
    pool().iter().filter(|source| words.iter().any(|word| source.text.contains(word))).map(Source::name).collect()
}

#[test]
fn the_store_calls_no_driver() {
    let users = users_of(&["driver()", ".driver."]);
    assert!(!users.is_empty() && !users.iter().any(|name| name.starts_with("pool::store")), "{users:?}");
}

#[test]
fn held_bytes_change_in_one_place() {
    assert_eq!(users_of(&[".grew(", ".shrank(", ".into_held(", "::from_held("]), ["pool::store::state"]);
}

/// Those of `base` have ranks, and let the tests' scheduler switch tasks.
#[test]
fn the_pool_takes_its_locks_and_atomics_from_base() {
    for source in pool() {
        let names = ["Mutex", "RwLock", "AtomicBool", "AtomicU", "AtomicI"];
        let statements = source.text.split(';').filter(|it| it.contains("std::sync") || it.contains("parking_lot"));
        let foreign: Vec<_> = statements.filter(|it| names.iter().any(|name| it.contains(name))).collect();
        assert_eq!(foreign, NONE, "in {}", source.name());
    }
}

#[test]
fn each_kind_of_fault_is_found() {
    let sources = [
        Source::new(
            "pool/store/a.rs",
            "use super::b::B; use crate::pool::{order::c, policy::{d, e}}; impl B { fn f() {} }",
        ),
        Source::new(
            "pool/store/b.rs",
            "pub(super) struct B; fn g() { m!(super::a::f, crate::api::h, crate::pool::trim) }",
        ),
    ];
    assert_eq!(upward_imports(&sources, &[], &LAYERS), ["pool::store::b imports api::h"]);
    assert_eq!(
        upward_imports(&sources, &["pool"], &POOL_LAYERS),
        [
            "pool::store::a imports pool::policy::d",
            "pool::store::a imports pool::policy::e",
            "pool::store::b imports pool::trim"
        ]
    );
    assert_eq!(circles(&sources), ["pool::store::a", "pool::store::b"]);
    assert_eq!(stray_methods(&sources), ["pool::store::a has methods of B"]);
}
