#include "cmd/shared_options.h"

#include <string.h>

#include "elf/debug_file.h"
#include "process/target.h"
#include "view/latency/view.h"

int choose_target(struct target_options *target, int kind, struct error *err)
{
	if (target->kind != TARGET_NONE)
		return fail_usage_with(
			err, "give only one of -n NAME, -p PID, --cgroup UNIT and -- COMMAND",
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

#define BLANKS " \t\n"

/* With commas or blanks between them, as pgrep and pidof print them. */
static int add_pids(void *settings, const char *value, struct error *err)
{
	struct target_options *target = settings;
	string_list places CLEANUP_IN_PLACE(string_list_free) = {0};

	if (!value[strspn(value, BLANKS)])
		return fail_usage_with(
			err,
			"give a process id; if pgrep or a pid file gave none, the service is not running",
			"-p is empty");
	string_list_split(&places, value, ',');
	VEC_FOR (place, places) {
		char *rest = *place;
		long pid = 0;

		for (const char *word; (word = strtok_r(NULL, BLANKS, &rest));) {
			if (parse_positive("-p", word, &pid, err) != 0)
				return -1;
			if (!pid_list_has(&target->pids, (pid_t)pid))
				*VEC_ADD(target->pids) = (pid_t)pid;
		}
		if (!pid)
			return fail_usage_with(err, "put one comma between two ids: -p 12,13",
					       "-p \"%s\" has an empty place", value);
	}
	return target->kind == TARGET_PID ? 0 : choose_target(target, TARGET_PID, err);
}

static int set_cgroup(void *settings, const char *value, struct error *err)
{
	struct target_options *target = settings;

	if (!*value)
		return fail_usage_with(err, "give a systemd unit, or the path of a cgroup",
				       "--cgroup is empty");
	if (strchr(value, '\n'))
		return fail_usage_with(err, "give one line of /proc/PID/cgroup, or only its path",
				       "--cgroup has several lines");
	target->name = value;
	return choose_target(target, TARGET_CGROUP, err);
}

int check_process_options(const struct target_options *target, const struct command_line *line,
			  struct error *err)
{
	const char *word = line->words.count > 0 ? *line->words.items
			   : line->after_dashes	 ? *line->after_dashes
						 : NULL;
	const struct refusal refusals[] = {
		{target->kind != TARGET_PID, "children", "applies to -p",
		 "give -p PID, or leave it out: every other target covers its children"},
		{0},
	};

	if (target->kind == TARGET_PID && word && *word && !word[strspn(word, "0123456789,")])
		return fail_usage_with(
			err, "join the ids with commas, or quote them: -p \"$(pidof NAME)\"",
			"unexpected argument \"%s\" after -p", word);
	return command_line_refuse(line, refusals, err);
}

static int add_debug_directory(void *settings, const char *value, struct error *err)
{
	return debug_directory_add(value, err);
}

const struct option_spec process_option_specs[] = {
	{'n', "name", "NAME|PATH", "every process of that name, or that runs that file",
	 .apply = set_name},
	{'p', "pid", "PID[,PID...]", "those processes and all their threads", .apply = add_pids},
	{0, "children", NULL, "with -p: also their descendants, now and later",
	 SETS_FLAG(struct target_options, covers_children)},
	{0, "cgroup", "PATH|UNIT", "every process of that cgroup or systemd unit",
	 .apply = set_cgroup},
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
