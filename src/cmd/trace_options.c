#include "cmd/trace_options.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cmd/same_files.h"
#include "trace/format.h"

static int set_depth(void *rules, const char *value, struct error *err)
{
	long depth;
	int result = parse_positive("-D", value, &depth, err);

	((struct filter_rules *)rules)->depth_limit = (uint32_t)depth;
	return result;
}

static int set_shortest(void *rules, const char *value, struct error *err)
{
	return parse_time("-t", value, &((struct filter_rules *)rules)->shortest_ns, err);
}

const struct option_spec filter_option_specs[] = {
	{'F', "filter", "FUNC", "only calls under it: a name, glob or regex; repeatable",
	 SETS(VALUE_PATTERNS, struct filter_rules, only_under)},
	{'N', "notrace", "FUNC", "no calls of it, or under it; repeatable",
	 SETS(VALUE_PATTERNS, struct filter_rules, not_under)},
	{'D', "depth", "DEPTH", "only this many levels, from the top or from each -F",
	 .apply = set_depth},
	{'t', "time-filter", "TIME", "only calls that take this long, such as 5ms",
	 .apply = set_shortest},
	{0},
};

#define OUTPUT_OPTION                                                                          \
	{                                                                                      \
		'o', "output", "FILE", "write it there", SETS_TEXT(struct paging, output_path) \
	}

static const struct option_spec unpaged_option_specs[] = {OUTPUT_OPTION, {0}};

const struct option_spec paging_option_specs[] = {
	OUTPUT_OPTION,
	{0, "no-pager", NULL, "do not page on a terminal", SETS_FLAG(struct paging, avoids_pager)},
	{0},
};

static int set_load_address(void *settings, const char *value, struct error *err)
{
	struct trace_options *options = settings;
	char *end;

	errno = 0;
	options->has_load_address = true;
	options->load_address = strtoull(value, &end, 16);
	if (end == value || *end || errno || *value == '-')
		return fail_usage_with(err, "give it in hexadecimal, such as 0x400000",
				       "--load-address \"%s\" is not an address", value);
	return 0;
}

static int set_frequency(void *settings, const char *value, struct error *err)
{
	struct trace_options *options = settings;
	char *end;

	options->ticks_per_second = strtod(value, &end);
	if (*end || !(options->ticks_per_second >= 1e3 && options->ticks_per_second <= 1e12))
		return fail_usage_with(err,
				       "give the ticks in a second, such as 2400000000 or 2.4e9",
				       "--tsc-hz \"%s\" is not a frequency", value);
	return 0;
}

const struct option_spec foreign_option_specs[] = {
	{0, "exe", "BINARY", "take the symbols from this program",
	 SETS_TEXT(struct trace_options, executable)},
	{0, "load-address", "HEX", "how far it was moved (default: inferred)",
	 .apply = set_load_address},
	{0, "tsc-hz", "HZ", "turn rftrace's ticks into time", .apply = set_frequency},
	{0},
};

static int add_crates(void *crates, const char *value, struct error *err)
{
	string_list typed CLEANUP_IN_PLACE(string_list_free) = {0};

	string_list_split(&typed, value, ',');
	VEC_FOR (name, typed) {
		/* As Cargo turns a package's name into its crate's. */
		for (char *at = *name; (at = strchr(at, '-'));)
			*at = '_';
		*VEC_ADD(*(string_list *)crates) = copy_string(text_trim(*name));
	}
	return 0;
}

static int shorten(void *shortening, const char *value, struct error *err)
{
	*(enum shortening *)shortening = SHORT_NAMES;
	return 0;
}

const struct option_spec name_option_specs[] = {
	{0, "short", NULL, "names without generic arguments", .apply = shorten,
	 .offset = offsetof(struct trace_options, shortening)},
	{0, "crates", "LIST", "fold all other code into its caller", .apply = add_crates,
	 .offset = offsetof(struct trace_options, crates)},
	{0},
};

int add_source_directory(void *directories, const char *value, struct error *err)
{
	int fd CLEANUP(close) = open(value, O_PATH | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0)
		return fail_usage_with(err, "give the directory of the program's sources",
				       "cannot read --source-dir %s: %s", value, strerror(errno));
	*VEC_ADD(*(string_list *)directories) = copy_string(value);
	return 0;
}

void shorten_only_labels(struct trace_options *options)
{
	if (options->shortening)
		options->shortening = SHORT_LABELS;
}

int viewing_parse(struct viewing *viewing, int argc, char **argv, struct error *err)
{
	static const struct option_spec no_option_specs[] = {{0}};
	const struct option_group groups[] = {
		{"Filters", filter_option_specs, &viewing->rules},
		{"Names", name_option_specs, &viewing->options},
		viewing->takes_only_samples
			? (struct option_group){UNLISTED, no_option_specs, NULL}
			: (struct option_group){"For a uftrace or rftrace directory",
						foreign_option_specs, &viewing->options},
		{"Output", viewing->is_unpaged ? unpaged_option_specs : paging_option_specs,
		 &viewing->paging},
		viewing->own_options,
		{0},
	};

	viewing->line.groups = groups;

	int result = command_line_parse(&viewing->line, argc, argv, err);

	viewing->line.groups = NULL;
	return result;
}

int viewing_check_input(const struct viewing *viewing, const char *path, struct error *err)
{
	struct stat status;
	const struct refusal refusals[] = {
		{stat(path, &status) == 0 && !S_ISDIR(status.st_mode), "exe|load-address|tsc-hz",
		 "applies to a uftrace or rftrace directory",
		 "leave it out: other files have their own names and times"},
		{0},
	};

	return command_line_refuse(&viewing->line, refusals, err)
		       ?: check_not_input(viewing->paging.output_path, path, err);
}

int viewing_open(struct viewing *viewing, size_t first_word, struct error *err)
{
	char **words = viewing->line.words.items;
	size_t count = viewing->line.words.count;

	if (count > first_word + 1)
		return fail_usage_with(err, "name one recording, and quote globs: -F 'vm::*'",
				       "unexpected argument \"%s\"", words[first_word + 1]);
	viewing->options.rules = &viewing->rules;
	viewing->options.messages = &viewing->messages;

	const char *path = count > first_word ? words[first_word] : DEFAULT_RECORDING;

	if (viewing_check_input(viewing, path, err) != 0)
		return -1;
	viewing->trace = trace_open(path, &viewing->options, err);
	if (!viewing->trace)
		return -1;
	progress_begin(&viewing->trace->progress);
	return 0;
}

FILE *viewing_begin_output(struct viewing *viewing, struct error *err)
{
	if (viewing->trace && names_standard_output(viewing->paging.output_path) &&
	    isatty(STDOUT_FILENO))
		progress_end(&viewing->trace->progress);
	return paged_output_open(&viewing->output, &viewing->paging, err) == 0
		       ? viewing->output.file
		       : NULL;
}

void viewing_free(struct viewing *viewing)
{
	paged_output_free(&viewing->output);
	if (viewing->trace)
		trace_free(viewing->trace);
	string_list_free(&viewing->options.crates);
	filter_rules_free(&viewing->rules);
	messages_free(&viewing->messages);
	command_line_free(&viewing->line);
}
