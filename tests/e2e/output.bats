#!/usr/bin/env bats
# The shapes of the output, and how a run ends.

load ../helpers

TEST1=$BUILD/examples/test1

@test "text has BCC's rows, a cumulative line and an interval line" {
	run -0 "$RUST_PERF" -b add -i 1 -d 2 -- "$TEST1"
	time='[0-9]{2}:[0-9]{2}:[0-9]{2}'
	ms='[0-9.]+ ms'
	block="
$time
     msecs               : count     distribution
         0 -> 1          : 0        \| {40}\|
         2 -> 3          : 0        \| {40}\|
         4 -> 7          : 0        \| {40}\|
         8 -> 15         : [0-9 ]{8} \|[* ]{40}\|
( +[0-9]+ -> [0-9 ]{10} : [0-9 ]{8} \|[* ]{40}\|
)*
avg = [0-9]+ msecs, total: [0-9]+ msecs, count: [0-9]+
interval: count [0-9]+, [0-9]+\.[0-9]/s, avg $ms, p50 $ms, p90 $ms, p99 $ms, max $ms"
	shape="^Tracing function test1\.add functions \.\.\. Hit Ctrl-C to end\.
$block

$block\$"
	[[ $output =~ $shape ]] || fail "$output"
	expect_equal "$(awk '/ -> / { rows += $5 } /^interval/ { each += $3 } /^avg/ { all = $NF }
		END { print (rows == each && each == all) }' <<<"$output")" 1
}

@test "the unit suits the data, unless it is forced" {
	unit() { "$RUST_PERF" -b work "$@" 2>/dev/null | awk '/distribution/ { print $1 }'; }
	expect_equal "$(unit -- "$WORKLOAD" calls 1000)" nsecs
	expect_equal "$(unit -- "$WORKLOAD" timed 100 400000)" usecs
	expect_equal "$(unit -- "$WORKLOAD" recurse 1)" msecs
	expect_equal "$(unit -u -- "$WORKLOAD" recurse 1) $(unit --ns -- "$WORKLOAD" recurse 1)" "usecs nsecs"
	expect_equal "$(unit -m -- "$WORKLOAD" calls 1)" msecs
}

@test "an empty span comes with a word on the tool's own floor" {
	run "$RUST_PERF" -b work -o out.txt -- "$WORKLOAD" calls 100000
	expect_contains "$output" "floor"
}

@test "text mentions calls that were not timed" {
	run "$RUST_PERF" -b work -- "$WORKLOAD" leak 300 1
	expect_contains "$output" "also: 255 abandoned (no end can come), 45 dropped (lost to a limit)"
}

@test "several spans each get a title" {
	run "$RUST_PERF" -b other,work -- "$WORKLOAD" overlap 3
	expect_equal "$(grep '^span' <<<"$output" | xargs)" "span = w:other span = w:work"
}

@test "fractional intervals keep to their schedule, and the last one may be partial" {
	trace -b work -i 0.1 -d 0.55 -- "$WORKLOAD" forever
	expect_equal "$(jq -cs 'map(select(.type != "total").time | .[-7:-1] | tonumber) | .[0] as $start |
		map((. - $start + 60) * 1000 | round % 60000)' out.json)" "[0,100,200,300,400,500,550]"
	run "$RUST_PERF" -b work -i 0.1 -d 0.3 -- "$WORKLOAD" forever
	expect_equal "$(grep -cE '^[0-9:]{8}\.[0-9]{3}$' <<<"$output")" 3
}

@test "JSON has the documented fields, and nulls where there were no calls" {
	trace -b other -- "$WORKLOAD" calls 1
	expect_equal "$(jq -r .type out.json | xargs)" "start interval total"
	expect_equal "$(totals '.[0] | del(.time, .seconds)')" \
		'{"type":"total","span":"w:other","label":null,"engine":"inproc","count":0,"rate":0,"sum_ns":0,"min_ns":null,"max_ns":null,"p50_ns":null,"p90_ns":null,"p99_ns":null,"p999_ns":null,"in_flight":0,"unmatched":0,"abandoned":0,"filtered":0,"dropped":0,"unreadable":0,"buckets":[],"cut_short":0,"allocations":null,"allocated_bytes":null,"busy_ns":null,"polls":null,"max_poll_ns":null,"cancelled":null,"inlined_calls":0}'
	for field in $(jq -r 'keys[]' out.json | sort -u); do
		grep -q "\`$field\`" "$ROOT/docs/output.md" || fail "$field is not documented"
	done
}

@test "with JSON on standard output, the command's own output goes to standard error" {
	run --separate-stderr "$RUST_PERF" -b add --format json -- "$TEST1" 2
	expect_equal "$stderr" 2
	expect_equal "$(jq -r .type <<<"$output" | xargs)" "start interval total"
}

@test "the columns of CSV keep their names and places, and new ones come last" {
	first=$(head -n 1 "$ROOT/tests/samples/latency-1.csv" | tr -d '\r')
	later=allocations,allocated_bytes,busy_ns,polls,max_poll_ns,cancelled
	"$RUST_PERF" -b work --format csv -o out.csv -- "$WORKLOAD" calls 1
	expect_contains "^$(head -n 1 out.csv)" "^$first,cut_short,$later,rows_in_run"
	"$RUST_PERF" -b work --summary --format csv -o out.csv -- "$WORKLOAD" calls 1
	expect_contains "^$(head -n 1 out.csv)" "^type,${first%,interval},cut_short,share,$later"
}

@test "CSV keeps formulas as text, and negative numbers as numbers" {
	"$RUST_PERF" -b text --by str:arg0 --format csv -o out.csv -- "$WORKLOAD" texts \
		'=1+1' '+x' '-5' '-5+x' '@a' 'a,"b"' $'two\nlines'
	expect_equal "$(grep -c $'\r$' out.csv) $(wc -l <out.csv)" "8 8"
	expect_equal "$(sed -E '1d; s/.*w:text,(.*),inproc.*/\1/' out.csv | paste -sd ' ')" \
		"'+x -5 '-5+x '=1+1 '@a \"a,\"\"b\"\"\" two\\x0alines"
}

@test "control bytes and broken UTF-8 in a label never come out raw" {
	label=$'\e[31mé\x7f\xff\xc2\x9b'
	for option in --format=text --format=csv --matrix; do
		run "$RUST_PERF" -b text --by str:arg0 $option -- "$WORKLOAD" texts "$label"
		expect_contains "$output" '\x1b[31mé\x7f\xff\xc2\x9b'
	done
	trace -b text --by str:arg0 -- "$WORKLOAD" texts "$label"
	expect_contains "$(cat out.json)" '"label":"\u001B[31m\u00E9\u007F\\xff\u009B"'
}

@test "different labels stay different in every output, and when they are read back" {
	labels=('' '(empty)' '(other)' '\x28other)' $'a\n' 'a\x0a' $'\xff' '\xff' 'a;b' 'a,b' 'a\x3bb')
	for format in text json csv; do
		"$RUST_PERF" -b text --by str:arg0 --format $format -o out.$format -- "$WORKLOAD" texts "${labels[@]}"
		"$RUST_PERF" matrix out.$format | grep -m 1 fn_ | grep -o 'fn_[^ ]*' >$format.columns
		expect_equal "$(sort -u $format.columns | wc -l)" 11
		diff $format.columns text.columns
	done
	expect_equal "$(totals 'map(.["label"]) | [(unique | length), any(. == "a\n"), any(. == "a\\x0a")]')" "[11,true,true]"
	"$RUST_PERF" record -b text --by str:arg0 -- "$WORKLOAD" texts "${labels[@]}"
	expect_equal "$("$RUST_PERF" dump --flame-graph | cut -d ' ' -f 1 | sort -u | wc -l)" 11
	expect_equal "$("$RUST_PERF" report | grep -o 'w:text.*' | sort -u | wc -l)" 11
}

@test "ends whose start never fires are put into words" {
	for command in latency record; do
		run -0 "$RUST_PERF" $command -b work -o out -- "$WORKLOAD" stray-ends 5 0
		expect_contains "$output" "the end of w:work has fired 5 times, and its start never"
		run -0 "$RUST_PERF" $command -b work -o out -- "$WORKLOAD" stray-ends 5 1
		[[ $output != *never* ]]
	done
}

@test "--matrix prints two tables, with the columns in the order given" {
	run -0 --separate-stderr "$RUST_PERF" -b loop,add,sub -i 0.5 -d 1 --matrix -- "$TEST1"
	header='             fn_loop      fn_add       fn_sub'
	row='[0-9:.]{12} [0-9 ]{13}[0-9 ]{13}[0-9]+'
	shape="^Throughput matrix \(RPS\)

$header
$row
$row

Latency matrix \(ms\)

$header
$row
$row\$"
	[[ $output =~ $shape ]] || fail "$output"
}

@test "a matrix shows an interval with no calls as rate 0 and latency -" {
	run -0 --separate-stderr "$RUST_PERF" -b other -d 0.1 --matrix --stat p99 -- "$WORKLOAD" pause
	expect_equal "$(awk '/^[0-9]/ { print $2 }' <<<"$output" | xargs)" "0 -"
}

@test "a matrix in a file has one header with every label" {
	"$RUST_PERF" -b text --by str:arg0 --matrix --top 2 -o out.txt -- "$WORKLOAD" texts a b b c c
	expect_equal "$(grep fn_ out.txt | uniq | xargs)" "fn_text[b] fn_text[c]"
}

@test "on a terminal, a matrix shows both tables while it runs" {
	needs_root
	start test1.log "$TEST1"
	screen() { tmux -S "$SCRATCH/tmux" "$@"; }
	screen new-session -d -x 80 -y 24 "$RUST_PERF -p $PID -b add -i 0.05 -d 10 --matrix" 3>&-
	has_full_tables() { [ "$(screen capture-pane -p | tee seen | grep -c '^[0-9]')" = 16 ]; }
	eventually has_full_tables
	screen kill-server
	expect_equal "$(grep matrix seen | xargs)" "Throughput matrix (RPS) Latency matrix (ms)"
}

@test "Ctrl-C and SIGTERM print what was gathered, end the command, and give status 0" {
	for signal in INT TERM; do
		attach $signal.json -b work -- sh -c 'echo $$ >pid; exec "$0" phases 7 . never' "$WORKLOAD"
		eventually grep -q "done" $signal.json.log
		kill -$signal "$TRACER"
		wait "$TRACER"
		expect_totals count=7 $signal.json
		[ ! -e "/proc/$(cat pid)" ]
	done
}

@test "a command's own exit status is passed on" {
	run -2 "$RUST_PERF" -b work -- "$WORKLOAD" no-such-mode
}

@test "under sudo, the command runs as the invoking user, who owns the output" {
	needs_root
	cp "$WORKLOAD" .
	command=(-b work -- sh -c './workload calls 1; id -u')
	expect_equal "$(SUDO_UID=65534 SUDO_GID=65534 trace "${command[@]}")" 65534
	expect_totals count=1
	expect_equal "$(stat -c %u out.json)" 65534
	expect_equal "$(SUDO_UID=65534 SUDO_GID=65534 trace --as-root "${command[@]}")" 0
}

@test "--help has examples, and --version a version" {
	for command in latency list matrix doctor; do
		run -0 "$RUST_PERF" $command --help
		expect_contains "$output" "Examples:"
	done
	[[ $("$RUST_PERF" --version) =~ ^rust_perf\ [0-9]+\.[0-9]+\.[0-9]+$ ]]
}
