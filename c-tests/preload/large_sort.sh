#!/usr/bin/env bash
# Usage: large_sort.sh PROGRAM. Its peak is 1.3 times the limit.
source "$(dirname "$0")/common.sh"

plain=$("$1")
contains "$plain" "sorted 1"
same "$("$CLI" run --limit 1600M -- "$1")" "out of memory"
same "$("$CLI" run --limit 1600M --spill 1G --stats -- "$1" 2>said)" "$plain"
cat said
contains "$(cat said)" "spilled up to"
