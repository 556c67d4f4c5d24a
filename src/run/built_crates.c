#include "run/built_crates.h"

#include <string.h>

#include "base/text.h"

const char *text_at(const json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));

	return text ? text : "";
}

bool has_text(const json_t *array, const char *text)
{
	const json_t *item;
	size_t index;

	json_array_foreach (array, index, item)
		if (text_compare_optional(json_string_value(item), text) == 0)
			return true;
	return false;
}

/* From "URL#NAME@VERSION", "URL/NAME#VERSION", or before Rust 1.77 "NAME VERSION (URL)". */
static char *package_of(const char *id)
{
	const char *fragment = strrchr(id, '#');

	if (strchr(id, ' ') || !fragment)
		return copy_bytes(id, strcspn(id, " "));
	if (strchr(fragment, '@'))
		return copy_bytes(fragment + 1, strcspn(fragment + 1, "@"));

	char *url CLEANUP(free) = copy_bytes(id, strcspn(id, "?#"));

	return copy_string(path_basename(url));
}

static void add_crate(built_crates *crates, const json_t *artifact)
{
	const json_t *target = json_object_get(artifact, "target");
	const json_t *kinds = json_object_get(target, "kind");
	const char *id = text_at(artifact, "package_id");
	const char *executable = text_at(artifact, "executable");

	if (has_text(kinds, "custom-build") || has_text(kinds, "proc-macro"))
		return;

	struct built_crate *crate = VEC_ADD(*crates);

	*crate = (struct built_crate){
		.target = copy_string(text_at(target, "name")),
		.name = copy_string(text_at(target, "name")),
		.package = package_of(id),
		.root_path = copy_string(text_at(target, "src_path")),
		.executable = *executable ? copy_string(executable) : NULL,
		.is_local = strstr(id, "path+file:"),
		.is_optimised = strcmp(text_at(json_object_get(artifact, "profile"), "opt_level"),
				       "0") != 0,
	};
	for (char *dash = crate->name; (dash = strchr(dash, '-'));)
		*dash = '_';
}

void built_crates_read(built_crates *crates, FILE *messages)
{
	char *line CLEANUP(free) = NULL;

	built_crates_free(crates);
	/* What the runner prints begins with a NUL, and comes last. */
	for (size_t capacity = 0; getline(&line, &capacity, messages) > 0 && *line;) {
		json_t *message CLEANUP(json_decref) = json_loads(line, 0, NULL);

		if (strcmp(text_at(message, "reason"), "compiler-artifact") == 0)
			add_crate(crates, message);
	}
}

void built_crates_free(built_crates *crates)
{
	VEC_FOR (crate, *crates) {
		free(crate->target);
		free(crate->name);
		free(crate->package);
		free(crate->root_path);
		free(crate->executable);
	}
	VEC_FREE(*crates);
}
