#!/usr/bin/env bats
# The time of each line: annotate, pages of samples, and --slow.

load ../trace_helpers

SOURCE=$ROOT/tests/targets/lines.c
MIXED=$BATS_FILE_TMPDIR/mixed.data
SMALL=$BATS_FILE_TMPDIR/small

# One recording of the test program, and one of a small program that a test may change.
setup_file() {
	[ "$(id -u)" = 0 ] || [ "$(cat /proc/sys/kernel/perf_event_paranoid)" -le 2 ] || needs_root
	"$RUST_PERF" sample --wall -b request -o "$MIXED" "$TARGETS/lines" mixed >/dev/null 2>&1 || true
	cat >"$SMALL.c" <<-'END'
		#include <time.h>
		volatile long sink;
		int main(void)
		{
			while (clock() < 25000) for (int i = 0; i < 100000; i++) sink = STEP; /* hot */
		}
	END
}

line_of() {
	grep -n "/\* $1" "$SOURCE" | cut -d : -f 1
}

# annotate ARGUMENTS...: into out.json.
annotate() {
	"$RUST_PERF" annotate --format json "$@" >out.json
}

# on_cpu WORD: what the line with that comment spends on the CPU, as a filter for `of line`.
on_cpu() {
	echo "(map(select(.line == $(line_of "$1")) | .total_ns - .blocked_ns - .waiting_ns) | add // 0)"
}

# sample_small FLAGS...
sample_small() {
	mkdir -p src && cp "$SMALL.c" src/small.c
	gcc -O1 -DSTEP=i "$@" -o small src/small.c
	"$RUST_PERF" sample --hz 4000 ./small >/dev/null 2>&1
}

@test "lines add up to their function, and a callee's time, inlined or not, is only in the total" {
	annotate serve "$MIXED"
	expect_equal "$(of line '[(map(.total_ns) | add), (map(.self_ns) | add)]')" "$(figure serve '[.total_ns, .self_ns] | tostring' "$MIXED")"
	expect_equal "$(of line "[$(on_cpu reading), $(on_cpu inlining), $(on_cpu calling)] | map(. > 10e6)")" "[true,true,true]"
	expect_equal "$(of line "map(select(.self_ns > 5e6).line)")" "[$(line_of reading)]"
	expect_equal "$(of line 'max_by(.blocked_ns) | [.line, .blocked_ns > 15e6, .file, (.text | test("usleep")), .is_source_newer]')" \
		"[$(line_of sleeping),true,\"$SOURCE\",true,false]"
}

@test "a function that is only inlined has lines and instructions, and a recursion counts once" {
	annotate inlined --asm "$MIXED"
	expect_equal "$(of line 'map(.line)') $(of instruction 'map([.line, .inlined_in]) | unique')" "[$(line_of inside)] [[$(line_of inside),\"serve\"]]"
	annotate 'recurs?' --asm "$MIXED"
	total=$(figure recurse .total_ns "$MIXED")
	expect_equal "$(of line "map(select(.line == $(line_of recursing)).total_ns | . <= $total and . > 10e6)")" "[true]"
	expect_equal "$(of instruction "map(select(.line == $(line_of recursing)).total_ns) | max | . <= $total and . > 10e6")" true
	expect_equal "$(of instruction 'map(.self_ns) | add')" "$(figure recurse .self_ns "$MIXED")"
}

@test "-F keeps to a span's label, and the text puts the heaviest line first, in 100 columns" {
	annotate serve -F 'l:request[read]' "$MIXED"
	expect_equal "$(of line "[$(on_cpu reading) > 10e6, $(on_cpu inlining), $(on_cpu calling)]")" "[true,0,0]"
	"$RUST_PERF" annotate serve --asm "$MIXED" >text
	sed -n 3p text | grep -q "^  lines: lines.c:[0-9]* [0-9.]*%, "
	sed -n 4p text | grep -q '^  spans: l:request\[[a-z]*\] [0-9.]*%, l:request'
	grep -qE "^ +[0-9]+  KEPT void serve" text
	grep -qE "^ +[0-9.]+% .* [0-9.]+ m?s +$(line_of sleeping) +usleep" text
	expect_equal "$(grep -v "$ROOT" text | awk 'length > 100')" ""
	expect_contains "$("$RUST_PERF" annotate serve --format csv "$MIXED")" "type,function,file,line,self_ns,total_ns,"
}

# bats test_tags=tools
@test "the instructions are those that objdump finds, with what they call" {
	annotate serve --asm "$MIXED"
	objdump -d --no-show-raw-insn --disassemble=serve "$TARGETS/lines" | sed -n 's/^ *\([0-9a-f]*\):\t.*/0x\1/p' >theirs
	expect_equal "$(of instruction '.[].address' | xargs)" "$(xargs <theirs)"
	expect_equal "$(of instruction 'max_by(.blocked_ns) | [(.text | test("^(call|bl) ")), .target, .self_ns]')" '[true,"usleep",0]'
	expect_equal "$(of instruction "map(select(.line == $(line_of inlining)).inlined) | any(. == \"inlined\")")" true
}

# bats test_tags=tools
@test "instructions are never those of another build, with or without a build id" {
	for id in sha1 none; do
		sample_small -g -Wl,--build-id=$id
		mkdir -p kept && mv small kept/small
		expect_error 1 "small cannot be opened: No such file" annotate main --asm
		gcc -O1 -DSTEP=-i -g -Wl,--build-id=$id -o small src/small.c
		expect_error 1 "small is not the build that was sampled" annotate main --asm
		annotate main --asm --debug-dir kept
		expect_equal "$(of instruction 'max_by(.total_ns).line') $(of line 'max_by(.total_ns).line')" "5 5"
	done
}

# bats test_tags=tools
@test "with no debug information it says how to get lines, and --asm works, also with no symbols" {
	sample_small -s
	name=$("$RUST_PERF" report --sort self --format json | jq -sr 'map(.name | select(startswith("small+")))[0]')
	expect_error 1 "build it with -g" annotate "$name"
	annotate "$name" --asm 2>messages
	grep -q "build it with -g" messages
	expect_equal "$(of instruction '[.[0].address, (map(.self_ns) | add > 5e6), .[0].line]')" "[\"${name#*+}\",true,null]"
}

# bats test_tags=tools
@test "a source that has changed or moved is told of, and a hostile one is not read" {
	sample_small -g
	mkdir moved && mv src moved
	"$RUST_PERF" annotate main >text
	grep -q "cannot be read: No such file.*--source-dir" text
	grep -qE '% .* 5$' text
	"$RUST_PERF" annotate main --source-dir moved | grep -qE '% .* 5 +while'
	mkdir src
	sed 's/while/\x1b]0;title\x07 \xff while/' "$SMALL.c" >src/small.c
	touch -d '+1 hour' src/small.c
	"$RUST_PERF" annotate main >text
	grep -q "modified after the program was built" text
	grep -qF '\x1b]0;title\x07 \xff while' text
	yes secret | head -n 9 >password
	while IFS='|' read -r making cause; do
		rm src/small.c && $making src/small.c
		timeout 20 "$RUST_PERF" annotate --format json main >out.json 2>messages
		expect_contains "$(cat messages)" "$cause"
		expect_equal "$(of line 'max_by(.total_ns) | [.line, .text]')" "[5,null]"
	done <<-END
		touch|it is too short
		mkfifo|a device, pipe or socket
		ln -s /dev/zero|a device, pipe or socket
		truncate -s 1G|too large
		ln -s ../password|not named like a source file
	END
}

# bats test_tags=tools
@test "root reads what another user's program names with that user's rights" {
	needs_root
	sample_small -g
	chmod 600 src/small.c
	expect_contains "$("$RUST_PERF" annotate main)" "while (clock()"
	chown 65534:65534 small
	expect_contains "$("$RUST_PERF" annotate main)" "cannot be read: Permission denied"
}

@test "annotate says what to do where it has nothing to show" {
	expect_error 2 "needs a function" annotate
	expect_error 1 'with `rust_perf sample`' annotate serve
	expect_error 1 'did you mean "serve"' annotate serv "$MIXED"
	expect_error 1 "it is a span" annotate l:request "$MIXED"
	expect_error 1 "is left after the filters" annotate recurse -F 'l:request[read]' "$MIXED"
	expect_error 1 "has calls, and no samples" annotate main "$ROOT/tests/samples/recording-1.data"
	expect_error 1 "has no lines" annotate heavy "$ROOT/tests/samples/recording-2.data"
	"$RUST_PERF" sample --hz 1 true >/dev/null 2>&1
	expect_error 1 "sample for longer" annotate main
	annotate burn "$ROOT/tests/samples/lines-2.data" 2>/dev/null
	expect_equal "$(of line 'map([.line, .self_ns, .total_ns])')" "[[27,0,34212388],[28,295000000,814443385]]"
}

@test "a page holds each function's lines as text, and with --no-source only their numbers" {
	"$RUST_PERF" html "$MIXED" >page.html
	expect_equal "$(grep -c 'reading \\u003cscript>alert' page.html) $(grep -c '<script>alert' page.html)" "1 0"
	"$RUST_PERF" html --no-source "$MIXED" >page.html
	expect_equal "$(grep -c "\"rows\":\[.*\[$(line_of reading),\"\",[1-9]" page.html) $(grep -c 'reading' page.html)" "1 0"
}

@test "--slow charges each line its own time, and the text has a few lines of each function" {
	trace -f handle --slow 30ms -- "$TARGETS/lines" slow
	own='map(select(.state == "running") | {line: (.stack[0] | capture("^handle .*:(?<n>[0-9]+)").n | tonumber), ns, usual_ns})'
	expect_equal "$(of slow "max_by(.on_cpu_ns).where | $own | map(select(.ns > 9e6).line) | sort[-2:]")" "[$(line_of guilty),$(line_of accomplice)]"
	expect_equal "$(of slow_against_usual ".[0].where | $own | [max_by(.usual_ns).line, (map(select(.line == $(line_of guilty))) | .[0].usual_ns < 1e6)]")" \
		"[$(line_of usual),true]"
	"$RUST_PERF" -f handle -f spread --slow 30ms -i 60 -o out.txt -- "$TARGETS/lines" slow
	grep -qE "^ +at handle \(.*lines.c:$(line_of accomplice)\): [0-9.]+ ms$" out.txt
	awk '/^slow: fn:spread/, /stack:/' out.txt | awk '/ ms running$/, / by /' >spread
	grep -q "at its other lines: " spread
	[ "$(grep -c ' at spread ' spread)" -le 3 ]
}
