/*
 * Usage: vanishing in_turn|racing|steady|userfaults|aio|hole
 * Passes pointers into memory that has been read, and is then taken away in each possible way.
 */
#include <linux/aio_abi.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* As large as any machine's page. Its neighbours keep it from sharing anything with other memory.
 */
enum { SIZE = 65536, MARGIN = 16 * SIZE, PRIVATE = MAP_PRIVATE | MAP_ANONYMOUS };

struct link {
	const struct link *next;
	const char *text;
};

static volatile bool is_over;
static volatile bool is_parked;

__attribute__((noinline, used)) static void look(const struct link *link)
{
	__asm__ volatile("nop" : : "r"(link) : "memory");
}

static char *new_pages(int flags, int file)
{
	char *room = mmap(NULL, 2 * MARGIN, PROT_NONE, PRIVATE, -1, 0);

	return mmap(room + MARGIN, SIZE, PROT_READ | PROT_WRITE, flags | MAP_FIXED, file, 0);
}

static void *fill(void *pages)
{
	struct link *link = pages;

	*link = (struct link){link, memcpy(link + 1, "here", sizeof("here"))};
	return pages;
}

static void *seen(void *pages)
{
	look(fill(pages));
	look(pages);
	return pages;
}

#define AFTER(source, call)                     \
	do {                                    \
		char *pages = seen(source);     \
                                                \
		if ((long)(call) == -1)         \
			puts("failed: " #call); \
		look((void *)pages);            \
	} while (0)

static void pass_edges(void)
{
	char *end = new_pages(PRIVATE, -1) + SIZE;
	struct link link = {&link, memcpy(end - sizeof("edge"), "edge", sizeof("edge"))};

	look(&link);
	look(&link);
	end[-1] = 's';
	look(&link);
	look((void *)(end - 4));
	look(NULL);
	look((void *)0x8000000000000000);
	look(&(struct link){NULL, NULL});
}

static int leave_in_parent(void *pages)
{
	int status = 0;

	madvise(pages, SIZE, MADV_DONTFORK);
	look(pages);
	if (fork() == 0) {
		look(pages);
		_exit(0);
	}
	wait(&status);
	return status ? -1 : munmap(pages, SIZE);
}

static void take_away_in_turn(void)
{
	int file = memfd_create("text", 0);
	int segment = shmget(IPC_PRIVATE, SIZE, 0600);
	char *attached = shmat(segment, NULL, 0);
	char *heap = sbrk(4 * SIZE);

	shmctl(segment, IPC_RMID, NULL);
	if (ftruncate(file, SIZE) != 0)
		puts("no file");
	pass_edges();
	AFTER(heap + 2 * SIZE, sbrk(-4 * SIZE));
	AFTER(new_pages(PRIVATE, -1), munmap(pages, SIZE));
	AFTER(new_pages(PRIVATE, -1), mprotect(pages, 1, PROT_NONE));
	AFTER(new_pages(PRIVATE, -1), mmap(pages, SIZE, PROT_NONE, PRIVATE | MAP_FIXED, -1, 0));
	AFTER(new_pages(PRIVATE, -1),
	      mremap(pages, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, pages + 2 * SIZE));
	AFTER(new_pages(PRIVATE, -1),
	      mremap(pages + 2 * SIZE, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, pages));
	AFTER(new_pages(MAP_SHARED, file), ftruncate(file, 0));
	AFTER(new_pages(PRIVATE | MAP_GROWSDOWN, -1),
	      mprotect(pages + SIZE - getpagesize(), 1, PROT_NONE | PROT_GROWSDOWN));
	AFTER(attached, shmdt(pages));
	AFTER(new_pages(PRIVATE, -1), leave_in_parent(pages));
	AFTER(new_pages(PRIVATE, -1), syscall(SYS_munmap, pages, SIZE));
}

static void *keep_looking(void *pages)
{
	while (!is_over)
		look(pages);
	return NULL;
}

/* As a collector stops the world, wherever a thread is. */
static void park(int number)
{
	(void)number;
	is_parked = true;
	while (is_parked)
		sleep(0);
}

static void take_away_while_parked(pthread_t thread, char *pages)
{
	signal(SIGUSR1, park);
	for (int round = 0; round < 100; round++) {
		usleep(50);
		pthread_kill(thread, SIGUSR1);
		while (!is_parked)
			sched_yield();
		mprotect(pages, SIZE, PROT_NONE);
		is_parked = false;
		usleep(50);
		mprotect(pages, SIZE, PROT_READ);
	}
}

static void take_away_racing(void)
{
	char *pages = seen(new_pages(PRIVATE, -1));
	pthread_t thread;

	pthread_create(&thread, NULL, keep_looking, pages);
	for (int round = 0; round < 100; round++) {
		usleep(100);
		mprotect(pages, SIZE, PROT_NONE);
		look((void *)pages);
		mprotect(pages, SIZE, PROT_READ);
	}
	take_away_while_parked(thread, pages);
	is_over = true;
	pthread_join(thread, NULL);
}

/* Nobody would supply the page. */
static void pass_missing_page(void)
{
	char *pages = new_pages(PRIVATE, -1);
	int faults = (int)syscall(SYS_userfaultfd, 0);
	struct uffdio_register range = {{(size_t)pages, SIZE},
					.mode = UFFDIO_REGISTER_MODE_MISSING};

	if (ioctl(faults, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}) != 0 ||
	    ioctl(faults, UFFDIO_REGISTER, &range) != 0)
		puts("no userfaults");
	look((void *)pages);
	seen(new_pages(PRIVATE, -1));
}

static void pass_ring(void)
{
	aio_context_t ring = 0;

	if (syscall(SYS_io_setup, 1, &ring) != 0)
		puts("no ring");
	look((void *)ring);
	syscall(SYS_io_destroy, ring);
	look((void *)ring);
}

/* Whatever is mapped next comes to lie there. */
static void look_into_hole(void)
{
	const size_t size = 1UL << 35;
	char *hole = mmap(NULL, size, PROT_NONE, PRIVATE | MAP_NORESERVE, -1, 0);

	puts("ready");
	fflush(stdout);
	while (access("attached", F_OK) != 0)
		usleep(1000);
	munmap(hole, size);
	for (; access("gate", F_OK) != 0; usleep(1000))
		for (size_t back = SIZE; back < size; back *= 2)
			look((void *)(hole + size - back));
}

int main(int count, char **words)
{
	const char *way = count > 1 ? words[1] : "";

	if (strcmp(way, "in_turn") == 0)
		take_away_in_turn();
	if (strcmp(way, "racing") == 0)
		take_away_racing();
	if (strcmp(way, "userfaults") == 0)
		pass_missing_page();
	if (strcmp(way, "aio") == 0)
		pass_ring();
	if (strcmp(way, "hole") == 0)
		look_into_hole();
	for (void *pages = fill(new_pages(PRIVATE, -1));
	     strcmp(way, "steady") == 0 && count++ < 1002;)
		look(pages);
	puts("alive");
}
