#!/usr/bin/env bats
# The in-process engine's clock, after CLOCK_MONOTONIC was slewed at start-up.

load ../trace_helpers

# expect_true_time NS FILE: within half a percent of what the program has measured itself.
expect_true_time() {
	local least most
	read -r least most <"$2"
	(($1 > least * 995 / 1000 && $1 < most * 1005 / 1000)) || fail "$1 is not from $least to $most"
}

@test "times are true after a slew in either direction, launched, recorded and attached" {
	for percent in -8 8; do
		RUN_AS=(env LD_PRELOAD="$TARGETS/libslew.so" SLEW_PERCENT="$percent")
		start timed "${RUN_AS[@]}" "$RUST_PERF" --engine inproc -b nap --format json -o launched.json -- "$TARGETS/stopwatch"
		start recorded "${RUN_AS[@]}" "$RUST_PERF" record --engine inproc -b nap -- "$TARGETS/stopwatch"
		rm -f gate out.json
		start attached "$TARGETS/stopwatch" gate
		attach out.json --engine inproc -b nap -p "$PID"
		touch gate
		wait "${STARTED[@]: -4}"
		grep -h '^[0-9]* [0-9]*$' timed >timed.ns
		grep -h '^[0-9]* [0-9]*$' recorded >recorded.ns
		expect_true_time "$(totals '.[0].max_ns' launched.json)" timed.ns
		expect_true_time "$(figure watch:nap .total_ns)" recorded.ns
		expect_true_time "$(totals '.[0].max_ns')" attached
	done
}
