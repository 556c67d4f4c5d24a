#!/usr/bin/env bats
# Input past a limit is refused with little memory, and long before it was all read.

load ../helpers

RUN_AS=(prlimit --as=400000000 --cpu=20)
SAMPLES=$ROOT/tests/samples

# A terabyte, of which all but the sample is a hole.
grow() {
	truncate -s 1T "$1"
}

repeat() {
	head -c "$2" /dev/zero | tr '\0' "$1"
}

@test "saved output that is too large, or has too long a line, is refused" {
	cp "$SAMPLES/latency-1.json" large.json
	grow large.json
	expect_error 1 "it is over the limit of 2048 MB" matrix large.json
	expect_error 1 "it is over the limit of 2048 MB" cmp large.json large.json
	expect_error 1 "a line is over the limit of 1 MB" html large.json -o page.html
	expect_error 1 "a line is over the limit of 1 MB" matrix /dev/zero
	[ ! -e page.html ]
}

# intervals COUNT SPANS: each interval has one of the spans.
intervals() {
	awk -v count="$1" -v spans="$2" 'BEGIN { for (s = 0; s < count; s++)
		printf "{\"type\":\"interval\",\"time\":\"2026-01-01T%02d:%02d:%02dZ\",\"seconds\":1,\"span\":\"a:s%d\",\"count\":0}\n",
			s / 3600, s / 60 % 60, s % 60, s % spans }'
}

@test "a matrix with too many columns or cells is refused" {
	intervals 20000 20000 >wide.json
	expect_error 1 "the limit is 16384" matrix wide.json
	intervals 40000 16000 >sparse.json
	expect_error 1 "500 million cells" matrix -i 1 sparse.json
}

@test "JSON that nests too deeply is refused" {
	{ head -n 1 "$SAMPLES/latency-1.json" && repeat '[' 500000 | sed 's/^/{"a":/' && echo && cat "$SAMPLES/latency-1.json"; } >deep.json
	expect_error 1 "deep.json:2" matrix deep.json
	{ echo '{"dhatFileVersion":2,"pps":' && repeat '[' 500000; } >deep.dhat
	expect_error 1 "not dhat's JSON" dhat --input deep.dhat
}

@test "valgrind's output that is too large or too deep is refused" {
	echo 'events: Ir' >large.out
	grow large.out
	expect_error 1 "over the limit of 2048 MB" callgrind --input large.out
	awk 'BEGIN { print "desc: x\ncmd: y\ntime_unit: i\nsnapshot=0\nmem_heap_B=1\nheap_tree=peak"
		for (i = 0; i <= 1000; i++) printf "%" i + 1 "s%d: 1 0x1: f (a.c:1)\n", "n", i < 1000 }' >deep.out
	expect_error 1 "256" massif --input deep.out
}

@test "a hole after a recording or a program costs nothing" {
	cp "$SAMPLES/recording-1.data" "$TARGETS/names" .
	expected=$("$RUST_PERF" report recording-1.data && "$RUST_PERF" list names)
	expect_contains "$expected" "Total time"
	grow recording-1.data
	grow names
	expect_equal "$("${RUN_AS[@]}" "$RUST_PERF" report recording-1.data && "${RUN_AS[@]}" "$RUST_PERF" list names)" "$expected"
}

@test "a FIFO in place of a file is not waited for" {
	mkfifo pipe
	for command in list matrix report "callgrind --input"; do
		read -ra words <<<"$command"
		expect_error 1 pipe "${words[@]}" pipe
	done
	expect_error 1 "cannot write pipe" -b work -o pipe -- "$WORKLOAD" calls 1
}
