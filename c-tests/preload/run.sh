#!/usr/bin/env bash
# `cudapool run`. Usage: run.sh CASE CLIENT, where the client allocates 1 MiB three times.
source "$(dirname "$0")/common.sh"
client=$2
nothing_seen="no CUDA allocation was intercepted"

status_of() {
    local status=0
    "$@" >output.txt 2>&1 || status=$?
    echo $status
}

wait_until() {
    for _ in {1..200}; do
        "$@" && return
        sleep 0.05
    done
    fail "timed out: $*"
}

has_ended() { [[ ! -e /proc/$1 || $(cut -d' ' -f3 "/proc/$1/stat") == Z ]]; }
is_pending() { grep -q '^ShdPnd:.*4000$' "/proc/$1/status"; }

sets_options() {
    same "$(CUDAPOOL_LIMIT=1G CUDAPOOL_SLACK=5% "$CLI" run --limit '1.5 GiB' --exclusive --free=fence -- \
        printenv CUDAPOOL_LIMIT CUDAPOOL_SLACK CUDAPOOL_EXCLUSIVE CUDAPOOL_FREE)" $'1.5 GiB\n5%\n1\nfence'
    same "$(status_of "$CLI" run --limit 512K -- "$client")" 1
    same "$(status_of "$CLI" run --limit 64M -- "$client")" 0
}

refuses_bad_arguments() {
    same "$(status_of "$CLI" run --limit plenty -- touch ran)" 2
    contains "$(cat output.txt)" plenty
    [ ! -e ran ] || fail "the command ran"
    same "$(status_of "$CLI" run --stats)" 2
    contains "$("$CLI" run --help)" "mpirun -n 2 cudapool run"
}

warns_of_a_switch_with_no_effect() {
    contains "$("$CLI" run --debug-fail -- true 2>&1)" "without --debug"
    contains "$("$CLI" run --trace-stacks -- true 2>&1)" "without --trace"
    same "$(CUDAPOOL_DEBUG=1 "$CLI" run --debug-fail --trace trace.csv --trace-stacks -- true 2>&1)" ""
}

passes_arguments_and_input() {
    same "$("$CLI" run printf '[%s]' --stats 'a b' '$HOME' '')" '[--stats][a b][$HOME][]'
    same "$(echo text | "$CLI" run --stats cat 2>/dev/null)" text
}

keeps_an_existing_preload() {
    same "$(LD_PRELOAD=libm.so.6 "$CLI" run -- printenv LD_PRELOAD)" "libm.so.6:$(realpath "$PRELOAD")"
}

runs_from_a_folder_with_a_space() {
    mkdir "my tools"
    cp "$CLI" "$PRELOAD" "$(dirname "$PRELOAD")/libcudapool.so.0" "my tools"
    same "$("my tools/cudapool" run --trace "$scratch/trace.csv" -- "$client" 2>&1)" "done"
    same "$(traced device trace.csv)" 3
    rm "my tools/libcudapool_preload.so"
    same "$(status_of "my tools/cudapool" run -- true)" 2
    contains "$(cat output.txt)" libcudapool_preload.so
}

# With --stats the command runs as a child; without, it takes the place of cudapool.
passes_on_the_exit_status() {
    touch not-a-program
    for stats in --stats=0 --stats; do
        same "$(status_of "$CLI" run $stats -- sh -c 'exit 42')" 42
        same "$(status_of "$CLI" run $stats -- sh -c 'kill -USR1 $$')" $((128 + $(kill -l USR1)))
        same "$(status_of "$CLI" run $stats -- ./not-a-program)" 126
        same "$(status_of "$CLI" run $stats -- ./missing)" 127
        contains "$(cat output.txt)" ./missing
    done
}

passes_on_signals() {
    local patient='trap "exit 7" TERM; echo $$ >pid; for _ in $(seq 200); do sleep 0.1; done' status
    for stats in --stats=0 --stats; do
        same "$("$CLI" run $stats grep -E 'Sig(Blk|Ign)' /proc/self/status)" "$(grep -E 'Sig(Blk|Ign)' /proc/self/status)"
        for expected in TERM:7 KILL:137; do
            rm -f pid
            TMPDIR=$scratch "$CLI" run $stats -- sh -c "$patient" &
            wait_until test -s pid
            kill "-${expected%:*}" $!
            status=0
            wait $! || status=$?
            same $status "${expected#*:}"
            wait_until has_ended "$(cat pid)"
        done
    done
}

says_when_it_saw_nothing() {
    same "$("$CLI" run -- sh -c 'env true; env true' 2>&1)" ""
    same "$("$CLI" run --stats -- sh -c 'env true; env true' 2>&1 | grep -c "$nothing_seen")" 1
    contains "$(CUDAPOOL_STATS=1 "$CLI" run -- true 2>&1)" "$nothing_seen"
}

# A stopped process cannot bring its figures up to date, and must not hold the signal up for long.
prints_the_summary_after_a_signal() {
    local status
    for signal in TERM KILL STOP; do
        rm -f pid
        "$CLI" run --stats -- "$client" wait >pid 2>errors.txt &
        wait_until test -s pid
        case $signal in
            TERM) kill -TERM $! ;;
            KILL) sleep 1 && kill -KILL "$(cat pid)" ;;
            STOP) sleep 1 && kill -STOP "$(cat pid)" && kill -TERM $! && wait_until is_pending "$(cat pid)" &&
                kill -CONT "$(cat pid)" ;;
        esac
        status=0
        wait $! || status=$?
        same $status $((128 + $(kill -l ${signal/STOP/TERM})))
        contains "$(cat errors.txt)" "process $(cat pid) did not reach its exit"
        same "$(grep -c ': 3 allocations' errors.txt)" 1
    done
    same "$("$CLI" run --stats -- "$client" 2>&1 | grep -c 'allocations\|its exit')" 1
}

pools_child_processes() {
    "$CLI" run --stats --trace "$scratch/%p.csv" -- sh -c '"$0"; "$0"; true' "$client" 2>errors.txt
    same "$(traced device ./*.csv)" 6
    contains "$(cat errors.txt)" "cudapool: "
    lacks "$(cat errors.txt)" "$nothing_seen"
}

traces_where_it_was_started() {
    mkdir -p 100%passed/inner
    cd 100%passed
    "$CLI" run --trace rank%r.csv -- env --chdir=inner RANK=4 "$client"
    same "$(traced device rank4.csv)" 3
    same "$(CUDAPOOL_TRACE=set.csv "$CLI" run --trace= -- printenv CUDAPOOL_TRACE)" ""
}

traces_nothing_when_off() {
    mkdir empty
    cd empty
    for off in 0 off OFF; do
        "$CLI" run --trace $off -- "$client"
        CUDAPOOL_TRACE=$off "$CLI" run -- "$client"
        lacks "$(CUDAPOOL_TRACE=$off "$CLI" run -- cat /proc/self/maps)" /libcudapool.so
        contains "$("$CLI" run --trace $off --trace-stacks -- true 2>&1)" "without --trace"
    done
    same "$(ls)" ""
}

names_a_misspelt_variable() {
    same "$(CUDAPOOL_CACHE_LIMT=1G CUDAPOOL_SIM_DEVICES=1 "$CLI" run --idle 5m -- "$client" 2>&1 >/dev/null)" \
        "cudapool: CUDAPOOL_CACHE_LIMT is not an option, and has no effect; the nearest is CUDAPOOL_CACHE_LIMIT"
}

simulates() {
    env -u LD_LIBRARY_PATH "$CLI" run --simulate --trace "$scratch/trace.csv" -- "$client"
    same "$(traced device trace.csv)" 3
}

pools_each_mpi_rank() {
    command -v mpirun >/dev/null || exit 77
    "$client"
    export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
    same "$(mpirun -n 2 "$CLI" run --stats --trace "$scratch/%r.csv" -- "$client" </dev/null)" $'done\ndone'
    same "$(traced device 0.csv) $(traced device 1.csv)" "3 3"
}

"$1"
