#include "code/name_owners.h"

#include <string.h>

#include "base/name_table.h"
#include "base/text.h"
#include "code/code_names.h"
#include "elf/code_origin.h"
#include "elf/debug_file.h"
#include "elf/demangle.h"

struct name_owner {
	uint64_t file_name_hash;
	/* 0 if it has none. */
	uint64_t build_id_hash;
	bool is_of_system;
};

static struct name_owner owner_of(const struct binary *binary, const char *path)
{
	struct build_id id = build_id_of(binary->code.file);

	return (struct name_owner){name_hash(path_basename(path)),
				   *id.text ? name_hash(id.text) : 0, is_system_library(path)};
}

static bool are_one_owner(const struct name_owner *a, const struct name_owner *b)
{
	return a->file_name_hash == b->file_name_hash || (a->is_of_system && b->is_of_system) ||
	       (a->build_id_hash && a->build_id_hash == b->build_id_hash);
}

char *name_owners_claim(struct name_owners *owners, const char *name, const struct symbol *symbol,
			const struct binary *binary, const char *path)
{
	/* A mangled name is of one function wherever it lies. */
	if (mangling_of(symbol->raw) != NOT_MANGLED || strcmp(name, "main") == 0 || *name == '_')
		return NULL;

	struct name_owner own = owner_of(binary, path);
	uint64_t *number = int_map_place(&owners->numbers, name_hash(name));

	if (!*number) {
		*VEC_ADD(owners->owners) = own;
		*number = owners->owners.count;
	}
	if (are_one_owner(&owners->owners.items[*number - 1], &own))
		return NULL;

	char *where CLEANUP(free) = unnamed_code(path, 0);

	return format_string("%s@%s", name, where);
}

void name_owners_free(struct name_owners *owners)
{
	int_map_free(&owners->numbers);
	VEC_FREE(owners->owners);
}
