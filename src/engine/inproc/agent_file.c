#include "engine/inproc/agent_file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/files.h"
#include "core/portable.h"

/* AGENT_DIRECTORY holds the built libraries, if the build has them. */
#ifdef AGENT_DIRECTORY
#define CONTENT_OF(name) ".incbin \"" AGENT_DIRECTORY "/librust_perf_" #name ".so\"\n"
#else
#define CONTENT_OF(name) ""
#endif

#define EMBED_LIBRARY(name)                                                               \
	__asm__(".section .rodata\n.balign 16\n" #name "_start:\n" CONTENT_OF(name) #name \
		"_end:\n.previous\n");                                                    \
	extern const char name##_start[] __attribute__((visibility("hidden")));           \
	extern const char name##_end[] __attribute__((visibility("hidden")))

EMBED_LIBRARY(agent);
EMBED_LIBRARY(injected);
EMBED_LIBRARY(workload);

static const struct library {
	const char *name;
	const char *start;
	const char *end;
} libraries[] = {
	[AGENT_PRELOADED] = {"librust_perf_agent.so", agent_start, agent_end},
	[AGENT_WORKLOAD] = {"librust_perf_workload.so", workload_start, workload_end},
};

static size_t size_of(const struct library *library)
{
	return (uintptr_t)library->end - (uintptr_t)library->start;
}

bool agent_is_built(void)
{
	return size_of(libraries) > 0;
}

const char *injected_runtime_file(size_t *size)
{
	*size = (uintptr_t)injected_end - (uintptr_t)injected_start;
	return injected_start;
}

/* LD_PRELOAD has no way to quote these. */
static bool can_be_preloaded(const char *path)
{
	struct statvfs system;

	return !strpbrk(path, " :$") && statvfs(path, &system) == 0 && !(system.f_flag & ST_NOEXEC);
}

static bool is_our_agent(const struct library *library, const char *path)
{
	char *content CLEANUP(free) = allocate(size_of(library) + 1, 1);
	int fd CLEANUP(close) = open_regular(path);

	return fd >= 0 && read(fd, content, size_of(library) + 1) == (ssize_t)size_of(library) &&
	       memcmp(content, library->start, size_of(library)) == 0 && can_be_preloaded(path);
}

/* The command, or a child of it, may run as another user. */
static bool is_open_to_all(const char *absolute_path)
{
	char *path CLEANUP(free) = copy_string(absolute_path);
	struct stat status;

	if (stat(path, &status) != 0 || !(status.st_mode & S_IROTH))
		return false;
	for (char *slash; (slash = strrchr(path, '/')) && slash != path;) {
		*slash = '\0';
		if (stat(path, &status) != 0 || !(status.st_mode & S_IXOTH))
			return false;
	}
	return true;
}

static char *find_installed(const struct library *library)
{
	static const char *const places[] = {".", "../lib/rust_perf"};
	char *directory CLEANUP(free) = realpath("/proc/self/exe", NULL);

	if (!directory)
		return NULL;
	*strrchr(directory, '/') = '\0';
	for (size_t i = 0; i < COUNT_OF(places); i++) {
		char *guess CLEANUP(free) =
			format_string("%s/%s/%s", directory, places[i], library->name);
		char *path CLEANUP(free) = realpath(guess, NULL);

		if (path && is_open_to_all(path) && is_our_agent(library, path))
			return TAKE(path);
	}
	return NULL;
}

/* Nobody else may be able to swap the file, or the directory that it is in. */
static bool make_own_directory(const char *parent, const char *path)
{
	struct stat status;

	if (stat(parent, &status) != 0 || (status.st_uid != 0 && status.st_uid != geteuid()) ||
	    ((status.st_mode & (S_IWGRP | S_IWOTH)) && !(status.st_mode & S_ISVTX)))
		return false;
	if (mkdir(path, 0700) == 0 && chmod(path, 0755) != 0)
		return false;
	return lstat(path, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
	       !(status.st_mode & (S_IWGRP | S_IWOTH));
}

static char *unpack_in(const struct library *library, const char *parent)
{
	if (*parent != '/' || !can_be_preloaded(parent))
		return NULL;

	char *directory CLEANUP(free) = format_string("%s/rust_perf-%u", parent, geteuid());
	uint64_t hash = 0;

	if (!make_own_directory(parent, directory))
		return NULL;
	for (size_t i = 0; i < size_of(library); i++)
		hash = hash_mix(hash, (unsigned char)library->start[i]);

	char *path CLEANUP(free) = format_string("%s/agent-%016" PRIx64 ".so", directory, hash);
	char *unfinished CLEANUP(free) = format_string("%s.XXXXXX", path);

	if (is_our_agent(library, path))
		return TAKE(path);

	int fd CLEANUP(close) = mkostemp(unfinished, O_CLOEXEC);

	if (fd >= 0 && write(fd, library->start, size_of(library)) == (ssize_t)size_of(library) &&
	    fchmod(fd, 0755) == 0 && rename(unfinished, path) == 0)
		return TAKE(path);
	if (fd >= 0)
		unlink(unfinished);
	return NULL;
}

char *agent_file_path(enum agent_kind kind, struct error *err)
{
	const struct library *library = &libraries[kind];
	char *path = find_installed(library) ?: unpack_in(library, "/var/tmp") ?: unpack_in(library, secure_getenv("TMPDIR") ?: "/tmp");

	if (!path)
		fail_with(
			err,
			"put the librust_perf_*.so files beside rust_perf, or set TMPDIR to a directory that allows execution",
			"there is nowhere to unpack the agent");
	return path;
}
