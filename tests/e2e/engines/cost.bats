#!/usr/bin/env bats
# What the timing costs, and the summary.

load ../../helpers

HOT=$TARGETS/hot

@test "a cost above 5% is warned of at once, with the spans to blame" {
	start hot.log "$RUST_PERF" --engine "$ENGINE" -f tiny -f rare -o out.txt -- "$HOT" "$SCRATCH/gate"
	eventually grep -q "costs the target" hot.log
	kill "$PID"
	wait "$PID"
	touch gate
	expect_equal "$(grep -c 'above all in fn:tiny ([0-9,]* calls at [0-9.]* .s); .*--max-overhead' hot.log)" 1
	run -0 --separate-stderr trace -f rare -- "$HOT" "$SCRATCH/gate"
	expect_equal "$stderr" ""
	expect_totals count=20
}

@test "--max-overhead takes the dearest spans out, with those that tail-call them, and leaves the rest exact" {
	for spans in "-f tiny -f calls_tiny -f rare:- fn:calls_tiny|- fn:tiny" "-b quick -f rare:- hot:quick"; do
		read -ra words <<<"${spans%%:*}"
		rm -f gate out.json
		attach out.json --engine "$ENGINE" --max-overhead 2% "${words[@]}" -- "$HOT" "$SCRATCH/gate"
		eventually grep -q '"gap"' out.json
		touch gate
		wait "$TRACER"
		expect_gaps "${spans#*:}"
		# The million calls after the gate were made, and few of them, if any, were counted.
		expect_equal "$(grep -c '^done 1000000$' out.json.log) $(totals 'map(select(.span == "fn:rare"))[0].count')" "1 20"
		made=$(sed -n 's/^before //p' out.json.log)
		[ "$(totals 'map(.count) | max')" -le $((made + 500000)) ]
	done
	expect_error 2 "between 0 and 100" --max-overhead 0 -f tiny -- "$HOT"
}

@test "a run all of whose spans are taken out has no other gap" {
	attach out.json --engine "$ENGINE" --max-overhead 2% -b quick -- "$HOT" "$SCRATCH/gate"
	eventually grep -q '"gap"' out.json
	touch gate
	wait "$TRACER"
	expect_gaps "- hot:quick"
}

# Emulation makes every span too slow to be looked at.
# bats test_tags=tools
@test "the warning of a floor gives the span's own" {
	run -0 --separate-stderr "$RUST_PERF" --engine "$ENGINE" -f fib --where 'arg0 < 2' -- "$TARGETS/calls" numbers 15
	expect_contains "$stderr" "fn:fib is near its floor in the $ENGINE engine"
}

@test "--summary has a row a span, by total time" {
	run -0 --separate-stderr "$RUST_PERF" --engine "$ENGINE" --summary -f to_library -f '*_wrapper' -f descend -- "$TARGETS/flows"
	expect_equal "$(sed -n '/ calls  /,$p' <<<"$output" | awk '{ print $1, $NF }' | xargs)" \
		"calls span 5 fn:outer_wrapper 5 fn:inner_wrapper 2 fn:to_library and calls"
	expect_contains "$output" "and 1 with no calls"
	run -0 --separate-stderr "$RUST_PERF" --engine "$ENGINE" --summary -f is_odd -- "$TARGETS/flows"
	expect_contains "$output" "fn:is_odd  (cut_short 484)"
	trace --summary --top 2 -f to_library -f '*_wrapper' -- "$TARGETS/flows"
	expect_equal "$(totals 'map([.span, (.share - .sum_ns / .seconds / 1e9 | fabs < 1e-6)])')" '[["fn:outer_wrapper",true],["fn:inner_wrapper",true]]'
	run -0 --separate-stderr "$RUST_PERF" --engine "$ENGINE" -b 'many:a0*,many:a10*' -- "$TARGETS/many_spans" many 1 1
	expect_contains "$stderr" "25 spans get a histogram each; --summary"
}
