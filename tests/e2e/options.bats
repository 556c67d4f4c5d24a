#!/usr/bin/env bats
# No option is passed over. The trials are in tests/options/table.txt.

load ../daemon_helpers

COUNT=rust_perf_span_duration_seconds_count

@test "each option that a --help names is tried with its subcommand" {
	run "$ROOT/tests/options/try.sh" "$RUST_PERF" untried
	[[ $output =~ ^[0-9]{3,}\ pairs$ ]] || fail "add rows to tests/options/table.txt for:" "$output"
}

@test "an option changes a view of saved results, and is refused where it can change nothing" {
	run "$ROOT/tests/options/try.sh" "$RUST_PERF" quick
	[[ $output =~ ^[0-9]+\ trials$ ]] || fail "$output"
}

@test "a second file or function does not silently replace the first" {
	expect_error 2 "--callers is given twice" callgrind --input any --callers a --callers b
	expect_error 2 "-o is given twice" report -o a -o b
	expect_error 2 "--key is given twice" -b work --key arg0 --key arg1 -- "$WORKLOAD"
}

labels() {
	curl -fs "$URL" | sed -n "s/^$COUNT.*label=\"\(.*\)\"} /\1=/p" | xargs
}

@test "--top bounds the labels of a scrape, and none of its counts falls" {
	gcc -I"$ROOT/include" -x c -o labeller - <<-'END'
		#include <probe.h>
		#include <stdio.h>
		int main(void)
		{
			FILE *words = fopen("words", "r");
			for (int label; fscanf(words, "%d", &label) == 1 && label; ) {
				if (label < 0 && fopen("counted", "w"))
					continue;
				PROBE(t, q__start, label);
				PROBE(t, q__end);
			}
		}
	END
	mkfifo words
	exec 5<>words
	serve daemon.log -b q --by arg0 --top 2 --buckets 7s -- ./labeller
	echo 1 1 >&5
	eventually metric_is $COUNT 2
	expect_equal "$(labels)" "1=2"
	echo 2 3 3 3 4 4 -1 >&5
	eventually test -e counted
	expect_equal "$(labels)" "1=2 3=3 (other)=3"
	echo 4 4 4 4 1 >&5
	eventually metric_is $COUNT 13
	expect_equal "$(labels)" "1=3 3=3 (other)=7"
	expect_equal "$(curl -fs "$URL" | grep -o 'le="[^"]*"' | sort -u | xargs)" "le=+Inf le=7"
	echo 0 >&5
	wait "$DAEMON"
}
