#!/usr/bin/env bats

load ../helpers

@test "list prints one probe a line, without privileges, however the file is named" {
	cp "$RUST_PERF" "$TARGETS/libtarget.so" .
	expected=$'./libtarget.so lib:call__end\n./libtarget.so lib:call__start'
	expect_equal "$(unprivileged ./rust_perf list ./libtarget.so)" "$expected"
	expect_equal "$(unprivileged ./rust_perf list -l ./libtarget.so)" "$expected"
}

# bats test_tags=tools
@test "list agrees with readelf on every site" {
	expect_equal "$("$RUST_PERF" list --format json "$TARGETS/arg_types" | jq -r '. as $probe | .sites[] |
		"\($probe.name) \(.address) \(.semaphore) \(.args | join(" "))"' | sort)" \
		"$(readelf -n "$TARGETS/arg_types" | tr -d , | while read -r key first _ _ _ last; do
			case $key in
			Name:) name=$first ;;
			Location:) printf '%s %d %d ' "$name" "$first" "$last" && read -r _ args && echo "$args" ;;
			esac
		done | sort)"
}

@test "list takes a glob" {
	cp "$TARGETS/names" .
	expect_equal "$("$RUST_PERF" list names 'two:*' | xargs)" "names two:twin__end names two:twin__start"
	expect_equal "$("$RUST_PERF" list names '*__done')" "names one:a__done"
	expect_error 1 "no such probe" list names zzz
}

@test "-v shows one semaphore for all the sites of a name, and -vv each site" {
	run "$RUST_PERF" list -vv "$TARGETS/names" inlined__start
	[[ ${lines[0]} =~ \[3\ sites,\ semaphore\ (0x[0-9a-f]+)\]$ ]]
	expect_equal "$(grep -c "^  site 0x.*, semaphore ${BASH_REMATCH[1]}$" <<<"$output")" 3
	expect_contains "$("$RUST_PERF" list -vv "$TARGETS/arg_types" constants | tr -d '$')" 'arg1 -4@-1'
}

@test "--spans shows the pairs that can be timed" {
	expect_equal "$("$RUST_PERF" list --spans "$TARGETS/names" | cut -d ' ' -f 2 | xargs)" \
		"one:a one:b one:c one:d one:e one:f one:g one:inlined one:twin two:twin"
	expect_equal "$("$RUST_PERF" list --spans --format json "$TARGETS/names" d | jq -c 'del(.path)')" \
		'{"type":"span","provider":"one","name":"d","start":"d__entry","ends":["d__return"]}'
}

@test "-p and -n include the libraries that are mapped" {
	cp "$TARGETS/libtarget.so" .
	private_copy "$TARGETS/library_user"
	start target.log "./$NAME" 1 never
	expect_equal "$("$RUST_PERF" list --spans -n "$NAME")" "$SCRATCH/libtarget.so lib:call"
	expect_equal "$("$RUST_PERF" list --spans -p "$PID")" "$SCRATCH/libtarget.so lib:call"
}

@test "a path with control bytes stays text" {
	cp "$TARGETS/libtarget.so" $'a\e[1m\xff'
	expect_equal "$("$RUST_PERF" list --spans a*)" 'a\x1b[1m\xff lib:call'
	expect_equal "$("$RUST_PERF" list --spans --format json a* | jq .path)" '"a\u001b[1m\\xff"'
}

build_inlining() {
	cat >app.c <<-'END'
		#include <unistd.h>
		volatile int tripled;
		static inline __attribute__((always_inline)) int fetch(const char *path, int tries)
		{
			int total = getppid();
			return total + access(path, tries);
		}
		static inline __attribute__((always_inline)) int triple(int n) { return tripled = 3 * n; }
		__attribute__((noipa)) char *request(char **words, int count, ...) { return words[fetch(*words, count) & 1]; }
		int main(int count, char **words) { return triple(!request(words, count) + count) == 0; }
	END
	gcc -O2 -g -o app app.c
}

@test "--functions lists what was inlined under its own name, and says whether it can be counted" {
	build_inlining
	expect_equal "$("$RUST_PERF" list --functions app '[a-z]*' | xargs)" "app fetch app main app request"
	run -0 "$RUST_PERF" list --functions -v app fetch,triple
	expect_equal "$(cut -d : -f 1 <<<"$output")" "$(printf '%s\n' 'app fetch' '  int fetch(const char *path, int tries)' \
		'  only inlined, in 1 place, which can be counted' 'app triple' '  int triple(int n)' \
		'  only inlined, in 1 place, which cannot be counted')"
	expect_contains "$output" "cannot be counted: one of its copies has no call and no loop"
	expect_equal "$("$RUST_PERF" list --functions --format json app '[frt]*' |
		jq -sc 'map([.type, .name, (.instances | length), .inlined_copies, .uncountable != null])')" \
		'[["inlined_function","fetch",0,1,false],["function","request",1,0,false],["inlined_function","triple",0,1,true]]'
}

@test "--functions gives signatures in JSON and on a terminal" {
	build_inlining
	expect_equal "$("$RUST_PERF" list --functions --format json app request | jq -c .signatures)" \
		'[{"text":"char *request(char **words, int count, ...)","parameters":[{"name":"words","type":"char **"},{"name":"count","type":"int"}],"result":"char *"}]'
	expect_contains "$(script -qec "'$RUST_PERF' list --functions app main" /dev/null </dev/null)" "  int main(int count, char **words)"
}

@test "--functions lists imports by the names that -f takes" {
	build_inlining
	expect_equal "$("$RUST_PERF" list --functions app 'import:*' | xargs)" "app import:access app import:getppid"
	expect_equal "$("$RUST_PERF" list --functions --format json app import:access | jq -c '[.type, .call_sites]')" '["imported_function",1]'
}
