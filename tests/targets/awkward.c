/*
 * Usage: awkward SCENE [LIBRARY]
 * Programs that tracers trip over. Each scene runs the span awkward:work 100 times, unless it says
 * otherwise, and prints what a disturbance would change.
 */
#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <probe.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "core/machine.h"

#define APART __attribute__((noinline))

static char **words;

APART static void step(void)
{
	PROBE_LAZY(awkward, work__start, "text");
	PROBE(awkward, work__end);
}

APART static void work(int count)
{
	while (count--)
		step();
}

/* Sandboxes leave no room for stdio, nor for what exit runs. */
__attribute__((noreturn)) static void leave_saying(const char *text)
{
	_exit(write(STDOUT_FILENO, text, strlen(text)) > 0 ? 0 : 1);
}

static void *work_a_half(void *unused)
{
	work(50);
	return NULL;
}

static void work_on_a_thread(size_t stack_bytes)
{
	pthread_attr_t attributes;
	pthread_t thread;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, stack_bytes);
	if (pthread_create(&thread, &attributes, work_a_half, NULL) != 0)
		leave_saying("no thread\n");
	pthread_join(thread, NULL);
}

static long address_space_kb(void)
{
	char sizes[64] = "";
	int fd = open("/proc/self/statm", O_RDONLY);

	if (read(fd, sizes, sizeof(sizes) - 1) < 0)
		abort();
	close(fd);
	return strtol(sizes, NULL, 10) * (getpagesize() / 1024);
}

static void measure(void)
{
	work(100);
	printf("%ld\n", address_space_kb());
}

static void locked(void)
{
	struct rusage usage;

	printf("%d\n", mlockall(MCL_CURRENT | MCL_FUTURE));
	work(100);
	getrusage(RUSAGE_SELF, &usage);
	printf("%d\n", usage.ru_maxrss < 64 * 1024);
}

static void limited(void)
{
	setrlimit(RLIMIT_AS, &(struct rlimit){64 << 20, 64 << 20});
	work(100);

	void *volatile block = malloc(32 << 20);

	printf("%d\n", block != NULL);
	free(block);
}

enum installer { BY_PRCTL, BY_SYSCALL, BY_ASSEMBLY };

/* The list ends with -1. */
static void allow_only(const int *calls, enum installer installer)
{
	struct sock_filter rules[100] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0)};
	struct sock_fprog filter = {1, rules};

	/* With -pg, the return from this signal's handler would be fatal. */
	signal(SIGPROF, SIG_IGN);
	for (; *calls >= 0; calls++) {
		rules[filter.len++] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ, *calls, 0, 1);
		rules[filter.len++] = (struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW);
	}
	rules[filter.len++] = (struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS);
	prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	if (installer == BY_PRCTL ? prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)
	    : installer == BY_SYSCALL
		    ? syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter)
		    : raw_syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, (long)&filter, 0, 0))
		leave_saying("no filter\n");
}

#define LOADERS_CALLS                                                                            \
	SYS_write, SYS_exit_group, SYS_openat, SYS_read, SYS_pread64, SYS_newfstatat, SYS_fstat, \
		SYS_mmap, SYS_mprotect, SYS_munmap, SYS_close, SYS_brk, SYS_getrandom, SYS_getcwd

static void sandboxed(void)
{
	allow_only((int[]){SYS_write, SYS_exit_group, -1}, BY_PRCTL);
	work(100);
	leave_saying("alive\n");
}

static void sandboxed_fork(void)
{
	int status;

	allow_only((int[]){SYS_write, SYS_exit_group, SYS_clone, SYS_set_robust_list, SYS_wait4,
			   SYS_mremap, -1},
		   BY_SYSCALL);
	work(50);
	if (fork() == 0) {
		work(50);
		_exit(0);
	}
	leave_saying(wait(&status) > 0 && status == 0 ? "alive\n" : "the child died\n");
}

static void call_library(void *library)
{
	if (!library)
		leave_saying("not loaded\n");
	((void (*)(long))dlsym(library, "library_work"))(9);
}

static void load_in_sandbox(enum installer installer)
{
	work(100);
	allow_only((int[]){LOADERS_CALLS, -1}, installer);
	call_library(dlopen(words[2], RTLD_NOW));
	leave_saying("alive\n");
}

static void sandboxed_load(void)
{
	load_in_sandbox(BY_SYSCALL);
}

static void hidden_sandbox(void)
{
	load_in_sandbox(BY_ASSEMBLY);
}

/* Runs the scene `plain` of the program that is named second. */
static void sandboxed_exec(void)
{
	work(100);
	allow_only((int[]){LOADERS_CALLS, SYS_execve, SYS_set_tid_address, SYS_set_robust_list,
			   SYS_rseq, SYS_prlimit64, SYS_faccessat,
#ifdef __x86_64__
			   SYS_access, SYS_arch_prctl,
#endif
			   -1},
		   BY_PRCTL);
	execl(words[2], words[2], "plain", NULL);
}

/* The calls after the first 100 cannot be timed in process, since the clock is forbidden too. */
static void strict(void)
{
	work(100);
	prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT);
	work(5);
	syscall(SYS_exit, write(STDOUT_FILENO, "alive\n", 6) != 6);
}

static void plain(void)
{
	work(100);
	leave_saying("done\n");
}

static void work_in_handler(int number)
{
	work(50);
}

static void small_stacks(void)
{
	stack_t stack = {.ss_size = sysconf(_SC_MINSIGSTKSZ) + 2048};
	char *pages = mmap(NULL, 65536 + stack.ss_size, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	mprotect(pages, 65536, PROT_NONE);
	stack.ss_sp = pages + 65536;
	sigaltstack(&stack, NULL);
	sigaction(SIGUSR1,
		  &(struct sigaction){.sa_handler = work_in_handler, .sa_flags = SA_ONSTACK}, NULL);
	raise(SIGUSR1);
	work_on_a_thread(PTHREAD_STACK_MIN);
}

static ucontext_t contexts[2];

static void coroutine(void)
{
	for (;;) {
		work(1);
		swapcontext(&contexts[1], &contexts[0]);
	}
}

static void coroutines(void)
{
	static char stack[16384];

	getcontext(&contexts[1]);
	contexts[1].uc_stack = (stack_t){stack, 0, sizeof(stack)};
	makecontext(&contexts[1], coroutine, 0);
	for (volatile int turn = 0; turn < 50; turn++) {
		work(1);
		swapcontext(&contexts[0], &contexts[1]);
	}
}

static void daemon_child(void)
{
	int ends[2];
	char byte;

	if (pipe(ends) != 0)
		abort();
	if (fork() == 0) {
		setsid();
		if (fork() != 0)
			_exit(0);
		dup2(ends[1], 0);
		closefrom(1);
		work(50);
		work_on_a_thread(1 << 20);
		_exit(0);
	}
	close(ends[1]);
	printf("%zd\n", read(ends[0], &byte, 1));
}

static void vforked(void)
{
	int status;

	/* NOLINTBEGIN(clang-analyzer-unix.Vfork): that is the scene. */
	if (vfork() == 0) {
		execle(words[0], words[0], "plain", "a", "b", "c", "d", "e", "f", "g", NULL,
		       environ);
		_exit(1);
	}
	/* NOLINTEND(clang-analyzer-unix.Vfork) */
	wait(&status);
	printf("%d\n", status);
}

static void crowded_load(void)
{
	int last = 0;

	work(100);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){32, 32});
	for (int fd; (fd = dup(0)) >= 0;)
		last = fd;
	close(last);
	call_library(dlopen(words[2], RTLD_NOW));
}

static void other_namespace(void)
{
	work(100);
	call_library(dlmopen(LM_ID_NEWLM, words[2], RTLD_NOW));
}

static volatile int samples;
static volatile int lost_samples;
static void *outermost;

static void take_backtrace(int number)
{
	void *frames[64];
	/* NOLINTNEXTLINE(bugprone-signal-handler): as profilers do. */
	int count = backtrace(frames, 64);

	lost_samples += outermost && frames[count - 1] != outermost;
	outermost = outermost ?: frames[count - 1];
	samples++;
}

APART static int descend(volatile int depth)
{
	return depth ? descend(depth - 1) + depth : 0;
}

/* Each backtrace must reach the start of the stack, wherever in our code its signal lands. */
static void profile(void (*body)(void))
{
	take_backtrace(0);
	signal(SIGALRM, take_backtrace);
	/* One at a time: on a slow machine a periodic signal would leave the program no time. */
	for (int armed = 0; samples < 400; body())
		if (samples != armed) {
			armed = samples;
			setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 1000}}, NULL);
		}
	setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
	work(100);
	printf("%d\n", lost_samples);
}

static void traced_handler(void)
{
	take_backtrace(0);
	signal(SIGUSR1, take_backtrace);
	/* An unwinder that loses its way may never return. */
	alarm(60);
	raise(SIGUSR1);
	work(100);
	printf("%d\n", lost_samples);
}

static void make_calls(void)
{
	descend(5);
}

static void fire_stray_ends(void)
{
	for (int i = 0; i < 10; i++)
		PROBE(awkward, work__end);
}

static void profiled(void)
{
	profile(make_calls);
}

static void profiled_probes(void)
{
	profile(fire_stray_ends);
}

/* Makes a call once the file is there, and says whether its code and semaphore are as they were. */
static void outliving(void)
{
	unsigned char loaded[128];
	unsigned char in_file[128];
	Dl_info self;

	work(100);
	printf("ready %d\n", PROBE_ENABLED(awkward, work__start) != 0);
	fflush(stdout);
	while (access(words[2], F_OK) != 0)
		usleep(1000);
	work(1);
	dladdr(step, &self);
	memcpy(loaded, step, sizeof(loaded));
	if (pread(open("/proc/self/exe", O_RDONLY), in_file, sizeof(in_file),
		  (char *)step - (char *)self.dli_fbase) < 0)
		abort();
	printf("%s %d\n", memcmp(loaded, in_file, sizeof(loaded)) ? "patched" : "clean",
	       PROBE_ENABLED(awkward, work__start) != 0);
}

int main(int argc, char **argv)
{
#define SCENE(function)             \
	{                           \
#function, function \
	}
	static const struct {
		const char *name;
		void (*play)(void);
	} scenes[] = {
		SCENE(measure),		SCENE(locked),	       SCENE(limited),
		SCENE(sandboxed),	SCENE(sandboxed_fork), SCENE(sandboxed_load),
		SCENE(hidden_sandbox),	SCENE(sandboxed_exec), SCENE(strict),
		SCENE(plain),		SCENE(small_stacks),   SCENE(coroutines),
		SCENE(daemon_child),	SCENE(vforked),	       SCENE(crowded_load),
		SCENE(other_namespace), SCENE(profiled),       SCENE(profiled_probes),
		SCENE(traced_handler),	SCENE(outliving),
	};

	words = argv;
	for (size_t i = 0; i < sizeof(scenes) / sizeof(*scenes); i++) {
		if (strcmp(argv[1], scenes[i].name) == 0) {
			scenes[i].play();
			return 0;
		}
	}
	return 2;
}
