#include <unistd.h>

#include "cmd/commands.h"
#include "cmd/shared_options.h"
#include "plan/function_hooks.h"
#include "view/function_list.h"

struct list_options {
	struct target_options target;
	const char *path;
	struct list_style style;
	bool shows_spans;
	bool shows_functions;
	struct span_request request;
};

static const char usage[] =
	"Usage: rust_perf list [OPTIONS] (PATH | -l PATH | -n NAME | -p PID | --cgroup UNIT) [FILTER]\n"
	"\n"
	"Prints each probe as PATH provider:name. For a process, its libraries count too.\n"
	"FILTER is a glob for [PROVIDER:]NAME, or with --functions what -f takes. It needs no\n"
	"privileges.\n";

static const char examples[] = "  rust_perf list ./test1\n"
			       "  rust_perf list --spans -n postgres\n"
			       "  rust_perf list --functions -v ./shop 'shop::*'\n"
			       "  rust_perf list -vv /usr/bin/python3 'gc__*'\n";

static int raise_verbosity(void *settings, const char *value, struct error *err)
{
	struct list_options *options = settings;

	options->style.verbosity++;
	return 0;
}

static const struct option_spec specs[] = {
	{'l', "lib", "PATH", "that executable or library", SETS_TEXT(struct list_options, path)},
	{'v', "verbose", NULL, "add site counts and semaphores; -vv: each site",
	 .apply = raise_verbosity},
	{0, "spans", NULL, "show the pairs that can be timed",
	 SETS_FLAG(struct list_options, shows_spans)},
	{0, "functions", NULL, "show what -f can time; -v: signatures and inlining",
	 SETS_FLAG(struct list_options, shows_functions)},
	{0, "format", "FORM", "text or json",
	 SETS_CHOICE(struct list_options, style.format, "text|json")},
	{0},
};

static int take_words(struct list_options *options, struct command_line *line, struct error *err)
{
	bool has_process = options->target.kind != TARGET_NONE;
	size_t used = 0;

	if (!options->path && !has_process && used < line->words.count)
		options->path = line->words.items[used++];
	if (has_process == (options->path != NULL))
		return fail_usage_with(err, "give one of PATH, -n NAME, -p PID and --cgroup UNIT",
				       has_process ? "more than one thing to list"
						   : "nothing to list");
	if (used < line->words.count)
		options->style.filter = line->words.items[used++];
	if (used < line->words.count)
		return fail_usage_with(err, "give one filter, in quotes: 'add*'",
				       "unexpected argument \"%s\"", line->words.items[used]);
	return 0;
}

static void search_files(struct span_set *spans)
{
	VEC_FOR (file, spans->hooks.files) {
		hook_named_functions(spans, *file, true, NULL);
		hook_tail_callees(*file);
	}
}

static void list_functions(struct list_options *options, const binary_list *files)
{
	struct span_set *spans CLEANUP(span_set_free) = span_set_new(&options->request);
	struct patch_maker maker CLEANUP_IN_PLACE(patch_maker_free) = {
		spans, .options = &(struct engine_options){0}};
	bool is_verbose = options->style.verbosity > 0;

	spans->limit = SIZE_MAX;
	hook_table_follow_cache(&spans->hooks, files);
	search_files(spans);
	if (function_request_take_suffixes(&options->request.functions, NULL))
		search_files(spans);
	hook_table_publish(&spans->hooks);
	VEC_FOR (file, spans->hooks.files) {
		if (is_verbose)
			close_at_scope_end(
				&(int){make_patches(&maker, &(struct patch_wish){.file = *file})});
		print_functions(stdout, spans, *file, is_verbose ? &maker : NULL, &options->style);
		file_forget_names(*file);
	}
	VEC_FOR (refused, options->request.functions.refused)
		if (is_verbose)
			print_refused_function(stdout, refused, &options->style);
}

static int print_files(struct list_options *options, const binary_list *files,
		       const struct binary *main_binary, const char *place, struct error *err)
{
	size_t site_count = 0;
	size_t printed = 0;

	if (options->shows_functions) {
		list_functions(options, files);
		/* Such a function was listed, with its reason. */
		VEC_FOR (findings, options->request.functions.findings)
			findings->is_timed |= findings->doubt && options->style.has_details;
		return function_request_check(&options->request.functions, place, err);
	}
	VEC_FOR (binary, *files) {
		site_count += (*binary)->list.sites.count;
		printed += (options->shows_spans ? print_spans : print_probes)(stdout, *binary,
									       &options->style);
	}
	if (printed > 0)
		return STATUS_OK;
	if (site_count == 0)
		return fail_no_probes(main_binary, place, err);
	if (options->style.filter)
		return fail_with(err, "leave the filter out to see them all, or widen it with *",
				 "no such probe \"%s\" in %s", options->style.filter, place);
	return fail_with(err,
			 "name two probes like fn__start and fn__end, or use --start and --end",
			 "no spans in %s: no two of its probes pair", place);
}

static int list_file(struct list_options *options, struct error *err)
{
	binary_list files CLEANUP_IN_PLACE(binary_list_free) = {0};
	const struct binary *binary =
		binary_cache_open(&files, options->path, options->shows_functions, err);

	return binary ? print_files(options, &files, binary, binary->path, err) : -1;
}

static int list_processes(struct list_options *options, struct error *err)
{
	struct messages messages CLEANUP_IN_PLACE(messages_free) = {0};
	struct target *target CLEANUP(target_free) = target_open(&options->target, &messages, err);

	if (!target)
		return -1;
	target_let_start(target);
	return print_files(options, &target->cache, target->main_binary, target_name(target), err);
}

static void list_options_free(struct list_options *options)
{
	target_options_free(&options->target);
}

int cmd_list(int argc, char **argv, struct error *err)
{
	struct list_options options CLEANUP_IN_PLACE(list_options_free) = {0};
	const struct option_group groups[] = {
		{"Options", process_option_specs, &options.target},
		{NULL, specs, &options},
		{0},
	};
	struct command_line line CLEANUP_IN_PLACE(command_line_free) = {
		.command = "rust_perf list",
		.usage = usage,
		.examples = examples,
		.groups = groups,
	};

	if (command_line_parse(&line, argc, argv, err) != 0 ||
	    check_process_options(&options.target, &line, err) != 0)
		return -1;

	const struct refusal refusals[] = {
		{options.shows_functions, "spans", "and --functions are two lists",
		 "leave one out"},
		{options.style.format == FORMAT_JSON && !options.shows_functions, "verbose",
		 "adds nothing to JSON, which has every detail", "leave it out"},
		{0},
	};

	if (take_words(&options, &line, err) != 0 || command_line_refuse(&line, refusals, err) != 0)
		return -1;
	options.style.has_details = options.style.verbosity > 0 ||
				    options.style.format == FORMAT_JSON || isatty(STDOUT_FILENO);
	options.request.functions.is_only_listed = true;
	options.target.hooks_functions = options.shows_functions;

	int result = options.shows_functions
			     ? function_request_add(
				       &options.request.functions,
				       options.style.filter ? options.style.filter : "*", err)
			     : 0;

	if (result == 0)
		result = options.path ? list_file(&options, err) : list_processes(&options, err);
	function_request_free(&options.request.functions);
	return result;
}
