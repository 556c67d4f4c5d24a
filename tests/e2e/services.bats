#!/usr/bin/env bats
# A service as the target: several pids, a process with its children, and a cgroup.

load ../daemon_helpers
load ../service_helpers

# start_master WORKERS [LAUNCHER...]: a private copy of prefork. Sets $MASTER and WORKERS.
start_master() {
	needs_root
	[ -e prefork ] || { cp "$TARGETS/${PROGRAM:-prefork}" prefork && mkfifo commands; }
	start master.log "${@:2}" ./prefork serve "$1"
	MASTER=$PID
	eventually grep -q ready master.log
	read -ra WORKERS <"/proc/$MASTER/task/$MASTER/children" || true
	SAID=ready
}

has_said() {
	[ "$(tr '\n' ' ' <master.log)" = "$SAID " ]
}

# tell WORD...: the master obeys, and logs what it would untraced.
tell() {
	SAID+=" $*"
	echo "$*" >commands
	eventually has_said
}

quit() {
	tell quit
	wait "$MASTER"
}

# expect_calls COUNT GAPS [FILE]
expect_calls() {
	expect_equal "$(jq -rs '[(map(select(.type == "total")) | (map(.count) | add), (map(.unmatched + .abandoned + .dropped) | add)),
		(map(select(.type == "gap")) | length)] | join(" ")' "${3:-out.json}")" "$1 0 $2" || fail "$(cat "${3:-out.json}.log")"
}

@test "-p takes a list as pgrep and pidof print it, and covers those processes alone" {
	start_master 4
	attach kernel.json --engine kernel -b request -p "$MASTER, ${WORKERS[0]}" -p "${WORKERS[1]} $MASTER"
	kernel=$TRACER
	attach out.json --engine inproc -f prefork_request -p "${WORKERS[2]},$MASTER"
	tell work call grandchild exec
	quit
	wait "$kernel"
	wait "$TRACER"
	expect_calls 201 0 kernel.json
	expect_calls 101 0
}

@test "--children counts workers, later children and orphans, and ends with the last" {
	start_master 2
	attach kernel.json --engine kernel -b request -p "$MASTER" --children
	kernel=$TRACER
	attach out.json --engine inproc -f prefork_request -p "$MASTER" --children
	./prefork calls 7 &
	wait $!
	tell work grandchild reload reload work call
	quit
	wait "$kernel"
	wait "$TRACER"
	expect_calls 411 0 kernel.json
	# It cannot tell whose the outsider was, if that has ended before it is looked at.
	expect_equal "$(totals 'map(.count)') $(of gap 'map(select(.pid)) | length')" "[411] 0"
}

@test "in process, a program that a worker runs is a gap" {
	start_master 0
	attach out.json --engine inproc -f prefork_request -p "$MASTER" --children
	tell exec
	quit
	wait "$TRACER"
	expect_equal "$(of gap 'length > 0')" true
}

@test "--lib names the program that a shell is yet to run" {
	needs_root
	cp "$TARGETS/prefork" . && mkfifo go
	start shell.log sh -c 'read -r _ <go; ./prefork calls 5; ./prefork calls 6; echo done'
	shell=$PID
	attach out.json -p "$shell" --children --lib ./prefork -b request
	echo >go
	wait "$TRACER"
	expect_calls 11 0
	expect_equal "$(cat shell.log)" "done"
}

@test "the kernel engine keeps off a function that is patched in another service of the same program" {
	start_master 1
	attach out.json --engine inproc -f prefork_request -p "${WORKERS[0]}"
	mkdir other && mkfifo other/commands
	start other.log env -C other ../prefork serve 0
	eventually grep -q ready other.log
	expect_error 1 "process ${WORKERS[0]}" --engine kernel -f prefork_request -p "$PID" --children -d 0.01
	tell work
	quit
	wait "$TRACER"
	expect_calls 100 0
}

@test "a cgroup's processes count from when they join until they leave, also after a restart" {
	for mount in $UNIFIED $LEGACY; do
		make_unit "$mount"
		mkdir "$GROUP/inner" "$GROUP-not"
		start_master 3 "${INSIDE[@]}"
		echo "${WORKERS[0]}" >"$GROUP/inner/cgroup.procs"
		attach out.json --engine kernel -b request --cgroup "$UNIT"
		echo "${WORKERS[1]}" >"$GROUP-not/cgroup.procs"
		tell work grandchild exec
		./prefork calls 7 "$GROUP-not"
		./prefork calls 2 "$GROUP/inner"
		if [ "$mount" = "$UNIFIED" ]; then ./prefork into "$GROUP" 1; else ./prefork calls 1 "$GROUP"; fi
		quit
		# It counts even if rust_perf hears of it only afterwards.
		kill -STOP "$TRACER"
		eventually remove_cgroup "$GROUP"
		mkdir "$GROUP"
		"${INSIDE[@]}" ./prefork calls 20000
		kill -CONT "$TRACER"
		interrupt "$TRACER"
		expect_calls 21213 0
		rm out.json
	done
}

@test "in process, a cgroup's forks count exactly, and what joins or leaves is told of" {
	make_unit
	mkdir "$GROUP-not"
	start_master 2 "${INSIDE[@]}" sh -c '"$@"; exit' shell
	read -r worker _ <"/proc/${WORKERS[0]}/task/${WORKERS[0]}/children" || true
	attach out.json --engine inproc -b request --cgroup "$GROUP"
	tell work grandchild
	echo "$worker" >"$GROUP-not/cgroup.procs"
	eventually grep -q "process $worker has left $GROUP, but" out.json.log
	expect_equal "$(of gap length)" 0
	kill -STOP "$TRACER"
	"${INSIDE[@]}" ./prefork calls 5
	kill -CONT "$TRACER"
	quit
	interrupt "$TRACER"
	expect_equal "$(totals 'map(.count)')" "[210]"
	expect_contains "$(of gap 'map(.reason)')" "ran one of its programs, and ended"
	expect_contains "$(of gap 'map(.reason)')" "was moved into $GROUP, and may have ended"
}

@test "--listen waits for a unit, and counts across its restarts" {
	make_unit
	rmdir "$GROUP"
	serve daemon.log --cgroup "$UNIT.service" -b request
	mkdir "$GROUP"
	for count in 100 200; do
		start_master 1 "${INSIDE[@]}"
		eventually metric_is rust_perf_attached_processes 2
		tell work
		quit
		metric_is rust_perf_span_duration_seconds_count $count
		eventually metric_is rust_perf_attached_processes 0
		rmdir "$GROUP" && mkdir "$GROUP"
	done
	expect_contains "$(cat daemon.log)" "is not running; waiting for it"
	interrupt "$DAEMON"
}

@test "from inside a cgroup, rust_perf leaves out itself and its pipeline" {
	make_unit
	start_master 1 "${INSIDE[@]}"
	cp /bin/cat reader
	start run.log "${INSIDE[@]}" sh -c '"$0" --cgroup "$1" -f prefork_request --engine inproc --by comm --format json |
		./reader | ./reader >out.json' "$RUST_PERF" "$UNIT"
	pipeline=$PID
	eventually grep -q '"start"' out.json
	tell work
	kill -INT "$(pgrep -P "$pipeline" -x rust_perf)"
	wait "$pipeline"
	expect_counts "fn:prefork_request[prefork]=100"
	run "${INSIDE[@]}" sh -c '"$0" list --functions --cgroup "$1" | ./reader | ./reader' "$RUST_PERF" "$UNIT"
	expect_equal "$(cut -d ' ' -f 1 <<<"$output" | grep -e /reader -e /rust_perf$ -e /prefork | sort -u)" "$SCRATCH/prefork"
	quit
}

@test "sample and record take a service, and name it" {
	make_unit
	start_master 2 "${INSIDE[@]}"
	start sample.log "$RUST_PERF" sample --cgroup "$UNIT" -o samples.data
	sampler=$PID
	start record.log "$RUST_PERF" record -p "$MASTER" --children -f prefork_request -o calls.data
	eventually grep -q "sampling $SCRATCH/prefork (cgroup $UNIT) at" sample.log
	eventually grep -q recording record.log
	recorder=$PID
	start joiner.log "${INSIDE[@]}" sleep 600
	tell work burn grandchild
	quit
	wait "$recorder"
	eventually grep -q "now sampling process $PID, which has joined" sample.log
	interrupt "$sampler"
	expect_contains "$(cat sample.log)" prefork_burn
	expect_contains "$("$RUST_PERF" info calls.data)" "$SCRATCH/prefork (process $MASTER and its children)"
	expect_equal "$("$RUST_PERF" report --format json calls.data | jq -s 'map(.calls // 0) | add')" 210
}

@test "-p on an idle master names its workers and --children, while the run goes on" {
	start_master 2
	workers="its children, which run the same program (${WORKERS[0]} and ${WORKERS[1]}); add --children"
	start sample.log "$RUST_PERF" sample -p "$MASTER"
	attach out.json --engine inproc -p "$MASTER" -b request
	eventually grep -q sampling sample.log
	tell burn
	eventually grep -q "process $MASTER had no calls in .*$workers" out.json.log
	eventually grep -q "process $MASTER did .*$workers" sample.log
	quit
	wait "$TRACER"
	expect_contains "$(of warning '.[].text')" "$workers"
}

@test "-p tells of workers that have ended or that outwork their master, and not of idle ones" {
	PROGRAM=prefork_no_exec start_master 0
	attach out.json --engine inproc -p "$MASTER" -b request
	tell grandchild
	interrupt "$TRACER"
	expect_contains "$(cat out.json.log)" "run the same program (they have ended); add --children"
	quit
	start_master 2
	attach busy.json --engine inproc -p "$MASTER" -b request
	tell call
	interrupt "$TRACER"
	expect_equal "$(totals 'map(.count)' busy.json) $(cat busy.json.log)" "[1] "
	attach few.json --engine inproc -p "$MASTER" -b request
	tell call burn
	interrupt "$TRACER"
	expect_contains "$(cat few.json.log)" "did under a tenth of the work"
	quit
}

@test "a cgroup is found by its directory, by what /proc shows, and from inside its namespace" {
	make_unit
	start_master 0 "${INSIDE[@]}" sh -c '"$@"; exit' shell
	line=$(grep "$UNIT" "/proc/$MASTER/cgroup")
	for name in "$GROUP/" "$line" "${line##*:}" "$UNIT.service" "${SCRATCH##*/}.slice"; do
		expect_contains "$("$RUST_PERF" list --spans --cgroup "$name")" "prefork:request"
	done
	mkdir mount
	run "${INSIDE[@]}" unshare -Cm sh -c 'mount -t cgroup2 none mount && "$0" list --spans --cgroup "$PWD/mount"' "$RUST_PERF"
	expect_contains "$output" "prefork:request"
	cp "$RUST_PERF" .
	cp "$TARGETS/service" .
	start user.log "${INSIDE[@]}" "${NOBODY[@]}" ./service 0 gate
	eventually grep -q ready user.log
	run "${NOBODY[@]}" ./rust_perf list --spans --cgroup "$UNIT"
	expect_contains "$output" "cannot read process $MASTER"
	expect_contains "$output" "shop:order"
	expect_equal "$status" 0
	touch gate && wait "$PID"
	run unshare -pf --mount-proc "$RUST_PERF" list --cgroup "$GROUP"
	expect_contains "$output" "share its PID namespace"
	expect_error 1 "which have the spans (${WORKERS[0]}); add --children" -p "$MASTER" -b request
	expect_error 1 "\`rust_perf list --spans --cgroup $UNIT\`" --cgroup "$UNIT" -b requets
	quit
	expect_error 1 "none is seen in the cgroup $GROUP" --cgroup "$UNIT" -b request
	expect_error 1 "did you mean $UNIT.service?" --cgroup "${UNIT}x" -b request
	expect_error 1 "no such cgroup" --cgroup "$GROUP/missing" -b request
}

@test "a slip in naming a service is refused with its remedy" {
	expect_error 2 "has an empty place" -p 1,,2 -b a
	expect_error 2 "-p is empty" -p "" -b a
	expect_error 2 '"x" is not a valid number' -p 1,x -b a
	expect_error 2 "join the ids with commas" sample -p 1 2
	expect_error 2 "--children applies to -p" --children -n x -b a
	expect_error 2 "more than one target" -p 1 --cgroup x -b a
	expect_error 1 "no such process: 2147483647" -p "$$,2147483647" -b a
}

# bats test_tags=x86
@test "a child that is forked at any step of its parent's attach is unharmed, and timed" {
	needs_root
	cp "$TARGETS/forking" .
	start target.log ./forking
	target=$PID
	LD_PRELOAD=$TARGETS/libslow_writes.so SLOW_WRITES=40 attach out.json --engine inproc -p "$target" --children -f look --by '*number'
	eventually grep -q . target.log
	wait "$TRACER"
	expect_equal "$(cat target.log)" 80
	expect_equal "$(totals 'map(select(.count > 0) | "\(.["label"])=\(.count)") | sort | join(" ")')" "(unreadable)=80 0=160"
}
