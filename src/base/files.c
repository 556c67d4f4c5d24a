#include "base/files.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

struct fd_path fd_path(int fd)
{
	struct fd_path path;

	snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", fd);
	return path;
}

int reopen_regular(int path_fd)
{
	struct stat status;

	if (path_fd < 0 || fstat(path_fd, &status) != 0)
		return -1;
	if (!S_ISREG(status.st_mode)) {
		errno = S_ISDIR(status.st_mode) ? EISDIR : ENOEXEC;
		return -1;
	}
	/* O_NONBLOCK: the file's owner could make the open wait, with a lease. */
	return open(fd_path(path_fd).text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

int open_regular(const char *path)
{
	int path_fd CLEANUP(close) = open(path, O_PATH | O_CLOEXEC);

	return reopen_regular(path_fd);
}

/* The directories from the root down to the current one, and then the file, as O_PATH. */
typedef VEC(int) descent;

static void descent_cut(descent *steps, size_t keep)
{
	while (steps->count > keep)
		close_at_scope_end(&steps->items[--steps->count]);
}

static bool descend(descent *steps, int root_fd, const char *path, int *symlinks_left)
{
	string_list names CLEANUP_IN_PLACE(string_list_free) = {0};

	if (*path == '/')
		descent_cut(steps, 0);
	string_list_split(&names, path, '/');
	VEC_FOR (name, names) {
		char target[PATH_MAX] = "";

		if (strcmp(*name, "..") == 0)
			descent_cut(steps, steps->count - (steps->count > 0));
		if (!**name || strcmp(*name, ".") == 0 || strcmp(*name, "..") == 0)
			continue;

		int next CLEANUP(close) = openat(steps->count ? *VEC_LAST(*steps) : root_fd, *name,
						 O_PATH | O_NOFOLLOW | O_CLOEXEC);

		if (next < 0)
			return false;
		if (readlinkat(next, "", target, sizeof(target) - 1) < 0) {
			*VEC_ADD(*steps) = TAKE_FD(next);
			continue;
		}
		errno = ELOOP;
		if (--*symlinks_left < 0 || !descend(steps, root_fd, target, symlinks_left))
			return false;
	}
	return true;
}

/* Not by openat2, which systemd's DynamicUser and RestrictSUIDSGID deny. */
int open_regular_in_root(int root_fd, const char *path)
{
	descent steps CLEANUP_VEC = {0};
	int symlinks_left = MAX_SYMLINKS;
	int fd = descend(&steps, root_fd, path, &symlinks_left)
			 ? reopen_regular(steps.count ? *VEC_LAST(steps) : root_fd)
			 : -1;

	descent_cut(&steps, 0);
	return fd;
}

const char *why_not_regular(int cause)
{
	return cause == ENOEXEC ? "it is a device, pipe or socket" : strerror(cause);
}

bool has_elf_magic(int fd)
{
	char magic[SELFMAG];

	return pread(fd, magic, SELFMAG, 0) == SELFMAG && memcmp(magic, ELFMAG, SELFMAG) == 0;
}

ssize_t read_small_file(const char *path, char *text, size_t size)
{
	int fd CLEANUP(close) = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t length = fd < 0 ? -1 : read(fd, text, size - 1);

	text[length < 0 ? 0 : length] = '\0';
	return length;
}

void raise_descriptor_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
		return;
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
}

bool has_spare_descriptors(unsigned count)
{
	int fd CLEANUP(close) = open("/", O_PATH | O_CLOEXEC);

	return fd >= 0 && (count <= 1 || has_spare_descriptors(count - 1));
}

FILE *open_scratch_file(struct error *err)
{
	const char *chosen = secure_getenv("TMPDIR");
	const char *directory = chosen && *chosen ? chosen : "/tmp";
	char *name CLEANUP(free) = format_string("%s/rust_perf.XXXXXX", directory);
	int fd = open(directory, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);

	if (fd < 0 && (fd = mkostemp(name, O_CLOEXEC)) >= 0)
		unlink(name);
	if (fd < 0) {
		fail_with(err, "set TMPDIR to a directory that you can write to",
			  "cannot make a temporary file in %s: %s", directory, strerror(errno));
		return NULL;
	}
	return checked(fdopen(fd, "w+"));
}
