//! Finds the variables that were meant as options, but name none.

use std::ffi::OsString;

use super::{OPTIONS, PREFIX};

/// The variables of the simulator and of the tests begin with these.
const OTHER_FAMILIES: [&str; 2] = ["SIM_", "TEST_"];
/// Those of the build, and the names by which build systems and module files point to a package.
const OTHER_NAMES: [&str; 15] = [
    "BINARIES",
    "BUILD_TESTS",
    "CARGO",
    "CARGO_TARGET_DIR",
    "INSTALL",
    "PREBUILT",
    "VENDOR_DIR",
    "WHEEL",
    "DIR",
    "HOME",
    "INCLUDE_DIR",
    "LIB_DIR",
    "PATH",
    "ROOT",
    "VERSION",
];

/// A warning for each of these variables that looks like an option and has no effect.
pub fn misspelt(variables: impl Iterator<Item = (OsString, OsString)>) -> impl Iterator<Item = String> {
    variables.filter(|(_, value)| !value.is_empty()).filter_map(|(name, _)| {
        let name = name.to_string_lossy();
        let upper = name.to_ascii_uppercase();
        let bare = upper.strip_prefix(PREFIX)?;
        let is_option = name == upper && OPTIONS.iter().any(|option| option.name == bare);
        if is_option || OTHER_NAMES.contains(&bare) || OTHER_FAMILIES.iter().any(|start| bare.starts_with(start)) {
            return None;
        }
        let likeness =
            |option: &&str| strsim::normalized_damerau_levenshtein(option, bare) + strsim::jaro(option, bare);
        let nearest = OPTIONS.iter().map(|option| option.name).max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
        Some(format!("{name} is not an option, and has no effect; the nearest is {PREFIX}{nearest}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn warnings(name: &str, value: &str) -> Vec<String> {
        misspelt([(name.into(), value.into())].into_iter()).collect()
    }

    #[test]
    fn a_misspelt_variable_gets_the_nearest_name() {
        for (typed, meant) in [
            ("CUDAPOOL_LIMT", "LIMIT"),
            ("CUDAPOOL_CACHELIMIT", "CACHE_LIMIT"),
            ("CUDAPOOL_TARCE", "TRACE"),
            ("CUDAPOOL_TRACE_STACK", "TRACE_STACKS"),
            ("CUDAPOOL_IDLE_TIME", "IDLE"),
            ("CUDAPOOL_DISABLED", "DISABLE"),
            ("cudapool_stats", "STATS"),
        ] {
            let expected = format!("{typed} is not an option, and has no effect; the nearest is CUDAPOOL_{meant}");
            assert_eq!(warnings(typed, "1"), [expected]);
        }
    }

    #[test]
    fn other_variables_are_left_alone() {
        let others = ["CUDAPOOL_SIM_MEMORY", "CUDAPOOL_TEST_CHILD", "CUDAPOOL_BINARIES", "cudapool_ROOT"];
        for name in others.into_iter().chain(["CUDAPOOL_LIMIT", "_CUDAPOOL_WITNESS", "CUDA_HOME"]) {
            assert_eq!(warnings(name, "1"), [""; 0]);
        }
        assert_eq!(warnings("CUDAPOOL_LIMT", ""), [""; 0]);
    }
}
