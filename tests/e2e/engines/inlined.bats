#!/usr/bin/env bats
# Inlined copies in a binary as it is. The matrix has other people's programs.

load ../../helpers

INLINED=$TARGETS/inlined

rows() {
	totals 'map("\(.span[3:])=\(.count)/\(.inlined_calls)") | sort | join(" ")'
}

@test "inlined calls are counted, nested, recursive, side by side and left by a longjmp" {
	expect_unharmed trace -f 'step_*' -- "$INLINED"
	expect_equal "$(rows)" "step_away=8/8 step_both=20/10 step_nap=10/10 step_outer=5/5 step_twice=25/25"
	expect_totals "count=68 abandoned=2"
}

@test "an inlined call has its own time, and none of its caller's" {
	trace -f step_nap,step_twice -- "$INLINED"
	expect_equal "$(totals 'map([.span, .min_ns >= 2e6, .min_ns < 5e6, .min_ns < 1e6]) | sort')" \
		'[["fn:step_nap",true,true,false],["fn:step_twice",false,true,true]]'
}

# bats test_tags=launched
@test "a slip in an inlined function's name gets a suggestion" {
	expect_error 1 'did you mean "step_twice"' -f step_twcie -- "$INLINED"
}

# bats test_tags=launched
@test "text marks such rows, and says once what that means" {
	run -0 --separate-stderr "$RUST_PERF" --engine "$ENGINE" -f 'step_*,work' --summary -i 0.03 -- "$INLINED"
	expect_equal "$(grep -c '^~ marks' <<<"$output")" 1
	expect_equal "$(sed -n '/whole run/,$p' <<<"$output" | awk '/step_twice|work/ {print $1}' | LC_ALL=C sort | xargs)" "126 ~25"
	expect_contains "$stderr" "1 inlined function of $INLINED is left out"
}
