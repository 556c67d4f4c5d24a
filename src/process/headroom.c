#include "process/headroom.h"

#include <ctype.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/files.h"
#include "base/text.h"
#include "process/cgroup_mounts.h"
#include "process/proc.h"

/* Version 1 writes "no limit" as a number near 2^63. */
#define UNLIMITED (UINT64_C(1) << 62)

enum { TEXT_BYTES = 8192 };

/* The names of one version. */
struct cgroup_kind {
	/* Among the controllers of a membership, and the options of a mount. */
	const char *controller;
	struct {
		const char *limit;
		const char *usage;
	} files[2];
	/* Lines of memory.stat. */
	const char *cached[2];
};

static const struct cgroup_kind kinds[] = {
	{"memory",
	 {{"memory.limit_in_bytes", "memory.usage_in_bytes"},
	  {"memory.memsw.limit_in_bytes", "memory.memsw.usage_in_bytes"}},
	 {"\ntotal_inactive_file ", "\ntotal_active_file "}},
	{"",
	 {{"memory.max", "memory.current"}, {"memory.high", "memory.current"}},
	 {"\ninactive_file ", "\nactive_file "}},
};

/* The number after `key` in a file, or `otherwise`. */
static uint64_t read_number(const char *directory, const char *name, const char *key,
			    uint64_t otherwise)
{
	char *path CLEANUP(free) = format_string("%s/%s", directory, name);
	char text[TEXT_BYTES];
	const char *at = read_small_file(path, text, sizeof(text)) > 0 ? strstr(text, key) : NULL;

	if (!at)
		return otherwise;
	at += strlen(key);
	at += strspn(at, " ");
	return isdigit((unsigned char)*at) ? strtoull(at, NULL, 10) : otherwise;
}

static void apply_limit(const struct cgroup_kind *kind, const char *directory, uint64_t limit,
			const char *usage_file, struct headroom *least)
{
	struct stat status;

	if (limit >= UNLIMITED || stat(directory, &status) != 0)
		return;

	uint64_t usage = read_number(directory, usage_file, "", 0);

	for (size_t i = 0; i < COUNT_OF(kind->cached); i++) {
		uint64_t cached = read_number(directory, "memory.stat", kind->cached[i], 0);

		usage -= MIN(usage, cached);
	}
	if (limit - MIN(limit, usage) < least->bytes)
		*least = (struct headroom){limit - MIN(limit, usage), status.st_ino};
}

/* Walks up from the cgroup to the mount point, which is the first `top_length` bytes. */
static void apply_ancestors(const struct cgroup_kind *kind, char *directory, size_t top_length,
			    struct headroom *least)
{
	for (char *end = strchr(directory, '\0'); end && end >= directory + top_length;
	     end = strrchr(directory, '/')) {
		*end = '\0';
		for (size_t i = 0; i < COUNT_OF(kind->files); i++)
			apply_limit(kind, directory,
				    read_number(directory, kind->files[i].limit, "", UNLIMITED),
				    kind->files[i].usage, least);
	}
}

/* False if the mount does not show this cgroup. */
static bool apply_mount(const struct cgroup_kind *kind, const char *cgroup,
			const struct cgroup_mount *mount, struct headroom *least)
{
	char *directory CLEANUP(free) = cgroup_mount_directory(mount, cgroup);

	if (!directory || !cgroup_mount_has(mount, kind->controller))
		return false;
	apply_ancestors(kind, directory, strlen(mount->directory), least);
	/* Version 1 also tells the least limit of the ancestors that the mount hides. */
	if (*kind->controller && strcmp(mount->root, "/") != 0)
		apply_limit(kind, mount->directory,
			    read_number(mount->directory, "memory.stat",
					"\nhierarchical_memory_limit ", UNLIMITED),
			    kind->files->usage, least);
	return true;
}

struct headroom headroom_in_cgroups(const char *memberships, const char *mountinfo_path)
{
	struct headroom least = {.bytes = UNLIMITED};
	const struct cgroup_kind *kind = kinds;
	/* The controller is in version 2 only if it is not in version 1. */
	char *cgroup CLEANUP(free) =
		cgroup_of_controller(memberships, kind->controller)
			?: cgroup_of_controller(memberships, (++kind)->controller);
	cgroup_mount_list mounts CLEANUP_IN_PLACE(cgroup_mount_list_free) = {0};

	if (cgroup)
		cgroup_mounts_read(mountinfo_path, &mounts);
	VEC_FOR (mount, mounts)
		if (apply_mount(kind, cgroup, mount, &least))
			break;
	return least;
}

/* For a cgroup outside our cgroup namespace, as from a sidecar. A container mounts its own here. */
static void apply_own_mount(pid_t pid, struct headroom *least)
{
	int root CLEANUP(close) = proc_open_root(pid);

	for (const struct cgroup_kind *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++) {
		char *path CLEANUP(free) = format_string("/sys/fs/cgroup/%s", kind->controller);
		int mount CLEANUP(close) =
			(int)syscall(__NR_openat2, root, path,
				     &(struct open_how){O_PATH | O_DIRECTORY | O_CLOEXEC,
							.resolve = RESOLVE_IN_ROOT},
				     sizeof(struct open_how));
		struct fd_path directory = fd_path(mount);
		struct statfs system;

		if (fstatfs(mount, &system) == 0 &&
		    system.f_type == (*kind->controller ? CGROUP_SUPER_MAGIC : CGROUP2_SUPER_MAGIC))
			apply_ancestors(kind, directory.text, strlen(directory.text), least);
	}
}

struct headroom proc_tightest_headroom(pid_t pid)
{
	char memberships[TEXT_BYTES];
	uint64_t available = read_number("/proc", "meminfo", "\nMemAvailable:", UNLIMITED >> 10)
			     << 10;

	if (read_small_file(proc_live_path(pid, "cgroup").text, memberships, sizeof(memberships)) <
	    0)
		*memberships = '\0';

	struct headroom least = headroom_in_cgroups(memberships, OWN_MOUNTS);

	if (strstr(memberships, ":/../"))
		apply_own_mount(pid, &least);
	return least.bytes < available ? least : (struct headroom){.bytes = available};
}
