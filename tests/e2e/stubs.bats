#!/usr/bin/env bats
# Samples and stacks lead through the stubs and runtimes that are placed in a running process.

load ../attach_helpers

start_hooked() {
	needs_root
	private_copy "$TARGETS/hooked"
	start target.log "./$NAME" "$@"
	TARGET=$PID
	eventually grep -q ready target.log
}

# The different stacks from main to a hook, and any that lack their root or a name. A thread that
# an attach has borrowed is in [rust_perf] alone.
hooked_stacks() {
	"$RUST_PERF" dump --flame-graph | sed -E 's/ [0-9]+$//; s/;\[kernel\]//; s/^([a-z]+;)?_start;.*;main;//' |
		grep -E ';.rust_perf|cut short|unknown' | sort -u | xargs
}

@test "a sample in a hook has the stack of the function that is timed" {
	start_hooked
	"$RUST_PERF" sample -p "$TARGET" -f first --engine inproc -d 0.3
	expect_equal "$(hooked_stacks) $(info .cut_stacks)" "call_first;first;[rust_perf] 0"
}

@test "so it has in the hooks of others, which come later, use an area again, or share a site" {
	start_hooked
	start sample.log "$RUST_PERF" sample -p "$TARGET"
	sampler=$PID
	eventually grep -q sampling sample.log
	visit -f first -d 0.2
	attach second.json --engine inproc -p "$TARGET" -f second
	visit -f second -d 0.2
	interrupt "$TRACER"
	interrupt "$sampler"
	expect_equal "$(hooked_stacks)" "call_first;first;[rust_perf] call_second;second;[rust_perf]"
}

@test "a slow call in a handler that has interrupted a hook has its whole stack" {
	start_hooked naps
	for ENGINE in inproc kernel; do
		attach $ENGINE.json --engine inproc -p "$TARGET" -f first
		trace -p "$TARGET" -f nap --slow 1ms --no-samples -d 0.3
		interrupt "$TRACER"
		expect_equal "$(of slow 'map(.is_stack_cut) | unique')" "[false]"
		expect_contains "$(of slow 'map(.stack | map(sub(" .*"; "")) | join(" "))')" \
			"[rust_perf] first call_first main"
	done
}

@test "a call that was left is not stuck while its thread is in hooks" {
	start_hooked
	attach out.json --engine inproc -p "$TARGET" -f leave -f first -f second --stuck 50ms -d 0.5
	kill -USR1 "$TARGET"
	wait "$TRACER"
	expect_equal "$(of stuck 'map(select(.span == "fn:leave")) | length')" 0
	expect_equal "$(totals 'map(select(.span == "fn:leave") | .abandoned + .in_flight)')" "[1]"
}

@test "a thread that finishes an interrupted call in our code is blocked where it made that call" {
	start_hooked waits
	visit -f first
	"$RUST_PERF" sample -p "$TARGET" --wall -d 0.1
	expect_contains "$("$RUST_PERF" dump --flame-graph | sed -E 's/;[^;]*recv;/;recv;/')" ";main;wait_for_socket;recv;[blocked]"
}
