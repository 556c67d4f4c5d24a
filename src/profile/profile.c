#include "profile/profile.h"

#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/files.h"
#include "elf/demangle.h"
#include "profile/reader.h"

enum { SNIFFED_BYTES = 65536, HASH_DIGITS = 16 };

const char *tool_name(enum valgrind_tool tool)
{
	static const char *const names[] = {"callgrind", "cachegrind", "massif", "dhat"};

	return names[tool];
}

const char *dhat_mode_name(enum dhat_mode mode)
{
	static const char *const names[] = {"heap", "copy", "ad-hoc"};

	return names[mode];
}

static bool has_line_start(const char *text, const char *start)
{
	for (const char *at = text; (at = strstr(at, start)); at++)
		if (at == text || strchr("\n\r\xbf\t ", at[-1]))
			return true;
	return false;
}

/* Cachegrind's files are a subset of callgrind's, with no mark of their own. */
static bool find_tool(const char *text, enum valgrind_tool *tool)
{
	char *start CLEANUP(free) = copy_bytes(text, strnlen(text, SNIFFED_BYTES));

	*tool = TOOL_CALLGRIND;
	if (strstr(start, "\"dhatFileVersion\""))
		*tool = TOOL_DHAT;
	else if (has_line_start(start, "time_unit:"))
		*tool = TOOL_MASSIF;
	else if (has_line_start(start, "desc:") && !has_line_start(start, "version:") &&
		 !has_line_start(start, "positions:"))
		*tool = TOOL_CACHEGRIND;
	else
		return has_line_start(start, "# callgrind format") ||
		       has_line_start(start, "events: Ir") ||
		       (has_line_start(start, "events:") && has_line_start(start, "fn="));
	return true;
}

bool is_profile(const char *path)
{
	char *start CLEANUP(free) = allocate(SNIFFED_BYTES + 1, 1);
	int fd CLEANUP(close) = open_regular(path);
	enum valgrind_tool tool;

	return read(fd, start, SNIFFED_BYTES) > 0 && find_tool(start, &tool);
}

int profile_read(struct profile *profile, const char *path, struct error *err)
{
	static int (*const readers[])(struct profile_reader *) = {read_callgrind, read_callgrind,
								  read_massif, read_dhat};
	struct profile_reader reader = {.profile = profile, .path = path, .err = err};

	if (lines_read(&reader.lines, path, err) != 0)
		return -1;

	int result =
		find_tool(reader.lines.text, &profile->tool)
			? readers[profile->tool](&reader)
			: fail_with(
				  err,
				  "name the raw output of callgrind, cachegrind, massif or dhat, such as --keep leaves",
				  "cannot read %s: %s", path,
				  *reader.lines.text ? "it is not valgrind's output"
						     : "it is empty");

	lines_free(&reader.lines);
	return result;
}

void profile_free(struct profile *profile)
{
	VEC_FOR (process, profile->processes)
		free(process->command);
	VEC_FREE(profile->processes);
	VEC_FREE(profile->functions);
	string_list_free(&profile->events);
	name_table_free(&profile->texts);
	int_map_free(&profile->function_numbers);
	cost_table_free(&profile->self);
	cost_table_free(&profile->inclusive);
	cost_table_free(&profile->calls);
	VEC_FREE(profile->parts);
	cost_table_free(&profile->lines);
}

int profile_find_event(const struct profile *profile, const char *name)
{
	for (size_t i = 0; i < profile->events.count; i++)
		if (strcasecmp(profile->events.items[i], name) == 0)
			return (int)i;
	return -1;
}

int reader_set_events(struct profile_reader *reader, const char *names)
{
	struct profile *profile = reader->profile;
	bool is_first = profile->events.count == 0;
	bool fits = true;
	size_t count = 0;

	for (const char *at = names; fits && *(at += strspn(at, " \t"));
	     at += strcspn(at, " \t"), count++) {
		char *name CLEANUP(free) = text_valid(at, strcspn(at, " \t"));

		fits = is_first ? count < MAX_EVENTS
				: profile_find_event(profile, name) == (int)count;
		if (is_first && fits)
			*VEC_ADD(profile->events) = TAKE(name);
	}
	if (!fits || count == 0 || count != profile->events.count)
		return fail_with(
			reader->err, "profile again, with the same options for every process",
			"cannot read %s:%zu: it has no events, more than %d, or others than before",
			reader->path, reader->lines.number, MAX_EVENTS);
	profile->self.width = profile->inclusive.width = count;
	profile->calls.width = count + 1;
	profile->lines.width = 2 * count;
	return 0;
}

int reader_fail_cut_off(const struct profile_reader *reader)
{
	return fail_with(
		reader->err,
		"copy it again, or profile again with room on the disk and let valgrind finish",
		"cannot read %s: it is cut off", reader->path);
}

uint32_t profile_add_text(struct profile *profile, const char *text)
{
	char *valid CLEANUP(free) = text_valid(text, strlen(text));

	return name_table_add(&profile->texts, valid);
}

/* Older valgrinds read a Rust symbol as C++, and leave its escapes and hash. This undoes that. */
static char *mangled_again(const char *name)
{
	char *symbol = allocate(4 * strlen(name) + 8, 1);
	char *to = stpcpy(symbol, "_ZN");

	for (const char *part = name; *part;) {
		const char *end = strstr(part, "::");
		int length = (int)(end ? (size_t)(end - part) : strlen(part));

		to += sprintf(to, "%d%.*s", length, length, part);
		part += length + (end ? 2 : 0);
	}
	*to = 'E';
	return symbol;
}

uint32_t profile_add_name(struct profile *profile, const char *name)
{
	const char *clone = strstr(name, " [clone .llvm.");
	char *bare CLEANUP(free) = copy_bytes(name, clone ? (size_t)(clone - name) : strlen(name));
	char *whole CLEANUP(free) = without_type_brackets(bare) ?: demangle(bare);
	char *hash = whole + strlen(whole) - MIN(strlen(whole), strlen("::h") + HASH_DIGITS);

	if (!text_after(hash, "::h") ||
	    strspn(hash + strlen("::h"), "0123456789abcdef") != HASH_DIGITS)
		return profile_add_text(profile, whole);

	char *symbol CLEANUP(free) = strchr(whole, '$') ? mangled_again(whole) : NULL;
	char *second_try CLEANUP(free) = symbol ? demangle(symbol) : NULL;

	*hash = '\0';
	return profile_add_text(profile,
				second_try && !text_after(second_try, "_ZN") ? second_try : whole);
}

uint32_t profile_add_function(struct profile *profile, struct profiled_function function,
			      uint32_t identity)
{
	uint64_t *number =
		int_map_place(&profile->function_numbers, pair_key(function.name, identity));

	if (!*number) {
		const char *name = profile_text(profile, function.name);
		/* valgrind gives C++ names their parameters, which a user need not type. */
		char *stem CLEANUP(free) = copy_bytes(name, strcspn(name, "("));

		function.is_chosen =
			profile->patterns &&
			(pattern_list_try(profile->patterns, name) ||
			 (strchr(name, '(') && pattern_list_try(profile->patterns, stem)));
		*VEC_ADD(profile->functions) = function;
		*number = profile->functions.count;
	}
	return (uint32_t)(*number - 1);
}

void profile_add_process(struct profile *profile, uint32_t pid, const char *command,
			 const uint64_t *totals)
{
	if (profile->processes.count == 0 || !pid || VEC_LAST(profile->processes)->pid != pid)
		*VEC_ADD(profile->processes) = (struct profiled_process){
			.pid = pid, .command = text_valid(command, strlen(command))};
	costs_add(VEC_LAST(profile->processes)->totals, totals, profile->events.count);
	costs_add(profile->totals, totals, profile->events.count);
}

struct counted_part *profile_find_part(const struct profile *profile, const char *name)
{
	VEC_FOR (part, profile->parts)
		if (strcmp(profile_text(profile, part->name), name) == 0)
			return part;
	return NULL;
}

void profile_add_part(struct profile *profile, const char *name, uint64_t calls)
{
	struct counted_part *part = profile_find_part(profile, name);

	if (part)
		costs_add(&part->calls, &calls, 1);
	else if (calls > 0)
		*VEC_ADD(profile->parts) =
			(struct counted_part){name_table_add(&profile->texts, name), calls};
}

void profile_add_chosen_parts(struct profile *profile)
{
	for (size_t row = 0; row < profile->calls.keys.count; row++) {
		uint64_t key = profile->calls.keys.items[row];
		const struct profiled_function *callee = &profile->functions.items[(uint32_t)key];

		if (callee->is_chosen && !profile->functions.items[key >> 32].is_chosen)
			profile_add_part(profile, profile_text(profile, callee->name),
					 costs_at(&profile->calls, row)[profile->events.count]);
	}
}
