#!/usr/bin/env bats
# Root on a kernel that is too old for the kernel engine. On a newer one, a filter refuses BPF.

load ../helpers

setup_file() {
	needs_root
}

on_old_kernel() {
	if printf '6.0\n%s\n' "$(uname -r)" | sort -CV; then RUN_AS=("$TARGETS/deny" bpf); fi
}

@test "without the kernel engine, a launched program is timed with no flag" {
	on_old_kernel
	for options in "-b work" "-b work --slow 1s" "-b work --stuck 9s"; do
		# shellcheck disable=SC2086
		trace $options -- "$WORKLOAD" calls 7
		expect_totals count=7
		expect_equal "$(totals '.[0].engine')" inproc
	done
	trace -f main -- "$WORKLOAD" calls 7
	expect_totals count=1
	"${RUN_AS[@]}" "$RUST_PERF" record -b work "$WORKLOAD" calls 7
	expect_equal "$("$RUST_PERF" report --format json | jq .calls)" 7
}

@test "without the kernel engine, a running program is timed with no flag" {
	on_old_kernel
	private_copy "$WORKLOAD"
	for option in -p -n; do
		rm -f gate out.json
		start_gated "./$NAME" calls 7
		target=$PID
		attach out.json "$option" "$([ $option = -p ] && echo "$target" || echo "$NAME")" -b work
		touch gate
		wait "$target"
		kill -INT "$TRACER" 2>/dev/null || true
		wait "$TRACER"
		expect_totals count=7
		expect_equal "$(totals '.[0].engine')" inproc
	done
}

@test "without the kernel engine, doctor and --engine kernel say so" {
	on_old_kernel
	expect_error 1 "cannot load the BPF programs" --engine kernel -b work -- "$WORKLOAD" calls 1
	run -0 "${RUN_AS[@]}" "$RUST_PERF" doctor
	expect_contains "$output" "(inproc): works"
	expect_contains "$output" "(kernel): does not work here"
}
