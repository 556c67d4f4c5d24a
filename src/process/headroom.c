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
#include "process/proc.h"

/* Version 1 writes "no limit" as a number near 2^63. */
#define UNLIMITED (UINT64_C(1) << 62)

enum { TEXT_BYTES = 8192 };

/* The names of one version. */
struct cgroup_kind {
	const char *file_system;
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
	{"cgroup",
	 "memory",
	 {{"memory.limit_in_bytes", "memory.usage_in_bytes"},
	  {"memory.memsw.limit_in_bytes", "memory.memsw.usage_in_bytes"}},
	 {"\ntotal_inactive_file ", "\ntotal_active_file "}},
	{"cgroup2",
	 "",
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

static bool is_listed(const char *word, const char *list, size_t list_length)
{
	char *all CLEANUP(free) = format_string(",%.*s,", (int)list_length, list);
	char *one CLEANUP(free) = format_string(",%s,", word);

	return strstr(all, one);
}

/* A new string, or NULL. Each line is "number:controllers:path". */
static char *find_cgroup(const struct cgroup_kind *kind, const char *memberships)
{
	for (const char *at = memberships; (at = strchr(at, ':')); at = strchrnul(at, '\n')) {
		size_t length = strcspn(++at, ":\n");
		const char *path = at + length + 1;

		if (at[length] == ':' && is_listed(kind->controller, at, length))
			return format_string("%.*s", (int)strcspn(path, "\n"), path);
	}
	return NULL;
}

/* A new string of a field of mountinfo, which writes blanks and backslashes in octal. */
static char *mount_field(const char *line, int index)
{
	const char *from = skip_fields(line, index);
	char *field = allocate(strlen(from) + 1, 1);

	for (char *to = field; *from && !strchr(" \n", *from); to++) {
		bool is_escape = *from == '\\' && strspn(from + 1, "01234567") >= 3;

		*to = (char)(is_escape
				     ? (from[1] - '0') << 6 | (from[2] - '0') << 3 | (from[3] - '0')
				     : *from);
		from += is_escape ? 4 : 1;
	}
	return field;
}

/* False if the mount does not show this cgroup. In a container, one shows only a part of the tree.
 */
static bool apply_mount(const struct cgroup_kind *kind, const char *cgroup, const char *line,
			struct headroom *least)
{
	const char *tail = strstr(line, " - cgroup");

	if (!tail)
		return false;

	char *file_system CLEANUP(free) = mount_field(tail + strlen(" - "), 0);
	char *options CLEANUP(free) = mount_field(tail + strlen(" - "), 2);
	char *root CLEANUP(free) = mount_field(line, 3);
	char *mount_point CLEANUP(free) = mount_field(line, 4);
	const char *below = text_after(cgroup, strcmp(root, "/") == 0 ? "" : root);

	if (strcmp(file_system, kind->file_system) != 0 ||
	    (*kind->controller && !is_listed(kind->controller, options, strlen(options))) ||
	    !below || (*below && *below != '/') || text_after(below, "/../"))
		return false;

	char *directory CLEANUP(free) =
		format_string("%s%s", mount_point, strcmp(below, "/") == 0 ? "" : below);

	apply_ancestors(kind, directory, strlen(mount_point), least);
	/* Version 1 also tells the least limit of the ancestors that the mount hides. */
	if (*kind->controller && strcmp(root, "/") != 0)
		apply_limit(kind, mount_point,
			    read_number(mount_point, "memory.stat", "\nhierarchical_memory_limit ",
					UNLIMITED),
			    kind->files->usage, least);
	return true;
}

struct headroom headroom_in_cgroups(const char *memberships, const char *mountinfo_path)
{
	struct headroom least = {.bytes = UNLIMITED};
	const struct cgroup_kind *kind = kinds;
	/* The controller is in version 2 only if it is not in version 1. */
	char *cgroup CLEANUP(free) =
		find_cgroup(kind, memberships) ?: find_cgroup(++kind, memberships);
	FILE *mounts CLEANUP(fclose) = cgroup ? fopen(mountinfo_path, "re") : NULL;
	char *line CLEANUP(free) = NULL;
	size_t size = 0;

	while (mounts && getline(&line, &size, mounts) > 0 &&
	       !apply_mount(kind, cgroup, line, &least))
		continue;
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

	struct headroom least = headroom_in_cgroups(memberships, "/proc/self/mountinfo");

	if (strstr(memberships, ":/../"))
		apply_own_mount(pid, &least);
	return least.bytes < available ? least : (struct headroom){.bytes = available};
}
