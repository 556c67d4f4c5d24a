#include "engine/inproc/memory_keeper.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/memory.h"
#include "core/agent_memory.h"
#include "process/keeper.h"

enum { MAX_KEPT_FDS = 1 << 20 };

/* Shared with the keeper. */
struct kept_files {
	int end;
	bool is_kept[MAX_KEPT_FDS];
};

/* One serves all engines, as our death is one event. */
static struct {
	struct kept_files *files;
	size_t file_count;
	pid_t pid;
} keeper;

void empty_agent_memory(int fd)
{
	size_t page_bytes = (size_t)getpagesize();
	struct shared_memory *shared =
		mmap(NULL, page_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	/* The first page tells a hit that it does not count, and may make no block. */
	if (shared != MAP_FAILED) {
		__atomic_store_n(&shared->tracer, 0, __ATOMIC_SEQ_CST);
		__atomic_store_n(&shared->room_bytes, 0, __ATOMIC_SEQ_CST);
		munmap(shared, page_bytes);
	}
	fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)page_bytes,
		  LARGEST_SHARED_BYTES);
}

/* Nobody is to wait for the end of a pipe, or for a port, while we work. */
static void close_other_files(const struct kept_files *files)
{
	/* A patch helper may still be using the table. */
	if (unshare(CLONE_FILES) != 0)
		return;
	for (int fd = 0; fd < files->end; fd++)
		if (!files->is_kept[fd])
			close(fd);
	syscall(__NR_close_range, files->end, ~0U, 0);
}

static void keep(void *context, pid_t tracer)
{
	const struct kept_files *files = context;
	sigset_t death;

	sigemptyset(&death);
	sigaddset(&death, SIGHUP);
	while (getppid() == tracer)
		sigwaitinfo(&death, NULL);
	close_other_files(files);
	for (int fd = 0; fd < files->end; fd++)
		if (files->is_kept[fd])
			empty_agent_memory(fd);
}

void memory_keeper_entrust(int fd)
{
	if (fd >= MAX_KEPT_FDS)
		return;
	if (!keeper.files) {
		void *files = mmap(NULL, sizeof(*keeper.files), PROT_READ | PROT_WRITE,
				   MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

		keeper.files = checked(files == MAP_FAILED ? NULL : files);
	}
	keeper.files->is_kept[fd] = true;
	if (fd >= keeper.files->end)
		keeper.files->end = fd + 1;
	keeper.file_count++;
	if (keeper.pid <= 0)
		keeper.pid = keeper_start("memory keeper", SIGHUP, keep, keeper.files);
}

void memory_keeper_forget(int fd)
{
	if (!keeper.files || fd >= MAX_KEPT_FDS || !TAKE_LEAVING(keeper.files->is_kept[fd], false))
		return;
	if (--keeper.file_count == 0)
		keeper_stop(TAKE_LEAVING(keeper.pid, 0));
}
