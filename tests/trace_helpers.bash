# What the tests of recordings share.

load "$(dirname "${BASH_SOURCE[0]}")/helpers"

CALLS=$TARGETS/calls_pg

# calls [ARGUMENTS...]: "name=calls" for each function, by name.
calls() {
	"$RUST_PERF" report --sort name --format json "$@" | jq -sr 'map("\(.name)=\(.calls)") | join(" ")'
}

# figure NAME FIELD [ARGUMENTS...]
figure() {
	"$RUST_PERF" report --format json "${@:3}" | jq -r --arg name "$1" "select(.name == \$name) | $2"
}

info() {
	"$RUST_PERF" info --format json "${@:2}" | jq -cr "$1"
}

# Turns a replay into one line, such as "main{leaf;}".
shape() {
	sed -n 's/^[^|]*| *//p' | sed 's/() {$/{/; s/();$/;/; s/^} \/\*.*: \([a-z ]*\) \*\/$/}(\1)/; s/^} .*/}/' | tr -d '\n'
}

replayed() {
	"$RUST_PERF" replay "$@" | shape
}

# Records a command, whose output and status must be what they are untraced.
record_unharmed() {
	expect_unharmed "$RUST_PERF" record -- "$@"
	expect_equal "$(info .lost_events)" 0
}
