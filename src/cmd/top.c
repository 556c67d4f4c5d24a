#include "view/top/top.h"

#include "base/clock.h"
#include "cmd/commands.h"
#include "cmd/intervals.h"
#include "session/engine_choice.h"
#include "view/top/screen.h"

/* The slowest few calls of the chosen span, among its slowest tenth. */
enum { SLOW_PER_MILLE = 900, SLOW_LIMIT = 3 };

static const char usage[] =
	"Usage: rust_perf top TARGET [SPANS] [OPTIONS]\n"
	"\n"
	"Shows every span of the target, or those given, on a full screen. ? lists the keys.\n"
	"A launched command gets no input, and its output is discarded.\n";

static const char examples[] = "  sudo rust_perf top -n server\n"
			       "  sudo rust_perf top -p 1234 -f 'server::db::*'\n"
			       "  rust_perf top -- ./test1\n";

static const struct option_spec specs[] = {
	{'i', "interval", "SEC", "redraw this often (default: 1)", .kind = VALUE_SECONDS},
	{0},
};

static void choose_defaults(struct run_options *run, size_t slow_limit)
{
	struct engine_options *engine = &run->engine;

	if (engine->query.by.kind == SOURCE_NONE)
		query_use_any_labels(&engine->query);
	if (!engine->tracking.finds_slow &&
	    kernel_engine_is_certain(&run->target, &run->spans, engine)) {
		engine->query.settings.tracks_calls |= TRACKS_DETAILS;
		engine->tracking.finds_slow = true;
		engine->tracking.slow_per_mille = SLOW_PER_MILLE;
		engine->tracking.slow_limit = slow_limit;
	}
	run->target.launch.is_off_the_terminal = true;
}

static int settle_options(struct run_options *run, const struct command_line *line,
			  struct error *err)
{
	size_t slow_limit = run->engine.tracking.slow_limit ?: SLOW_LIMIT;

	if (!span_request_is_set(&run->spans))
		*VEC_ADD(run->spans.patterns) = copy_string("*");
	if (run_options_settle(run, line, err) != 0)
		return -1;
	choose_defaults(run, slow_limit);

	const struct refusal refusals[] = {
		{true, "no-samples", "applies to plain timing",
		 "leave it out: `top` takes no samples"},
		{!run->engine.tracking.finds_slow, "slow-max", "applies to slow calls",
		 "add --slow TIME"},
		{0},
	};

	return command_line_refuse(line, refusals, err);
}

int cmd_top(int argc, char **argv, struct error *err)
{
	struct run_options options CLEANUP_IN_PLACE(run_options_free) = {0};
	struct interval_run run CLEANUP_IN_PLACE(interval_run_free) = {
		.options = &options, .interval_ns = NS_PER_SECOND, .shows_cost = true};
	const struct option_group groups[] = {
		RUN_OPTION_GROUPS(&options),
		{"Screen", specs, &run.interval_ns},
		{NULL, tracking_option_specs, &options},
		{0},
	};
	struct command_line line CLEANUP_IN_PLACE(command_line_free) = {
		.command = "rust_perf top",
		.usage = usage,
		.examples = examples,
		.groups = groups,
		.takes_command = true,
	};
	uint32_t chosen_span = 0;

	if (command_line_parse(&line, argc, argv, err) != 0)
		return -1;
	if (settle_options(&options, &line, err) != 0 || screen_check(err) != 0 ||
	    run_options_build(&options, err) != 0)
		return -1;
	options.engine.tracking.only_span = &chosen_span;
	if (interval_run_start(&run, err) != 0)
		return -1;

	char *title CLEANUP(free) = target_description(run.session.target);
	struct top_options top = {title, options.engine.tracking.finds_slow ? &chosen_span : NULL};

	interval_run_add_view(&run, top_view_new(&top), &(struct view_options){0}, NULL);
	return report_intervals(&run, err);
}
