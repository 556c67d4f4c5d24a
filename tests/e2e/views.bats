#!/usr/bin/env bats
# The views of a recording.

load ../trace_helpers

SAMPLE=$ROOT/tests/samples/recording-1.data

@test "a recording of format 1 opens whole" {
	expect_equal "$("$RUST_PERF" replay "$SAMPLE")" "$(cat "$ROOT/tests/samples/recording-1.txt")"
	expect_equal "$(info '[.is_complete, .lost_events]' "$SAMPLE")" "[true,0]"
}

@test "a recording of labelled spans by version 0.1.0 opens whole" {
	expect_equal "$("$RUST_PERF" replay "$ROOT/tests/samples/spans-1.data")" "$(cat "$ROOT/tests/samples/spans-1.txt")"
}

@test "a recording opens without its program" {
	cp "$CALLS" gone
	"$RUST_PERF" record ./gone tree
	rm gone
	expect_equal "$(calls)" "inner=2 leaf=6 main=1 other=2 outer=1 tree=1"
}

@test "self times add up to the whole, in every view" {
	"$RUST_PERF" record "$CALLS" tree
	whole=$(figure main .total_ns)
	expect_equal "$("$RUST_PERF" report --format json | jq -s 'map(.self_ns) | add')" "$whole"
	expect_equal "$("$RUST_PERF" dump --flame-graph | awk '{ sum += $NF } END { print sum }')" "$whole"
	expect_equal "$("$RUST_PERF" dump --chrome | jq '.traceEvents[] | select(.name == "main").dur * 1000 | round')" "$whole"
	expect_equal "$("$RUST_PERF" report --format csv | grep '^main,' | cut -d , -f 2,3)" "1,$whole"
}

@test "report sorts by any column" {
	"$RUST_PERF" record "$CALLS" tree
	for column in total:total_ns self:self_ns calls:calls mean:mean_ns p50:p50_ns p99:p99_ns max:max_ns; do
		expect_equal "$("$RUST_PERF" report --sort "${column%:*}" --format json | jq -s "map(.${column#*:}) | . == (sort | reverse)")" true
	done
	expect_error 2 "unknown --sort" report --sort speed
}

@test "graph FUNC shows who calls it, and merges those calls" {
	"$RUST_PERF" record "$CALLS" tree
	run -0 "$RUST_PERF" graph other
	expect_equal "$(grep -c 'hit 1,' <<<"$output") $(sed -n 's/.* : //p' <<<"$output" | xargs)" "2 (2) other (2) leaf"
}

# bats test_tags=tools
@test "odd bytes in names and commands stay text" {
	objcopy --redefine-sym leaf=$'a"b\\<c>&\x1b[31m\xff;]]>' "$CALLS" $'odd"<\xfe'
	"$RUST_PERF" record $'./odd"<\xfe' tree $'\n</script>'
	name='a"b\<c>&'$'\x1b''[31m\xff;]]>'
	expect_equal "$(figure "$name" .calls)" 6
	expect_equal "$("$RUST_PERF" dump --chrome | jq --arg name "$name" '[.traceEvents[] | select(.name == $name)] | length')" 6
	"$RUST_PERF" dump --svg | xmllint --noout -
	for view in replay graph report info "dump --flame-graph" "report --format csv"; do
		read -ra words <<<"$view"
		expect_equal "$("$RUST_PERF" "${words[@]}" | LC_ALL=C grep -c $'[\x1b\xff\xfe]')" 0
	done
}

# bats test_tags=tools
@test "a file that is cut off or damaged anywhere gives what is whole, or an error that names it" {
	for ((size = 0; size < $(stat -c %s "$SAMPLE"); size += 23)); do
		head -c $size "$SAMPLE" >cut.data
		{ cat cut.data && printf '\xa5' && tail -c +$((size + 2)) "$SAMPLE"; } >bad.data
		for file in cut.data bad.data; do
			run --separate-stderr "$BUILD/sanitized/rust_perf" replay $file
			[ "$status" -le 1 ]
			[[ $stderr != *Sanitizer* ]]
			[ "$output" = "$(cat "$ROOT/tests/samples/recording-1.txt")" ] || expect_contains "$stderr" $file
		done
	done
}

@test "what is not a recording is refused by name" {
	mkfifo pipe
	mkdir folder
	echo text >notes
	expect_error 1 "rust_perf.data: No such file" replay
	expect_error 1 "pipe" report pipe
	expect_error 1 "no uftrace info" report folder
	expect_error 1 "notes: it is not a recording" report notes
	expect_error 2 "exactly one form" dump "$SAMPLE"
	expect_error 1 "not empty" dump --uftrace "$SCRATCH" "$SAMPLE"
}

@test "a reader that leaves early is no error, and a terminal gets the pager" {
	"$RUST_PERF" record "$CALLS" numbers 22
	run -0 bash -o pipefail -c '"$0" replay | head -n 1' "$RUST_PERF"
	expect_equal "$output" "# DURATION     TID     FUNCTION"
	PAGER="wc -l >paged" script -qec "$RUST_PERF report" /dev/null
	expect_equal "$(cat paged)" 5
}

@test "dump --chrome warns of a timeline that is too large, with a -t that fits" {
	name=$(printf 'f%.0s' {1..4000})
	echo "__attribute__((noipa)) int $name(int n) { return n < 2 ? n : $name(n - 1) + $name(n - 2); } int main(void) { return !$name(25); }" |
		gcc -O1 -x c -o long -
	"$RUST_PERF" record ./long
	"$RUST_PERF" dump --chrome 2>messages | head -c 1 >/dev/null
	[[ $(head -n 1 messages) =~ about\ 9[0-9][0-9]\ MB,\ which\ is\ more\ than\ Perfetto.*\ -t\ (10*[nu]s)\ leaves ]]
	"$RUST_PERF" dump --chrome -t "${BASH_REMATCH[1]}" 2>messages | head -c 1 >/dev/null
	expect_equal "$(grep -c Perfetto messages)" 0
}
