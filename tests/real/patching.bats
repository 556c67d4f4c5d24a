#!/usr/bin/env bats
# Real programs with every function patched in process, and no privileges.

ENGINE=inproc
load ../trace_helpers

tool() {
	rustup which "$1" 2>/dev/null || realpath "$(command -v "$1")"
}

# expect_unharmed_when_patched PROGRAM ARGUMENTS...: both timed and recorded, into out.json and
# rust_perf.data.
expect_unharmed_when_patched() {
	local plain
	cp "$RUST_PERF" .
	plain=$(unprivileged "$@" && echo "status 0" || echo "status $?")
	for way in "-f * --summary --format json -o out.json" record; do
		read -ra words <<<"$way"
		expect_equal "$(unprivileged ./rust_perf "${words[@]}" -- "$@" && echo "status 0" || echo "status $?")" "$plain"
	done
	expect_equal "$(totals 'map(.dropped) | add') $(info .lost_events)" "0 0"
}

@test "99% of the functions of cargo, rustfmt, PostgreSQL and libstdc++ can be patched" {
	for file in "$(tool cargo)" "$(tool rustfmt)" /usr/lib/postgresql/15/bin/postgres /usr/lib/*-linux-gnu/libstdc++.so.6; do
		expect_equal "$file $("$RUST_PERF" list --functions -v --format json "$file" | jq -s 'map(.instances[]? // .) |
			length > 3000 and (map(select(.needs_kernel or .reason)) | length) <= length / 100')" "$file true"
	done
}

@test "cargo metadata gives the same with every function patched" {
	cp "$(tool cargo)" .
	cp -r "$ROOT/tests/real/traced" .
	CARGO_HOME=$PWD/home expect_unharmed_when_patched ./cargo metadata --offline --no-deps --format-version 1 --manifest-path traced/Cargo.toml
	expect_equal "$(totals 'map(select(.count > 0)) | length > 500') $(figure cargo::ops::cargo_output_metadata::output_metadata .calls)" "true 1"
}

@test "rustfmt gives the same with every function patched" {
	cp "$(tool rustfmt)" .
	mkdir lib
	ldd "$(tool rustfmt)" | awk '/rustc_driver|libLLVM|libstd-/ { print $3 }' | xargs cp -t lib
	grep -v '^ *//' "$ROOT/tests/real/traced/src/main.rs" | tr -s ' \n' ' ' >main.rs
	HOME=$PWD LD_LIBRARY_PATH=$PWD/lib expect_unharmed_when_patched ./rustfmt --edition 2021 --check main.rs
	expect_equal "$(totals 'map(select(.count > 0)) | length > 300') $(figure rustfmt::main .calls)" "true 1"
}

@test "a Rust program catches its panics and prints its backtraces with every function patched" {
	rustc --edition 2021 --crate-name traced -O -C debuginfo=1 -o traced "$ROOT/tests/real/traced/src/main.rs"
	expect_unharmed_when_patched ./traced panics
	expect_equal "$(totals 'map(select(.span == "fn:traced::risky") | [.count, .abandoned])') $(figure traced::risky .calls)" "[[750,250]] 1000"
	expect_unharmed_when_patched ./traced backtrace
	expect_equal "$(figure traced::print_backtrace .calls)" 1
}

@test "SQLite gives the same with every function patched, and the counts are callgrind's" {
	gcc -O2 -o database "$ROOT/tests/real/database.c" -l:libsqlite3.a -lm
	expect_unharmed_when_patched ./database
	run -1 valgrind --tool=callgrind --compress-strings=no --separate-recs=1 --callgrind-out-file=oracle ./database
	# Of functions with one name to an address. callgrind also takes a jump out of a .cold part for a call.
	nm database | awk '$2 ~ /[tT]/ { names[$1]++; name[$1] = $3; uses[$3]++ }
		END { for (at in name) if (names[at] == 1 && uses[name[at]] == 1 && name[at] ~ /^[a-zA-Z0-9][a-zA-Z0-9_]*$/ &&
			!uses[name[at] ".cold"]) print name[at] }' | sort >plain
	# It takes a jump to a function's own entry for a call too, which is here part of one call.
	{
		"$RUST_PERF" list --functions -v database | awk '/\[needs the kernel/ { print $2 }'
		objdump -d --no-show-raw-insn database | awk '/>:$/ { own = $2 } $2 ~ /^j/ && $4 ":" == own { print $4 }' | tr -d '<>'
	} | sort -u >left_out
	"$RUST_PERF" list --functions --format json database | jq -r 'select(.instances | length == 1).name' | sort |
		comm -12 - plain | comm -23 - left_out >compared
	awk '/^cfn=/ { name = substr($0, 5) } /^calls=/ { calls[name] += substr($1, 7) } END { for (name in calls) print name, calls[name] }' oracle |
		sort | join - compared >wanted
	[ "$(wc -l <wanted)" -gt 500 ]
	totals '.[] | select(.count + .in_flight > 0) | "\(.span[3:]) \(.count + .in_flight)"' | sort | join - compared | diff - wanted
	calls | tr ' =' '\n ' | sort | join - compared | diff - wanted
}

@test "a program of 250,000 functions is recorded and timed" {
	awk -v code="$([ "$(uname -m)" = x86_64 ] && echo 'lea 1000(%rdi), %rax' || echo 'add x0, x0, 1')" 'BEGIN {
		for (i = 0; i < 250000; i++) printf ".globl f%d\n.type f%d, @function\nf%d: %s\nret\n.size f%d, . - f%d\n", i, i, i, code, i, i
		print ".section .note.GNU-stack, \"\", @progbits" }' >many.s
	echo 'long f0(long), f249999(long); int main(void) { f0(1); f249999(1); f249999(2); }' | gcc -o many many.s -xc -
	"$RUST_PERF" record ./many
	expect_equal "$(calls)" "f0=1 f249999=2 main=1"
	trace -f 'f*' --by arg0 --top 1 --summary -- ./many
	expect_equal "$(of start '.[0].spans | length') $(totals length)" "250000 1"
	"$RUST_PERF" -f 'f*' --summary -- ./many | grep -q ' 2 .* fn:f249999$'
}

@test "Ctrl-C ends a run that is still reading the functions of a large program" {
	cp "$(tool cargo)" .
	start tracer.log "$RUST_PERF" -f '*' -- ./cargo --version
	eventually sh -c 'ls -l "/proc/$0/fd" | grep -q "/cargo$"' "$PID"
	kill -INT "$PID"
	# So that the rest of its work takes long on any machine.
	eventually grep -q '^ShdPnd:.0*$' "/proc/$PID/status"
	kill -STOP "$PID" && sleep 0.7 && kill -CONT "$PID"
	wait "$PID" && status=0 || status=$?
	expect_equal "$status $(grep -c "^cargo " tracer.log)" "130 0"
}
