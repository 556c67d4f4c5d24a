#!/usr/bin/env bats
# Other tools see our probes and read the right values.

load ../helpers

VALUES="-8 200 -1600 60000 -320000 4000000000 -6400000000 9000000000000000000 1 7 -3"

# One build for each compiler, without and with optimisation.
builds() {
	for compiler in gcc clang; do
		for level in 0 2; do
			$compiler -O$level -I"$ROOT/include" -o "$compiler$level" "$ROOT/tests/targets/arg_types.c"
			echo "$SCRATCH/$compiler$level"
		done
	done
}

@test "gdb stops at a probe, reads its arguments and raises its semaphore" {
	for program in $(builds); do
		prints=()
		for i in {0..10}; do prints+=(-ex "print/d \$_probe_arg$i + 0L"); done
		run gdb -nx -batch -ex 'break -probe-stap types:twelve' -ex 'break -probe-stap types:lazy' \
			-ex run "${prints[@]}" -ex continue -ex continue "$program"
		expect_equal "$(sed -n 's/^\$[0-9]* = //p' <<<"$output" | xargs)" "$VALUES"
		expect_contains "$output" "evaluated 1"
	done
}

@test "libbpf's own USDT attach reads every argument" {
	needs_root
	oracle=("$TARGETS/libbpf_oracle" "$TARGETS/libbpf_oracle.bpf.o")
	for program in $(builds); do
		expect_equal "$("${oracle[@]}" "$program" types twelve | tail -n 1 | cut -d ' ' -f 1-11)" "$VALUES"
		expect_equal "$("${oracle[@]}" "$program" types constants | tail -n 1)" "5 -1 5000000000"
		expect_equal "$("${oracle[@]}" "$program" types lazy | xargs)" "evaluated 1 1"
	done
}

@test "bpftrace reads the six arguments that it has names for" {
	needs_root
	for program in $(builds); do
		run bpftrace -c "$program" -e "
			usdt:$program:types:twelve { printf(\"got %d %d %d %d %d %lu\n\", arg0, arg1, arg2, arg3, arg4, arg5); }
			usdt:$program:types:lazy { printf(\"got %d\n\", arg0); }"
		expect_equal "$(sed -n 's/^got //p' <<<"$output" | xargs)" "${VALUES%% -6400000000*} 1"
	done
}

@test "bpftrace sees scopes of C and of Rust as ordinary probes" {
	needs_root
	count_both() {
		bpftrace -c "$1 100" -e "usdt:$1:$2__start { @starts = count(); } usdt:$1:$2__end { @ends = count(); }" |
			grep '^@' | xargs
	}
	expect_equal "$(count_both "$TARGETS/scopes" scopes:returns)" "@ends: 9 @starts: 9"
	expect_equal "$(count_both "$BUILD/cargo/release/examples/interpreter" vm:eval)" "@ends: 500 @starts: 500"
}

@test "bpftrace may come and go while the agent counts" {
	needs_root
	private_copy "$WORKLOAD"
	attach agent.json --engine inproc -b work -- sh -c 'echo $$ >pid; exec "$0" phases 1000 a b c' "./$NAME"
	touch a
	eventually grep -q "done a" agent.json.log
	start peer.log bpftrace -p "$(cat pid)" -e "usdt:$SCRATCH/$NAME:w:work__start { @n = count(); }
		interval:ms:50 { printf(\"live\n\"); }"
	eventually grep -q live peer.log
	touch b
	eventually grep -q "done b" agent.json.log
	kill -TERM "$PID"
	wait "$PID"
	touch c
	wait "$TRACER"
	expect_totals count=3000 agent.json
	expect_contains "$(cat peer.log)" "@n: 1000"
}

@test "the probes of the usdt crate pair, with their arguments" {
	expect_unharmed trace -b order --key arg0 --by str:arg1 -- "$BUILD/cargo/release/usdt_user"
	expect_counts "shop:order[cake]=10 shop:order[jam]=10 shop:order[tea]=10"
	expect_totals count=30
}
