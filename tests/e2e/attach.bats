#!/usr/bin/env bats
# The in-process engine on a process that is already running.

ENGINE=inproc
load ../attach_helpers
load ../daemon_helpers

@test "probes and functions of a running process are counted exactly, and its code is put back" {
	needs_ptrace
	for spans in "-b step" "-f mix_twice" "-b step --by arg0" "-b step -f step --where arg0<0"; do
		read -ra words <<<"$spans"
		admit sleep gated gated epoll read
		before=$(code_sum)
		rm -f out.json
		attach out.json --engine inproc -p "$TARGET" "${words[@]}"
		[ "$(code_sum)" != "$before" ]
		step_all 2
		interrupt "$TRACER"
		expect_equal "$(totals 'group_by(.span) | map(map(.count + .filtered) | add) | unique') $(totals 'map(.engine) | unique')" '[2000] ["inproc"]'
		expect_gaps ""
		expect_equal "$(code_sum)" "$before"
		expect_healthy
	done
}

# bats test_tags=tools
@test "without privileges, auto attaches in process to one's own program, and refuses another's" {
	needs_root
	[ "$(cat /proc/sys/kernel/yama/ptrace_scope 2>/dev/null || echo 0)" = 0 ] || skip "needs kernel.yama.ptrace_scope=0"
	cp "$RUST_PERF" . && RUST_PERF=./rust_perf
	LAUNCHER=("${NOBODY[@]}") RUN_AS=("${NOBODY[@]}")
	admit sleep gated
	attach out.json -n "$NAME" -b step
	step_all 1
	expect_healthy traced
	wait "$TRACER"
	expect_equal "$(totals '.[0] | [.count, .engine]')" '[1000,"inproc"]'
	LAUNCHER=()
	admit sleep
	expect_error 1 "cannot read process" -p "$TARGET" -b step
}

@test "no system call fails or ends early, whichever thread is borrowed or stopped" {
	needs_ptrace
	for scenes in epoll socket sleep futex "busy read epoll socket sleep futex"; do
		read -ra words <<<"$scenes"
		admit "${words[@]}"
		visit -b step
		visit -f mix_twice
		expect_equal "$(totals 'map([.span, .engine])')" '[["fn:mix_twice","inproc"]]'
		expect_healthy
	done
}

@test "children that end meanwhile fail no call of another thread" {
	needs_ptrace
	admit parent epoll
	for _ in 1 2 3 4 5 6; do
		visit -b step
		visit -f mix_twice
	done
	expect_totals ""
	expect_healthy
}

@test "a parent that never waits is stopped only together with the other threads" {
	needs_ptrace
	admit busy-parent epoll
	before=$(code_sum)
	for _ in 1 2 3; do visit -v -b step 2>>log; done
	expect_contains "$(cat log)" "paused 2 of the threads of process $TARGET,"
	expect_equal "$(code_sum)" "$before"
	expect_healthy
}

@test "a write that waits for room is never cut short: probes go in beside it, and functions are refused" {
	needs_ptrace
	admit busy write
	eventually grep -q '^[0-9]* 0x[0-9a-f]* 0x[0-9a-f]* 0x100000 ' /proc/"$TARGET"/task/*/syscall
	visit -b step
	expect_equal "$(totals '.[0].count > 0')" true
	before=$(code_sum)
	expect_error 1 "a stop would disturb" --engine inproc -p "$TARGET" -f mix_twice -d 0.02
	expect_equal "$(code_sum)" "$before"
	expect_healthy
}

@test "threads and signal handlers that stand inside a patch go on, and no signal is lost" {
	needs_ptrace
	admit busy busy signals forks
	for _ in 1 2 3 4 5 6 7 8; do
		visit -f mix_twice -f mix -b step
		expect_equal "$(totals 'map(.count > 0 and .dropped == 0) | all')" true
	done
	expect_healthy
}

@test "many attaches leave no more behind than one, and the counts are unmapped" {
	needs_ptrace
	admit sleep busy
	visit -b step -f mix_twice
	once=$(footprint)
	for _ in 1 2 3 4 5 6 7 8 9 10; do visit -b step -f mix_twice; done
	expect_equal "$(footprint) $(grep -c memfd:rust_perf "/proc/$TARGET/maps")" "$once 1"
	expect_equal "${once##* } $(find "/proc/$TARGET/fd" -lname '*memfd*' | wc -l)" "0 0"
	expect_healthy
}

@test "after a kill -9 the target runs on, and the next attach cleans up" {
	needs_ptrace
	admit sleep busy
	before=$(code_sum)
	attach killed.json --engine inproc -p "$TARGET" -b step -f mix_twice
	kill -KILL "$TRACER"
	wait "$TRACER" || true
	[ "$(code_sum)" != "$before" ]
	visit -b other
	expect_equal "$(code_sum) $(grep -c counts "/proc/$TARGET/maps")" "$before 0"
	expect_healthy
}

# bats test_tags=tools
@test "a kill -9 at each ptrace call and each write leaves the target right" {
	needs_preloading
	needs_ptrace
	admit sleep busy
	before=$(code_sum)
	for helper in DIE_WITH_HELPER DIE_ALONE; do
		for ((step = 1; ; step++)); do
			RUN_AS=(env "$helper=1" DIE_AT_STEP="$step" LD_PRELOAD="$TARGETS/libdie.so")
			visit -b step -f mix_twice -d 0.001 2>/dev/null && break
			kill -0 "$TARGET"
		done
		[ "$step" -gt 50 ]
	done
	RUN_AS=()
	visit -b other
	expect_equal "$(code_sum)" "$before"
	expect_healthy
}

@test "instances side by side each count every call, on the same spans and on others" {
	needs_ptrace
	admit sleep gated gated
	before=$(code_sum)
	attach first.json --engine inproc -p "$TARGET" -b step -f mix_twice
	first=$TRACER
	attach second.json --engine inproc -p "$TARGET" -b step,other --by arg0
	second=$TRACER
	attach third.json --engine inproc -p "$TARGET" -f mix_twice --where 'arg0 == 1'
	third=$TRACER
	# The one that made the patches leaves, and another takes its place.
	interrupt "$first"
	attach fourth.json --engine inproc -p "$TARGET" -b step -f mix_twice -f mix
	step_all 2
	for tracer in "$second" "$third" "$TRACER"; do interrupt "$tracer"; done
	expect_equal "$(totals 'group_by(.span) | map([length > 1, (map(.count) | add)])' second.json)" "[[false,2],[true,2000]]"
	expect_totals "count=2 filtered=1998" third.json
	expect_counts "fn:mix=4000 fn:mix_twice=2000 patient:step=2000" fourth.json
	expect_equal "$(code_sum)" "$before"
	expect_healthy
}

@test "a kernel tracer works beside it on the same probes, and neither takes the other's function" {
	needs_root
	admit sleep gated
	attach kernel.json --engine kernel -p "$TARGET" -b step -f mix
	kernel=$TRACER
	attach out.json --engine inproc -p "$TARGET" -b step -f mix_twice
	expect_contains "$("$RUST_PERF" --engine inproc -p "$TARGET" -f mix -d 0.1 2>&1)" "another tracer has changed its code"
	expect_contains "$("$RUST_PERF" --engine kernel -p "$TARGET" -f mix_twice -d 0.1 2>&1)" "another rust_perf has patched"
	step_all 1
	interrupt "$kernel"
	interrupt "$TRACER"
	expect_counts "fn:mix=2000 patient:step=1000" kernel.json
	expect_counts "fn:mix_twice=1000 patient:step=1000"
	expect_healthy
}

@test "-p leaves children uncounted and unpatched, and -n counts them" {
	needs_ptrace
	private_copy "$WORKLOAD"
	start_gated "./$NAME" forks 3 10
	attach pid.json --engine inproc -p "$PID" -b work
	by_pid=$TRACER
	attach name.json --engine inproc -n "$NAME" -b work
	touch gate
	wait "$by_pid"
	wait "$TRACER"
	expect_totals count=1 pid.json
	expect_totals "count=31 unmatched=3" name.json
	expect_gaps "" name.json
}

@test "a later process is attached with a gap, and one that ends too soon is a gap" {
	needs_ptrace
	private_copy "$WORKLOAD"
	attach out.json --engine inproc -n "./$NAME" -b work
	start_gated "./$NAME" calls 25
	eventually grep -q "first calls may be missed" out.json
	touch gate
	wait "$PID"
	"./$NAME" calls 0
	eventually awk '/"gap"/ { gaps++ } END { exit gaps < 2 }' out.json
	interrupt "$TRACER"
	expect_totals count=25
}

@test "an exec abandons open spans, and the new program is attached, with a gap" {
	needs_ptrace
	private_copy "$WORKLOAD"
	start_gated "./$NAME" execs 10 "./$NAME" --gate "$SCRATCH/second" calls 5
	attach out.json --engine inproc -p "$PID" -b work
	touch gate
	eventually grep -q "first calls may be missed" out.json
	touch second
	wait "$TRACER"
	expect_totals "count=15 abandoned=1"
}

@test "a library of --lib that comes and goes is a gap, and its program is unharmed" {
	needs_ptrace
	cp "$TARGETS/libtarget.so" .
	for loads in 1 3000; do
		rm -f gate out.json
		start_gated "$WORKLOAD" load 25 $loads ./libtarget.so
		TARGET=$PID
		attach out.json --engine inproc -p "$TARGET" -b call --lib libtarget.so
		touch gate
		wait "$TARGET"
		wait "$TRACER"
		expect_contains "$(of gap 'map(.path)')" libtarget.so
	done
}

@test "a library that is loaded anew at the same place is patched again, with a gap" {
	needs_ptrace
	unsettle reload "$TARGETS/libtarget.so"
	attach out.json --engine inproc -p "$TARGET" -b call
	touch gate
	eventually grep -q "first calls may be missed" out.json
	touch second
	wait "$TRACER"
	expect_totals count=20
	expect_contains "$(of gap '.[0].reason')" "has unloaded"
}

@test "a page of code that is dropped from memory is patched again, with a gap" {
	needs_ptrace
	for scene in drop "drop other"; do
		read -ra words <<<"$scene"
		rm -f gate second out.json
		unsettle "${words[@]}"
		attach out.json --engine inproc -p "$TARGET" -b work,rest
		touch gate
		eventually grep -q "first calls may be missed" out.json
		touch second
		wait "$TRACER"
		expect_totals count=20
		expect_contains "$(of gap '.[0].reason')" "dropped its code"
	done
}

@test "a second mapping of part of the code is left alone, as a gap" {
	needs_ptrace
	unsettle remap
	attach out.json --engine inproc -p "$TARGET" -b work
	touch gate
	wait "$TRACER"
	expect_totals count=10
	expect_equal "$(of gap 'map(.reason | test("a second copy"))')" "[true]"
}

@test "threads past the limit have their calls dropped, and the limit is named" {
	needs_ptrace
	unsettle crowd
	attach out.json --engine inproc -p "$TARGET" -b work
	touch gate
	wait "$TRACER"
	expect_totals "count=4105 unmatched=5 dropped=5"
	expect_equal "$(of gap 'map(select(.reason | test("more than 4096 threads"))) | length')" 1
}

@test "the child that outlives the process of -p is unpatched" {
	needs_ptrace
	unsettle daemon
	before=$(code_sum)
	attach out.json --engine inproc -p "$TARGET" -b work
	touch gate
	wait "$TRACER"
	eventually grep -qx '[0-9][0-9]*' target.log
	after=$(code_sum "$(grep -x '[0-9][0-9]*' target.log)")
	touch second
	expect_equal "$after" "$before"
}

@test "a fork that ends while it is first looked at, as the run ends, is no gap" {
	needs_preloading
	needs_ptrace
	unsettle daemon
	LD_PRELOAD=$TARGETS/libdoom.so attach out.json --engine inproc -n "$NAME" -b work
	kill -STOP "$TRACER"
	touch gate
	eventually grep -qx '[0-9][0-9]*' target.log
	grep -x '[0-9][0-9]*' target.log >doomed
	kill -INT "$TRACER"
	kill -CONT "$TRACER"
	wait "$TRACER"
	[ ! -e doomed ]
	expect_gaps ""
}

# The first process of a namespace gives up its memory, and then waits until all others are reaped.
@test "a process that takes long to end is no gap" {
	needs_root
	LAUNCHER=(unshare --pid --fork --kill-child)
	admit sleep gated
	first=$(pgrep -P "$TARGET")
	start guest.log nsenter --pid --target "$first" sh -c 'echo entered; exec sleep 600'
	guest=$PID
	eventually grep -q entered guest.log
	attach out.json --engine inproc -p "$first" -b step -i 0.1
	step_all 1
	kill -STOP "$guest"
	eventually grep -q stopped "/proc/$guest/status"
	touch stop
	eventually grep -q '^0 ' "/proc/$first/statm"
	eventually awk -v wanted=$(($(wc -l <out.json) + 4)) 'END { exit NR < wanted }' out.json
	kill -CONT "$guest"
	wait "$TRACER"
	expect_totals count=1000
	expect_gaps ""
	expect_healthy traced
}

@test "a daemon that forks just after processes were listed keeps counting" {
	needs_preloading
	needs_ptrace
	unsettle daemon
	LD_PRELOAD=$TARGETS/libdoom.so attach out.json --engine inproc -n "$NAME" -b work
	kill -STOP "$TARGET"
	eventually grep -q stopped "/proc/$TARGET/status"
	touch gate
	echo "$TARGET $(kill -l CONT)" >order
	mv order doomed
	eventually test ! -e doomed
	touch second
	wait "$TRACER"
	expect_totals count=10
	expect_gaps ""
}

@test "nothing is counted until all processes are patched" {
	needs_ptrace
	admit sleep gated
	start second.log "./$NAME" stop sleep
	eventually grep -q ready second.log
	start lock.log flock "/proc/$PID/mem" sh -c 'echo held; until [ -e release ]; do sleep 0.01; done'
	eventually grep -q held lock.log
	start tracer.log "$RUST_PERF" --engine inproc -n "$NAME" -b step -v -d 0.02 --format json -o out.json
	eventually grep -q patched tracer.log
	step_all 1
	touch release
	wait "$PID"
	expect_totals ""
	expect_healthy
}

# bats test_tags=x86
@test "a process that has forbidden reading the clock is refused, and lives" {
	needs_ptrace
	unsettle no-clock
	expect_error 1 "forbidden reading the clock" --engine inproc -p "$TARGET" -b work -d 0.02
	touch gate
	wait "$TARGET"
}

@test "the kernel engine refuses a function whose exit is bypassed by a patch" {
	needs_root
	unsettle plain
	attach out.json --engine inproc -p "$TARGET" -f work
	expect_contains "$("$RUST_PERF" --engine kernel -p "$TARGET" -f work -d 0.02 2>&1)" "another rust_perf has patched"
	touch gate
	wait "$TRACER"
	expect_totals count=10
}

@test "a stopped process is attached and left, and stays stopped" {
	needs_ptrace
	admit sleep busy
	before=$(code_sum)
	kill -STOP "$TARGET"
	eventually grep -q 'State:.T' "/proc/$TARGET/status"
	visit -b step -f mix_twice
	expect_totals ""
	eventually grep -q 'State:.T' "/proc/$TARGET/status"
	expect_equal "$(code_sum)" "$before"
	kill -CONT "$TARGET"
	expect_healthy
}

@test "a running process is recorded" {
	needs_ptrace
	admit sleep gated gated
	start record.log "$RUST_PERF" record -v --engine inproc -p "$TARGET" -b step -f mix_twice
	eventually grep -q "paused" record.log
	step_all 2
	interrupt "$PID"
	expect_equal "$(calls) $(info .lost_events)" "mix_twice=2000 patient:step=2000 0"
	expect_contains "$(replayed)" "patient:step{mix_twice;}"
	expect_healthy
}

# bats test_tags=tools
@test "--listen serves the counts of a process, and of the next one" {
	needs_ptrace
	private_copy "$TARGETS/service"
	serve daemon.log --engine inproc -n "./$NAME" -b '*'
	run_attached "./$NAME" 30
	run_attached "./$NAME" 12
	eventually metric_is rust_perf_span_duration_seconds_count 42
	interrupt "$DAEMON"
}

@test "a target of another user, in namespaces of its own, is counted exactly" {
	needs_root
	LAUNCHER=(unshare --pid --mount --fork --kill-child "${NOBODY[@]}")
	admit sleep gated
	attach out.json --engine inproc -n "$NAME" -b step -f mix
	step_all 1
	interrupt "$TRACER"
	expect_counts "fn:mix=2000 patient:step=1000"
	expect_healthy
}

# bats test_tags=tools
@test "static programs are attached, of glibc and of musl" {
	needs_ptrace
	mkdir headers && ln -s /usr/include/{linux,asm-generic} /usr/include/*-linux-gnu/asm headers 2>/dev/null || true
	for compiler in "gcc -static" "musl-gcc -static -Iheaders" "musl-gcc -Iheaders"; do
		$compiler -O2 -D_GNU_SOURCE -I"$ROOT/include" -o patient "$ROOT/tests/targets/patient.c"
		PATIENT=patient admit sleep gated gated
		rm -f out.json
		attach out.json --engine inproc -p "$TARGET" -b step -f mix --by tid
		step_all 2
		interrupt "$TRACER"
		expect_equal "$(totals 'map(select(.count > 0).count)')" "[2000,2000,1000,1000]"
		expect_healthy
	done
}

# bats test_tags=tools
@test "a process that is being debugged is refused untouched" {
	needs_root
	admit sleep
	start strace.log strace -p "$TARGET"
	eventually grep -q attached strace.log
	before=$(footprint)
	expect_error 1 "is being debugged" --engine inproc -p "$TARGET" -b step
	expect_equal "$(footprint)" "$before"
	kill "$PID"
	expect_healthy
}

@test "a seccomp filter is read: one that forbids attaching is refused untouched, and others are obeyed" {
	needs_root
	LAUNCHER=("$TARGETS/deny" memfd_create)
	admit busy
	before=$(footprint)
	expect_error 1 "forbids what attaching needs" --engine inproc -p "$TARGET" -b step
	expect_equal "$(footprint)" "$before"
	expect_healthy
	LAUNCHER=("$TARGETS/deny" prctl)
	admit busy
	visit -b step --by comm
	expect_equal "$(totals 'map(.count) | add > 0')" true
	expect_contains "$(of gap 'map(.reason)')" "forbids the agent prctl"
	expect_healthy
}
