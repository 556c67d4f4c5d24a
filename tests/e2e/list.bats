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
