#!/usr/bin/env bats
# tracing spans whose label comes late, that are left out of order, or that a filter or the build hides.

load ../trace_helpers

FORMS=$BUILD/cargo/debug/forms

# Prints LABEL=FIGURES for each row that has any.
by_label() {
	totals "map(select(.count + .polls > 0) | \"\(.[\"label\"])=$1\") | sort | join(\" \")"
}

# Prints the stacks of the recording that match, cut after that many frames.
stacks() {
	"$RUST_PERF" dump --flame-graph | sed 's/ [0-9]*$//' | grep "$1" | cut -d ';' -f "1-$2" | sort -u | paste -sd '|'
}

@test "a label that is recorded later counts, with the polls from then on" {
	for run in "inproc alone" "kernel all" "inproc beside" "kernel beside"; do
		ENGINE=${run% *} expect_unharmed trace -b request --by label -- "$FORMS" "${run#* }" labels
		expect_equal "$(by_label '\(.count)/\(.polls)')" "/cart=10/10 /unknown=0/5 404=5/5 null=1/1"
		expect_totals count=16
		expect_gaps ""
	done
}

@test "as the only layer, a label is also recorded through Span::current(), which is the same untraced" {
	for ENGINE in inproc kernel; do
		expect_unharmed trace -b 'tracing:known,tracing:request' --by label -- "$FORMS" alone current
		expect_equal "$(by_label '\(.count)')" "/cart=10 /known=10"
	done
	expect_equal "$("$FORMS" alone current | sort -u | paste -sd ' ')" 'None Some("request")'
}

@test "the placeholder of the crate tracing is no span" {
	grep -q __fake_tracing_callsite "$FORMS"
	expect_equal "$("$RUST_PERF" list --spans "$FORMS" | grep -o 'tracing:\(_.*\|request\)')" tracing:request
}

@test "--where, --time and --slow go by a late label too" {
	for ENGINE in inproc kernel; do
		trace -b request --where label=/cart --time busy -- "$FORMS" alone labels
		expect_equal "$(totals 'map([.count, .filtered, .polls, .min_ns >= 4.9e6])')" "[[10,6,10,true]]"
		for time in wall poll; do
			trace -b request --by label --where label=/cart --time $time --slow 4ms -- "$FORMS" all labels
			expect_equal "$(by_label '\(.count)')" /cart=10
			expect_equal "$(of slow 'map(.["label"]) | [length, unique]')" '[10,["/cart"]]'
		done
	done
}

@test "recordings and samples have the late label" {
	for engine in inproc kernel; do
		"$RUST_PERF" record --engine $engine -b 'tracing:*' "$FORMS" all labels
		expect_equal "$(figure 'tracing:request[/cart]' .calls) $(figure 'tracing:request[404]' .calls) $(figure tracing:request .calls)" "10 5 1"
		expect_equal "$(stacks inner 2)" "tracing:request[/cart];tracing:inner"
		"$RUST_PERF" sample --engine $engine -b request -- "$FORMS" all labels
		expect_equal "$(stacks forms::spin 1)" "tracing:request[/cart]"
	done
}

@test "a span stays entered when one around it is left first" {
	for ENGINE in inproc kernel; do
		expect_unharmed trace -b first,second,third --slow 40ms -- "$FORMS" all order
		expect_equal "$(totals 'INDEX(.span[8:]) | [(.[] | .polls), .first.busy_ns < .third.busy_ns, .third.busy_ns >= 49e6, .second.busy_ns >= .third.busy_ns + 49e6] | unique')" "[true,1]"
		"$RUST_PERF" record --engine $ENGINE -b 'tracing:*' "$FORMS" all order
		expect_contains "$(stacks child 9)" "tracing:third;tracing:child"
		"$RUST_PERF" sample --engine $ENGINE -b 'tracing:*' -- "$FORMS" all order
		expect_equal "$(stacks forms::spin 1)" "tracing:second|tracing:third"
	done
}

@test "a span that outlives a parent of its own name adds to their total" {
	"$RUST_PERF" record -b request "$FORMS" all outliving
	expect_equal "$(figure tracing:request '"\(.calls) \(.total_ns >= 19e6) \(.total_ns == .self_ns)"')" "2 true true"
}

@test "a span that a global filter hides is a gap, also where the filter comes after the layer" {
	for way in targets env; do
		trace -b 'tracing:[dr]e*' -- "$FORMS" $way levels
		expect_counts tracing:request=4
		expect_contains "$(of gap 'map(.span)')" tracing:detail
	done
	trace -b detail -- "$FORMS" at-times levels
	expect_counts tracing:detail=2
	expect_contains "$(of gap '.[0].reason')" "only at times"
}

@test "a span whose level may be compiled out is a gap, and one that merely did not run is none" {
	for run in "inproc alone" "kernel all"; do
		ENGINE=${run% *} trace -b request,detail,idle,compiled_out -- "$FORMS" "${run#* }" levels
		expect_counts "tracing:request=4 tracing:detail=4"
		expect_gaps "- tracing:compiled_out"
	done
}
