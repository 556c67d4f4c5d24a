#include "cmd/shared_options.h"

#include <string.h>

#include "elf/debug_file.h"
#include "process/target.h"
#include "view/latency/view.h"

int choose_target(struct target_options *target, int kind, struct error *err)
{
	if (target->kind != TARGET_NONE)
		return fail_usage_with(err, "give only one of -n NAME, -p PID and -- COMMAND",
				       "more than one target");
	target->kind = kind;
	return 0;
}

static int set_name(void *settings, const char *value, struct error *err)
{
	struct target_options *target = settings;

	if (!*value)
		return fail_usage_with(err, "give the name of a process, or a path", "-n is empty");
	target->name = value;
	return choose_target(target, strchr(value, '/') ? TARGET_PATH : TARGET_NAME, err);
}

static int set_pid(void *settings, const char *value, struct error *err)
{
	struct target_options *target = settings;
	long pid;

	if (parse_positive("-p", value, &pid, err) != 0)
		return -1;
	target->pid = (pid_t)pid;
	return choose_target(target, TARGET_PID, err);
}

static int add_debug_directory(void *settings, const char *value, struct error *err)
{
	return debug_directory_add(value, err);
}

const struct option_spec process_option_specs[] = {
	{'n', "name", "NAME|PATH", "every process of that name, or that runs that file",
	 .apply = set_name},
	{'p', "pid", "PID", "that process and all its threads", .apply = set_pid},
	{0, "debug-dir", "DIR", "look there too for the debug files of a build; repeatable",
	 .apply = add_debug_directory},
	{0},
};

static int set_unit(struct view_options *view, enum time_unit unit, struct error *err)
{
	if (view->unit != UNIT_AUTO && view->unit != unit)
		return fail_usage_with(err, "give only one of -m, -u and --ns",
				       "more than one unit");
	view->unit = unit;
	return 0;
}

static int set_milliseconds(void *view, const char *value, struct error *err)
{
	return set_unit(view, UNIT_MS, err);
}

static int set_microseconds(void *view, const char *value, struct error *err)
{
	return set_unit(view, UNIT_US, err);
}

static int set_nanoseconds(void *view, const char *value, struct error *err)
{
	return set_unit(view, UNIT_NS, err);
}

static int set_statistic(void *settings, const char *value, struct error *err)
{
	struct view_options *view = settings;

	if (!statistic_find(value, &view->statistic))
		return fail_usage_with(err, "use avg, min, p50, p90, p99, p999 or max",
				       "unknown --stat \"%s\"", value);
	return 0;
}

static int set_rate(void *settings, const char *value, struct error *err)
{
	struct view_options *view = settings;
	int choice = parse_choice("--rate", value, "wall|busy", err);

	view->rate_is_busy = choice == 1;
	return choice < 0 ? -1 : 0;
}

const struct option_spec figure_option_specs[] = {
	{'m', "ms", NULL, "show milliseconds; -u, --us and --ns show smaller units",
	 .apply = set_milliseconds},
	{'u', "us", NULL, NULL, .apply = set_microseconds},
	{0, "ns", NULL, NULL, .apply = set_nanoseconds},
	{0, "stat", "WHAT", "matrix latency: avg, min, p50, p90, p99, p999, max",
	 .apply = set_statistic},
	{0, "rate", "wall|busy", "matrix rate: per second, or per second in the span",
	 .apply = set_rate},
	{0, "top", "N", "only the N busiest labels (without labels: spans)",
	 SETS(VALUE_COUNT, struct view_options, top)},
	{0},
};
