#!/usr/bin/env bats
# What cannot be sampled or named, and what still can.

load ../trace_helpers

SAMPLED=$TARGETS/sampled

reasons() {
	"$RUST_PERF" info 2>&1
}

@test "a replaced executable keeps its names with no root" {
	needs_root
	cp "$RUST_PERF" "$SAMPLED" .
	start target.log "${NOBODY[@]}" ./sampled forever
	eventually grep -q "$PWD/sampled" "/proc/$PID/maps"
	rm sampled
	cp "$WORKLOAD" sampled
	unprivileged ./rust_perf sample -p "$PID" --wall -d 0.1 2>messages
	expect_contains "$("$RUST_PERF" dump --flame-graph)" ";idling;"
	expect_equal "$(grep -c 'restart\|no names' messages)" 0
}

@test "a file that is overwritten before it is read lends no names to the program that it was" {
	cp "$SAMPLED" program
	start log "$RUST_PERF" sample -- sh -c 'kill -STOP $PPID; ./program child; cat "$0" >program; kill -CONT $PPID' "$WORKLOAD"
	wait "$PID" || wait "$PID"
	expect_contains "$(reasons)" "/program have no names: the file was written to"
	expect_equal "$("$RUST_PERF" report --sort self --format json | jq -rs '.[0].name')" program
}

@test "a setuid program is a gap, whether launched, run by a child or attached to; root loses only its start" {
	needs_root
	cp "$RUST_PERF" .
	install -m 4755 -o 1 "$SAMPLED" guarded
	for command in ./guarded 'env ./guarded'; do
		# shellcheck disable=SC2086 # Two words.
		unprivileged ./rust_perf sample $command child
		[[ $(reasons) =~ guarded\ \(process\ [0-9]+\)\ and\ its\ children\ are\ not\ sampled:.*setuid ]]
	done
	start target.log "${NOBODY[@]}" ./guarded forever
	eventually grep -q guarded "/proc/$PID/comm"
	RUN_AS=(unprivileged)
	RUST_PERF=./rust_perf expect_error 1 "it runs a file that is setuid" sample -p "$PID"
	"$RUST_PERF" sample --wall -d 0.4 ./guarded forever || true
	expect_contains "$(reasons)" "the start of guarded"
	expect_contains "$("$RUST_PERF" dump --flame-graph)" ";idling;"
}
