#!/usr/bin/env bats
# Debian's own kernel forbids sampling to ordinary users.

load ../helpers

@test "where perf_event_paranoid forbids sampling, the remedy is the setting that allows it" {
	[ "$(cat /proc/sys/kernel/perf_event_paranoid)" -gt 2 ] || skip "needs Debian's own kernel"
	RUN_AS=(unprivileged)
	expect_error 1 "sysctl kernel.perf_event_paranoid=2" sample "$TARGETS/sampled" child
	echo 2 >/proc/sys/kernel/perf_event_paranoid
	unprivileged "$RUST_PERF" sample "$TARGETS/sampled" child | grep -q '%  burn$'
}
