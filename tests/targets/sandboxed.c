/*
 * Usage: sandboxed SCENE [WAY]
 * Waits for the file "gate", enters a sandbox that kills it for any call of a tracer's, and works
 * there. With -DPLAIN its code shows no sign of that: WAY is the number to give to syscall().
 */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <probe.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define ALLOW(name) \
	BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_##name, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)

#ifndef BEFORE_CALL
#define BEFORE_CALL ""
#endif

enum { CALLS = 1000, CROWD = 400 };

static struct sock_filter rules[] = {
	BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
	ALLOW(read),
	ALLOW(write),
	ALLOW(exit),
	ALLOW(exit_group),
	ALLOW(futex),
	ALLOW(madvise),
	ALLOW(munmap),
	ALLOW(rt_sigprocmask),
	ALLOW(clock_gettime),
	ALLOW(clone),
	ALLOW(set_robust_list),
	ALLOW(set_tid_address),
	ALLOW(wait4),
	BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
};
static struct sock_fprog filter = {sizeof(rules) / sizeof(*rules), rules};
static const char *way = "";
static pthread_barrier_t barrier;
static volatile bool is_over;

static bool is(const char *text, const char *wanted)
{
	return strcmp(text, wanted) == 0;
}

__attribute__((noinline)) static void work(int calls)
{
	while (calls-- > 0) {
		PROBE(box, work__start, "text");
		PROBE(box, work__end);
	}
}

static void say(const char *text)
{
	if (write(STDOUT_FILENO, text, strlen(text)) < 0)
		_exit(2);
}

static void await_file(const char *name)
{
	while (access(name, F_OK) != 0)
		usleep(5000);
}

static void report_child(pid_t pid)
{
	int status = -1;

	waitpid(pid, &status, 0);
	say(status == 0 ? "the child lived\n" : "the child died\n");
}

#ifdef PLAIN

static long restrict_self(void)
{
	return syscall(atol(way), SECCOMP_SET_MODE_FILTER, 0, &filter);
}

#else

static long inline_seccomp(void)
{
#ifdef __x86_64__
	long result = SYS_seccomp;

	__asm__ volatile(BEFORE_CALL "syscall"
			 : "+a"(result)
			 : "D"(SECCOMP_SET_MODE_FILTER), "S"(0), "d"(&filter)
			 : "rcx", "r11", "memory");
#else
	register long number __asm__("x8") = SYS_seccomp;
	register long result __asm__("x0") = SECCOMP_SET_MODE_FILTER;
	register long flags __asm__("x1") = 0;
	register void *program __asm__("x2") = &filter;

	__asm__ volatile(BEFORE_CALL "svc 0"
			 : "+r"(result)
			 : "r"(number), "r"(flags), "r"(program)
			 : "memory");
#endif
	return result;
}

/* The kernel refuses each, and a tracer must not stumble over them. */
static bool try_bad_filters(void)
{
	struct sock_filter endless[] = {BPF_STMT(BPF_JMP | BPF_JA, -1U), BPF_STMT(BPF_RET, 0)};
	struct sock_filter wild[] = {BPF_STMT(BPF_ST, 1 << 28), BPF_STMT(BPF_RET, 0)};
	struct sock_fprog bad[] = {{2, endless}, {2, wild}, {1, rules}, {0, rules}};
	bool are_refused = prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, NULL) != 0;

	for (size_t i = 0; i < sizeof(bad) / sizeof(*bad); i++)
		are_refused &= prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &bad[i]) != 0;
	return are_refused;
}

static long restrict_self(void)
{
	struct sock_filter lenient[] = {BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};

	if (is(way, "inline"))
		return inline_seccomp();
	if (is(way, "seccomp") || is(way, "tsync"))
		return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
			       is(way, "tsync") ? SECCOMP_FILTER_FLAG_TSYNC : 0, &filter);
	if (is(way, "strict"))
		return prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT);
	if (is(way, "bad-pointer"))
		return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, 8) == 0;
	if (is(way, "lenient"))
		return !try_bad_filters() ||
		       prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){1, lenient});
#ifdef FORBIDS_CLOCK
	if (is(way, "clock"))
		return prctl(PR_SET_TSC, PR_TSC_SIGSEGV);
#endif
	return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
}

static int work_in_child(void *unused)
{
	work(10);
	if (is(way, "slowly"))
		usleep(150000);
	PROBE(box, outer__end);
	PROBE(box, work__start, "text");
	_exit(0);
}

static void spawn_inside_span(void)
{
	static char stack[64 * 1024];
	pid_t pid;

	PROBE(box, outer__start);
	if (is(way, "clone"))
		pid = clone(work_in_child, stack + sizeof(stack), CLONE_VM | CLONE_VFORK | SIGCHLD,
			    NULL);
	else if ((pid = vfork()) == 0) // NOLINT(*.vfork)
		work_in_child(NULL);   // NOLINT(*.Vfork)
	work(1);
	PROBE(box, outer__end);
	report_child(pid);
}

#endif

static void enter(void)
{
	if (restrict_self() != 0)
		_exit(3);
}

static void *work_in_sandbox(void *unused)
{
	enter();
	work(CALLS);
	/* Strict mode allows no other end. */
	if (is(way, "strict"))
		syscall(SYS_exit, 0);
	return NULL;
}

static void *work_between_barriers(void *unused)
{
	pthread_barrier_wait(&barrier);
	pthread_barrier_wait(&barrier);
	work(1);
	pthread_barrier_wait(&barrier);
	return NULL;
}

static void *work_until_over(void *unused)
{
	work(1);
	pthread_barrier_wait(&barrier);
	while (!is_over)
		work(1);
	return NULL;
}

static void *restrict_before_gate(void *unused)
{
	enter();
	pthread_barrier_wait(&barrier);
	while (!is_over)
		continue;
	work(CALLS);
	return NULL;
}

static void *hold_span(void *unused)
{
	PROBE(box, outer__start);
	say("holding\n");
	await_file("second");
	PROBE(box, outer__end);
	return NULL;
}

static pthread_t start_threads(unsigned count, void *(*run)(void *))
{
	pthread_t thread;

	pthread_barrier_init(&barrier, NULL, count + 1);
	while (count-- > 0)
		if (pthread_create(&thread, NULL, run, NULL) != 0)
			_exit(4);
	return thread;
}

static void *clone_barely(void *pid)
{
	*(pid_t *)pid = (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
	if (*(pid_t *)pid == 0) {
		hold_span(NULL);
		_exit(0);
	}
	return NULL;
}

/* Each child has a span open while libc's id of its first thread to be timed is not its pid. */
static void fork_oddly(void)
{
	pthread_t thread;
	pid_t pid = 0;

	if (is(way, "bare")) {
		pthread_create(&thread, NULL, clone_barely, &pid);
		pthread_join(thread, NULL);
	} else if ((pid = fork()) == 0) {
		if (is(way, "undumpable"))
			prctl(PR_SET_DUMPABLE, 0);
		pthread_join(start_threads(1, hold_span), NULL);
		_exit(0);
	}
	report_child(pid);
}

static void fork_and_work(bool enters_first)
{
	if (enters_first)
		enter();

	pid_t pid = fork();

	if (pid == 0) {
		if (!enters_first)
			enter();
		work(CALLS);
		syscall(SYS_exit, 0);
	}
	report_child(pid);
}

/* Each key is in a page that only the kernel can vouch for. */
static void work_with_operand_in_memory(void)
{
#ifdef __x86_64__
	static long keys[2][1024] = {{7}, {7}};

#define SITE(name)                                                                              \
	__asm__ volatile(PROBE_ASM_BASE_ "990: .byte 0x0f, 0x1f, 0x44, 0, 0\n" PROBE_ASM_NOTE_( \
				 ".note.stapsdt", "stapsdt", "3",                               \
				 ".8byte 990b, _.stapsdt.base, 0\n"                             \
				 ".asciz \"box\", \"" name "\", \"8@(%%rdx)\"")                 \
			 :                                                                      \
			 : "d"(keys[round])                                                     \
			 : "memory")
	for (int round = 0; round < 2; round++) {
		SITE("keyed__start");
		SITE("keyed__end");
		if (round == 0)
			enter();
	}
#endif
}

static void spawn_through_libc(void)
{
	posix_spawn_file_actions_t actions;
	pid_t pid = 0;

	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, 9);
	posix_spawnp(&pid, "true", &actions, NULL, (char *[]){"true", NULL}, environ);
	report_child(pid);
	dup2(STDOUT_FILENO, 9);
}

static void work_in_crowd(void)
{
	start_threads(CROWD, work_between_barriers);
	pthread_barrier_wait(&barrier);
	enter();
	pthread_barrier_wait(&barrier);
	pthread_barrier_wait(&barrier);
}

int main(int argc, char **argv)
{
	const char *scene = argv[1];
	pthread_t early = 0;

	way = argc > 2 ? argv[2] : "";
	prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
#ifdef LOCKS_MEMORY
	if (is(scene, "locked") && mlockall(MCL_FUTURE) != 0)
		return 5;
#endif
	if (is(scene, "early")) {
		early = start_threads(1, restrict_before_gate);
		pthread_barrier_wait(&barrier);
	}
	say("ready\n");
	await_file("gate");
	if (is(scene, "child") || is(scene, "heir")) {
		fork_and_work(is(scene, "heir"));
	} else if (is(scene, "odd-child")) {
		fork_oddly();
	} else if (is(scene, "memory")) {
		work_with_operand_in_memory();
	} else if (is(scene, "spawn")) {
		spawn_through_libc();
	} else if (is(scene, "crowd")) {
		work_in_crowd();
	} else if (is(scene, "busy")) {
		start_threads(3, work_until_over);
		pthread_barrier_wait(&barrier);
		work_in_sandbox(NULL);
	} else if (is(scene, "thread") || early) {
		is_over = true;
		pthread_join(early ? early : start_threads(1, work_in_sandbox), NULL);
		work(7);
#ifndef PLAIN
	} else if (is(scene, "vfork")) {
		for (int i = 0; i < 3; i++)
			spawn_inside_span();
#endif
	} else {
		work_in_sandbox(NULL);
	}
	say("done\n");
	_exit(0);
}
