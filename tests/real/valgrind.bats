#!/usr/bin/env bats
# cargo profiler on real crates, beside valgrind's own annotate tools.
# To try another valgrind, put it first on the PATH.

load ../helpers

export PATH=$BUILD:$PATH CARGO_TARGET_DIR=$BUILD/cargo-profiled

# "count file:function" lines, added up by that name.
summed() {
	awk '{ count = $1; $1 = ""; sum[$0] += count } END { for (name in sum) if (sum[name]) print sum[name] name }' | sort
}

# The counts of each function, whose names the two tools spell in their own ways.
costs_alone() {
	cut -d ' ' -f 1 | sort -n
}

# check_against TOOL EVENT: standard input has the annotate tool's rows.
check_against() {
	tr -d , | sed -E 's/\( *[0-9.% ]+%\)//g; s/ \[[^]]*\]$//; s/'"'"'[0-9]+$//' >annotated
	"$RUST_PERF" "$1" --input "$1.out" --by file --format json >ours.json
	expect_equal "$(jq "select(.type == \"totals\").events.$2" ours.json)" "$(awk '/PROGRAM TOTALS/ { print $1 }' annotated)"
	jq -r "select(.type == \"function\") | \"\(.events.$2) \(.file):\(.name)\"" ours.json | tr -d , | summed >ours
	sed '/Function:file summary/,$d' annotated | awk '$1 == "<" { file = $3 ~ /:$/ ? $3 : ""; $1 = ""; if (file) next }
		$1 ~ /^[0-9]+$/ && !/PROGRAM TOTALS/ { if (file) $2 = file $2; if (/:/) print }' | summed >theirs
	[ "$(grep -c pulldown_cmark:: theirs)" -gt 20 ]
	diff <(costs_alone <theirs) <(costs_alone <ours)
	expect_equal "$(grep -c ':_R\|:_ZN\|::h[0-9a-f]\{16\}' ours)" 0
}

profile_parser() {
	cargo profiler "$1" --release --keep --manifest-path "$ROOT/bench/parser/Cargo.toml" -n 3 -- 3
}

@test "callgrind's costs equal callgrind_annotate's, and a release build has line tables" {
	run -0 profile_parser callgrind
	expect_contains "$output" ".rs:pulldown_cmark::"
	callgrind_annotate --threshold=100 --auto=no callgrind.out | check_against callgrind Ir
}

@test "cachegrind's costs equal cg_annotate's" {
	profile_parser cachegrind
	for event in Ir D1mr Dw; do
		cg_annotate --threshold=0 --auto=no --show=$event --sort=$event cachegrind.out | check_against cachegrind $event
	done
}

@test "heap sites in Rust are the program's, not the allocator's" {
	for tool in massif dhat; do
		run -0 --separate-stderr cargo profiler $tool --manifest-path "$ROOT/bench/parser/Cargo.toml" --format json -n 3
		expect_equal "$(jq -sc 'map(select(.type == "function").file | test("pulldown-cmark|src/main.rs"))' <<<"$output")" "[true,true,true]"
	done
}

@test "Cargo is asked what to run" {
	cp -r "$ROOT/tests/real/traced" .
	cd traced
	mkdir examples tests benches
	for kind in examples tests benches; do cp src/bin/second.rs $kind/my_$kind.rs; done
	cd src
	expect_contains "$(cargo profiler callgrind -n 1 --features loud --profile release -- flags)" "true false"
	expect_contains "$(cargo profiler callgrind -n 1 --package traced --bin second -- "a b" "")" 'second ["a b", ""]'
	expect_contains "$(cargo profiler callgrind -n 1 --example my_examples)" "Profiling my_examples with"
	expect_contains "$(cargo profiler callgrind -n 1 --test my_tests)" "running 0 tests"
	expect_contains "$(cargo profiler callgrind -n 1 --bench my_benches)" "Profiling my_benches-"
	expect_equal "$(cargo profiler callgrind --release -f traced::fib --format json 2>/dev/null | jq -sc '.[1:] | map(.name)')" '["traced::fib"]'
	sed -i /default-run/d ../Cargo.toml
	run -2 cargo profiler callgrind
	[[ $output =~ "several binaries: "(second,\ traced|traced,\ second) ]]
	echo broken >>main.rs
	run -1 cargo profiler callgrind
	expect_contains "$output" "the build failed"
	expect_contains "$output" "broken"
	cd /
	run -1 cargo profiler callgrind
	expect_contains "$output" "no Cargo project"
}

@test "-b counts only inside a Rust scope" {
	"$RUST_PERF" callgrind --bin "$BUILD/cargo/release/examples/interpreter" --format json -o all.json -- 200
	for span in lex '*'; do
		"$RUST_PERF" callgrind --bin "$BUILD/cargo/release/examples/interpreter" -b "$span" --format json -o "$span.json" -- 200
	done
	expect_equal "$(jq -s 'map(select(.type == "totals").events.Ir) | 10000 < .[0] and .[0] < .[1] and .[1] < .[2]' lex.json '*.json' all.json)" true
}
