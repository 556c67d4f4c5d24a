#include "cmd/run_options.h"

#include "base/text.h"

int add_span_names(void *settings, const char *value, struct error *err)
{
	struct span_request *request = settings;
	string_list names CLEANUP_IN_PLACE(string_list_free) = {0};
	size_t before = request->patterns.count;

	string_list_split(&names, value, ',');
	VEC_FOR (name, names) {
		const char *pattern = text_trim(*name);

		if (*pattern)
			*VEC_ADD(request->patterns) = copy_string(pattern);
	}
	if (request->patterns.count == before)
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
	struct run_options *options = settings;

	return set_probe(&options->spans.start_probe, value, err);
}

static int set_end(void *settings, const char *value, struct error *err)
{
	struct run_options *options = settings;

	return set_probe(&options->spans.end_probe, value, err);
}

static int set_by(void *settings, const char *value, struct error *err)
{
	struct run_options *options = settings;

	return query_parse_by(&options->engine.query, value, err);
}

static int set_key(void *settings, const char *value, struct error *err)
{
	struct run_options *options = settings;

	return query_parse_key(&options->engine.query, value, err);
}

static int add_where(void *settings, const char *value, struct error *err)
{
	struct run_options *options = settings;

	return query_parse_where(&options->engine.query, value, err);
}

static int set_duration(void *settings, const char *value, struct error *err)
{
	struct run_options *options = settings;

	return parse_seconds("-d", value, &options->duration_ns, err);
}

static int set_engine(void *settings, const char *value, struct error *err)
{
	struct run_options *options = settings;
	int choice = parse_choice("--engine", value, "auto|kernel|inproc", err);

	options->engine.choice = choice;
	return choice < 0 ? -1 : 0;
}

static int set_attach(void *settings, const char *value, struct error *err)
{
	struct run_options *options = settings;
	int choice = parse_choice("--attach", value, "auto|multi|perf", err);

	options->engine.attach_method = choice;
	return choice < 0 ? -1 : 0;
}

const struct option_spec target_option_specs[] = {
	{0, "lib", "PATH", "a library with probes that will be loaded later",
	 ADDS_TEXT(struct run_options, target.libraries)},
	{0, "as-root", NULL, "under sudo, keep COMMAND and -o FILE as root's",
	 SETS_FLAG(struct run_options, stays_root)},
	{'d', "duration", "SEC", "stop after this long (default: at Ctrl-C or exit)",
	 .apply = set_duration},
	{0},
};

const struct option_spec span_option_specs[] = {
	{'b', "span", "SPANS", "[PROVIDER:]NAME, a list or a glob; repeatable",
	 .apply = add_span_names, .offset = offsetof(struct run_options, spans)},
	{0, "start", "PROBE", "with --end, pair any two probes", .apply = set_start},
	{0, "end", "PROBE", "the probe that ends --start", .apply = set_end},
	{0, "key", "ARG", "pair by this argument (arg0...), not by thread", .apply = set_key},
	{0, "by", "WHAT",
	 "split by arg0, end:arg0, str:arg0, str:arg0:arg1,\n"
	 "                           label, pid, tid or comm",
	 .apply = set_by},
	{0, "where", "TEST", "time only the calls whose start passes TEST", .apply = add_where},
	{0},
};

const struct option_spec engine_option_specs[] = {
	{0, "engine", "WHICH", "auto, kernel (needs root) or inproc (needs -- COMMAND)",
	 .apply = set_engine},
	{0, "attach", "HOW", "kernel links: auto, multi (uprobe_multi) or perf",
	 .apply = set_attach},
	{'v', "verbose", NULL, "say which engine is used and why, and what is attached",
	 SETS_FLAG(struct run_options, is_verbose)},
	{0},
};

int run_options_settle(struct run_options *options, const struct command_line *line,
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
	if (target->kind == TARGET_NONE) {
		fail_usage(err, "no target");
		return remedy(err, "give -n NAME, -p PID or -- COMMAND; `%s --help` has examples",
			      line->command);
	}
	if (!options->spans.start_probe != !options->spans.end_probe)
		return fail_usage_with(err, "give both: --start PROBE --end PROBE",
				       "--start and --end go together");
	target->covers_children = target->kind != TARGET_PID;
	target->launch.argv = line->after_dashes;
	target->launch.user = invoking_user(options->stays_root);
	return 0;
}

void run_options_free(struct run_options *options)
{
	string_list_free(&options->target.libraries);
	string_list_free(&options->spans.patterns);
}
