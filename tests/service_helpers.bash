# What the tests of cgroups share. Each test makes its own, under one that is named like its scratch folder.

load "$(dirname "${BASH_SOURCE[0]}")/attach_helpers"

# Version 2, and systemd's hierarchy of version 1 where the machine has that.
UNIFIED=$(awk '/ - cgroup2 / { print $5; exit }' /proc/self/mountinfo)
LEGACY=$(awk '/ - cgroup .*name=systemd/ { print $5; exit }' /proc/self/mountinfo)

# make_unit [MOUNT]: sets $UNIT to a name, $GROUP to its directory, and INSIDE to what runs a command there.
make_unit() {
	needs_root
	local slice=${1:-${UNIFIED:-$LEGACY}}/${SCRATCH##*/}.slice
	UNIT=unit$RANDOM$RANDOM
	GROUP=$slice/$UNIT.service
	mkdir -p "$GROUP"
	echo "$slice" >>"$BATS_FILE_TMPDIR/slices"
	INSIDE=(sh -c 'echo $$ >"$0/cgroup.procs" && exec "$@"' "$GROUP")
}

remove_cgroup() {
	[ ! -d "$1" ] || find "$1" -depth -type d -exec rmdir {} +
}

teardown_file() {
	local slice
	[ ! -e "$BATS_FILE_TMPDIR/slices" ] || while read -r slice; do
		eventually remove_cgroup "$slice"
	done <"$BATS_FILE_TMPDIR/slices"
}
