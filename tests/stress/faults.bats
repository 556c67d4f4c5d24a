#!/usr/bin/env bats
# Whatever happens to rust_perf, the target computes the same, and nothing is left behind.

ENGINE=kernel
load ../helpers

our_programs() {
	bpftool prog show | grep -c 'name on_\(site\|fork\|switch\)' || true
}

prepare() {
	private_copy "$TARGETS/storm"
	mkdir tmp
	export TMPDIR=$SCRATCH/tmp
	PROGRAMS_BEFORE=$(our_programs)
}

# begin MODE
begin() {
	start target.log nice "./$NAME" "$1" stop
	TARGET=$PID
}

no_programs_are_left() {
	[ "$(our_programs)" -le "$PROGRAMS_BEFORE" ]
}

expect_no_harm() {
	eventually no_programs_are_left
	touch stop
	wait "$TARGET"
	[[ $(cat target.log) == "right "*" free" ]]
	expect_equal "$(ls -A tmp)" ""
}

# Each of the three threads can be in a span when the counting begins, and when it ends.
expect_balance() {
	expect_equal "$(totals 'map(.unmatched <= 3 and .in_flight <= 3 and .dropped + .abandoned == 0) | all' "$1")" true
}

@test "1,000 attaches and detaches" {
	prepare
	begin busy
	for round in $(seq 250); do
		tracers=()
		for lane in 0 1 2 3; do
			options=(-b step)
			[ $((round % 10)) != $lane ] || options=(-b step -f churn --attach perf --slow 1ms)
			start "$lane.log" "$RUST_PERF" -p "$TARGET" -d 0.005 --format json -o "$lane.json" "${options[@]}"
			tracers+=("$PID")
		done
		for lane in 0 1 2 3; do
			wait "${tracers[lane]}"
			expect_balance $lane.json
			rm $lane.json
		done
		STARTED=("$TARGET")
	done
	expect_no_harm
}

@test "kill -9 at random moments" {
	prepare
	begin busy
	RANDOM=1
	commands=("-b step" "-f churn --slow 1us" "-b step --attach perf --matrix -i 0.01" "live -b step")
	for round in $(seq 120); do
		read -ra words <<<"${commands[round % 4]}"
		start tracer.log "$RUST_PERF" "${words[@]}" -p "$TARGET"
		sleep "0.$(printf %03d $((RANDOM % 500)))"
		kill -KILL "$PID"
		status=0
		wait "$PID" || status=$?
		expect_equal "$status" 137
	done
	expect_no_harm
}

@test "a storm of forks, execs and threads is counted exactly, by either engine" {
	prepare
	for way in "kernel -b step" "inproc -b step" "inproc -f churn"; do
		read -ra words <<<"$way"
		rm -f stop out.json
		attach out.json -i 0.05 --engine "${words[@]}" -- "./$NAME" storm stop
		sleep 10
		touch stop
		wait "$TRACER"
		# On a busy machine the kernel engine's traps can cost enough for a warning.
		read -r verdict spans _ < <(grep -v 'costs the target' out.json.log)
		expect_equal "$verdict" right || fail "$(cat out.json.log)"
		expect_totals "count=$spans"
	done
	eventually no_programs_are_left
}

@test "a storm of threads that take over each other's rings is recorded exactly" {
	prepare
	start target.log "$RUST_PERF" record -b step -- "./$NAME" storm stop
	sleep 20
	touch stop
	wait "$PID"
	expect_equal "$(cat target.log)" "right $("$RUST_PERF" info --format json | jq .calls) traced"
}

@test "16 instances on one process each count every call" {
	prepare
	for instance in $(seq 16); do
		attach "$instance.json" -n "./$NAME" -b step
		tracers+=("$TRACER")
	done
	begin busy
	sleep 3
	touch stop
	wait "$TARGET"
	read -r verdict spans _ <target.log
	expect_equal "$verdict" right
	for instance in $(seq 16); do
		interrupt "${tracers[instance - 1]}"
		expect_totals "count=$spans" "$instance.json"
	done
	eventually no_programs_are_left
}

@test "a reader that stops for a while loses nothing" {
	prepare
	mkfifo pipe
	start reader.log sh -c 'exec <pipe; read -r first; echo "$first" >out.json; until [ -e go ]; do sleep 0.1; done; cat >>out.json'
	reader=$PID
	start tracer.log sh -c 'exec "$0" -n "./$1" -b step -i 0.002 --format json >pipe' "$RUST_PERF" "$NAME"
	tracer=$PID
	eventually test -s out.json
	begin storm
	sleep 5
	touch stop
	wait "$TARGET"
	touch go
	interrupt "$tracer"
	wait "$reader"
	expect_totals "count=$(cut -d ' ' -f 2 target.log)"
}

@test "a full disk is an error" {
	prepare
	begin busy
	for command in "-i 0.01 --format json" "record"; do
		read -ra words <<<"$command"
		run -1 unshare --mount sh -c 'mount -t tmpfs -o size=16k none tmp && exec "$@"' - \
			"$RUST_PERF" "${words[@]}" -p "$TARGET" -b step -o tmp/out
		expect_contains "$output" "No space left"
	done
	expect_no_harm
}

@test "with few descriptors it works, or says so" {
	prepare
	begin busy
	for limit in $(seq 5 70); do
		run prlimit --nofile="$limit" "$RUST_PERF" -p "$TARGET" -b step -d 0.05 --format json -o out.json 3>&-
		[ "$status" = 0 ] || expect_contains "$status $output" "open files"
		[ "$status" != 0 ] || expect_balance out.json
	done
	expect_equal "$status" 0
	expect_no_harm
}

@test "in process: 1,000 runs, side by side, each count every call" {
	for round in $(seq 250); do
		tracers=()
		for lane in 0 1 2 3; do
			start "$lane.log" "$RUST_PERF" --engine inproc -b work --format json -o "$lane.json" -- "$WORKLOAD" threads 3 "$round"
			tracers+=("$PID")
		done
		for lane in 0 1 2 3; do
			wait "${tracers[lane]}"
			expect_equal "$(totals '.[0].count' $lane.json)" $((3 * round))
		done
		STARTED=()
	done
}

@test "in process: kill -9 at random moments" {
	prepare
	RANDOM=1
	commands=("-b step" "-b step --by tid -i 0.01" "record -b step" "live -b step" "-f churn -f run_batch" "record -f churn")
	for round in $(seq 180); do
		read -ra words <<<"${commands[round % 6]}"
		rm -f stop verdict begun
		start tracer.log "$RUST_PERF" "${words[@]}" --engine inproc -- sh -c ': >begun; "$0" "$1" stop >verdict; echo $? >>verdict' \
			"./$NAME" "$([ $((round / 6 % 2)) = 0 ] && echo busy || echo storm)"
		eventually test -e begun
		sleep "0.$(printf %03d $((RANDOM % 200)))"
		kill -KILL "$PID"
		status=0
		wait "$PID" || status=$?
		expect_equal "$status" 137
		sleep 0.05
		touch stop
		eventually grep -qx '[0-9]*' verdict
		[[ $(xargs <verdict) == "right "*" 0" ]]
	done
}

@test "in process: with few descriptors it counts exactly, or says so" {
	for limit in $(seq 5 70); do
		run prlimit --nofile="$limit" "$RUST_PERF" --engine inproc -b work --format json -o out.json -- "$WORKLOAD" calls 5 3>&-
		[ "$status" = 0 ] || expect_contains "$status $output" "open files"
		[ "$status" != 0 ] || expect_totals count=5
	done
	expect_equal "$status" 0
}

@test "in process: a full disk is an error, and the program runs on" {
	prepare
	for command in "-i 0.001 --format json" "record"; do
		read -ra words <<<"$command"
		rm -f stop
		start log unshare --mount sh -c 'mount -t tmpfs -o size=16k none tmp && exec "$@"' - \
			"$RUST_PERF" "${words[@]}" --engine inproc -b step -o tmp/out -- "./$NAME" busy stop
		sleep 3
		touch stop
		status=0
		wait "$PID" || status=$?
		expect_equal "$status $(grep -c -e "No space left" -e '^right' log)" "1 2"
	done
}
