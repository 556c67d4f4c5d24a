#!/usr/bin/env bats
# Programs that were built with the header and the crate of each release.

load ../../helpers

# bats test_tags=x86
@test "a program that was built with a released header or crate is counted, labelled and filtered" {
	for sample in probes-{c-1,rust-1,rust-2}; do
		cp "$ROOT/tests/samples/$sample" .
		expect_equal "$(trace -b lookup --by label -- "./$sample")" "evaluated 0"
		expect_counts "sample:lookup[orders]=3 sample:lookup[users]=2"
		expect_equal "$(trace -b round,tick --where 'arg0 > 1' -- "./$sample")" "evaluated 5"
		expect_counts "sample:round=3 sample:tick=4"
	done
}
