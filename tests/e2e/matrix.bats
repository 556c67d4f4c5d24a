#!/usr/bin/env bats
# rust_perf matrix, on saved output.

load ../helpers

export TZ=UTC
SAMPLES=$ROOT/tests/samples

# The rows of both tables on one line, with | between them.
rows() {
	"$RUST_PERF" matrix "$@" | awk '/^[0-9]|fn_/ { $1 = $1; print }' | paste -sd '|'
}

# cumulative SPAN "TIME TOTAL_MS COUNT"...: text with only the avg line.
cumulative() {
	echo "Tracing function t.$1 functions ... Hit Ctrl-C to end."
	local entry time total count
	for entry in "${@:2}"; do
		read -r time total count <<<"$entry"
		printf '\n%s\navg = %d msecs, total: %d msecs, count: %d\n\n' \
			"$time" $((total / count)) "$total" "$count"
	done
}

# interval SECOND COUNT DURATION_NS [LABEL]: one JSON line whose calls all took as long.
interval() {
	jq -cn --arg time "2026-01-02T10:00:$1Z" --argjson n "$2" --argjson ns "$3" --arg name "${4:-}" \
		'{type: "interval", time: $time, seconds: 1, span: "t:x", count: $n, sum_ns: ($n * $ns),
		"label": (if $name == "" then null else $name end), min_ns: $ns, max_ns: $ns, p50_ns: $ns,
		p99_ns: $ns, buckets: [[$ns, $ns, $n]]}'
}

@test "text, JSON and CSV that version 0.1 saved still open" {
	latencies="fn_add fn_sub|11:51:36 10 20|11:51:37 10 20"
	expect_equal "$(rows "$SAMPLES/latency-1.txt")" "fn_add fn_sub|11:51:36 32 33|11:51:37 34 33|$latencies"
	expect_equal "$(rows "$SAMPLES/latency-1.json")" "fn_add fn_sub|11:51:36 32 33|11:51:37 34 33|$latencies"
	expect_equal "$(rows "$SAMPLES/latency-1.csv")" "fn_add fn_sub|11:51:36 33 32|11:51:37 33 34|$latencies"
}

@test "what a run writes now reads back with its exact count, labels and all" {
	for format in text json csv; do
		"$RUST_PERF" -b text --by str:arg0 --format $format -i 0.2 -d 0.6 -o $format.out -- \
			sh -c '"$0" texts =a =a "b, \"c\""; exec "$0" pause' "$WORKLOAD"
		expect_equal "$("$RUST_PERF" matrix $format.out | sed -n 3p | tr -s ' ')" ' fn_text[=a] fn_text[b, "c"]'
		expect_equal "$("$RUST_PERF" matrix $format.out | sed -n 4,6p |
			awk '{ a += $2; b += $3 } END { print (a >= 6 && a <= 10 && b >= 3 && b <= 5) }')" 1
	done
}

@test "cumulative lines are differenced, and columns follow the order of the files" {
	cumulative loop "16:23:31 995 33" "16:23:32 1990 66" >loop.out
	cumulative add "16:23:31 332 33" "16:23:32 1332 43" >add.out
	expect_equal "$("$RUST_PERF" matrix loop.out add.out)" "Throughput matrix (RPS)

             fn_loop      fn_add
16:23:31     33           33
16:23:32     33           10

Latency matrix (ms)

             fn_loop      fn_add
16:23:31     30           10
16:23:32     30           100"
	expect_equal "$(rows --rate busy -u add.out)" \
		"fn_add|16:23:31 99|16:23:32 10|fn_add|16:23:31 10060|16:23:32 100000"
}

@test "rows join across midnight, and gaps show as -" {
	cumulative a "23:59:58 10 1" "23:59:59 20 2" "00:00:00 30 3" >a.out
	cumulative b "00:00:00 40 2" "00:00:01 80 4" >b.out
	expect_contains "$(rows b.out a.out)" \
		"fn_b fn_a|23:59:58 - 1|23:59:59 - 1|00:00:00 2 1|00:00:01 2 -|fn_b"
}

@test "times are cut down to a multiple of the interval, and text joins with JSON" {
	cumulative a "10:00:05 50 5" "10:00:10 100 10" "10:00:15 150 15" >a.out
	cumulative b "10:00:09 50 10" "10:00:14 100 20" "10:00:19 150 30" >b.out
	expect_contains "$(rows a.out b.out)" "10:00:05 1 2|10:00:10 1 2|10:00:15 1 2|fn_a"
	cumulative c "11:00:01 50 5" "11:00:02 100 10" >c.out
	{ interval 01.900 7 1000 && interval 02.900 8 1000; } >x.json
	expect_contains "$(TZ=XXX-1 rows c.out x.json)" "11:00:01 5 7|11:00:02 5 8|fn_c"
}

# funclatency FLAGS COUNT...: as BCC prints it. FLAGS has T for times, and F for two functions' rows.
funclatency() {
	local count second=0 part
	echo 'Tracing 1 functions for "./app:step"... Hit Ctrl-C to end.'
	for count in "${@:2}"; do
		echo
		[[ $1 != *T* ]] || printf '10:00:%02d\n' $((++second))
		[ "$count" -gt 0 ] || continue
		for part in $([[ $1 == *F* ]] && echo 1 $((count - 1)) || echo "$count"); do
			[[ $1 != *F* ]] || printf '\nFunction = step%d [77]\n' "$part"
			echo '     usecs               : count     distribution'
			printf '%10d -> %-10d : %-8d |%-40s|\n' 0 1 0 '' 2 3 "$part" '****'
		done
		printf '\navg = 3 usecs, total: %d usecs, count: %d\n\n' $((3 * count)) "$count"
	done
	echo Detaching...
}

rates() {
	"$RUST_PERF" matrix "$@" | sed '/^Latency/,$d' | awk '/^[0-9]/ { print $2 }' | xargs
}

@test "the avg line of BCC's funclatency covers one interval, with or without its heading" {
	for flags in T TF; do
		for counts in "100 250 300" "100 100 100" "300 100 250"; do
			read -ra words <<<"$counts"
			funclatency $flags "${words[@]}" >step.out
			expect_equal "$(rates step.out)" "$counts"
			expect_equal "$(tail -n +2 step.out | rates -)" "$counts"
		done
	done
	funclatency T 0 5 0 7 0 >step.out
	expect_equal "$(rates step.out)" "0 5 0 7 0"
	expect_contains "$(rows -u step.out)" "fn_step|10:00:01 -|10:00:02 3"
}

@test "output with no times is read given -i, idle intervals too" {
	for flags in - F; do
		funclatency $flags 0 10 20 0 0 40 0 >step.out
		expect_equal "$(rates -i 2 step.out)" "0 5 10 0 0 20 0"
		expect_equal "$(sed G step.out | rates -i 2 -)" "5 10 20"
	done
	expect_contains "$(rows -i 2 step.out)" "|00:00:04 5|"
	expect_error 1 "with -i SEC" matrix step.out
	cumulative a "10:00:01 10 1" "10:00:02 30 3" | grep -v ^10: >a.out
	expect_equal "$(rates -i 1 a.out)" "1 2"
}

@test "text that starts in the middle of an interval is read from the next one" {
	funclatency T 5 6 7 | tail -n +4 >step.out
	expect_equal "$(rates step.out)" "6 7"
}

@test "files of one span merge by their buckets" {
	interval 01.100 980 1000000 >fast.json
	interval 01.700 20 500000000 >slow.json
	expect_equal "$(rows fast.json slow.json)" "fn_x|10:00:01 1000|fn_x|10:00:01 10"
	expect_contains "$(rows --stat p50 fast.json slow.json)" "fn_x|10:00:01 1"
	[[ $(rows --stat p99 fast.json slow.json) =~ \ (49[5-9]|500)$ ]]
}

@test "the same file given twice, under any name, gets a warning" {
	interval 01.000 5 1000 >a.json
	cp a.json copy.json
	ln a.json link.json
	for command in matrix "html -o page.html" cmp; do
		read -ra words <<<"$command"
		expect_contains "$("$RUST_PERF" "${words[@]}" a.json link.json 2>&1 >/dev/null)" \
			"a.json and link.json are the same file"
		expect_equal "$("$RUST_PERF" "${words[@]}" a.json copy.json 2>&1 >/dev/null)" ""
	done
}

@test "small values keep their digits, and long names widen their column" {
	{ interval 01 1 1234 a-label-that-is-long && interval 01 3 2500000 b; } >x.json
	expect_equal "$("$RUST_PERF" matrix x.json | tail -n 2)" \
		"             fn_x[a-label-that-is-long]  fn_x[b]
10:00:01     0.00123                     2.5"
}

@test "files with different intervals are refused" {
	cumulative a "10:00:01 1 1" "10:00:02 2 2" "10:00:03 3 3" >a.out
	cumulative b "10:00:02 1 1" "10:00:04 2 2" "10:00:06 3 3" >b.out
	expect_error 1 "b.out:4: different intervals" matrix a.out b.out
}

@test "CRLF, a BOM, UTF-16, blank lines and a title change nothing" {
	for form in txt json csv; do
		sample=$SAMPLES/latency-1.$form
		{ printf '\xef\xbb\xbfMy results\r\n\r\n' && tr -d '\r' <"$sample" | sed 's/$/\r\n\r/'; } >messy
		iconv -t UTF-16 "$sample" >wide
		expect_contains "$(rows "$sample")" "fn_add fn_sub|11:51:36 3"
		expect_equal "$(rows messy)" "$(rows "$sample")"
		expect_equal "$(rows - <wide)" "$(rows "$sample")"
		{ printf '\xfe\xff' && sed '1i 🦀' "$sample" | iconv -f UTF-8 -t UTF-16BE && printf '\xd8'; } >wide
		expect_equal "$(rows wide)" "$(rows "$sample")"
	done
	jq -s . "$SAMPLES/latency-1.json" >indented
	expect_equal "$(rows indented)" "$(rows "$SAMPLES/latency-1.json")"
}

@test "CSV reads the same after a spreadsheet has saved it" {
	cat >saved.csv <<-'END'
		sep=;
		Span;Time;Seconds;Count;Sum NS;;
		"t:x";02.01.2026 10:00:01;1,0;1.200;1,2E+10;;
		;;;;;;
		"t:x";02.01.2026 10:00:02;0,5;1.200;2.400.000.000;;
	END
	expect_equal "$(rows saved.csv)" "fn_x|10:00:01 1200|10:00:02 2400|fn_x|10:00:01 10|10:00:02 2"
}

@test "a cut-off file gives what is whole, with a warning" {
	{ interval 01 5 1000000 && interval 02 5 1000000 && interval 03 55 1000000 | head -c 80; } >cut.json
	run -0 rows cut.json
	expect_contains "$output" "cut.json is cut off in line 3"
	expect_contains "$output" "fn_x|10:00:01 5|10:00:02 5|fn_x"
	cumulative a "10:00:01 330 33" "10:00:02 660 66" "10:00:03 990 99" | head -c -3 >cut.out
	expect_contains "$(rows cut.out)" "fn_a|10:00:01 33|10:00:02 33|fn_a"
}

@test "what is ambiguous or damaged is refused, naming file and line" {
	printf 'time,span,count\n01/02/2026 10:00:01,t:x,1\n' >date.csv
	expect_error 1 "date.csv:2: " matrix date.csv
	cumulative a "10:00:01 330 33" "10:00:02 100 10" "10:00:03 990 99" >down.out
	expect_error 1 "down.out:8: the cumulative count goes down" matrix down.out
	{ interval 01 1 1 && interval 01 1 1 && interval 02 1 1; } >twice.json
	expect_error 1 "twice.json:2: a second row" matrix twice.json
	{ interval 01 1 1 | head -c 50 && echo && interval 02 1 1; } >broken.json
	expect_error 1 "broken.json:1: " matrix broken.json
	interval 01 1 1 | jq -c '.unmatched = "#N/A"' >counter.json
	expect_error 1 'counter.json:1: cannot use "#N/A" as the unmatched' matrix counter.json
	expect_error 1 "no intervals" matrix /dev/null
	expect_error 1 "over the limit" matrix /dev/zero
}
