#include <string.h>

#include "base/clock.h"
#include "base/output.h"
#include "cmd/commands.h"
#include "cmd/intervals.h"
#include "cmd/run_options.h"
#include "cmd/same_files.h"
#include "view/latency/metrics.h"
#include "view/latency/view.h"
#include "view/page/page.h"

struct latency_options {
	struct run_options run;
	struct view_options view;
	/* 0 for one summary at the end. */
	int64_t interval_ns;
	const char *output_path;
	const char *page_path;
	const char *listen_address;
	struct metric_buckets buckets;
};

static const char usage[] =
	"Usage: rust_perf [latency] TARGET (-b SPANS | -f FUNCTION) [OPTIONS]\n"
	"       rust_perf sample TARGET      find where the time goes, with no span in mind\n"
	"       rust_perf annotate FUNCTION  then, the time of each of its lines\n"
	"       rust_perf top TARGET         watch every span on a full screen\n"
	"       rust_perf list PATH          show a program's probes and spans\n"
	"       rust_perf matrix FILE...     join saved runs into two tables\n"
	"       rust_perf record COMMAND     record every call, or spans; `live` also replays\n"
	"       rust_perf replay|graph|report|dump|info    view a recording\n"
	"       rust_perf callgrind|cachegrind|massif|dhat    count under valgrind\n"
	"       rust_perf cmp BEFORE AFTER   compare two runs or programs, and gate CI\n"
	"       rust_perf html FILE -o PAGE  a page with charts, from saved results\n"
	"       rust_perf doctor             say which engines work here, and their cost\n"
	"       rust_perf --version\n"
	"\n"
	"Times what lies between two probes, such as add__start and add__end, or a function.\n"
	"TARGET is -n NAME, -n PATH, -p PID, --cgroup UNIT, --cargo, or -- COMMAND [ARGS].\n"
	"Each subcommand has its own --help.\n";

static const char examples[] =
	"  rust_perf -n test1 -b add -i 1 -d 5           a histogram every second\n"
	"  rust_perf -b add -- ./test1                   launch it; sum up when it ends\n"
	"  rust_perf -p 1234 -b '*' -i 1 --matrix        every span, side by side\n"
	"  rust_perf --cgroup nginx -f 'ngx_http_*'      a systemd unit, with its workers\n"
	"  rust_perf -f 'app::*' --summary --cargo -r    functions, by their total time\n"
	"  rust_perf -n server -f 'db::*' --slow 20ms    functions, and why some were slow\n"
	"  rust_perf -n postgres -b query --by str:arg0  a histogram for each statement\n"
	"  rust_perf -n server -b read --where 'arg0 > 4096' --format json -o big.json\n";

static int set_buckets(void *settings, const char *value, struct error *err)
{
	struct metric_buckets *buckets = &((struct latency_options *)settings)->buckets;
	string_list limits CLEANUP_IN_PLACE(string_list_free) = {0};
	uint64_t last_ns = 0;

	string_list_split(&limits, value, ',');
	for (buckets->count = 0; buckets->count < limits.count; buckets->count++) {
		const char *limit = text_trim(limits.items[buckets->count]);
		/* A bare number is in seconds, as Prometheus has it. */
		char *text CLEANUP(free) = format_string(
			"%s%s", limit, limit[strspn(limit, "0123456789.")] ? "" : "s");
		uint64_t limit_ns;

		if (parse_time("--buckets", text, &limit_ns, err) != 0)
			return -1;
		if (limit_ns <= last_ns || buckets->count == MAX_METRIC_BUCKETS)
			return fail_usage_with(
				err, "give rising limits, such as 1ms,10ms,0.1,1s",
				"--buckets must rise from above 0, and be at most %d",
				MAX_METRIC_BUCKETS);
		last_ns = buckets->limits_ns[buckets->count] = limit_ns;
	}
	return 0;
}

static const struct option_spec output_specs[] = {
	{0, "html", "FILE", "also write a page with charts",
	 SETS_TEXT(struct latency_options, page_path)},
	{0, "listen", "[HOST:]PORT", "serve /metrics for Prometheus, until stopped",
	 SETS_TEXT(struct latency_options, listen_address)},
	{0, "buckets", "LIST", "their limits, such as 1ms,10ms,1s", .apply = set_buckets},
	{'i', "interval", "SEC", "report this often (default: once, at the end)",
	 SETS(VALUE_SECONDS, struct latency_options, interval_ns)},
	{0, "format", "FORM", "text, json or csv",
	 SETS_CHOICE(struct latency_options, view.format, FORMAT_NAMES)},
	{'o', "output", "FILE", "write the results there",
	 SETS_TEXT(struct latency_options, output_path)},
	{0, "matrix", NULL, "throughput and latency tables, a column a span",
	 SETS_FLAG(struct latency_options, view.is_matrix)},
	{0, "summary", NULL, "a row a span, by total time",
	 SETS_FLAG(struct latency_options, view.is_summary)},
	{0},
};

static int check_combinations(const struct latency_options *options,
			      const struct command_line *line, struct error *err)
{
	const struct view_options *view = &options->view;
	const struct refusal refusals[] = {
		{!options->listen_address, "buckets", "applies to the metrics", "add --listen"},
		{!options->run.engine.tracking.finds_slow, "slow-max|no-samples",
		 "applies to slow calls", "add --slow TIME"},
		{!view->is_matrix, "stat|rate", "applies to a matrix", "add --matrix"},
		{view->format != FORMAT_TEXT, "ms|us|ns", "applies to text",
		 "leave it out: JSON and CSV are always in nanoseconds"},
		{view->is_matrix && !options->page_path && !options->listen_address, "allocations",
		 "has no place in a matrix", "use --summary, or add --html"},
		{0},
	};

	if (!span_request_is_set(&options->run.spans))
		return fail_usage_with(
			err,
			"add -b NAME, -b '*' or -f FUNCTION; `rust_perf list --spans PATH` shows the names, and `rust_perf sample` finds where the time goes",
			"no span to time");
	if (view->is_matrix && view->format != FORMAT_TEXT)
		return fail_usage_with(
			err, "leave one out; `rust_perf matrix FILE` reads saved JSON and CSV",
			"--matrix is text, and cannot go with another --format");
	if (view->is_matrix && view->is_summary)
		return fail_usage_with(err, "leave one out",
				       "--matrix and --summary are two views of the results");
	if (options->page_path && names_standard_output(options->page_path) &&
	    names_standard_output(options->output_path))
		return fail_usage_with(err, "give --html or -o a file",
				       "the page and the results cannot share standard output");
	return command_line_refuse(line, refusals, err);
}

/* Builds the program if --cargo asks for it. */
static int parse_options(struct latency_options *options, int argc, char **argv, struct error *err)
{
	const struct option_group groups[] = {
		RUN_OPTION_GROUPS(&options->run),
		{"Single calls", tracking_option_specs, &options->run},
		{"Output", output_specs, options},
		{NULL, figure_option_specs, &options->view},
		{0},
	};
	struct command_line line CLEANUP_IN_PLACE(command_line_free) = {
		.command = "rust_perf",
		.usage = usage,
		.examples = examples,
		.groups = groups,
		.takes_command = true,
	};

	if (command_line_parse(&line, argc, argv, err) != 0)
		return -1;
	options->run.target.launch.sends_output_to_stderr =
		options->view.format != FORMAT_TEXT && names_standard_output(options->output_path);
	options->run.target.output_path = options->output_path;
	options->run.target.is_patient = options->listen_address != NULL;
	if (run_options_settle(&options->run, &line, err) != 0 ||
	    check_combinations(options, &line, err) != 0)
		return -1;
	if (!options->buckets.count)
		metric_buckets_set_usual(&options->buckets);
	return run_options_build(&options->run, err);
}

static void latency_options_free(struct latency_options *options)
{
	run_options_free(&options->run);
}

static int time_spans(struct latency_options *options, struct error *err)
{
	const struct invoking_user *user = &options->run.target.launch.user;
	struct output *output CLEANUP(output_free) = output_open(options->output_path, user, err);
	struct output *page CLEANUP(output_free) =
		output && options->page_path ? output_open(options->page_path, user, err) : NULL;
	struct interval_run run CLEANUP_IN_PLACE(interval_run_free) = {
		.options = &options->run,
		/* A page has curves, and so needs intervals. */
		.interval_ns = page && !options->interval_ns ? NS_PER_SECOND : options->interval_ns,
		.listen_address = options->listen_address,
		.buckets = &options->buckets,
		.metric_limit = options->view.top,
		.shows_shares = !options->listen_address,
		.warns_of_floor = options->view.format == FORMAT_TEXT,
		.suggests_summary = options->view.format == FORMAT_TEXT &&
				    !options->view.is_matrix && !options->view.is_summary &&
				    !options->view.top && !options->listen_address,
	};
	const struct view_options everything = {0};

	if (!output || (options->page_path && !page) ||
	    check_outputs_differ(options->output_path, options->page_path, err) != 0 ||
	    interval_run_start(&run, err) != 0 ||
	    check_not_target(options->output_path, run.session.target, err) != 0 ||
	    check_not_target(options->page_path, run.session.target, err) != 0)
		return -1;
	interval_run_add_view(&run, view_new(&options->view), &options->view, output);
	if (page) {
		char *title CLEANUP(free) = target_description(run.session.target);

		interval_run_add_view(&run, page_view_new(title, options->view.top), &everything,
				      page);
	}
	return report_intervals(&run, err);
}

int cmd_latency(int argc, char **argv, struct error *err)
{
	struct latency_options options CLEANUP_IN_PLACE(latency_options_free) = {0};

	if (parse_options(&options, argc, argv, err) != 0)
		return -1;
	return time_spans(&options, err);
}
