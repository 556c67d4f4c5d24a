# Recording and the views beside uftrace, on fib(32) and on a Markdown parser in Rust.
# shellcheck shell=bash

peers uftrace

ours=$scratch/ours.data
theirs=$scratch/theirs.data
peer_record=(uftrace record --no-libcall --no-event -d)

# The plain program runs just before, since the machine's speed drifts.
overhead_ms() {
	local untraced traced
	untraced=$(work_ms 0 "$size" "$program"_plain)
	traced=$(work_ms 0 "$size" "$@" "$program")
	awk -v traced="$traced" -v untraced="$untraced" 'BEGIN { print traced - untraced }'
}

recording() {
	overhead_ms "$rust_perf" record -o "$ours"
	[ "$("$rust_perf" info --format json "$ours" | jq .lost_events)" = 0 ]
}
peer_recording() { overhead_ms "${peer_record[@]}" "$theirs"; }
outside() { overhead_ms "$rust_perf" record -o "$scratch/few.data" -F "$rare"; }
peer_outside() { overhead_ms "${peer_record[@]}" "$scratch/few" -F "$rare"; }
file_mb() { du -sb "$ours" | awk '{ print $1 / 1e6 }'; }
peer_file_mb() { du -sb "$theirs" | awk '{ print $1 / 1e6 }'; }
view() { wall_ms "$rust_perf" "${words[@]}" "$ours"; }
peer_view() { wall_ms uftrace "${words[@]}" --no-pager -d "$theirs"; }

# compare_with_uftrace TITLE PROGRAM SIZE RARE_FUNCTION
compare_with_uftrace() {
	program=$2 size=$3 rare=$4
	rm -f "$scratch"/*.samples
	measure recording peer_recording outside peer_outside file_mb peer_file_mb
	compare "$1: recording overhead / uftrace" ms recording peer_recording 0.2
	compare "$1: calls outside -F / uftrace" ms outside peer_outside 0.2
	compare "$1: file size / uftrace" MB file_mb peer_file_mb 0.125
	for case in report:0.1 graph:0.1 "dump --flame-graph:0.1" replay:0.3333 "dump --chrome:0.3333"; do
		read -ra words <<<"${case%:*}"
		rm -f "$scratch"/*view.samples
		rounds=$((rounds < 3 ? rounds : 3)) measure view peer_view
		compare "$1: ${case%:*} / uftrace" ms view peer_view "${case#*:}"
	done
}

cd "$scratch" || exit
compare_with_uftrace fib "$build/bench/fib" 32 show
compare_with_uftrace parser "$build/bench/parser" 2000 parser_bench::show

"$rust_perf" record -o small.data "$build/bench/parser" 200 >/dev/null
small() { wall_ms "$rust_perf" report small.data; }
large() { wall_ms "$rust_perf" report "$ours"; }
small_memory() { peak_rss_mb "$rust_perf" replay small.data; }
large_memory() { peak_rss_mb "$rust_perf" replay "$ours"; }
measure small large small_memory large_memory
compare "report of ten times the events / of one" ms large small 10
compare "peak RSS of replay, likewise" MB large_memory small_memory 1.05
