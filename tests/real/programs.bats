#!/usr/bin/env bats
# Real programs, each a private copy, so that no other process is probed.

ENGINE=kernel
load ../service_helpers

RELEASE=$BUILD/cargo/release
PG=/usr/lib/postgresql/15

# start_postgres [LAUNCHER...]
start_postgres() {
	# The server finds its libraries and shared files relative to its executable.
	mkdir -p usr/lib/postgresql/15/bin
	ln -s /usr/share usr/share
	ln -s $PG/lib usr/lib/postgresql/15/lib
	NAME=postgres$RANDOM
	cp $PG/bin/postgres "usr/lib/postgresql/15/bin/$NAME"
	"${NOBODY[@]}" $PG/bin/initdb --no-sync --auth=trust --username=tester --locale=C data >/dev/null
	start server.log "${NOBODY[@]}" "$@" "$SCRATCH/usr/lib/postgresql/15/bin/$NAME" -D data -k "$SCRATCH" \
		-c listen_addresses= -c fsync=off -c autovacuum=off
	SERVER=$PID
	eventually grep -q "ready to accept" server.log
}

# Four clients that connect now, and each send 200 + 50 statements.
send_statements() {
	local clients=()
	{ yes 'select 1;' | head -n 200 && yes "select 'é';" | head -n 50; } >statements.sql
	for _ in 1 2 3 4; do
		start client.log $PG/bin/psql -X -q -h "$SCRATCH" -U tester -d postgres -f statements.sql
		clients+=("$PID")
	done
	for client in "${clients[@]}"; do wait "$client"; done
}

@test "PostgreSQL's statements are counted exactly, across backends forked after the attach" {
	start_postgres
	attach plain.json -n "$NAME" -b query
	plain=$TRACER
	attach split.json -n "$NAME" -b 'postgresql:query' --by str:arg0 --attach perf
	send_statements
	kill -TERM "$SERVER"
	wait "$plain"
	wait "$TRACER"
	expect_totals count=1000 plain.json
	expect_counts "postgresql:query[select 'é';]=200 postgresql:query[select 1;]=800" split.json
}

@test "PostgreSQL is counted exactly by its pid file with --children, and by its unit" {
	make_unit
	start_postgres
	for pid in "$SERVER" $(pgrep -P "$SERVER"); do echo "$pid" >"$GROUP/cgroup.procs"; done
	attach alone.json -p "$(head -n 1 data/postmaster.pid)" -b query
	tracers=("$TRACER")
	attach children.json -p "$SERVER" --children -b query
	tracers+=("$TRACER")
	attach unit.json --cgroup "$UNIT" -f PortalRun
	send_statements
	interrupt "$TRACER"
	kill -TERM "$SERVER"
	for tracer in "${tracers[@]}"; do wait "$tracer"; done
	expect_totals count=1000 children.json
	expect_totals count=1000 unit.json
	expect_equal "$(totals '.[0].engine' children.json) $(totals '.[0].engine' unit.json)" "kernel inproc"
	expect_contains "$(cat alone.json.log)" "add --children"
}

@test "PostgreSQL's failed statements are abandoned and not stuck, while one that waits is" {
	start_postgres
	attach out.json -n "$NAME" -b query --stuck 200ms --by str:arg0
	{ yes 'select 1/0;' | head -n 300 && printf '%s\n' '\! sleep 0.4' 'select pg_sleep(0.8);'; } >statements.sql
	$PG/bin/psql -X -q -h "$SCRATCH" -U tester -d postgres -f statements.sql &>client.log
	interrupt "$TRACER"
	expect_totals "count=1 abandoned=300"
	expect_equal "$(of stuck 'map(.["label"])')" '["select pg_sleep(0.8);"]'
	kill -TERM "$SERVER"
	wait "$SERVER"
}

@test "PostgreSQL's transactions end by a commit or an abort" {
	start_postgres
	attach out.json -n "$NAME" -b transaction --start transaction__start --end 'transaction__[ac]*' --by pid
	{ yes 'select 1/0;' | head -n 30 && yes 'begin; rollback; select 1;' | head -n 10; } >statements.sql
	backend=$($PG/bin/psql -XqAt -h "$SCRATCH" -U tester -d postgres -c 'select pg_backend_pid()' -f statements.sql 2>client.log | sed -n 1p)
	interrupt "$TRACER"
	# A backend makes one of its own as it starts.
	expect_equal "$(totals "map(select(.[\"label\"] == \"$backend\") | [.span, .count, .abandoned + .in_flight])")" \
		'[["postgresql:transaction",52,0],["postgresql:transaction__start..transaction__[ac]*",52,0]]'
	kill -TERM "$SERVER"
	wait "$SERVER"
}

@test "a launched PostgreSQL is timed without privileges" {
	cp "$RUST_PERF" .
	start_postgres ./rust_perf -b query --by str:arg0 --format json -o out.json --
	send_statements
	kill -TERM "$(head -n 1 data/postmaster.pid)"
	wait "$SERVER"
	expect_counts "postgresql:query[select 'é';]=200 postgresql:query[select 1;]=800"
	expect_gaps ""
}

@test "a PostgreSQL under load is attached in process by its own user, with exact counts and no failed transaction" {
	start_postgres
	bench=("$PG/bin/pgbench" -h "$SCRATCH" -U tester postgres)
	"${bench[@]}" -i -q
	start load.log "${bench[@]}" -n -c 3 -T 12 -P 1
	load=$PID
	eventually grep -q progress load.log
	cp "$RUST_PERF" . && RUST_PERF=./rust_perf RUN_AS=("${NOBODY[@]}")
	yes 'select pg_backend_pid();' | head -n 250 >statements.sql
	for way in probes function probes; do
		spans=(-b query --where 'str:arg0 == "select pg_backend_pid();"')
		[ $way = probes ] || spans=(-f pg_backend_pid)
		rm -f out.json
		attach out.json -n "$NAME" "${spans[@]}"
		for _ in 1 2 3 4; do $PG/bin/psql -X -q -h "$SCRATCH" -U tester -d postgres -f statements.sql >/dev/null; done
		interrupt "$TRACER"
		expect_equal "$(totals '.[0] | [.count, .dropped, .engine]')" '[1000,0,"inproc"]'
		expect_equal "$(of gap 'map(.reason)')" "[]"
	done
	kill -0 "$load"
	wait "$load"
	expect_contains "$(cat load.log)" "number of failed transactions: 0"
	kill -TERM "$SERVER"
	wait "$SERVER"
}

@test "a tokio service under load is attached in process, with exact counts and no failed request" {
	expect_exact_under_load "$RELEASE/echo"
}

@test "CPython's function calls recurse, and are each timed, also without privileges" {
	private_copy /usr/bin/python3.11
	cp "$RUST_PERF" .
	for ENGINE in kernel inproc; do
		RUST_PERF=./rust_perf PYTHONHOME=/usr trace -b function --where 'str:arg1 == fib' -- "./$NAME" -S -c '
import sys
sys.setprofile(lambda *event: None)  # 3.11 reaches these probes only on its tracing path
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
fib(15)'
		expect_equal "$(totals '.[0] | [.count, .dropped, .in_flight]')" "[1973,0,0]"
		rm out.json
		RUN_AS=("${NOBODY[@]}")
	done
}

@test "the Rust example on the probe crate is counted when attached while it runs" {
	private_copy "$RELEASE/test1"
	start test1.log "./$NAME" 100
	attach out.json -n "$NAME" -b loop,add,sub --by arg0
	wait "$TRACER"
	# The first round seen whole tells exactly how many there were from then on.
	expect_equal "$(totals 'map(select(.span == "test1:loop" and .count > 0)) |
		(.[0]["label"] | tonumber) as $first | map(.count) == [range($first; 100) | 1]')" true
	expect_equal "$(totals 'map(select(.span == "test1:add" and .count > 0)) |
		(.[0]["label"] | tonumber) + length == 100 and all(.min_ns >= 10e6)')" true
}

@test "a tokio service on the probe crate pairs by key" {
	trace -b request --key arg0 --by str:arg1:arg2 -- "$RELEASE/keyed_service" 10000
	expect_counts "service:request[/home]=7500 service:request[/search]=2500"
	expect_totals count=10000
	expect_equal "$(totals '.[1].min_ns >= 20e6')" true
}

# check_both_engines PROGRAM ARGUMENT COUNTS
check_both_engines() {
	cp "$RUST_PERF" .
	private_copy "$1"
	unprivileged ./rust_perf -b '*' --by label --format json -o user.json -- "./$NAME" "$2"
	expect_counts "$3" user.json
	attach root.json -n "./$NAME" -b '*' --by label
	"./$NAME" "$2"
	interrupt "$TRACER"
	expect_counts "$3" root.json
	expect_equal "$(totals '.[0].engine' user.json) $(totals '.[0].engine' root.json)" "inproc kernel"
}

@test "an unprivileged user times the tokio example, and the kernel engine agrees" {
	check_both_engines "$RELEASE/service" 10000 \
		"service:query_database=12500 service:request[/home]=7500 service:request[/search]=2500"
}

@test "an unprivileged user times the interpreter example, and the kernel engine agrees" {
	check_both_engines "$RELEASE/examples/interpreter" 1000 \
		"vm:eval[add]=2000 vm:eval[fib]=2000 vm:eval[mul]=1000 vm:lex=1000 vm:parse=1000"
}
