#!/usr/bin/env bats
# Parameters, fields and results by their names. real/values.bats has C++, Rust and other compilers.

load ../../value_helpers

VALUES=$TARGETS/values

# bats test_tags=launched
@test "each kind of C's values is a label as the source would write it" {
	expect_table_of_values c "$VALUES"
}

@test "a pointer that leads nowhere, or no longer does, harms nothing" {
	expect_unharmed trace -f look --by 'link->next->text' -- "$TARGETS/vanishing" in_turn
	# An attach leaves the one call of a child out.
	[[ $(labels) == "(unreadable)=1"[67]" edge=2 here=23" ]] || fail "$(labels)"
}

@test "nor does one whose page comes and goes in another thread" {
	expect_unharmed trace -f look --by 'link->next->text' -- "$TARGETS/vanishing" racing
	expect_equal "$(totals 'map(.["label"]) | contains(["here", "(unreadable)"])')" true
}

@test "--where tests fields and the result" {
	trace -f serve --where 'request->method != GET && request->route->path == "/cart"' -- "$VALUES"
	expect_totals "count=1 filtered=2"
	trace -f serve --where 'result < 0' --by request.route.name -- "$VALUES"
	expect_equal "$(labels)" home=1
	trace -f by_tail_call --where 'result == NULL' -- "$VALUES"
	expect_totals "count=2 filtered=1"
}

@test "a value that only some spans have splits those, and a probe has its function's variables" {
	trace -f serve,in_memory -b values:serve --by 'request->method' -- "$VALUES"
	expect_equal "$(totals 'map(select(.count > 0) | "\(.span)[\(.["label"] // "")]") | sort | join(" ")')" \
		"fn:in_memory[] fn:serve[GET] fn:serve[GONE] fn:serve[POST] values:serve[GET] values:serve[GONE] values:serve[POST]"
}

@test "a span runs from one function to another, keyed by a pointer" {
	trace --start fn:serve --end fn:careless --key request.route,arg0 --by request.route.name -- "$VALUES"
	expect_equal "$(labels)" "home=1 shopping=2"
	expect_totals count=3
	trace --start fn:in_memory:return --end fn:by_value -- "$VALUES"
	expect_totals count=3
}

@test "a slow call shows its arguments by name" {
	trace -f serve --slow 1ns --where is_retry==true -- "$VALUES"
	expect_equal "$(of slow 'map(.values | del(.request))')" '[{"small":"0","is_retry":"true"}]'
}

# bats test_tags=launched,tools
@test "a wrong name lists the right ones, and a dropped value is refused before the run" {
	expect_error 1 'it has request, small, is_retry' --engine "$ENGINE" -f serve --by reqest -- "$VALUES"
	expect_error 1 'it has path, name, is_open, level, grid, verbs' -f serve --by 'request->route->pth' -- "$VALUES"
	expect_error 1 'optimised it away' -f ignores --by unused -- "$VALUES"
	expect_error 1 'returns nothing' -f careless --by result -- "$VALUES"
	objcopy --strip-debug "$VALUES" bare
	expect_error 1 'names need full debug information' -f serve --by request -- ./bare
}
