# Shared by the shell tests. CMake sets CLI and PRELOAD to the command and the preload library.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

fail() {
    echo "failed: $*" >&2
    exit 1
}

same() { [ "$1" = "$2" ] || fail "expected '$2', got '$1'"; }
contains() { [[ $1 == *"$2"* ]] || fail "'$2' is not in '$1'"; }
lacks() { [[ $1 != *"$2"* ]] || fail "'$2' is in '$1'"; }

# Prints how many allocations of kind $1 the traces $2... record.
traced() {
    awk -F, -v kind="$1" '$3 == "allocate" && $8 == kind { count++ } END { print count + 0 }' "${@:2}"
}
