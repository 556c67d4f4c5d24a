#include "process/target_files.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/files.h"
#include "process/proc.h"

uint64_t target_mapped_inode(const struct target *target, pid_t pid, uint64_t address)
{
	const struct inode_finder *finder = &target->inodes;

	return finder->find ? finder->find(finder->context, proc_live_thread(pid), address) : 0;
}

uint64_t target_real_inode(const struct target *target, int fd)
{
	/* Shared, so that the kernel puts no breakpoints in it. */
	void *page = target->inodes.find ? mmap(NULL, 1, PROT_NONE, MAP_SHARED, fd, 0) : MAP_FAILED;

	if (page == MAP_FAILED)
		return 0;

	uint64_t inode = target_mapped_inode(target, getpid(), (uintptr_t)page);

	munmap(page, 1);
	return inode;
}

void target_use_inode_finder(struct target *target, struct inode_finder finder)
{
	target->inodes = finder;
	for (size_t i = 0; i < target->cache.count;) {
		struct binary *binary = target->cache.items[i];
		uint64_t inode = binary->file ? target_real_inode(target, binary->file->fd) : 0;
		struct binary *twin = binary_cache_find_inode(&target->cache, inode);

		if (twin) {
			twin->reach = MAX(twin->reach, binary->reach);
			twin->is_awaited |= binary->is_awaited;
			binary_cache_retire(&target->cache, binary);
		} else {
			binary->real_inode = inode;
			i++;
		}
	}
}

struct binary *target_read_file(struct target *target, int fd, const char *path, pid_t pid,
				struct error *err)
{
	struct stat status = {0};
	const struct binary *known =
		fstat(fd, &status) == 0 ? binary_cache_find(&target->cache, &status) : NULL;
	struct binary_source source = {path, target->keeps_files_open, pid,
				       known && !known->file ? 0 : target_real_inode(target, fd)};

	return binary_cache_get(&target->cache, fd, &source, err);
}

struct binary *target_read_path(struct target *target, const char *path, struct error *err)
{
	int fd = open_binary(path, err);

	return fd < 0 ? NULL : target_read_file(target, fd, path, 0, err);
}

static uint64_t real_inode_at(const struct target *target, const char *path)
{
	int fd CLEANUP(close) = target->inodes.find ? open_regular(path) : -1;

	return fd < 0 ? 0 : target_real_inode(target, fd);
}

bool target_runs_named_file(const struct target *target, pid_t pid)
{
	struct proc_path running = proc_live_path(pid, "exe");
	struct stat status;

	if (stat(running.text, &status) != 0)
		return false;

	const struct binary *known = binary_cache_find(&target->cache, &status);

	if (known && known->reach == REACH_EVERYONE)
		return true;

	uint64_t inode = status.st_size == target->named_status.st_size
				 ? real_inode_at(target, running.text)
				 : 0;

	return inode && inode == real_inode_at(target, target->options->name);
}

bool target_file_is_stale(const struct target *target, const struct binary *binary)
{
	uint64_t inode = real_inode_at(target, fd_path(binary->file->fd).text);

	return binary_has_changed(binary) ||
	       (inode && binary->real_inode && inode != binary->real_inode);
}

/* An overlay that is not our own root is a container's, which must be free to go. */
static bool is_in_a_container(const struct binary *binary)
{
	struct statfs system;
	struct statx own;
	struct statx root;
	struct stat at_path;

	if (stat(binary->path, &at_path) != 0 || !is_same_content(&at_path, &binary->status))
		return true;
	return binary->file && fstatfs(binary->file->fd, &system) == 0 &&
	       system.f_type == OVERLAYFS_SUPER_MAGIC &&
	       statx(binary->file->fd, "", AT_EMPTY_PATH, STATX_MNT_ID, &own) == 0 &&
	       statx(AT_FDCWD, "/", 0, STATX_MNT_ID, &root) == 0 &&
	       own.stx_mnt_id != root.stx_mnt_id;
}

void target_await(struct target *target, struct binary *binary, enum reach reach)
{
	enum target_kind kind = target->options->kind;

	binary->reach = MAX(binary->reach, reach);
	if (kind != TARGET_PATH && kind != TARGET_COMMAND &&
	    (!binary->file || is_in_a_container(binary)))
		return;
	VEC_FOR (other, target->cache)
		(*other)->is_awaited &= kind != TARGET_NAME && kind != TARGET_PATH;
	binary->is_awaited = true;
}

static bool has_awaited_file(const struct target *target)
{
	VEC_FOR (binary, target->cache)
		if ((*binary)->is_awaited)
			return true;
	return false;
}

/* A new file at the path of -n PATH is attached before anybody runs it, if we see it in time. */
static void reread_named_path(struct target *target)
{
	const struct stat *before = &target->named_status;
	struct stat status;
	struct error unready;

	if (target->options->kind != TARGET_PATH || stat(target->options->name, &status) != 0)
		return;
	/* A copy-up changes nothing but the time of the inode. */
	if (is_same_content(&status, before) && status.st_ctim.tv_sec == before->st_ctim.tv_sec &&
	    status.st_ctim.tv_nsec == before->st_ctim.tv_nsec && has_awaited_file(target))
		return;

	struct binary *binary = target_read_path(target, target->options->name, &unready);

	target->named_status = status;
	if (binary)
		target_await(target, binary, REACH_EVERYONE);
}

static void reread_expected_libraries(struct target *target)
{
	struct error unready;

	VEC_FOR (library, target->expected_libraries) {
		struct binary *fresh =
			(*library)->is_retired
				? target_read_path(target, (*library)->path, &unready)
				: NULL;

		if (!fresh || !fresh->file)
			continue;
		binary_release(TAKE_LEAVING(*library, binary_hold(fresh)));
		VEC_FOR (process, target->processes)
			process->has_changed = true;
	}
}

void target_refresh_files(struct target *target)
{
	reread_named_path(target);
	reread_expected_libraries(target);
	binary_cache_prune(&target->cache, target->main_binary);
}
