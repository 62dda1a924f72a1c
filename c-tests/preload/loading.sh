#!/usr/bin/env bash
# How the preload gets into a process, and what it leaves alone. Usage: loading.sh CASE [ARGUMENT...]
source "$(dirname "$0")/common.sh"

# The program allocates three times.
pools() {
    "$1" >/dev/null
    same "$(CUDAPOOL_TRACE=$scratch/trace.csv LD_PRELOAD=$PRELOAD "$1" 2>&1)" "done"
    same "$(traced device trace.csv)" 3
}

# The linked client cannot even start without a driver, so the other one says whether there is one.
pools_linked_client() {
    "$2" >/dev/null
    pools "$1"
}

pools_when_linked_in() {
    CUDAPOOL_TRACE=$scratch/trace.csv "$1"
    same "$(traced device trace.csv)" 3
}

# compare.sh takes a trace, which turns the tuned path off.
keeps_results_untraced() {
    "$1" >plain.txt
    LD_PRELOAD=$PRELOAD "$1" >pooled.txt || fail "status $? under the preload"
    diff -U2 plain.txt pooled.txt
}

finds_the_library_by_a_relative_link() {
    ln -s "$PRELOAD" link.so
    PRELOAD=./link.so pools "$1"
}

says_when_the_library_is_missing() {
    cp "$PRELOAD" alone.so
    same "$(LD_PRELOAD=$scratch/alone.so "$1" 2>errors.txt)" "done"
    contains "$(cat errors.txt)" "nothing is pooled"
    same "$(wc -l <errors.txt)" 1
}

keeps_other_libraries_lookups() {
    local answers=$'321 321\n321 321\n32 32\n321 -1\nerror'
    same "$("$1")" $'plain\n'"$answers"
    same "$(LD_PRELOAD=$PRELOAD "$1")" $'intercepted\n'"$answers"
}

# Once CUDA has started its threads, registering would take tens of milliseconds.
registers_for_the_barrier_at_once() {
    local number=324
    [ "$(uname -m)" = x86_64 ] || number=283
    membarrier() { python3 -c "import ctypes; print(ctypes.CDLL(None).syscall($number, $1, 0, 0))"; }
    local barrier=8 register=16
    [ "$(membarrier $register) $(membarrier $barrier)" = "0 -1" ] || exit 77
    same "$(LD_PRELOAD=$PRELOAD membarrier $barrier)" 0
}

is_silent_without_cuda() {
    export LD_PRELOAD=$PRELOAD CUDAPOOL_STATS=1
    same "$(grep -o 'libcuda[a-z_]*' /proc/self/maps | sort -u)" libcudapool_preload
    export CUDAPOOL_TRACE=$scratch/trace.csv
    same "$(env true 2>&1)" ""
    same "$(sh -c 'echo one | cat; exit 3' 2>&1; echo $?)" $'one\n3'
    [ ! -e trace.csv ] || fail "a trace was written"
}

is_silent_in_python() {
    command -v python3 >/dev/null || exit 77
    same "$(LD_PRELOAD=$PRELOAD python3 -c '
import ctypes, threading
process = ctypes.CDLL(None)
threading.Thread(target=print, args=(process.abs(-4), hasattr(process, "cuMemAlloc_v2"))).start()
assert "libcudapool_preload" in open("/proc/self/maps").read()' 2>&1)" "4 False"
}

"$@"
