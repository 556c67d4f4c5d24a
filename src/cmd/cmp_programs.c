#include "cmd/cmp_programs.h"

#include <unistd.h>

#include "base/stop.h"
#include "cmd/intervals.h"
#include "run/valgrind.h"

/* Each run of a side. Standard input is put back, so that the next run reads the same file. */
struct turn {
	const char *path;
	string_list command;
	off_t input_offset;
};

static struct turn begin_turn(struct cmp_options *options, int side)
{
	struct turn turn = {.path = options->paths[side],
			    .input_offset = lseek(STDIN_FILENO, 0, SEEK_CUR)};

	launch_command_of(&turn.command, turn.path, options->arguments);
	options->run.target.launch.argv = turn.command.items;
	options->run.target.launch.sends_output_to_stderr = true;
	options->run.spans.may_be_missing = side == 1;
	return turn;
}

static void end_turn(struct turn *turn)
{
	if (turn->input_offset >= 0)
		lseek(STDIN_FILENO, turn->input_offset, SEEK_SET);
	string_list_free(&turn->command);
}

static int check_ending(int status, const char *path, struct error *err)
{
	if (status >= 0 && stop_is_requested())
		return fail_with(err, "let both programs run to their end",
				 "cannot compare: interrupted");
	if (status > 0)
		return fail_with(
			err, "both programs must run to their end; put their arguments after --",
			"cannot compare: %s ended with status %d", path, status);
	return status;
}

static int time_once(struct cmp_options *options, int side, bool is_first, FILE *results,
		     struct messages *messages, struct error *err)
{
	static const struct view_options as_json = {.format = FORMAT_JSON};
	struct turn turn CLEANUP_IN_PLACE(end_turn) = begin_turn(options, side);
	struct output output = {.file = results, .path = "a temporary file", .has_begun = true};
	/* Later runs would only repeat the warnings. */
	struct interval_run run CLEANUP_IN_PLACE(interval_run_free) = {
		.options = &options->run, .messages.is_quiet = !is_first, .warns_of_floor = true};

	if (interval_run_start(&run, err) != 0)
		return -1;
	interval_run_add_view(&run, view_new(&as_json), &as_json, &output);

	int status = report_intervals(&run, err);

	/* They have been printed, and a page needs them too. */
	messages->is_quiet = true;
	for (size_t i = 0; is_first && i < run.messages.warnings.count; i++)
		warn_user(messages, "in the run of %s: %s", turn.path,
			  run.messages.warnings.items[i]);
	messages->is_quiet = false;
	return check_ending(status, turn.path, err);
}

int time_in_turn(struct cmp_options *options, FILE *const *results, struct messages *messages,
		 struct error *err)
{
	/* The sides take turns to go first, so that a steady drift favours neither. */
	for (long turn = 0; turn < 2 * options->runs; turn++) {
		int side = (int)((turn + 1) / 2 % 2);

		if (time_once(options, side, turn < 2, results[side], messages, err) != 0)
			return -1;
	}
	return 0;
}

int count_side(struct cmp_options *options, int side, struct profile *profile,
	       struct messages *messages, struct error *err)
{
	struct turn turn CLEANUP_IN_PLACE(end_turn) = begin_turn(options, side);
	struct valgrind_run run = {
		.tool = options->tool,
		.launch = options->run.target.launch,
		.spans = {.patterns = options->run.spans.patterns, .may_be_missing = side == 1},
		.functions = options->run.spans.functions.patterns,
		.needs_caches = options->event && strcasecmp(options->event, "ir") != 0,
		.messages = messages,
	};

	catch_stop_signals();
	profile->patterns = &options->run.spans.functions.patterns;
	return check_ending(valgrind_profile(&run, profile, err), turn.path, err);
}
