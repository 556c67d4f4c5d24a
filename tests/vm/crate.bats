#!/usr/bin/env bats
# The Rust crate on arm64, as cross-rust builds it.

load ../helpers

@test "a Rust program's guards, labels and arguments work with either engine" {
	for ENGINE in inproc kernel; do
		expect_equal "$(trace -b '*' --by label -- "$TARGETS/guards")" "evaluated 3, size 16"
		expect_totals count=1011
		trace -b twelve --by arg11 -- "$TARGETS/guards"
		expect_counts "guards:twelve[12]=1"
	done
}
