#!/usr/bin/env bats
# A run goes on while a process that its command has left behind has something to time.

load ../trace_helpers

DAEMONIZER=$TARGETS/daemonizer
JSON=(--format json -o out.json)

# follow ARGUMENTS...: starts rust_perf, and waits until it says that it follows the daemon.
follow() {
	rm -f gate pid
	start log "${RUN_AS[@]}" "$RUST_PERF" "$@"
	eventually grep -q "left process .* behind" log || fail "$(cat log)"
	eventually test -s pid
}

# Lets the daemon work, and expects the run to end with it, with the command's status.
finish() {
	local status=0
	touch gate
	wait "$PID" || status=$?
	expect_equal "$status $(grep -c behind log)" "3 1"
}

@test "a daemon is timed to its end, after a double fork, an exec or a change of user" {
	needs_root
	for engine in inproc kernel; do
		for mode in exec user; do
			follow --engine $engine "${JSON[@]}" -b request -- "$DAEMONIZER" $mode
			finish
			expect_totals count=100
			expect_gaps ""
		done
	done
}

@test "a daemon is followed through a wrapper by which it restarts" {
	needs_root
	objcopy --remove-section .note.stapsdt "$DAEMONIZER" wrapper
	follow --engine kernel "${JSON[@]}" -b request -- "$DAEMONIZER" restart
	finish
	expect_totals count=100
}

@test "a daemon that lets nobody look into it is timed with no root" {
	cp "$RUST_PERF" "$DAEMONIZER" .
	RUST_PERF=./rust_perf RUN_AS=(unprivileged)
	follow "${JSON[@]}" -b request -- ./daemonizer secret
	finish
	expect_totals count=100
}

@test "a daemon is recorded, and sampled" {
	follow record -b request -- "$DAEMONIZER" twice
	finish
	expect_equal "$(figure daemon:request .calls)" 100
	follow sample -- env "$DAEMONIZER" twice
	finish
	expect_equal "$(figure serve_request '.total_ns > 50e6')" true
}

@test "Ctrl-C leaves the daemon running, and the status is still the command's" {
	follow "${JSON[@]}" -f serve_request -- "$DAEMONIZER" fork
	status=0
	interrupt "$PID" || status=$?
	expect_equal "$status $(cut -d ' ' -f 2,3 "/proc/$(cat pid)/stat" | tr R S)" "3 (daemonizer) S"
}

@test "a daemon in the command's group is said to get Ctrl-C, and the way that is named spares it" {
	follow "${JSON[@]}" -b request -- "$DAEMONIZER" grouped
	expect_contains "$(cat log)" "\`kill $PID\`, which leave it running; Ctrl-C would reach it too"
	kill "$PID"
	status=0
	wait "$PID" || status=$?
	expect_equal "$status $(cut -d ' ' -f 2,3 "/proc/$(cat pid)/stat" | tr R S)" "3 (daemonizer) S"
}

@test "a process with nothing to time does not hold up the run, and lives on" {
	needs_root
	for words in "--engine inproc -b request" "--engine kernel -b request" sample; do
		# shellcheck disable=SC2086
		run -3 timeout 60 "$RUST_PERF" $words -- "$DAEMONIZER" helper
		expect_contains "$output" "process $(cat pid) (sleep) outlives the command, and is not followed"
		kill "$(cat pid)"
	done
}
