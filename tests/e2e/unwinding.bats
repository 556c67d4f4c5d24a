#!/usr/bin/env bats
# A running program's own unwinders get through the stubs and handlers that are placed in it.

ENGINE=inproc
load ../attach_helpers

# await_go PROGRAM ARGUMENTS...: starts a private copy, which waits for the file "go", and sets $TARGET.
await_go() {
	[ "$(cat /proc/sys/kernel/yama/ptrace_scope 2>/dev/null || echo 0)" = 0 ] || needs_root
	private_copy "$TARGETS/$1"
	rm -f go stop ./*.json
	start target.log "./$NAME" "${@:2}"
	TARGET=$PID
	eventually grep -q ready target.log
}

# expect_ending TEXT: the target runs to its end, with status 0 and that last line.
expect_ending() {
	local status=0
	touch go stop
	wait "$TARGET" || status=$?
	expect_equal "$status $(tail -n 1 target.log)" "0 $1"
}

# expect_all_calls SPAN [FILE]: the tracer in $TRACER has counted each call that `profiled` made.
expect_all_calls() {
	wait "$TRACER"
	expect_equal "$(totals "map(select(.span == \"$1\").count) | add" "${2:-}")" "$(cat calls)"
}

# A checksum of the dynamic linker's data that are read-only after start-up.
linker_sum() {
	local range
	range=$(awk '$2 == "r--p" && $6 ~ /\/ld-/ { last = $1 } END { print last }' "/proc/$TARGET/maps")
	dd if="/proc/$TARGET/mem" bs=64K iflag=skip_bytes,count_bytes skip=$((16#${range%-*})) count=$((16#${range#*-} - 16#${range%-*})) status=none | cksum
}

@test "a throw from a fault in a moved instruction is caught, however libgcc is linked" {
	for program in faulting faulting_own_libgcc faulting_static; do
		await_go $program
		attach out.json --engine inproc -p "$TARGET" -f load
		expect_ending "caught 20, cleaned 0"
		wait "$TRACER"
		expect_equal "$(totals '.[0] | [.count, .abandoned + .in_flight]')" "[0,20]"
	done
}

@test "a launched program catches that throw too" {
	touch go
	expect_unharmed trace -f load -- "$TARGETS/faulting"
	expect_equal "$(totals '.[0] | [.count, .abandoned + .in_flight]')" "[0,20]"
}

# bats test_tags=tools
@test "a static program that is stripped unwinds by the symbols of its debug file" {
	objcopy --only-keep-debug "$TARGETS/faulting_static" symbols.debug
	objcopy --strip-all --add-gnu-debuglink symbols.debug "$TARGETS/faulting_static" stripped
	TARGETS=$PWD await_go stripped
	attach out.json --engine inproc -p "$TARGET" -f load
	expect_ending "caught 20, cleaned 0"
}

@test "a thread that is cancelled inside a hit runs its destructors" {
	for program in faulting faulting_static; do
		await_go $program cancel
		attach out.json --engine inproc -p "$TARGET" -f spin
		expect_ending "caught 20, cleaned 20"
		wait "$TRACER"
		expect_equal "$(totals '.[0].count >= 20 * 1000')" true
	done
}

@test "a profiler loses no backtrace, in a static program or with a libgcc_s that is loaded later" {
	for program in profiled profiled_static; do
		await_go $program timer
		attach out.json --engine inproc -p "$TARGET" -b step -f work
		run -1 grep libgcc_s "/proc/$TARGET/maps"
		expect_ending "0 cut"
		expect_all_calls profiled:step
		expect_all_calls fn:work
	done
}

@test "a forked child loses no backtrace" {
	await_go profiled child
	attach out.json --engine inproc -n "$NAME" -b step
	expect_ending "0 cut"
	expect_all_calls profiled:step
}

@test "no backtrace is lost while tracers come, go and are killed, and all is put back" {
	for program in profiled profiled_static; do
		await_go $program timer
		before=$(code_sum)
		[ $program = profiled_static ] || linker=$(linker_sum)
		visit -b step
		expect_equal "$(code_sum)" "$before"
		touch go
		visit -f work
		attach killed.json --engine inproc -p "$TARGET" -b step -f work
		kill -KILL "$TRACER"
		wait "$TRACER" || true
		sleep 0.1
		visit -b step
		[ $program = profiled_static ] || expect_equal "$(linker_sum)" "$linker"
		expect_ending "0 cut"
	done
}

# bats test_tags=x86
@test "a backtrace is whole at each instruction of a hit that instances share, also once the first has left" {
	await_go profiled instructions
	attach first.json --engine inproc -p "$TARGET" -b step -f work
	first=$TRACER
	attach second.json --engine inproc -p "$TARGET" -b step -f work
	second=$TRACER
	attach out.json --engine inproc -p "$TARGET" -b step
	interrupt "$first"
	expect_ending "0 cut"
	wait "$second" "$TRACER"
	expect_counts "fn:work=3 profiled:step=3" second.json
	expect_counts profiled:step=3
}

# bats test_tags=x86
@test "a backtrace is whole at each instruction for a libgcc that asks dl_iterate_phdr" {
	await_go profiled_old_libgcc instructions
	attach out.json --engine inproc -p "$TARGET" -b step -f work
	expect_ending "0 cut"
	expect_all_calls profiled:step
}

# bats test_tags=x86,tools
@test "libunwind gets out of the handlers as it does when launched, and libc's code is put back" {
	touch go
	launched=$(trace -b step -- "$TARGETS/profiled" instructions libunwind | tail -n 1)
	await_go profiled instructions libunwind
	before=$(code_sum)
	visit -b step
	expect_equal "$(code_sum)" "$before"
	rm out.json
	attach out.json --engine inproc -p "$TARGET" -b step
	expect_ending "$launched"
	expect_all_calls profiled:step
}

# bats test_tags=x86,tools
@test "dl_iterate_phdr shows other callers nothing new, and can itself be timed" {
	await_go profiled listing libunwind
	attach out.json --engine inproc -p "$TARGET" -b step
	expect_ending "0 cut"
	expect_all_calls profiled:step

	mkdir lib && cp -L /lib/*-linux-gnu/libc.so.6 lib
	LD_LIBRARY_PATH=$PWD/lib await_go profiled listing libunwind
	before=$(code_sum)
	attach first.json --engine inproc -p "$TARGET" -b step
	visit -f dl_iterate_phdr
	expect_equal "$(totals 'map(.span)')" '["fn:dl_iterate_phdr"]'
	interrupt "$TRACER"
	expect_equal "$(code_sum)" "$before"
	expect_ending "0 cut"
}
