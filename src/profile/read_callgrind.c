/* Reads the files of callgrind and cachegrind: a header and then cost lines, for each part. */
#include <ctype.h>
#include <string.h>
#include <sys/param.h>

#include "elf/binary.h"
#include "profile/reader.h"

enum name_sort { OBJECTS, FILES, FUNCTIONS, NAME_SORTS };

/* In the tables of ids, beside the text's number plus one: "f'2", which is `f` in recursion. */
#define IS_RECURSIVE (UINT64_C(1) << 32)
#define NO_ROW UINT32_MAX

struct part {
	uint32_t pid;
	const char *command;
	uint64_t summary[MAX_EVENTS];
	uint64_t sums[MAX_EVENTS];
	bool has_body;
	bool is_closed;
	bool has_ours;
};

struct parser {
	struct profile_reader *reader;
	struct profile *profile;
	struct int_map ids[NAME_SORTS];
	struct part part;
	/* valgrind wrote it, and so ends each part with its totals. */
	bool must_close;
	size_t position_count;
	/* Which of the positions is the line, if one is. */
	size_t line_position;
	uint64_t line;
	uint32_t unknown;
	uint32_t object;
	uint32_t file;
	uint32_t function;
	bool is_recursive;
	/* Of the function in the file, and of the function. */
	uint32_t self_row;
	uint32_t inclusive_row;
	/* These hold for one call. */
	uint32_t callee_object;
	uint32_t callee_file;
	uint64_t callee;
	uint64_t call_count;
	bool is_in_call;
};

static int fail_at_line(const struct parser *parser, const char *problem)
{
	if (parser->reader->lines.is_unended)
		return reader_fail_cut_off(parser->reader);
	return fail_with(parser->reader->err,
			 "name valgrind's raw output, not the text of an annotate tool",
			 "cannot read %s:%zu: %s", parser->reader->path,
			 parser->reader->lines.number, problem);
}

static inline char *skip_blanks(char *at)
{
	while (*at == ' ' || *at == '\t')
		at++;
	return at;
}

static inline uint64_t take_number(char **at)
{
	uint64_t number = 0;

	if ((*at)[0] == '0' && (*at)[1] == 'x')
		return strtoull(*at, at, 16);
	for (; **at >= '0' && **at <= '9'; ++*at)
		number = 10 * number + (uint64_t)(**at - '0');
	return number;
}

/* Missing counts at the end are 0, and so is a dot. Returns how many there were, or -1. */
static inline int take_costs(char *at, uint64_t *costs, size_t most)
{
	size_t count = 0;

	while (*(at = skip_blanks(at))) {
		if (count == most || (!isdigit((unsigned char)*at) && *at != '.'))
			return -1;
		costs[count++] = take_number(&at);
		at += *at == '.';
		if (*at && *at != ' ' && *at != '\t')
			return -1;
	}
	return (int)count;
}

static uint64_t intern(struct parser *parser, enum name_sort sort, char *text)
{
	char *mark = sort == FUNCTIONS ? strrchr(text, '\'') : NULL;
	bool is_recursive = mark && mark[1] && !mark[1 + strspn(mark + 1, "0123456789")];

	if (is_recursive)
		*mark = '\0';
	return (uint64_t)(sort == FUNCTIONS ? profile_add_name : profile_add_text)(parser->profile,
										   text) +
	       1 + (is_recursive ? IS_RECURSIVE : 0);
}

/* "(7) name" defines an id, and "(7)" uses it. Gives 0 for one that was never defined. */
static uint64_t take_name(struct parser *parser, enum name_sort sort, char *text)
{
	char *at = (text = text_trim(text)) + 1;
	uint64_t id = *text == '(' ? take_number(&at) : 0;

	if (*text != '(' || at == text + 1 || *at != ')')
		return intern(parser, sort, text);
	at = skip_blanks(at + 1);
	if (*at)
		*int_map_place(&parser->ids[sort], id) = intern(parser, sort, at);
	return int_map_get(&parser->ids[sort], id);
}

static uint32_t function_of(struct parser *parser, uint64_t name, uint32_t file, uint32_t object)
{
	struct profile *profile = parser->profile;
	struct profiled_function function = {
		.name = (uint32_t)name - 1, .file = file, .object = object};
	const char *path = profile_text(profile, object);

	function.is_ours = is_our_agent(path);
	/* Cachegrind does not tell inlined code from another function of the same name. */
	return profile_add_function(profile, function,
				    profile->tool == TOOL_CACHEGRIND ? parser->unknown : file);
}

static void add_call(struct parser *parser, const uint64_t *costs, size_t count)
{
	struct profile *profile = parser->profile;
	uint32_t callee = function_of(
		parser, parser->callee,
		parser->callee_file == NO_NAME ? parser->file : parser->callee_file,
		parser->callee_object == NO_NAME ? parser->object : parser->callee_object);
	uint64_t *sums = costs_of(&profile->calls, pair_key(parser->function, callee));

	costs_add(sums, costs, count);
	costs_add(sums + profile->events.count, &parser->call_count, 1);
	if (!parser->is_recursive &&
	    (callee != parser->function || (parser->callee & IS_RECURSIVE)))
		costs_add(costs_at(&profile->inclusive, parser->inclusive_row), costs, count);
	parser->callee_file = parser->callee_object = NO_NAME;
}

static void add_self(struct parser *parser, const uint64_t *costs, size_t count)
{
	struct profile *profile = parser->profile;

	if (parser->self_row == NO_ROW)
		parser->self_row =
			cost_table_row(&profile->self, pair_key(parser->function, parser->file));
	costs_add(costs_at(&profile->self, parser->self_row), costs, count);
	costs_add(parser->part.sums, costs, count);
	if (!parser->is_recursive)
		costs_add(costs_at(&profile->inclusive, parser->inclusive_row), costs, count);
}

static int take_cost_line(struct parser *parser, char *at)
{
	struct profile *profile = parser->profile;
	uint64_t costs[MAX_EVENTS];

	for (size_t i = 0; i < parser->position_count; i++) {
		at = skip_blanks(at);

		char sign = *at;

		at += sign == '+' || sign == '-' || sign == '*';

		uint64_t number = take_number(&at);

		if (i == parser->line_position)
			parser->line = isdigit((unsigned char)sign)
					       ? number
					       : parser->line + (sign == '-' ? -number : number);
	}

	int count = take_costs(at, costs, profile->events.count);

	if (count < 0 || parser->function == NO_NAME)
		return fail_at_line(parser, count < 0 ? "the counts do not fit the events: line"
						      : "a cost comes before any function");

	const struct profiled_function *function = &profile->functions.items[parser->function];

	if (function->is_chosen && count > 0)
		costs_add(
			costs_of(&profile->lines, pair_key(parser->file, (uint32_t)parser->line)) +
				(parser->is_in_call ? profile->events.count : 0),
			costs, parser->is_in_call && parser->is_recursive ? 0 : (size_t)count);
	parser->part.has_ours |= function->is_ours;
	if (parser->is_in_call)
		add_call(parser, costs, (size_t)count);
	else if (!function->is_ours)
		add_self(parser, costs, (size_t)count);
	parser->is_in_call = false;
	return 0;
}

static int take_place(struct parser *parser, const char *key, char *value)
{
	enum name_sort sort = text_ends_with(key, "fn") ? FUNCTIONS : FILES;

	if (strcmp(key, "calls") == 0) {
		parser->call_count = strtoull(value, NULL, 10);
		parser->is_in_call = true;
		return parser->callee ? 0 : fail_at_line(parser, "a call has no function");
	}
	if (strcmp(key, "jump") == 0 || strcmp(key, "jcnd") == 0 || strcmp(key, "rec") == 0 ||
	    strcmp(key, "frfn") == 0)
		return 0;

	uint64_t name = take_name(parser, text_ends_with(key, "ob") ? OBJECTS : sort, value);
	uint32_t text = (uint32_t)name - 1;

	if (!name)
		return fail_at_line(parser, "an id is used before it is defined");
	if (strcmp(key, "fn") == 0) {
		parser->function = function_of(parser, name, parser->file, parser->object);
		parser->is_recursive = name & IS_RECURSIVE;
		parser->inclusive_row =
			cost_table_row(&parser->profile->inclusive, parser->function);
	} else if (strcmp(key, "cfn") == 0) {
		parser->callee = name;
	} else if (key[0] == 'c') {
		*(key[1] == 'o' ? &parser->callee_object : &parser->callee_file) = text;
	} else if (key[0] != 'j') {
		*(key[0] == 'o' ? &parser->object : &parser->file) = text;
	}
	parser->self_row = NO_ROW;
	return 0;
}

/* The summary also has what ran after the last function was left. callgrind_annotate shows it, too.
 */
static int end_part(struct parser *parser)
{
	struct part *part = &parser->part;

	if (!part->is_closed && (parser->must_close || part->sums[0] < part->summary[0] / 100 * 99))
		return reader_fail_cut_off(parser->reader);
	for (size_t i = 0; i < parser->profile->events.count && !part->has_ours; i++)
		part->sums[i] =
			MAX(part->sums[i], part->summary[i] <= INT64_MAX ? part->summary[i] : 0);
	profile_add_process(parser->profile, part->pid, part->command ? part->command : "",
			    part->sums);
	*part = (struct part){.pid = part->pid, .command = part->command};
	parser->function = NO_NAME;
	return 0;
}

static int take_totals(const struct parser *parser, char *text, uint64_t *totals)
{
	if (take_costs(text, totals, MAX_EVENTS) < 0)
		return fail_at_line(parser, "the totals are not numbers");
	for (size_t i = 0; parser->reader->lines.is_unended && i < MAX_EVENTS; i++)
		if (totals[i] < parser->part.sums[i])
			return reader_fail_cut_off(parser->reader);
	return 0;
}

static int take_header(struct parser *parser, const char *key, char *value)
{
	struct part *part = &parser->part;
	bool is_summary = strcmp(key, "summary") == 0;

	if (is_summary || strcmp(key, "totals") == 0) {
		part->is_closed =
			!is_summary || part->has_body || parser->profile->tool == TOOL_CACHEGRIND;
		return take_totals(parser, value,
				   is_summary ? part->summary : (uint64_t[MAX_EVENTS]){0});
	}
	if ((part->has_body || part->is_closed) && end_part(parser) != 0)
		return -1;
	if (strcmp(key, "events") == 0)
		return reader_set_events(parser->reader, value);
	if (strcmp(key, "pid") == 0)
		part->pid = (uint32_t)strtoul(value, NULL, 10);
	if (strcmp(key, "cmd") == 0)
		part->command = value;
	if (strcmp(key, "creator") == 0)
		parser->must_close = text_after(value, "callgrind-");
	if (strcmp(key, "positions") == 0) {
		parser->position_count =
			!!strstr(value, "instr") + !!strstr(value, "bb") + !!strstr(value, "line");
		parser->line_position =
			strstr(value, "line") ? parser->position_count - 1 : SIZE_MAX;
	}
	return 0;
}

static int take_line(struct parser *parser, char *line)
{
	struct profile *profile = parser->profile;
	char *mark = line;

	if (isdigit((unsigned char)*line) || *line == '+' || *line == '-' || *line == '*')
		return profile->events.count ? take_cost_line(parser, line) : 0;
	if (!*line || *line == '#')
		return 0;
	while (isalpha((unsigned char)*mark))
		mark++;
	if (*mark == ':') {
		*mark = '\0';
		return take_header(parser, line, text_trim(mark + 1));
	}
	/* A title may stand above the file. */
	if (*mark != '=' || profile->events.count == 0)
		return profile->events.count
			       ? fail_at_line(parser, "it is not a line of callgrind's format")
			       : 0;
	if (profile->self.keys.count + profile->calls.keys.count + profile->texts.texts.count +
		    profile->lines.keys.count >
	    MAX_PROFILE_ROWS)
		return fail_with(
			parser->reader->err, "profile a part of the program, with -f or -b",
			"cannot read %s: it is over the limit of %d names, calls and lines",
			parser->reader->path, MAX_PROFILE_ROWS);
	*mark = '\0';
	parser->part.has_body = true;
	return take_place(parser, line, mark + 1);
}

int read_callgrind(struct profile_reader *reader)
{
	uint32_t unknown = profile_add_text(reader->profile, "???");
	struct parser parser = {
		.reader = reader,
		.profile = reader->profile,
		.must_close = reader->profile->tool == TOOL_CACHEGRIND,
		.position_count = 1,
		.unknown = unknown,
		.object = unknown,
		.file = unknown,
		.function = NO_NAME,
		.callee_object = NO_NAME,
		.callee_file = NO_NAME,
	};
	int result = 0;

	for (char *line; result == 0 && (line = lines_next(&reader->lines));)
		result = take_line(&parser, skip_blanks(line));
	for (int sort = 0; sort < NAME_SORTS; sort++)
		int_map_free(&parser.ids[sort]);
	if (result == 0 && reader->profile->events.count == 0)
		return reader_fail_cut_off(reader);
	return result == 0 ? end_part(&parser) : -1;
}
