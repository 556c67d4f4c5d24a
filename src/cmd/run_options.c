#include "cmd/run_options.h"

#include <strings.h>

#include "base/text.h"

enum { USUAL_SLOW_LIMIT = 10, MAX_SLOW_LIMIT = 10000 };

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

int add_timed_function(void *settings, const char *value, struct error *err)
{
	struct run_options *options = settings;

	options->target.hooks_functions = true;
	return function_request_add(&options->spans.functions, value, err);
}

static int set_slow(void *settings, const char *value, struct error *err)
{
	static const char *const percentiles[] = {"p50", "p90", "p99", "p999"};
	static const unsigned per_milles[] = {500, 900, 990, 999};
	struct engine_options *engine = &((struct run_options *)settings)->engine;

	engine->query.settings.tracks_calls |= TRACKS_DETAILS;
	engine->tracking.finds_slow = true;
	engine->tracking.slow_per_mille = 0;
	engine->tracking.slow_ns = 0;
	for (size_t i = 0; i < COUNT_OF(percentiles); i++)
		if (strcasecmp(value, percentiles[i]) == 0)
			engine->tracking.slow_per_mille = per_milles[i];
	if (engine->tracking.slow_per_mille ||
	    parse_time("--slow", value, &engine->tracking.slow_ns, err) == 0)
		return 0;
	return remedy(err,
		      "give a time with a unit, such as 20ms, or one of p50, p90, p99 and p999");
}

static int set_stuck(void *settings, const char *value, struct error *err)
{
	struct engine_options *engine = &((struct run_options *)settings)->engine;

	engine->query.settings.tracks_calls |= TRACKS_DETAILS;
	if (parse_time("--stuck", value, &engine->tracking.stuck_ns, err) != 0)
		return -1;
	return engine->tracking.stuck_ns
		       ? 0
		       : fail_usage_with(err, "give a time such as 5s", "--stuck is 0");
}

static int count_allocations(void *settings, const char *value, struct error *err)
{
	struct run_options *options = settings;

	options->engine.query.settings.tracks_calls |= TRACKS_ALLOCATIONS;
	options->target.hooks_functions = true;
	options->spans.functions.allocators = &options->allocators;
	return 0;
}

static int set_timed(void *settings, const char *value, struct error *err)
{
	int choice = parse_choice("--time", value, "wall|busy|poll", err);

	((struct run_options *)settings)->engine.query.settings.timed = (uint8_t)choice;
	return choice < 0 ? -1 : 0;
}

static int set_side(struct run_options *options, enum site_role role, const char *value,
		    struct error *err)
{
	const char **probe =
		role == ROLE_START ? &options->spans.start_probe : &options->spans.end_probe;

	if (*probe)
		return fail_usage_with(err, "run another instance for the second pair",
				       "--start and --end can each be given once");
	*probe = value;
	if (!names_function_point(value))
		return 0;
	options->target.hooks_functions = true;
	return function_request_add_point(&options->spans.functions, value, role, err);
}

static int set_start(void *settings, const char *value, struct error *err)
{
	return set_side(settings, ROLE_START, value, err);
}

static int set_end(void *settings, const char *value, struct error *err)
{
	return set_side(settings, ROLE_END, value, err);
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

	*VEC_ADD(options->conditions) = copy_string(value);
	return query_parse_where(&options->engine.query, value, err);
}

static int set_max_overhead(void *settings, const char *value, struct error *err)
{
	struct run_options *options = settings;
	double percent;

	if (parse_percentage("--max-overhead", value, &percent, err) != 0)
		return -1;
	options->engine.max_overhead = percent / 100;
	return percent > 0 && percent < 100
		       ? 0
		       : fail_usage_with(err, "give a share of the target's time, such as 2%",
					 "--max-overhead must lie between 0 and 100%%");
}

const struct option_spec target_option_specs[] = {
	{0, "lib", "PATH", "a library with probes that will be loaded later",
	 SETS(VALUE_TEXTS, struct run_options, target.libraries)},
	{0, "as-root", NULL, "under sudo, keep COMMAND and -o FILE as root's",
	 SETS_FLAG(struct run_options, stays_root)},
	{'d', "duration", "SEC", "stop after this long (default: at Ctrl-C or exit)",
	 SETS(VALUE_SECONDS, struct run_options, duration_ns)},
	{0},
};

const struct option_spec cargo_flag_specs[] = {
	{0, "cargo", NULL,
	 "build the project here, and launch it as Cargo would; takes\n"
	 "                           --release, --bin, --bench, --test, --tests, --package,\n"
	 "                           --cargo-lib and the others of `cargo profiler --help`",
	 SETS_FLAG(struct run_options, uses_cargo)},
	{0},
};

const struct option_spec span_option_specs[] = {
	{'b', "span", "SPANS", "[PROVIDER:]NAME or syscall:NAME, a list or a glob",
	 .apply = add_span_names, .offset = offsetof(struct run_options, spans)},
	{'f', "function", "FUNC", "a function, also inlined, or import:NAME; a list or a glob",
	 .apply = add_timed_function},
	{0, "start", "PROBE", "with --end, pair any two probes, or fn:NAME[:return]",
	 .apply = set_start},
	{0, "end", "PROBE", NULL, .apply = set_end},
	{0, "key", "VALUE", "pair by this value, not by thread; or START,END", .apply = set_key},
	{0, "by", "VALUE",
	 "split by size, req.path, len(body), result, errno, arg0,\n"
	 "                           str(arg0), label, site, symbol, pid, tid or comm",
	 .apply = set_by},
	{0, "where", "TEST", "time only the calls that pass, as in 'size > 4096'",
	 .apply = add_where},
	{0},
};

const struct option_spec tracking_option_specs[] = {
	{0, "time", "WHICH", "of a future: wall (default), busy, or each poll", .apply = set_timed},
	{0, "slow", "TIME|p99", "explain the calls that take longer", .apply = set_slow},
	{0, "slow-max", "N", "only the slowest N of an interval (default: 10)",
	 SETS(VALUE_COUNT, struct run_options, engine.tracking.slow_limit), .most = MAX_SLOW_LIMIT,
	 .remedy_for_more = "ask for fewer"},
	{0, "no-samples", NULL, "do not sample the target to see where their time went",
	 SETS_FLAG(struct run_options, skips_samples)},
	{0, "stuck", "TIME", "report the calls that are in flight for longer", .apply = set_stuck},
	{0, "allocations", NULL, "count the allocations inside each span, and their bytes",
	 .apply = count_allocations},
	{0},
};

const struct option_spec engine_option_specs[] = {
	{0, "max-overhead", "PERCENT", "stop timing the dearest spans above this cost",
	 .apply = set_max_overhead},
	{0, "engine", "WHICH", "auto, kernel (needs root) or inproc (cheaper)",
	 SETS_CHOICE(struct run_options, engine.choice, "auto|kernel|inproc")},
	{0, "attach", "HOW", "kernel links: auto, multi (uprobe_multi) or perf",
	 SETS_CHOICE(struct run_options, engine.attach_method, "auto|multi|perf")},
	{'v', "verbose", NULL, "say which engine is used and why, and what is attached",
	 SETS_FLAG(struct run_options, is_verbose)},
	{0},
};

static int refuse_idle_options(const struct run_options *options, const struct command_line *line,
			       struct error *err)
{
	const struct span_request *spans = &options->spans;
	const struct engine_options *engine = &options->engine;
	bool has_only_functions =
		spans->functions.patterns.count && !span_request_has_probes(spans);
	const struct refusal refusals[] = {
		{!span_request_is_set(spans), "by|where|key|max-overhead", "applies to spans",
		 "name them with -b or -f"},
		/* Without a path it is Cargo's. */
		{!span_request_is_set(spans) && options->target.libraries.count, "lib",
		 "applies to spans", "name them with -b or -f"},
		{has_only_functions, "key", "applies to probes",
		 "leave it out: a function's calls pair by themselves"},
		{has_only_functions, "time", "applies to the spans of futures",
		 "name one with -b; -f times each poll of an async fn"},
		{engine->choice == ENGINE_INPROC && engine->attach_method != ATTACH_AUTO, "attach",
		 "applies to the kernel engine", "leave it out, or --engine inproc"},
		{0},
	};

	return command_line_refuse(line, refusals, err)
		       ?: cargo_options_check(&options->cargo, err);
}

int run_options_settle(struct run_options *options, const struct command_line *line,
		       struct error *err)
{
	struct target_options *target = &options->target;

	if (check_process_options(target, line, err) != 0)
		return -1;
	if (line->words.count > 0)
		return fail_usage_with(err,
				       "put -- before a command to launch, and quote globs: -b '*'",
				       "unexpected argument \"%s\"", line->words.items[0]);
	if (!options->uses_cargo && !cargo_request_is_empty(&options->cargo))
		return fail_usage_with(
			err, "add --cargo",
			"Cargo's options apply only to a program that is built here");
	if (line->after_dashes && !*line->after_dashes && !options->uses_cargo)
		return fail_usage_with(err, "write the program to launch after it: -- ./program",
				       "no command after --");
	if ((line->after_dashes || options->uses_cargo) &&
	    choose_target(target, TARGET_COMMAND, err) != 0)
		return -1;
	if (target->kind == TARGET_NONE) {
		fail_usage(err, "no target");
		return remedy(
			err,
			"give -n NAME, -p PID, --cgroup UNIT, -- COMMAND or --cargo; `%s --help` has examples",
			line->command);
	}
	if (!options->spans.start_probe != !options->spans.end_probe)
		return fail_usage_with(err, "give both: --start PROBE --end PROBE",
				       "--start and --end go together");
	if (options->spans.start_probe && names_function_point(options->spans.start_probe) &&
	    strcmp(options->spans.start_probe, options->spans.end_probe) == 0)
		return fail_usage_with(err, "use -f, or add :return to the end",
				       "--start and --end name the same place");
	if (options->engine.query.by.kind == SOURCE_SYMBOL &&
	    !options->spans.functions.patterns.count)
		return fail_usage_with(err, "add -f FUNCTION", "--by symbol applies to functions");
	if (options->spans.functions.allocators &&
	    (options->engine.choice == ENGINE_KERNEL || options->engine.attach_method))
		return fail_usage_with(err, "leave out --engine and --attach",
				       "--allocations needs the in-process engine");
	if (refuse_idle_options(options, line, err) != 0)
		return -1;
	if (options->spans.functions.allocators)
		options->engine.choice = ENGINE_INPROC;
	if (!options->engine.tracking.slow_limit)
		options->engine.tracking.slow_limit = USUAL_SLOW_LIMIT;
	options->target.hooks_functions |= span_request_has_system_calls(&options->spans);
	options->spans.wants_places = options->engine.query.by.kind == SOURCE_SITE;
	options->spans.functions.wants_symbols = options->engine.query.by.kind == SOURCE_SYMBOL;
	options->spans.minds_stacks = options->engine.tracking.stuck_ns;
	options->spans.minds_nesting = options->engine.query.settings.tracks_calls;
	target->covers_children |= target->kind != TARGET_PID;
	target->launch.argv = line->after_dashes;
	target->launch.user = invoking_user(options->stays_root);
	return 0;
}

/* The parameters of a system call need no debug information. */
static bool has_hooks_beside_functions(const struct span_request *spans)
{
	VEC_FOR (pattern, spans->patterns)
		if (!text_after(*pattern, SYSTEM_CALL_PROVIDER ":"))
			return true;
	return spans->calls || (spans->start_probe && !(names_function_point(spans->start_probe) &&
							names_function_point(spans->end_probe)));
}

static void tell_cargo_of_hooks(struct run_options *options)
{
	const struct function_request *functions = &options->spans.functions;
	const struct query *query = &options->engine.query;
	struct cargo_request *cargo = &options->cargo;

	for (size_t i = 0; i < functions->patterns.count; i++)
		if (functions->findings.items[i].use.kind != USE_IMPORTED)
			*VEC_ADD(cargo->functions) = copy_string(functions->patterns.items[i].text);
	cargo->needs_values |= query_has_names(query) || query->settings.records_values ||
			       (query->settings.tracks_calls & TRACKS_DETAILS);
	cargo->reads_values = query->by.kind == SOURCE_EXPRESSION ||
			      query->keys[0].kind == SOURCE_EXPRESSION ||
			      query->settings.condition_count > 0;
	cargo->has_other_hooks = has_hooks_beside_functions(&options->spans);
}

int run_options_build(struct run_options *options, struct error *err)
{
	struct launch_options *launch = &options->target.launch;
	struct messages messages CLEANUP_IN_PLACE(messages_free) = {.is_verbose =
									    options->is_verbose};

	if (!options->uses_cargo)
		return 0;
	tell_cargo_of_hooks(options);
	if (cargo_build(&options->cargo, launch->argv, &launch->user, &options->built, err) != 0)
		return -1;
	cargo_run_apply(&options->built, launch);
	kept_functions_tell(&options->built.kept, &messages);
	function_request_note_build(&options->spans.functions,
				    &options->built.kept.lists[KEPT_LEFT_OUT]);
	return 0;
}

void run_options_free(struct run_options *options)
{
	cargo_request_free(&options->cargo);
	cargo_run_free(&options->built);
	target_options_free(&options->target);
	string_list_free(&options->spans.patterns);
	string_list_free(&options->conditions);
	function_request_free(&options->spans.functions);
}
