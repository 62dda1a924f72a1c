#!/usr/bin/env bash
# Other libraries that use the driver's names. Usage: neighbours.sh CASE ARGUMENT...
source "$(dirname "$0")/../common.sh"

# The command prints the same with the preload as without, and its three allocations are pooled.
# BEFORE and AFTER are preloaded on either side of ours.
behaves_alike() {
    local expected=$1 plain
    plain=$(LD_PRELOAD="${BEFORE:-} ${AFTER:-}" "${@:2}" 2>&1)
    same "$plain" "$expected"
    same "$(CUDAPOOL_TRACE=$scratch/trace.csv LD_PRELOAD="${BEFORE:-} $PRELOAD ${AFTER:-}" "${@:2}" 2>&1)" "$expected"
    same "$(traced device trace.csv)" 3
    same "$(grep -c ,free, trace.csv)" 3
}

works() { behaves_alike "done" "$@"; }

is_seen_by() {
    local round="" wrapper
    for wrapper in $1; do round+="$wrapper+1048576 "; done
    for wrapper in $1; do round+="$wrapper- "; done
    behaves_alike "$round$round${round}done" "${@:2}"
}

between() { BEFORE=$1 AFTER=$2 is_seen_by "${@:3}"; }
before() { AFTER=$1 is_seen_by "${@:2}"; }
after() { BEFORE=$1 is_seen_by "${@:2}"; }

# Only a pool that is sure to hear of every call sums up the whole device.
watches_only_from_in_front() {
    local client=$1 linked_in_client=$2 wrapper=$3 plugin=$4 host=$5 linked_host=$6 summary
    export CUDAPOOL_STATS=1
    for summary in "$(LD_PRELOAD="$wrapper $PRELOAD" "$client" 2>&1)" "$("$linked_in_client" 2>&1)"; do
        contains "$summary" "in all"
    done
    for summary in "$(LD_PRELOAD="libcuda.so.1 $PRELOAD" "$client" 2>&1)" "$("$host" "$plugin" 2>&1)" \
        "$("$linked_host" "$plugin" 2>&1)"; do
        contains "$summary" "3 allocations"
        lacks "$summary" "in all"
    done
}

finds_no_driver() {
    same "$("$@")" "0 0"
    same "$(LD_PRELOAD=$PRELOAD "$@")" "0 0"
}

"$@"
