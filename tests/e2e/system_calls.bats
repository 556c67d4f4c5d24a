#!/usr/bin/env bats
# System calls and imports as spans. The matrix compares whole programs with strace too.

load ../value_helpers

CALLS=$TARGETS/system_calls

# Those whose number depends on neither timing nor the loader.
STEADY='getppid|chdir|pipe2?|clone3?|v?fork|wait4|rt_sigaction|setitimer|writev?'

expect_as_strace() {
	run -7 strace -f -qq -o strace.log "$@"
	expect_unharmed trace -b 'syscall:*' -- "$@"
	expect_equal "$(totals 'map("\(.span[8:]) \(.count)") | sort | .[]' | grep -E "^($STEADY) ")" \
		"$(grep -oP "^\d+ +\K($STEADY)(?=\()" strace.log | LC_ALL=C sort | uniq -c | awk '{print $2, $1}')"
	expect_equal "$(totals 'map(select(.span == "syscall:getppid").count)')" "[180]"
	expect_gaps ""
}

@test "system calls are counted as by strace, in threads and children, with no root" {
	[ "$(id -u)" != 0 ] || RUN_AS=("${NOBODY[@]}")
	expect_as_strace "$CALLS" threads,children
}

@test "the same in static, stripped and musl programs, whose threads unmap their own stacks" {
	local build=(-O2 -D_GNU_SOURCE -s -pthread "$ROOT/tests/targets/system_calls.c")
	gcc -static -o static "${build[@]}"
	musl-gcc -o musl "${build[@]}"
	musl-gcc -static -o musl_static "${build[@]}"
	for program in static musl musl_static; do
		expect_as_strace "./$program" threads,children
	done
}

@test "a system call is split by errno, by its file, and by its parameters' names" {
	trace -b syscall:chdir --by errno -- "$CALLS" || true
	expect_equal "$(labels)" "0=1 ENOENT=2 ENOTDIR=1"
	trace -b syscall:chdir --by path --where 'errno == ENOENT' -- "$CALLS" || true
	expect_equal "$(labels)" "/no such place=2"
	trace -b syscall:read --by file -- "$CALLS" || true
	expect_equal "$(labels)" "/dev/zero=5 pipe=1"
	trace -b syscall:newfstatat,syscall:faccessat --by file -- "$CALLS" >/dev/full || true
	expect_equal "$(labels | sed 's|/dev/full=1 ||')" "/dev/null=1 /dev/zero=1 dev=1"
}

@test "a call that is cancelled, or that a handler jumps out of, is abandoned" {
	expect_unharmed trace -b syscall:read --where 'count == 1' -- "$CALLS" threads,signals
	expect_equal "$(totals '.[0] | [.count, .abandoned]')" "[6,2]"
}

# bats test_tags=x86
@test "a program that changes its thread pointer lives, and its later calls are a gap" {
	for way in pointer storage storage3; do
		expect_unharmed trace -b syscall:getppid -- "$CALLS" $way
		expect_totals count=30
		expect_contains "$(of gap '.[].reason')" "has changed its thread pointer"
	done
}

# Under emulation the signals would leave no time for anything else.
# bats test_tags=tools
@test "calls count exactly under a handler that makes its own, on a higher stack" {
	expect_unharmed trace -b syscall:getegid,syscall:getuid -- "$CALLS" altstack
	expect_equal "$(totals '[.[0].count, (map(.abandoned + .unmatched + .in_flight) | add)]')" "[1000000,0]"
}

@test "a running process's system calls are timed, and the one that it is in goes on" {
	mkfifo input
	start target.log sh -c "exec $CALLS wait,threads 0<>input"
	target=$PID
	eventually grep -q ready target.log
	attach out.json -p "$target" -b 'syscall:getppid,syscall:chdir'
	echo >input
	wait "$TRACER"
	expect_counts "syscall:getppid=120 syscall:chdir=4"
	expect_equal "$(cat target.log)" "ready
$("$CALLS" threads)"
}

@test "a glob of system calls names itself, and each histogram its call" {
	run -7 "$RUST_PERF" -b 'syscall:chd*' -- "$CALLS"
	expect_contains "$output" "Tracing function syscall.* functions"
	expect_contains "$output" "span = syscall:chdir"
}

@test "system calls that cannot be timed are refused" {
	expect_error 1 'did you mean "chdir"?' -b syscall:chdri -- "$TARGETS/inlined"
	expect_error 1 'it never returns' -b syscall:exit_group -- "$TARGETS/inlined"
	expect_error 2 'in-process' --engine kernel -b syscall:chdir -- "$TARGETS/inlined"
}

@test "import: times the executable's calls of a library, and not the library's own" {
	expect_unharmed trace -f 'import:*' -- "$CALLS"
	expect_equal "$(totals 'map(select(.span | test("getppid|syscall|chdir|printf|malloc")) | "\(.span)=\(.count)") | sort | join(" ")')" \
		"fn:chdir=4 fn:getppid=10 fn:printf=11 fn:syscall=13"
	trace -f import:chdir --by errno --where 'i32(result) < 0' -- "$CALLS" || true
	expect_equal "$(labels)" "ENOENT=2 ENOTDIR=1"
}

# bats test_tags=x86
@test "calls that a test of their result turns away get no row, and use up no labels" {
	mkdir many
	touch many/{1..4200}
	expect_unharmed trace -b syscall:openat --where 'errno == ENOTDIR' --by path -- cat many/* many/1/missing
	expect_equal "$(totals 'map(select(.["label"]) | [.["label"], .count])')" '[["many/1/missing",1]]'
	expect_unharmed trace -f open --where 'i32(result) < 0' --by 'str(arg0)' -- cat many/{1,2} missing
	expect_equal "$(totals 'map([.["label"], .count, .filtered])')" '[[null,0,2],["missing",1,0]]'
}

# bats test_tags=tools
@test "a misspelt call is refused before a command runs that could start another program" {
	expect_error 1 'did you mean "openat"' -b syscall:opnat -- sh -c 'touch ran'
	[ ! -e ran ]
	gcc -xc -o starter - <<<'int system(const char *); int main(void) { return system("true"); }'
	run -1 "$RUST_PERF" -f nothing_like_it -- ./starter
	expect_contains "${lines[0]}" "so it is sought in the programs that it starts"
}
