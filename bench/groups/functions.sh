# Functions of unmodified binaries, patched in process, beside uftrace's dynamic patching and XRay.
# shellcheck shell=bash

peers uftrace XRay

n=5000000
with_warm_up=$((n + n / 20))
peer_record=(uftrace record --no-libcall --no-event -d "$scratch/theirs.data")
cd "$scratch" || exit

call() { traced_ns $with_warm_up -f called -- "$pairs" function $n 1; }
recursive_call() { traced_ns $with_warm_up -f recurse -- "$pairs" recursion $n 1; }
pair() { traced_ns $with_warm_up -b plain -- "$pairs" plain $n 1; }
peer_call() { reported_ns "${peer_record[@]}" -P called "$pairs" function $n 1; }

measure recursive_call floor call pair peer_call
uftrace report -d theirs.data | grep -q " $with_warm_up  *called"
compare "a call with -f / uftrace -P" ns call peer_call 0.3333
compare "a call with -f / a pair of probes" ns call pair 1.3
compare "a call with -f / the floor" ns call floor 1.5
compare "a recursive call with -f / the floor" ns recursive_call floor 1.7

recorded_call() {
	reported_ns "$rust_perf" record -o ours.data "$pairs" function $n 1
	[ "$("$rust_perf" report --format json ours.data | jq 'select(.name == "called").calls')" = $with_warm_up ]
}

# xray_ns MODE CALLS LEAST_BYTES: a log of that size shows that short calls were kept.
xray_ns() {
	XRAY_MODE=xray-$1 XRAY_OPTIONS=xray_logfile_base=xray. reported_ns "$pairs"_xray function "$2" 1
	[ "$(stat -c %s xray.*)" -ge "$3" ]
	rm xray.*
}
xray_flight_recorder() { xray_ns fdr $n 1000000; }
xray_basic() { xray_ns basic $((n / 5)) $((64 * n / 5)); }

rm floor.samples
measure floor recorded_call xray_flight_recorder xray_basic
compare "a recorded call / the floor" ns recorded_call floor 1.15
compare "a recorded call / XRay's flight data recorder" ns recorded_call xray_flight_recorder
compare "a recorded call / XRay's basic mode" ns recorded_call xray_basic

# The plain program runs just before, since the machine's speed drifts.
overhead_ms() {
	local untraced traced
	untraced=$(work_ms 0 "$size" "$program")
	traced=$(work_ms 0 "$size" "$@" "$program")
	awk -v traced="$traced" -v untraced="$untraced" 'BEGIN { print traced - untraced }'
}
recording() { overhead_ms "$rust_perf" record -o ours.data; }
peer_recording() { overhead_ms "${peer_record[@]}" -P .; }

for case in fib:32 parser:2000; do
	program=$build/bench/${case%:*}_plain size=${case#*:}
	rm -f ./*recording.samples
	measure recording peer_recording
	compare "${case%:*}: recording overhead / uftrace -P ." ms recording peer_recording 0.3333
done

# Printing its version is little more than starting.
cp "$(rustup which cargo 2>/dev/null || realpath "$(command -v cargo)")" cargo
start_up() { wall_ms "$rust_perf" record -o ours.data ./cargo --version; }
timed_start_up() { wall_ms "$rust_perf" -f '*' --summary -- ./cargo --version; }
peer_start_up() { wall_ms "${peer_record[@]}" -P . ./cargo --version; }
memory() { peak_rss_mb "$rust_perf" record -o ours.data ./cargo --version; }
timed_memory() { peak_rss_mb "$rust_perf" -f '*' --summary -- ./cargo --version; }

measure start_up timed_start_up peer_start_up memory timed_memory
constant sixty_four 64
compare "record cargo --version / uftrace -P ." ms start_up peer_start_up 0.1
compare "its peak RSS / 64 MB" MB memory sixty_four 1
compare "-f '*' on cargo --version / uftrace -P ." ms timed_start_up peer_start_up 0.1
compare "its peak RSS / 64 MB" MB timed_memory sixty_four 1

# What the target pays for: the pages of the memory that it shares with rust_perf.
crowd_memory() {
	local tracer
	rm -f gate.again crowd.log
	touch gate
	"$rust_perf" -f 'work_*' --summary -o /dev/null -- "$build/targets/crowd" 2000 10 1 gate >crowd.log 2>/dev/null &
	tracer=$!
	until grep -qsx 'done' crowd.log; do
		kill -0 $tracer
		sleep 0.1
	done
	find /proc/$tracer/fd -lname '/memfd:rust_perf (deleted)' -exec stat -Lc %b {} + | awk '{ print $1 / 2048 }'
	touch gate.again
	wait $tracer
}

measure crowd_memory
constant hundred 100
compare "counts of 2,000 threads x 300 functions / 100 MB" MB crowd_memory hundred 1
