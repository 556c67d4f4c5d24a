#!/usr/bin/env bats
# Every hit is accounted for, with either engine.

load ../../helpers

@test "a launched command is counted from its first call, and JSON names the engine" {
	trace -b work -- "$WORKLOAD" calls 1000
	expect_totals count=1000
	expect_equal "$(jq -r 'select(.type | IN("start", "interval", "total")).engine' out.json | sort -u)" "$ENGINE"
}

@test "8 threads of 100,000 calls, read every 50 ms, add up exactly" {
	trace -b work -i 0.05 -- "$WORKLOAD" threads 8 100000
	expect_totals count=800000
}

@test "thousands of threads at once are each timed" {
	trace -b work -- "$WORKLOAD" threads 3000 5
	expect_totals count=15000
}

@test "spans that a thread leaves open are abandoned, and the next thread starts clean" {
	trace -b work -- "$WORKLOAD" churn 3000
	expect_totals "count=3000 abandoned=6000"
}

@test "recursive calls are each timed from their own start" {
	trace -b work --by arg0 -- "$WORKLOAD" recurse 200
	expect_totals count=200
	# Each level lies inside the one above, and only the outermost holds the sleep.
	expect_equal "$(totals 'map(.sum_ns) | . == (sort | reverse) and .[0] - .[1] >= 50e6')" true
}

@test "past the depth limit the middle calls are dropped, and the rest stay right" {
	trace -b work --by arg0 -- "$WORKLOAD" recurse 1000
	expect_totals "count=256 dropped=744"
	expect_equal "$(totals 'map(select(.count == 1)["label"] | tonumber) ==
		[range(0; 128), range(872; 1000)]')" true
	expect_equal "$(totals '.[0].sum_ns - .[1].sum_ns >= 50e6')" true
}

@test "spans of different names may overlap" {
	trace -b work,other -- "$WORKLOAD" overlap 500
	expect_counts "w:work=500 w:other=500"
	expect_totals count=1000
}

@test "forked children are counted, and do not end their parent's span" {
	trace -b work -- "$WORKLOAD" forks 20 100
	expect_totals "count=2001 unmatched=20"
}

# bats test_tags=launched
@test "an exec abandons open spans, and the new program is counted" {
	trace -b work -- "$WORKLOAD" execs 10 "$WORKLOAD" stray-ends 1 5
	expect_totals "count=15 unmatched=1 abandoned=1"
}

@test "starts that never end are counted, and new spans are still timed" {
	trace -b work -- "$WORKLOAD" leak 100000 50
	expect_totals "count=50 abandoned=255 dropped=99745"
}

@test "ends with no start are unmatched" {
	trace -b work -- "$WORKLOAD" stray-ends 7 3
	expect_totals "count=3 unmatched=7"
}

# bats test_tags=launched
@test "a span that is open when the run ends is in flight" {
	attach out.json --engine "${ENGINE:-auto}" -b work -i 0.05 -- "$WORKLOAD" execs 1 "$WORKLOAD" pause
	eventually jq -es '(map(.abandoned) | add) == 1 and last.in_flight == 1' out.json
	interrupt "$TRACER"
	expect_totals "count=1 in_flight=1 abandoned=1"
}

@test "spans inside signal handlers are counted, and errno is kept" {
	made=$(trace -b work -- "$WORKLOAD" signals 2000)
	expect_totals "count=$made"
}

@test "a crash loses no completed span, and its status is passed on" {
	run trace -b work -- "$WORKLOAD" crash 1234
	expect_equal "$status" 137
	expect_totals "count=1234 abandoned=1"
}

@test "percentiles, extremes and the sum agree with the program's own clock" {
	trace -b work -- "$WORKLOAD" timed 1000 1500000 >own.json
	expect_totals count=1000
	# The true durations lie between the program's readings inside and outside the probes.
	jq -se --argjson total "$(totals '.[0]')" '
		(map(.[0]) | sort) as $low | (map(.[1]) | sort) as $high |
		def near(value; rank; error): value >= $low[rank - 1] * (1 - error) and
			value <= $high[rank - 1] * (1 + error);
		near($total.p50_ns; 500; 0.01) and near($total.p90_ns; 900; 0.01) and
		near($total.p99_ns; 990; 0.01) and near($total.p999_ns; 999; 0.01) and
		near($total.min_ns; 1; 0.001) and near($total.max_ns; 1000; 0.001) and
		$total.sum_ns >= ($low | add) * 0.999 and $total.sum_ns <= ($high | add) * 1.001' own.json
}

# bats test_tags=x86
@test "a probe leaves every register and the red zone as they were" {
	trace -b kept -- "$TARGETS/registers"
	expect_totals count=100
	trace -b kept --key arg0 --by str:arg1 --where 'arg0 != 0' -- "$TARGETS/registers"
	expect_counts "state:kept[(unreadable)]=100"
}

@test "every pairing suffix pairs, every site counts, and a bare name shows both providers" {
	trace -b '*' -- "$TARGETS/names"
	expect_counts "one:a=1 one:b=1 one:c=1 one:d=1 one:e=1 one:f=1 one:g=1 one:inlined=3 one:twin=1 two:twin=2"
	trace -b twin -- "$TARGETS/names"
	expect_counts "one:twin=1 two:twin=2"
}

@test "-b takes lists, globs and repeats, and keeps their order" {
	trace -b 'two:t*,c' -b a -b c -- "$TARGETS/names"
	expect_counts "two:twin=2 one:c=1 one:a=1"
}

@test "--start and --end pair any two probes, also ones that another span uses" {
	trace --start opened --end one:closed -- "$TARGETS/names"
	expect_counts "one:opened..closed=1"
	trace -b a,b --start a__done --end b__start -- "$TARGETS/names"
	expect_counts "one:a=1 one:b=1 one:a__done..b__start=1"
}

@test "a probe with no pair is an instant event, with a count and no durations" {
	trace -b event --by label -- "$TARGETS/scopes"
	expect_counts "scopes:event=1 scopes:event[tick]=8"
	expect_equal "$(totals '.[1] | [.rate > 0, .sum_ns, .p50_ns, .buckets]')" "[true,null,null,[]]"
}

@test "500 spans are each counted" {
	trace -b 'many:*' -- "$TARGETS/many_spans" many 10000 1
	expect_equal "$(totals '[length, (map(.count) | unique)]')" "[500,[21]]"
}

# bats test_tags=launched
@test "a linked library is counted from its constructor on" {
	trace -b call -- "$TARGETS/library_user" 40
	expect_totals count=41
}

# bats test_tags=launched
@test "a library named by --lib is counted each time that it is loaded" {
	trace -b call --lib "$TARGETS/libtarget.so" -- "$WORKLOAD" load 25 3 "$TARGETS/libtarget.so"
	expect_totals count=100
}

@test "another process that runs the launched file is not counted" {
	start other.log "$WORKLOAD" forever
	trace -b work -- "$WORKLOAD" recurse 3
	expect_totals count=3
}

@test "scopes end by return, break, goto and unwinding, but not by longjmp" {
	trace -b returns,loops,jumps,outer,inner,unwinds -- "$TARGETS/scopes"
	expect_counts "scopes:returns=9 scopes:loops=7 scopes:jumps=1 scopes:outer=4 scopes:inner=4 scopes:unwinds=1"
	trace -b skipped -- "$TARGETS/scopes"
	expect_totals abandoned=1
}

@test "lazy arguments and labels are evaluated only while their own probe is traced" {
	expect_equal "$(trace -b none -- "$TARGETS/arg_types")" "evaluated 0"
	expect_equal "$(trace -b lazy,guarded -- "$TARGETS/arg_types")" "evaluated 2"
	expect_equal "$(trace -b loops -- "$TARGETS/scopes")" "labels made: 0"
	expect_equal "$(trace -b labelled -- "$TARGETS/scopes")" "labels made: 9"
}

# bats test_tags=launched
@test "after kill -9 of rust_perf the command runs on, with no semaphore left set" {
	attach out.json --engine "$ENGINE" -b lazy -- sh -c 'echo $$ >pid; exec "$0" forever' "$WORKLOAD"
	eventually grep -qx traced out.json.log
	kill -KILL "$TRACER"
	eventually grep -qx untraced out.json.log
	kill "$(cat pid)"
}

# bats test_tags=x86
@test "a site that crosses a page counts like any other" {
	trace -b edge -- "$TARGETS/page_edge"
	expect_totals count=18
}

# bats test_tags=launched
@test "a child that outlives the command is timed to its end" {
	private_copy "$WORKLOAD"
	start log trace -b work --lib "./$NAME" -- sh -c '"$0" --gate "$1" calls 3 &' "./$NAME" "$SCRATCH/gate"
	eventually grep -q "left process .* behind" log
	touch gate
	wait "$PID"
	expect_totals count=3
}
