#include "plan/system_call_parameters.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"

/* A parameter has the same type in every call. One that is not here is an int. */
static const struct {
	enum plain_type type;
	const char *names;
} types[] = {
	{TYPE_C_STRING, " path newpath name "},
	{TYPE_POINTER,
	 " buf iov addr msg status events event fds timeout_at argv envp set oldset action "
	 "value size_at offset_at remaining info stack "},
	{TYPE_U64, " count length newlength arg request "},
	{TYPE_I64, " offset "},
};

static const struct {
	const char *calls;
	const char *parameters;
} signatures[] = {
	{" read write getdents64 ", "fd buf count"},
	{" pread64 pwrite64 ", "fd buf count offset"},
	{" readv writev ", "fd iov iovcnt"},
	{" preadv pwritev preadv2 pwritev2 ", "fd iov iovcnt offset"},
	{" close fsync fdatasync syncfs dup fchdir ", "fd"},
	{" dup2 dup3 ", "fd newfd"},
	{" fstat fstatfs ", "fd buf"},
	{" lseek ", "fd offset whence"},
	{" ftruncate ", "fd length"},
	{" fallocate ", "fd mode offset length"},
	{" fadvise64 sync_file_range ", "fd offset length flags"},
	{" readahead ", "fd offset count"},
	{" flock ", "fd op"},
	{" fchmod ", "fd mode"},
	{" fchown ", "fd owner group"},
	{" fcntl ", "fd op arg"},
	{" ioctl ", "fd request arg"},
	{" sendfile ", "fd in_fd offset_at count"},
	{" splice copy_file_range ", "fd offset_at out_fd addr length flags"},
	{" open ", "path flags mode"},
	{" openat ", "dirfd path flags mode"},
	{" openat2 ", "dirfd path addr"},
	{" creat mkdir chmod access ", "path mode"},
	{" mkdirat fchmodat faccessat faccessat2 ", "dirfd path mode"},
	{" stat lstat statfs ", "path buf"},
	{" newfstatat ", "dirfd path buf flags"},
	{" statx ", "dirfd path flags mask buf"},
	{" unlink rmdir chdir chroot ", "path"},
	{" unlinkat ", "dirfd path flags"},
	{" truncate ", "path length"},
	{" rename link symlink ", "path newpath"},
	{" renameat renameat2 linkat ", "dirfd path newdirfd newpath"},
	{" readlink ", "path buf count"},
	{" readlinkat ", "dirfd path buf count"},
	{" getxattr lgetxattr setxattr lsetxattr ", "path name value count"},
	{" fgetxattr fsetxattr ", "fd name value count"},
	{" execve ", "path argv envp"},
	{" execveat ", "dirfd path argv envp flags"},
	{" socket socketpair ", "domain type protocol"},
	{" connect bind ", "fd addr addrlen"},
	{" accept accept4 getsockname getpeername ", "fd addr size_at"},
	{" listen ", "fd backlog"},
	{" shutdown ", "fd how"},
	{" sendto recvfrom ", "fd buf count flags addr"},
	{" sendmsg recvmsg ", "fd msg flags"},
	{" sendmmsg recvmmsg ", "fd msg vlen flags"},
	{" setsockopt getsockopt ", "fd level option value"},
	{" epoll_wait epoll_pwait ", "fd events maxevents timeout"},
	{" epoll_pwait2 ", "fd events maxevents timeout_at"},
	{" epoll_ctl ", "epfd op fd event"},
	{" poll ", "fds nfds timeout"},
	{" ppoll ", "fds nfds timeout_at"},
	{" select pselect6 ", "nfds"},
	{" io_uring_enter ", "fd to_submit min_complete flags"},
	{" mmap ", "addr length prot flags fd offset"},
	{" munmap mlock munlock ", "addr length"},
	{" mprotect ", "addr length prot"},
	{" madvise ", "addr length advice"},
	{" msync ", "addr length flags"},
	{" mremap ", "addr length newlength flags"},
	{" brk ", "addr"},
	{" futex ", "addr op val timeout_at"},
	{" nanosleep ", "timeout_at remaining"},
	{" clock_nanosleep ", "clock flags timeout_at remaining"},
	{" clock_gettime ", "clock buf"},
	{" getrandom ", "buf count flags"},
	{" kill ", "target signal"},
	{" tgkill ", "target thread signal"},
	{" rt_sigaction ", "signal action"},
	{" rt_sigprocmask ", "how set oldset"},
	{" wait4 ", "target status options"},
	{" prctl ", "op arg"},
	{" memfd_create ", "name flags"},
};

static bool has_word(const char *words, const char *word)
{
	char spaced[64];

	snprintf(spaced, sizeof(spaced), " %s ", word);
	return strstr(words, spaced);
}

static void add_file(struct value_scope *scope)
{
	VEC_FOR (parameter, scope->parameters) {
		struct plain_parameter file = {"file", parameter->type, parameter->argument,
					       strcmp(parameter->name, "fd") == 0,
					       .is_alias = true};

		if (file.is_file || strcmp(parameter->name, "path") == 0) {
			file.is_in_directory = !file.is_file && parameter->argument == 1;
			*VEC_ADD(scope->parameters) = file;
			return;
		}
	}
}

void list_system_call_parameters(const char *call, struct value_scope *scope)
{
	string_list names CLEANUP_IN_PLACE(string_list_free) = {0};

	for (size_t i = 0; i < COUNT_OF(signatures); i++)
		if (has_word(signatures[i].calls, call))
			string_list_split(&names, signatures[i].parameters, ' ');
	VEC_FOR (name, names) {
		struct plain_parameter *parameter = VEC_ADD(scope->parameters);

		*parameter = (struct plain_parameter){.type = TYPE_I32,
						      .argument = (uint8_t)(name - names.items)};
		snprintf(parameter->name, sizeof(parameter->name), "%s", *name);
		for (size_t i = 0; i < COUNT_OF(types); i++)
			if (has_word(types[i].names, *name))
				parameter->type = types[i].type;
	}
	add_file(scope);
}
