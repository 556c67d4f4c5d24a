#!/usr/bin/env bats
# Timing functions that have no probes.

load ../../trace_helpers

SHAPES=$TARGETS/shapes

needs_x86() {
	[ "$(uname -m)" = x86_64 ] || skip "its functions are x86-64 assembly"
}

# time_unharmed PROGRAM ARGUMENTS...
time_unharmed() {
	expect_unharmed trace "${@:2}" -- "$1"
}

# bats test_tags=x86
@test "returns, tail calls, jump tables and loops to the entry are each one call" {
	needs_x86
	for name in two_returns tail_call sometimes_tail tail_by_register loops_to_entry marked_loop locked_first jump_table has_cold_part; do
		patterns+=(-f "$name")
	done
	for method in auto $([ "$ENGINE" = inproc ] || echo perf); do
		time_unharmed "$SHAPES" "${patterns[@]}" -f only_return -f helper --attach "$method"
		expect_equal "$(totals 'map(select(.count != 100) | "\(.span)=\(.count)") | join(" ")')" "fn:helper=260 fn:only_return=90"
		expect_totals count=1250
	done
}

# bats test_tags=x86
@test "assembly with no size or no unwind table is timed, and the data behind it stays" {
	needs_x86
	time_unharmed "$SHAPES" -f no_size -f traps_or_returns -f bare_jump_table
	expect_counts "fn:bare_jump_table=100 fn:no_size=100 fn:traps_or_returns=100"
}

# bats test_tags=tools,x86
@test "a cold part is found in a stripped library too" {
	needs_x86
	cat >cold.c <<-'END'
		volatile long sink;
		__attribute__((noinline, cold)) static void complain(long n) { sink += n; }
		__attribute__((noinline)) static void work(void) { sink++; }
		long split(long n) { work(); if (n & 1) { complain(n); complain(n); return n; } work(); return sink + n; }
	END
	gcc -O2 -fno-ipa-ra -shared -fPIC -o libcold.so cold.c
	nm libcold.so | grep -q split.cold
	strip libcold.so
	echo 'long split(long); int main(void) { for (int i = 0; i < 10; i++) split(i); }' | gcc -xc -o user - -L. -lcold -Wl,-rpath,"$PWD"
	trace -f split -- ./user
	expect_totals count=10
}

# bats test_tags=x86
@test "what cannot be proven to be code is refused, and the rest is timed" {
	needs_x86
	run -0 --separate-stderr trace -f '^(bad_|two_)' -- "$SHAPES"
	expect_equal "$output" "$("$SHAPES")"
	expect_counts fn:two_returns=100
	for reason in "data among its code" "middle of an instruction" "no instruction"; do expect_contains "$stderr" "$reason"; done
	run -1 trace -f bad_data -- "$SHAPES"
	expect_contains "$output" 'cannot time "bad_data" safely'
}

# bats test_tags=x86
@test "frames that are unwound count as abandoned" {
	needs_x86
	time_unharmed "$SHAPES" -f never_returns
	expect_totals abandoned=101
	time_unharmed "$SHAPES" -f deep
	expect_totals "count=5 abandoned=256 dropped=44"
}

@test "the code that ends a C scope is none of the program's functions" {
	trace -f '^(nest|.*probe_end.*)$' -b outer -- "$TARGETS/scopes"
	expect_counts "fn:nest=4 scopes:outer=4"
}

@test "arguments and results split and filter a function's calls" {
	trace -f fib --where 'arg0 >= 8' --by arg0 -- "$TARGETS/calls_pg" numbers 10
	expect_counts "fn:fib[8]=2 fn:fib[9]=1 fn:fib[10]=1"
	trace -f fib --by end:arg0 -- "$TARGETS/calls_pg" numbers 4
	expect_counts "fn:fib[0]=2 fn:fib[1]=5 fn:fib[2]=1 fn:fib[3]=1"
}

@test "functions and probes mix, in a matrix and in a recording" {
	run -0 --separate-stderr "$RUST_PERF" --engine "$ENGINE" -b step -f other --matrix -- "$CALLS" spans
	expect_equal "$(xargs <<<"${lines[1]}")" "fn_other fn_step"
	"$RUST_PERF" record --engine "$ENGINE" -b step -f other -f leaf -- "$CALLS" spans
	expect_equal "$(replayed)" "demo:step[first]{other{leaf;}}demo:step[second]{other{leaf;}}"
}

@test "C++ exceptions pass through timed functions, whose instances form one span" {
	cp "$TARGETS/exceptions" program
	time_unharmed ./program -f demo::fall
	expect_totals "count=15 abandoned=15"
	time_unharmed ./program -f 'demo::f*' --by symbol
	expect_counts "fn:demo::fall[demo::fall<int>]=15"
}

# bats test_tags=tools
@test "symbols come from a debug file, if it is this build's" {
	objcopy --only-keep-debug "$CALLS" calls.debug
	objcopy --strip-all "$CALLS" bare
	expect_error 1 "debug file" -f leaf -- ./bare tree
	objcopy --add-gnu-debuglink=calls.debug bare
	trace -f leaf -- ./bare tree
	expect_totals count=6
	objcopy --only-keep-debug "$TARGETS/slow" calls.debug
	expect_error 1 "no function matches" -f request -- ./bare tree
}

# bats test_tags=tools,x86
@test "an inlined function is explained, and a misspelt one corrected" {
	needs_x86
	run trace -f always_inlined -- "$SHAPES"
	expect_contains "$output" "was inlined everywhere"
	expect_contains "$output" "__attribute__((noinline))"
	expect_error 1 'did you mean "jump_table"' -f jump_tabel -- "$SHAPES"
	echo 'volatile int v; int both(void) { return v; } int (*volatile p)(void) = both; int main(void) { return both() + p(); }' |
		gcc -xc -O2 -g -o mixed -
	run -0 trace -f both -- ./mixed
	expect_contains "$output" "inlined in places"
	expect_totals count=1
}

# bats test_tags=x86
@test "list --functions shows what can be timed" {
	needs_x86
	expect_equal "$("$RUST_PERF" list --functions "$SHAPES" '^(bad|tail)_' | xargs)" "$SHAPES tail_by_register $SHAPES tail_call"
	expect_equal "$("$RUST_PERF" list --functions --format json "$SHAPES" | jq -s 'map(.name) | index("main") != null')" true
}

FLOWS=$TARGETS/flows

@test "a tail call is timed until its callee returns, through a chain of them" {
	time_unharmed "$FLOWS" -f outer_wrapper
	expect_totals count=5
	expect_equal "$(totals '.[0] | [.min_ns >= 10e6, .cut_short]')" "[true,0]"
	run -0 trace -f outer_wrapper -f inner_wrapper -f nap --by end:arg0 -- "$FLOWS"
	[[ $output != *unreadable* ]]
	expect_counts "fn:inner_wrapper[10]=5 fn:nap[0]=3 fn:nap[10]=5 fn:outer_wrapper[10]=5"
	"$RUST_PERF" record --engine "$ENGINE" -f outer_wrapper -f inner_wrapper -- "$FLOWS"
	expect_equal "$(replayed | cut -d '}' -f 1)" "outer_wrapper{inner_wrapper;"
}

@test "a tail call through a pointer or into a library is timed to its true end" {
	time_unharmed "$FLOWS" -f by_pointer -f to_library
	expect_equal "$(totals 'map([.span, .count, .cut_short, .min_ns > 10000])')" '[["fn:by_pointer",3,0,true],["fn:to_library",2,0,true]]'
}

@test "a callee that is unwound does not end its tail caller's call later" {
	time_unharmed "$FLOWS" -f calls_leaver
	expect_totals "count=4 abandoned=6"
}

@test "the calls in a long loop of tail calls are timed, or counted as cut short" {
	time_unharmed "$FLOWS" -f is_even -f is_odd
	expect_equal "$(totals 'map(.count + .cut_short)')" "[501,500]"
	expect_totals count=17
	expect_equal "$(totals 'map(.cut_short) | add')" 984
}

@test "calls on several stacks of one thread pair correctly" {
	for stacks in heap local; do
		expect_unharmed trace -f switch_away -f descend -- "$FLOWS" $stacks
		expect_counts "fn:descend=120 fn:switch_away=40"
		expect_totals count=160
		# The other coroutines run in between, and the last one sleeps.
		expect_equal "$(totals 'map(select(.span == "fn:switch_away"))[0].min_ns >= 1e6')" true
	done
	expect_unharmed trace -f interrupted -- "$FLOWS" signals
	expect_totals count=40
}

# bats test_tags=tools
@test "a name matches literally first, as list or nm -C prints it" {
	cat >names.cpp <<-'END'
		static volatile int sink;
		struct V { V operator|(V) { sink++; return *this; } int operator*() { return sink; } int operator[](const V *) { return 1; } };
		void note(int, const char *) { sink += 1; }
		void note(double) { sink += 2; }
		int main() { V v; v | v; *v; *v; v[&v]; for (int i = 0; i < 5; i++) note(1.0); note(1, ""); }
	END
	g++ -o names names.cpp
	trace -f 'V::operator|' -f 'V::operator*' -f 'V::operator[](V const*)' -- ./names
	expect_counts "fn:V::operator*=2 fn:V::operator[](V const*)=1 fn:V::operator|=1"
	trace -f 'note(double)' -f 'note(int, char const*)' -- ./names
	expect_counts "fn:note(double)=5 fn:note(int, char const*)=1"
	trace -f note -- ./names
	expect_counts "fn:note=6"
}

# bats test_tags=tools
@test "each version of a symbol can be named, in a stripped library too" {
	echo '__asm__(".symver old, fetch@V1; .symver new, fetch@@V2"); int old(void) { return 1; } int new(void) { return 2; }' >lib.c
	echo 'V1 { global: fetch; local: *; }; V2 { global: fetch; } V1;' >versions
	gcc -O2 -s -shared -fPIC -Wl,--version-script=versions -o libfetch.so lib.c
	echo '__asm__(".symver old, fetch@V1"); int old(void), fetch(void); int main(void) { return old() + fetch() + fetch() - 5; }' |
		gcc -xc -o user - -L. -lfetch -Wl,-rpath,"$PWD"
	trace -f fetch@V1 -f fetch@@V2 -- ./user
	expect_counts "fn:fetch@@V2=2 fn:fetch@V1=1"
	trace -f fetch -- ./user
	expect_counts "fn:fetch=3"
}

# bats test_tags=tools
@test "folded code and gcc's .part copies are warned of by name" {
	echo 'volatile int s; void left(void) { s++; } void right(void) { s++; } int main(void) { left(); right(); right(); }' |
		gcc -xc -O1 -fno-inline -ffunction-sections -fuse-ld=lld -Wl,--icf=all -o folded -
	run -0 trace -f left -f right -- ./folded
	expect_contains "$output" "left shares its code with right"
	expect_totals count=3
	cat >split.c <<-'END'
		volatile int s;
		#define WORK s += *p; s ^= *p; s *= 3; s -= p[1]; s |= 4; s += s;
		int look(int *p) { if (__builtin_expect(!p, 1)) return 0; WORK WORK WORK WORK return s; }
		int (*volatile by_pointer)(int *) = look;
		__attribute__((noipa)) int user(int *p) { return look(p) + 1; }
		int main(void) { int n[2] = {0}; user(n); user(n); by_pointer(0); }
	END
	gcc -O2 -o split split.c
	run -0 trace -f look -- ./split
	expect_contains "$output" "gcc split look.part.0 off look"
	trace -f 'look*' -- ./split
	expect_counts "fn:look=1 fn:look.part.0=2"
}

# bats test_tags=tools
@test "embedded symbols, and split and shared debug information, are read, or said not to be" {
	echo 'volatile int v; static inline int both(void) { return v; } int (*volatile p)(void) = both; int main(void) { return both() + p(); }' >mixed.c
	gcc -O2 -g -include stdio.h -fno-eliminate-unused-debug-types -o plain mixed.c
	objcopy --only-keep-debug plain debug && objcopy -S -K both debug symbols && xz symbols
	objcopy --strip-all --add-section .gnu_debugdata=symbols.xz plain mini
	trace -f both -- ./mini
	expect_totals count=1
	gcc -O2 -g -gsplit-dwarf -o split mixed.c
	cp plain shared && cp plain twin && dwz -m common.debug shared twin
	for program in split shared; do
		run -0 trace -f both -- ./$program
		expect_contains "$output" "inlined in places"
	done
	rm ./*.dwo common.debug
	run -0 trace -f both -- ./split
	expect_contains "$output" "a .dwo file is missing"
	run -0 trace -f both -- ./shared
	expect_contains "$output" "dwz moved part of it is missing"
	objcopy --compress-debug-sections=zstd plain packed
	run -0 trace -f both -- ./packed
	expect_contains "$output" "inlined in places"
}

# bats test_tags=tools
@test "malloc and memcpy are timed, whichever version of memcpy the processor gets" {
	mkdir lib && cp -L /lib/*-linux-gnu/libc.so.6 lib
	echo '#include <stdlib.h>
		#include <string.h>
		int main(void) { static char from[70001]; for (int i = 0; i < 100; i++) free(memcpy(malloc(70001), from, 70001)); }' |
		gcc -xc -fno-builtin -o copier - -Wl,-rpath,"$PWD/lib"
	trace -f malloc --where 'arg0 == 70001' -- ./copier
	expect_counts fn:malloc=100
	trace -f memcpy --where 'arg2 == 70001' -- ./copier
	expect_counts fn:memcpy=100
}
