#!/usr/bin/env bash
# Usage: compare.sh KIND[,KIND...] COMMAND...
# The command must print the same with and without the preload, which must have pooled each kind.
source "$(dirname "$0")/common.sh"
kinds=$1
shift

"$@" >plain.txt
[ -s plain.txt ] || fail "the command printed nothing"
"$CLI" run --trace "$scratch/%p.csv" -- "$@" >pooled.txt || fail "status $? under the preload"
diff -U2 plain.txt pooled.txt
for kind in ${kinds//,/ }; do
    [ "$(traced "$kind" ./*.csv)" -gt 0 ] || fail "no $kind allocation was pooled"
done
