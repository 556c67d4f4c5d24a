/*
 * Usage: deny openat2|bpf|lease|perf_event_open|memfd_create|prctl COMMAND [ARGS]
 * Runs a command under a seccomp filter that fails one system call as another machine would.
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

static const struct denial {
	const char *name;
	unsigned call;
	/* 0 for any. */
	unsigned second_argument;
	/* 0 to kill the process. */
	unsigned error;
} denials[] = {
	/* systemd's DynamicUser */
	{"openat2", SYS_openat2, 0, ENOSYS},
	/* a kernel that is too old for the programs */
	{"bpf", SYS_bpf, 0, EINVAL},
	/* NFS */
	{"lease", SYS_fcntl, F_SETLEASE, EAGAIN},
	/* Docker */
	{"perf_event_open", SYS_perf_event_open, 0, EPERM},
	/* sandboxes */
	{"memfd_create", SYS_memfd_create, 0, 0},
	{"prctl", SYS_prctl, 0, 0},
};

int main(int argc, char **argv)
{
	const struct denial *denial = denials;

	while (strcmp(argv[1], denial->name) != 0)
		denial++;

	struct sock_filter rules[] = {
		LOAD(nr),
		BPF_JUMP(BPF_JMP | BPF_JEQ, denial->call, denial->second_argument ? 0 : 2, 3),
		LOAD(args[1]),
		BPF_JUMP(BPF_JMP | BPF_JEQ, denial->second_argument, 0, 1),
		BPF_STMT(BPF_RET, denial->error ? SECCOMP_RET_ERRNO | denial->error
						: SECCOMP_RET_KILL_PROCESS),
		BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog filter = {sizeof(rules) / sizeof(*rules), rules};

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0)
		execvp(argv[2], argv + 2);
	return 127;
}
