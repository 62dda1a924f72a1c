# Sourced by the test scripts: runs every step, even after one has failed, and sums up.

summary=()
failed=0

# run_step NAME calls the function step_NAME, which stops at its first error.
run_step() {
    local start=$SECONDS outcome=passed
    printf '\n==== %s\n' "$1"
    set +e
    (set -e; "step_$1")
    [ $? -eq 0 ] || { outcome=FAILED; failed=1; }
    set -e
    summary+=("$(printf '%-10s %s  %4d s' "$1" $outcome $((SECONDS - start)))")
}

# finish LOGS repeats the counts, failures and skips from that folder's logs, and exits.
finish() {
    printf '\n==== summary\n'
    grep -hsE '% tests passed|\((Skipped|Failed|Timeout|Not Run|SEGFAULT|Subprocess aborted)\)|^(FAILED|ERROR|SKIPPED)\b|^test .* \.\.\. (ignored|FAILED)|^[0-9]+ (passed|failed|skipped)' \
        "$1"/*.log | cut -c 1-200 || true
    printf '%s\n' "${summary[@]}"
    exit $failed
}
