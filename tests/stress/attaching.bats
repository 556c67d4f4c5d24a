#!/usr/bin/env bats
# Attaching in process, over and over, and cut off at every step.

ENGINE=inproc
load ../attach_helpers

@test "1,000 attaches by probe and by function interrupt no call, and leave no more than one does" {
	needs_root
	admit sleep busy busy epoll read futex socket
	before=$(code_sum)
	for round in $(seq 500); do
		for spans in "-b step" "-f mix_twice"; do
			read -ra words <<<"$spans"
			visit "${words[@]}"
			# Each busy thread can be in a span when the counting begins, and when it ends.
			expect_equal "$(totals '.[0] | .unmatched <= 2 and .in_flight <= 2 and .dropped + .abandoned == 0')" true
		done
		[ "$round" != 1 ] || once=$(footprint)
	done
	expect_equal "$(code_sum) $(footprint)" "$before $once"
	expect_healthy
}

@test "four lanes attach at once, to a target that forks, starts threads and takes signals" {
	needs_root
	admit sleep busy signals forks epoll
	before=$(code_sum)
	commands=("-b step" "-f mix_twice" "-b step,other -f mix_twice" "-b other --by tid")
	for lane in 0 1 2 3; do
		read -ra words <<<"${commands[lane]}"
		start "$lane.log" sh -c 'for _ in $(seq 60); do "$@" >/dev/null || exit; done' - \
			"$RUST_PERF" --engine inproc -p "$TARGET" -d 0.02 "${words[@]}"
		lanes+=("$PID")
	done
	for lane in 0 1 2 3; do wait "${lanes[lane]}" || fail "$(cat "$lane.log")"; done
	visit -b other
	expect_equal "$(totals '.[0].engine') $(code_sum)" "inproc $before"
	expect_healthy
}

@test "a kill -9 at each step of a first attach, and of a later one, is cleaned up after" {
	needs_root
	for is_first in true false; do
		$is_first || admit sleep busy read
		for ((step = 1; ; step++)); do
			! $is_first || admit busy read
			before=$(code_sum)
			DIE_AT_STEP=$step LD_PRELOAD=$TARGETS/libdie.so visit -b step -f mix_twice -d 0.001 2>/dev/null && break
			visit -b other
			expect_equal "$step $(code_sum) $(grep -c counts "/proc/$TARGET/maps")" "$step $before 0"
			! $is_first || expect_healthy
		done
		[ "$step" -gt 50 ]
		expect_healthy
	done
}

@test "kill -9 at random moments, with threads in every kind of call" {
	needs_root
	admit sleep busy epoll read futex socket signals forks
	before=$(code_sum)
	RANDOM=1
	for _ in $(seq 300); do
		start tracer.log "$RUST_PERF" --engine inproc -p "$TARGET" -b step -f mix_twice -d 0.02
		sleep "0.$(printf %03d $((RANDOM % 100)))"
		kill -KILL "$PID" 2>/dev/null || true
		wait "$PID" || [ $? = 137 ]
		STARTED=("$TARGET")
	done
	visit -b other
	expect_equal "$(totals '.[0].engine') $(code_sum)" "inproc $before"
	expect_healthy
}

@test "a target that ends, or calls exec, at any moment is unharmed" {
	needs_root
	private_copy "$TARGETS/storm"
	start target.log "./$NAME" storm stop
	TARGET=$PID
	for _ in $(seq 40); do
		"$RUST_PERF" --engine inproc -n "$NAME" -b step -f churn -d 0.2 --format json -o out.json 2>tracer.log || fail "$(cat tracer.log)"
		expect_equal "$(totals 'map(.count > 0 and .dropped == 0) | all')" true
	done
	touch stop
	wait "$TARGET"
	[[ $(cat target.log) == "right "*" free" ]]
}

@test "a static musl Rust service under load is counted exactly, with no failed request" {
	needs_root
	program=$BUILD/cargo/$(uname -m)-unknown-linux-musl/release/echo
	[ -e "$program" ] || skip "needs Rust's library for musl, from rustup"
	expect_exact_under_load "$program"
}

@test "a target that ends while its patches are being checked leaves no gap" {
	needs_root
	for lane in 1 2 3; do
		for _ in $(seq 300); do
			"$ROOT/tests/attached" --engine inproc --format json -f rare -- "$TARGETS/hot" /
		done >"$lane.out" 2>&1 3>&- &
		lanes+=($!)
	done
	wait "${lanes[@]}"
	grep -h '^{' ./*.out >out.json
	expect_equal "$(totals 'map(.count) | add') $(of gap length)" "18000 0"
}
