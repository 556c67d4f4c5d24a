#include "engine/inproc/agent_search.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/files.h"
#include "base/text.h"
#include "process/proc.h"

/* /proc gives a process's age in ticks of this length. */
#define AGE_SLACK_NS (10 * NS_PER_MS)
#define LONGEST_SEARCH_NS (200 * NS_PER_MS)

enum kinship { IS_STRANGER, IS_DESCENDANT, IS_UNREADABLE, IS_IN_EXEC, HAS_ENDED };

/* The lock lasts as long as any mapping of the descriptor, in whichever process. */
int agent_search_lend_memory(const struct agent_search *search)
{
	int fd = open(fd_path(search->memory_fd).text, O_RDWR | O_CLOEXEC);

	flock(fd, LOCK_SH | LOCK_NB);
	return fd;
}

static bool is_memory_in_use(const struct agent_search *search)
{
	return flock(search->memory_fd, LOCK_EX | LOCK_NB) != 0 ||
	       flock(search->memory_fd, LOCK_UN) != 0;
}

static bool maps_memory(const struct agent_search *search, const mapping_list *mappings)
{
	struct stat memory;

	if (fstat(search->memory_fd, &memory) != 0)
		return false;
	VEC_FOR (mapping, *mappings)
		if (mapping->inode == memory.st_ino && text_after(mapping->path, "/memfd:"))
			return true;
	return false;
}

static bool has_setting(pid_t pid, const char *name, const char *part, size_t part_bytes)
{
	FILE *environment CLEANUP(fclose) = fopen(proc_live_path(pid, "environ").text, "re");
	char *setting CLEANUP(free) = NULL;
	size_t capacity = 0;

	while (environment && getdelim(&setting, &capacity, '\0', environment) > 0)
		if (text_after(setting, name) && memmem(setting, strlen(setting), part, part_bytes))
			return true;
	return false;
}

static bool has_address(const struct agent_search *search, pid_t pid)
{
	return has_setting(pid, AGENT_VARIABLE "=", search->address->name, ID_LENGTH);
}

bool agent_search_has_variables(const struct agent_search *search, pid_t pid)
{
	return has_address(search, pid) &&
	       has_setting(pid, "LD_PRELOAD=", "rust_perf", strlen("rust_perf"));
}

/* A daemon becomes our child too, if we are the first process of a container. */
static bool is_own_helper(pid_t child)
{
	char *own CLEANUP(free) = proc_executable_path(getpid());
	char *its CLEANUP(free) = proc_executable_path(child);

	return text_compare_optional(own, its) == 0;
}

static enum kinship kinship_of(const struct agent_search *search, pid_t pid)
{
	mapping_list mappings CLEANUP_IN_PLACE(mapping_list_free) = {0};
	struct proc_status status;

	if (!proc_read_thread_status(pid, &status))
		return HAS_ENDED;
	if (pid == getpid() || (status.parent == getpid() && is_own_helper(pid)) ||
	    status.age_ns > monotonic_ns() - search->since_ns + AGE_SLACK_NS)
		return IS_STRANGER;
	proc_mappings(pid, &mappings);
	if (maps_memory(search, &mappings))
		return IS_DESCENDANT;
	if (!proc_read_thread_status(proc_live_thread(pid), &status) || proc_has_ended(pid))
		return HAS_ENDED;
	if (mappings.count == 0)
		return IS_UNREADABLE;
	/* The kernel sets this once the new program has its environment. */
	if (!status.code_start)
		return IS_IN_EXEC;
	return has_address(search, pid) ? IS_DESCENDANT : IS_STRANGER;
}

bool agent_search_may_find(const struct agent_search *search, pid_t pid)
{
	return kinship_of(search, pid) != IS_STRANGER;
}

/* Returns whether a descendant may have slipped through. */
static bool look_at_new(const struct agent_search *search, struct int_map *seen, process_ids *pids,
			process_ids *unreadable)
{
	pid_list all = {0};
	bool is_unsure = false;

	proc_list(&all);
	VEC_FOR (pid, all) {
		if (int_map_get(seen, (uint64_t)*pid))
			continue;

		enum kinship kinship = kinship_of(search, *pid);

		*int_map_place(seen, (uint64_t)*pid) = kinship != IS_IN_EXEC;
		is_unsure |= kinship == IS_IN_EXEC || kinship == HAS_ENDED;
		if (kinship == IS_DESCENDANT)
			*VEC_ADD(*pids) = *pid;
		if (kinship == IS_UNREADABLE)
			*VEC_ADD(*unreadable) = *pid;
	}
	VEC_FREE(all);
	return is_unsure;
}

void agent_search_run(const struct agent_search *search, process_ids *pids)
{
	struct int_map seen CLEANUP_IN_PLACE(int_map_free) = {0};
	int64_t deadline_ns = monotonic_ns() + LONGEST_SEARCH_NS;
	process_ids unreadable = {0};

	/* One that has ended may have forked since the list was made. */
	while (look_at_new(search, &seen, pids, &unreadable) && monotonic_ns() < deadline_ns)
		continue;
	if (pids->count == 0 && is_memory_in_use(search))
		*pids = TAKE_LEAVING(unreadable, *pids);
	VEC_FREE(unreadable);
}
