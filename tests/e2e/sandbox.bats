#!/usr/bin/env bats
# A running process that enters a sandbox, forbids the clock or calls vfork after the attach.

ENGINE=inproc
load ../attach_helpers

SANDBOXED=$TARGETS/sandboxed
SECCOMP_NUMBER=$([ "$(uname -m)" = x86_64 ] && echo 317 || echo 277)

# compile COMPILER FLAGS...: another build, which becomes $SANDBOXED.
compile() {
	mkdir -p headers
	ln -sf /usr/include/{linux,asm-generic} /usr/include/"$(uname -m)"-linux-gnu/asm headers
	"$@" -O2 -D_GNU_SOURCE -pthread -Iheaders -I"$ROOT/include" -o built "$ROOT/tests/targets/sandboxed.c"
	SANDBOXED=$SCRATCH/built
}

# prepare "SCENE WAY": runs it untraced, and then starts it as $TARGET, up to its gate.
prepare() {
	local words
	read -ra words <<<"$1"
	echo "scene: $1"
	private_copy "$SANDBOXED"
	touch gate second
	"./$NAME" "${words[@]}" >untraced.log
	rm -f gate second out.json
	start target.log "${LAUNCHER[@]}" "./$NAME" "${words[@]}"
	TARGET=$PID
	eventually grep -q ready target.log
}

# It goes through its gate, and ends as it did untraced.
expect_same_end() {
	touch gate
	wait "$TARGET" || fail "its status was $?"
	expect_equal "$(cat target.log)" "$(cat untraced.log)"
}

# play "SCENE WAY" OPTIONS...: the whole of it, by name, into out.json.
play() {
	prepare "$1"
	attach out.json --engine inproc -n "$NAME" "${@:2}"
	expect_same_end
	wait "$TRACER"
}

gap_reasons() {
	of gap 'map(.reason)'
}

# bats test_tags=tools
@test "plain timing needs no guard to be exact in a sandbox, also in children" {
	needs_ptrace
	compile gcc -DPLAIN
	for scene in self child heir; do
		play "$scene $SECCOMP_NUMBER" -b work -v
		expect_totals count=1000
		expect_gaps ""
		[[ $(cat out.json.log) != *guards* ]]
	done
}

@test "the counts of many threads grow inside a sandbox" {
	needs_ptrace
	play "crowd tsync" -b work
	expect_totals count=400
	expect_gaps ""
}

@test "a filter is obeyed however it is installed, and what it costs is a gap" {
	needs_ptrace
	for scene in "self prctl" "self seccomp" "self inline" "child prctl" "heir inline"; do
		play "$scene" -b work --by str:arg0
		expect_counts "box:work[(unreadable)]=1000"
		expect_contains "$(gap_reasons)" "forbids the agent process_vm_readv"
	done
}

@test "with any option a sandboxed child lives, and is counted exactly" {
	needs_ptrace
	for options in "--by comm" "--by tid" "--by pid" "--slow 1ns" "--stuck 1s" "--where str:arg0!=x --by arg0"; do
		read -ra words <<<"$options"
		play "child prctl" -b work "${words[@]}"
		expect_equal "$(totals 'map(.count + .filtered) | add')" 1000
	done
}

# bats test_tags=x86
@test "an operand in memory is read until a filter forbids that" {
	needs_ptrace
	play "memory prctl" -b keyed --by arg0
	expect_counts "box:keyed[(unreadable)]=1 box:keyed[7]=1"
	expect_contains "$(gap_reasons)" "forbids the agent process_vm_readv"
}

@test "a sandboxed child is recorded" {
	needs_ptrace
	prepare "child seccomp"
	start record.log "$RUST_PERF" record --engine inproc -n "$NAME" -b work
	eventually grep -q "recording 1 span" record.log
	expect_same_end
	wait "$PID"
	expect_equal "$(calls) $(info .lost_events)" "box:work=1000 0"
}

@test "filters that allow our calls, or that the kernel refuses, cost nothing" {
	needs_ptrace
	play "self lenient" -b work --by str:arg0
	expect_counts "box:work[text]=1000"
	expect_gaps ""
	play "self bad-pointer" -b work --by str:arg0
	expect_totals count=1000
}

# bats test_tags=x86,tools
@test "where a guard finds no place, hits make no system call, and that is a gap" {
	needs_ptrace
	compile gcc -DBEFORE_CALL='"jmp 1f; 1: "'
	play "self inline" -b work --by comm
	expect_totals count=1000
	expect_contains "$(gap_reasons)" "a jump leads straight to it"
}

@test "a filter for all threads finds none of them inside a call of ours" {
	needs_ptrace
	for _ in 1 2 3; do
		play "busy tsync" -b work --by comm
		expect_equal "$(totals 'map(.count) | add > 1000')" true
	done
}

# bats test_tags=tools
@test "sandboxes are seen in static and stripped programs, of glibc and of musl" {
	needs_ptrace
	for compiler in "gcc -static -s" "musl-gcc -static -s"; do
		read -ra words <<<"$compiler"
		compile "${words[@]}"
		play "self seccomp" -b work --by comm
		expect_totals count=1000
		expect_equal "$(of gap 'map(.reason | test("forbids the agent prctl"))')" "[true]"
		play "self lenient" -b work --by str:arg0
		expect_counts "box:work[text]=1000"
		play "vfork vfork" -b outer
		expect_totals "count=3 unmatched=3"
	done
}

# bats test_tags=tools
@test "without privileges a sandboxed child lives too, and an undumpable one keeps its spans" {
	needs_root
	[ "$(cat /proc/sys/kernel/yama/ptrace_scope 2>/dev/null || echo 0)" = 0 ] || skip "needs kernel.yama.ptrace_scope=0"
	cp "$RUST_PERF" . && RUST_PERF=./rust_perf
	LAUNCHER=("${NOBODY[@]}") RUN_AS=("${NOBODY[@]}")
	play "child prctl" -b work --by comm
	expect_totals count=1000
	expect_span_kept undumpable
}

# bats test_tags=x86
@test "a thread in strict mode lives, untimed, and the others are timed" {
	needs_ptrace
	play "thread strict" -b work
	expect_totals count=7
	expect_contains "$(gap_reasons)" "forbidden reading the clock"
	play "child strict" -b work --by comm
	expect_totals ""
}

# bats test_tags=x86,tools
@test "a thread that forbids itself the clock, before or after the attach, lives untimed" {
	needs_ptrace
	compile gcc -DFORBIDS_CLOCK
	for scene in thread early; do
		play "$scene clock" -b work
		expect_totals count=7
		expect_contains "$(gap_reasons)" "forbidden reading the clock"
	done
	play "heir clock" -b work
	expect_totals ""
}

@test "a child of vfork counts for itself with -n, not at all with -p, and leaves its parent's span alone" {
	needs_ptrace
	for way in vfork clone; do
		play "vfork $way" -b work,outer --by pid
		expect_equal "$(totals "map(select(.count > 0) | [.span, .[\"label\"] == \"$TARGET\", .count]) | sort")" \
			'[["box:outer",true,3],["box:work",false,10],["box:work",false,10],["box:work",false,10],["box:work",true,3]]'
		expect_totals "count=36 unmatched=3 abandoned=3"
		expect_gaps ""
		prepare "vfork $way"
		attach out.json --engine inproc -p "$TARGET" -b work,outer
		expect_same_end
		wait "$TRACER"
		expect_counts "box:work=3 box:outer=3"
		expect_totals count=6
	done
	# It is then seen as a process, whose end must not be taken for its parent's.
	play "vfork slowly" -b work,outer -i 0.02
	expect_totals "count=36 unmatched=3 abandoned=3"
}

@test "what the child of posix_spawn calls in libc is not counted for its parent" {
	needs_ptrace
	prepare spawn
	attach out.json --engine inproc -p "$TARGET" -f dup2 --lib "$(awk '/libc\.so/ { print $6; exit }' "/proc/$TARGET/maps")"
	expect_same_end
	wait "$TRACER"
	expect_totals count=1
}

# expect_span_kept WAY: a child's open span lasts through some intervals.
expect_span_kept() {
	prepare "odd-child $1"
	attach out.json --engine inproc -n "$NAME" -b outer -i 0.05
	touch gate
	eventually grep -q holding target.log
	sleep 0.3
	touch second
	expect_same_end
	wait "$TRACER"
	expect_totals count=1
}

@test "a child is not taken for dead when libc's id of its first timed thread is not its pid" {
	needs_ptrace
	expect_span_kept thread
	expect_span_kept bare
}

# bats test_tags=tools
@test "the counts are not locked in with a process that locks its memory, nor use up its address space" {
	needs_root
	compile gcc -DLOCKS_MEMORY
	prepare "locked lenient"
	attach out.json --engine inproc -p "$TARGET" -b work --by arg0
	expect_equal "$(awk '/^VmLck/ { print $2 < 8192 } /^VmSize/ { print ($2 < 40000) }' "/proc/$TARGET/status" | xargs)" "1 1"
	expect_same_end
	wait "$TRACER"
	expect_totals count=1000
	compile gcc
	LAUNCHER=(prlimit --as=$((200 << 20)))
	prepare "self lenient"
	attach out.json --engine inproc -p "$TARGET" -b work --by arg0
	expect_equal "$(awk '/^VmSize/ { print ($2 < 40000) }' "/proc/$TARGET/status")" 1
	expect_same_end
	wait "$TRACER"
	expect_totals count=1000
}

@test "two instances share the guards, and the code is put back" {
	needs_ptrace
	prepare "self prctl"
	before=$(code_sum)
	"$RUST_PERF" --engine inproc -p "$TARGET" -b work --by comm -d 0.02 >/dev/null
	expect_equal "$(code_sum)" "$before"
	attach first.json --engine inproc -p "$TARGET" -b work --by comm
	first=$TRACER
	attach out.json --engine inproc -p "$TARGET" -b work --by str:arg0
	expect_same_end
	wait "$first" "$TRACER"
	expect_totals count=1000 first.json
	expect_totals count=1000
	expect_equal "$(of gap 'map(.reason | test("forbids the agent process_vm_readv"))')" "[true]"
}
