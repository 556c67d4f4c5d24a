#!/usr/bin/env bats
# The programs that no C target needs, such as those of futures, on an older verifier.

ENGINE=kernel
load ../helpers

@test "every BPF program loads" {
	run "$RUST_PERF" doctor
	expect_contains "$output" "kernel engine (kernel): works"
}
