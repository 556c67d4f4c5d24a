/* Reads what --format json writes, also after a tool has indented it or made it one array. */
#include <string.h>

#include "saved/object.h"

#define BETWEEN_OBJECTS " \t[],"

/* What is kept from object to object, above all to tell whether the file has all its lines. */
struct ledger {
	bool awaits_totals;
	bool has_totals;
	/* --top picks other spans for the totals than for each interval. */
	bool has_top;
	/* Those of the intervals less those of the totals. */
	double calls;
	/* Only one run's warnings are repeated, since the others' differ only in their figures. */
	bool has_warning;
	bool has_warned_run;
};

/* The object being read, which may span lines. */
struct object_text {
	VEC(char) bytes;
	int depth;
	bool is_in_string;
};

static bool starts_an_object(const char *line)
{
	return line[strspn(line, BETWEEN_OBJECTS)] == '{';
}

bool is_saved_json(const char *line)
{
	const char *rest = line + strspn(line, BETWEEN_OBJECTS);

	return *rest == '{' && (strstr(rest, "\"type\"") || !rest[1 + strspn(rest + 1, " \t")]);
}

static void read_start(struct saved_reader *reader, const json_t *object)
{
	const char *timed = json_string_value(json_object_get(object, "timed"));
	struct saved_run *run = reader_run(reader, true);

	free(TAKE_LEAVING(run->timed, timed ? copy_string(timed) : NULL));
	read_saved_interval(reader, object);
}

static void check_has_totals(struct saved_reader *reader, const struct ledger *ledger)
{
	if (ledger->awaits_totals)
		reader_note_missing(reader, "a run has no totals");
}

static void enter_in_ledger(struct saved_reader *reader, struct ledger *ledger, const char *type,
			    const json_t *object)
{
	double count = json_number_value(json_object_get(object, "count"));

	if (strcmp(type, "start") == 0) {
		check_has_totals(reader, ledger);
		ledger->awaits_totals = true;
		ledger->has_top |= json_is_number(json_object_get(object, "top"));
	} else if (strcmp(type, "interval") == 0) {
		ledger->calls += count;
	} else if (strcmp(type, "total") == 0) {
		ledger->awaits_totals = false;
		ledger->has_totals = true;
		ledger->calls -= count;
		ledger->has_warned_run = ledger->has_warning;
	} else if (json_is_true(json_object_get(object, "is_total"))) {
		ledger->awaits_totals = false;
	} else if (strcmp(type, "warning") == 0 && !ledger->has_warned_run) {
		ledger->has_warning = true;
		warn_user(reader->options->messages, "in the run of %s: %s", reader->path,
			  json_string_value(json_object_get(object, "text")) ?: "");
	}
}

static int read_object(struct saved_reader *reader, struct ledger *ledger, const char *text,
		       size_t length)
{
	json_error_t problem;
	json_t *object CLEANUP(json_decref) =
		json_loadb(text, length, JSON_REJECT_DUPLICATES, &problem);
	const char *type = json_string_value(json_object_get(object, "type"));

	if (!object)
		return reader_reject_line(reader, "not valid JSON: %s", problem.text);
	if (type)
		enter_in_ledger(reader, ledger, type, object);
	if (type && strcmp(type, "interval") == 0)
		return read_saved_object(reader, object);
	if (reader->options->take_object)
		reader->options->take_object(reader->options->context, object, NULL);
	reader->has_gaps |= type && strcmp(type, "gap") == 0;
	if (type && strcmp(type, "start") == 0)
		read_start(reader, object);
	return 0;
}

static void drop_trailing_comma(struct object_text *pending)
{
	size_t count = pending->bytes.count;

	while (count > 0 && strchr(" \t", pending->bytes.items[count - 1]))
		count--;
	if (count > 0 && pending->bytes.items[count - 1] == ',')
		pending->bytes.count = count - 1;
}

static int read_line(struct saved_reader *reader, struct ledger *ledger,
		     struct object_text *pending, const char *line)
{
	for (const char *at = line; *at; at++) {
		if (pending->depth == 0 && *at != '{')
			continue;
		if (pending->is_in_string && *at == '\\' && at[1])
			*VEC_ADD(pending->bytes) = *at++;
		else if (*at == '"')
			pending->is_in_string = !pending->is_in_string;
		else if (!pending->is_in_string)
			pending->depth += (*at == '{') - (*at == '}');
		if (!pending->is_in_string && (*at == '}' || *at == ']'))
			drop_trailing_comma(pending);
		*VEC_ADD(pending->bytes) = *at;
		if (pending->depth > 0)
			continue;
		if (read_object(reader, ledger, pending->bytes.items, pending->bytes.count) != 0)
			return -1;
		pending->bytes.count = 0;
	}
	return 0;
}

static int read_lines(struct saved_reader *reader, struct ledger *ledger,
		      struct object_text *pending)
{
	size_t first_line = 0;

	for (const char *line = reader->lines.current; line; line = lines_next(&reader->lines)) {
		if (pending->depth > 0 && (pending->is_in_string || starts_an_object(line)))
			return fail_with(reader->err, "mend or remove that line",
					 "%s:%zu: the JSON object is not closed", reader->path,
					 first_line);
		if (pending->depth == 0 && !starts_an_object(line)) {
			/* Titles, and messages that were saved along with the results. */
			if (strstr(line, "\"count\":") &&
			    reader_reject_line(reader, "the JSON object has no start") != 0)
				return -1;
			continue;
		}
		if (pending->depth == 0)
			first_line = reader->lines.number;
		if (read_line(reader, ledger, pending, line) != 0)
			return -1;
	}
	reader->lines.is_unended = true;
	return pending->depth > 0 ? reader_reject_line(reader, "the JSON object is not closed") : 0;
}

int read_saved_json(struct saved_reader *reader)
{
	struct object_text pending = {0};
	struct ledger ledger = {0};
	int result = read_lines(reader, &ledger, &pending);

	VEC_FREE(pending.bytes);
	if (result != 0)
		return -1;
	check_has_totals(reader, &ledger);
	if (ledger.has_totals && !ledger.has_top && ledger.calls != 0)
		reader_note_missing(reader, "its intervals do not add up to its totals");
	return 0;
}
