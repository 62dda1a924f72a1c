#!/bin/sh
# compute-sanitizer misses an overrun of a pooled block by default, and reports it in the documented mode.
# usage: sanitizer.sh OVERRUN_PROGRAM CUDAPOOL_COMMAND linked|preload
program=$1 cudapool=$2 route=$3

# reported POOLED SOURCE [LAUNCHER...]: whether the overrun was reported. The block must be pooled, or not, as stated.
reported() {
    pooled=$1 source=$2
    shift 2
    echo "--- $* compute-sanitizer $program $source"
    output=$(timeout 40 "$@" compute-sanitizer --report-api-errors no "$program" "$source" 2>&1)
    echo "$output"
    case $output in
        *"pooled: $pooled"*) ;;
        *) return 2 ;;
    esac
    case $output in
        *"Invalid __global__ write of size 1"*) return 0 ;;
        *"kernel: cudaSuccess"*) return 1 ;;
        *) return 2 ;;
    esac
}

end() {
    echo "$2"
    exit "$1"
}

command -v compute-sanitizer >/dev/null || end 77 "skipped: compute-sanitizer was not found"
reported no cuda env || end 77 "skipped: compute-sanitizer does not report this overrun here even without the pool"

if [ "$route" = linked ]; then set -- pool env; else set -- cuda "$cudapool" run --; fi
reported yes "$@"
[ $? = 1 ] || end 1 "failed: by default the run should succeed, and the overrun be missed"
export CUDAPOOL_EXCLUSIVE=1 CUDAPOOL_EXCLUSIVE_RATIO=1
reported yes "$@" || end 1 "failed: the overrun was not reported with exact, exclusive blocks"
