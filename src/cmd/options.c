#include "cmd/options.h"

#include <ctype.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "elf/name_pattern.h"

#define MAX_DURATION_NS (3650 * NS_PER_DAY)

enum { HELP_COLUMN = 27 };

static void print_option(const struct option_spec *spec)
{
	int width = printf("  %c%c%s%s%s %s", spec->letter ? '-' : ' ',
			   spec->letter ? spec->letter : ' ',
			   spec->name ? (spec->letter ? ", " : "  ") : "", spec->name ? "--" : "",
			   spec->name ? spec->name : "", spec->value_name ? spec->value_name : "");

	printf("%*s%s\n", width < HELP_COLUMN ? HELP_COLUMN - width : 1, "", spec->help);
}

static void print_help(const struct command_line *line)
{
	fputs(line->usage, stdout);
	for (const struct option_group *group = line->groups; group->specs; group++) {
		if (text_compare_optional(group->title, UNLISTED) == 0)
			continue;
		if (group->title)
			printf("\n%s:\n", group->title);
		for (const struct option_spec *spec = group->specs; spec->letter || spec->name;
		     spec++)
			if (spec->help)
				print_option(spec);
	}
	printf("\nExamples:\n%s", line->examples);
}

/* NAN unless `text` is digits and then one of the units. */
static double time_of(const char *text)
{
	static const struct {
		const char *suffix;
		int64_t ns;
	} units[] = {
		{"", NS_PER_SECOND},	   {"s", NS_PER_SECOND},	{"ms", NS_PER_MS},
		{"us", NS_PER_US},	   {"\u00b5s", NS_PER_US},	{"ns", 1},
		{"m", 60 * NS_PER_SECOND}, {"h", 3600 * NS_PER_SECOND},
	};
	size_t digits = strspn(text, "0123456789.");
	char *end;
	double number = strtod(text, &end);

	for (size_t i = 0; digits > 0 && end == text + digits && i < COUNT_OF(units); i++)
		if (strcmp(end + (*end == ' '), units[i].suffix) == 0)
			return round(number * (double)units[i].ns);
	return NAN;
}

static int parse_seconds(const char *option, const char *text, int64_t *duration_ns,
			 struct error *err)
{
	double ns = time_of(text);

	if (isnan(ns))
		return fail_usage_with(err, "give a positive number of seconds, such as 1 or 0.5",
				       "%s \"%s\" is not a time in seconds", option, text);
	if (ns < (double)NS_PER_MS || ns > (double)MAX_DURATION_NS)
		return fail_usage_with(err, "give from 0.001 seconds to ten years",
				       "%s %s is out of range", option, text);
	*duration_ns = (int64_t)ns;
	return 0;
}

static int parse_count(const struct option_spec *spec, const char *option, const char *text,
		       long *count, struct error *err)
{
	if (parse_positive(option, text, count, err) != 0)
		return -1;
	if (spec->most && *count > spec->most)
		return fail_usage_with(err, spec->remedy_for_more, "%s can be at most %ld", option,
				       spec->most);
	return 0;
}

static int store_value(const struct option_spec *spec, const char *value, void *field,
		       struct error *err)
{
	char *option CLEANUP(free) = spec->letter ? format_string("-%c", spec->letter)
						  : format_string("--%s", spec->name);

	switch (spec->kind) {
	case VALUE_FLAG:
		*(bool *)field = true;
		return 0;
	case VALUE_TEXT:
		*(const char **)field = value;
		return 0;
	case VALUE_TEXTS:
		*VEC_ADD(*(string_list *)field) = copy_string(value);
		return 0;
	case VALUE_PATTERNS:
		return pattern_list_add(field, option, value, err);
	case VALUE_CHOICE:
		*(int *)field = parse_choice(option, value, spec->choices, err);
		return *(int *)field < 0 ? -1 : 0;
	case VALUE_COUNT:
		return parse_count(spec, option, value, field, err);
	case VALUE_SECONDS:
		return parse_seconds(option, value, field, err);
	default:
		return spec->apply(field, value, err);
	}
}

struct parser {
	struct command_line *line;
	char **argv;
	char **next;
	struct error *err;
};

static int fail_unknown(const struct parser *parser, const char *dashes, const char *name)
{
	struct suggestion suggestion = {.typed = name};

	for (const struct option_group *group = parser->line->groups; group->specs; group++)
		for (const struct option_spec *spec = group->specs; spec->letter || spec->name;
		     spec++)
			if (spec->name && strlen(name) > 1)
				suggestion_offer(&suggestion, spec->name);
	fail_usage(parser->err, "unknown option %s%s", dashes, name);
	if (!suggestion.nearest)
		return remedy(parser->err, "`%s --help` lists the options", parser->line->command);
	return remedy(parser->err, "did you mean --%s? `%s --help` lists the options",
		      suggestion.nearest, parser->line->command);
}

static const struct option_spec *find_option(const struct parser *parser, bool is_long,
					     const char *name, const char *value, void **settings)
{
	const struct option_spec *found = NULL;

	for (const struct option_group *group = parser->line->groups; group->specs; group++) {
		for (const struct option_spec *spec = group->specs; spec->letter || spec->name;
		     spec++) {
			if (is_long ? text_compare_optional(spec->name, name)
				    : spec->letter != *name)
				continue;
			if (!found || (spec->claims && spec->claims(parser->argv, value))) {
				found = spec;
				*settings = (char *)group->settings + spec->offset;
			}
		}
	}
	return found;
}

/*
 * `attached` is what follows the name in the same word, or NULL. Returns 1 if the option took a
 * value, 0 if not, and -1 on failure.
 */
static int apply(struct parser *parser, const char *dashes, const char *name, const char *attached)
{
	bool is_long = strlen(dashes) == 2;

	if (strcmp(name, is_long ? "help" : "h") == 0) {
		parser->line->has_shown_help = true;
		return 0;
	}

	void *settings = NULL;
	const struct option_spec *spec =
		find_option(parser, is_long, name, attached ?: *parser->next, &settings);
	const char *value = attached;

	if (!spec)
		return fail_unknown(parser, dashes, name);
	if (!spec->value_name && is_long && attached)
		return fail_usage_with(parser->err, "leave the value out", "--%s takes no value",
				       name);
	if (spec->value_name && !value && !(value = *parser->next++)) {
		fail_usage(parser->err, "%s%s needs a value", dashes, name);
		return remedy(parser->err, "write %s%s %s", dashes, name, spec->value_name);
	}
	if (spec->kind == VALUE_TEXT && *(char **)settings &&
	    text_compare_optional(*(char **)settings, value) != 0)
		return fail_usage_with(parser->err, "give it once", "%s%s is given twice", dashes,
				       name);
	*VEC_ADD(parser->line->given) = spec;
	return store_value(spec, value, settings, parser->err) != 0 ? -1 : spec->value_name != NULL;
}

static int parse_option(struct parser *parser, const char *word)
{
	int result = 0;

	if (word[1] == '-') {
		const char *equals = strchrnul(word, '=');
		char *name CLEANUP(free) = copy_bytes(word + 2, (size_t)(equals - word - 2));

		return apply(parser, "--", name, *equals ? equals + 1 : NULL);
	}
	for (const char *at = word + 1; *at && result == 0; at++)
		result = apply(parser, "-", (char[]){*at, '\0'}, at[1] ? at + 1 : NULL);
	return result;
}

int command_line_parse(struct command_line *line, int argc, char **argv, struct error *err)
{
	struct parser parser = {line, argv, argv + 1, err};

	while (parser.next < argv + argc && !line->has_shown_help && !line->after_dashes) {
		char *word = *parser.next++;

		if (strcmp(word, "--") == 0)
			line->after_dashes = parser.next;
		else if (word[0] != '-' && line->may_omit_dashes)
			line->after_dashes = parser.next - 1;
		else if (word[0] != '-' || !word[1])
			*VEC_ADD(line->words) = word;
		else if (parse_option(&parser, word) < 0)
			return -1;
	}
	for (char **word = line->after_dashes; !line->takes_command && word && *word; word++)
		*VEC_ADD(line->words) = *word;
	if (!line->has_shown_help)
		return 0;
	print_help(line);
	*err = (struct error){STATUS_OK, .is_help = true};
	return -1;
}

void command_line_free(struct command_line *line)
{
	VEC_FREE(line->words);
	VEC_FREE(line->given);
}

static bool is_among(const char *name, const char *names)
{
	for (const char *at = names; at; at = strchr(at, '|')) {
		const char *rest = text_after(at += *at == '|', name);

		if (rest && (!*rest || *rest == '|'))
			return true;
	}
	return false;
}

int command_line_refuse(const struct command_line *line, const struct refusal *refusals,
			struct error *err)
{
	for (const struct refusal *refusal = refusals; refusal->options; refusal++)
		VEC_FOR (spec, line->given)
			if (refusal->applies && (*spec)->name &&
			    is_among((*spec)->name, refusal->options))
				return fail_usage_with(err, refusal->remedy, "--%s %s",
						       (*spec)->name, refusal->reason);
	return 0;
}

int parse_time(const char *option, const char *text, uint64_t *duration_ns, struct error *err)
{
	double ns = time_of(text);

	if (isnan(ns) || ns > (double)MAX_DURATION_NS ||
	    (ns > 0 && !text[strspn(text, "0123456789. ")]))
		return fail_usage_with(err, "give a number with a unit: 500ns, 20us, 5ms or 1.5s",
				       "%s \"%s\" is not a time", option, text);
	*duration_ns = (uint64_t)ns;
	return 0;
}

int parse_percentage(const char *option, const char *text, double *percent, struct error *err)
{
	char *end;

	*percent = strtod(text, &end);
	if (end == text || (*end && strcmp(end, "%") != 0) || !(*percent >= 0) || isinf(*percent))
		return fail_usage_with(err, "give a percentage, such as 5%",
				       "%s \"%s\" is not a percentage", option, text);
	return 0;
}

int parse_positive(const char *option, const char *text, long *number, struct error *err)
{
	char *end;

	*number = strtol(text, &end, 10);
	if (!isdigit((unsigned char)*text) || *end || *number < 1 || *number > INT_MAX)
		return fail_usage_with(err, "give a whole number from 1 up",
				       "%s \"%s\" is not a valid number", option, text);
	return 0;
}

int parse_choice(const char *option, const char *text, const char *choices, struct error *err)
{
	string_list names CLEANUP_IN_PLACE(string_list_free) = {0};

	string_list_split(&names, choices, '|');
	for (size_t i = 0; i < names.count; i++)
		if (strcasecmp(names.items[i], text) == 0)
			return (int)i;
	fail_usage(err, "unknown %s \"%s\"", option, text);
	return remedy(err, "use %s %s", option, choices);
}
