#!/usr/bin/env bats
# Calls that an exception or longjmp has left, of a function and of a probe, with either engine.

load ../trace_helpers

UNWOUND=$TARGETS/unwound

# each_way COMMAND...: runs it side by side with both engines, each in its own directory, and with
# $ENGINE, $SPANS and $WAY set. One takes the function and an exception, and the other the probe and
# a jump. They swap at each call.
each_way() {
	local jobs=() job
	needs_root
	for ENGINE in inproc kernel; do
		if ((TURN++ % 2)); then WAY=throw SPANS=(-f request); else WAY=jump SPANS=(-b request); fi
		(cd "$(mktemp -d -p .)" && "$@") &
		jobs+=($!)
	done
	((++TURN))
	for job in "${jobs[@]}"; do wait "$job"; done
}

# expect_stuck MODE COUNT
expect_stuck() {
	trace "${SPANS[@]}" --stuck 50ms -- "$UNWOUND" "$WAY" "$1"
	expect_equal "$ENGINE $WAY $1 $(of stuck length) $(totals 'map(.abandoned > 0) | any')" "$ENGINE $WAY $1 $2 true"
}

@test "a call that was left is not stuck, whether its thread sleeps, spins or goes deeper" {
	for mode in sleep spin deep; do each_way expect_stuck $mode 0; done
}

@test "nor is it stuck if its thread ends just as it is found" {
	for ENGINE in inproc kernel; do
		trace -b request --stuck 200ms -- "$UNWOUND" jump threads
		expect_equal "$(of stuck length) $(totals '.[0].abandoned')" "0 100"
	done
}

@test "a later call that is stuck is reported, once, also if it waits in a coroutine" {
	for mode in stuck coroutine neighbour; do each_way expect_stuck $mode 1; done
}

@test "a span that one function starts and another ends is stuck across a longjmp" {
	trace -b transaction --stuck 50ms -- "$UNWOUND" jump transaction
	expect_equal "$(of stuck 'map(.span)')" '["unwound:transaction"]'
	expect_totals count=1
}

expect_nothing_stuck_when_attached() {
	private_copy "$UNWOUND"
	start log "./$NAME" "$WAY" deep gate
	attach out.json --engine "$ENGINE" "${SPANS[@]}" --stuck 50ms -p "$PID"
	touch gate
	wait "$TRACER"
	expect_equal "$(of stuck length) $(totals '.[0].abandoned')" "0 1"
}

@test "nor is it stuck in a process that was attached to" {
	each_way expect_nothing_stuck_when_attached
}

expect_true_counts() {
	trace "${SPANS[@]}" -- "$UNWOUND" "$WAY" again
	expect_totals "count=10 abandoned=300"
	trace "${SPANS[@]}" -- "$UNWOUND" "$WAY" nested
	expect_totals "count=1 abandoned=1"
	expect_equal "$(totals '.[0].min_ns >= 100e6')" true
}

@test "calls that were left are abandoned, and later and outer calls keep their counts and times" {
	each_way expect_true_counts
	each_way expect_true_counts
}

expect_overlapping_calls() {
	trace -b '*' -- "$TARGETS/overlapping"
	expect_equal "$(totals 'sort_by(.span) | map("\(.span | ltrimstr("overlapping:")) \(.count)/\(.abandoned)") | join(", ")')" \
		"handled 4/0, lost 1/4, sized 4/0, stepped 4/0, switched 4/0"
	expect_equal "$(totals 'map(select(.min_ns >= 100e6).span) | index("overlapping:lost") != null')" true
}

@test "a call that only looks as if it was left is not abandoned" {
	each_way expect_overlapping_calls
}

expect_unwound_in_recording() {
	"$RUST_PERF" record --engine "$ENGINE" "${SPANS[@]}" -- "$UNWOUND" "$WAY" again 2>log
	expect_equal "$("$RUST_PERF" report --format json | jq -c '[.calls, .unwound, .unfinished]')" "[310,300,0]"
	expect_equal "$(replayed | grep -c '{[a-z:]*request[{;]')" 0
}

@test "a recording shows them as unwound, and nothing inside them" {
	each_way expect_unwound_in_recording
}

# expect_sampled_ms MODE LEAST MOST
expect_sampled_ms() {
	local ms
	"$RUST_PERF" sample --wall --engine "$ENGINE" "${SPANS[@]}" -- "$UNWOUND" "$WAY" "$1" >log 2>&1
	ms=$("$RUST_PERF" dump --flame-graph | awk '/spin|nap/ { ns += $NF } END { print int(ns / 1e6) }')
	((ms >= $2 && ms <= $3)) || fail "$ENGINE $WAY $1: $ms ms are inside the span"
	expect_equal "$(grep -c 'never returned' log) $(info .exit_status)" "0 0"
}

@test "a call that was left is the root of no later sample, and a later call is" {
	each_way expect_sampled_ms spin 0 0
	each_way expect_sampled_ms stuck 290 60000
}
