#!/usr/bin/env bats
# The HTML page, in Chromium.

load ../trace_helpers

# The figures behind the cells of a table, and the text of those that have none.
CELLS='const cells = (at) => [...document.querySelectorAll("tbody")[at].rows].map((row) =>
	[...row.cells].map((cell) => cell.title ? Number(cell.title) : cell.textContent));'

# in_page FILE EXPRESSION: prints its value. The console must be clean, and nothing requested.
in_page() {
	node "$ROOT/tests/real/browser.js" "$1" "{ $CELLS $2 }" >browser.json
	expect_equal "$(jq -c '[.problems, .requests]' browser.json)" "[[],[]]"
	jq -c .value browser.json
}

@test "a live page and one from the saved JSON show that JSON's figures, and a label stays text" {
	needs_root
	trace -b order --by label --slow 5ms --slow-max 1 -i 0.1 --html live.html -- "$TARGETS/service" 300 .
	"$RUST_PERF" html out.json -o saved.html
	wanted=$(totals 'map(select(.count > 0) | [.count, (.sum_ns / .count | floor), .p50_ns, .p90_ns, .p99_ns, .max_ns]) | sort')
	for page in live.html saved.html; do
		expect_equal "$(in_page $page 'cells(0).filter((row) => row[1]).map((row) => [row[1], ...row.slice(3)])' | jq -c sort)" "$wanted"
		expect_equal "$(in_page $page '[cells(0).some((row) => row[0].includes("</script><img src=x onerror=")), document.images.length,
			document.querySelectorAll("figure").length, document.querySelector("pre").textContent.includes("at main (")]')" "[true,0,4,true]"
	done
	expect_equal "$(in_page live.html 'Math.round(cells(0).find((row) => row[1] === 270)[2])')" "$(totals 'map(select(.count == 270))[0].rate | round')"
}

@test "the table sorts, a click picks a span, charts have tooltips, and losses are shown" {
	trace -b '*' --html page.html -- sh -c '"$0" 3; "$1" stray-ends 5 1' "$BUILD/examples/test1" "$WORKLOAD"
	expect_equal "$(in_page page.html '
		[...document.querySelectorAll("th")].find((head) => head.textContent === "mean").click();
		document.querySelector("tbody").rows[1].click();
		const chart = document.querySelector("figure > svg");
		const box = chart.getBoundingClientRect();
		chart.dispatchEvent(new MouseEvent("mousemove", { clientX: box.left + box.width / 2, clientY: box.top + 50 }));
		[cells(0).slice(0, 3).map((row) => row[0]), document.querySelector("h2").textContent,
			/calls: [0-9.]+\/s/.test(document.getElementById("tip").textContent), cells(1)]')" \
		'[["test1:loop","test1:sub","test1:add"],"test1:sub",true,[["w:work",0,5,0,0,0]]]'
}

@test "a recording and a profile get a flame graph and their table" {
	"$RUST_PERF" record "$CALLS" tree
	"$RUST_PERF" html rust_perf.data -o calls.html
	expect_equal "$(in_page calls.html '[document.querySelectorAll(".frame").length, cells(0).map((row) => row.slice(0, 4))]')" \
		"$("$RUST_PERF" report --format json | jq -sc '[10, map([.name, .calls, .total_ns, .self_ns])]')"
	"$RUST_PERF" callgrind --bin "$TARGETS/costs" --keep --format json -o out.json -- 100000
	"$RUST_PERF" html callgrind.out -o profile.html
	expect_equal "$(in_page profile.html '[document.querySelectorAll(".frame").length > 5, cells(0)[0]]')" \
		"$(jq -sc '[true, (.[1] | [.name, "costs.c", .events.Ir])]' out.json)"
}

@test "two runs are overlaid" {
	trace -b order -i 0.05 -- "$TARGETS/service" 100 .
	mv out.json old.json
	trace -b order -i 0.05 -- "$TARGETS/service" 120 .
	"$RUST_PERF" cmp --html cmp.html --format json old.json out.json >cmp.json
	expect_equal "$(in_page cmp.html '[cells(0).map((row) => row.slice(1, 4)), document.querySelector("figure > svg").querySelectorAll("path").length]')" \
		"$(jq -sc '[map([.metric, .before, .after]), 2]' cmp.json)"
}

@test "the page of a long run stays small, and loses no call" {
	awk 'BEGIN { for (s = 0; s < 7200; s++) for (i = 0; i < 20; i++)
		printf "{\"type\":\"interval\",\"time\":\"2026-01-01T%02d:%02d:%02dZ\",\"seconds\":1,\"span\":\"a:s%d\",\"count\":3,\"buckets\":[[%d,%d,3]]}\n",
			s / 3600, s / 60 % 60, s % 60, i, 1000 * 1.2 ^ (s % 60), 1000 * 1.2 ^ (s % 60) }' >long.json
	"$RUST_PERF" html long.json -o long.html
	[ "$(stat -c %s long.html)" -lt 10000000 ]
	expect_equal "$(in_page long.html 'cells(0).map((row) => row.slice(1, 3))' | jq -c '[length, unique]')" "[20,[[21600,3]]]"
}
