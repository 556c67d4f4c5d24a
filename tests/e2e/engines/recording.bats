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
