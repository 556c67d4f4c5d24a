#!/usr/bin/env bats
# Awkward programs give the same output and status under every way of tracing, and exact counts.

load ../trace_helpers

# A new way of tracing joins this list. The last word is the build that it runs.
WAYS=(
	"latency --engine inproc -b work awkward"
	"latency --engine inproc -b work --by str:arg0 awkward"
	"latency --engine inproc -b work --by comm awkward"
	"latency --engine inproc -b work --by tid awkward"
	"attached --engine inproc -b work --by tid awkward"
	"latency --engine inproc -f step awkward"
	"attached --engine inproc -f step awkward"
	"all_functions --engine inproc -f * awkward"
	"record --engine inproc awkward"
	"latency --engine kernel -b work awkward"
	"latency --engine kernel -f step awkward"
	"record --engine inproc -b work awkward"
	"record --engine kernel -b work awkward"
	"record -b work awkward_pg"
)

# each_way SCENE [ARGUMENT]: PROGRAMS may name another directory, and ONLY a part of each way.
# NOT_ATTACHED says why attaching in process cannot pass: docs/hazards.md has those cases.
each_way() {
	needs_root
	local way words program count
	for way in "${WAYS[@]}"; do
		[[ $way == *"${ONLY:-}"* ]] || continue
		echo "under $way"
		read -ra words <<<"${way% *}"
		program=${PROGRAMS:-$TARGETS}/${way##* }
		if [ "${words[0]}" = record ]; then
			expect_unharmed "$RUST_PERF" "${words[@]}" -- "$program" "$@"
			count=$(figure "$([[ $way == *-b* ]] && echo awkward:work || echo step)" .calls)
		elif [ "${words[0]}" = all_functions ]; then
			expect_unharmed trace "${words[@]:1}" -- "$program" "$@"
			count=$(totals 'map(select(.span == "fn:step"))[0].count')
		elif [ "${words[0]}" = attached ]; then
			[ -z "${NOT_ATTACHED:-}" ] || continue
			RUST_PERF=$ROOT/tests/attached expect_unharmed trace "${words[@]:1}" -- "$program" "$@"
			count=$(totals 'map(.count) | add')
		else
			expect_unharmed "$RUST_PERF" "${words[@]}" --format json -o out.json -- "$program" "$@"
			count=$(totals 'map(.count) | add')
		fi
		expect_equal "$count" "${COUNT:-100}"
	done
}

@test "a program that locks its memory" {
	each_way locked
}

@test "a program that lowers its limit on address space" {
	each_way limited
}

@test "a program that allows itself two system calls" {
	each_way sandboxed
}

@test "a program that forks in its sandbox" {
	each_way sandboxed_fork
}

@test "a program that loads a library in its sandbox" {
	each_way sandboxed_load "$TARGETS/libtarget.so"
}

@test "a program that loads a library in a sandbox that it made without libc" {
	ONLY=latency each_way hidden_sandbox "$TARGETS/libtarget.so"
}

@test "a program that runs another in its sandbox" {
	ONLY=inproc each_way sandboxed_exec "$TARGETS/awkward"
	ONLY=kernel COUNT=200 each_way sandboxed_exec "$TARGETS/awkward"
}

@test "a program in seccomp's strict mode" {
	NOT_ATTACHED="a later filter" ONLY=inproc each_way strict
	ONLY=_pg each_way strict
	ONLY=kernel COUNT=105 each_way strict
}

@test "small stacks" {
	each_way small_stacks
}

@test "coroutines" {
	each_way coroutines
}

@test "a daemon that closes its descriptors" {
	each_way daemon_child
}

@test "vfork" {
	NOT_ATTACHED="the child ends before it is seen" each_way vforked
}

@test "a load with no descriptor to spare" {
	each_way crowded_load "$TARGETS/libtarget.so"
}

@test "dlmopen" {
	each_way other_namespace "$TARGETS/libtarget.so"
}

@test "a backtrace from a signal handler that is itself traced" {
	ONLY=record each_way traced_handler
}

@test "a profiler's backtraces from a signal handler" {
	# Even untraced, a backtrace from inside arm64's mcount is lost.
	[ "$(uname -m)" = x86_64 ] || unset 'WAYS[-1]'
	each_way profiled
	ONLY=inproc each_way profiled_probes
}

# bats test_tags=tools
@test "sanitizers" {
	for sanitizer in address thread undefined; do
		gcc -O1 -D_GNU_SOURCE -fsanitize=$sanitizer -I"$ROOT/include" -iquote "$ROOT" -o awkward "$ROOT/tests/targets/awkward.c"
		cp awkward awkward_pg
		NOT_ATTACHED="the child ends before it is seen" PROGRAMS=. each_way vforked
		PROGRAMS=. ONLY=attached each_way plain
	done
}
