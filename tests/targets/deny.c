/*
 * Usage: deny openat2|lease COMMAND [ARGS]
 * Runs a command under a seccomp filter that fails one system call: openat2 as systemd's
 * DynamicUser does, or the taking of a lease as NFS does.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))

int main(int argc, char **argv)
{
	int is_lease = strcmp(argv[1], "lease") == 0;
	struct sock_filter rules[] = {
		LOAD(nr),
		BPF_JUMP(BPF_JMP | BPF_JEQ, is_lease ? SYS_fcntl : SYS_openat2, is_lease ? 0 : 2,
			 3),
		LOAD(args[1]),
		BPF_JUMP(BPF_JMP | BPF_JEQ, F_SETLEASE, 0, 1),
		BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | (is_lease ? EAGAIN : ENOSYS)),
		BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog filter = {sizeof(rules) / sizeof(*rules), rules};

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0)
		execvp(argv[2], argv + 2);
	return 127;
}
