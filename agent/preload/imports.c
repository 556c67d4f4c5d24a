#include "agent/preload/imports.h"

#include <string.h>
#include <sys/mman.h>

#include "agent/runtime/segments.h"
#include "core/machine.h"

/* ld.so turns most of these into addresses, unless the section is read-only. */
static const void *dynamic_address(const struct dl_phdr_info *object, uintptr_t value)
{
	return (const void *)(value && value < object->dlpi_addr ? object->dlpi_addr + value
								 : value);
}

static uintptr_t dynamic_value(const struct dl_phdr_info *object, long tag)
{
	for (int i = 0; i < object->dlpi_phnum; i++) {
		if (object->dlpi_phdr[i].p_type != PT_DYNAMIC)
			continue;
		for (const ElfW(Dyn) *entry =
			     (const void *)(object->dlpi_addr + object->dlpi_phdr[i].p_vaddr);
		     entry->d_tag != DT_NULL; entry++)
			if (entry->d_tag == tag)
				return entry->d_un.d_val;
	}
	return 0;
}

static const void *dynamic_table(const struct dl_phdr_info *object, long tag)
{
	return dynamic_address(object, dynamic_value(object, tag));
}

static bool write_word(const struct dl_phdr_info *object, void *place, uintptr_t value)
{
	void *page = (void *)page_start((uintptr_t)place);
	int protection = page_protection(object, (uintptr_t)place);

	if (!(protection & PROT_WRITE) && mprotect(page, 1, protection | PROT_WRITE) != 0)
		return false;
	__atomic_store_n((uintptr_t *)place, value, __ATOMIC_RELEASE);
	if (!(protection & PROT_WRITE))
		mprotect(page, 1, protection);
	return true;
}

struct rebinding rebind_imports(const struct dl_phdr_info *object, import_chooser *choose,
				const void *context)
{
	static const long tags[][2] = {{DT_RELA, DT_RELASZ}, {DT_JMPREL, DT_PLTRELSZ}};
	const ElfW(Sym) *symbols = dynamic_table(object, DT_SYMTAB);
	const char *names = dynamic_table(object, DT_STRTAB);
	struct rebinding done = {0};

	for (size_t table = 0; symbols && names && table < 2; table++) {
		const ElfW(Rela) *relocations = dynamic_table(object, tags[table][0]);
		size_t count = dynamic_value(object, tags[table][1]) / sizeof(*relocations);

		for (size_t i = 0; relocations && i < count; i++) {
			uint32_t type = ELF64_R_TYPE(relocations[i].r_info);
			const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(relocations[i].r_info)];
			void **slot = (void **)(object->dlpi_addr + relocations[i].r_offset);

			if ((type != RELOCATION_OF_CALL && type != RELOCATION_OF_ADDRESS) ||
			    symbol->st_shndx != SHN_UNDEF)
				continue;

			void *function = choose(names + symbol->st_name, context);

			if (function && write_word(object, slot, (uintptr_t)function))
				done = (struct rebinding){slot, function};
		}
	}
	return done;
}

/* Goes through the buckets of the GNU hash table, which hold every defined symbol. */
void hide_export(const struct dl_phdr_info *object, const char *name)
{
	const uint32_t *header = dynamic_table(object, DT_GNU_HASH);
	ElfW(Sym) *symbols = (void *)dynamic_table(object, DT_SYMTAB);
	const char *names = dynamic_table(object, DT_STRTAB);
	uint32_t hash = 5381;

	if (!header || !header[0])
		return;
	for (const char *at = name; *at; at++)
		hash = hash * 33 + (unsigned char)*at;

	const uint32_t *buckets = header + 4 + header[2] * (sizeof(ElfW(Addr)) / sizeof(*header));
	const uint32_t *chains = buckets + header[0];

	for (uint32_t index = buckets[hash % header[0]]; index >= header[1] && index; index++) {
		/* The dynamic linker takes a symbol with no value for no definition. */
		if (strcmp(names + symbols[index].st_name, name) == 0)
			write_word(object, &symbols[index].st_value, 0);
		if (chains[index - header[1]] & 1)
			break;
	}
}
