#include "process/cgroup.h"

#include <dirent.h>
#include <errno.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "base/name_table.h"
#include "base/text.h"

DEFINE_CLEANUP(DIR, closedir)

/* A threaded cgroup has no list of its own, as the one above it names its processes. */
static bool is_harmless(int cause)
{
	return cause == ENOENT || cause == ENODEV || cause == EOPNOTSUPP;
}

bool cgroup_list_tree(const char *directory, string_list *directories)
{
	size_t next = directories->count;
	bool is_whole = true;

	for (*VEC_ADD(*directories) = copy_string(directory); next < directories->count; next++) {
		const char *parent = directories->items[next];
		DIR *listing CLEANUP(closedir) = opendir(parent);

		is_whole &= listing || is_harmless(errno);
		for (const struct dirent *entry; listing && (entry = readdir(listing));)
			if (entry->d_type == DT_DIR && strcmp(entry->d_name, ".") != 0 &&
			    strcmp(entry->d_name, "..") != 0)
				*VEC_ADD(*directories) =
					format_string("%s/%s", parent, entry->d_name);
	}
	return is_whole;
}

/* Version 2 writes 0 for a process of another PID namespace. */
static bool read_pids(const char *directory, pid_list *pids)
{
	char *path CLEANUP(free) = format_string("%s/cgroup.procs", directory);
	FILE *file CLEANUP(fclose) = fopen(path, "re");

	for (char line[32]; file && fgets(line, sizeof(line), file);)
		*VEC_ADD(*pids) = (pid_t)strtol(line, NULL, 10);
	return (file && !ferror(file)) || is_harmless(errno);
}

bool cgroup_is_empty(const char *directory)
{
	string_list directories CLEANUP_IN_PLACE(string_list_free) = {0};
	pid_list pids CLEANUP_VEC = {0};

	cgroup_list_tree(directory, &directories);
	for (size_t i = 0; i < directories.count && pids.count == 0; i++)
		read_pids(directories.items[i], &pids);
	return pids.count == 0;
}

void cgroup_report_foreigners(const struct cgroup *cgroup, struct messages *messages)
{
	report_gap(
		messages, (struct gap_place){0},
		"processes of %s are left out, since they are outside this PID namespace; run rust_perf on the host",
		cgroup->directory);
}

void cgroup_watch_moves(struct cgroup *cgroup)
{
	if (cgroup->moves_fd < 0)
		cgroup->moves_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
}

static void watch_directory(const struct cgroup *cgroup, const char *directory)
{
	char *path CLEANUP(free) = format_string("%s/cgroup.procs", directory);

	if (cgroup->moves_fd >= 0)
		inotify_add_watch(cgroup->moves_fd, path, IN_MODIFY);
}

static bool take_moves(const struct cgroup *cgroup)
{
	bool has_any = false;

	for (struct inotify_event event; read(cgroup->moves_fd, &event, sizeof(event)) > 0;)
		has_any |= (event.mask & IN_MODIFY) != 0;
	return has_any;
}

/* One that is not where it was, or, if it is new, not where its parent is. */
static bool has_arrival(const struct int_map *before, const struct int_map *now)
{
	INT_MAP_FOR (member, *now) {
		uint64_t expected = int_map_get(before, member->key);
		struct proc_status status;

		if (!expected && proc_read_thread_status((pid_t)member->key, &status))
			expected = int_map_get(now, (uint64_t)status.parent);
		if (expected != member->value)
			return true;
	}
	return false;
}

/* The word of a move comes just after the move itself, so the last listing may have found it. */
static void account_for_moves(struct cgroup *cgroup, const struct int_map *before, bool had_moves,
			      struct messages *messages)
{
	bool was_found = TAKE_LEAVING(cgroup->had_arrival, has_arrival(before, &cgroup->members));

	if (had_moves && !was_found && !cgroup->had_arrival)
		report_gap(
			messages, (struct gap_place){0},
			"a process was moved into %s, and may have ended before it was seen; only the kernel engine hears of each",
			cgroup->directory);
	cgroup->had_arrival &= !had_moves;
}

void cgroup_list(struct cgroup *cgroup, struct messages *messages)
{
	struct int_map before CLEANUP_IN_PLACE(int_map_free) =
		TAKE_LEAVING(cgroup->members, (struct int_map){0});
	string_list directories CLEANUP_IN_PLACE(string_list_free) = {0};
	bool had_moves = take_moves(cgroup);
	bool is_whole = !cgroup->directory || cgroup_list_tree(cgroup->directory, &directories);

	VEC_FOR (directory, directories) {
		pid_list pids CLEANUP_VEC = {0};

		watch_directory(cgroup, *directory);
		is_whole &= read_pids(*directory, &pids);
		VEC_FOR (pid, pids) {
			if (*pid > 0)
				*int_map_place(&cgroup->members, (uint64_t)*pid) =
					name_hash(*directory) | 1;
			else
				cgroup_report_foreigners(cgroup, messages);
		}
	}
	if (!is_whole)
		report_gap(
			messages, (struct gap_place){0},
			"a part of %s cannot be read, so its processes may be left out; run as root (sudo)",
			cgroup->directory);
	if (cgroup->moves_fd >= 0)
		account_for_moves(cgroup, &before, had_moves, messages);
}

struct cgroup_place cgroup_locate(const struct cgroup *cgroup)
{
	struct cgroup_place place = {0};
	struct stat status;

	if (!cgroup->directory)
		return place;

	const char *name =
		cgroup->is_top ? strchr(cgroup->directory, '\0') : path_basename(cgroup->directory);
	char *anchor CLEANUP(free) =
		copy_bytes(cgroup->directory, (size_t)(name - cgroup->directory));

	if (stat(anchor, &status) != 0)
		return place;
	place.hierarchy = (uint64_t)cgroup->hierarchy;
	place.anchor_id = status.st_ino;
	memcpy(place.name, name, strnlen(name, sizeof(place.name) - 1));
	return place;
}

void cgroup_free(struct cgroup *cgroup)
{
	free(cgroup->directory);
	int_map_free(&cgroup->members);
	close_at_scope_end(&cgroup->moves_fd);
}
