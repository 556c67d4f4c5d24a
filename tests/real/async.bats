#!/usr/bin/env bats
# Futures, the tracing layer and unmodified tokio programs, with both engines.

ENGINE=kernel
load ../daemon_helpers

FUTURES=$BUILD/cargo/release/futures
SERVICE=$BUILD/cargo/release/shop_service
UNMARKED=$BUILD/cargo/release/unmarked

# figures FIELD: "span=value ..." for the spans that have calls.
figures() {
	totals "map(select(.count > 0) | \"\(.span)=\(.$1)\") | join(\" \")"
}

has_polls() {
	curl -s "$URL" | grep -c -E '^rust_perf_span_(polls_total|busy_seconds_total|max_poll_seconds).* [0.]*[1-9]' | grep -qx 3
}

paths() {
	"$RUST_PERF" dump --flame-graph | sed -E 's/ [0-9]+$//; s/(futures|tracing)://g' | sort | paste -sd ' '
}

@test "a future has exact polls, its busy time and its longest poll, and one that is dropped is cancelled" {
	for ENGINE in inproc kernel; do
		expect_unharmed trace -b request,query,waiter,never,held -- "$FUTURES"
		expect_totals count=602
		expect_equal "$(figures polls | sed 's/ futures:never=[0-9]*//')" \
			"futures:request=600 futures:query=400 futures:waiter=3 futures:held=null"
		expect_equal "$(totals 'map(.cancelled)')" "[0,0,0,1,null]"
		expect_equal "$(totals '.[2] | [.max_poll_ns >= 5.9e7, .busy_ns >= .max_poll_ns,
			.sum_ns - .busy_ns >= 1.4e8]')" "[true,true,true]"
	done
}

@test "#[measure] keeps the meaning of an awkward async fn, and times a block that is returned" {
	run -0 --separate-stderr trace -b pinned,opaque,unpolled -- "$BUILD/cargo/release/signatures"
	expect_equal "${lines[1]}" "${lines[0]}"
	expect_equal "$(totals 'map([.count, .polls, .cancelled, .cut_short])')" "[[1,2,0,0],[1,2,0,0],[1,0,1,0]]"
}

@test "--time puts busy time or each poll in the histogram" {
	for ENGINE in inproc kernel; do
		trace -b request,waiter --time busy -- "$FUTURES"
		expect_counts "futures:request=200 futures:waiter=1"
		expect_equal "$(totals 'all((.sum_ns - .busy_ns | fabs) <= .polls + .busy_ns / 100)')" true
		trace -b query --time poll --by label -- "$FUTURES"
		expect_counts "futures:query[users]=400"
		expect_totals count=400
		expect_equal "$(totals '.[0] | [.sum_ns == .busy_ns, .max_ns == .max_poll_ns]')" "[true,true]"
		trace -b never --where 'arg0 == 8' -- "$FUTURES"
		expect_equal "$(totals '.[0] | [.filtered, .polls, .cancelled]')" "[1,0,0]"
	done
	expect_error 1 "futures:parse is no future's span" -b parse --time poll -- "$FUTURES"
}

@test "the polls of a future are in text, CSV, a summary and a page" {
	"$RUST_PERF" -b request,never -o out.txt --html out.html -- "$FUTURES"
	grep -q '^polls: 600, busy ' out.txt
	grep -q '; 1 cancelled' out.txt
	grep -q '"polls":600' out.html
	expect_contains "$("$RUST_PERF" matrix out.txt)" request
	"$RUST_PERF" -b request --format csv -o out.csv -- "$FUTURES"
	expect_equal "$(tr -d '\r' <out.csv | sed 's/"[^"]*"//g' | awk -F , 'NR == 1 { for (at = 1; at < NF && $at != "polls"; at++); } { print $at }' | xargs)" "polls 600"
	"$RUST_PERF" html out.csv | grep -q '"polls":600'
	"$RUST_PERF" -b request --summary -- "$FUTURES" | grep -qE ' 600 .* futures:request$'
}

@test "a future that began before the attach has its later polls counted" {
	for ENGINE in inproc kernel; do
		rm -f gate
		start_gated "$FUTURES"
		attach $ENGINE.json --engine $ENGINE -p "$PID" -b early,request -i 0.1
		eventually grep -qE '"futures:early".*"polls":[1-9]' $ENGINE.json
		touch gate
		wait "$TRACER"
		expect_totals "count=200 unmatched=1" $ENGINE.json
		expect_equal "$(totals '.[1].polls' $ENGINE.json)" 600
	done
}

@test "polls are in the metrics" {
	start_gated "$FUTURES"
	serve daemon.log -p "$PID" -b early
	eventually has_polls
	curl -s "$URL" | promtool check metrics
	interrupt "$DAEMON"
}

@test "a long poll is listed with its task and the call that blocked it, and a slow future with its own spans" {
	for ENGINE in inproc kernel; do
		trace -b waiter,blocker --time poll --slow 55ms -- "$FUTURES"
		expect_equal "$(of slow 'map(select(.span == "futures:blocker") | [.task, .where[0].state,
			any(.where[0].stack[]; test("block_the_worker"))])')" '[[["futures:waiter"],"blocked",true]]'
		trace -b render --time poll --stuck 20ms -- "$SERVICE" per-layer 10
		expect_equal "$(of stuck 'any(.span == "tracing:render")')" true
		trace -b request,query,parse,held --slow 1ns --slow-max 1000 -- "$FUTURES"
		expect_equal "$(of slow 'map(select(.span == "futures:request") |
			[.polls, .on_cpu_ns, (.inner | map("\(.span)=\(.count)") | sort)]) | unique')" \
			'[[3,null,["futures:held=1","futures:parse=1","futures:query=1"]]]'
		expect_equal "$(of slow 'map(select(.span == "futures:held") | [.on_cpu_ns, .inner, .where]) | unique')" \
			'[[null,[],[]]]'
	done
}

@test "a recording nests spans by task" {
	for ENGINE in inproc kernel; do
		"$RUST_PERF" record --engine $ENGINE -b '*' -b resumed "$FUTURES"
		expect_equal "$(paths)" \
			"never request request;held request;query[users] request;query[users];parse setup setup;new spinner waiter waiter;blocker"
		expect_equal "$("$RUST_PERF" report --format json | jq -s 'map(select(.calls == 200)) | length')" 5
		expect_equal "$("$RUST_PERF" dump --chrome | jq '[.traceEvents[] | select(.ph == "X")] as $all |
			[$all[] | select(.name == "futures:blocker" or .name == "futures:waiter").tid] | unique | length')" 1
	done
}

@test "a guard across .await is no parent of other tasks, even with no measured future" {
	strip -o stripped "$FUTURES"
	for program in "$FUTURES" ./stripped; do
		"$RUST_PERF" record -b held,parse,setup,new "$program"
		expect_equal "$(paths)" "held parse setup setup;new"
		expect_equal "$("$RUST_PERF" report --format json | jq -sc 'map(.calls) | sort')" "[1,3,200,200]"
	done
}

@test "samples and allocations belong to the future that is polled" {
	"$RUST_PERF" sample -b spinner,waiter "$FUTURES"
	"$RUST_PERF" dump --flame-graph | grep 'futures::spin' | cut -d ';' -f 1 | sort -u >roots
	expect_equal "$(cat roots)" futures:spinner
	ENGINE=inproc trace -b query,parse,spinner --allocations -- "$FUTURES"
	expect_equal "$(figures allocated_bytes)" "futures:query=20000 futures:parse=20000 futures:spinner=0"
	expect_equal "$(of gap length)" 0
}

@test "one name in two places gets a warning, and --by site splits it" {
	for ENGINE in inproc kernel; do
		run -0 trace -b new -- "$FUTURES"
		expect_contains "$output" "futures:new starts in 2 places"
		run -0 trace -b new --by site -- "$FUTURES"
		[[ $output != *places* ]]
		mapfile -t lines < <(grep -n -B 1 'fn new' "$ROOT/tests/real/async/src/bin/futures.rs" | grep measure | cut -d - -f 1)
		expect_counts "futures:new[futures:${lines[0]}]=1 futures:new[futures:${lines[1]}]=2"
	done
}

@test "an axum service with 1,000 requests in flight has exact spans and polls, and true paths" {
	ulimit -n 4096
	for ENGINE in inproc kernel; do
		COUNT=1 trace -b 'tracing:*' -- "$SERVICE" per-layer 1000 >answers 2>log
		expect_equal "$(cat answers)" "1000 right answers"
		expect_counts "tracing:get_item=1000 tracing:load=2000 tracing:render=1000"
		expect_totals count=4000
		expect_equal "$(figures polls)" "$(grep ^tracing: log | xargs)"
		"$RUST_PERF" record --engine $ENGINE -b '*' "$SERVICE" per-layer 1000
		expect_equal "$(paths | sed 's/^get_item //')" "get_item;load[orders] get_item;load[users] get_item;render"
		expect_equal "$("$RUST_PERF" report --format json | jq -sc 'map(.calls)')" "[1000,1000,1000,1000]"
		trace -b '*' --time poll --slow 290ms -- "$SERVICE" per-layer 1000
		expect_equal "$(of slow 'map(select(any(.where[0].stack[]?; test("write_audit_log")) and
			.span == "tracing:render").task)')" '[["tracing:get_item"]]'
	done
}

@test "all_spans() enables nothing until a tracer comes, then every level, and the log stays the same" {
	for ENGINE in inproc kernel; do
		rm -f gate
		start $ENGINE.log "$SERVICE" per-layer 20 gate
		service=$PID
		eventually grep -q ready $ENGINE.log
		expect_equal "$("$RUST_PERF" list -p "$service" 'tracing:*' | cut -d ' ' -f 2 | xargs)" \
			"tracing:get_item tracing:get_nothing tracing:load tracing:render tracing:trial"
		attach $ENGINE.json --engine $ENGINE -p "$service" -b 'tracing:get_*,load' --by site
		touch gate
		wait "$TRACER" "$service"
		expect_counts "tracing:get_item[shop_service]=20 tracing:load[shop_service::orders]=20 tracing:load[shop_service::users]=20" $ENGINE.json
		expect_equal "$(cat $ENGINE.log)" "ready, true
$("$SERVICE" per-layer 20)"
	done
}

@test "a global filter hides spans from the layer, and nothing else changes" {
	for subscriber in global fmt; do
		expect_unharmed trace -b '*' -- "$SERVICE" $subscriber 10
		expect_counts "tracing:get_item=10"
	done
	run -0 trace -b render -- "$SERVICE" global 1
	expect_contains "$output" "a global filter"
}

@test "a tracing span is chosen by name, labelled by a field, and found in a stripped file" {
	strip -o stripped "$SERVICE"
	ENGINE=inproc trace -b load --where 'label == users' --by label -- ./stripped per-layer 5
	expect_counts "tracing:load[users]=5"
	expect_totals "count=5 filtered=5"
	expect_error 1 'did you mean "tracing:render"?' -b tracing:rendr -- "$SERVICE"
	expect_error 1 '.with(rust_perf_probe::layer())' -b tracing:render -- "$FUTURES"
}

@test "-f on an async fn times its polls, and says so" {
	objcopy --strip-debug "$UNMARKED" plain
	for ENGINE in inproc kernel; do
		run -0 trace -f unmarked::handler -f unmarked::serve -- ./plain
		expect_contains "$output" "unmarked::handler is an async fn, so its polls are timed"
		expect_equal "$(totals 'map([.count, .polls, .max_ns >= 5.9e7])')" "[[20,20,true],[10,null,true]]"
	done
	trace -f unmarked::helper -- "$UNMARKED"
	expect_equal "$(totals 'map([.count, .polls, .inlined_calls])')" "[[10,10,10]]"
}

@test "the task that blocks an unmodified tokio program is named, also with no debug information" {
	objcopy --strip-debug "$UNMARKED" plain
	line=$(grep -n 'async fn rotate_logs' "$ROOT/tests/real/async/src/bin/unmarked.rs" | cut -d : -f 1)
	for program in "$UNMARKED" ./plain; do
		"$RUST_PERF" -f tokio::runtime::task::raw::poll --slow 5ms -o out.txt -- "$program"
		grep -q 'at unmarked::handler::{{closure}}' out.txt
		grep -qE "at (unmarked::rotate_logs|async fn or block \(src/bin/unmarked.rs:$line\))" out.txt
	done
}

@test "a Rust program with no probes is told of the crate, and a C program of the header" {
	expect_error 1 "of the crate rust-perf-probe" -b '*' -- "$UNMARKED"
	expect_error 1 "from probe.h" list /bin/true
}
