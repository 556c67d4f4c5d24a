#include "elf/crate_versions.h"

#include <string.h>

#include "base/text.h"
#include "elf/code_origin.h"

/* rustc names a unit "src/lib.rs/@/crate.hash-cgu.0". */
#define UNIT_MARK "/@/"

/* A new string: what lies above the last `src` of a whole path. */
static char *folder_of(const char *path)
{
	const char *end = path;

	for (const char *at = path; (at = strstr(at, "/src/")); at++)
		end = at;
	return copy_bytes(path, (size_t)(end - path));
}

/* The standard library's own copy of a crate yields to the program's, which keeps its names. */
static void read_units(struct crate_versions *versions, struct debug_info *info)
{
	struct name_table crates CLEANUP_IN_PLACE(name_table_free) = {0};
	string_list first_folders CLEANUP_IN_PLACE(string_list_free) = {0};

	for (size_t i = 0; i < 2 * info->units.count; i++) {
		bool is_standard = i >= info->units.count;
		struct debug_unit *unit =
			&info->units.items[is_standard ? i - info->units.count : i];
		const char *name = dwarf_diename(&unit->skeleton) ?: "";
		const char *mark = text_after(strstr(name, UNIT_MARK) ?: "", UNIT_MARK);
		char *path CLEANUP(free) = mark ? unit_whole_path(unit, name) : NULL;

		if (!mark || source_is_standard(path) != is_standard)
			continue;

		char *crate CLEANUP(free) = copy_bytes(mark, strcspn(mark, "."));
		char *folder CLEANUP(free) = folder_of(path);
		uint32_t number = name_table_add(&crates, crate);
		char **first = VEC_REACH(first_folders, number);

		if (!*first) {
			*first = TAKE(folder);
		} else if (strcmp(*first, folder) != 0) {
			name_table_add(&versions->crates, crate);
			name_table_add(&versions->folders, folder);
			if (!is_standard)
				name_table_add(&versions->folders, *first);
		}
	}
}

bool may_have_versions(struct crate_versions *versions, struct debug_info *info, const char *name)
{
	if (!TAKE_LEAVING(versions->is_read, true))
		read_units(versions, info);
	VEC_FOR (crate, versions->crates.texts)
		if (strstr(name, *crate))
			return !strchr(name, '@');
	return false;
}

const char *name_with_version(struct crate_versions *versions, const char *name, const char *path)
{
	char *folder CLEANUP(free) = folder_of(path);

	if (!*folder || name_table_find(&versions->folders, folder) == NO_NAME)
		return name;

	char *text CLEANUP(free) = format_string("%s@%s", name, path_basename(folder));
	char *valid CLEANUP(free) = text_valid(text, strlen(text));

	return name_text(&versions->names, name_table_add(&versions->names, valid));
}

void crate_versions_free(struct crate_versions *versions)
{
	name_table_free(&versions->crates);
	name_table_free(&versions->folders);
	name_table_free(&versions->names);
}
