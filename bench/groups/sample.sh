# Sampling beside `perf record --call-graph dwarf`, on two parsers at once; and --allocations.
# shellcheck shell=bash

peers perf

parser=$build/bench/parser_plain
seconds=${SAMPLED_SECONDS:-30}
peer=(perf record -q -e cpu-clock -F 999 --call-graph dwarf -o perf.data)
cd "$scratch" || exit

# It prints the time of its own work, and leaves that of its end in a file.
cat >work <<-END
	#!/bin/bash
	start=\$EPOCHREALTIME
	for _ in \$(seq "\$1"); do "$parser" "\$2" >/dev/null & done
	wait
	echo \$EPOCHREALTIME >ended
	awk -v start="\$start" '{ print "ns", (\$1 - start) * 1000 }' ended
END
chmod +x work
in_a_second=$(awk -v ms="$(reported_ns ./work 2 5000)" 'BEGIN { printf "%d", 5000 * 1000 / ms }')

plain() { reported_ns ./work 1 "$in_a_second"; }
sampled() { reported_ns "$rust_perf" sample ./work 1 "$in_a_second"; }
peer_sampled() { reported_ns "${peer[@]}" ./work 1 "$in_a_second"; }
measure plain sampled peer_sampled
compare "the target's time, sampled / not sampled" ms sampled plain 1.02
compare "the same under perf" ms peer_sampled plain

since_the_end() { awk -v now="$EPOCHREALTIME" '{ print (now - $1) * 1000 }' ended; }
megabytes() { stat -c %s "$1" | awk '{ print $1 / 1e6 }'; }
flames() {
	peak_rss_mb "$rust_perf" sample ./work 2 $((seconds * in_a_second)) >>long_memory.samples
	"$rust_perf" dump --svg -o flames.svg
	since_the_end
	megabytes rust_perf.data >>size.samples
}
# This leaves out the folding and drawing that it would still need.
peer_flames() {
	"${peer[@]}" ./work 2 $((seconds * in_a_second)) >/dev/null
	perf script -i perf.data --no-inline >/dev/null 2>&1
	since_the_end
	megabytes perf.data >>peer_size.samples
}
short_memory() { peak_rss_mb "$rust_perf" sample ./work 2 $((seconds * in_a_second / 10)); }
rounds=$(((rounds + 5) / 6)) measure flames peer_flames short_memory
compare "from the exit to a flame graph / perf script" ms flames peer_flames 0.1
compare "the file's size / perf.data" MB size peer_size 0.01
compare "peak RSS / that of a run a tenth as long" MB long_memory short_memory 1.25

n=20000000
counted() { reported_ns "$rust_perf" -b plain --allocations -- "$pairs" allocation $n 1; }
uncounted() { reported_ns "$rust_perf" -b plain -- "$pairs" allocation $n 1; }
measure counted uncounted
paste counted.samples uncounted.samples | awk '{ print $1 - $2 }' >added.samples
constant ten 10
compare "what --allocations adds to one / 10 ns" ns added ten 1
