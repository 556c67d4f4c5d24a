# What the tests of real hosts share: private copies, a storm of tracers, and the verdict.
#
# A test describes its host in these variables:
#   NAME, HOST  the name of its private copy, and its process
#   SPANS       what tracers may time, each as its options
#   COUNTED     spans that only a counted request passes, and only once, with | between the options
#   PROTOCOL    that of client.py, and ADDRESS
#   READY       a command that succeeds once it serves, if it prints no port
#   QUIT        the signal that shuts it down, if no request does

ENGINE=kernel
load "$(dirname "${BASH_SOURCE[0]}")/../helpers"

HERE=$ROOT/tests/hosts
UNPACKED=$BUILD/hosts/root
PYTHON=/usr/bin/python3.11
SEED=${SEED:-$RANDOM}
# How many times longer things may take, as under an emulator.
export SLOWDOWN=${SLOWDOWN:-1}
# The eight hosts run two at a time.
STORM_SECONDS=$((${HOSTS_SECONDS:-80} / 4))

# "count" is a tracer whose counts are compared with the host's own. They take turns, so that even
# a short run has them all. Those in process add and remove hooks all the time, apart from the
# counted span's. The rest is left to chance.
TRACERS=(
	"count --engine inproc"
	"latency --engine inproc"
	"latency --engine kernel"
	"record --engine inproc"
	"count --engine kernel"
	"latency --engine inproc --by tid"
	"sample"
	"latency --engine inproc --slow 1ms"
	"latency --engine kernel --by arg0 --top 5"
	"count --engine inproc"
	"record --engine kernel"
	"latency --engine inproc --by comm -i 0.1"
	"latency --engine kernel --slow 1ms"
	"sample --wall"
)
ENDINGS=(duration duration interrupt interrupt interrupt kill kill stop early-{interrupt,kill,kill,stop})

# copy_libraries FILE...: those that the files need, into lib/.
copy_libraries() {
	local triplet
	triplet=$(uname -m)-linux-gnu
	mkdir -p lib
	LD_LIBRARY_PATH=/usr/lib/$triplet:$UNPACKED/usr/lib/$triplet ldd "$@" |
		awk '$2 == "=>" && $3 ~ /^\// && $3 !~ /jvm/ { print $3 }' | sort -u | xargs cp -t lib
}

# adopt PROGRAM [DIRECTORY]: copies it, its libraries and its loader, since a uprobe belongs to a
# file. Sets $NAME, and $LAUNCH to the command that runs the copy.
adopt() {
	local copy loader offset
	NAME=host$RANDOM$RANDOM
	copy=$SCRATCH/${2:-.}/$NAME
	cp "$1" "$copy"
	copy_libraries "$1"
	read -r offset loader < <(readelf -lW "$1" | awk '$1 == "INTERP" { at = $2; getline; print at, $NF }')
	loader=${loader%]}
	cp --parents "$loader" .
	# Without its first slash, the loader's path leads to the copy.
	printf '%s\0' "${loader#/}" | dd of="$copy" bs=1 seek=$((offset)) conv=notrunc status=none
	LAUNCH=("${NOBODY[@]}" env -i LC_ALL=C LD_LIBRARY_PATH="$SCRATCH/lib" "$copy")
}

# Sets $PROCESSES to the host and its children, which must run no code but the copies.
find_processes() {
	local pid
	mapfile -t PROCESSES < <(echo "$HOST" && pgrep -P "$HOST")
	for pid in "${PROCESSES[@]}"; do
		expect_equal "$(awk -v ours="$SCRATCH/" '$2 ~ /x/ && $6 ~ /^\// && index($6, ours) != 1 { print $6 }' "/proc/$pid/maps")" ""
	done
}

client() {
	"$PYTHON" -IS "$HERE/client.py" "$PROTOCOL" "$ADDRESS" "$@"
}

has_ended() {
	! kill -0 "$1" 2>/dev/null
}

# pick CHOICE...: sets $PICKED. A subshell would have random numbers of its own.
pick() {
	shift $((RANDOM % $#))
	PICKED=$1
}

# start_tracer ENDING SECONDS ARGUMENTS...: sets $OUTPUT, and adds a line to "outcomes" at its end.
start_tracer() {
	local tool=$RUST_PERF
	[[ $* != *inproc* || $tool != "$BUILD/rust_perf" ]] || tool=$BUILD/churner
	OUTPUT=tracers/$((++TRACERS_SO_FAR))
	{
		began=$(date +%T.%1N)
		outcome=$("$HERE/tracer.sh" "$OUTPUT" "$1" "$2" "$tool" "${@:3}" 2>/dev/null)
		echo "$began to $(date +%T.%1N) [$1 $2] ${*:3} => ${outcome:-FAULT: no outcome}" >>outcomes
	} 3>&- &
	ROUND+=($!)
}

# start_random_tracer KIND
start_random_tracer() {
	local words spans=() target=(-n "$NAME") ending ms=$((RANDOM % 600 + 10))
	read -ra words <<<"$1"
	pick "${SPANS[@]}"
	[[ $1 == sample* ]] || read -ra spans <<<"$PICKED"
	pick "${PROCESSES[@]}"
	((RANDOM % 2)) || target=(-p "$PICKED")
	pick "${ENDINGS[@]}"
	ending=$PICKED
	# An attach takes from some milliseconds to a second, by the size of the host.
	[[ $ending != early-* ]] || ms=$((ms >> RANDOM % 5))
	ms=$(((ms + 1) * SLOWDOWN))
	start_tracer "$ending" "$(printf %d.%03d $((ms / 1000)) $((ms % 1000)))" "${words[@]}" "${target[@]}" "${spans[@]}"
}

# count_exactly REQUESTS COMMAND OPTIONS...: with a tracer live, `COMMAND REQUESTS` makes
# the requests, and prints how many the host itself has counted.
count_exactly() {
	local requests=$1 command=$2 own traced tracer verdict=FAULT others=()
	# The counted span is the last that -b or -f names.
	[[ $* =~ .*-[bf]\ ([^ ]+) ]]
	local -x STEADY=${BASH_REMATCH[1]}
	pick "${SPANS[@]}"
	[[ $* != *inproc* || $* == *--where* ]] || read -ra others <<<"$PICKED"
	start_tracer on-request - latency "${@:3}" "${others[@]}"
	tracer=${ROUND[-1]}
	until [ -e "$OUTPUT.live" ] || has_ended "$tracer"; do sleep 0.03; done
	own=$("$command" "$requests" 2>&1) || true
	touch "$OUTPUT.enough"
	wait "$tracer"
	[ -e "$OUTPUT.live" ] || return 0
	traced=$(totals 'map(select(.span | endswith(":" + env.STEADY))) | "\(map(.count) | add) and dropped \(map(.dropped) | add)"' "$OUTPUT") || true
	[ "$own $traced" != "$requests $requests and dropped 0" ] || verdict=exact
	echo "$(date +%T.%1N) ${*:3} => $verdict: of $requests, the host counted $own, the tracer $traced" >>outcomes
}

ask_server() {
	local before
	before=$(client counter)
	client counted "$1"
	# nginx logs a request after its reply.
	sleep "${SLOWDOWN}e-1"
	echo $(($(client counter) - before))
}

# count_requests OPTIONS...
count_requests() {
	local spans target=(-n "$NAME")
	pick "${COUNTED[@]}"
	IFS='|' read -ra spans <<<"$PICKED"
	((RANDOM % 2)) || target=(-p "$HOST")
	[[ ${target[0]} != -p || ${#PROCESSES[@]} == 1 ]] || target+=(--children)
	count_exactly $((RANDOM % 200 + 50)) ask_server "$@" "${target[@]}" "${spans[@]}"
}

# tally OUTCOME [OPTIONS]
tally() {
	grep -c -e "${2:-}.* => $1" outcomes || true
}

# A refusal does no harm, but a storm of refusals proves nothing. A slow host stays in its calls for
# longer than a tracer waits.
shortfalls() {
	local kind
	for kind in "--engine inproc" "--engine kernel" sample; do
		[ $(($(tally worked "$kind") * SLOWDOWN)) -gt "$(tally refused "$kind")" ] || echo "most tracers with $kind did not work"
		[[ $kind == sample || $(tally exact "$kind") -gt 0 ]] || echo "no exact count with $kind"
	done
}

# is_storm_over TURN END: a short storm goes on until each kind has had a turn, and for two more
# turns each if refusals have left too little to judge by.
is_storm_over() {
	local laps=$(($1 / ${#TRACERS[@]}))
	if has_ended "$HOST" || [ "$(tally FAULT)" -ge 5 ]; then return 0; fi
	((SECONDS >= $2 && laps >= 1)) && [[ $laps -ge 3 || -z $(shortfalls) ]]
}

# storm COUNT_COMMAND: rounds of one to three tracers side by side. The same seed gives the same
# tracers, endings and pauses.
storm() {
	local end=$((SECONDS + STORM_SECONDS)) turn=0 kind companions words
	mkdir tracers
	touch outcomes
	RANDOM=$((SEED + $(cksum <<<"$BATS_TEST_DESCRIPTION" | cut -d ' ' -f 1) % 10000))
	until is_storm_over $turn $end; do
		kind=${TRACERS[turn++ % ${#TRACERS[@]}]}
		ROUND=()
		for ((companions = RANDOM % 3; companions > 0; companions--)); do
			pick "${TRACERS[@]/#count/latency}"
			# The engines may keep each other out of a file, and a count must not be refused.
			[[ $kind != count* || $PICKED == sample* ]] || PICKED="latency${kind#count}"
			start_random_tracer "$PICKED"
		done
		read -ra words <<<"$kind"
		if [[ $kind == count* ]]; then "$1" "${words[@]:1}"; else start_random_tracer "$kind"; fi
		wait "${ROUND[@]}"
		rm -f tracers/*
		sleep "0.$((RANDOM % 3))$((RANDOM % 10))"
	done
}

# Notes a fault and goes on, so that one run shows them all.
note_fault() {
	printf '%s\n' "$@" >>faults
}

# expect_same WHAT GOT WANTED
expect_same() {
	[ "$2" = "$3" ] || note_fault "$1 should be:" "$3" "but is:" "$2"
}

expect_no_faults() {
	local host=${BATS_TEST_DESCRIPTION%% *}
	echo "# $host: $(tally worked) tracers worked, $(tally refused) refused," \
		"$(tally 'cut off') cut off while attaching, $(tally exact) exact counts" >&3
	sed -n 's/.* => refused: //p' outcomes | sed "s,$SCRATCH/,,g; s/[0-9]\+/N/g" | sort | uniq -c | sed 's/^/# /' >&3
	shortfalls >>faults
	grep -e '=> FAULT' outcomes >>faults || true
	[ -s faults ] || return 0
	cp outcomes "$BUILD/hosts/$host.log"
	fail "$(cat faults)" "The tracers are listed in $BUILD/hosts/$host.log. To replay:" \
		"SEED=$SEED HOSTS_SECONDS=$((STORM_SECONDS * 4)) make test-hosts HOSTS=$host"
}

# start_server ARGUMENTS...
start_server() {
	rm -f stop
	start host.log "${LAUNCH[@]}" "$@"
	HOST=$PID
	if [ "$PROTOCOL" = echo ]; then
		eventually test -s host.log
		ADDRESS=$(head -n 1 host.log)
	else
		eventually "${READY[@]}" || fail "$(cat host.log)"
		# For its workers to start.
		sleep "$((5 * SLOWDOWN))e-1"
	fi
}

# Writes its status and its log, without the numbers and dates that differ from run to run.
stop_server() {
	local status=0
	if [ -n "${QUIT:-}" ]; then kill "-$QUIT" "$HOST" || true; else client quit 2>/dev/null || true; fi
	PATIENCE_SECONDS=$((30 * SLOWDOWN)) eventually has_ended "$HOST" || kill -KILL "$HOST"
	wait "$HOST" || status=$?
	echo "status $status" >"$1"
	sed -E 's/[0-9]+ [A-Z][a-z]{2} [0-9]{4}/DATE/; s/[0-9]+/N/g' host.log >>"$1"
}

# expect_unharmed_server ARGUMENTS...: runs it untraced for a moment, and then in a storm.
expect_unharmed_server() {
	local load
	start_server "$@"
	touch stop
	client load
	stop_server untraced
	expect_equal "$(head -n 1 untraced)" "status 0"

	start_server "$@"
	find_processes
	start load.log client load
	load=$PID
	storm count_requests
	touch stop
	wait "$load" || note_fault "the load failed:" "$(cat load.log)"
	stop_server traced
	expect_same "its status and log" "$(cat traced)" "$(cat untraced)"
	expect_no_faults
}
