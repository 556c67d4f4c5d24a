#!/usr/bin/env bats
# Programs that check, drop or share their memory, and a rust_perf that does not run.

load ../trace_helpers

@test "code that the program checks is left alone, as a gap" {
	record_unharmed "$TARGETS/checked"
	expect_equal "$(figure outside .calls) $(figure inside .calls)" "10 "
	expect_equal "$(info .gap_count)" 1
	needs_root
	for ENGINE in inproc kernel; do
		expect_unharmed trace -b in,out -f '^(in|out)side$' -- "$TARGETS/checked"
		expect_counts "checked:out=10 fn:outside=10"
		expect_gaps "checked checked:in|checked fn:inside"
	done
}

# bats test_tags=tools
@test "no function of a stripped file that checks its code is changed" {
	gcc -O2 -s -rdynamic -I"$ROOT/include" -o stripped "$ROOT/tests/targets/checked.c"
	run -1 "$RUST_PERF" -f outside -- ./stripped
	expect_contains "$output" 'cannot time "outside" safely: the program checks'
}
