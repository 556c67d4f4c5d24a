/*
 * Usage: restless SCENE [LIBRARY]
 * Does something that attaching must allow for, says "ready", and goes on when the file "gate" is
 * there.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <probe.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { CROWD_THREADS = 4100 };

static volatile long has_worked;

static void wait_for_file(const char *path)
{
	puts("ready");
	fflush(stdout);
	while (access(path, F_OK) != 0)
		usleep(1000);
}

/* Its entry is a probe's, and its exit follows a long instruction. */
__attribute__((noinline, aligned(64))) static void work(void)
{
	PROBE(restless, work__start);
	PROBE(restless, work__end);
	has_worked = 1;
}

/* They lie on pages of their own. */
__attribute__((noinline, aligned(65536))) static void rest(void)
{
	PROBE(restless, rest__start);
	PROBE(restless, rest__end);
}

__attribute__((noinline, aligned(65536))) static void drop_page_of(void (*code)(void))
{
	madvise((void *)((unsigned long)code & -(unsigned long)getpagesize()), 1, MADV_DONTNEED);
	wait_for_file("second");
}

static void call_library(void *library)
{
	((void (*)(long))dlsym(library, "library_work"))(10);
}

static void reload(const char *path)
{
	void *library = dlopen(path, RTLD_NOW);

	wait_for_file("gate");
	call_library(library);
	dlclose(library);
	library = dlopen(path, RTLD_NOW);
	wait_for_file("second");
	call_library(library);
}

static void *map_own_code_again(const char *path)
{
	Dl_info own;

	dladdr((void *)work, &own);
	return mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, open(path, O_RDONLY),
		    ((char *)work - (char *)own.dli_fbase) & -(long)getpagesize());
}

static void *work_once(void *unused)
{
	work();
	return NULL;
}

/* None is joined, so each has a stack of its own. */
static void work_in_crowd(void)
{
	pthread_attr_t small;

	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 1 << 17);
	for (int i = 0; i < CROWD_THREADS; i++) {
		has_worked = 0;
		pthread_create(&(pthread_t){0}, &small, work_once, NULL);
		while (!has_worked)
			sched_yield();
	}
}

int main(int argc, char **argv)
{
	if (strcmp(argv[1], "reload") == 0)
		reload(argv[2]);
	if (strcmp(argv[1], "remap") == 0 && map_own_code_again(argv[0]) == MAP_FAILED)
		return 1;
	if (strcmp(argv[1], "no-clock") == 0 && prctl(PR_SET_TSC, PR_TSC_SIGSEGV) != 0)
		return 1;
	wait_for_file("gate");
	if (strcmp(argv[1], "daemon") == 0) {
		if (fork() != 0)
			return 0;
		printf("%d\n", getpid());
		wait_for_file("second");
	}
	if (strcmp(argv[1], "drop") == 0)
		drop_page_of(argv[2] ? rest : work);
	for (int i = 0; i < 10; i++) {
		work();
		rest();
	}
	if (strcmp(argv[1], "crowd") == 0)
		work_in_crowd();
	return 0;
}
