#!/usr/bin/env bats
# Whatever becomes of the output, a launched command runs as it would.

load ../trace_helpers

# A script that makes 5 calls, then 7 once the file "gate" is there, and then says so.
JOB=(sh -c '"$0" calls 5; touch begun; until [ -e gate ]; do sleep 0.01; done; "$0" calls 7 && touch finished' "$WORKLOAD")

# start_piped READER ARGUMENTS...: rust_perf's output and messages go to a shell command. Its status
# goes to the file "status".
start_piped() {
	start pipeline.log bash -c '"${@:2}" 2>&1 | sh -c "$1"; echo "${PIPESTATUS[0]}" >status' - "$1" "$RUST_PERF" "${@:2}"
}

@test "a reader that leaves does not end the command, and the other outputs go on" {
	start_piped 'head -n 1; touch left' -b work -i 0.01 --html page.html -- "${JOB[@]}"
	eventually test -e left
	sleep 0.2
	touch gate
	wait "$PID"
	expect_equal "$(cat status) $(ls finished)" "1 finished"
	grep -q '"count":12,' page.html
}

@test "a full disk is reported at once, and does not end the command" {
	start log "$RUST_PERF" -b work -i 0.01 -o /dev/full -- "${JOB[@]}"
	eventually grep -q "No space left" log
	touch gate
	status=0
	wait "$PID" || status=$?
	expect_equal "$status $(ls finished) $(grep -c "No space left" log)" "1 finished 1"
}

@test "a reader that stalls stalls no new process, and then gets everything" {
	start_piped 'until [ -e finished ]; do sleep 0.01; done; grep "^{" >out.json' -v -b work -i 0.001 --format json -- "${JOB[@]}"
	eventually test -e begun
	# More than a pipe holds.
	sleep 1
	touch gate
	wait "$PID"
	expect_equal "$(cat status)" 0
	expect_totals count=12
	[ "$(stat -c %s out.json)" -gt 100000 ]
}

@test "a recording's reader that stalls stalls nothing, and loses nothing" {
	start pipeline.log bash -c 'set -o pipefail
		"$0" record -o - sh -c "$1 numbers 30 && touch finished" | { timeout "$2" sh -c "until [ -e finished ]; do sleep 0.01; done" && cat >rust_perf.data; }' \
		"$RUST_PERF" "$CALLS" "${PATIENCE_SECONDS:-60}"
	wait "$PID"
	expect_equal "$(calls) $(info .lost_events)" "fib=2692537 main=1 numbers=1 0"
}

@test "closed standard streams lead nowhere, and stay closed for the command" {
	"$RUST_PERF" -v -b work --format json -o out.json -- sh -c '"$0" calls 5; [ ! -e /proc/$$/fd/2 ]' "$WORKLOAD" <&- >&- 2>&-
	expect_totals count=5
	status=0
	"$RUST_PERF" -b work -- "$WORKLOAD" calls 5 >&- 2>log || status=$?
	expect_equal "$status $(grep -c "it is closed" log)" "1 1"
}

@test "a page may not go to the file that standard output is" {
	status=0
	# shellcheck disable=SC2094
	"$RUST_PERF" -b work --html same -- "$WORKLOAD" calls 5 >same 2>log || status=$?
	expect_equal "$status $(grep -c "are one file" log)" "2 1"
}
