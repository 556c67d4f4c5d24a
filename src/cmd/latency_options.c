#include "cmd/latency_options.h"

#include <string.h>

#include "base/output.h"
#include "base/text.h"
#include "cmd/shared_options.h"

static const char usage[] =
	"Usage: rust_perf [latency] TARGET -b SPANS [OPTIONS]\n"
	"       rust_perf list PATH          show a program's probes and spans\n"
	"       rust_perf matrix FILE...     join saved runs into two tables\n"
	"       rust_perf doctor             say which engines work here, and their cost\n"
	"       rust_perf --version\n"
	"\n"
	"Times what lies between two probes, such as add__start and add__end.\n"
	"TARGET is -n NAME, -n PATH, -p PID, or -- COMMAND [ARGS] to launch it.\n"
	"Each subcommand has its own --help.\n";

static const char examples[] =
	"  rust_perf -n test1 -b add -i 1 -d 5           a histogram every second\n"
	"  rust_perf -b add -- ./test1                   launch it; sum up when it ends\n"
	"  rust_perf -p 1234 -b '*' -i 1 --matrix        every span, side by side\n"
	"  rust_perf -n postgres -b query --by str:arg0  a histogram for each statement\n"
	"  rust_perf -n server -b request --key arg0     requests that change threads\n"
	"  rust_perf -n server -b read --where 'arg0 > 4096' --format json -o big.json\n";

static int add_spans(void *settings, const char *value, struct error *err)
{
	struct latency_options *options = settings;
	string_list names CLEANUP_IN_PLACE(string_list_free) = {0};
	size_t before = options->spans.patterns.count;

	string_list_split(&names, value, ',');
	VEC_FOR (name, names) {
		const char *pattern = text_trim(*name);

		if (*pattern)
			*VEC_ADD(options->spans.patterns) = copy_string(pattern);
	}
	if (options->spans.patterns.count == before)
		return fail_usage_with(err, "name a span, as in -b add, or all with -b '*'",
				       "-b is empty");
	return 0;
}

static int set_probe(const char **probe, const char *value, struct error *err)
{
	if (*probe)
		return fail_usage_with(err, "run another instance for the second pair",
				       "--start and --end can each be given once");
	*probe = value;
	return 0;
}

static int set_start(void *settings, const char *value, struct error *err)
{
	struct latency_options *options = settings;

	return set_probe(&options->spans.start_probe, value, err);
}

static int set_end(void *settings, const char *value, struct error *err)
{
	struct latency_options *options = settings;

	return set_probe(&options->spans.end_probe, value, err);
}

static int set_by(void *settings, const char *value, struct error *err)
{
	struct latency_options *options = settings;

	return query_parse_by(&options->engine.query, value, err);
}

static int set_key(void *settings, const char *value, struct error *err)
{
	struct latency_options *options = settings;

	return query_parse_key(&options->engine.query, value, err);
}

static int add_where(void *settings, const char *value, struct error *err)
{
	struct latency_options *options = settings;

	return query_parse_where(&options->engine.query, value, err);
}

static int add_library(void *settings, const char *value, struct error *err)
{
	struct latency_options *options = settings;

	*VEC_ADD(options->target.libraries) = copy_string(value);
	return 0;
}

static int set_as_root(void *settings, const char *value, struct error *err)
{
	struct latency_options *options = settings;

	options->stays_root = true;
	return 0;
}

static int set_interval(void *settings, const char *value, struct error *err)
{
	struct latency_options *options = settings;

	return parse_seconds("-i", value, &options->interval_ns, err);
}

static int set_duration(void *settings, const char *value, struct error *err)
{
	struct latency_options *options = settings;

	return parse_seconds("-d", value, &options->duration_ns, err);
}

static int set_matrix(void *settings, const char *value, struct error *err)
{
	struct latency_options *options = settings;

	options->view.is_matrix = true;
	return 0;
}

static int set_format(void *settings, const char *value, struct error *err)
{
	struct latency_options *options = settings;
	int choice = parse_choice("--format", value, "text|json|csv", err);

	options->view.format = choice;
	return choice < 0 ? -1 : 0;
}

static int set_output(void *settings, const char *value, struct error *err)
{
	struct latency_options *options = settings;

	options->output_path = value;
	return 0;
}

static int set_engine(void *settings, const char *value, struct error *err)
{
	struct latency_options *options = settings;
	int choice = parse_choice("--engine", value, "auto|kernel|inproc", err);

	options->engine.choice = choice;
	return choice < 0 ? -1 : 0;
}

static int set_attach(void *settings, const char *value, struct error *err)
{
	struct latency_options *options = settings;
	int choice = parse_choice("--attach", value, "auto|multi|perf", err);

	options->engine.attach_method = choice;
	return choice < 0 ? -1 : 0;
}

static int set_verbose(void *settings, const char *value, struct error *err)
{
	struct latency_options *options = settings;

	options->is_verbose = true;
	return 0;
}

static const struct option_spec target_specs[] = {
	{0, "lib", "PATH", "a library with probes that will be loaded later", add_library},
	{0, "as-root", NULL, "under sudo, keep COMMAND and -o FILE as root's", set_as_root},
	{0},
};

static const struct option_spec span_specs[] = {
	{'b', "span", "SPANS", "[PROVIDER:]NAME, a list or a glob; repeatable", add_spans},
	{0, "start", "PROBE", "with --end, pair any two probes", set_start},
	{0, "end", "PROBE", "the probe that ends --start", set_end},
	{0, "key", "ARG", "pair by this argument (arg0...), not by thread", set_key},
	{0, "by", "WHAT",
	 "split by arg0, end:arg0, str:arg0, str:arg0:arg1,\n"
	 "                           label, pid, tid or comm",
	 set_by},
	{0, "where", "TEST", "time only the calls whose start passes TEST", add_where},
	{0},
};

static const struct option_spec output_specs[] = {
	{'i', "interval", "SEC", "report this often (default: once, at the end)", set_interval},
	{'d', "duration", "SEC", "stop after this long (default: at Ctrl-C or exit)", set_duration},
	{0, "format", "FORM", "text, json or csv", set_format},
	{'o', "output", "FILE", "write the results there", set_output},
	{0, "matrix", NULL, "throughput and latency tables, a column a span", set_matrix},
	{0},
};

static const struct option_spec engine_specs[] = {
	{0, "engine", "WHICH", "auto, kernel (needs root) or inproc (needs -- COMMAND)",
	 set_engine},
	{0, "attach", "HOW", "kernel links: auto, multi (uprobe_multi) or perf", set_attach},
	{'v', "verbose", NULL, "say which engine is used and why, and what is attached",
	 set_verbose},
	{0},
};

static int check_target(struct latency_options *options, const struct command_line *line,
			struct error *err)
{
	struct target_options *target = &options->target;

	if (line->words.count > 0)
		return fail_usage_with(err,
				       "put -- before a command to launch, and quote globs: -b '*'",
				       "unexpected argument \"%s\"", line->words.items[0]);
	if (line->after_dashes && !*line->after_dashes)
		return fail_usage_with(err, "write the program to launch after it: -- ./program",
				       "no command after --");
	if (line->after_dashes && choose_target(target, TARGET_COMMAND, err) != 0)
		return -1;
	if (target->kind == TARGET_NONE)
		return fail_usage_with(
			err, "give -n NAME, -p PID or -- COMMAND; `rust_perf --help` has examples",
			"no target");
	target->covers_children = target->kind != TARGET_PID;
	target->launch = (struct launch_options){
		.argv = line->after_dashes,
		.user = invoking_user(options->stays_root),
		.sends_output_to_stderr = options->view.format != FORMAT_TEXT &&
					  names_standard_output(options->output_path),
	};
	return 0;
}

static int check_combinations(const struct latency_options *options, struct error *err)
{
	const struct span_request *spans = &options->spans;
	const struct view_options *view = &options->view;

	if (!spans->start_probe != !spans->end_probe)
		return fail_usage_with(err, "give both: --start PROBE --end PROBE",
				       "--start and --end go together");
	if (spans->patterns.count == 0 && !spans->start_probe)
		return fail_usage_with(
			err,
			"add -b NAME, or -b '*'; `rust_perf list --spans PATH` shows the names",
			"no span to time");
	if (view->is_matrix && view->format != FORMAT_TEXT)
		return fail_usage_with(
			err, "leave one out; `rust_perf matrix FILE` reads saved JSON and CSV",
			"--matrix is text, and cannot go with another --format");
	if (!view->is_matrix && (view->rate_is_busy || view->statistic != STAT_MEAN))
		return fail_usage_with(err, "add --matrix", "--stat and --rate apply to a matrix");
	return 0;
}

int latency_options_parse(struct latency_options *options, int argc, char **argv, struct error *err)
{
	const struct option_group groups[] = {
		{"Target", process_option_specs, &options->target},
		{NULL, target_specs, options},
		{"Spans", span_specs, options},
		{"Output", output_specs, options},
		{NULL, figure_option_specs, &options->view},
		{"Engine", engine_specs, options},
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
	options->has_shown_help = line.has_shown_help;
	if (line.has_shown_help)
		return 0;
	return check_target(options, &line, err) == 0 ? check_combinations(options, err) : -1;
}

void latency_options_free(struct latency_options *options)
{
	string_list_free(&options->target.libraries);
	string_list_free(&options->spans.patterns);
}
