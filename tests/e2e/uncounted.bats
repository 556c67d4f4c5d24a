#!/usr/bin/env bats
# Inlined functions whose copies cannot be counted get a share of the time from samples.

load ../helpers

UNCOUNTED=$TARGETS/uncounted

setup_file() {
	[ "$(id -u)" = 0 ] || (($(cat /proc/sys/kernel/perf_event_paranoid) <= 2)) || skip "sampling is refused"
}

# `heavy` takes a quarter. With 150 samples or more, these bounds are four deviations away.
expect_a_quarter() {
	expect_equal "$(of share 'map(select(.is_total) | [.span, .all_samples >= 150, .percent > 10 and .percent < 42,
		.lowest_percent < .percent and .percent < .highest_percent, has("count")])')" '[["fn:heavy",true,true,true,false]]'
}

@test "a named function that cannot be counted gets its share, the reason and the way to a count" {
	run -3 --separate-stderr "$RUST_PERF" -f heavy -- "$UNCOUNTED" 50
	[[ $output =~ fn:heavy\ in\ all:\ about\ [0-9.]+%.*\ by\ [0-9]+\ of\ [0-9]+\ samples ]] || fail "$output"
	expect_contains "$output" "not counted, since one of its copies has no call and no loop"
	expect_contains "$output" "For a count, mark it __attribute__((noinline))."
	expect_equal "$(grep -c '^done$' <<<"$output") $(grep -c 'count:' <<<"$output")" "1 0"
}

@test "beside other spans, its intervals add up to its total, and it is a gap" {
	run -3 trace -f heavy,around -i 0.05 -- "$UNCOUNTED" 200
	expect_a_quarter
	expect_equal "$(of share 'group_by(.is_total) | map([(map(.samples) | add), (map(.all_samples) | add)]) | [length, .[0] == .[1]]')" "[2,true]"
	expect_equal "$(of gap 'map(.span)') $(totals 'map([.span, .count > 0])')" '["fn:heavy"] [["fn:around",true]]'
	expect_contains "$("$RUST_PERF" matrix out.json)" around
}

@test "a running process is sampled for it, and not entered" {
	start target.log "$UNCOUNTED" 100000
	target=$PID
	attach out.json -f heavy -i 0.05 -p "$target"
	eventually jq -se 'map(.all_samples) | add >= 150' out.json >/dev/null
	expect_equal "$(grep -c memfd: "/proc/$target/maps")" 0
	interrupt "$TRACER"
	expect_a_quarter
	expect_equal "$(of start 'map([.engine, .spans])')" '[["sampler",[]]]'
}

@test "where it cannot be sampled it is an error, or beside other spans a gap" {
	expect_error 1 "a count of its copies would be doubtful" -f heavy --where 'steps > 0' -- "$UNCOUNTED" 1
	RUN_AS=("$TARGETS/deny" perf_event_open)
	expect_error 1 "for its share of the time, cannot sample" -f heavy -- "$UNCOUNTED" 1
	run -3 trace -f heavy,around -- "$UNCOUNTED" 1
	expect_contains "$(of gap 'map(.reason)')" "nor is it sampled"
	expect_equal "$(of share length) $(totals 'map(.span)')" '0 ["fn:around"]'
}

# The roots of the stacks that have `heavy`, and those of the stacks that have `spin` without it.
roots() {
	"$RUST_PERF" dump --flame-graph | awk -F ';' '/;spin / { print (/;heavy;/ ? "heavy:" : "else:") $1 }' | sort -u | xargs
}

@test "sample -f takes such a function, also by a glob and inside one that is hooked" {
	run -3 "$RUST_PERF" sample --hz 5000 -f 'hea*' "$UNCOUNTED" 40
	expect_equal "$(roots) $(grep -c 'left out, since' <<<"$output")" "heavy:heavy 0"
	run -3 "$RUST_PERF" sample --hz 5000 -f heavy,around "$UNCOUNTED" 40
	expect_equal "$(roots)" "else:around heavy:heavy"
}
