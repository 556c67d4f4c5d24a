# Replicas of one image, as a container engine runs them: an overlay mount and a namespace each.

load "$(dirname "${BASH_SOURCE[0]}")/daemon_helpers"

# make_image PROGRAM: the directory "image", with the program as $NAME and the library.
make_image() {
	private_copy "$1"
	mkdir image
	mv "$NAME" image
	cp "$TARGETS/libtarget.so" image
}

# start_replica REPLICA SETUP ARGUMENTS...: runs the shell command SETUP in it, and then the program.
start_replica() {
	mkdir -p "$1"/{upper,work,root}
	start "$1.log" unshare --mount sh -ec 'mount -t overlay none -o "lowerdir=image,upperdir=$0/upper,workdir=$0/work" "$0/root"
		(cd "$0/root" && eval "$1")
		shift
		exec "$@"' "$1" "$2" "$1/root/$NAME" "${@:3}"
	eventually grep -q ready "$1.log"
}

# Whether the process has no file of the image open.
has_let_go() {
	[ -z "$(find "/proc/$1/fd" -lname "*/$NAME*" -o -lname '*/libtarget.so*')" ]
}
