//! Committed files that are made from the source. `UPDATE=1` rewrites them.

use std::fmt::Write;
use std::path::{Path, PathBuf};

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn assert_current(path: &str, text: &str) {
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write(in_repository(path), text).unwrap();
    }
    let committed = std::fs::read_to_string(in_repository(path)).unwrap();
    assert!(committed == text, "{path} is out of date: run `UPDATE=1 cargo test --test generated`");
}

/// A wrapper for each function that takes a stream, so that none can be forgotten.
fn per_thread_wrappers(header: &str) -> String {
    const STREAM: &str = "struct CUstream_st *";
    let mut wrappers = String::new();
    for declaration in header.split("\npool_status ").skip(1).map(|rest| rest.split_once(");").unwrap().0) {
        let (name, parameters) = declaration.split_once('(').unwrap();
        let parameters: Vec<_> = parameters.split(',').map(str::trim).collect();
        if !parameters.iter().any(|parameter| parameter.starts_with(STREAM)) {
            continue;
        }
        let argument = |parameter: &&str| match parameter.strip_prefix(STREAM) {
            Some(stream) => format!("pool_per_thread_({stream})"),
            None => parameter.rsplit([' ', '*']).next().unwrap().to_owned(),
        };
        let arguments: Vec<_> = parameters.iter().map(argument).collect();
        let (parameters, arguments) = (parameters.join(", "), arguments.join(", "));
        writeln!(wrappers, "static inline pool_status {name}_ptsz({parameters}) {{").unwrap();
        writeln!(wrappers, "  return {name}({arguments});\n}}\n#define {name} {name}_ptsz").unwrap();
    }
    format!(
        "/* As in CUDA's headers, stream 0 then means this thread's default stream. */\n\
         #ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM\n\
         static inline {STREAM}pool_per_thread_({STREAM}stream) {{\n  return stream ? stream : ({STREAM})2;\n}}\n\
         {wrappers}#endif\n\n"
    )
}

#[test]
fn the_header_matches_the_exports() {
    let config = cbindgen::Config::from_file(in_repository("cbindgen.toml")).unwrap();
    let mut header = Vec::new();
    let builder = cbindgen::Builder::new().with_config(config).with_src(in_repository("src/capi/mod.rs"));
    builder.generate().unwrap().write(&mut header);
    let mut header = String::from_utf8(header).unwrap();
    header.insert_str(header.rfind("#endif").unwrap(), &per_thread_wrappers(&header));
    assert_current("include/cudapool.h", &header);
}

#[test]
fn the_options_page_matches_the_table() {
    let page = std::fs::read_to_string(in_repository("docs/options.md")).unwrap();
    let mut table = String::from("| Option | Default | Meaning |\n|---|---|---|\n");
    for option in cudapool::options::OPTIONS {
        writeln!(table, "| `CUDAPOOL_{}` | {} | {} |", option.name, option.default, option.help).unwrap();
    }
    let (before, rest) = page.split_at(page.find("| Option |").unwrap());
    assert_current("docs/options.md", &format!("{before}{table}{}", &rest[rest.find("\n\n").unwrap() + 1..]));
}
