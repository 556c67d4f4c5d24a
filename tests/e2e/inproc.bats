#!/usr/bin/env bats
# What only the in-process engine does, and how an engine is chosen.

load ../helpers

engine_used() {
	totals '.[0].engine'
}

@test "a lone copy of rust_perf times a command with no privileges" {
	cp "$RUST_PERF" "$WORKLOAD" .
	unprivileged ./rust_perf -b work --format json -o out.json -- ./workload threads 4 1000
	expect_totals count=4000
	expect_equal "$(engine_used)" inproc
}

# bats test_tags=tools,x86
@test "auto takes the kernel engine for a program with no libc, and says why" {
	needs_root
	gcc -O2 -static -nostdlib -I"$ROOT/include" -include probe.h -xc -o bare - <<<'void _start(void) { PROBE(t, a__start); PROBE(t, a__end); __asm__("syscall" : : "a"(60), "D"(0)); }'
	run trace -v -b a -- ./bare
	expect_contains "$output" "uses neither glibc nor musl"
	expect_equal "$(engine_used) $(totals '.[0].count')" "kernel 1"
	trace -b a -- sh -c ./bare
	expect_contains "$(of gap "map(.reason)")" "bare uses neither glibc nor musl"
}

@test "probes and functions of a library are timed, and never the agent's own" {
	expect_unharmed trace -b call -f 'library_work|patch_object' -- "$TARGETS/library_user" 7
	expect_counts "fn:library_work=2 lib:call=8"
	expect_equal "$(totals length) $(engine_used)" "2 inproc"
	expect_gaps ""
}

@test "auto takes the kernel engine for a setuid program" {
	needs_root
	cp "$WORKLOAD" setuid
	chown 65534 setuid
	chmod u+s setuid
	run trace -v -b work -- ./setuid calls 5
	expect_contains "$output" "is setuid"
	expect_totals count=5
}

@test "a program that a script starts is counted from its first call, whoever made its probes" {
	trace -b work -- sh -c '"$0" calls 5; "$0" calls 6' "$WORKLOAD"
	expect_equal "$(engine_used) $(totals '.[0].count')" "inproc 11"
	trace -b call -- sh -c '"$0"; "$0"' "$TARGETS/sdt_user"
	expect_equal "$(engine_used) $(totals '.[0].count')" "inproc 60"
}

@test "when neither engine can work, the error says what would" {
	needs_root
	cp "$RUST_PERF" "$TARGETS/names" .
	chmod u+s names
	RUN_AS=(unprivileged)
	RUST_PERF=./rust_perf expect_error 1 "without the setuid bit" -b a -- ./names
	expect_contains "$stderr" CAP_BPF
}

@test "a library that is loaded later needs no --lib" {
	trace -b '*' -- "$WORKLOAD" load 3 10 "$TARGETS/libtarget.so"
	expect_counts lib:call=33
}

@test "the agent keeps the user's LD_PRELOAD, prints nothing and leaves no descriptor" {
	LD_PRELOAD=$TARGETS/libtarget.so run "$RUST_PERF" -b work -o out.txt -- \
		sh -c '"$0" calls 0; grep -c "r-xp.*libtarget" /proc/self/maps; ls /proc/self/fd' "$WORKLOAD"
	expect_equal "$output" "$(echo 1 && ls /proc/self/fd)"
}

# bats test_tags=tools
@test "a program built with AddressSanitizer runs as usual" {
	gcc -fsanitize=address -I"$ROOT/include" -o sanitized "$ROOT/tests/targets/names.c"
	trace --engine inproc -b inlined -- ./sanitized
	expect_totals count=3
}

@test "a child that starts after rust_perf has gone runs untraced, in silence" {
	"$RUST_PERF" -b work -o out.txt -- sh -c '"$0" calls 1
		(until [ -e gate ]; do sleep 0.01; done; "$0" calls 1; echo $?) >late.log 2>&1 &' "$WORKLOAD" 3>&-
	touch gate
	eventually test -s late.log
	expect_equal "$(cat late.log)" 0
}

@test "a kernel tracer may come and go meanwhile, and both count exactly" {
	needs_root
	private_copy "$WORKLOAD"
	attach agent.json --engine inproc -b work -- "./$NAME" phases 1000 first second third
	agent=$TRACER
	touch first
	eventually grep -q "done first" agent.json.log
	attach kernel.json -n "$NAME" -b work
	touch second
	eventually grep -q "done second" agent.json.log
	interrupt "$TRACER"
	touch third
	wait "$agent"
	expect_totals count=3000 agent.json
	expect_totals count=1000 kernel.json
}

# bats test_tags=x86
@test "where the kernel does not use the TSC, neither does the agent" {
	needs_root
	echo hpet >source
	run unshare --mount sh -c 'mount --bind source /sys/devices/system/clocksource/*0/current_clocksource &&
		exec "$@"' - "$RUST_PERF" -v -b work --format json -o out.json -- "$WORKLOAD" recurse 2
	expect_contains "$output" "its clock is the vDSO"
	expect_totals count=2
	expect_equal "$(totals '.[0].max_ns >= 50e6')" true
}

# bats test_tags=tools
@test "a program that wrecks the shared memory cannot hurt rust_perf" {
	for seed in 1 2 3; do
		RUST_PERF=$BUILD/sanitized/rust_perf trace -b call --by pid -- "$TARGETS/vandal" $seed
		expect_equal "$(totals 'map(.span) | unique')" '["vandal:call"]'
	done
}

@test "doctor measures both engines" {
	needs_root
	run -0 "$RUST_PERF" doctor
	expect_equal "$(grep -cE ': works$' <<<"$output")" 2
	expect_equal "$(grep -cE '^  (cost|floor): +[0-9.]+ [num]s' <<<"$output")" 4
	expect_contains "$output" "attach: yes"
}

@test "doctor says why the kernel engine does not work without privileges" {
	cp "$RUST_PERF" .
	run -0 unprivileged ./rust_perf doctor
	expect_contains "$output" "(inproc): works"
	expect_contains "$output" "permission denied"
}

# bats test_tags=x86
@test "a pointer is followed through the kernel only until its page is known" {
	strace -f -qq -o calls.log -e process_vm_readv "$RUST_PERF" --format json -o out.json \
		-f look --by 'link->next->text' -- "$TARGETS/vanishing" steady
	expect_counts "fn:look[here]=1000"
	expect_equal "$(grep -c 'iov_len=8}' calls.log)" 1
}

# bats test_tags=x86
@test "a value is not read from a page that the program is to supply, nor from a ring that is gone" {
	needs_root
	ENGINE=inproc expect_unharmed trace -d 5 -f look --by 'link->next->text' -- "$TARGETS/vanishing" userfaults
	expect_equal "$(totals 'map(select(.count > 0) | [.["label"], .count]) | sort')" '[["(unreadable)",1],["here",2]]'
	ENGINE=inproc expect_unharmed trace -f look --by 'ptr(link->next)' -- "$TARGETS/vanishing" aio
	expect_totals count=2
}

# bats test_tags=x86
@test "nor from what another rust_perf has unmapped" {
	needs_root
	start target.log "$TARGETS/vanishing" hole
	target=$PID
	eventually grep -q ready target.log
	attach out.json -p "$target" --engine inproc -f look --by 'ptr(link->next)'
	touch attached
	sleep 0.1
	"$RUST_PERF" -p "$target" -b syscall:getppid --by errno -d 0.2
	sleep 0.1
	touch gate
	wait "$target"
	wait "$TRACER"
	expect_contains "$(totals 'map(.["label"])')" NULL
}
