# The kernel engine beside bpftrace, and beside a BPF program that does nothing.
# shellcheck shell=bash

peers bpftrace

n=200000
with_warm_up=$((n + n / 20))
ours() { traced_ns "$1" --engine kernel "${@:2}"; }
script() { echo "usdt:$pairs:bench:$1__start { $2 } usdt:$pairs:bench:$1__end $3"; }
by_thread=$(script plain '@s[tid] = nsecs;' \
	'/ @s[tid] / { @h = hist(nsecs - @s[tid]); delete(@s[tid]); }')
by_key=$(script args '@s[pid, arg0] = nsecs;' \
	'/ @s[pid, arg0] / { @h = hist(nsecs - @s[pid, arg0]); delete(@s[pid, arg0]); }')
by_label=$(script args '@s[tid] = nsecs; @l[tid] = arg1;' \
	'/ @s[tid] / { @h[@l[tid]] = hist(nsecs - @s[tid]); delete(@s[tid]); delete(@l[tid]); }')

plain() { ours $with_warm_up -b plain -- "$pairs" plain $n 1; }
plain_twice() { ours $((2 * with_warm_up)) -b plain -- "$pairs" plain $n 2; }
keyed() { ours $with_warm_up -b args --key arg0 -- "$pairs" args $n 1; }
labelled() { ours $with_warm_up -b args --by arg1 -- "$pairs" args $n 1; }
among_many() { ours $with_warm_up -b 'many:*,plain' -- "$pairs" plain $n 1; }
all_of_many() { ours $with_warm_up -b 'many:*' -- "$pairs" many $n 1; }
empty() { reported_ns "$build/bench/empty_tracer" bench:plain "$pairs" plain $n 1; }
empty_twice() { reported_ns "$build/bench/empty_tracer" bench:plain "$pairs" plain $n 2; }
empty_many() { reported_ns "$build/bench/empty_tracer" many: "$pairs" many $n 1; }
peer_plain() { reported_ns bpftrace -e "$by_thread" -c "$pairs plain $n 1"; }
peer_keyed() { reported_ns bpftrace -e "$by_key" -c "$pairs args $n 1"; }
peer_labelled() { reported_ns bpftrace -e "$by_label" -c "$pairs args $n 1"; }

one_pair=("$rust_perf" --engine kernel -b plain -- "$pairs" plain 1 1)
peer_one_pair=(bpftrace -e "$by_thread" -c "$pairs plain 1 1")
start_up() { wall_ms "${one_pair[@]}"; }
start_up_many() { wall_ms "$rust_perf" --engine kernel -b 'many:*' -- "$pairs" many 1 1; }
peer_start_up() { wall_ms "${peer_one_pair[@]}"; }
memory() { peak_rss_mb "${one_pair[@]}"; }
peer_memory() { peak_rss_mb "${peer_one_pair[@]}"; }

measure peer_plain empty plain among_many plain_twice empty_twice keyed peer_keyed labelled \
	peer_labelled all_of_many empty_many start_up peer_start_up start_up_many memory peer_memory

compare "a pair / bpftrace" ns plain peer_plain 0.85
compare "a pair / an empty BPF program" ns plain empty 1.2
derive slowdown plain_twice plain
derive empty_slowdown empty_twice empty
compare "slowdown with two threads / the empty program's" x slowdown empty_slowdown 1.2
compare "a pair with --key / bpftrace" ns keyed peer_keyed 1
compare "a pair with --by / bpftrace" ns labelled peer_labelled 1
compare "a pair with 501 spans attached / with one" ns among_many plain
compare "500 spans fired in turn / an empty BPF program" ns all_of_many empty_many
compare "launch, attach, one pair, exit / bpftrace" ms start_up peer_start_up 0.3
constant two_seconds 2000
compare "the same with 500 spans / two seconds" ms start_up_many two_seconds 1
compare "peak RSS / bpftrace" MB memory peer_memory 0.25

# fib(24) makes 150,049 calls.
fib=$build/bench/fib_plain
a_call() { work_ms 1 24 "$1" | awk '{ print $1 * 1e6 / 150048 }'; }
run_ours() { "$rust_perf" --engine kernel -f fib -- "$fib" "$1"; }
run_empty() { "$build/bench/empty_tracer" fn:fib "$fib" "$1"; }
run_peer() {
	bpftrace -c "$fib $1" -e "uprobe:$fib:fib { @d[tid]++; @s[tid, @d[tid]] = nsecs; }
		uretprobe:$fib:fib { @h = hist(nsecs - @s[tid, @d[tid]]); @d[tid]--; }"
}
function_call() { a_call run_ours; }
empty_call() { a_call run_empty; }
peer_call() { a_call run_peer; }
watched() { ours $with_warm_up -b args --slow 1s -- "$pairs" args $n 1; }
unwatched() { ours $with_warm_up -b args -- "$pairs" args $n 1; }

measure function_call empty_call peer_call watched unwatched
compare "a call with -f / empty programs at its sites" ns function_call empty_call 1.2
compare "a call with -f / bpftrace's uprobe and uretprobe" ns function_call peer_call
compare "a quick pair with --slow / without" ns watched unwatched 1.15

"$rust_perf" -n "$pairs" -b 'many:*' --listen 0 >/dev/null 2>"$scratch/daemon.log" &
daemon=$!
until url=$(grep -o 'http://.*' "$scratch/daemon.log") && curl -so /dev/null "$url"; do sleep 0.1; done
"$pairs" many $n 1 >/dev/null
scrape() { sleep 0.2 && curl -so /dev/null -w '%{time_total}' "$url" | awk '{ print $1 * 1000 }'; }
measure scrape
kill "$daemon" && wait "$daemon"
constant fifty 50
compare "a scrape of 500 spans / 50 ms" ms scrape fifty 1

# The CPU time of five seconds of watching, as a share of one core.
"$pairs" many 100000000000 1 >/dev/null &
busy=$!
top_pid=$(tmux -S "$scratch/tmux" new-session -d -P -F '#{pane_pid}' "exec $rust_perf top -p $busy -b 'many:*'")
cpu_ns() { cut -d ' ' -f 1 "/proc/$top_pid/schedstat"; }
top_share() {
	local before after
	before=$(cpu_ns)
	sleep 5
	after=$(cpu_ns)
	echo "$before $after" | awk '{ print ($2 - $1) / 5e7 }'
}
sleep 2
rounds=3 measure top_share
kill "$top_pid" "$busy"
wait "$busy" || true
rounds=3 constant two_percent 2
compare "top on 500 busy spans / 2% of a core" % top_share two_percent 1
