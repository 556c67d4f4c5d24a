#!/usr/bin/env bats
# Debian's servers and dd, in a storm of tracers.

load hosts

@test "nginx is unharmed, and counted as in its log" {
	adopt "$UNPACKED/usr/sbin/nginx"
	cp "$HERE/nginx.conf" .
	PROTOCOL=nginx ADDRESS=nginx.socket QUIT=QUIT READY=(test -S nginx.socket)
	SPANS=("-f ngx_http_process_request" "-f ngx_http_*_filter" "-f ngx_process_events_and_timers"
		"-f ngx_p* -f ngx_event*" "-f malloc -f free" "-f epoll_wait -f writev")
	COUNTED=("-f|ngx_http_auth_basic_user")
	expect_unharmed_server -p "$SCRATCH" -c nginx.conf -e stderr
}

@test "Redis is unharmed, and counted as in its commandstats" {
	# The one executable is the server under any other name.
	adopt "$UNPACKED/usr/bin/redis-check-rdb"
	PROTOCOL=redis ADDRESS=redis.socket QUIT=TERM READY=(grep -qi "ready to accept" host.log)
	SPANS=("-f processCommand" "-f [gs]etCommand" "-f ae*" "-f lua*" "-f dict* -f sds*"
		"-f malloc -f free" "-f epoll_wait -f read -f write")
	COUNTED=("-f|incrCommand")
	expect_unharmed_server --port 0 --unixsocket "$ADDRESS" --save ''
}

@test "PostgreSQL is unharmed, and counted as by its sequence" {
	# It finds its other files relative to its executable.
	local bin=usr/lib/postgresql/15/bin
	(cd "$UNPACKED" && cp -r --parents $bin/{initdb,postgres} $bin/../lib/{plpgsql,dict_snowball}.so usr/share/postgresql "$SCRATCH")
	adopt $bin/postgres $bin
	copy_libraries "$UNPACKED/$bin/initdb"
	"${NOBODY[@]}" env LD_LIBRARY_PATH="$SCRATCH/lib" sh -ec '
		"$0/initdb" --no-sync --auth=trust --username=tester --locale=C data
		"$0/postgres" --single -D data -F postgres' $bin >setup.log 2>&1 <<-SQL || fail "$(cat setup.log)"
		create sequence counted
		create table accounts as select generate_series(0, 1) as id, 0::bigint as balance
	SQL
	PROTOCOL=postgres ADDRESS=.s.PGSQL.5432 QUIT=TERM READY=(grep -q "ready to accept" host.log)
	SPANS=("-b query" "-b sort,query__* -f PortalRun" "-b *" "-f Exec*Node" "-f heap_* -f LWLock*"
		"-f WaitEventSetWait" "-f malloc -f free" "-f epoll_wait -f send")
	COUNTED=("-f|nextval_oid" "-b|query|--where|str:arg0 == \"select nextval('counted')\"")
	# No line of its log may depend on how long it runs.
	expect_unharmed_server -D data -k "$SCRATCH" -F -c listen_addresses= -c jit=off -c autovacuum=off \
		-c log_checkpoints=off -c dynamic_shared_memory_type=mmap
}

# take_records COUNT: reads from the dd of count_records, and prints how many it says it has read.
take_records() {
	[ "$(timeout $((30 * SLOWDOWN)) cat gate | cksum)" = "$(head -c $(($1 * 4096)) random | cksum)" ] || echo "other bytes, and"
	eventually grep -q 'records out' counted.log
	sed -n 's/+0 records in$//p' counted.log
}

# A dd's counter shows only at its end, so each count has a dd of its own, which waits at a gate.
count_records() {
	local records=$((RANDOM % 200 + 50))
	start counted.log "${LAUNCH[@]}" if=random of=gate bs=4096 count=$records
	eventually test "/proc/$PID/fd/0" -ef random
	count_exactly "$records" take_records "$@" -p "$PID" -f read
	wait "$PID" || note_fault "a counted dd ended with status $?"
}

# read_slowly SIZE COUNT: prints the checksum of that many records, and makes dd outlast the storm.
read_slowly() {
	local left
	for ((left = $2; left > 0; left--)); do
		until [ -e stop ]; do
			sleep 0.25
			((left == 1)) || break
		done
		head -c "$1"
	done <pipe | cksum
}

@test "dd is unharmed, and counted as by its records" {
	local reader size=$((16 / SLOWDOWN << 20)) records=$(((STORM_SECONDS * 4 + 100) * SLOWDOWN)) status=0
	adopt /usr/bin/dd
	head -c 1M /dev/urandom >random
	mkfifo -m 666 gate pipe
	SPANS=("-f read" "-f write" "-f mem* -f str*len" "-f __errno_location")
	start reader.log read_slowly $size $records
	reader=$PID
	# A signal or a stop cuts a long read of /dev/zero short.
	start host.log "${LAUNCH[@]}" if=/dev/zero of=pipe bs=$size count=$records status=noxfer
	HOST=$PID
	eventually test -p "/proc/$HOST/fd/1"
	find_processes
	storm count_records
	touch stop
	eventually has_ended "$HOST"
	wait "$HOST" || status=$?
	wait "$reader"
	expect_same "its status and log" "$status $(cat host.log)" "0 $records+0 records in"$'\n'"$records+0 records out"
	expect_same "the checksum" "$(cat reader.log)" "$(head -c $((size * records)) /dev/zero | cksum)"
	expect_no_faults
}
