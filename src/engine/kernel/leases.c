#include "engine/kernel/leases.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "core/portable.h"
#include "process/keeper.h"

enum { KEEPER_PERIOD_MS = 250, MAX_KEPT_FDS = 1 << 20, NOT_KEPT = 0, BEING_CLOSED = -1 };

/* Shared with the keeper. Whoever takes an entry out owns that descriptor. */
struct kept_fds {
	int end;
	/* For a link, its leased file; and for that file, itself. Each plus one. */
	int file_of[MAX_KEPT_FDS];
};

struct leases {
	int signals;
	/* For files with no lease; or -1. It sends SIGIO too. */
	int writes;
	struct code_copies *copies;
	struct kept_fds *kept;
	pid_t keeper;
};

void leases_free(struct leases *leases)
{
	keeper_stop(leases->keeper);
	munmap(leases->kept, sizeof(*leases->kept));
	close_at_scope_end(&leases->writes);
	close_at_scope_end(&leases->signals);
	free(leases);
}

int leases_fd(const struct leases *leases)
{
	return leases->signals;
}

bool leases_take_signals(struct leases *leases)
{
	struct signalfd_siginfo signal;
	bool has_any = false;

	while (read(leases->signals, &signal, sizeof(signal)) > 0)
		has_any = true;
	while (has_any && read(leases->writes, &signal, sizeof(signal)) > 0)
		continue;
	return has_any;
}

bool lease_is_broken(int file_fd)
{
	return fcntl(file_fd, F_GETLEASE) != F_RDLCK;
}

void lease_give_up(int file_fd)
{
	fcntl(file_fd, F_SETLEASE, F_UNLCK);
}

static bool claim(struct kept_fds *kept, int fd, int file_fd)
{
	return LOAD_ONCE(kept->file_of[fd]) == file_fd + 1 &&
	       __sync_bool_compare_and_swap(&kept->file_of[fd], file_fd + 1, BEING_CLOSED);
}

/* Another descriptor takes the place of each link, since rust_perf will close those numbers too. */
static void detach_file(const struct leases *leases, int file_fd)
{
	struct kept_fds *kept = leases->kept;

	if (!claim(kept, file_fd, file_fd))
		return;
	for (int fd = 0; fd < LOAD_ONCE(kept->end); fd++) {
		if (claim(kept, fd, file_fd)) {
			dup3(leases->signals, fd, O_CLOEXEC);
			__atomic_store_n(&kept->file_of[fd], NOT_KEPT, __ATOMIC_SEQ_CST);
		}
	}
	lease_give_up(file_fd);
	__atomic_store_n(&kept->file_of[file_fd], NOT_KEPT, __ATOMIC_SEQ_CST);
}

static void keep(void *context, pid_t tracer)
{
	const struct leases *leases = context;

	while (getppid() == tracer) {
		code_copies_serve(leases->copies, KEEPER_PERIOD_MS);
		for (int fd = 0; fd < LOAD_ONCE(leases->kept->end); fd++)
			if (LOAD_ONCE(leases->kept->file_of[fd]) == fd + 1 && lease_is_broken(fd))
				detach_file(leases, fd);
	}
}

static void start_keeper(struct leases *leases)
{
	void *kept = mmap(NULL, sizeof(struct kept_fds), PROT_READ | PROT_WRITE,
			  MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	leases->kept = checked(kept == MAP_FAILED ? NULL : kept);
	leases->keeper = keeper_start("lease keeper", SIGKILL, keep, leases);
}

struct leases *leases_new(struct code_copies *copies)
{
	struct leases *leases = NEW(struct leases);
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGIO);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	leases->signals = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
	leases->writes = -1;
	leases->copies = copies;
	start_keeper(leases);
	return leases;
}

static void entrust(struct leases *leases, int fd, int file_fd)
{
	if (fd >= MAX_KEPT_FDS)
		return;
	__atomic_store_n(&leases->kept->file_of[fd], file_fd + 1, __ATOMIC_SEQ_CST);
	if (fd >= leases->kept->end)
		__atomic_store_n(&leases->kept->end, fd + 1, __ATOMIC_SEQ_CST);
}

bool lease_take(struct leases *leases, int file_fd)
{
	if (fcntl(file_fd, F_SETLEASE, F_RDLCK) != 0)
		return false;
	entrust(leases, file_fd, file_fd);
	return true;
}

void lease_do_without(struct leases *leases, int file_fd)
{
	if (leases->writes < 0) {
		leases->writes = inotify_init1(IN_CLOEXEC);
		fcntl(leases->writes, F_SETOWN, getpid());
		fcntl(leases->writes, F_SETFL, O_ASYNC | O_NONBLOCK);
	}
	inotify_add_watch(leases->writes, fd_path(file_fd).text, IN_MODIFY | IN_ONESHOT);
}

void lease_entrust_links(struct leases *leases, int file_fd, const link_list *links)
{
	VEC_FOR (link, *links)
		entrust(leases, *link, file_fd);
}

static bool keeper_is_alive(const struct leases *leases)
{
	siginfo_t ended = {0};

	return waitid(P_PID, (id_t)leases->keeper, &ended, WEXITED | WNOHANG | WNOWAIT | __WALL) ==
		       0 &&
	       !ended.si_pid;
}

void lease_reclaim(struct leases *leases, int fd)
{
	if (fd >= MAX_KEPT_FDS)
		return;
	for (int *entry = &leases->kept->file_of[fd], seen;
	     (seen = LOAD_ONCE(*entry)) != NOT_KEPT;) {
		if (seen == BEING_CLOSED && keeper_is_alive(leases))
			sleep_ns(NS_PER_MS);
		else
			__sync_bool_compare_and_swap(entry, seen, NOT_KEPT);
	}
}
