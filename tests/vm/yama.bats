#!/usr/bin/env bats
# Yama's setting is the whole machine's, so this runs only in a virtual one.

ENGINE=inproc
load ../attach_helpers

@test "Yama's refusal comes with its remedy, and root attaches all the same" {
	[ -e /init ] || skip "changes a kernel setting"
	LAUNCHER=("${NOBODY[@]}") RUN_AS=("${NOBODY[@]}")
	admit sleep busy
	echo 1 >/proc/sys/kernel/yama/ptrace_scope
	expect_error 1 "sysctl kernel.yama.ptrace_scope=0" -p "$TARGET" -b step
	expect_contains "$(unprivileged "$RUST_PERF" doctor)" "ptrace_scope"
	RUN_AS=()
	visit -b step
	expect_equal "$(totals '.[0].count > 0')" true
	echo 0 >/proc/sys/kernel/yama/ptrace_scope
	RUN_AS=("${NOBODY[@]}")
	rm out.json
	visit -b step --engine auto
	expect_equal "$(totals '.[0] | [.count > 0, .engine]')" '[true,"inproc"]'
	expect_healthy
}

@test "under Yama an ordinary user launches a static program, and hooks are added to a dynamic one" {
	[ -e /init ] || skip "changes a kernel setting"
	RUN_AS=("${NOBODY[@]}")
	echo 1 >/proc/sys/kernel/yama/ptrace_scope
	for program in changing_static changing; do
		rm -f out.json
		trace -f wrapper -- env "$TARGETS/$program" unseen
		expect_equal "$(totals '.[0] | [.count + .cut_short, .count > 0]')" "[200,true]"
	done
	echo 0 >/proc/sys/kernel/yama/ptrace_scope
}
