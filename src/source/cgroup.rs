//! The memory limit that control groups put on this process, in either of their two versions.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};

/// The lowest limit of the process's group and those above it, as far as they can be seen.
pub fn memory_limit() -> Option<u64> {
    lowest_limit(&read_to_string("/proc/self/cgroup").ok()?, &read_to_string("/proc/self/mountinfo").ok()?)
}

fn lowest_limit(memberships: &str, mounts: &str) -> Option<u64> {
    mounts.lines().filter_map(Hierarchy::parse).filter_map(|hierarchy| hierarchy.limit(memberships)).min()
}

/// A mounted tree of groups that can limit memory.
struct Hierarchy {
    is_unified: bool,
    /// The group that is mounted; in a container, often the container's own.
    top: PathBuf,
    folder: PathBuf,
}

fn lists_memory(controllers: &str) -> bool {
    controllers.split(',').any(|name| name == "memory")
}

impl Hierarchy {
    /// Reads `ID PARENT DEVICE TOP FOLDER OPTIONS... - TYPE SOURCE OPTIONS`, a line of `mountinfo`.
    fn parse(line: &str) -> Option<Self> {
        let (mount, file_system) = line.split_once(" - ")?;
        let is_unified = match file_system.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => true,
            ["cgroup", _, options] if lists_memory(options) => false,
            _ => return None,
        };
        // systemd's names often hold a backslash.
        let mut paths = mount.split(' ').skip(3).map(|path| path.replace("\\040", " ").replace("\\134", "\\").into());
        Some(Self { is_unified, top: paths.next()?, folder: paths.next()? })
    }

    /// `memberships` has a line `ID:CONTROLLERS:GROUP` for each tree.
    fn limit(&self, memberships: &str) -> Option<u64> {
        let group = memberships.lines().find_map(|line| {
            let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
            (if self.is_unified { controllers.is_empty() } else { lists_memory(controllers) }).then_some(group)
        })?;
        let read = |group: &Path, file| read_to_string(self.folder.join(group).join(file)).ok();
        let group = Path::new(group).strip_prefix(&self.top).ok()?;
        let file = if self.is_unified { "memory.max" } else { "memory.limit_in_bytes" };
        let limits = group.ancestors().filter_map(|group| read(group, file)?.trim().parse().ok());
        // The first version also tells the limit of the groups above the mount.
        let inherited = read(group, "memory.stat").filter(|_| !self.is_unified).and_then(|figures| {
            figures.lines().find_map(|line| line.strip_prefix("hierarchical_memory_limit ")?.parse().ok())
        });
        limits.chain(inherited).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The limit in a tree with these files. `mount` is the top group and the file system's fields.
    fn limit_with(memberships: &str, (top, file_system): (&str, &str), files: &[(&str, &str)]) -> Option<u64> {
        let folder = tempfile::Builder::new().prefix("c group").tempdir().unwrap();
        for (name, text) in files {
            let file = folder.path().join(name);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, format!("{text}\n")).unwrap();
        }
        let folder = folder.path().to_str().unwrap().replace(' ', "\\040");
        let mounts = format!("1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:9 {top} {folder} rw shared:4 - {file_system}\n");
        lowest_limit(memberships, &mounts)
    }

    const UNIFIED: &str = "cgroup2 cgroup2 rw";
    const FIRST: &str = "cgroup cgroup rw,cpu,memory";

    #[test]
    fn the_lowest_limit_of_nested_groups_counts() {
        let files = [("job/memory.max", "500"), ("job/step/memory.max", "900"), ("job/step/task/memory.max", "max")];
        assert_eq!(limit_with("0::/job/step/task\n", ("/", UNIFIED), &files), Some(500));
        assert_eq!(limit_with("0::/other\n", ("/", UNIFIED), &files), None);
        assert_eq!(limit_with("0::/\n", ("/", UNIFIED), &[("memory.max", "700")]), Some(700));
    }

    #[test]
    fn limits_of_the_first_version_count() {
        let files = [("memory.limit_in_bytes", "9223372036854771712"), ("job/memory.limit_in_bytes", "500")];
        let memberships = "5:pids:/\n4:cpu,memory:/job/task\n0::/\n";
        assert_eq!(limit_with(memberships, ("/", FIRST), &files), Some(500));
        assert_eq!(limit_with(memberships, ("/", "cgroup cgroup rw,pids"), &files), None);
    }

    #[test]
    fn a_container_may_have_only_its_own_group_mounted() {
        let (memberships, mount) = ("4:memory:/pod\\x2d1/app\n", ("/pod\\134x2d1/app", FIRST));
        let own = ("memory.limit_in_bytes", "800");
        assert_eq!(limit_with(memberships, mount, &[own]), Some(800));
        assert_eq!(
            limit_with(memberships, mount, &[own, ("memory.stat", "rss 1\nhierarchical_memory_limit 600")]),
            Some(600)
        );
    }
}
