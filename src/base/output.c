#include "base/output.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio_ext.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/files.h"
#include "base/text.h"

static bool is_trusted_owner(uid_t owner)
{
	return owner == 0 || owner == geteuid();
}

/* Opens `path` as O_PATH, one name at a time. Stops with `*is_planted` at another user's symlink.
 */
static int walk_checked(int from_fd, const char *path, int depth, bool *is_planted)
{
	string_list names CLEANUP_IN_PLACE(string_list_free) = {0};
	int at CLEANUP(close) = openat(from_fd, path[0] == '/' ? "/" : ".", O_PATH | O_CLOEXEC);

	string_list_split(&names, path, '/');
	VEC_FOR (name, names) {
		char target[PATH_MAX] = "";
		struct stat status;
		struct statfs system;

		if (!**name)
			continue;

		int next CLEANUP(close) = openat(at, *name, O_PATH | O_NOFOLLOW | O_CLOEXEC);

		if (next < 0 || fstat(next, &status) != 0 || fstatfs(next, &system) != 0)
			return -1;
		if (S_ISLNK(status.st_mode)) {
			bool is_the_kernels = system.f_type == PROC_SUPER_MAGIC;

			*is_planted = !is_the_kernels && !is_trusted_owner(status.st_uid);
			if (*is_planted || depth == MAX_SYMLINKS ||
			    readlinkat(next, "", target, sizeof(target) - 1) < 0)
				return -1;
			close(next);
			next = is_the_kernels ? openat(at, *name, O_PATH | O_CLOEXEC)
					      : walk_checked(at, target, depth + 1, is_planted);
			if (next < 0)
				return -1;
		}
		close(at);
		at = TAKE_FD(next);
	}
	return TAKE_FD(at);
}

/* Opens through the descriptors of the checked walk, so that nothing can be swapped in between. */
static int open_for_writing(const char *path, bool *was_created, bool *is_planted)
{
	const char *slash = strrchr(path, '/');
	const char *name = slash ? slash + 1 : path;
	char *parent CLEANUP(free) = copy_bytes(path, (size_t)(name - path));
	int parent_fd CLEANUP(close) = walk_checked(AT_FDCWD, parent, 0, is_planted);

	if (parent_fd < 0)
		return -1;

	int fd = openat(parent_fd, *name ? name : ".", O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
			0666);

	*was_created = fd >= 0;
	if (fd >= 0 || errno != EEXIST)
		return fd;

	int existing CLEANUP(close) = walk_checked(parent_fd, name, 0, is_planted);

	/* O_NONBLOCK: a FIFO that nobody reads is an error, not a wait. */
	fd = existing < 0 ? -1 : open(fd_path(existing).text, O_WRONLY | O_CLOEXEC | O_NONBLOCK);
	if (fd >= 0)
		fcntl(fd, F_SETFL, 0);
	return fd;
}

static int open_path(struct output *output, const struct invoking_user *user, struct error *err)
{
	bool is_planted = false;
	int fd;

	if (user->is_other) {
		/* With the user's own rights, any symlink is theirs to follow. */
		begin_file_access_as(user);
		output->was_created = access(output->path, F_OK) != 0;
		fd = open(output->path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666);
		end_file_access_as(user);
		if (fd >= 0) {
			fcntl(fd, F_SETFL, 0);
			return fd;
		}
	}
	fd = open_for_writing(output->path, &output->was_created, &is_planted);
	if (is_planted)
		return fail_with(err, "name the file itself, or one in a directory of your own",
				 "cannot write %s: its path has a symlink that another user made",
				 output->path);
	if (fd < 0)
		return fail_with(err,
				 errno == ENXIO
					 ? "start the FIFO's reader first"
					 : "name a file in a directory that you can write to",
				 "cannot write %s: %s", output->path, strerror(errno));
	if (user->is_other && output->was_created && fchown(fd, user->uid, user->gid) != 0)
		errno = 0; /* Some file systems have no owners. */
	return fd;
}

bool names_standard_output(const char *path)
{
	return !path || strcmp(path, "-") == 0 || strcmp(path, "/dev/stdout") == 0;
}

/* A target may run or load any of them, under any name. */
static int check_not_program(const char *path, struct error *err)
{
	int fd CLEANUP(close) = open_regular(path);

	if (!has_elf_magic(fd))
		return 0;
	return fail_with(err, "give the output another name; nothing was changed",
			 "cannot write %s: that would destroy a program or a library", path);
}

struct output *output_open(const char *path, const struct invoking_user *user, struct error *err)
{
	struct output *output CLEANUP(output_free) = NEW(struct output);

	if (names_standard_output(path)) {
		output->file = stdout;
		return TAKE(output);
	}
	output->path = copy_string(path);

	int fd = check_not_program(path, err) == 0 ? open_path(output, user, err) : -1;

	if (fd < 0)
		return NULL;
	output->file = checked(fdopen(fd, "w"));
	return TAKE(output);
}

/* The checked directory that holds `path`, and the last name of it. */
static int open_parent(const char *path, const struct invoking_user *user, const char **name,
		       bool *is_planted)
{
	*name = path_basename(path);

	char *parent CLEANUP(free) = copy_bytes(path, (size_t)(*name - path));

	if (user->is_other)
		return open(*parent ? parent : ".", O_PATH | O_CLOEXEC);
	return walk_checked(AT_FDCWD, parent, 0, is_planted);
}

struct output *output_open_keeping_old(const char *path, const struct invoking_user *user,
				       struct error *err)
{
	bool is_planted = false;
	struct stat status;
	const char *name;
	char *old_path CLEANUP(free) = format_string("%s.old", path);

	if (check_not_program(path, err) != 0 || check_not_program(old_path, err) != 0)
		return NULL;
	begin_file_access_as(user);

	int parent_fd CLEANUP(close) = open_parent(path, user, &name, &is_planted);
	bool is_in_the_way = fstatat(parent_fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
			     S_ISREG(status.st_mode) &&
			     renameat(parent_fd, name, parent_fd, path_basename(old_path)) != 0;

	end_file_access_as(user);
	if (!is_in_the_way)
		return output_open(path, user, err);
	fail_with(err, "move it away, or give -o another name", "cannot keep %s as %s.old: %s",
		  path, path, strerror(errno));
	return NULL;
}

int output_make_directory(const char *path, const struct invoking_user *user, struct error *err)
{
	char *trimmed CLEANUP(free) = copy_string(path);
	bool is_planted = false;
	const char *name;

	while (strlen(trimmed) > 1 && text_ends_with(trimmed, "/"))
		trimmed[strlen(trimmed) - 1] = '\0';
	begin_file_access_as(user);

	int parent_fd CLEANUP(close) = open_parent(trimmed, user, &name, &is_planted);
	bool is_made = parent_fd >= 0 &&
		       (unlinkat(parent_fd, name, AT_REMOVEDIR) == 0 || errno == ENOENT) &&
		       mkdirat(parent_fd, name, 0777) == 0;

	end_file_access_as(user);
	if (is_made)
		return 0;
	return fail_with(err, "name a new directory, in a place that you can write to",
			 "cannot make the directory %s: %s", path,
			 is_planted ? "its path has a symlink that another user made"
				    : strerror(errno));
}

void output_begin(struct output *output)
{
	if (output->path && !output->has_begun && ftruncate(fileno(output->file), 0) != 0)
		errno = 0; /* A pipe or a device has nothing to cut. */
	output->has_begun = true;
}

static int fail_to_write(const char *path, int cause, struct error *err)
{
	const char *name = path ? path : "standard output";

	if (cause == ENOBUFS)
		return fail_with(err, "use -o FILE to keep the results",
				 "cannot write to %s: its reader is over %d MB behind", name,
				 MAX_BACKLOG_MB);
	return fail_with(err,
			 cause == EPIPE	  ? "the reader has gone; use -o FILE to keep the results"
			 : cause == EBADF ? "it is closed; use -o FILE"
					  : "free some space, or send the results elsewhere",
			 "cannot write to %s: %s", name, strerror(cause));
}

int output_flush_stream(const struct output *output, FILE *stream, struct error *err)
{
	if (fflush(stream) == 0 && !ferror(stream))
		return 0;
	fail_to_write(output->path, errno, err);
	/* It is reported once. */
	__fpurge(stream);
	clearerr(stream);
	return -1;
}

int output_flush(struct output *output, struct error *err)
{
	return output_flush_stream(output, output->file, err);
}

int output_drain(const struct output *output, const struct spools *spools, struct error *err)
{
	int cause = spools_drain(spools, output->file);

	return cause ? fail_to_write(output->path, cause, err) : 0;
}

int flush_standard_output(struct error *err)
{
	return output_flush(&(struct output){.file = stdout}, err);
}

void output_free(struct output *output)
{
	if (output->path && output->file) {
		if (output->was_created && !output->has_begun)
			unlink(output->path);
		fclose(output->file);
	}
	free(output->path);
	free(output);
}
