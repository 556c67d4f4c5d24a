#!/usr/bin/env bats
# Warnings whose figures change as a run goes on.

load ../trace_helpers

HOT=$TARGETS/hot

# run_hot ARGUMENTS...: times tiny until it is warned of, and then for a million calls more.
run_hot() {
	rm -f gate
	start log "$RUST_PERF" "$@" -f tiny -- "$HOT" "$SCRATCH/gate"
	eventually grep -q "timing costs" log
	touch gate
	wait "$PID"
}

# The calls on which the last estimate in the input rests.
last_calls() {
	grep -o 'fn:tiny ([0-9,]* calls' | tail -1 | tr -dc 0-9
}

@test "the cost of timing is given again for the whole run, and JSON and pages have only that" {
	run_hot --engine inproc --format json -o out.json --html live.html
	calls=$(totals '.[0].count')
	"$RUST_PERF" html out.json -o saved.html
	expect_equal "$(grep 'at the end: the timing costs' log | last_calls)" "$calls"
	for file in out.json live.html saved.html; do
		expect_equal "$(grep -o 'timing costs' $file | wc -l) $(last_calls <$file)" "1 $calls"
	done
}

@test "a recording keeps the last figure" {
	run_hot record --engine inproc
	calls=$(grep 'at the end: the timing costs' log | last_calls)
	[ "$calls" -gt $(($(sed -n 's/^before //p' log) + 1000000)) ]
	expect_equal "$(info '.warnings[]' | last_calls)" "$calls"
}

# A part of a shell's command, which goes on once the test has seen the first figures.
GATE='until [ -e gate ]; do sleep 0.01; done'

@test "the calls that were cut short, and the ends with no start, are counted to the end" {
	start log trace -i 0.05 -f is_odd -b work -- sh -c '"$0"; "$1" stray-ends 5 0; eval "$2"; "$0"; "$1" stray-ends 2 0' "$TARGETS/flows" "$WORKLOAD" "$GATE"
	eventually grep -q "left by a tail call" log
	eventually grep -q "and its start never" log
	touch gate
	wait "$PID"
	expect_contains "$(cat log)" "at the end: 968 calls of fn:is_odd left by a tail call"
	expect_contains "$(cat log)" "at the end: the end of w:work has fired 7 times, and its start never"
	expect_equal "$(of warning 'map(.text | match("[0-9]+").string) | sort')" '["7","968"]'
}

@test "a warning that nothing is timed is taken back" {
	start log trace -i 0.05 -b work -- sh -c '"$0" stray-ends 5 0; eval "$1"; "$0" calls 3' "$WORKLOAD" "$GATE"
	eventually grep -q "and its start never" log
	touch gate
	wait "$PID"
	expect_contains "$(cat log)" "at the end: the start of w:work did fire after all, and 5 of its ends had none"
	expect_equal "$(of warning 'map(.text | test("never"))')" "[false]"
}

is_cost_true() {
	local TIMEFORMAT=%U plain traced said each
	plain=$({ time ./quick </dev/null; } 2>&1)
	traced=$({ time "$RUST_PERF" --engine inproc -f work -o out.txt -- ./quick </dev/null 2>log; } 2>&1)
	said=$(grep -oE 'target (about [0-9]+|most)' log | tail -1 | sed 's/.* //')
	each=$(grep -oE 'calls at [0-9]+ ns' log | tail -1 | tr -dc 0-9)
	echo "it said $said of $traced s, at $each ns a call, and untraced that takes $plain s"
	jq -en --arg said "$said" "$traced > 2 * $plain and if \$said == \"most\" then $each / 100 > 0.75 * $traced
		else (100 - 100 * $plain / $traced - (\$said | tonumber) | fabs) < 15 end"
}

# Emulation has other costs. On a busy machine the target's own time is known only roughly.
# bats test_tags=tools
@test "the cost of timing is true of a program that it slows many times over" {
	cp "$TARGETS/steady" quick && echo "10000000 0" >quick.plan
	eventually is_cost_true
}
