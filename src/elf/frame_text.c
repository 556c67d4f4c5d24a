#include "elf/frame_text.h"

#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "elf/code_origin.h"
#include "elf/name_forms.h"

static const char *find_last(const char *text, const char *part)
{
	const char *last = NULL;

	for (const char *at = strstr(text, part); at; at = strstr(at + 1, part))
		last = at;
	return last;
}

char *frame_without_line(const char *frame)
{
	const char *colon = strrchr(frame, ':');
	const char *end = colon ? colon + 1 + strspn(colon + 1, "0123456789") : "";
	const char *place =
		strcmp(end, ")") == 0 && end > colon + 1 ? find_last(frame, " (") : NULL;

	return place ? copy_bytes(frame, (size_t)(place - frame)) : copy_string(frame);
}

bool frame_is_foreign(const char *frame)
{
	static const char *const prefixes[] = {
		"tokio::", "mio::",	  "parking_lot",   "lock_api::",       "futures_",
		"gimli::", "addr2line::", "miniz_oxide::", "rustc_demangle::", NULL};
	char *plain CLEANUP(free) = plain_name(frame);

	if (text_after_any(frame, prefixes) || text_after_any(without_reference(plain), prefixes))
		return true;

	const char *place = find_last(frame, " (");
	char *file CLEANUP(free) = place ? copy_bytes(place + 2, strcspn(place + 2, ":")) : NULL;

	return name_is_standard(frame) || (file && source_is_foreign(file)) ||
	       strcmp(frame, "_start") == 0;
}

/* A package's directory, without the version that a registry adds. */
static char *crate_of_directory(const char *directory)
{
	char *crate = copy_string(path_basename(directory));

	for (char *at = crate; (at = strchr(at, '-'));)
		*at = at[1 + strspn(at + 1, "0123456789")] == '.' ? '\0' : '_';
	return crate;
}

char *rust_path_by_file(const char *function, const char *file, const char *unit)
{
	const char *source = find_last(file, "/src/");
	const char *unit_crate = strstr(unit, "/@/");
	string_list modules CLEANUP_IN_PLACE(string_list_free) = {0};

	if (!text_ends_with(file, ".rs") || (!source && !unit_crate))
		return copy_string(function);

	char *directory CLEANUP(free) = copy_bytes(file, source ? (size_t)(source - file) : 0);
	const char *rest = source ? source + strlen("/src/") : text_after(file, "src/") ?: "lib.rs";
	char *stem CLEANUP(free) = copy_bytes(rest, strlen(rest) - strlen(".rs"));
	char *path = source ? crate_of_directory(directory)
			    : copy_bytes(unit_crate + 3, strcspn(unit_crate + 3, "."));

	string_list_split(&modules, text_after(stem, "bin/") ? "main" : stem, '/');
	if (strcmp(*VEC_LAST(modules), "mod") == 0 || strcmp(stem, "lib") == 0 ||
	    strcmp(*modules.items, "main") == 0)
		free(modules.items[--modules.count]);
	*VEC_ADD(modules) = copy_string(function);
	VEC_FOR (module, modules)
		free(TAKE_LEAVING(path, format_string("%s::%s", path, *module)));
	return path;
}
