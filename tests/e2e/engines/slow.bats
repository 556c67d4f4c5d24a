#!/usr/bin/env bats
# Slow calls, and calls that never end.

load ../../helpers

SLOW=$TARGETS/slow

@test "three slow calls among 100,000 are found, with their arguments, callers and time" {
	trace -b request,query --slow 200ms -- "$SLOW" planted
	expect_counts "s:request=100003 s:query=3"
	expect_equal "$(of slow 'sort_by(-.args[0]) | map([.label, .args, (.stack[1] | sub("[^ (]*/"; "") | sub("(\\.constprop.0)? \\(slow.c:[0-9]+"; " (slow.c")), .is_stack_cut])')" \
		'[["sleep",[-1,-2.5],"sleeper (slow.c)",false],["spin",[-2,-2.5],"spinner (slow.c)",false],["lock",[-3,-2.5],"waiter (slow.c)",false]]'
	expect_equal "$(of slow 'map(.on_cpu_ns + .waiting_ns + .blocked_ns == .duration_ns and
		if .["label"] == "spin" then .on_cpu_ns > 290e6 and .blocked_ns < 50e6 else .blocked_ns > 200e6 and .on_cpu_ns < 50e6 end)')" \
		"[true,true,true]"
	expect_equal "$(of slow 'sort_by(-.args[0]) | map(.where | map(select(.state != "waiting"))[0] | [.state, .ns > 250e6, (.own_frames[0] | sub("(\\.constprop.0)? .*slow.c:[0-9]+.$"; "")), .callee])')" \
		'[["blocked",true,"request","usleep"],["running",true,"spin_ms","clock_gettime"],["blocked",true,"request","pthread_mutex_lock"]]'
	expect_equal "$(of slow 'map(([.where[].ns] | add) / .duration_ns | . > 0.99 and . < 1.01)')" "[true,true,true]"
	expect_equal "$(of slow_against_usual 'map(select(.span == "s:request") | [.slow_calls, .usual_mean_ns < 1e6, (.where | map(select(.state != "waiting"))[:3] | map(.ns - .usual_ns > 70e6))])')" \
		"[[3,true,[true,true,true]]]"
	expect_equal "$(of slow 'map(.inner[] | [.span, .count, .sum_ns >= 300e6])')" '[["s:query",3,true]]'
}

# bats test_tags=launched
@test "time spent waiting for a CPU is told apart" {
	start rival.log taskset -c 0 sh -c 'while :; do :; done'
	trace -b request --where 'arg0 == -2' --slow 200ms -- taskset -c 0 "$SLOW" planted
	expect_equal "$(of slow 'map(.waiting_ns > 100e6 and .blocked_ns < 50e6)')" "[true]"
}

@test "only the slowest are listed, and the rest counted" {
	trace -f request --slow 10ms --slow-max 2 -- "$SLOW" many
	expect_equal "$(of slow '[length, .[0].args[0]]') $(of slow_omitted 'map(.count)')" "[2,200] [10]"
	"$RUST_PERF" --engine "${ENGINE:-auto}" -b request --slow 10ms --slow-max 2 -i 10 -o out.txt -- "$SLOW" many
	expect_contains "$(cat out.txt)" "slow: 10 more"
	grep -qE '^slow: s:request\[nap\] took 2[0-9.]+ ms at .*, pid [0-9]+, tid [0-9]+ \(slow\)$' out.txt
	grep -qE '^  where:  2[0-9.]+ ms blocked in usleep$' out.txt
	tail -n 13 out.txt | grep -q '^slow against usual: a slow call of s:request'
	"$RUST_PERF" matrix out.txt | grep -q fn_request
}

@test "a percentile sets the threshold from the data" {
	trace -b request --slow p99 --slow-max 3 -- "$SLOW" planted
	expect_equal "$(of slow 'map(.args[0]) | sort')" "[-3,-2,-1]"
	# Any number of calls may share the percentile's bucket, and those are not slow.
	above=$(totals '.[0] | .p99_ns as $p99 | [.buckets[] | select(.[0] > $p99)[2]] | add')
	[ "$above" -le 1000 ]
	expect_equal "$(of slow_omitted 'map(.count) | add + 3')" "$above"
}

@test "a span that changed threads has no split, and a long stack is marked as cut" {
	trace -b moved --key arg0 --slow 10ms -- "$SLOW" moved
	expect_equal "$(of slow 'map([.on_cpu_ns, .off_cpu_ns, .args])')" "[[null,null,[7]]]"
	trace -b request --slow 10ms -- "$SLOW" deep
	expect_equal "$(of slow 'map([.is_stack_cut, (.stack | length > 30)])')" "[[true,true]]"
}

# bats test_tags=launched
@test "a deadlock is reported as stuck, once for each thread" {
	start log "$RUST_PERF" --engine "${ENGINE:-auto}" --format json -o out.json -b transfer --stuck 100ms -- "$SLOW" deadlock
	eventually sh -c '[ "$(grep -c stuck out.json)" -ge 2 ]'
	sleep 0.2
	interrupt "$PID"
	expect_equal "$(of stuck 'map([.args[0], .age_ns >= 100e6, .state, (.wchan | test("futex"))]) | sort')" \
		'[[0,true,"S (sleeping)",true],[1,true,"S (sleeping)",true]]'
	expect_totals in_flight=2
}

# bats test_tags=launched
@test "bad thresholds are refused" {
	expect_error 2 "not a time" -b request --slow 20 -- "$SLOW" many
	expect_error 2 "--stuck is 0" -b request --stuck 0 -- "$SLOW" many
}

# bats test_tags=launched
@test "where nothing may be sampled, a slow call still has its arguments, inner spans and stack" {
	RUN_AS=("$TARGETS/deny" perf_event_open)
	ENGINE=inproc trace -b request --slow 100ms -- "$SLOW" many 2>messages
	expect_contains "$(cat messages)" "slow calls will not say where their time went"
	expect_equal "$(of slow '.[0] | [.args, .on_cpu_ns, .where, (.stack | any(startswith("main ")))]')" "[[200,-2.5],null,[],true]"
}

# bats test_tags=launched
@test "in a time namespace, only stuck calls are stuck, and slow ones have the right time" {
	needs_root
	for offset in 100000 -10; do
		RUN_AS=(unshare --time --fork --monotonic "$offset")
		began=$(date +%s)
		trace -b order --stuck 8s --slow 5ms -- "$TARGETS/service" 100 .
		expect_totals count=100
		expect_equal "$(of stuck length)" 0
		expect_equal "$(of slow "map(.time[:19] + \"Z\" | fromdate | . >= $began and . <= now) | unique")" "[true]"
		expect_equal "$(of slow 'map(.where | length > 0) | unique')" "[true]"
		trace -b work --stuck 50ms -d 1 -- "$WORKLOAD" pause
		expect_equal "$(of stuck 'map(.age_ns < 2e9)')" "[true]"
	done
}
