#!/usr/bin/env bats
# The HTML page, in Chromium and Firefox.

load ../trace_helpers

# The figures behind the cells of a table, and the text of those that have none.
CELLS='const cells = (at) => [...document.querySelectorAll("tbody")[at].rows].map((row) =>
	[...row.cells].map((cell) => cell.title ? Number(cell.title) : cell.textContent));'

BROWSERS=$BATS_FILE_TMPDIR/browsers

setup_file() {
	node "$ROOT/tests/real/browser.js" --serve "$BROWSERS" 3>&- &
	echo $! >"$BROWSERS.pid"
	PATIENCE_SECONDS=120 eventually test -S "$BROWSERS"
}

teardown_file() {
	kill "$(cat "$BROWSERS.pid")"
	PATIENCE_SECONDS=120 eventually test ! -S "$BROWSERS"
}

# in_page FILE EXPRESSION: prints its value, which must be the same in both browsers. Their consoles
# must be clean, and nothing requested.
in_page() {
	curl -sS --noproxy '*' --unix-socket "$BROWSERS" --data-binary "{ $CELLS $2 }" -o browser.json "http://localhost/?file=$PWD/$1&width=${WIDTH:-}" &&
		expect_equal "$(jq -c 'map(.problems + .requests)' browser.json)" "[[],[]]" &&
		expect_equal "$(jq -c '.[1].value' browser.json)" "$(jq -c '.[0].value' browser.json)" &&
		jq -c '.[0].value' browser.json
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
		'[["test1:loop","test1:sub","test1:add"],"test1:sub",true,[["w:work",5]]]'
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

# host FIRST_END_MS INTERVAL_MS COUNT [NS]: JSON of COUNT intervals, at 100 calls a second.
host() {
	jq -cn --argjson first "$1" --argjson step "$2" --argjson count "$3" --argjson ns "${4:-1000}" '
		range($count) | ($first + . * $step) as $ms | ($step / 10) as $n |
		{type: "interval", time: ((1767225600 + ($ms / 1000 | floor) | todate)[:-1] + "." + (1000 + $ms % 1000 | tostring)[1:] + "Z"),
		seconds: ($step / 1000), span: "a:x", count: $n, sum_ns: ($n * $ns), buckets: [[$ns, $ns, $n]]}'
}

# Whether each step of the throughput curve starts where the one before it ended, and the rates.
COURSE='const { bins } = data.runs[0].series[0];
	[bins.every((bin, at) => at === 0 || bin[0] === bins[at - 1][1]), [...new Set(bins.map((bin) => bin[2]))], Math.round(cells(0)[0][2])]'
CAUTIONS='[...document.querySelectorAll("#cautions p")].map((line) => line.textContent).join("|")'

@test "hosts that are out of step add up, and their curves run forwards" {
	host 1000 1000 10 >a.json
	for first in 1500 1300 500; do
		host $first 1000 10 >b.json
		"$RUST_PERF" html a.json b.json -o page.html
		expect_equal "$(in_page page.html "$COURSE")" "[true,[200],200]"
	done
	host 5000 5000 2 >b.json
	"$RUST_PERF" html a.json b.json -o page.html
	expect_equal "$(in_page page.html "$COURSE")" "[true,[200],200]"
	{ cat a.json && host 1500 1000 10; } | sort | "$RUST_PERF" html - -o page.html
	expect_equal "$(in_page page.html "$COURSE")" "[true,[150,200,100],190]"
}

@test "an interval that was read late changes no rate" {
	host 1000 1000 5 | jq -c --slurp '(.[2] | .seconds, .count, .buckets[][2], .sum_ns) |= . * 1.8 |
		(.[3] | .seconds, .count, .buckets[][2], .sum_ns) |= . / 5 | .[]' >late.json
	"$RUST_PERF" html late.json -o page.html
	expect_equal "$(in_page page.html "$COURSE")" "[true,[100],100]"
}

@test "stuck calls are listed apart from slow ones, and arguments keep every digit" {
	{
		host 1000 1000 1
		for ((i = 0; i < 205; i++)); do
			echo '{"type":"stuck","time":"2026-01-01T00:00:01Z","span":"a:x","age_ns":5000000000,"args":[]}'
		done
		echo '{"type":"slow","time":"2026-01-01T00:00:01Z","span":"a:x","label":"","duration_ns":9000,"args":[9007199254740993,-9007199254740995,"18446744073709551615",0.5,null]}'
	} >calls.json
	"$RUST_PERF" html calls.json -o page.html
	in_page page.html '[".slow", ".stuck"].map((kind) => document.querySelector(kind)).map((list) =>
		[list.children.length, list.nextSibling.textContent, list.querySelector("summary").textContent.split(",")[0], list.querySelector("pre").textContent.split("\n")[1]])' >shown
	expect_equal "$(cat shown)" '[[1,"","9 µs: a:x[]","arguments: 9007199254740993, -9007199254740995, 18446744073709551615, 0.5, ?"],[200,"5 more were stuck.","stuck for 5 s: a:x","arguments: none"]]'
}

@test "labels that differ in what does not show are told apart" {
	host 1000 1000 1 | jq -c '.label = ("a b", "a  b", "a\tb", "a\u0001b", "")' >labels.json
	"$RUST_PERF" html labels.json -o page.html
	expect_equal "$(in_page page.html '[...document.querySelectorAll("td.name")].map((cell) => cell.innerText)')" \
		'["a:x[a b]","a:x[a  b]","a:x[a\\x09b]","a:x[a\\x01b]","a:x[]"]'
}

@test "a page says when its data is filtered, cut off, rough or has gaps" {
	needs_root
	trace -b work --where 'arg0 > 2' --top 1 --html live.html -- "$WORKLOAD" calls 5
	"$RUST_PERF" html out.json -o saved.html
	expect_contains "$(in_page live.html "$CAUTIONS")" "The calls are filtered by --where 'arg0 > 2'.|Calls that --where filtered out: 3."
	expect_contains "$(in_page saved.html "$CAUTIONS")" "'arg0 > 2'.|The calls are filtered by --top 1.|"
	head -c -20 out.json | "$RUST_PERF" html - -o page.html
	expect_contains "$(in_page page.html "$CAUTIONS")" "is cut off in line"
	"$RUST_PERF" html "$ROOT/tests/samples/latency-1.txt" -o page.html
	expect_contains "$(in_page page.html "$CAUTIONS")" "a factor of two wide"
	"$RUST_PERF" html "$ROOT/tests/samples/latency-1.json" -o page.html
	expect_equal "$(in_page page.html "$CAUTIONS")" '""'

	"$RUST_PERF" record -N leaf "$CALLS" tree
	"$RUST_PERF" html -D 3 rust_perf.data -o page.html
	expect_equal "$(in_page page.html "$CAUTIONS")" '"The calls of rust_perf.data are filtered by -N leaf, then -D 3."'
	truncate -s -8 rust_perf.data
	"$RUST_PERF" dump --svg -o flames.svg
	expect_contains "$(in_page flames.svg 'document.querySelector(".heading").textContent')" "tree (filtered by -N leaf) (cut off)"

	start mover.log "$TARGETS/mover" program gate
	eventually grep -q ready mover.log
	trace -p "$PID" -b work,call -d 0.05 --html live.html
	expect_gaps "mover mover:work"
	"$RUST_PERF" html out.json -o saved.html
	for page in live.html saved.html; do
		expect_contains "$(in_page $page "$CAUTIONS")" "$(jq -r 'select(.type == "gap").reason' out.json | head -1)"
	done
}

@test "--top leaves a page the busiest of the whole run, with all their calls" {
	trace -b order --by label --top 1 -i 0.02 --html page.html -- "$TARGETS/service" 100 .
	expect_equal "$(in_page page.html 'cells(0).filter((row) => row[1]).map((row) => [row[1], row[7]])' | jq -c sort)" \
		"$(totals 'map(select(.count > 0) | [.count, .max_ns]) | sort')"
	expect_equal "$(in_page page.html 'cells(0).filter((row) => row[1]).map((row) => row[0].endsWith("[(other)]")).sort()')" "[false,true]"
	trace -b '*' --top 2 --html page.html -- "$BUILD/examples/test1" 3
	expect_equal "$(in_page page.html 'cells(0).map((row) => row[1])')" "[3,3]"
	expect_contains "$(in_page page.html "$CAUTIONS")" "Only the busiest are shown, by --top 2."
}

@test "in a comparison the heat maps share their axes, and the flame graphs are marked" {
	host 1000 1000 10 1000 >old.json
	host 1000 1000 20 90000 >new.json
	"$RUST_PERF" cmp --html page.html old.json new.json
	expect_equal "$(in_page page.html 'const [before, after] = [...document.querySelectorAll("svg[aria-label^=Heat]")].map((map) => map.textContent);
		[before === after, before.includes("1 µs"), before.includes("100 µs")]')" "[true,true,true]"
	"$RUST_PERF" record -o old.data "$CALLS" tree
	"$RUST_PERF" record -o new.data "$CALLS" tree
	"$RUST_PERF" cmp --html page.html old.data new.data
	expect_equal "$(in_page page.html '[...document.querySelectorAll(".heading")].map((text) => text.textContent.split(":")[0])')" '["Before","After"]'
}

@test "a flame graph's search counts frames too narrow to draw, in any letter case" {
	# 2,000 callers spend 10 instructions each in Tiny, which is 2% of all and 0.001% apiece.
	awk 'BEGIN { print "events: Ir\nfn=main\n1 380000"
		for (i = 0; i < 2000; i++) print "cfn=caller" i "\ncalls=1 1\n1 310"
		for (i = 0; i < 2000; i++) print "fn=caller" i "\n1 300\ncfn=Tiny" i "\ncalls=1 1\n1 10\nfn=Tiny" i "\n1 10"
		print "totals: 1000000" }' >callgrind.out
	"$RUST_PERF" dump --svg callgrind.out -o flames.svg
	"$RUST_PERF" html callgrind.out -o page.html
	for file in flames.svg page.html; do
		expect_equal "$(in_page $file 'const search = document.querySelector(".flames input");
			window.dispatchEvent(new KeyboardEvent("keydown", { key: "/" }));
			[document.activeElement === search, ...["tiny", "TINY|caller", "^tiny7$", "("].map((text) => {
				search.value = text;
				search.dispatchEvent(new Event("input"));
				return document.querySelector(".matched").textContent;
			})]')" '[true,"Matched: 2.0%","Matched: 62.0%","Matched: 0.001%","Matched: 0.0%"]'
	done
}

@test "a deep flame graph opens at its root" {
	awk 'BEGIN { print "events: Ir"
		for (i = 0; i < 300; i++) print "fn=level" i "\n1 1\ncfn=level" i + 1 "\ncalls=1 1\n1 " 1299 - i
		print "fn=level300\n1 1000\ntotals: 1300" }' >callgrind.out
	"$RUST_PERF" dump --svg callgrind.out -o flames.svg
	"$RUST_PERF" html callgrind.out -o page.html
	for file in flames.svg page.html; do
		expect_equal "$(in_page $file 'const frames = document.querySelectorAll(".frame");
			const isSeen = (element) => element.getBoundingClientRect().top > 0 && element.getBoundingClientRect().bottom < innerHeight;
			frames[9].dispatchEvent(new MouseEvent("click", { bubbles: true }));
			[frames.length, isSeen(frames[0]), isSeen(document.querySelector(".flames input")), document.querySelectorAll(".outside").length]')" "[302,true,true,9]"
	done
}

@test "axes have ticks enough to read two modes, and a page fits a phone" {
	{ host 1000 1000 10 30000 && host 1000 1000 10 7000000; } >modes.json
	"$RUST_PERF" html modes.json -o latency.html
	expect_equal "$(in_page latency.html '["Heat map", "Histogram"].map((name) => document.querySelector(`svg[aria-label="${name}"]`).textContent)
		.map((ticks) => ["50 µs", "200 µs", "2 ms", "5 ms"].every((tick) => ticks.includes(tick)))')" "[true,true]"
	"$RUST_PERF" record "$CALLS" tree
	"$RUST_PERF" html rust_perf.data -o calls.html
	"$RUST_PERF" cmp --html cmp.html modes.json modes.json
	for page in latency.html calls.html cmp.html; do
		expect_equal "$(WIDTH=375 in_page $page '[document.documentElement.scrollWidth <= 375,
			[...document.querySelectorAll("figure text")].every((text) => text.getScreenCTM().a > 0.95 || text.hasAttribute("transform"))]')" "[true,true]"
	done
}

# contrast SPAN: a quarter of its slow call is blocked, and the rest runs in operator[].
contrast() {
	jq -cn --arg span "$1" '{type: "slow_against_usual", $span, where: [
		{state: "blocked", ns: 1000, usual_ns: 0, stack: ["read", "main"]},
		{state: "running", ns: 3000, usual_ns: 0, stack: ["Table::operator[](int)", "main"]}]}'
}

@test "a search takes a name for itself, whatever it would mean as a regular expression" {
	{ host 1000 1000 1 && contrast a:x; } >slow.json
	"$RUST_PERF" html slow.json -o page.html
	expect_equal "$(in_page page.html 'const search = document.querySelector(".flames input");
		["[blocked]", "[preempted]", "operator[]", "operator||", "read|", "^re[a-z]+$", "read|table", ""].map((text) => {
			search.value = text;
			search.dispatchEvent(new Event("input"));
			return `${document.querySelector(".matched").textContent.slice(9)} ${document.querySelectorAll(".found").length}`;
		})')" '["25.0% 1","0.0% 0","75.0% 1","0.0% 0","0.0% 0","25.0% 1","100.0% 2"," 0"]'
	expect_equal "$(in_page page.html 'const search = document.querySelector(".flames input");
		["[blocked]|[preempted]", "^[blocked]$", "operator[]|[kernel]", "^[rx]ead"].map((text) => {
			search.value = text;
			search.dispatchEvent(new Event("input"));
			return document.querySelector(".matched").textContent.slice(9);
		})')" '["25.0%","25.0%","75.0%","25.0%"]'
}

@test "a future's slow call shows its polls and a folded stack, hides no other, and the page says its --time" {
	futures=$BUILD/cargo/release/futures
	trace -b request --slow 1us --slow-max 50 --html live.html -- "$futures"
	"$RUST_PERF" html out.json -o saved.html
	for page in live.html saved.html; do
		expect_equal "$(in_page $page 'const calls = [...document.querySelectorAll(".slow details")];
			const bottom = document.querySelector(".slow").getBoundingClientRect().bottom;
			const request = calls.find((call) => call.querySelector(".fold"));
			const lineCount = () => request.querySelector("pre").textContent.split("\n").length;
			const [before, folded] = [lineCount(), parseInt(request.querySelector(".fold").textContent.trim().slice(1))];
			request.querySelector(".fold").click();
			[calls[15].getBoundingClientRect().bottom < bottom, /time: \S+ .?s busy in 3 polls, of which the longest took /.test(request.textContent),
				lineCount() - before === folded - 1, document.getElementById("timed")]')" '[true,true,true,null]'
	done
	trace -b held --slow 1us --slow-max 200 --html held.html -- "$futures"
	expect_equal "$(in_page held.html '[...new Set(document.body.textContent.match(/time: unknown, since [a-z .]+/g))].sort()')" \
		"$(of slow 'map(.why_unsplit | values | "time: unknown, since " + .) | unique | select(. != [])')"
	timed='[document.getElementById("timed").textContent.split(":")[0], document.querySelector("svg[aria-label=Histogram]").textContent.match(/[a-z ]+ \(log/)[0].replace(/^s/, "")]'
	trace -b request --time busy --html busy.html -- "$futures"
	expect_equal "$(in_page busy.html "$timed")" '["With --time busy","busy time (log"]'
	"$RUST_PERF" -b request --time poll -o poll.txt -- "$futures"
	"$RUST_PERF" html poll.txt -o poll.html
	expect_equal "$(in_page poll.html "$timed")" '["With --time poll","time of a poll (log"]'
	expect_error 1 "make all runs with one --time" html out.json poll.txt -o both.html
}

@test "a comparison repeats the warnings of cmp, and has one figure for one p99" {
	host 1000 1000 10 1000 >old.json
	host 1000 1000 10 90000 | head -c -30 >new.json
	run -3 --separate-stderr "$RUST_PERF" cmp --fail-above 5% --html page.html old.json new.json
	expect_equal "${#stderr_lines[@]}" 4
	expect_equal "$(in_page page.html "$CAUTIONS" | jq -r 'split("|")[] | "rust_perf: " + .')" "$stderr"

	# Of all calls together, the p99 is that of the slowest run.
	mkdir runs
	for run in 1 2 3; do host $((run * 10000)) 1000 2 $((run * run * 1000)) >runs/$run.json; done
	p99=$("$RUST_PERF" cmp --format json --html runs.html old.json runs | jq 'select(.metric == "p99").after')
	[ "$p99" -lt 4000 ]
	shown='[cells(0).find((row) => row[1] === "p99")[3], cells(1)[0][[...document.querySelectorAll("thead")[1].rows[0].cells].findIndex((head) => head.textContent === "p99")]]'
	expect_equal "$(in_page runs.html "$shown")" "[$p99,$p99]"

	cp "$TARGETS/steady" quick && echo "300 0" >quick.plan
	p99=$("$RUST_PERF" cmp --runs 3 -f work --format json --html runs.html ./quick ./quick </dev/null | jq 'select(.metric == "p99").after')
	expect_equal "$(in_page runs.html "$shown")" "[$p99,$p99]"
	expect_contains "$(in_page runs.html "$CAUTIONS")" "in the run of ./quick: fn:work is near its floor"
}

@test "an open slow call hides no other, and large figures keep clear of their axis's title" {
	{
		host 1000 1000 3 | jq -c '.count *= 30000 | .sum_ns *= 30000 | .buckets[0][2] *= 30000'
		jq -cn 'range(3) | {type: "slow", time: "2026-01-01T00:00:01Z", span: "a:x", duration_ns: 9, stack: [range(40) | "own\(.) (a.c:1)"]}'
	} >slow.json
	"$RUST_PERF" html slow.json -o page.html
	expect_equal "$(in_page page.html 'const list = document.querySelector(".slow");
		list.firstChild.open = true;
		[list.children.length, list.scrollHeight - list.clientHeight, ...[...document.querySelectorAll("figure > svg")].map((chart) => {
			const title = chart.querySelector("text[transform]").getBoundingClientRect();
			return [...chart.querySelectorAll("text:not([transform])")].every((text) => text.getBoundingClientRect().left >= title.right);
		})]')" "[3,0,true,true,true,true]"
}

@test "no time label repeats or overlaps, however long the run" {
	for run in "10 1" "100 4" "1000 3" "1010 3" "1000 4" "60000 7" "3600000 47" "86400000 800"; do
		read -r step count <<<"$run"
		host "$step" "$step" "$count" >run.json
		"$RUST_PERF" html run.json -o page.html
		expect_equal "$run $(in_page page.html 'const labels = [...document.querySelector("figure > svg").querySelectorAll("text")].filter((text) => text.textContent.includes(":"));
			[labels.length > 1, new Set(labels.map((label) => label.textContent)).size === labels.length,
				labels.slice(1).every((label, at) => label.getBoundingClientRect().left > labels[at].getBoundingClientRect().right)]')" "$run [true,true,true]"
	done
}

@test "a short last interval joins the one before it" {
	host 1000 1000 3 | jq -c --slurp '.[], (last | .time = "2026-01-01T00:00:03.010Z" | .seconds = 0.01 | .count = 0 | .sum_ns = 0 | .buckets = [])' >short.json
	"$RUST_PERF" html short.json -o page.html
	expect_equal "$(in_page page.html "$COURSE")" "[true,[100,99.01],100]"
}

@test "each span with slow calls gets its graph, or the page says how many do not" {
	needs_root
	trace -b 'many:a0*' --slow 1ns --html live.html -- "$TARGETS/many_spans" many 3 1
	expect_equal "$(in_page live.html '[cells(0).length > 10, document.querySelectorAll(".flames").length === cells(0).length]')" "[true,true]"
	run -0 trace -b 'many:*' --slow 1ns -- "$TARGETS/many_spans" many 3 1
	expect_contains "$output" "only the 100 with the most slow time"
	{ host 1000 1000 1 && contrast a:x | jq -c 'range(103) as $at | .span += "\($at)"'; } >many.json
	"$RUST_PERF" html many.json -o page.html
	expect_equal "$(in_page page.html "[document.querySelectorAll('.flames').length, $CAUTIONS]")" '[100,"3 more graphs of slow against usual calls are not shown."]'
}

@test "a click on a sampled function shows its lines, whose source stays text" {
	"$RUST_PERF" sample --wall -b request "$TARGETS/lines" mixed
	"$RUST_PERF" html rust_perf.data -o lines.html
	helpers='const panel = document.getElementById("lines");
		const click = (name) => [...document.querySelectorAll(".frame")].find((frame) => frame.textContent.startsWith(`${name}\n`))
			.dispatchEvent(new MouseEvent("click", { bubbles: true }));
		const timed = () => cells(1).filter((row) => row[1]).map((row) => [Number(row[4]), row[1]]);'
	expected() { "$RUST_PERF" annotate "$1" --format json | jq -sc 'map([.line, .total_ns])'; }
	expect_equal "$(in_page lines.html "$helpers const before = panel.hidden; click('serve');
		[before, panel.hidden, timed(), panel.textContent.includes('<script>alert(1)'), panel.querySelectorAll('script').length]")" \
		"[true,false,$(expected serve),true,0]"
	expect_equal "$(in_page lines.html "$helpers [...document.querySelectorAll('td.name')].find((cell) => cell.textContent === 'inlined').click();
		const shown = timed(); window.dispatchEvent(new KeyboardEvent('keydown', { key: 'Escape' })); [shown, panel.hidden]")" "[$(expected inlined),true]"
	expect_contains "$(in_page lines.html "$helpers click('l:request[read]'); panel.textContent")" "has no lines"
}
