#!/usr/bin/env bats
# cmp as a gate for CI.

load ../helpers

# saved FILE CALLS NANOSECONDS [SPAN]: adds one interval in which all calls took as long.
saved() {
	mkdir -p "$(dirname "$1")"
	jq -nc --argjson n "$2" --argjson ns "$3" --arg span "${4:-a:b}" '{type: "interval", time: "2026-01-01T00:00:10Z", seconds: 1,
		$span, "label": null, count: $n, sum_ns: ($n * $ns), min_ns: $ns, max_ns: $ns, buckets: [[$ns, $ns, $n]]}' >>"$1"
}

# runs DIRECTORY MICROSECONDS...
runs() {
	for ((number = 2; number <= $#; number++)); do saved "$1/$number.json" 200 "${!number}000"; done
}

# program NAME CALLS STEPS
program() {
	cp "$TARGETS/steady" "$1"
	echo "$2 $3" >"$1.plan"
}

status_of() {
	"$RUST_PERF" cmp --format json "${@:2}" | jq -r "select(.metric == \"$1\").status"
}

@test "directories of runs are judged by the spread between the runs" {
	runs old 100 103 98 101 99 102 100 97 101 100
	runs slower 110 112 109 111 108 113 110 111 109 112
	runs wild 90 135 95 140 85 130 100 125 88 120
	runs disturbed 110 112 109 111 40 113 110 111 109 112
	touch old/.hidden
	run -3 "$RUST_PERF" cmp --fail-above 5% old slower/
	[[ $output != *drift* ]]
	run -0 "$RUST_PERF" cmp --fail-above 12% --strict old slower
	run -3 "$RUST_PERF" cmp --fail-above 5% old disturbed
	run -0 "$RUST_PERF" cmp --fail-above 5% old wild
	expect_contains "$output" "too noisy to tell"
	run -4 "$RUST_PERF" cmp --fail-above 5% --strict old wild
	run -3 "$RUST_PERF" cmp --fail-above 5% old slower/2.json
	cp -r old partly
	for file in old/*.json partly/2.json; do saved "$file" 200 1000 a:rare; done
	run -4 "$RUST_PERF" cmp --strict old partly
	expect_contains "$output" "a:rare p50 is gone from half"
	echo notes >partly/notes
	expect_error 1 "each file in partly must be a saved run" cmp old partly
	mkdir empty
	expect_error 1 "has no files" cmp old empty
	expect_error 1 "would destroy an input" cmp old slower -o slower/2.json
}

@test "drift that both runs of a pair share does not hide a change" {
	runs old 100 110 120 130 140 150 160 170 180 190
	runs new 110 121 132 143 154 165 176 187 198 209
	expect_equal "$(status_of p50 old new)" changed
	rm new/11.json
	expect_equal "$(status_of p50 old new)" "within noise"
}

@test "a change beyond doubt fails with one call, and a small one cannot be told" {
	saved old 1 1000
	saved far 1 93000
	saved near 1 1500
	run -3 "$RUST_PERF" cmp --fail-above 5% --strict old far
	expect_contains "$output" "drift cannot be judged"
	run -0 "$RUST_PERF" cmp --fail-above 5% far old
	run -0 "$RUST_PERF" cmp --fail-above 5% old near
	run -4 "$RUST_PERF" cmp --fail-above 5% --strict old near
	run -4 "$RUST_PERF" cmp --fail-above 5% --strict near old
	saved few 3 1000
	saved thrice 3 3000
	run -3 "$RUST_PERF" cmp --fail-above 5% few thrice
}

@test "a change beyond doubt fails in saved text and CSV too" {
	program old 4 10000
	program new 4 30000000
	for form in text csv; do
		for side in old new; do "$RUST_PERF" -b request --format $form -o $side.$form -- ./$side </dev/null; done
		run -3 "$RUST_PERF" cmp --fail-above 5% -b steady:request old.$form new.$form
	done
}

@test "--stat and -b choose what is gated, and --strict minds a span that is gone" {
	for side in old new; do saved $side 950 1000 && saved $side 50 1000 a:rare; done
	saved old 50 1000
	saved new 50 9000
	saved old 500 1000 fn:left
	gate() { run "-$1" "$RUST_PERF" cmp --fail-above 5% "${@:2}" old new; }
	gate 3 --strict
	gate 0 --stat p50,p90
	gate 3 --stat avg
	gate 3 --stat max
	gate 0 -b rare
	gate 4 -b rare --strict
	gate 0 -b 'a:*' --strict --stat p50
	gate 4 -f left --strict --stat p50
	expect_contains "$output" "fn:left p50 is gone"
	expect_error 1 'no span "typo"' cmp --strict -b typo old new
	expect_error 2 'unknown --stat "p42"' cmp --stat p50,p42 old new
	expect_error 2 "--runs is for executables" cmp --runs 2 old new
	expect_error 2 "needs --runs" cmp --by label old new
}

@test "--runs times two programs in turn, each with the same input" {
	program old 20 1000
	program new 20 3000000
	echo hello >input
	run -3 --separate-stderr "$RUST_PERF" cmp --runs 3 -b request --fail-above 5% --format json --html page.html ./old ./new <input
	expect_equal "$(xargs <order)" "./old hello ./new hello ./new hello ./old hello ./old hello ./new hello"
	expect_equal "$(jq -sc 'map([.name, .metric, .is_regression])[:2]' <<<"$output")" \
		'[["steady:request","rate",false],["steady:request","p50",true]]'
	grep -q steady:request page.html
	run -3 "$RUST_PERF" cmp --runs 2 -f work --fail-above 5% old new </dev/null
	expect_contains "$output" "regression: fn:work p50"
	run -4 "$RUST_PERF" cmp --runs 2 --strict old "$(type -P true)" </dev/null
	expect_contains "$output" "steady:request p50 is gone"
	expect_error 1 'no span "typo"' cmp --runs 2 -b typo old new
	rm new.plan
	run -1 "$RUST_PERF" cmp --runs 2 old new </dev/null
	expect_contains "$output" "new ended with status 7"
}

# bats test_tags=tools
@test "--per-call compares programs that make different numbers of calls" {
	program old 20 10000
	program more 50 10000
	program slower 10 12000
	for part in "-b request" "-f work"; do
		# shellcheck disable=SC2086
		percent() { "$RUST_PERF" cmp $part --format json "$@" </dev/null | jq 'select(.is_total).percent | round + 0'; }
		expect_equal "$(percent old more) $(percent --per-call old more) $(percent --per-call old slower)" "150 0 20"
	done
	run -4 "$RUST_PERF" cmp -f work --per-call --strict old "$(type -P true)" </dev/null
	gcc -O2 -I"$ROOT/include" -o fewer -DWITH_NO_CLEANING "$ROOT/tests/targets/steady.c"
	cp old.plan fewer.plan
	for parts in "-b request,cleaning" "-f work -f clean"; do
		# shellcheck disable=SC2086
		run -4 "$RUST_PERF" cmp $parts --strict old fewer </dev/null
		[[ $output =~ clean(ing)?\ calls\ is\ gone ]]
		# shellcheck disable=SC2086
		expect_error 2 "needs one kind of call" cmp $parts --per-call old more </dev/null
	done
	expect_error 2 "--per-call applies" cmp --per-call old more
}

@test "runs that time different things of a future are not compared" {
	program steady 20 1000
	"$RUST_PERF" -b request --format json -o wall.json -- ./steady </dev/null
	sed 's/"timed":"wall"/"timed":"poll"/' wall.json >poll.json
	expect_error 1 "wall.json has --time wall, and poll.json has --time poll" cmp wall.json poll.json
	cp poll.json again.json
	run -0 "$RUST_PERF" cmp poll.json again.json
	grep -v '"start"' wall.json >untold.json
	run -0 "$RUST_PERF" cmp untold.json poll.json
}
