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
    summary+=("$(printf '%-12s %s  %4d s' "$1" $outcome $((SECONDS - start)))")
}

# finish LOGS repeats the failures and counts from that folder's logs, and exits.
finish() {
    printf '\n==== summary\n'
    for log in "$1"/*.log; do
        [ -e "$log" ] || continue
        # Reads the output of ctest, cargo and pytest. ctest's own total counts a skipped test as passed.
        awk -v step="$(basename "$log" .log)" '
            /^ *[0-9]+\/[0-9]+ Test +#/ { if (/ Passed /) passed++; else if (/Skipped|Disabled/) skipped++; else { failed++; print } }
            /^test .* \.\.\. FAILED|^(FAILED|ERROR) / { print substr($0, 1, 200) }
            /^test result:|^[0-9]+ (passed|failed|skipped|errors?)[, ]/ {
                for (i = 2; i <= NF; i++) {
                    if ($i ~ /^passed/) passed += $(i - 1)
                    if ($i ~ /^(failed|error)/) failed += $(i - 1)
                    if ($i ~ /^(skipped|ignored)/) skipped += $(i - 1)
                }
            }
            END { printf "%s tests: %d passed, %d failed, %d skipped\n", step, passed, failed, skipped }' "$log"
    done
    printf '%s\n' "${summary[@]}"
    exit $failed
}
