#!/usr/bin/env bats
# What was asked for and is not being timed is said, in every output.

ENGINE=kernel
load ../daemon_helpers

start_mover() {
	rm -f gate
	start mover.log "$TARGETS/mover" "$1" gate
	MOVER=$PID
	eventually grep -q ready mover.log
}

finish() {
	touch gate
	wait "$TRACER"
}

@test "code that was moved to anonymous memory is a gap, and the rest is timed" {
	start_mover program
	attach a.json -p "$MOVER" -b work,call
	finish
	expect_counts lib:call=10 a.json
	expect_equal "$(of gap 'map([keys_unsorted, .pid, .path, .span])' a.json)" \
		"[[[\"type\",\"time\",\"pid\",\"path\",\"span\",\"reason\"],$MOVER,\"$TARGETS/mover\",\"mover:work\"]]"
	expect_equal "$(cat a.json.log)" "rust_perf: $(of gap '.[0].reason' a.json | jq -r .)"
	expect_contains "$("$RUST_PERF" matrix a.json 2>&1)" "a.json has gaps"

	start_mover library
	attach b.json -p "$MOVER" -b work,call
	finish
	expect_counts mover:work=10 b.json
	expect_gaps "libtarget.so lib:call" b.json
}

@test "a recording keeps its gaps" {
	start_mover program
	"$RUST_PERF" record -p "$MOVER" -b work,call -d 0.05
	expect_equal "$("$RUST_PERF" info --format json | jq -c '[.gap_count, .gaps[].span]')" '[1,"mover:work"]'
	expect_contains "$("$RUST_PERF" info)" "gap             : mover:work is not timed in process $MOVER"
	expect_contains "$("$RUST_PERF" report 2>&1)" "has gaps"
}

@test "a program that copies its probed code lives, and the copy is a gap" {
	expect_unharmed trace -b work,call -- "$TARGETS/mover" program .
	expect_counts lib:call=11
	expect_gaps "mover mover:work"
	for way in remap refill file; do
		expect_unharmed trace -b work -f library_work -- "$TARGETS/mover" library . $way
		expect_counts "fn:library_work=1 mover:work=10"
		expect_gaps "libtarget.so fn:library_work"
	done
	for file in program library; do
		ENGINE=inproc expect_unharmed trace -b work,call -f library_work -- "$TARGETS/mover" $file .
		expect_totals count=23
		expect_gaps ""
	done
}

@test "a later program that copies its probed code lives, also while rust_perf is stopped" {
	cp "$TARGETS/libtarget.so" .
	private_copy "$TARGETS/mover"
	attach out.json -n "./$NAME" -b work
	kill -STOP "$TRACER"
	expect_equal "$("./$NAME" program . && echo lives)" $'ready\nlives'
	kill -CONT "$TRACER"

	# With no keeper to answer, it is stopped until there is one.
	keeper=$(pgrep -P "$TRACER" -x 'lease keeper')
	kill -STOP "$keeper"
	start mover.log "./$NAME" program .
	eventually grep -q '^State:.T' "/proc/$PID/status"
	kill -CONT "$keeper"
	wait "$PID"
	interrupt "$TRACER"
	expect_equal "$(of gap 'map(select(.span == "mover:work").pid) | unique | length')" 2
}

# bats test_tags=tools
@test "a library that cannot be opened is a gap for each process, and one warning" {
	cp "$TARGETS/libtarget.so" .
	private_copy "$TARGETS/leaver"
	for log in a.log b.log; do
		start $log "./$NAME" late
		eventually grep -q waiting $log
	done
	rm libtarget.so
	RUN_AS=(setpriv --bounding-set '-sys_admin,-checkpoint_restore')
	serve daemon.log -n "$NAME" -b work
	expect_equal "$(metric rust_perf_gaps_total) $(grep -c 'libtarget.so.*cannot open it' daemon.log)" "2 1"
}

@test "a library that a running process loads later is found, and its first calls are a gap" {
	start_gated "$WORKLOAD" load-and-wait "$TARGETS/libtarget.so" second
	sleep 2.1
	attach out.json -p "$PID" -b 'w:work,*'
	touch gate
	eventually grep -q '"gap"' out.json
	touch second
	wait "$TRACER"
	expect_counts lib:call=10
	expect_gaps "libtarget.so -"
}

@test "a process that ends before it can be attached is a gap" {
	private_copy "$WORKLOAD"
	start tracer.log "$RUST_PERF" --engine kernel --format json -o out.json -b work -- \
		sh -c 'echo ready; until [ -e gate ]; do sleep 0.01; done; "./$0" calls 5; echo over' "$NAME"
	eventually grep -q ready tracer.log
	kill -STOP "$PID"
	touch gate
	eventually grep -q over tracer.log
	kill -CONT "$PID"
	wait "$PID"
	expect_gaps "$NAME -"
}

@test "a file that gets no lease is a gap until it is run, and is then timed" {
	private_copy "$WORKLOAD"
	RUN_AS=("$TARGETS/deny" lease)
	attach out.json -n "./$NAME" -b work
	expect_contains "$(cat out.json.log)" "cannot take a lease"
	"./$NAME" calls 1
	cp "$NAME" new
	mv new "$NAME"
	eventually grep -q '"gap".*refuses a lease' out.json
	start_gated "./$NAME" calls 20
	eventually grep -q "now tracing" out.json
	touch gate
	wait "$PID"
	interrupt "$TRACER"
	expect_totals count=21
}

@test "a file that gets no lease is let go at the first write" {
	cp "$TARGETS/libtarget.so" .
	start_gated "$WORKLOAD" load 1 10 ./libtarget.so
	RUN_AS=("$TARGETS/deny" lease)
	attach out.json --verbose -p "$PID" -b call --lib libtarget.so
	# rust_perf also looks at its files once a second, and more often while a run is young.
	sleep 2.6
	: >libtarget.so
	sleep 0.25
	expect_contains "$(cat out.json.log)" "is being overwritten"
}

@test "a warning says when it stops being repeated" {
	for number in 1 2 3 4 5 6; do
		{ cat "$ROOT/tests/samples/latency-1.json" && echo '{"type":"gap"}'; } >"$number.json"
	done
	run -0 --separate-stderr "$RUST_PERF" matrix ./?.json
	expect_equal "${#stderr_lines[@]}" 4
	expect_contains "${stderr_lines[3]}" "further warnings like this are not shown"
}
