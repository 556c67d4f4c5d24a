#!/usr/bin/env bats
# Samples and allocations of real Rust programs, beside perf, pprof and dhat.

load ../trace_helpers

PARSER=$BUILD/bench/parser_plain
SHOP=$BUILD/cargo/release/shop

@test "the ten heaviest functions have perf's shares, and 99% of the stacks are whole" {
	objcopy --strip-debug "$PARSER" parser
	"$RUST_PERF" sample --hz 4999 -- perf record -qe cpu-clock:u -F 5003 -o perf.data ./parser 30000
	perf report --stdio --no-demangle --sort sym -t $'\t' -F overhead,sym 2>/dev/null | grep '%' | grep -v '^#' | c++filt -i |
		sed 's/%\s*\[.\] /\t/; s/ *$//; s/\.llvm\.[0-9]*$//' | sort -gr >theirs
	"$RUST_PERF" dump --flame-graph -F parser_bench::main | grep -v '\[kernel\]' | sed -E 's/.*;//; s/ ([0-9]+)$/\t\1/' >ours
	run awk -F '\t' 'FILENAME == "ours" { ns[$1] += $2; whole += $2; next }
		{ if (!($2 in share)) order[++count] = $2; share[$2] += $1 }
		END { for (i = 1; i <= count && compared < 10; i++) {
			name = order[i]
			if (name !~ /::/) continue
			gap = 100 * ns[name] / whole - share[name]
			compared++
			if (!ns[name] || gap > 3 || gap < -3) print name, share[name], gap
		} print compared }' ours theirs
	expect_equal "$output" 10
	expect_equal "$(info '.samples > 5000 and .cut_stacks < .samples / 100')" true
}

@test "inlined frames are shown, names can be short, and other crates fold into their callers" {
	"$RUST_PERF" sample "$PARSER" 3000
	whole=$("$RUST_PERF" dump --flame-graph | awk '{ ns += $NF } END { printf "%d", ns }')
	"$RUST_PERF" report --format json | jq -r .name | grep -q '^core::.*<'
	expect_equal "$("$RUST_PERF" report --short --format json | jq -s 'any(.name | test("[a-z]<"))')" false
	"$RUST_PERF" dump --svg --short | grep -q 'data-label="pulldown_cmark::parse::Parser::next"><title>&#60;pulldown_cmark::parse::Parser'
	"$RUST_PERF" report --crates pulldown-cmark --format json >folded.json
	expect_equal "$(jq -s 'map(.self_ns) | add' folded.json)" "$whole"
	expect_equal "$(jq -s 'map(select(.name | test("pulldown_cmark::|^\\[|^_start$|^ld-") | not).name)' folded.json)" "[]"
	expect_error 1 'no function of the crate "serde"' report --crates serde
}

@test "pprof reads samples and calls, with the figures of report" {
	"$RUST_PERF" sample "$TARGETS/sampled" child
	"$RUST_PERF" dump --pprof -o samples.pb.gz
	HOME=$PWD go tool pprof -top -unit ns samples.pb.gz >top
	grep -qx 'Type: cpu' top
	expect_equal "$(awk '$NF == "in_child" { print $4 }' top)" "$(figure in_child .total_ns)ns"
	"$RUST_PERF" record "$CALLS" tree
	"$RUST_PERF" dump --pprof >calls.pb.gz
	expect_equal "$(HOME=$PWD go tool pprof -top -sample_index calls calls.pb.gz | awk '$NF == "leaf" { print $1 }')" 6
}

@test "allocation counts equal dhat's" {
	for rounds in 11 21; do
		valgrind --tool=dhat --dhat-out-file=/dev/null "$PARSER" $rounds 2>&1 | tr -d , |
			awk '$2 == "Total:" { print $6, $3 }' >>theirs
		trace -f parser_bench::main --allocations -- "$PARSER" $rounds
		totals '.[0] | "\(.allocations) \(.allocated_bytes)"' >>ours
	done
	rise() { awk 'NR == 2 { print $1 - count, $2 - bytes, ($1 > count) } { count = $1; bytes = $2 }' "$1"; }
	expect_equal "$(rise ours)" "$(rise theirs)"
	[[ $(rise ours) == *" 1" ]]
}

# The line of the example that holds the text.
line_of() {
	echo "src/bin/shop.rs:$(grep -nF "$1" "$ROOT/examples/rust/src/bin/shop.rs" | cut -d : -f 1)"
}

@test "the walk-through finds the sleep, the lock and the serializer, with and without root" {
	needs_root
	cp "$RUST_PERF" "$SHOP" .
	for runner in env unprivileged; do
		$runner ./rust_perf -b request --slow 5ms --html $runner.html -- ./shop >out.txt
		$runner ./rust_perf -b request --slow 5ms --format json -- ./shop 1000 >out.json
		of slow_against_usual '.[0].where | map(select(.state != "waiting"))[:4][] | [.state, .own_frames[0], .callee]' >places
		grep -F "[\"blocked\",\"shop::refresh_rates ($(line_of 'from_millis(30)'))\"," places | grep -q sleep
		grep -F "[\"blocked\",\"shop::reserve ($(line_of 'let mut stock'))\"," places | grep -qi 'mutex.*lock'
		grep -qF "[\"running\",\"shop::serialize ($(line_of 'json = format!'))\"," places
		expect_equal "$(sed -n '/^slow against usual/,$p' out.txt | grep -c '^  [123]\. ')" 3
	done
	node "$ROOT/tests/real/browser.js" env.html '[...document.querySelectorAll(".frame title")].map((title) => title.textContent).find((text) => text.startsWith("shop::refresh_rates"))' >browser.json
	expect_equal "$(jq -c '[.problems, (.value | test("ms, [0-9.]+%, usually "))]' browser.json)" "[[],true]"
	"$RUST_PERF" sample --wall -b request "$SHOP" 500 | grep -qE 'blocked +shop::refresh_rates, in .*sleep'
	trace -f shop::serialize --allocations -- "$SHOP" 250
	expect_equal "$(totals '.[0].allocated_bytes > 1e9')" true
}

@test "sample --cargo builds with line tables" {
	cargo new --quiet --vcs none spinner
	cat >spinner/src/main.rs <<-'END'
		#[inline(always)]
		fn inlined(step: u64) -> u64 { (0..100).fold(step, |sum, more| std::hint::black_box(sum ^ more)) }
		fn main() { println!("{}", (0..2_000_000).fold(0, |sum, step| sum ^ inlined(step))) }
	END
	"$RUST_PERF" sample --cargo --release --manifest-path spinner/Cargo.toml
	expect_equal "$(figure spinner::inlined '.total_percent > 10')" true
}

has_second_of_main() {
	"$RUST_PERF" report -t 1s 2>/dev/null | grep -q ' main$'
}

@test "a long run of samples is one call, also in a recording that has no end yet" {
	echo 'int main(void) { for (;;); }' | gcc -xc -o spin -
	start log "$RUST_PERF" sample --wall ./spin
	eventually has_second_of_main
	kill "$PID"
	wait "$PID" || expect_equal "$(info .is_complete)" true
	has_second_of_main
	expect_equal "$("$RUST_PERF" replay | grep -c 'events lost')" 0
}
