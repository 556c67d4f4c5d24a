# Reading a 50 MB callgrind file, beside callgrind_annotate.
# shellcheck shell=bash

peers valgrind

# With every instruction and many calling contexts apart, a short run gives a large file.
valgrind -q --tool=callgrind --cache-sim=yes --dump-instr=yes --separate-callers=12 \
	--callgrind-out-file="$scratch/one.out" "$build/bench/parser_plain" 1 >/dev/null 2>&1
sed -n '/^ob=/,$p' "$scratch/one.out" | grep -v '^totals:' >"$scratch/body"
sed '/^ob=/,$d' "$scratch/one.out" >"$scratch/large.out"
while [ "$(stat -c %s "$scratch/large.out")" -lt 50000000 ]; do
	cat "$scratch/body" >>"$scratch/large.out"
done
tail -n 1 "$scratch/one.out" >>"$scratch/large.out"

reading() { wall_ms "$rust_perf" callgrind --input "$scratch/large.out"; }
peer_reading() { wall_ms callgrind_annotate --auto=no "$scratch/large.out"; }
rounds=$((rounds < 3 ? rounds : 3)) measure reading peer_reading
compare "a 50 MB callgrind file / callgrind_annotate" ms reading peer_reading 0.05
