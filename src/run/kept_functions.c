#include "run/kept_functions.h"

#include <dirent.h>
#include <string.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/lines.h"
#include "base/text.h"
#include "elf/code_identity.h"
#include "run/build_files.h"

/* A line is the number of a list, and a name. */
void kept_functions_read(struct kept_functions *kept, const char *path)
{
	struct lines lines CLEANUP_IN_PLACE(lines_free) = {0};

	if (lines_read_regular(&lines, path, &(struct error){0}) != 0)
		return;
	for (const char *line; (line = lines_next(&lines));)
		if (*line >= '0' && *line < '0' + KEPT_LIST_COUNT)
			name_table_add(&kept->lists[*line - '0'], line + 1);
}

int kept_functions_write(const struct kept_functions *kept, const char *path, struct error *err)
{
	string_list lines CLEANUP_IN_PLACE(string_list_free) = {0};

	for (int list = 0; list < KEPT_LIST_COUNT; list++)
		VEC_FOR (name, kept->lists[list].texts)
			*VEC_ADD(lines) = format_string("%d%s", list, *name);
	return write_build_file(path, "w", &lines, err);
}

static struct build_id identity_at(const char *path)
{
	int fd = open_regular(path);
	struct elf_file *file CLEANUP(elf_file_free) =
		fd < 0 ? NULL : elf_file_open(fd, path, &(struct error){0});

	return file ? code_identity_of(file) : (struct build_id){0};
}

static bool is_same_program(const char *a, const char *b)
{
	struct stat of_a;
	struct stat of_b;

	return stat(a, &of_a) == 0 && stat(b, &of_b) == 0 && of_a.st_size == of_b.st_size &&
	       strcmp(identity_at(a).text, identity_at(b).text) == 0;
}

static bool read_in_folder(struct kept_functions *kept, const char *executable, const char *below)
{
	char *folder CLEANUP(free) = format_string(
		"%.*s%s", (int)(path_basename(executable) - executable), executable, below);
	DIR *listing = opendir(folder);
	bool is_found = false;

	for (const struct dirent *entry; listing && !is_found && (entry = readdir(listing));) {
		if (!text_ends_with(entry->d_name, KEPT_FILE_SUFFIX))
			continue;

		char *path CLEANUP(free) = format_string("%s/%s", folder, entry->d_name);
		char *program CLEANUP(free) =
			copy_bytes(path, strlen(path) - strlen(KEPT_FILE_SUFFIX));

		if ((is_found = is_same_program(program, executable)))
			kept_functions_read(kept, path);
	}
	if (listing)
		closedir(listing);
	return is_found;
}

/* Cargo links or copies a binary or an example to a name with no hash. */
void kept_functions_read_for(struct kept_functions *kept, const char *executable)
{
	if (!read_in_folder(kept, executable, "."))
		read_in_folder(kept, executable, "deps");
}

struct summary {
	size_t count;
	char names[512];
	bool has_more;
};

/* A name that one crate's build has kept and another's has left is not timed. */
static struct summary summarise(const struct kept_functions *kept, enum kept_list list)
{
	enum { FEW_BYTES = 50 };
	struct summary summary = {0};

	VEC_FOR (name, kept->lists[list].texts) {
		size_t used = strlen(summary.names);

		if (list != KEPT_LEFT_OUT && kept_list_has(kept, KEPT_LEFT_OUT, *name))
			continue;
		summary.count++;
		summary.has_more = used > FEW_BYTES;
		if (!summary.has_more)
			snprintf(summary.names + used, sizeof(summary.names) - used, "%s%s",
				 used ? ", " : "", *name);
	}
	return summary;
}

void kept_functions_tell(const struct kept_functions *kept, struct messages *messages)
{
	struct summary taken = summarise(kept, KEPT_OUT_OF_LINE);
	struct summary left = summarise(kept, KEPT_LEFT_OUT);
	struct summary recursive = summarise(kept, KEPT_RECURSIVE);

	if (taken.count > 0)
		warn_user(messages, "this build keeps %zu function%s out of line: %s%s",
			  taken.count, taken.count == 1 ? "" : "s", taken.names,
			  taken.has_more ? " and more" : "");
	if (left.count > 0)
		warn_user(
			messages,
			"the pattern leaves out %zu function%s with no call and no loop: %s%s; to time one, give its name",
			left.count, left.count == 1 ? "" : "s", left.names,
			left.has_more ? " and more, which -v lists" : "");
	VEC_FOR (name, kept->lists[KEPT_LEFT_OUT].texts)
		explain(messages, "%s has no call and no loop, and is left out", *name);
	if (recursive.count > 0)
		warn_user(
			messages,
			"the compiler may turn recursion into a loop, which counts as one call, in %s%s",
			recursive.names, recursive.has_more ? " and more" : "");
}

void kept_functions_free(struct kept_functions *kept)
{
	for (int list = 0; list < KEPT_LIST_COUNT; list++)
		name_table_free(&kept->lists[list]);
	*kept = (struct kept_functions){0};
}
