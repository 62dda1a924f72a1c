#!/usr/bin/env bash
# Usage: compare.sh PROGRAM NAME=value...
# The program must print the same transcript with and without these variables. Each CUDAPOOL_TEST_ROUND has seeds of
# its own: CUDAPOOL_TEST_SEEDS of them, each with CUDAPOOL_TEST_STEPS. Text that matches the pattern IGNORE is not compared.
program=$(realpath "$1")
shift
source "$(dirname "$0")/../preload/common.sh"

# transcript FILE SEED NAME=value...
transcript() {
    local status=0
    env "${@:3}" "$program" transcript "$2" "${CUDAPOOL_TEST_STEPS:-500}" >"$1" || status=$?
    [ $status != 77 ] || exit 77
    [ -z "${IGNORE:-}" ] || sed -E -i "s/$IGNORE//g" "$1"
    echo "exit status $status" >>"$1"
}

seeds=${CUDAPOOL_TEST_SEEDS:-${SEEDS:-1}}
last=$((seeds * ${CUDAPOOL_TEST_ROUND:-1}))
for seed in $(seq $((last - seeds + 1)) $last); do
    transcript plain "$seed"
    [ "$(tail -n 1 plain)" = "exit status 0" ] || fail "seed $seed by itself:"$'\n'"$(tail plain)"
    transcript changed "$seed" "$@"
    if ! diff --unified=3 --show-function-line='^step' plain changed >differences; then
        head -n 60 differences
        fail "seed $seed differs in $(grep -c '^@@' differences) places with $*"
    fi
done
