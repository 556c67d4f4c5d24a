#!/usr/bin/env bats
# A program cannot tell that its tracing spans are timed, nor that a function has #[measure].

ENGINE=kernel
load ../helpers

FILTERS=$BUILD/cargo/debug/filters
LIBRARIES=$BUILD/cargo/debug/libraries
DROPS=$BUILD/cargo/debug/drops

LOGS="unfiltered global fmt per-layer off env env-per-layer two dynamic reload"
EVERY_SPAN="tracing:argument=100 tracing:connection=100 tracing:crowd=600 tracing:detail=100 tracing:query=100 tracing:reply=100 tracing:request=100 tracing:step=200"
INFO_SPANS="tracing:reply=100 tracing:request=100 tracing:step=100"

# expect_output FILE SPANS COMMAND...: traced, the command prints what is in the file.
expect_output() {
	trace -b "$2" -- "${@:3}" >traced 2>warnings
	diff "$1" traced || fail "traced: ${*:3}"
}

@test "with layer() a program logs and answers as it does without, under every filter" {
	for subscriber in $LOGS; do
		"$FILTERS" none "$subscriber" >plain
		"$FILTERS" layer "$subscriber" | diff plain -
		for ENGINE in inproc kernel; do
			expect_output plain 'tracing:*' "$FILTERS" layer "$subscriber"
			[ "$subscriber" = off ] ||
				expect_equal "$(totals 'map(select(.span == "tracing:request").count)')" "[100]"
		done
	done
	expect_equal "$(tail -n 1 traced)" "1 thread"
}

@test "layer() is as harmless before other layers, in a list, and in a pair" {
	"$FILTERS" none per-layer >plain
	for subscriber in first listed paired; do
		ENGINE=inproc expect_output plain 'tracing:*' "$FILTERS" layer $subscriber
		expect_counts "$INFO_SPANS"
	done
}

@test "with all_spans() a program logs and answers as it does without, and every span is timed" {
	for subscriber in $LOGS absent; do
		"$FILTERS" none "$subscriber" >plain
		"$FILTERS" all "$subscriber" | diff plain -
		for run in "inproc all" "kernel all" "inproc both"; do
			ENGINE=${run% *} expect_output plain 'tracing:*' "$FILTERS" "${run#* }" "$subscriber"
			expect_counts "$EVERY_SPAN"
			expect_totals count=1400
			expect_gaps ""
		done
	done
	expect_equal "$(tail -n 1 traced)" "1 thread"
}

@test "all_spans() works as a thread's default too" {
	"$FILTERS" none per-layer >plain
	ENGINE=inproc expect_output plain 'tracing:*' "$FILTERS" all scoped
	expect_counts "$EVERY_SPAN"
}

@test "all_spans() changes neither the ids of spans when traced, nor the level of the log crate" {
	IDS=1 expect_unharmed trace -b 'tracing:*' -- "$FILTERS" all per-layer
	expect_equal "$(LEVEL=1 "$FILTERS" all per-layer | grep level:)" "log's level: INFO"
}

@test "as the only layer, layer() times every span, and none is ever current" {
	"$FILTERS" none absent >plain
	for subscriber in alone absent; do
		"$FILTERS" layer $subscriber | diff plain -
		for ENGINE in inproc kernel; do
			expect_output plain 'tracing:*' "$FILTERS" layer $subscriber
			expect_counts "$EVERY_SPAN"
			expect_gaps ""
		done
	done
}

@test "a span that the log leaves out does not keep its parent open" {
	for run in "layer per-layer" "all per-layer" "layer alone"; do
		read -ra arguments <<<"$run"
		LINGER=1 ENGINE=inproc trace -b request -- "$FILTERS" "${arguments[@]}" >log
		expect_equal "$(totals 'map([.count, .max_ns < 5e8])')" "[[100,true]]"
	done
}

@test "what the log leaves out is a gap, with the line that times it" {
	for ENGINE in inproc kernel; do
		trace -b request,detail,step -- "$FILTERS" layer per-layer >log 2>warnings
		expect_counts "tracing:request=100 tracing:step=100"
		expect_gaps "- tracing:detail|- tracing:step"
		expect_contains "$(cat warnings)" "rust_perf_probe::all_spans(subscriber).init()"
		for subscriber in per-layer env two; do
			trace -b request -- "$FILTERS" layer $subscriber >log
			expect_equal "$(totals 'map(.span)')" '["tracing:request"]'
			expect_gaps ""
		done
		for subscriber in dynamic reload; do
			trace -b detail -- "$FILTERS" layer $subscriber >log
			expect_counts "tracing:detail=50"
			expect_gaps "- -"
		done
	done
	"$RUST_PERF" record -b request,detail "$FILTERS" layer per-layer >log
	expect_contains "$("$RUST_PERF" info)" "tracing:detail was never seen"
}

@test "an attach times spans at once, and leaves the log as it was" {
	for run in "inproc all per-layer" "kernel all global" "inproc layer alone" "kernel layer absent"; do
		read -ra arguments <<<"$run"
		rm -f gate
		start log "$FILTERS" "${arguments[@]:1}" gate
		service=$PID
		eventually grep -q ready log
		attach out.json --engine "${arguments[0]}" -p "$service" -b 'tracing:*'
		touch gate
		wait "$TRACER" "$service"
		expect_counts "$EVERY_SPAN"
		expect_gaps ""
		"$FILTERS" "${arguments[@]:1}" gate | diff - log
		rm out.json
	done
}

@test "a service with sqlx, HTTP/2 and OpenTelemetry logs and exports the same when traced" {
	"$LIBRARIES" none >plain
	expect_equal "$(grep -c 'request{id=.*served' plain) $(grep -c ^exported plain)" "20 40"
	for ENGINE in inproc kernel; do
		expect_output plain request,call "$LIBRARIES" layer
		expect_counts "tracing:request=20 tracing:call=20"
		expect_equal "$(totals 'all(.max_ns < 1e9)')" true
		expect_output plain request,call,query,audit,pooled,Connection "$LIBRARIES" all
		expect_counts "tracing:request=20 tracing:call=20 tracing:query=20 tracing:audit=20 tracing:pooled=1 tracing:Connection=2"
		expect_equal "$(totals 'map(.max_ns < 1e9)')" "[true,true,true,true,false,false]"
		expect_gaps ""
	done
}

@test "#[measure] drops every form of argument as the plain function does" {
	"$DROPS" plain >orders
	expect_equal "$(grep -c polls: orders)" 88
	"$DROPS" measured | diff orders -
	ENGINE=inproc expect_output orders 'drops:*' "$DROPS" measured
	expect_totals count=70
}

@test "a label may name a variable of a pattern" {
	for ENGINE in inproc kernel; do
		trace -b with_label --by label -- "$DROPS" measured >log
		expect_equal "$(totals 'map(select(.count > 0) | [.["label"], .count, .polls, .cancelled])')" '[["users",3,5,2]]'
		expect_totals count=3
	done
}
