#include "agent/preload/imports.h"

#include "agent/runtime/text.h"
#include "core/machine.h"

enum { VERSION_IS_HIDDEN = 0x8000 };

static size_t lasting_objects;

void imports_begin(void)
{
	for (const struct link_map *map = loader_executable(); map; map = map->l_next)
		lasting_objects++;
}

static uint16_t version_index(const struct link_map *map, size_t symbol)
{
	const uint16_t *indexes = dynamic_table(map, DT_VERSYM);

	return indexes ? indexes[symbol] : VER_NDX_GLOBAL;
}

/* Goes through a bucket of the GNU hash table, which holds every defined symbol. 0 for none. */
static size_t find_symbol(const struct link_map *map, const char *name)
{
	const uint32_t *header = dynamic_table(map, DT_GNU_HASH);
	const ElfW(Sym) *symbols = dynamic_table(map, DT_SYMTAB);
	const char *names = dynamic_table(map, DT_STRTAB);
	uint32_t hash = 5381;

	if (!header || !header[0])
		return 0;
	for (const char *at = name; *at; at++)
		hash = hash * 33 + (unsigned char)*at;

	const uint32_t *buckets = header + 4 + header[2] * (sizeof(ElfW(Addr)) / sizeof(*header));
	const uint32_t *chains = buckets + header[0];

	for (uint32_t index = buckets[hash % header[0]]; index >= header[1] && index; index++) {
		if (symbols[index].st_shndx != SHN_UNDEF &&
		    !(version_index(map, index) & VERSION_IS_HIDDEN) &&
		    text_equals(names + symbols[index].st_name, name))
			return index;
		if (chains[index - header[1]] & 1)
			break;
	}
	return 0;
}

static uint32_t defined_version(const struct link_map *map, size_t symbol)
{
	const ElfW(Verdef) *version = dynamic_table(map, DT_VERDEF);
	uint16_t wanted = version_index(map, symbol);

	while (version && version->vd_ndx != wanted)
		version = version->vd_next
				  ? (const void *)((const char *)version + version->vd_next)
				  : NULL;
	return version && wanted > VER_NDX_GLOBAL ? version->vd_hash : 0;
}

static uint32_t needed_version(const struct link_map *map, size_t symbol)
{
	const char *at = dynamic_table(map, DT_VERNEED);

	for (uintptr_t left = dynamic_value(map, DT_VERNEEDNUM); at && left > 0; left--) {
		const ElfW(Verneed) *file = (const void *)at;
		const ElfW(Vernaux) *version = (const void *)(at + file->vn_aux);

		for (size_t i = 0; i < file->vn_cnt; i++) {
			if (version->vna_other == version_index(map, symbol))
				return version->vna_hash;
			version = (const void *)((const char *)version + version->vna_next);
		}
		at += file->vn_next;
	}
	return 0;
}

struct definition find_definition(const char *name, const char *file)
{
	const struct link_map *map = loader_executable();

	for (size_t i = 0; i < lasting_objects; i++, map = map->l_next) {
		size_t index =
			!file || text_contains(map->l_name, file) ? find_symbol(map, name) : 0;
		const ElfW(Sym) *symbols = dynamic_table(map, DT_SYMTAB);

		/* The address of an indirect function is that of its resolver. */
		if (index && ELF64_ST_TYPE(symbols[index].st_info) != STT_FUNC &&
		    (!file || ELF64_ST_TYPE(symbols[index].st_info) != STT_OBJECT))
			break;
		if (index)
			return (struct definition){(void *)(map->l_addr + symbols[index].st_value),
						   defined_version(map, index)};
	}
	return (struct definition){0};
}

struct import_hook find_hook(const struct named_hook *hooks, const char *name)
{
	while (hooks->name && !text_equals(hooks->name, name))
		hooks++;
	return hooks->hook;
}

/* A hook has one real function, so an import that leads, or will lead, elsewhere is left alone. */
static bool passes_calls_on(const struct link_map *map, const struct loaded_object *object,
			    const ElfW(Rela) * relocation, const char *name, void **real)
{
	struct definition definition = find_definition(name, NULL);
	void *bound = *(void **)(map->l_addr + relocation->r_offset);
	uint32_t version = needed_version(map, ELF64_R_SYM(relocation->r_info));
	bool is_lazy = ELF64_R_TYPE(relocation->r_info) == RELOCATION_OF_CALL &&
		       is_mapped_as(object, (uintptr_t)bound, 1, PF_X);

	*real = definition.address;
	return definition.address &&
	       (bound == definition.address ||
		(is_lazy && (!definition.version || definition.version == version)));
}

struct rebinding rebind_imports(const struct link_map *map, const struct loaded_object *object,
				import_chooser *choose)
{
	static const long tags[][2] = {{DT_RELA, DT_RELASZ}, {DT_JMPREL, DT_PLTRELSZ}};
	const ElfW(Sym) *symbols = dynamic_table(map, DT_SYMTAB);
	const char *names = dynamic_table(map, DT_STRTAB);
	struct rebinding done = {0};

	for (size_t table = 0; symbols && names && table < 2; table++) {
		const ElfW(Rela) *relocations = dynamic_table(map, tags[table][0]);
		size_t count = dynamic_value(map, tags[table][1]) / sizeof(*relocations);

		/* The many relative ones come first. */
		for (size_t i = table ? 0 : dynamic_value(map, DT_RELACOUNT);
		     relocations && i < count; i++) {
			uint32_t type = ELF64_R_TYPE(relocations[i].r_info);
			const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(relocations[i].r_info)];
			void **slot = (void **)(map->l_addr + relocations[i].r_offset);
			const char *name = names + symbol->st_name;

			if ((type != RELOCATION_OF_CALL && type != RELOCATION_OF_ADDRESS) ||
			    symbol->st_shndx != SHN_UNDEF)
				continue;

			struct import_hook hook = choose(name);

			if (hook.function &&
			    passes_calls_on(map, object, &relocations[i], name, hook.real) &&
			    write_word(object, slot, (uintptr_t)hook.function))
				done = (struct rebinding){slot, hook.function};
		}
	}
	return done;
}

void hide_export(const struct link_map *map, const struct loaded_object *object, const char *name)
{
	ElfW(Sym) *symbols = (void *)dynamic_table(map, DT_SYMTAB);
	size_t index = find_symbol(map, name);

	/* The dynamic linker takes a symbol with no value for no definition. */
	if (index)
		write_word(object, &symbols[index].st_value, 0);
}
