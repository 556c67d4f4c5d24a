#!/usr/bin/env bats
# Comparing two runs.

load ../trace_helpers

# counts FILE NAME=COST...
counts() {
	local row
	{
		printf 'events: Ir\nfl=a.rs\n'
		for row in "${@:2}"; do printf 'fn=%s\n1 %s\n' "${row%=*}" "${row#*=}"; done
	} >"$1"
}

# latency FILE INTERVALS CALLS NANOSECONDS
latency() {
	for ((second = 10; second < 10 + $2; second++)); do
		jq -nc --arg time "2026-01-01T00:00:${second}Z" --argjson n "$3" --argjson ns "$4" '{type: "interval", $time, seconds: 1,
			span: "a:b", "label": null, count: $n, sum_ns: ($n * $ns), min_ns: $ns, max_ns: $ns, buckets: [[$ns, $ns, $n]]}'
	done >"$1"
}

rows() {
	"$RUST_PERF" cmp --format json "${@:2}" | jq -sc "map($1)"
}

@test "rows are matched without hashes, sorted by change, and marked new or gone" {
	counts old 'a::same=500' '_ZN1a4grew17h0000111122223333E=100' 'a::left=50'
	counts new 'a::same=500' '_ZN1a4grew17h4444555566667777E=300' 'a|came=10'
	expect_equal "$(rows '[.name, .difference, .status]' old new)" \
		'[["Total",160,"changed"],["a::grew",200,"changed"],["a::left",-50,"gone"],["a|came",10,"new"],["a::same",0,"same"]]'
	expect_contains "$("$RUST_PERF" cmp old new | xargs)" "100 300 +200 +200.0% a::grew 50 - -50 gone a::left"
	expect_contains "$("$RUST_PERF" cmp --format markdown old new)" '| - | 10 | +10 | new | `a\|came` |'
	run -3 "$RUST_PERF" cmp --fail-above 24% old new
	run -0 "$RUST_PERF" cmp --fail-above 25 old new
	run -0 "$RUST_PERF" cmp --fail-above 0% new old
}

# bats test_tags=tools
@test "two executables are profiled first" {
	gcc -O0 -I"$ROOT/include" -o slow "$ROOT/tests/targets/costs.c"
	run -3 --separate-stderr "$RUST_PERF" cmp --fail-above 5% --format json "$TARGETS/costs" slow -- 100000
	expect_equal "$(jq -sc '.[:2] | map(.name)' <<<"$output")" '["Total","spin"]'
	run -1 "$RUST_PERF" cmp slow slow -- 1 fail
	expect_contains "$output" "ended with status 7"
}

@test "recordings are compared by self time" {
	"$RUST_PERF" record -o old "$CALLS" tree
	"$RUST_PERF" record -o new "$CALLS" slow 1
	expect_equal "$(rows 'select(.name == "nap" or .name == "outer") | [.name, .status, .after]' old new)" \
		"[[\"nap\",\"new\",$(figure nap .self_ns new)],[\"outer\",\"gone\",null]]"
}

@test "latency is compared by rate, p50 and p99, unless there is too little to tell" {
	latency old 5 200 40
	latency new 5 100 50
	expect_equal "$(rows '[.metric, .percent, .status]' old new)" '[["rate",-50,"changed"],["p50",25,"changed"],["p99",25,"changed"]]'
	run -3 "$RUST_PERF" cmp --fail-above 20% old new
	latency few 2 4 50
	latency some 2 20 40
	expect_equal "$(rows .status old few | jq -c unique)" '["too few calls to tell"]'
	expect_equal "$(rows .status old some)" '["too few intervals to tell","within noise","too few calls to tell"]'
	run -0 "$RUST_PERF" cmp --fail-above 20% old few
	expect_contains "$output" "too short or too noisy"
	expect_equal "$(rows .difference "$ROOT"/tests/samples/latency-1.{csv,csv} | jq -c unique)" "[0]"
}

@test "files of different kinds are refused" {
	counts counted a=1
	latency timed 1 1 1
	expect_error 1 "different kinds" cmp counted timed
	expect_error 1 "different kinds" cmp "$ROOT/tests/samples/recording-1.data" "$CALLS"
	expect_error 1 "cannot open missing" cmp counted missing
	expect_error 2 "not a percentage" cmp --fail-above much counted counted
	expect_error 2 "two files" cmp counted
}
