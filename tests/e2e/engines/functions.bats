#!/usr/bin/env bats
# Timing functions that have no probes.

ENGINE=kernel
load ../trace_helpers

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
	for method in auto perf; do
		time_unharmed "$SHAPES" "${patterns[@]}" -f only_return -f helper --attach $method
		expect_equal "$(totals 'map(select(.count != 100) | "\(.span)=\(.count)") | join(" ")')" "fn:helper=260 fn:only_return=90"
		expect_totals count=1250
	done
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

@test "arguments and results split and filter a function's calls" {
	trace -f fib --where 'arg0 >= 8' --by arg0 --key arg0 -- "$TARGETS/calls_pg" numbers 10
	expect_counts "fn:fib[8]=2 fn:fib[9]=1 fn:fib[10]=1"
	trace -f fib --by end:arg0 -- "$TARGETS/calls_pg" numbers 4
	expect_counts "fn:fib[0]=2 fn:fib[1]=5 fn:fib[2]=1 fn:fib[3]=1"
}

@test "functions and probes mix, in a matrix and in a recording" {
	run -0 --separate-stderr "$RUST_PERF" -b step -f other --matrix -- "$CALLS" spans
	expect_equal "$(xargs <<<"${lines[1]}")" "fn_other fn_step"
	"$RUST_PERF" record -b step -f other -f leaf -- "$CALLS" spans
	expect_equal "$(replayed)" "demo:step[first]{other{leaf;}}demo:step[second]{other{leaf;}}"
}

@test "a function of a running process is timed on all its threads" {
	private_copy "$TARGETS/slow"
	attach out.json -n "./$NAME" -f request
	"./$NAME" many
	interrupt "$TRACER"
	expect_totals count=12
	expect_equal "$(totals '.[0].min_ns >= 20e6')" true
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
	expect_error 1 "was inlined everywhere" -f always_inlined -- "$SHAPES"
	expect_contains "$stderr" "#[inline(never)]"
	expect_error 1 'did you mean "jump_table"' -f jump_tabel -- "$SHAPES"
	expect_error 1 "need the kernel engine" -f helper --engine inproc -- "$SHAPES"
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
