#!/usr/bin/env bats
# Inputs that hold only a part of their run, or whose windows are out of step.

load ../trace_helpers

# expect_partial WHOLE PART TEXT: on either side, the part fails the strict gate and is warned of.
expect_partial() {
	run -4 "$RUST_PERF" cmp --strict "${GATED[@]}" "$1" "$2"
	expect_contains "$output" "$3"
	run -4 "$RUST_PERF" cmp --strict "${GATED[@]}" "$2" "$1"
	run -0 --separate-stderr "$RUST_PERF" cmp --html page.html "$1" "$2"
	expect_equal "$(grep -cF "$3" <<<"$stderr")" 1
	grep -qF "$3" page.html
}

expect_whole() {
	cp -r "$1" copy
	run -0 "$RUST_PERF" cmp --strict "${GATED[@]}" "$1" copy
	[[ $output != *"cut off"* ]]
	rm -r copy
}

# word_at FILE OFFSET
word_at() {
	od -An -tu4 -j "$2" -N 4 "$1" | tr -d ' '
}

@test "a recording that is cut off, or has a chunk missing or damaged, passes no strict gate" {
	"$RUST_PERF" record -o whole "$CALLS" numbers 24
	expect_whole whole
	# The second chunk of events.
	at=16 seen=0
	until [ "$(word_at whole $at)" = 3 ] && [ $((++seen)) = 2 ]; do at=$((at + 32 + $(word_at whole $((at + 8))))); done
	next=$((at + 32 + $(word_at whole $((at + 8)))))
	head -c $next whole >part
	expect_partial whole part "part is cut off"
	{ head -c $at whole && tail -c +$((next + 1)) whole; } >part
	expect_partial whole part "part is damaged: it has"
	expect_equal "$(info .is_complete part)" false
	cp whole part
	printf 'damage' | dd of=part bs=1 seek=$((at + 50)) conv=notrunc status=none
	expect_partial whole part "part is damaged at byte $at"
}

@test "a uftrace directory that is cut off passes no strict gate" {
	uftrace record -d whole "$CALLS" tree
	expect_whole whole
	cp -r whole part
	truncate -s -20 part/[0-9]*.dat
	expect_partial whole part "is cut off or damaged"
	truncate -s 96 part/[0-9]*.dat
	expect_partial whole part "part may be cut off"
	rm part/[0-9]*.dat
	expect_partial whole part "part may be cut off"
}

@test "saved JSON, CSV and text that lack lines pass no strict gate" {
	GATED=(--stat p50)
	for format in json csv text; do
		"$RUST_PERF" -b order -i 0.02 --format $format -o whole -- "$TARGETS/service" 200 .
		expect_whole whole
		head -c -12 whole >part
		expect_partial whole part "part is cut off"
		head -n -2 whole >part
		expect_partial whole part "part is cut off, or has lost lines"
		# Without the second interval that has calls.
		case $format in
		json) awk '!(/"interval",.*"count":[1-9]/ && ++seen == 2)' whole ;;
		csv) sed 3d whole ;;
		text) awk '/^interval: count [1-9]/ && ++seen == 2 { next } seen != 1 || /^interval: count [1-9]/' whole ;;
		esac >part
		expect_partial whole part "part is cut off, or has lost lines"
	done
}

@test "a run that is cut off is found among others, and whole ones are not taken for it" {
	GATED=(--stat p50)
	trace -b order -- "$TARGETS/service" 20 .
	mkdir whole part
	cp out.json whole/1.json
	{ head -n -1 out.json && cat out.json; } >part/1.json
	cp out.json part/2.json
	expect_partial whole part "part/1.json is cut off, or has lost lines: a run has no totals"
	for format in json csv text; do
		for options in "--top 1" "--top 1 --by label" "--by arg0"; do
			read -ra words <<<"$options"
			"$RUST_PERF" -b 'order,work' "${words[@]}" -i 0.02 --format $format -o saved -- \
				sh -c '"$0" 10 .; "$1" calls 50; sleep 0.03; "$0" 10 .; sleep 0.05' "$TARGETS/service" "$WORKLOAD"
			run -0 "$RUST_PERF" cmp saved saved
			[[ $output == *p50* && $output != *"cut off"* ]]
		done
	done
}

@test "an interval in which rust_perf was held up does not stand for its whole run" {
	for seconds in 1 1 5 1 0.1; do
		echo "{\"type\":\"interval\",\"time\":\"2026-01-01T00:00:0$((++at))Z\",\"seconds\":$seconds,\"span\":\"a:b\",\"count\":1000,\"sum_ns\":5}"
	done >held
	cp held copy
	run -0 --separate-stderr "$RUST_PERF" cmp --format json held copy
	expect_equal "$(jq -r 'select(.metric == "rate").status' <<<"$output")" "within noise"
}

# windows FILE MILLISECONDS: three intervals of a second that end so long after it, and a short one.
windows() {
	for end in "01.$2 1" "02.$2 1" "03.$2 1" "03.990 0.01"; do
		echo "{\"type\":\"interval\",\"time\":\"2026-01-01T00:00:${end% *}Z\",\"seconds\":${end#* },\"span\":\"a:$1\",\"count\":1,\"sum_ns\":5}"
	done >"$1"
}

@test "matrix says when the windows that it joins are out of step" {
	windows first 100
	windows near 180
	windows late 700
	run -0 --separate-stderr "$RUST_PERF" matrix first near
	expect_equal "$stderr" ""
	run -0 --separate-stderr "$RUST_PERF" matrix late near first
	expect_contains "$stderr" "out of step: those of late end 600.0 ms after those of first"
	expect_contains "$output" "Throughput matrix"
}
