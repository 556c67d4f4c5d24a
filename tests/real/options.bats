#!/usr/bin/env bats
# The trials of tests/options/table.txt that run a program, valgrind or Cargo.

load ../helpers

@test "an option changes what is timed, recorded, counted or built" {
	needs_root
	run "$ROOT/tests/options/try.sh" "$RUST_PERF" slow
	[[ $output =~ ^[0-9]+\ trials$ ]] || fail "$output"
}
