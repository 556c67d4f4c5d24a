#!/usr/bin/env bats
# Functions and other people's probes, patched in process. All but those tagged `launched` are run
# through tests/attached too.

ENGINE=inproc
load ../trace_helpers

TIGHT=$TARGETS/tight
PLAIN=$TARGETS/calls

engines_and_counts() {
	totals 'map("\(.span)=\(.count) \(.engine)") | join(", ")'
}

# Copies $RUST_PERF to ./tool, with all that tests/attached needs, since others may not enter $BUILD.
copy_tool() {
	[[ $RUST_PERF != */attached || $(cat /proc/sys/kernel/yama/ptrace_scope 2>/dev/null || echo 0) == 0 ]] ||
		skip "needs kernel.yama.ptrace_scope=0"
	mkdir targets
	cp "$TARGETS/libhold.so" targets
	cp "$BUILD/rust_perf" .
	cp "$RUST_PERF" tool
}

@test "a function is timed in process by default, with no privileges" {
	copy_tool
	cp "$PLAIN" .
	BUILD=$PWD unprivileged ./tool -f fib --format json -o out.json -- ./calls numbers 10
	expect_equal "$(engines_and_counts)" "fn:fib=177 inproc"
}

@test "functions with little room are patched, and keep their flags and red zone" {
	expect_unharmed trace -f 'fits_*' -- "$TIGHT"
	expect_equal "$(totals '[length >= 6, (map(.count) | unique), (map(.abandoned + .in_flight) | add)]')" "[true,[100],0]"
	expect_gaps ""
	expect_unharmed "$RUST_PERF" record --engine inproc -f 'fits_*' -- "$TIGHT"
	expect_equal "$(calls | tr ' ' '\n' | sed -n 's/^fits_.*=//p' | sort -u)" 100
}

# bats test_tags=launched
@test "a recording of every call takes functions with little room" {
	expect_unharmed "$RUST_PERF" record -- "$TIGHT"
	expect_equal "$(calls | tr ' ' '\n' | sed -n 's/^fits_.*=//p' | sort -u)" 100
}

# bats test_tags=x86,launched
@test "a run goes to the kernel engine if much of it has no room, and else has a gap" {
	needs_root
	ENGINE=auto expect_unharmed trace -f no_room -f calls_no_room -f twice -- "$TIGHT"
	expect_equal "$(engines_and_counts)" "fn:calls_no_room=100 kernel, fn:no_room=100 kernel, fn:twice=1000 kernel"
	ENGINE=auto expect_unharmed trace -f no_room -f 'fits_*' -- "$TIGHT"
	expect_equal "$(totals 'map(.engine) | unique')" '["inproc"]'
	expect_gaps "tight fn:no_room"
}

# bats test_tags=x86
@test "without privileges, what has no room is a gap" {
	copy_tool
	cp "$TIGHT" .
	BUILD=$PWD run -0 unprivileged ./tool -f no_room -f twice --format json -o out.json -- ./tight
	expect_contains "$output" "no_room is not timed"
	expect_counts fn:twice=1000
	expect_gaps "tight fn:no_room"
	expect_error 1 "fn:no_room cannot be patched" --engine inproc -f no_room -- "$TIGHT"
}

# bats test_tags=x86
@test "list --functions -v says which need the kernel, and which no engine can time" {
	run -0 "$RUST_PERF" list --functions -v "$TIGHT"
	expect_equal "$(grep -o '[a-z_]* \[needs the kernel engine: there is no room' <<<"$output" | cut -d ' ' -f 1)" no_room
	run -0 "$RUST_PERF" list --functions -v --format json "$TARGETS/shapes" '^(bad_data|helper)'
	expect_equal "$(jq -sc 'map([.name, .reason // .instances[0].needs_kernel])' <<<"$output")" \
		'[["helper",null],["bad_data","it has data among its code"]]'
}

# bats test_tags=x86
@test "a probe between calls is patched, with arguments in registers, on the stack and in data" {
	for argument in arg0 arg1; do
		expect_unharmed trace -b between_calls --where "$argument >= 98" --where 'arg2 != 0' --by $argument -- "$TIGHT"
		expect_counts "tight:between_calls[98]=1 tight:between_calls[99]=1"
	done
	expect_unharmed trace -b between_calls -f has_probes -- "$TIGHT"
	expect_counts "fn:has_probes=100 tight:between_calls=100"
	expect_unharmed trace -b five,ten,order,five_on_edge -- "$TARGETS/foreign_notes"
	expect_counts "other:five=100 other:ten=100 other:order=100 other:five_on_edge=100"
}

# bats test_tags=x86,launched
@test "a probe before a call through a register is patched, and one with no room goes to the kernel engine" {
	needs_root
	ENGINE=auto expect_unharmed trace -b between_calls,before_call -- "$TIGHT"
	expect_equal "$(engines_and_counts)" "tight:between_calls=100 inproc, tight:before_call=100 inproc"
	ENGINE=auto expect_unharmed trace -b between_calls,trapped -- "$TIGHT"
	expect_equal "$(engines_and_counts)" "tight:between_calls=100 kernel, tight:trapped=100 kernel"
}

@test "others' probes get their semaphores, and a kernel tracer can work beside the patches" {
	needs_root
	private_copy "$TARGETS/sdt_user"
	trace -b call --by arg0 -- "./$NAME"
	expect_counts "sdt:call[0]=10 sdt:call[1]=10 sdt:call[2]=10"
	[ "$(uname -m)" = x86_64 ] || return 0
	attach kernel.json -n "./$NAME" -b call
	trace -b call -- "./$NAME"
	interrupt "$TRACER"
	expect_totals count=30
	expect_totals count=30 kernel.json
}

# bats test_tags=launched
@test "record takes every function of a plain binary, as it would an instrumented one" {
	for scene in tree "numbers 8"; do
		read -ra words <<<"$scene"
		for filter in "" "-F inner" "-N inner" "-D 2"; do
			[[ $filter != *inner || $scene == tree ]] || continue
			read -ra options <<<"$filter"
			"$RUST_PERF" record "${options[@]}" "$CALLS" "${words[@]}"
			wanted=$(replayed)
			expect_contains "$wanted" "{"
			expect_unharmed "$RUST_PERF" record "${options[@]}" -- "$PLAIN" "${words[@]}"
			expect_equal "$(replayed)" "$wanted"
		done
	done
}

@test "record -f takes only the functions that it names" {
	expect_unharmed "$RUST_PERF" record --engine inproc -f 'l*f' -- "$PLAIN" tree
	expect_equal "$(calls)" leaf=6
}

# bats test_tags=launched
@test "a recording nests tail calls, follows -F through them, and times those into a library" {
	run -0 "$RUST_PERF" record "$TARGETS/flows"
	[[ $output != *unseen* ]] || fail "$output"
	expect_equal "$(figure to_library .calls) $(figure to_library '.total_ns > 20000')" "2 true"
	expect_contains "$(replayed)" "outer_wrapper{inner_wrapper{nap;}}by_pointer{nap;}"
	expect_equal "$(figure is_even .calls) $(figure calls_leaver .calls)" "501 10"
	"$RUST_PERF" record -F inner_wrapper "$TARGETS/flows"
	expect_equal "$(calls)" "inner_wrapper=5 nap=5"
}

# bats test_tags=launched
@test "exceptions pass through a program whose calls are all recorded" {
	record_unharmed "$TARGETS/exceptions"
	expect_equal "$(figure 'demo::fall<int>' .calls) $(figure 'demo::Guard::~Guard' .calls)" "30 30"
}

@test "exceptions pass through a program whose functions are all patched" {
	expect_unharmed trace -f '*' -- "$TARGETS/exceptions"
	expect_counts "fn:demo::Guard::~Guard=30 fn:demo::fall=15 fn:main=1"
}

# bats test_tags=tools,x86
@test "an exception from a fault in a moved instruction is caught" {
	cat >fault.cpp <<-'END'
		#include <csignal>
		#include <cstdio>
		__attribute__((noipa)) int load(int *p) { return *p + 1; }
		int main() { signal(SIGSEGV, [](int) { throw 1; }); try { load(nullptr); } catch (int) { puts("caught"); } }
	END
	g++ -O2 -fnon-call-exceptions -o fault fault.cpp
	expect_equal "$(trace -f load -- ./fault)" caught
	expect_totals abandoned=1
}

# bats test_tags=tools
@test "threads that free memory as they end do not use up the room for threads" {
	mkdir lib && cp -L /lib/*-linux-gnu/libc.so.6 lib
	echo '#include <pthread.h>
		#include <stdlib.h>
		void *work(void *p) { free(malloc(9)); return p; }
		int main(void) { for (int i = 0; i < 34000; i++) { pthread_t t; pthread_create(&t, 0, work, 0); pthread_join(t, 0); } }' |
		gcc -xc -fno-builtin -o churner - -Wl,-rpath,"$PWD/lib"
	trace -f free -f work -- ./churner
	expect_equal "$(totals '[(.[] | select(.span == "fn:work").count), (map(.dropped) | add)]')" "[34000,0]"
}

# bats test_tags=launched
@test "a function is found behind a launcher" {
	expect_unharmed trace -f fib -- timeout 60 env sh -c '"$0" numbers 10' "$PLAIN"
	expect_counts fn:fib=177
}

@test "a glob passes over the start files" {
	trace -f '*' -- "$PLAIN" numbers 3
	expect_gaps ""
	expect_equal "$(totals 'map(select(.span == "fn:fib").count)')" "[5]"
}

# bats test_tags=launched
@test "a static child of a recorded command is recorded too" {
	"$RUST_PERF" record -- sh -c '"$0" tree; "$1"' "$PLAIN" "$TARGETS/names_static"
	expect_equal "$("$RUST_PERF" replay | grep -c ' main()')" 2
}

# bats test_tags=tools
@test "a busy function that a timed one jumps to is warned of in the kernel engine, which --slow then avoids" {
	needs_root
	echo '__attribute__((noipa)) void busy(void) { __asm__ volatile(""); } __attribute__((noipa)) void timed(void) { busy(); }
		int main(void) { timed(); for (int i = 0; i < 30000; i++) busy(); }' | gcc -O2 -x c -o jumper -
	ENGINE=kernel trace -f timed -- ./jumper 2>messages
	grep -q 'ends by a jump to a busy one' messages
	trace -f timed --slow 1s -- ./jumper
	expect_equal "$(totals '.[0] | [.engine, .count]')" '["inproc",1]'
}

# bats test_tags=x86,launched,tools
@test "a function that is only a trap keeps no other from being timed in process" {
	gcc -O2 -xc -o traps - <<-'EOF'
		void never(void) { __builtin_trap(); }
		__attribute__((noipa)) int once(int n) { return n * 77777; }
		int main(int argc, char **argv) { return once(argc - 1); }
	EOF
	ENGINE=auto expect_unharmed trace -f never,once -- ./traps
	expect_equal "$(totals 'map([.span, .engine, .count])')" '[["fn:never","inproc",0],["fn:once","inproc",1]]'
	expect_gaps ""
}
