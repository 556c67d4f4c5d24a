#!/usr/bin/env bats
# Recording spans, with either engine.

load ../../trace_helpers

record() {
	"$RUST_PERF" record --engine "${ENGINE:-auto}" --no-calls "$@"
}

@test "scopes are recorded with their labels, and instant events too" {
	record -b step,mark -- "$CALLS" spans
	expect_equal "$(replayed)" "demo:step[first]{/* demo:mark */}demo:step[second]{/* demo:mark */}"
	expect_equal "$(figure demo:mark '[.calls, .max_ns] | @json')" "[2,null]"
}

@test "spans that overlap are each counted once" {
	record -b left,right -- "$CALLS" spans
	expect_equal "$(calls) $(info .detached)" "demo:left=1 demo:right=1 1"
	expect_equal "$("$RUST_PERF" dump --chrome | jq -c '[.traceEvents[] | select(.ph != "M") | .ph]')" '["X","b","e"]'
}

@test "spans that end on other threads are each counted once" {
	record -b work --key arg0 -- "$WORKLOAD" keyed 10000
	expect_equal "$(info '[.calls, .detached, .unfinished, .lost_events]')" "[10000,10000,0,0]"
}

@test "many threads' spans are all there" {
	record -b work -- "$WORKLOAD" threads 8 20000
	expect_equal "$(calls) $(info '[.threads, .lost_events]')" "w:work=160000 [8,0]"
}

@test "a span that never ends is shown or lost, and not both" {
	run -0 record -b work -- "$WORKLOAD" leak 2000 1
	expect_equal "$(info '[.calls, .unfinished, .dropped_spans]')" "[1025,1024,976]"
	expect_contains "$output" "976 spans were lost to a limit"
	expect_contains "$output" "1024 open spans"
	run -0 record -b work -- "$WORKLOAD" leak 300 0
	expect_equal "$(grep -c lost <<<"$output") $(info '[.calls, .dropped_spans]')" "0 [300,0]"
	run -0 record -b work -- "$WORKLOAD" recurse 300
	expect_equal "$(info '[.calls, .dropped_spans]')" "[256,44]"
	expect_contains "$output" "256 deep"
}

@test "spans that a thread leaves open are unfinished" {
	record -b work -- "$WORKLOAD" churn 300
	expect_equal "$(info '[.calls, .unfinished, .dropped_spans]')" "[900,600,0]"
	record -b work -- "$WORKLOAD" churn 1100
	expect_equal "$(info '.calls + .dropped_spans')" 3300
}

@test "a recording that passes the limit on labels says so" {
	mapfile -t labels < <(seq 4100)
	run -0 record -b text --by str:arg0 -- "$WORKLOAD" texts "${labels[@]}"
	expect_contains "$output" "more than 4096 labels"
	expect_equal "$(figure 'w:text[(other)]' .calls)" 4
}
