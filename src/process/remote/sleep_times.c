/*
 * The scheduler notes when it last ran each thread, as se.exec_start in /proc/TID/sched. That is by
 * a clock of the thread's last processor, and these clocks differ by seconds. So we move there, and
 * compare our own note with the time of day.
 */
#include "process/remote/sleep_times.h"

#include <sched.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "process/proc.h"

/* A processor's clock stands still while a hypervisor or an interrupt has it. */
#define OFFSET_LIFE_NS (20 * NS_PER_MS)

/* One part in this is allowed for NTP, which steers only the time of day. */
enum { DRIFT_PARTS = 10000 };

static double number_after(const char *text, const char *key)
{
	const char *line = strstr(text, key);
	const char *colon = line ? strchr(line, ':') : NULL;

	return colon ? strtod(colon + 1, NULL) : 0;
}

static int64_t last_run_ns(pid_t tid)
{
	char text[1024];

	read_small_file(proc_path(tid, "sched").text, text, sizeof(text));
	return (int64_t)(number_after(text, "\nse.exec_start") * NS_PER_MS);
}

long count_waits(pid_t tid)
{
	return proc_status_number(tid, "voluntary_ctxt_switches");
}

/* What to add to that processor's clock, rounded up. False if we may not run there. */
static bool find_offset(int processor, int64_t *offset_ns)
{
	static struct {
		int64_t offset_ns;
		int64_t measured_ns;
	} known[CPU_SETSIZE];
	cpu_set_t allowed;
	cpu_set_t one;

	if (processor < 0 || processor >= CPU_SETSIZE)
		return false;
	if (monotonic_ns() - known[processor].measured_ns > OFFSET_LIFE_NS) {
		CPU_ZERO(&one);
		CPU_SET(processor, &one);
		if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0 ||
		    sched_setaffinity(0, sizeof(one), &one) != 0)
			return false;
		/* Asking for our own processor time brings the scheduler's note up to date. */
		thread_cpu_ns();

		int64_t own_ns = last_run_ns(gettid());

		known[processor].measured_ns = monotonic_ns();
		known[processor].offset_ns = known[processor].measured_ns - own_ns;
		sched_setaffinity(0, sizeof(allowed), &allowed);
	}
	*offset_ns = known[processor].offset_ns;
	return true;
}

struct sleep_time read_sleep_time(pid_t tid, const cpu_set_t *avoided)
{
	struct sleep_time sleep = {.waits = count_waits(tid)};
	int64_t ran_ns = last_run_ns(tid);
	struct proc_status status;
	int64_t offset_ns;

	if (!ran_ns || !proc_read_thread_status(tid, &status) ||
	    CPU_ISSET(status.processor, avoided) || !find_offset(status.processor, &offset_ns))
		return sleep;

	int64_t now_ns = monotonic_ns();
	int64_t slept_ns = now_ns - (ran_ns + offset_ns);

	sleep.began_ns = slept_ns > 0 ? now_ns - slept_ns + slept_ns / DRIFT_PARTS : now_ns;
	return sleep;
}
