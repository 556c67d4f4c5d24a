#include "run/cargo_folding.h"

#include <string.h>
#include <unistd.h>

/* NULL if the flags fold nothing. */
static const char *flag_against(const char *flags)
{
	if (!flags || (!strstr(flags, "--icf") && !strstr(flags, "-icf=")))
		return NULL;
	return strstr(flags, "-Wl,") || strstr(flags, "-Xlinker") ? "-Clink-arg=-Wl,--icf=none"
								  : "-Clink-arg=--icf=none";
}

/* Cargo adds an array to the one that it has, but lets a string replace another. TOML quotes as
 * JSON does. */
static void undo_in_table(const char *name, const json_t *table, string_list *words)
{
	const json_t *flags = json_object_get(table, "rustflags");
	char *text CLEANUP(free) = json_dumps(flags, JSON_ENCODE_ANY);
	const char *flag = flag_against(text);

	if (flag && json_is_array(flags))
		*VEC_ADD(*words) = format_string("--config=%s.rustflags=['%s']", name, flag);
	else if (flag)
		*VEC_ADD(*words) = format_string("--config=%s.rustflags=%.*s %s\"", name,
						 (int)strlen(text) - 1, text, flag);
}

void undo_code_folding(const json_t *config, string_list *words, string_list *environment)
{
	const char *target;
	json_t *table;

	undo_in_table("build", json_object_get(config, "build"), words);
	json_object_foreach (json_object_get(config, "target"), target, table) {
		char *name CLEANUP(free) = format_string("target.'%s'", target);

		undo_in_table(name, table, words);
	}
	for (char **setting = environ; *setting; setting++) {
		char *name CLEANUP(free) = copy_bytes(*setting, strcspn(*setting, "="));
		const char *flag =
			text_ends_with(name, "RUSTFLAGS") ? flag_against(*setting) : NULL;

		if (flag)
			*VEC_ADD(*environment) = format_string(
				"%s%s%s", *setting,
				strcmp(name, "CARGO_ENCODED_RUSTFLAGS") == 0 ? "\x1f" : " ", flag);
	}
}
