# `annotate` beside `perf annotate --stdio`, on one run of the Markdown parser that both have sampled.
# shellcheck shell=bash

peers perf

cd "$scratch" || exit
# perf takes no stacks, which would make its file far larger to read. It keeps no copy of the program in ~/.debug.
"$rust_perf" sample perf record -q -N -e cpu-clock -F 999 -o perf.data "$build/bench/parser_plain" 100000 >/dev/null 2>&1
function=pulldown_cmark::parse::item_to_event
symbol=$(perf report --stdio --no-demangle -F sym 2>/dev/null | grep -o '_[RZ][^ ]*item_to_event[^ ]*' | sed -n 1p)
peer=(perf annotate --stdio --no-demangle "$symbol")
# Both must show the function, and not merely end.
"$rust_perf" annotate --asm $function | grep -c '%.* mov ' >/dev/null
"${peer[@]}" 2>/dev/null | grep -c ' mov ' >/dev/null

lines() { wall_ms "$rust_perf" annotate $function; }
instructions() { wall_ms "$rust_perf" annotate --asm $function; }
peer_annotates() { wall_ms "${peer[@]}"; }
measure lines instructions peer_annotates
compare "annotate / perf annotate" ms lines peer_annotates 0.1
compare "annotate --asm / perf annotate" ms instructions peer_annotates 0.1
