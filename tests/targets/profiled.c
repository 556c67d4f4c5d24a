/*
 * Takes backtraces from a signal handler while it makes calls, and prints how many were cut short.
 * Usage: profiled SCENE [libunwind]. It begins when the file "go" appears, and leaves the number
 * of its calls in the file "calls". With no libunwind, libgcc_s is not loaded before it begins.
 */
#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "probe.h"

#define APART __attribute__((noipa))

enum { MOST_FRAMES = 32, FEWEST_SAMPLES = 200 };

static int (*take_backtrace)(void **frames, int most) = backtrace;
/* Every whole backtrace passes through it. */
static void *return_to_main;
static volatile int samples;
static volatile int cut_samples;
static long calls;

static void take_sample(int number)
{
	void *frames[MOST_FRAMES];
	int count = take_backtrace(frames, MOST_FRAMES);

	while (count > 0 && frames[count - 1] != return_to_main)
		count--;
	cut_samples += count == 0;
	samples++;
}

APART static void work(void)
{
	PROBE(profiled, step__start);
	calls++;
	PROBE(profiled, step__end);
}

/* Until the file "stop" appears. One signal at a time, so that a slow machine gets on. */
static void sample_by_timer(void)
{
	for (int armed = -1; samples < FEWEST_SAMPLES || access("stop", F_OK) != 0;) {
		if (armed != samples) {
			armed = samples;
			setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 300}}, NULL);
		}
		for (int i = 0; i < 1000; i++)
			work();
	}
	signal(SIGALRM, SIG_IGN);
}

static void sample_in_child(void)
{
	int status;

	if (fork() == 0)
		sample_by_timer();
	else
		_exit(wait(&status) < 0 || status != 0);
}

#ifdef __x86_64__
void flip_trap_flag(void);
__asm__(".text\nflip_trap_flag:\n.cfi_startproc\n"
	"pushf\n.cfi_adjust_cfa_offset 8\nxorl $0x100, (%rsp)\npopf\n.cfi_adjust_cfa_offset -8\n"
	"ret\n.cfi_endproc\n");

/* The first call takes the slow paths, and the last the usual one. */
static void sample_each_instruction(void)
{
	flip_trap_flag();
	for (int i = 0; i < 3; i++)
		work();
	flip_trap_flag();
}
#endif

static int count_object(struct dl_phdr_info *object, size_t size, void *data)
{
	((uintptr_t *)data)[1]++;
	return 0;
}

/* As an unwinder does, with the interrupted address first. Only an unwinder may see more objects.
 */
static void list_objects(int number, siginfo_t *info, void *context)
{
	static uintptr_t usual_count;
	uintptr_t data[3] = {(uintptr_t)info->si_addr};

	dl_iterate_phdr(count_object, data);
	usual_count = usual_count ?: data[1];
	cut_samples += data[1] != usual_count;
}

APART static void play(const char *scene)
{
	return_to_main = __builtin_return_address(0);
	/* The first backtrace loads the unwinder. */
	take_sample(0);
	signal(SIGALRM, take_sample);
	signal(SIGTRAP, take_sample);
	if (strcmp(scene, "listing") == 0)
		sigaction(SIGTRAP,
			  &(struct sigaction){.sa_sigaction = list_objects, .sa_flags = SA_SIGINFO},
			  NULL);
	if (strcmp(scene, "timer") == 0)
		sample_by_timer();
	else if (strcmp(scene, "child") == 0)
		sample_in_child();
#ifdef __x86_64__
	else
		sample_each_instruction();
#endif
	printf("%d cut\n", cut_samples);
}

int main(int argc, char **argv)
{
#ifndef STATIC
	if (argc > 2)
		take_backtrace = dlsym(dlopen("libunwind.so.8", RTLD_NOW), "unw_backtrace");
#endif
	if (argc < 2 || !take_backtrace)
		return 2;
	puts("ready");
	fflush(stdout);
	while (access("go", F_OK) != 0)
		usleep(1000);
	play(argv[1]);

	FILE *file = fopen("calls", "w");

	return !file || fprintf(file, "%ld\n", calls) < 0 || fclose(file) != 0;
}
