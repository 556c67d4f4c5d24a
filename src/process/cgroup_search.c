#include "process/cgroup_search.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "elf/binary.h"
#include "process/cgroup.h"

#define USUAL_MOUNT "/sys/fs/cgroup"

enum owner { OWNER_IS_SYSTEM, OWNER_IS_USER, OWNER_IS_OTHER };

/* The lowest is the best, and the first field counts most. */
struct rank {
	uint8_t owner;
	uint8_t suffix;
	uint8_t is_empty;
	uint8_t hierarchy;
};

struct candidates {
	const struct cgroup_search *search;
	struct found_cgroup *best;
	struct rank best_rank;
	/* Another unit that is as good, or NULL. */
	char *rival;
};

/* systemd keeps its units in version 2, or else in a hierarchy of its own. */
static uint8_t rank_of_hierarchy(const struct cgroup_mount *mount)
{
	return !mount->options ? 0 : cgroup_mount_has(mount, "name=systemd") ? 1 : 2;
}

static void offer(struct candidates *candidates, const struct cgroup_mount *mount,
		  const char *directory, struct rank rank)
{
	struct found_cgroup *best = candidates->best;

	rank.is_empty = cgroup_is_empty(directory);
	rank.hierarchy = rank_of_hierarchy(mount);

	int order = best->directory ? memcmp(&rank, &candidates->best_rank, sizeof(rank)) : -1;

	if (order == 0 && mount == best->mount && !rank.is_empty)
		free(TAKE_LEAVING(candidates->rival, copy_string(directory)));
	if (order >= 0)
		return;
	free(TAKE(candidates->rival));
	free(TAKE_LEAVING(best->directory, copy_string(directory)));
	best->mount = mount;
	candidates->best_rank = rank;
}

/* What follows `directory` in a path that is or lies in it, or NULL. */
static const char *path_below(const char *path, const char *directory)
{
	const char *below = text_after(path, directory);

	return below && (!*below || *below == '/') ? below : NULL;
}

/* It must stay in the mount, and so is not reached by way of another process's root. */
static bool offer_directory(struct candidates *candidates, const struct cgroup_mount *mount,
			    const char *path)
{
	char *directory CLEANUP(free) = path ? realpath(path, NULL) : NULL;
	struct stat named;
	struct stat resolved;

	if (!directory || !path_below(directory, mount->directory) || stat(path, &named) != 0 ||
	    stat(directory, &resolved) != 0 || !is_same_inode(&named, &resolved) ||
	    !S_ISDIR(named.st_mode))
		return false;
	offer(candidates, mount, directory, (struct rank){0});
	return true;
}

/* `controller` is NULL for any hierarchy. */
static void offer_membership(struct candidates *candidates, const char *controller,
			     const char *path)
{
	char *cgroup CLEANUP(free) = format_string("%s%s", *path == '/' ? "" : "/", path);

	VEC_FOR (mount, *candidates->search->mounts) {
		char *directory CLEANUP(free) = cgroup_mount_directory(mount, cgroup);

		if (!controller || cgroup_mount_has(mount, controller))
			offer_directory(candidates, mount, directory);
	}
}

static int search_path(struct candidates *candidates, struct error *err)
{
	const char *name = candidates->search->name;
	const char *colon = name + strspn(name, "0123456789");
	const char *line_path = colon > name && *colon == ':' ? strstr(colon + 1, ":/") : NULL;
	bool is_directory = false;

	VEC_FOR (mount, *candidates->search->mounts)
		is_directory |= offer_directory(candidates, mount, name);
	if (line_path) {
		char *controller CLEANUP(free) = copy_bytes(colon + 1, strcspn(colon + 1, ",:"));

		offer_membership(candidates, controller, line_path + 1);
	} else if (!is_directory) {
		offer_membership(candidates, NULL, path_below(name, USUAL_MOUNT) ?: name);
	}
	if (candidates->best->directory)
		return 0;
	return fail_with(err,
			 "give a directory under " USUAL_MOUNT
			 ", or the path that /proc/PID/cgroup shows here for one of its processes",
			 "no such cgroup: %s", name);
}

/* By the cgroups above a unit. `below` is its path in the mount. */
static enum owner owner_of(const char *below, unsigned uid)
{
	char *manager CLEANUP(free) = format_string("user@%u.service", uid);
	string_list parts CLEANUP_IN_PLACE(string_list_free) = {0};
	enum owner owner = OWNER_IS_SYSTEM;

	string_list_split(&parts, below, '/');
	for (size_t i = 1; i + 1 < parts.count; i++) {
		if (strcmp(parts.items[i], manager) == 0)
			owner = OWNER_IS_USER;
		else if (!text_ends_with(parts.items[i], ".slice"))
			return OWNER_IS_OTHER;
	}
	return owner;
}

/* A template, such as getty@.service, stands for the slice that holds its instances. */
static char *name_of_cgroup(const char *unit)
{
	if (!text_ends_with(unit, "@") && !text_ends_with(unit, "@.service"))
		return copy_string(unit);

	char *escaped CLEANUP(free) = allocate(strlen(unit), strlen("\\x2d"));

	for (char *to = escaped; *unit != '@'; unit++)
		to = *unit == '-' ? stpcpy(to, "\\x2d") : mempcpy(to, unit, 1);
	return format_string("system-%s.slice", escaped);
}

static void offer_unit(struct candidates *candidates, const struct cgroup_mount *mount,
		       const char *directory, const char *wanted)
{
	static const char *const suffixes[] = {".service", "", ".scope", ".slice"};
	const char *name = path_basename(directory);
	/* systemd puts an underscore before a name such as cpu.service, which a file could have. */
	const char *suffix = text_after(name + (*name == '_' && *wanted != '_'), wanted);

	for (size_t i = 0; suffix && i < COUNT_OF(suffixes); i++) {
		if (strcmp(suffix, suffixes[i]) != 0)
			continue;

		enum owner owner =
			owner_of(directory + strlen(mount->directory), candidates->search->uid);

		if (owner != OWNER_IS_OTHER || !candidates->search->is_waiting)
			offer(candidates, mount, directory,
			      (struct rank){owner, .suffix = (uint8_t)i});
	}
}

static int search_unit(struct candidates *candidates, struct error *err)
{
	const char *name = candidates->search->name;
	char *wanted CLEANUP(free) = name_of_cgroup(name);
	char *typed CLEANUP(free) =
		format_string("%s%s", name, strchr(name, '.') ? "" : ".service");
	string_list directories CLEANUP_IN_PLACE(string_list_free) = {0};
	struct suggestion suggestion = {.typed = typed};

	VEC_FOR (mount, *candidates->search->mounts) {
		size_t top = directories.count;

		cgroup_list_tree(mount->directory, &directories);
		for (size_t i = top + 1; i < directories.count; i++) {
			offer_unit(candidates, mount, directories.items[i], wanted);
			suggestion_offer(&suggestion, path_basename(directories.items[i]));
		}
	}
	if (candidates->rival)
		return fail_with(err, "give the path of one",
				 "more than one unit is named %s: %s and %s", name,
				 candidates->best->directory, candidates->rival);
	if (candidates->best->directory)
		return 0;
	fail(err, "no such unit: no cgroup is named %s, so it is not running", typed);
	if (suggestion.nearest && suggestion.distance <= strlen(name) / 2)
		return remedy(err, "did you mean %s? Else start it first", suggestion.nearest);
	return remedy(
		err,
		"start it first, or give the path that /proc/PID/cgroup shows for one of its processes");
}

static bool has_file(const char *directory, const char *name)
{
	char *path CLEANUP(free) = format_string("%s/%s", directory, name);

	return access(path, F_OK) == 0;
}

/* Not the root of a cgroup namespace, which is a container. */
static bool is_whole_machine(const struct found_cgroup *found)
{
	return found->mount->options ? has_file(found->directory, "cgroup.sane_behavior")
				     : !has_file(found->directory, "cgroup.events");
}

int cgroup_search_run(const struct cgroup_search *search, struct found_cgroup *found,
		      struct error *err)
{
	struct candidates candidates = {search, .best = found};

	*found = (struct found_cgroup){0};
	if (search->mounts->count == 0)
		return fail_with(err,
				 "mount it: mount -t cgroup2 none " USUAL_MOUNT
				 "; or use -p PID --children",
				 "cannot find %s: no cgroup file system is mounted", search->name);

	int result = (strchr(search->name, '/') ? search_path : search_unit)(&candidates, err);

	found->may_come = !found->directory;
	if (found->directory && is_whole_machine(found))
		result =
			fail_with(err, "name a service's own cgroup, or its unit",
				  "%s is the root cgroup, which holds every process of the machine",
				  search->name);
	free(candidates.rival);
	if (result != 0)
		free(TAKE(found->directory));
	return result;
}
