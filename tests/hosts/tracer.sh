#!/bin/bash
# Usage: tracer.sh OUTPUT ENDING SECONDS RUST_PERF latency|record|sample ARGUMENTS...
# Runs one tracer, and ends it in one of these ways:
#   duration                    by -d SECONDS
#   interrupt, kill             by that signal, SECONDS after it is live
#   early-interrupt, early-kill the same, SECONDS after its start
#   stop, early-stop            it is stopped at that time for a while, and later interrupted
#   on-request                  it is interrupted once OUTPUT.enough is there
# Prints what came of it: "worked", "refused: WHY", "cut off" before it was live, or "FAULT: WHAT".
# shellcheck disable=SC2317 # await calls the conditions
set -u

output=$1 ending=$2 seconds=$3 rust_perf=$4 subcommand=$5
shift 3
# Each is far more than an idle machine takes, which for Ctrl-C is under a second.
ATTACH_LIMIT_MS=30000
INTERRUPT_LIMIT_MS=3000
# More than client.py lets an answer take.
STOPPED_SECONDS=2

conclude() {
	echo "$*"
	exit
}

has_ended() {
	! kill -0 "$tracer" 2>/dev/null
}

is_live() {
	grep -qs -e '^{"type":"start"' -e 'Hit Ctrl-C to end' "$output" "$output.log"
}

is_live_or_has_ended() {
	is_live || has_ended
}

is_done_with() {
	[ -e "$output.enough" ] || has_ended
}

# This clock stands still while the tracer waits for a processor, which is the machine's fault.
now_ms() {
	read -r _ QUEUED_NS _ 2>/dev/null <"/proc/$tracer/schedstat"
	NOW_MS=$((${EPOCHREALTIME//[^0-9]/} / 1000 - ${QUEUED_NS:-0} / 1000000))
}

# await MILLISECONDS EVENT CONDITION
await() {
	now_ms
	local deadline_ms=$((NOW_MS + $1 * SLOWDOWN))
	until "$3"; do
		now_ms
		if [ "$NOW_MS" -gt "$deadline_ms" ] && ! "$3"; then
			kill -KILL "$tracer"
			conclude "FAULT: no $2 within $(($1 * SLOWDOWN)) ms"
		fi
		sleep 0.03
	done
}

signal() {
	has_ended || kill "-$1" "$tracer" 2>/dev/null
}

has_results() {
	if [ "$subcommand" = latency ]; then
		grep -q '^{"type":"total"' "$output"
	else
		"$rust_perf" info --format json "$output" 2>/dev/null | grep -q '"is_complete":true'
	fi
}

options=(-o "$output")
[ "$subcommand" != latency ] || options+=(--format json)
[ "$ending" != duration ] || options+=(-d "$seconds")
# A shell has what it runs in the background ignore SIGINT.
env --default-signal=INT "$@" "${options[@]}" >/dev/null 2>"$output.log" &
tracer=$!
# Until env has run, a SIGINT would be lost.
while read -r name 2>/dev/null <"/proc/$tracer/comm" && [[ $name == tracer.sh || $name == env ]]; do
	sleep 0.002
done

[[ $ending == early-* ]] || await $ATTACH_LIMIT_MS attach is_live_or_has_ended
if [ "$ending" = on-request ]; then
	has_ended || touch "$output.live"
	await 120000 request is_done_with
else
	has_ended || sleep "$seconds"
fi
has_ended && ended_alone=true || ended_alone=false
case $ending in
*kill) signal KILL ;;
*stop) signal STOP && sleep $STOPPED_SECONDS && signal CONT && sleep 0.2 ;;&
*stop | *interrupt | on-request) signal INT ;;
esac
await $INTERRUPT_LIMIT_MS "end after its $ending" has_ended 2>/dev/null
wait "$tracer" 2>/dev/null
status=$?

# An error has two lines: its cause, and what to do.
error=$(tail -n 2 "$output.log")
if [ $status = 1 ] && ! is_live && [[ $error == "rust_perf: "*$'\n  '?* ]]; then
	conclude "refused: ${error%%$'\n'*}"
elif $ended_alone && [[ $ending != duration && $ending != on-request ]]; then
	conclude "FAULT: it ended by itself, with status $status: ${error//$'\n'/ }"
elif [[ $ending == *kill && $status = 137 ]]; then
	is_live && conclude worked
	conclude cut off
elif [[ $ending == early-* && $status =~ ^(0|1|130)$ ]] && ! is_live; then
	conclude cut off
elif [ $status = 0 ] && is_live && has_results; then
	conclude worked
fi
conclude "FAULT: status $status, and no results: ${error//$'\n'/ }"
