#!/usr/bin/env bats
# Snapshots give different files one inode number, and stat gives one file system many devices.

ENGINE=kernel
load ../container_helpers

@test "snapshots of one file, and overlays on them, are each counted once" {
	private_copy "$WORKLOAD"
	truncate -s 128M disk
	mkfs.btrfs -q disk
	mkdir top
	start replicas.log unshare --mount sh -ec 'mount -o loop disk top
		cd top
		btrfs -q subvolume create a
		mv "../$0" a
		btrfs -q subvolume snapshot a b
		for replica in a1 a2 b1; do
			mkdir $replica $replica.upper $replica.work
			mount -t overlay none -o "lowerdir=${replica%?},upperdir=$replica.upper,workdir=$replica.work" $replica
		done
		for replica in a b a1 a2 b1; do setpriv --pdeathsig KILL "$replica/$0" --gate ../gate calls 100 & done
		wait' "$NAME"
	eventually sh -c '[ "$(grep -c ready replicas.log)" = 5 ]'
	attach out.json -n "$NAME" -b work
	touch gate
	wait "$TRACER"
	expect_totals count=500
	expect_gaps ""
}
