//! The memory limit that control groups put on this process, in either of their two versions.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};

/// The lowest limit of the process's group and those above it, as far as they can be seen.
pub fn memory_limit() -> Option<u64> {
    of_this_process(Hierarchy::limit)
}

/// The least that any of those groups can still take. File pages count as free, since the kernel can drop them.
pub fn spare_memory() -> Option<u64> {
    of_this_process(Hierarchy::spare)
}

type Figure = fn(&Hierarchy, &Path) -> Option<u64>;

fn of_this_process(figure: Figure) -> Option<u64> {
    lowest(figure, &read_to_string("/proc/self/cgroup").ok()?, &read_to_string("/proc/self/mountinfo").ok()?)
}

fn lowest(figure: Figure, memberships: &str, mounts: &str) -> Option<u64> {
    mounts.lines().filter_map(Hierarchy::parse).filter_map(|tree| figure(&tree, tree.group(memberships)?)).min()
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
    fn group<'a>(&self, memberships: &'a str) -> Option<&'a Path> {
        let group = memberships.lines().find_map(|line| {
            let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
            (if self.is_unified { controllers.is_empty() } else { lists_memory(controllers) }).then_some(group)
        })?;
        Path::new(group).strip_prefix(&self.top).ok()
    }

    fn number(&self, group: &Path, file: &str) -> Option<u64> {
        read_to_string(self.folder.join(group).join(file)).ok()?.trim().parse().ok()
    }

    fn statistic(&self, group: &Path, name: &str) -> Option<u64> {
        let figures = read_to_string(self.folder.join(group).join("memory.stat")).ok()?;
        figures.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
    }

    /// The first version also tells the limit of the groups above the mount.
    fn own_limit(&self, group: &Path) -> Option<u64> {
        if self.is_unified {
            return self.number(group, "memory.max");
        }
        let inherited = self.statistic(group, "hierarchical_memory_limit");
        self.number(group, "memory.limit_in_bytes").into_iter().chain(inherited).min()
    }

    fn limit(&self, group: &Path) -> Option<u64> {
        group.ancestors().filter_map(|group| self.own_limit(group)).min()
    }

    fn spare(&self, group: &Path) -> Option<u64> {
        let (usage, files) = match self.is_unified {
            true => ("memory.current", ["active_file", "inactive_file"]),
            false => ("memory.usage_in_bytes", ["total_active_file", "total_inactive_file"]),
        };
        let spare = |group| {
            let droppable = files.into_iter().filter_map(|name| self.statistic(group, name)).sum();
            Some(self.own_limit(group)?.saturating_sub(self.number(group, usage)?.saturating_sub(droppable)))
        };
        group.ancestors().filter_map(spare).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_with(memberships: &str, mount: (&str, &str), files: &[(&str, &str)]) -> Option<u64> {
        figure_with(Hierarchy::limit, memberships, mount, files)
    }

    /// A figure of a tree with these files. `mount` is the top group and the file system's fields.
    fn figure_with(figure: Figure, memberships: &str, mount: (&str, &str), files: &[(&str, &str)]) -> Option<u64> {
        let (top, file_system) = mount;
        let folder = tempfile::Builder::new().prefix("c group").tempdir().unwrap();
        for (name, text) in files {
            let file = folder.path().join(name);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, format!("{text}\n")).unwrap();
        }
        let folder = folder.path().to_str().unwrap().replace(' ', "\\040");
        let mounts = format!("1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:9 {top} {folder} rw shared:4 - {file_system}\n");
        lowest(figure, memberships, &mounts)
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
    fn a_group_can_spare_its_limit_less_what_the_kernel_cannot_drop() {
        let job = [("job/memory.max", "500"), ("job/memory.current", "450"), ("job/memory.stat", "inactive_file 70")];
        let files = [&job[..], &[("job/step/memory.max", "400"), ("job/step/memory.current", "10")]].concat();
        assert_eq!(figure_with(Hierarchy::spare, "0::/job/step\n", ("/", UNIFIED), &files), Some(120));
        let stat = ("memory.stat", "active_file 1\ntotal_active_file 20\ntotal_inactive_file 30");
        let files = [("memory.limit_in_bytes", "500"), ("memory.usage_in_bytes", "520"), stat];
        assert_eq!(figure_with(Hierarchy::spare, "4:memory:/\n", ("/", FIRST), &files), Some(30));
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
