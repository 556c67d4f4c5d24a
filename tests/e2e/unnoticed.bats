#!/usr/bin/env bats
# A running process cannot tell that the in-process engine came and went.

ENGINE=inproc
load ../attach_helpers

PATIENT=$TARGETS/watchful

# visits COUNT ARGUMENTS...: each attaches, and has nothing to warn of but a short span.
visits() {
	for _ in $(seq "$1"); do
		rm -f out.json
		visit "${@:2}" 2>>warnings || fail "$(cat warnings)"
		expect_equal "$(jq -r .type out.json | head -n 1)" start
	done
	expect_equal "$(grep 'disturbed\|stay in' warnings)" ""
}

@test "time-outs keep their ends when all threads are paused, among few threads or many" {
	needs_ptrace
	for crowd in doze 'doze*100'; do
		admit epoll inline sigtimedwait recv answered ring "$crowd"
		sleep 1
		visits 2 -f twirl
		expect_healthy
	done
}

@test "the time-out of a process's only thread keeps its end, though that is borrowed" {
	needs_ptrace
	private_copy "$PATIENT"
	for scene in epoll inline sigtimedwait recv ring; do start "$scene.log" "./$NAME" stop "$scene"; done
	sleep 1
	for TARGET in "${STARTED[@]}"; do visits 2 -b step; done
	touch stop
	wait "${STARTED[@]}"
	expect_equal "$(tail -qn 1 ./*.log | uniq -c | xargs)" "5 right 0 free"
}

@test "long reads and writes move all their bytes, and short ones stay short" {
	needs_ptrace
	for scenes in read send scraps "read send scraps doze*100"; do
		read -ra words <<<"$scenes"
		admit "${words[@]}"
		visits 4 -b step
		visits 4 -f twirl
		expect_healthy
	done
}

@test "a call that could not be continued keeps its thread from being stopped" {
	needs_ptrace
	for scene in lowat terminal cancel; do
		PATIENT=$TARGETS/watchful_cancels admit "$scene"
		sleep 0.1
		expect_error 1 "a stop would disturb" --engine inproc -p "$TARGET" -f twirl -d 0.02
		expect_healthy
	done
}

@test "a thread that sleeps in a system call right before a patch goes on" {
	needs_ptrace
	mkdir lib && cp -L /lib/*-linux-gnu/libc.so.6 lib
	LAUNCHER=(env LD_LIBRARY_PATH=lib)
	PATIENT=$TARGETS/patient admit futex futex sleep epoll read
	visits 3 -f syscall -f clock_nanosleep -f epoll_wait -f read
	expect_equal "$(totals length)" 4
	expect_healthy
}

# As above, for the count of entries.
# bats test_tags=x86
@test "io_uring's workers and pollers are left alone" {
	needs_ptrace
	for scene in workers poller; do
		admit "$scene"
		# A trampoline may stay in the vDSO or the dynamic linker.
		before=$(grep -v 'vdso\|/ld-' "/proc/$TARGET/maps" | code_sum_of)
		visits 3 -b step
		visits 3 -f twirl
		expect_equal "$(grep -v 'vdso\|/ld-' "/proc/$TARGET/maps" | code_sum_of)" "$before"
		expect_healthy
	done
}

@test "green threads go on that were preempted inside a hit, or where a patch goes" {
	needs_ptrace
	admit green
	before=$(code_sum)
	visits 5 -b step -d 0.1
	visits 5 -f twirl -d 0.1
	expect_equal "$(totals 'map(.count > 0)') $(code_sum)" "[true] $before"
	expect_healthy
}

@test "a buffer that takes the place of an unloaded library is never written to" {
	needs_ptrace
	cp "$TARGETS/libtarget.so" .
	admit unload
	attaches=0
	for round in $(seq 60); do
		visit --lib ./libtarget.so -b '*' -d 0.005 -v 2>log || true
		attaches=$((attaches + $(grep -c '^rust_perf: patched' log || true)))
		# The next one then cleans up after it.
		[ $((round % 6)) != 0 ] || timeout -s KILL 0.1 "$RUST_PERF" --engine inproc -p "$TARGET" --lib ./libtarget.so -b '*' &>/dev/null || true
	done
	[ "$attaches" -gt 0 ]
	expect_healthy
}

@test "of many threads, only those that are awake are paused together" {
	needs_ptrace
	admit busy 'idle*300'
	visit -v -f twirl 2>log
	paused=$(sed -n 's/.*paused \([0-9]*\) of.*/\1/p' log | sort -n | tail -n 1)
	[ "$paused" -ge 1 ]
	[ "$paused" -lt 150 ]
	expect_healthy
}

@test "Ctrl-C ends a run that waits for its turn" {
	needs_ptrace
	admit doze
	start lock.log flock "/proc/$TARGET/mem" sh -c 'echo held; until [ -e stop ]; do sleep 0.01; done'
	eventually grep -q held lock.log
	start tracer.log "$RUST_PERF" --engine inproc -p "$TARGET" -b step
	eventually sh -c 'ls -l "/proc/$0/fd" | grep -q "/$1/mem$"' "$PID" "$TARGET"
	kill -INT "$PID"
	# It would wait for 30 seconds.
	PATIENCE_SECONDS=10 eventually test ! -e "/proc/$PID/exe"
	expect_equal "$(grep -c 'another rust_perf is busy\|ended before it could be attached' tracer.log)" 1
	expect_healthy
}
