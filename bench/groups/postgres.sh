# A real service: pgbench's select-only throughput, with one client, on a private copy of PostgreSQL.
# shellcheck shell=bash

peers bpftrace

pg=/usr/lib/postgresql/15
home=$scratch/postgres
server=$home$pg/bin/postgres
nobody=(setpriv --reuid=65534 --regid=65534 --clear-groups)
client=("$pg/bin/pgbench" -h "$home" -U bench postgres)

# The server finds its libraries and shared files relative to its executable.
chmod 755 "$scratch"
mkdir -p "${server%/*}"
ln -s /usr/share "$home/usr/share"
ln -s $pg/lib "$home$pg/lib"
cp $pg/bin/postgres "$server"
chown 65534 "$home"
cd "$home" || exit
"${nobody[@]}" $pg/bin/initdb --no-sync --auth=trust --username=bench --locale=C data >/dev/null
"${nobody[@]}" "$server" -D data -k "$home" -c listen_addresses= -c fsync=off 2>server.log &
server_pid=$!
until "${client[@]}" -i -q 2>/dev/null; do sleep 0.2; done

# On one CPU, so that where the scheduler puts the two does not decide the result.
taskset -cp 0 "$server_pid" >/dev/null
throughput() { taskset -c 0 "${client[@]}" -n -S -t 10000 | sed -n 's/^tps = \([0-9.]*\).*/\1/p'; }

# under NAME TRACER...: it prints a line once it is live. The machine's speed drifts by more than a
# tracer costs, so short untraced runs before and after give the case NAME_untraced.
under() {
	local before after tracer
	before=$(throughput)
	: >tracer.log
	"${@:2}" >tracer.log 2>&1 &
	tracer=$!
	until grep -q 'Tracing\|live' tracer.log; do sleep 0.1; done
	throughput
	kill "$tracer" && wait "$tracer"
	after=$(throughput)
	echo "$before $after" | awk '{ print ($1 + $2) / 2 }' >>"$scratch/$1_untraced.samples"
	grep -q 'count: [1-9]\|@@@' tracer.log
}
traced() { under our "$rust_perf" -n "$server" -b query; }
entered() { under entered "$rust_perf" -n "$server" -b query --engine inproc; }

# bpftrace raises semaphores only in the processes that it is given, unless the kernel does it.
peer_traced() {
	under peer bpftrace --usdt-file-activation -e "usdt:$server:postgresql:query__start { @s[tid] = nsecs; }
		usdt:$server:postgresql:query__done / @s[tid] / { @h = hist(nsecs - @s[tid]); delete(@s[tid]); }
		interval:ms:200 { printf(\"live\n\"); }"
}

rounds=$((3 * rounds)) measure traced entered peer_traced
kill "$server_pid" && wait "$server_pid"
compare "pgbench under rust_perf -b query / untraced" tps traced our_untraced
compare "untraced / pgbench under --engine inproc" tps entered_untraced entered 1.0101
compare "pgbench under bpftrace / untraced" tps peer_traced peer_untraced

# Two servers take turns, of which one was launched by rust_perf, without privileges.
cp -a data traced_data
cp "$rust_perf" .
"${nobody[@]}" taskset -c 0 "$server" -D data -k "$home" -c listen_addresses= -c fsync=off 2>server.log &
server_pid=$!
"${nobody[@]}" ./rust_perf -b query -o launched.txt -- \
	taskset -c 0 "$server" -D traced_data -k "$home" -p 5433 -c listen_addresses= -c fsync=off 2>launched.log &
tracer=$!
until grep -q 'ready to accept' server.log && grep -q 'ready to accept' launched.log; do sleep 0.1; done
launched() { PGPORT=5433 throughput; }
rounds=$((9 * rounds)) measure throughput launched
kill "$server_pid" "$(head -n 1 traced_data/postmaster.pid)" && wait "$server_pid" "$tracer"
grep -q 'count: [1-9]' launched.txt
compare "untraced / pgbench under a launching rust_perf" tps throughput launched 1.0101
